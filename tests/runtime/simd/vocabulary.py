"""The SIMD API's types and ops, each with its reference in NumPy, and inputs that probe them."""

import ctypes
import ctypes.util
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import ml_dtypes
import numpy as np

FLOATS = ("f32", "f64")
INTEGERS = ("i32", "i64")
NUMBERS = FLOATS + INTEGERS
LANE_TYPES = (*NUMBERS, "bool")
REDUCTIONS = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


@dataclass(frozen=True)
class Storage:
    dtype: type
    element: str
    lane: str


STORAGE = {
    "f32": Storage(np.float32, "float", "f32"),
    "f64": Storage(np.float64, "double", "f64"),
    "f16": Storage(np.float16, "uint16_t", "f32"),
    "bf16": Storage(ml_dtypes.bfloat16, "uint16_t", "f32"),
    "i8": Storage(np.int8, "int8_t", "i32"),
    "i16": Storage(np.int16, "int16_t", "i32"),
    "i32": Storage(np.int32, "int32_t", "i32"),
    "i64": Storage(np.int64, "int64_t", "i64"),
    "u8": Storage(np.uint8, "uint8_t", "i32"),
    "u16": Storage(np.uint16, "uint16_t", "i32"),
    "u32": Storage(np.uint32, "uint32_t", "i64"),
    "bool": Storage(np.bool_, "uint8_t", "bool"),
}


@dataclass(frozen=True)
class Op:
    operands: tuple[str, ...]
    result: str
    reference: Callable


def cast(x, name):
    dtype = STORAGE[name].dtype
    with np.errstate(all="ignore"):
        if x.dtype.kind != "f" or name not in INTEGERS:
            return x.astype(dtype)
        limits = np.iinfo(dtype)
        truncated = np.nan_to_num(x).astype(dtype)
        return np.where(x >= -float(limits.min), limits.max, np.where(x <= limits.min, limits.min, truncated))


def integer_pow(base, exponent):
    return np.where(exponent < 0, 0, np.power(base, np.maximum(exponent, 0)))


def float_pow(base, exponent):
    """An infinite base is left to double, because the x87 powl gets -inf to some huge powers wrong."""
    return np.where(np.isinf(base), np.power(base.astype(float), exponent.astype(float)), np.power(base, exponent))


def fma(a, b, c):
    """Exact in long double, given the operands of `fma_operands`."""
    return (a.astype(np.longdouble) * b + c).astype(a.dtype)


def round_to_odd(x):
    nearest = x.astype(np.float32)
    other = np.nextafter(nearest, np.where(x > nearest, np.inf, -np.inf).astype(np.float32))
    return np.where((nearest == x) | (nearest.view(np.uint32) & 1 == 1), nearest, other)


def family(types, arity, meanings, result=None):
    return {
        f"{t}_{name}": Op((t,) * arity, result or t, reference) for t in types for name, reference in meanings.items()
    }


def narrowing(name):
    return lambda x: cast(x, name).astype(x.dtype)


EXACT_OPS = {
    **family(NUMBERS, 1, {"neg": np.negative, "abs": np.abs, "sign": np.sign}),
    **family(NUMBERS, 2, {**REDUCTIONS, "sub": np.subtract, "floor_div": np.floor_divide, "remainder": np.remainder}),
    **family(LANE_TYPES, 2, {"eq": np.equal, "ne": np.not_equal}, "bool"),
    **family(NUMBERS, 2, {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}, "bool"),
    **family(FLOATS, 1, {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint}),
    **family(FLOATS, 1, {"reciprocal": np.reciprocal, "sqrt": np.sqrt}),
    **family(FLOATS, 1, {"isnan": np.isnan, "isfinite": np.isfinite}, "bool"),
    **family(FLOATS, 2, {"div": np.divide}),
    **family(FLOATS, 3, {"fma": fma}),
    **family(INTEGERS, 2, {"shl": np.left_shift, "shr": np.right_shift, "pow": integer_pow}),
    **family((*INTEGERS, "bool"), 2, {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}),
    **family((*INTEGERS, "bool"), 1, {"not": np.invert}),
    **family(["i32"], 1, {f"wrap_{name}": narrowing(name) for name in ("i8", "i16", "u8", "u16")}),
    **family(["i64"], 1, {"wrap_u32": narrowing("u32")}),
    **family(["f32"], 1, {"round_f16": narrowing("f16"), "round_bf16": narrowing("bf16")}),
    **{f"{t}_where": Op(("bool", t, t), t, np.where) for t in LANE_TYPES},
    **{f"{to}_from_{t}": Op((t,), to, lambda x, to=to: cast(x, to)) for to, t in permutations(LANE_TYPES, 2)},
    "f32_from_f64_odd": Op(("f64",), "f32", round_to_odd),
}


