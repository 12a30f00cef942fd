"""Inputs at which a legal-looking schedule would change the result: ties, wrapping, aliases and empty loops."""

import textwrap

import numpy as np
import pytest

from snippets import INTERPRET, assert_same, kernel
from stages import ones

pytestmark = pytest.mark.one_target


def marked(shape, *places, mark=1.0):
    x = np.zeros(shape, np.float32)
    for place in places:
        x[place] = mark
    return x


def bytes_of_200():
    return np.full((4096, 3), 200, np.uint8)


CASES = {
    "a tie over short rows": ("return argmax(x)", lambda: [marked((4096, 3), (5, 2), (7, 0))]),
    "NaNs over short rows": ("return argmin(x)", lambda: [marked((4096, 3), (5, 2), (7, 0), mark=np.nan)]),
    "a tie in column-major memory": ("return argmax(x)", lambda: [marked((300, 400), (9, 0), (2, 1)).T]),
    "a tie in a shared loop": ("return argmax(x), sum(x, 0)", lambda: [marked((4, 4096), (0, 9), (1, 2))]),
    "a tie in a product": (
        "return argmax(x @ y)",
        lambda: [marked((200, 300), (0, 0), (1, 1)), marked((300, 600), (0, 500), (1, 3))],
    ),
    "nothing but -inf": ("return argmax(x), argmax(x, 0)", lambda: [ones(701, 300) * -np.inf]),
    "a sum in fp64": ("return sum(cast(x, DT_FP64))", lambda: [ones(4096) * 2.0**127]),
    "a reduction that never runs": (
        "at = y[0]\nfor i in loop(x.shape[0]):\n    if at < z.shape[0]:\n        z[at] += x[i]",
        lambda: [ones(3000), np.array([10**12]), ones(4)],
    ),
    "columns gathered by each lane": (
        """
for i in loop(48):
    s = 0.0
    for j in loop(8):
        s = s * s % 5 + x[y[i], j, i]
    z[i] = s""",
        lambda: [ones(2, 8, 48), np.arange(48) % 2, ones(48)],
    ),
    "a row that its neighbour chooses": (
        """
for i in loop(x.shape[0]):
    z[i] = y[i, argmax(x[i] * x[i]) % y.shape[1]] * x[i]""",
        lambda: [ones(40, 1000), ones(40, 6, 1000), ones(40, 1000)],
    ),
    "bytes that wrap in a row": ("y += x\nreturn sum(y, -1)", lambda: [bytes_of_200(), bytes_of_200()]),
    "bytes that wrap in a local": (
        """
y = tensor([x.shape[0]], DT_INT64)
for i in loop(x.shape[0]):
    t = full([3], 200, DT_UINT8)
    t += x[i, :3]
    y[i] = sum(t)
return y""",
        lambda: [bytes_of_200()],
    ),
    "a recurrence over its own input": (
        "for t in loop(1, x.shape[0]):\n    y[t] = y[t - 1] + x[t, 0]",
        lambda: [ones(50, 100)] * 2,
    ),
    "a scan at each step": (
        "for t in loop(x.shape[0]):\n    y[:] = cumsum(x[t], 0)",
        lambda: [ones(6, 4000), ones(4000)],
    ),
    "terms that are rounded": (
        "return sum(cast(x, DT_BF16), -1), cumsum(cast(x, DT_BF16), -1)",
        lambda: [np.tile(np.float32([1.003, -1]), (2, 50))],
    ),
    "a deep product into a plane": (
        "z[:, :, 0] = x @ y",
        lambda: [ones(64, 20000), ones(20000, 64), ones(2, 64, 64).transpose(1, 2, 0)],
    ),
    "a sum of which nothing is used": (
        "return sum(gather(x, 1, y), 1)[:0]",
        lambda: [ones(5, 4), ones(5, 4, dtype=np.int64)],
    ),
    "no rows to add to no row": (
        "for i in loop(x.shape[0]):\n    y[0] += x[i]",
        lambda: [ones(0, 3_000_000), ones(0, 3_000_000)],
    ),
    "one row scattered at a time": (
        "for i in loop(x.shape[0]):\n    index_add_(z, 0, y[i : i + 1], x[i : i + 1])",
        lambda: [ones(50, 100), np.arange(50) % 8, ones(8, 100)],
    ),
}


@pytest.mark.parametrize(("body", "arguments"), CASES.values(), ids=CASES)
def test_agrees_with_the_interpreter(body, arguments, target):
    def outcome(backend):
        given = arguments()
        sizes = list(dict.fromkeys(size for array in given for size in array.shape))  # equal sizes share a name
        shapes = (["MNKPQ"[sizes.index(size)] for size in array.shape] for array in given)
        declared = ", ".join(f"{name}: Tensor({shape})" for name, shape in zip("xyz", shapes, strict=False))
        source = f"@jit\ndef k({declared}):\n" + textwrap.indent(body, "    ")
        results = kernel(source, backend)(*given)
        return [*(results if isinstance(results, tuple) else [results] * (results is not None)), *given]

    for actual, wanted in zip(outcome({"target": target.name}), outcome(INTERPRET), strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_every_bf16_is_rounded_to_the_same_bits(target):
    upper = np.arange(1 << 16, dtype=np.uint32)[None] << 16
    x = (upper | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001])[:, None]).view(np.float32)
    source = "@jit\ndef k(x):\n    return cast(x, DT_BF16)"
    vector, scalar = (kernel(source, {"target": name})(x) for name in (target.name, "scalar"))
    np.testing.assert_array_equal(vector.view(np.uint16), scalar.view(np.uint16))
    with np.errstate(invalid="ignore"):
        assert_same(vector, x.astype(vector.dtype))
