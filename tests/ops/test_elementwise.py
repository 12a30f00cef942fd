"""Every elementwise op for each dtype that it takes. A kernel runs on the first `n` elements of its operands."""

import math
from fractions import Fraction

import numpy as np

from snippets import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_same,
    dtype_name,
    for_dtypes,
    is_float,
    kernel,
    returning,
    sample,
)
from tilec.ops.elementwise.maths import APPROXIMATIONS

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, 2.5, -2.5, 1.0]
LENGTH = 83
COMMON = {
    "a == b": np.equal,
    "a != b": np.not_equal,
    "a < b": np.less,
    "a <= b": np.less_equal,
    "a > b": np.greater,
    "a >= b": np.greater_equal,
    "where(a < b, b, a)": lambda a, b: np.where(a < b, b, a),
    "logical_and(a, b)": np.logical_and,
    "logical_or(a, b)": np.logical_or,
    "logical_not(a)": lambda a, b: np.logical_not(a),
    "isnan(a)": lambda a, b: np.isnan(a),
    "isfinite(a)": lambda a, b: np.isfinite(a),
}
ARITHMETIC = {
    "a + b": np.add,
    "a - b": np.subtract,
    "a * b": np.multiply,
    "3 - a": lambda a, b: 3 - a,
    "-a": lambda a, b: -a,
    "abs(a)": lambda a, b: np.abs(a),
    "a ** 2": lambda a, b: a * a,
    "clip(a, 1, 3)": lambda a, b: np.clip(a, 1, 3),
}
BITWISE = {"a & b": np.bitwise_and, "a | b": np.bitwise_or, "a ^ b": np.bitwise_xor, "~a": lambda a, b: ~a}
EXTREMES = {"maximum(a, b)": np.maximum, "minimum(a, b)": np.minimum}
ON_FLOATS = {
    "a / b": np.divide,
    "a // b": np.floor_divide,
    "a % b": np.remainder,
    "floor(a)": lambda a, b: np.floor(a),
    "ceil(a)": lambda a, b: np.ceil(a),
    "trunc(a)": lambda a, b: np.trunc(a),
    "round(a)": lambda a, b: np.rint(a),
    "reciprocal(a)": lambda a, b: 1 / a,
    "sqrt(a)": lambda a, b: np.sqrt(a),
}
# Which zero the larger of 0.0 and -0.0 is, NumPy leaves open; adding 0 hides it.
UNSIGNED_ZEROS = {
    "maximum(a, b) + 0": lambda a, b: np.maximum(a, b) + 0,
    "minimum(a, b) + 0": lambda a, b: np.minimum(a, b) + 0,
    "relu(a) + 0": lambda a, b: np.maximum(a, 0) + 0,
    "sign(a) + 0": lambda a, b: np.sign(a) + 0,
}
ON_INTEGERS = {
    "a / b": lambda a, b: a.astype(np.float32) / b.astype(np.float32),
    "a // b": np.floor_divide,
    "a % b": np.remainder,
    "a // 7": lambda a, b: a // 7,
    "ceildiv(a, b)": lambda a, b: a // b + (a % b != 0),
    "a ** (b & 7)": lambda a, b: a ** (b & 7),
    "a << (b & 71)": lambda a, b: a << (b & 71),
    "a >> (b & 71)": lambda a, b: a >> (b & 71),
    "sign(a)": lambda a, b: np.sign(a),
    "relu(a)": lambda a, b: np.maximum(a, 0),
    "round(floor(ceil(trunc(a))))": lambda a, b: a,
}
MATHS = {
    **{
        f"{name}(a)": lambda a, b, f=f: f(a) for name, f in APPROXIMATIONS.items() if name != "lgamma"
    },  # see test_simd_math
    # The interpreter runs these functions' own entries, so they get a second opinion.
    **{f"{f.__name__}(a)": lambda a, b, f=f: f(a) for f in (np.exp, np.exp2, np.expm1, np.sin, np.cos, np.tanh)},
    **{f"{f.__name__}(a)": lambda a, b, f=f: f(a) for f in (np.log, np.log2, np.log1p)},
    "rsqrt(a)": lambda a, b: 1 / np.sqrt(a),
    "erf(a)": lambda a, b: np.vectorize(math.erf, [float])(a),
    "sigmoid(a)": lambda a, b: 1 / (1 + np.exp(-a)),
    "a ** b": np.power,
    "2 ** a": lambda a, b: 2**a,
}