def from_libm(name):
    """Its long double version, rounded to double."""
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), f"{name}l")
    function.restype, function.argtypes = ctypes.c_longdouble, [ctypes.c_longdouble]
    return np.vectorize(lambda x: function(float(x)))


# These are given long double operands. Those that NumPy lacks are only as good as a double.
MATH_OPS = {
    **family(FLOATS, 1, {f.__name__: f for f in (np.exp, np.exp2, np.expm1, np.log, np.log2, np.log1p)}),
    **family(FLOATS, 1, {"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "erf": np.vectorize(math.erf)}),
    **family(FLOATS, 1, {"rsqrt": lambda x: 1 / np.sqrt(x), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}),
    **family(FLOATS, 2, {"pow": float_pow, "atan2": np.arctan2}),
    **family(FLOATS, 1, {"tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan}),
    **family(FLOATS, 1, {"sinh": np.sinh, "cosh": np.cosh, "erfc": from_libm("erfc"), "lgamma": from_libm("lgamma")}),
}

OPS = EXACT_OPS | MATH_OPS


def special_values(name):
    """Limits, ties of every rounding, and the neighbours of each."""
    dtype = STORAGE[name].dtype
    if name == "bool":
        return np.array([False, True])
    if np.issubdtype(dtype, np.integer):
        # The last two round differently to f32 if they pass through f64.
        values = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 127, 128, 256, 300, 2**15, 2**16, 2**24 + 1, 2**31 - 1, 2**31]
        values += [2**32, 2**53 + 1, 2**63 - 1, 2**60 + 2**36 + 1, 2**60 + 3 * 2**36 - 1]
        return np.array([*values, *(-v for v in values), -(2**63)]).astype(dtype)
    limits = ml_dtypes.finfo(dtype)
    values = [0, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1.00390625, 1.01171875, 2049, 65520, 2.0**-14, 2.0**-25, 2.0**31, 2.0**63]
    values += [limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf]
    with np.errstate(all="ignore"):
        bits = np.array(values, np.float64).astype(dtype).view(f"i{limits.bits // 8}")
    bits = np.concatenate([bits, bits[1:] - 1, bits + 1, [np.iinfo(bits.dtype).max]], dtype=bits.dtype)
    return np.concatenate([bits, bits | np.iinfo(bits.dtype).min]).view(dtype)


def random_values(name, count, rng):
    """Half arbitrary bit patterns, half numbers of everyday size."""
    dtype = np.dtype(STORAGE[name].dtype)
    if name == "bool":
        return rng.random(count) < 0.5
    patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    everyday = rng.standard_normal(count) * 2.0 ** rng.integers(0, 8, count)
    everyday = everyday.astype(np.int64) if dtype.kind in "iu" else everyday
    return np.where(rng.random(count) < 0.5, patterns, everyday.astype(dtype))


def probing_operands(types, rng):
    """Every pair of special values, then random ones. The count of specials is odd, so each visits every lane."""
    specials = [special_values(t) for t in types]
    specials = [np.resize(values, len(values) | 1) for values in specials]
    columns = [np.tile(specials[0], 16)] if len(types) == 1 else [grid.ravel() for grid in np.meshgrid(*specials)]
    return [np.concatenate([column, random_values(t, 4096, rng)]) for t, column in zip(types, columns, strict=True)]


def fma_operands(name, rng):
    """Products a few bits too long for the type, and addends that cancel all but those bits."""
    dtype = STORAGE[name].dtype
    a, b = rng.integers(-(2**31), 2**31, (2, 1024)).astype(dtype)
    return [a, b, -(a * b)]


def assert_same(actual, expected, *operands):
    """Bit for bit, except that any NaN matches any other."""
    expected = np.asarray(expected).astype(actual.dtype)
    unsigned = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(unsigned) != expected.view(unsigned)) & ((actual == actual) | (expected == expected))
    assert not wrong.any(), f"{[x[wrong][:4] for x in operands]} gave {actual[wrong][:4]}, not {expected[wrong][:4]}"
