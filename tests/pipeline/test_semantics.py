"""Each pass preserves semantics, on inputs that are large enough for threads, blocked sums and chunks to appear."""

import numpy as np
import pytest

from snippets import INTERPRET, assert_same, kernel, sample
from stages import after, grids

pytestmark = pytest.mark.one_target
BODIES = {
    "sums over each axis": "return sum(x, 0), sum(x, 1), sum(x), amax(x, 0), argmin(x, 1), mean(x * x, 0)",
    "a transposing copy": "return transpose(x, 0, 1) + 1, reshape(x, [-1])[1::3]",
    "a stencil in place": "y[1:] = y[:-1] + x[1:]\ny[:, :-1] = y[:, 1:] * 2",
    "shifts along rows": """
for i in loop(x.shape[0]):
    for n in loop(36, 0, -7):
        y[i, :n] = y[i, :n] - y[i, 1 : n + 1]
    y[i, :-3] = y[i, 3:] + x[i, 3:]
    y[i, 2:] = y[i, :-2] * 2
    y[i, 1:-1] = y[i, :-2] - y[i, 2:]
    for j in loop(x.shape[1] - 9):
        y[i, j] += y[i, j + 1] - y[i, j + 9]
    for j in loop(x.shape[1] - 1):
        y[i, j] = x[i, j]
        y[i, j] -= y[i, j + 1]""",
    "a deep product of computed operands": "t = reshape(x[:, :300], [-1, 150])\nreturn (t - 1).T @ (t * 2) + 1, t",
    "odd tiles": "set_tile_shapes(3, 40)\nreturn x - amax(x, 1, keepdim=True), x * 2, sum(x, 0), sum(x, 1)",
    "pieces": "t = fillpad(view(x, [700, 310], [100, 7]), value=2)\nreturn concat([t, t * 2], 1), sum(t, 1)",
    "accumulators": """
columns, total, count, top = zeros([x.shape[1]]), 10.0, 0, -9.0
for i in loop(0, x.shape[0], 7):
    t = x[i : i + 7]
    columns += sum(t, 0)
    total += sum(t)
    y[0] += t[0]
    if t[0, 0] > 0:
        count += 1
        top = max(top, t[0, 1])
return columns, total, count, top""",
    "carried tiles": """
a, b = x[0], x[1]
for i in loop(2, 9):
    a, b = b, a + x[i]
return a, b""",
    "a gather in a sum": "at = cast(abs(x) * 4, DT_INT32)\nreturn sum(gather(x, 1, at), 1), index_select(x, 0, at[0])",
    "reshapes": """
rows = x.shape[0]
t = reshape(x[:, :300], [rows, 10, 30])
centred = reshape(t - amax(t, -1, keepdim=True), [-1])
return reshape(reshape(x, [-1]) * 2, x.shape), centred, sum(reshape(x + y[0], [-1])[3:]), reshape(t, [-1, 30])""",
    "short axes": """
t = reshape(x[:, :300], [-1, 50, 3, 2])
pairs = cumsum(t, 1)
y[:, 0:300:2] = x[:, 1:301:2]
return amax(t, (2, 3)), sum(t, (0, 1)), exp2(floor(t)) * amax(exp2(floor(t)), -1, keepdim=True), pairs""",
    "the top of a long row": "return topk(reshape(x * y, [-1]), 40)[1], argsort(x, 0), topk(x, 33)[0]",
    "a scatter": "index_add_(y, 0, cast(abs(x[:, 0]) * 4, DT_INT64), x)",
    "a scalar loop": """
for i in loop(x.shape[0]):
    for j in loop(1, x.shape[1]):
        y[i, j] = x[i, j - 1] * j""",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_agrees_with_the_interpreter_on_any_threads(body, target):
    source = "@jit\ndef k(x, y):\n" + "".join(f"    {line}\n" for line in body.strip().split("\n"))
    # The interpreter runs a scalar loop far too slowly for the full size.
    shape = (30, 37) if "for j" in body else (701, 307)

    def outcome(backend):
        x, y = sample(shape), sample(shape, seed=1)
        return [*(kernel(source, backend)(x, y) or ()), y]

    expected = outcome(INTERPRET)
    for threads in (1, 3):
        for actual, wanted in zip(outcome({"target": target.name, "threads": threads}), expected, strict=True):
            assert_same(actual, wanted, ulps=1)


def test_float_sums_keep_their_bits_on_any_threads(target):
    source = "@jit\ndef k(x):\n    return sum(x), sum(x, 0), sum(reshape(x, [-1]))"
    x = np.random.default_rng(0).standard_normal((3000, 333), np.float32)
    first, *others = (kernel(source, {"target": target.name, "threads": threads})(x) for threads in (1, 2, 5))
    for other in others:
        for a, b in zip(first, other, strict=True):
            assert_same(a, b)


def test_jammed_rows_leave_none_out(target):
    source = """
    @jit
    def k(x, first: Scalar()):
        weighted, top = zeros([x.shape[1]]), full([x.shape[1]], -99.0)
        for i in loop(first, x.shape[0]):
            weighted += x[i] * sum(x[i])
            top[:] = maximum(top, x[i])
        return weighted, top, sum(x, 0)
    """
    for rows in range(11):
        for first in (0, 1, 6):
            x = sample((rows, 37))
            actual, expected = (kernel(source, backend)(x, first) for backend in ({"target": target.name}, INTERPRET))
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_do_not_drift(axis, target):
    x = np.moveaxis(np.full((2, 1_000_000), 0.1, np.float32), 1, axis).copy()
    total = kernel(f"@jit\ndef k(x):\n    return sum(x, {axis})", {"target": target.name})(x)
    np.testing.assert_allclose(total, 100_000, rtol=2e-6)


def test_a_short_last_axis_is_flattened_only_where_it_is_contiguous(target):
    double = kernel("@jit\ndef k(x, y):\n    return x * 2 + y", {"target": target.name})
    whole = sample((50, 40, 6))
    for x in (whole[:25, :20, :3], whole[:25, :20, :3].copy(), whole[:25, :20].copy()[..., :3], whole[::2, :20, :3]):
        y = sample(x.shape, seed=1)
        assert_same(double(x, y), x * 2 + y)


def test_a_row_is_scaled_by_its_first_element_as_it_was():
    source = "@jit\ndef k(x, y):\n    for i in loop(x.shape[0]):\n        y[i, :] = x[i, :] / x[i, 0]"
    in_place = source.replace("x, y", "x").replace("y[", "x[")
    x, same = np.full((3, 50_000), 2, np.float32), np.full((3, 50_000), 2, np.float32)
    kernel(in_place, {})(x)
    kernel(source, {})(same, same)
    assert (x == 1).all() and (same == 1).all()


def test_chunks_of_products_accumulate_into_a_strided_tensor():
    source = (
        "@jit\ndef k(a, b, c):\n    for j in loop(0, a.shape[1], 64):\n        c += a[:, j : j + 64] @ b[j : j + 64]"
    )
    a, b, whole = sample((64, 8192)), sample((8192, 64)), np.zeros((64, 200), np.float32)
    kernel(source, {})(a, b, whole[:, :64])
    np.testing.assert_array_equal(whole, np.pad(a @ b, ((0, 0), (0, 136))))


def test_a_packed_operand_serves_a_shallower_product(target):
    source = """
    @jit
    def k(a, b, y):
        for i in loop(0, a.shape[0], 32):
            y[i : i + 32] = view(a, [32, a.shape[1]], [i, 0], valid_shape=[32, 20]) @ b
    """
    a, b, y = sample((70, 40)), sample((40, 64)), np.zeros((70, 64), np.float32)
    kernel(source, {"target": target.name})(a, b, y)
    np.testing.assert_array_equal(y, a[:, :20] @ b[:20])


def test_reshapes_take_any_strides_in_and_out():
    flatten = kernel("@jit\ndef k(x):\n    return reshape(reshape(x, [-1, x.shape[2]]) + 1, [x.shape[0], -1])", {})
    whole = sample((6, 10, 38))
    for x in (whole, whole[:, ::2, :19], whole[:3]):
        expected = (x + 1).reshape(len(x), -1)
        assert_same(flatten(x), expected)
        wide = np.zeros((len(x), 999), np.float32)
        flatten(x, out=wide[:, : expected.shape[1]])
        assert_same(wide, np.pad(expected, ((0, 0), (0, 999 - expected.shape[1]))))


@pytest.mark.one_target
@pytest.mark.parametrize("afterwards", ["0", "row[0]"])
def test_parallel_true_does_not_cover_a_name_that_is_bound_again(backend, afterwards):
    source = f"""
        @jit
        def k(x, y, order):
            row = x[0]
            for i in loop(x.shape[0], parallel=True):
                if x[i, 0] > 0:
                    row = x[i] * 2
                else:
                    row = x[i] + 1
                y[order[i]] = row
            return {afterwards}
    """
    x = sample((200 if "interpret" in backend else 20000, 512))
    order, y = np.random.default_rng(0).permutation(len(x)), np.empty_like(x)
    threaded = kernel(source, backend).options(threads=4)
    last = threaded(x, y, order)
    assert_same(y[order], expected := np.where(x[:, :1] > 0, x * 2, x + 1))
    assert last == (expected[-1, 0] if afterwards != "0" else 0)
    assert any(grid[0] == "i" for grid in grids(after("parallelize", threaded, x, y, order))) == (afterwards == "0")
