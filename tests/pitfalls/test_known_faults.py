"""Small inputs on which tile compilers are known to go wrong, on every target and on one and three threads."""

import mmap

import numpy as np
import pytest

import tilec
from kernels import assert_all_same, assert_same, kernel, returning

INF, NAN, LOWEST = np.inf, np.nan, np.finfo(np.float32).min
INT_MIN, INT_MAX = -(2**31), 2**31 - 1
ROWS = 1500  # enough work for three threads


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def options(request, target):
    return {"target": target.name, "threads": request.param}


def spread(values, dtype=np.float32):
    """Repeated along rows of 37, so that each value meets the first lane, the last lane and the tail."""
    return np.resize(np.array(values, dtype), (ROWS, 37))


def rows(values):
    return np.tile(np.array(values, np.float32), (ROWS, 1))


def test_extreme_floats(options):
    gelu = "0.5 * g * (1 + tanh(0.7978845608 * (g + 0.044715 * g * g * g)))"
    cases = {
        "e": ("exp(e)", [-INF, -200, 88.5, 89], [0, 0, np.exp(88.5), INF]),
        "t": ("tanh(t)", [60, -60, 1e-6], [1, -1, 1e-6]),
        "s": ("sigmoid(s)", [200, -200], [1, 0]),
        "g": (gelu, [30, -30], [30, -0.0]),
        "p": ("log(p)", [0, -1], [-INF, NAN]),
        "q": ("rsqrt(q)", [0, INF], [INF, 0]),
        "a": ("maximum(a, 0)", [NAN, 2, -2], [NAN, 2, 0]),
        "b": ("maximum(0, b)", [NAN, 2, -2], [NAN, 2, 0]),
        "c": ("relu(c)", [NAN, 2, -2], [NAN, 2, 0]),
        "h": ("round(h)", [0.5, 1.5, 2.5], [0, 2, 2]),
    }
    k = kernel(returning(", ".join(cases), [text for text, _, _ in cases.values()]), options)
    results = k(*(spread(given) for _, given, _ in cases.values()))
    for result, (text, _, expected) in zip(results, cases.values(), strict=True):
        assert_same(result, spread(expected), text, ulps=4 * text.startswith(("exp", "tanh")))


def test_extreme_integers(options):
    a, b = spread([-7, 7, INT_MIN, INT_MAX, 300], np.int32), spread([2, -2, -1, 1, 7], np.int32)
    f, small = spread([2.7, -2.7, 3e9, NAN]), np.full(3, 100, np.int8)
    expected = {
        "a // b": spread([-4, -4, INT_MIN, INT_MAX, 42], np.int32),
        "a % b": spread([1, -1, 0, 0, 6], np.int32),
        "a + 1": spread([-6, 8, INT_MIN + 1, INT_MIN, 301], np.int32),
        "cast(a, DT_INT8)": spread([-7, 7, 0, -1, 44], np.int8),
        "cast(f, DT_INT32)": spread([2, -2, INT_MAX, 0], np.int32),
        "sum(small)": 300,
    }
    expected |= {"-7 // 2": -4, "-7 % 2": 1, "7 // -2": -4, "7 % -2": -1, "ceildiv(-7, 2)": -3}
    k = kernel(returning("a, b, f, small", expected), options)
    assert_all_same(k(a, b, f, small), expected)
    b[-1, -1] = 0
    with pytest.raises(tilec.KernelError, match=r":4:.*division by zero"):
        k(a, b, f, small)


STATISTICS = """
@jit
def k(x: Tensor(["M", "N"]), scale: Scalar()):
    scaled = x * scale
    peak = full([len(x), 1], -math.inf, x.dtype)
    for j in loop(0, x.shape[1], 16):
        peak = maximum(peak, amax(scaled[:, j:j + 16], 1, keepdim=True))
    e = exp(scaled - peak)
    centred = x - mean(x, 1, keepdim=True)
    return e / sum(e, 1, keepdim=True), mean(centred * centred, 1)
"""


