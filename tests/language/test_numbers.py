"""The rules for precision, rounding and integer traps."""

import math

import numpy as np
import pytest

import tilec
from kernels import BF16, assert_all_same, assert_same, kernel, returning

pytestmark = pytest.mark.one_target


def spread(values, dtype=np.float32):
    """Repeated, so that each value lands in several lanes and in the tail."""
    return np.resize(np.array(values, dtype), 37)


def test_rounding_to_sixteen_bits(backend):
    nans = np.array([0x7F800001, 0x7FFFFFFF], np.uint32).view(np.float32)
    a, b = spread([1.00390625, 1.01171875, 257, *nans]), spread([65519, 65520, 2049, 0.1, 6e-8])
    expected = {
        "cast(cast(a, DT_BF16), DT_FP32)": spread([1, 1.015625, 256, np.nan, np.nan]),
        "cast(cast(b, DT_FP16), DT_FP32)": spread([65504, np.inf, 2048, 0.0999755859375, 2**-24]),
        "cast(b[3], DT_FP16)": 0.0999755859375,
        "cast(257, DT_BF16)": 256.0,
    }
    assert_all_same(kernel(returning("a, b", expected), backend)(a, b), expected)


def test_sixteen_bit_values_are_rounded_only_by_casts_and_writes(backend):
    source = """
    @jit
    def k(x, ones):
        stored, carried = tensor(x.shape, x.dtype), x + 0
        stored[:] = x + 1
        for i in loop(2):
            carried = carried + 1
        return x + 1 - x, cast(x + 1, x.dtype) - x, stored - x, carried, sqrt(mean(x * x)), sum(ones)
    """
    x = spread([2048], np.float16)
    expected = {"held": x * 0 + 1, "cast": x * 0, "stored": x * 0, "carried": x + 2, "rms": 2048.0, "sum": 4096.0}
    assert_all_same(kernel(source, backend)(x, np.ones(4096, BF16)), expected)


def test_no_unsafe_algebra(backend):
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
    assert_all_same(kernel(returning("x", expected), backend)(x), expected)


def test_literals_keep_their_bits(backend):
    literals = {"1e-12": 1e-12, "1.0000001": 1.0000001, "-0.0": -0.0, "-math.inf": -np.inf, "math.nan": np.nan}
    expected = {f"full([3], {text}, DT_FP32)": np.full(3, value, np.float32) for text, value in literals.items()}
    expected |= {f"full([3], {text}, DT_FP64)": np.full(3, value) for text, value in literals.items()}
    expected |= {f"full([3], {value}, DT_INT64)": np.full(3, value) for value in (2**40, -(2**63))}
    assert_all_same(kernel(returning("", expected), backend)(), expected)


def test_scalars_follow_python(backend):
    expressions = [
        "a // b",
        "a % b",
        "a / b",
        "a // 2",
        "a % -2",
        "a ** 2",
        "a >> 1",
        "a << 3",
        "a & b",
        "~a",
        "abs(a)",
    ]
    expressions += ["a + f", "f // b", "f % b", "int(f)", "round(f)", "float(a)", "math.floor(f)", "bool(a)", "a < f"]
    k = kernel(returning("a: Scalar(), b: Scalar(), f: Scalar()", [*expressions, "ceildiv(a, b)"]), backend)
    for a, b, f in [(-7, 2, -2.5), (7, -2, 3.5), (0, 5, 0.25)]:
        expected = {text: eval(text, {"a": a, "b": b, "f": f, "math": math}) for text in expressions}
        assert_all_same(k(a, b, f), expected | {"ceildiv": -(-a // b)})
    with pytest.raises(tilec.KernelError, match="division by zero"):
        k(5, 0, 1.0)


def test_only_valid_lanes_trap(backend):
    k = kernel(returning("a, b, n: Scalar()", ["view(a, [37], [0], [n]) % b[:37]", "a[:n] ** (b - 1)[:n]"]), backend)
    a, b = spread([7, 8, 9], np.int32), spread([2, 3, 4, 0], np.int32)
    assert_all_same(k(a, b, 3), {"%": np.array([1, 2, 1], np.int32), "**": np.array([7, 64, 729], np.int32)})
    with pytest.raises(tilec.KernelError, match="division by zero"):
        k(a, b, 4)
    with pytest.raises(tilec.KernelError, match="negative power -3"):
        k(a, np.where(b, b, -2), 4)


def test_a_run_time_scalar_must_fit_an_integer_tensor(backend):
    k, x = kernel("@jit\ndef k(x, s: Scalar()):\n    return x + s", backend), spread([100], np.int8)
    assert_same(k(x, 127), spread([-29], np.int8))
    with pytest.raises(tilec.KernelError, match="128 is out of range for int8"):
        k(x, 128)


def test_long_sums_do_not_drift(backend):
    assert kernel("@jit\ndef k(x):\n    return sum(x)", backend)(np.full(10**6, 0.1, np.float32)) == pytest.approx(
        1e5, 1e-5
    )
