"""Following a hint gives a program that works, and loses no precision."""

import numpy as np
import pytest

import tilec
from kernels import BF16, dtype_name, kernel, returning


@pytest.mark.parametrize("operator", ["*", "@"])
@pytest.mark.parametrize(
    ("left", "right"),
    [(BF16, np.float32), (BF16, np.float16), (np.uint8, np.int8), (np.int32, np.int32)],
    ids=dtype_name,
)
def test_mixed_dtypes_need_no_hint_and_lose_nothing(operator, left, right):
    a, b = np.full((1, 1), 100, left), np.full((1, 1), 1 + 2**-10).astype(right)
    (result,) = kernel(returning("a, b", [f"a {operator} b"]))(a, b)
    assert result.item() == 100 * float(b.item())


def test_the_hint_for_a_swap_in_a_branch():
    head = "@jit\ndef k(x, n: Scalar()):\n    a, b = ones([4]), zeros([4])\n    for step in loop(n):\n"
    head += "        b[:] = a + x\n        if step > 0:\n"
    with pytest.raises(tilec.CompileError, match=r"(?s)rebound .*a\[:\] = b"):
        kernel(head + "            a, b = b, a\n    return a")(np.ones(4, np.float32), 3)
    followed = kernel(head + "            a[:] = b\n    return a")
    assert followed(np.ones(4, np.float32), 3).tolist() == [3] * 4


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("x.cast(float32)", "use DT_FP32"),
        ("np.exp(x)", "own ops"),
        ("x.clone()", "zeros_like"),
        ("x > 0 & x < 1", r"\(a > 0\) & \(b < 1\)"),
        ("x - x.mean(-1)", "keepdim=True"),
        ("all_gather(sum(x))", "keepdim=True"),
    ],
)
def test_habits_from_numpy_and_pytorch_get_a_hint(line, hint):
    with pytest.raises(tilec.Error, match=hint):
        kernel(f"@jit\ndef k(x):\n    return {line}")(np.ones((2, 3), np.float32))


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("for i in loop(2): row = x[i]; row /= sum(row)", "a copy that nothing uses"),
        ("row = x[:1]; row += 1; row *= 2", "a copy that nothing uses"),
        ("x[0, 0] = len(x[int(x[0, 0]) :])", "counts the padding"),
        ("row = x[0]; row += 1; row *= 2; x[1] = row", None),
        ("row = x[0]\n    for _ in range(3): x[1] += row; row *= 2", None),
        ("row = x[0]\n    for _ in loop(3): x[1] += row; row *= 2", None),
        ("x[0, 0] = len(x) + len(x[1:])", None),
    ],
)
def test_what_numpy_would_read_otherwise_gets_a_warning(body, warning, recwarn):
    kernel(f"@jit\ndef k(x):\n    {body}")(np.ones((2, 3), np.float32))
    assert [warning in str(each.message) for each in recwarn] == [True] * bool(warning)