def test_softmax_and_variance_of_awkward_rows(options):
    k = kernel(STATISTICS, options)
    for row, scale, expected in [
        ([LOWEST] * 3, 1.0, [1 / 3] * 3),
        ([-INF] * 16 + [1, 1], 1.0, [0] * 16 + [0.5, 0.5]),
        ([-INF] * 5, 1.0, [NAN] * 5),
        ([1000, 1001], 1.0, [0.26894142, 0.73105858]),
        ([1.1, 2.3], 1e12, [0, 1]),
    ]:
        assert_same(k(rows(row), scale)[0], rows(expected), str(row), ulps=4)
    assert_same(k(rows([10000, 10001, 10002]), 1.0)[1], np.full(ROWS, 2 / 3, np.float32), ulps=1)


def test_padding_never_enters_a_reduction(options):
    """The padding holds NaN, which would show in any result that it reached."""
    expressions = ["amax(-t, 1)", "amin(t, 1)", "prod(t, 1)", "mean(t, 1)", "sum(exp(t * 0), 1)"]
    expressions += ["sum(cast(t, DT_FP16), 1)", "sum(transpose(t, 0, 1), 0)", "sum(reshape(t, [len(x), 1, 16]), 2)"]
    expressions += ["sum(expand(t[:, None], [len(x), 2, 16]), (1, 2))", "t @ transpose(t[:2], 0, 1)"]
    prelude = "t = view(x, [len(x), 16], [0, 0], [m, n])"
    k = kernel(returning("x, m: Scalar(), n: Scalar()", expressions, prelude), options)
    x = rows([5, 3, 9] + [NAN] * 13)
    for result, text, value in zip(
        k(x, ROWS, 3), expressions, [-3, 3, 135, 17 / 3, 3, 17, 17, 17, 34, 115], strict=True
    ):
        assert len(result) == ROWS and np.allclose(result, value, rtol=1e-6), text
    for result, text, value in zip(k(x, 3, 0), expressions, [-INF, INF, 1, NAN, 0, 0, 0, 0, 0, 0], strict=True):
        np.testing.assert_array_equal(result, np.full((3, *result.shape[1:]), value), text)
    assert {len(result) for result in k(x[:0], 0, 3)} == {0}


def test_tails_are_done_once_and_tiles_may_have_any_width(options):
    source = """
    @jit
    def k(y, ramp):
        for i in loop(0, len(y), 8):
            y[i:i + 8] += 1
        totals = zeros([4])
        for at, width in enumerate([3, 24, 40, 100]):
            set_tile_shapes(width)
            totals[at] = sum(view(ramp, [width], [0]))
        count = full([1], 10, DT_INT64)
        for i in loop(100):
            if i % 2 == 0:
                count += 1
        return totals, count[0]
    """
    for height in (21, 8 * ROWS + 5):
        frame = np.zeros((height + 2, 21), np.float32)
        totals, count = kernel(source, options)(frame[1:-1, 1:-1], np.arange(1, 200, dtype=np.float32))
        assert_same(frame, np.pad(np.ones((height, 19), np.float32), 1))
        assert (totals.tolist(), count) == ([6, 300, 820, 5050], 60)


def test_addresses_beyond_32_bits(options):
    stride = 2**30 + 8
    sparse = np.frombuffer(mmap.mmap(-1, 2 * stride + 37, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.int8)
    x = np.ndarray((3, 37), np.int8, sparse, 0, (stride, 1))
    x[:] = [[1], [2], [3]]
    expected = {"x + 1": x + 1, "view(flat, [37], [at[0] * at[1]])": x[2], "index_select(x, 0, at[:1])": x[2:]}
    k = kernel(returning("x, flat, at", expected), options)
    assert_all_same(k(x, sparse, np.array([2, stride], np.int32)), expected)
