"""NaN, infinities, overflow, rounding, and algebra that holds only for real numbers."""

import numpy as np
import pytest

import tilec
from pitfalls.inputs import ROWS, rows, spread
from snippets import BF16, assert_all_same, assert_same, kernel, returning

INF, NAN, LOWEST = np.inf, np.nan, np.finfo(np.float32).min
INT_MIN, INT_MAX = -(2**31), 2**31 - 1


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


def test_rounding_to_sixteen_bits(options):
    nans = np.array([0x7F800001, 0x7FFFFFFF], np.uint32).view(np.float32)
    a, b = spread([1.00390625, 1.01171875, 257, *nans]), spread([65519, 65520, 2049, 0.1, 6e-8])
    expected = {
        "cast(cast(a, DT_BF16), DT_FP32)": spread([1, 1.015625, 256, np.nan, np.nan]),
        "cast(cast(b, DT_FP16), DT_FP32)": spread([65504, np.inf, 2048, 0.0999755859375, 2**-24]),
        "cast(b[0, 3], DT_FP16)": 0.0999755859375,
        "cast(257, DT_BF16)": 256.0,
    }
    assert_all_same(kernel(returning("a, b", expected), options)(a, b), expected)


def test_no_unsafe_algebra_and_no_damaged_literal(options):
    x = spread([np.inf, -0.0, 0.0, 4, 1.1, 1e-38, np.nan])
    with np.errstate(all="ignore"):
        expected = {
            "x * 0": x * 0,
            "x - x": x - x,
            "x + 0.0": x + 0.0,
            "0.0 - x": 0.0 - x,
            "1 / x": 1 / x,
            "x / 3": x / 3,
            "x * 0.01": x * 0.01,
            "x * 1e12 - x * 1e12": x * 1e12 - x * 1e12,
            "x + 1e8 - 1e8": x + 1e8 - 1e8,
            "x == x": x == x,
            "where(x > 0, 1 / x, 0)": np.where(x > 0, 1 / x, 0),
        }
    literals = {"1e-12": 1e-12, "1.0000001": 1.0000001, "-0.0": -0.0, "-math.inf": -INF, "math.nan": NAN}
    expected |= {f"full([19], {text}, DT_FP32)": np.full(19, value, np.float32) for text, value in literals.items()}
    expected |= {f"full([19], {text}, DT_FP64)": np.full(19, value) for text, value in literals.items()}
    expected |= {f"full([19], {value}, DT_INT64)": np.full(19, value) for value in (2**40, -(2**63))}
    assert_all_same(kernel(returning("x", expected), options)(x), expected)


def test_reductions_meet_nan_ties_and_many_terms(options):
    nans, ties = rows([2, NAN, 7, NAN] * 10), rows(np.isin(range(40), [3, 17, 33]))
    arguments = {
        "nans": nans,
        "ties": ties,
        "small": np.array([[1, 9, 2], [3, 4, 5]], np.float32).T,
        "ones": np.ones((30, 4096), BF16),
        "halves": np.full((30, 4096), 300, np.float16),
    }
    expected = {
        "amax(nans, 1)": np.full(ROWS, NAN, np.float32),
        "amin(nans, 1)": np.full(ROWS, NAN, np.float32),
        "argmax(nans, 1) * 10 + argmin(nans, 1)": np.full(ROWS, 11),
        "argmax(ties, 1)": np.full(ROWS, 3),
        "argmax(ties - math.inf, 1)": np.full(ROWS, 0),
        "argmax(small)": 2,
        "sum(ones, 1)": np.full(30, 4096, BF16),
        "sqrt(mean(halves * halves, 1))": np.full(30, 300, np.float16),
    }
    k = kernel(returning(", ".join([*arguments, "tenths"]), [*expected, "sum(tenths)"]), options)
    *results, total = k(*arguments.values(), np.full(10**6, 0.1, np.float32))
    assert_all_same(results, expected)
    assert total == pytest.approx(1e5, 1e-5)