def operands(dtype):
    a, b = sample(LENGTH, dtype), sample(LENGTH, dtype, seed=1)
    if is_float(dtype):
        a[:10], a[-10:], b[5:15], b[-10:] = SPECIAL, SPECIAL, SPECIAL, SPECIAL[::-1]
    elif dtype is not np.bool_:
        b[::3] = b[::3] % 9
        b[b == 0] = 1
        a[:3], b[:3] = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0], np.array([-1, 1, 1]).astype(dtype)
    return a, b


def check(table, dtype, backend, ulps=0):
    source = returning("x, y, n: Scalar()", table, "a, b = view(x, x.shape, [0], [n]), view(y, x.shape, [0])")
    x, y = operands(dtype)
    for n in (LENGTH, 37, 0):
        a, b = (operand[:n].astype(np.float64 if is_float(dtype) else dtype) for operand in (x, y))
        for result, (expression, reference) in zip(kernel(source, backend)(x, y, n), table.items(), strict=True):
            with np.errstate(all="ignore"):
                expected = reference(a, b)
                assert_same(
                    result, expected.astype(dtype) if expected.dtype == np.float64 else expected, expression, ulps
                )


@for_dtypes(FLOATS)
def test_floats(dtype, backend):
    check(COMMON | ARITHMETIC | ON_FLOATS | UNSIGNED_ZEROS, dtype, backend)


@for_dtypes(FLOATS)
def test_maths_functions(dtype, backend):
    check(MATHS, dtype, backend, ulps=4 if np.dtype(dtype).itemsize > 2 else 1)


@for_dtypes([np.float64, np.float32])
def test_log10_is_exact_at_powers_of_ten(dtype, backend):
    most = int(np.log10(np.finfo(dtype).max))
    exponents = range(1 - most, most + 1)
    (result,) = kernel(returning("x", ["log10(x)"]), backend)(np.array([float(f"1e{n}") for n in exponents], dtype))
    assert_same(result, np.array(exponents, dtype))


@for_dtypes(INTEGERS, compiled=[np.int8, np.int32, np.uint32])
def test_integers(dtype, backend):
    check(COMMON | ARITHMETIC | BITWISE | EXTREMES | ON_INTEGERS, dtype, backend)


def test_bools(backend):
    check(COMMON | BITWISE | EXTREMES, np.bool_, backend)


def test_fma_rounds_once(backend):
    single, double = np.full(19, 1 + 2**-13, np.float32), np.full(19, 1 + 2**-28)
    results = kernel(returning("a, b", ["fma(a, a, -1)", "fma(b, b, -1)"]), backend)(single, double)
    for result, x in zip(results, (single, double), strict=True):
        assert_same(result, np.full_like(x, float(Fraction(float(x[0])) ** 2 - 1)))


def converted(x, dtype):
    if is_float(x.dtype) and dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0 if math.isnan(v) else int(min(max(v, low), high)) for v in map(float, x)], dtype)
    with np.errstate(all="ignore"):
        return x.astype(dtype)


@for_dtypes(DTYPES, compiled=[np.float64, np.int64, np.uint8, np.bool_])
def test_casts_to_every_dtype(dtype, backend):
    names = [dtype_name(target).upper().replace("BFLOAT", "BF").replace("FLOAT", "FP") for target in DTYPES]
    x, _ = operands(dtype)
    if is_float(dtype):
        x[20:30] = converted(np.array([2.7, -2.7, 300, -300, 40000, 3e9, -3e9, 5e9, 1e19, -1e19]), dtype)
    results = kernel(returning("x", [f"cast(x, DT_{name})" for name in names]), backend)(x)
    for result, target in zip(results, DTYPES, strict=True):
        assert_same(result, converted(x, target), dtype_name(target))
