"""Arithmetic."""

from __future__ import annotations

import builtins
import operator
from functools import reduce
from typing import Any

import numpy as np

from tilec.ir import index as algebra
from tilec.ir.attributes import ConstantAttrs
from tilec.ir.dtypes import DType
from tilec.ir.index import Index
from tilec.ir.tile import Value
from tilec.ops import checks
from tilec.ops.elementwise.choices import AND, GE, MAXIMUM, NE, OR, cast, ne
from tilec.ops.elementwise.operands import FLOATS, INEXACT, NUMBERS, REALS, as_float, kind_of, unify
from tilec.ops.elementwise.parts import imag, is_complex, real
from tilec.ops.elementwise.primitive import Elementwise, primitive, with_overflow_safe_operands
from tilec.ops.operands import as_index, as_language_int, as_language_value, as_scalar, scalar_kind
from tilec.ops.overflow import overflow_safe, rounded_up
from tilec.ops.primitives import CONSTANT, Array, constant, crop, in_double
from tilec.ops.sections import Section

ARITHMETIC = Section("Arithmetic")


def _are_masks(a: Any, b: Any) -> bool:
    return kind_of(a, b) == "bool" and "int" not in (scalar_kind(a), scalar_kind(b))


ADD = primitive("add", np.add, NUMBERS, on_indices=operator.add, derivative=lambda g, *_: (g, g))


@ARITHMETIC.entry
def add(a: Any, b: Any) -> Any:
    """a + b. Integers wrap."""
    return OR(a, b) if _are_masks(a, b) else ADD(a, b)


SUB = primitive("sub", np.subtract, NUMBERS, on_indices=operator.sub, derivative=lambda g, *_: (g, -g))


@ARITHMETIC.entry
def sub(a: Any, b: Any) -> Any:
    """a - b. Integers wrap."""
    return SUB(a, b)


MUL = primitive("mul", np.multiply, NUMBERS, on_indices=operator.mul, derivative=lambda g, _, a, b: (g * b, g * a))


@ARITHMETIC.entry
def mul(a: Any, b: Any) -> Any:
    """a * b. Integers wrap."""
    return AND(a, b) if _are_masks(a, b) else MUL(a, b)


def _quotient(a: Array, b: Array) -> Any:
    """NumPy's own overflows on the way for the largest complex numbers."""
    if a.dtype.kind != "c":
        return a / b
    is_huge = np.isfinite(a) & np.isfinite(b) & (np.maximum(np.abs(a), np.abs(b)) > np.finfo(a.dtype).max / 4)
    return np.where(is_huge, (a * 0.25) / (b * 0.25), a / b)


DIV = primitive("div", _quotient, INEXACT, cost=8, derivative=lambda g, y, _, b: (g / b, -(g / b * y)))


@ARITHMETIC.entry
def div(a: Any, b: Any) -> Any:
    """a / b, correctly rounded. Integer tensors give fp32."""
    return DIV(a, b)


def _check_where_used(condition: Value, result: Value, template: str, *values: Value) -> None:
    checks.check(crop(condition, result.shape, result.valid) if condition.rank else condition, template, *values)


def _checked_divisor(number: Any) -> Index:
    divisor = as_index(number, "the divisor")
    if not algebra.at_most(1, divisor):
        checks.check(as_scalar(NE(number, 0), "the test"), "integer division by zero")
    return divisor


def _checked_floor_division(division: Elementwise, a: Any, b: Any) -> Any:
    if scalar_kind(a) == scalar_kind(b) == "int":
        _checked_divisor(b)
        return division(a, b)
    dtype, operands = unify(division.op.name, (a, b), REALS)
    result = division.of(operands, dtype)
    if dtype.kind == "int":
        _check_where_used(NE.of([operands[1], constant(0, dtype)], dtype), result, "integer division by zero")
    return as_language_value(result)


FLOOR_DIV = primitive(
    "floor_div", np.floor_divide, REALS, cost=20, on_indices=with_overflow_safe_operands(operator.floordiv)
)


@ARITHMETIC.entry
def floor_div(a: Any, b: Any) -> Any:
    """a // b, rounded down as in Python. An integer divisor of zero stops the kernel."""
    return _checked_floor_division(FLOOR_DIV, a, b)


REMAINDER = primitive(
    "remainder",
    np.remainder,
    REALS,
    cost=20,
    on_indices=with_overflow_safe_operands(operator.mod),
    derivative=lambda g, _, a, b: (g, -g * a.floor_div(b)),
)


@ARITHMETIC.entry
def remainder(a: Any, b: Any) -> Any:
    """a % b, with the sign of b as in Python. An integer divisor of zero stops the kernel."""
    return _checked_floor_division(REMAINDER, a, b)


FMOD = primitive("fmod", np.fmod, REALS, derivative=lambda g, y, a, b: (g, -g * ((a - y) / b).round()))


@ARITHMETIC.entry
def fmod(a: Any, b: Any) -> Any:
    """What a / b leaves, with the sign of a as in C. An integer divisor of zero stops the kernel."""
    return _checked_floor_division(FMOD, a, b)


@ARITHMETIC.entry
def ceildiv(a: Any, b: Any) -> Any:
    """a / b, rounded up."""
    if scalar_kind(a) == scalar_kind(b) == "int":  # stays an index expression, so it can size a tensor
        return as_language_int(rounded_up(as_index(a, "an integer"), _checked_divisor(b)))
    return add(floor_div(a, b), cast(ne(remainder(a, b), 0), unify("ceildiv", (a, b), REALS)[0]))


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind in "fc":
        return np.power(in_double(base), in_double(exponent)).astype(base.dtype)
    return np.where(exponent < 0, 0, np.power(base, np.maximum(exponent, 0)))


def _power_derivative(g: Any, y: Any, base: Any, n: Any) -> Any:
    """The derivative of pow. What is masked out stays finite, or the next derivative would be infinity times zero."""
    is_constant, is_flat = n.eq(0), base.eq(0) & ((n.real if n.dtype.kind == "complex" else n) >= 0)
    by_base = is_constant.where(0, g * n * base.pow(is_constant.where(0, n - 1)))
    return by_base, is_flat.where(0, g * y * is_flat.where(1, base).log())


def _by_squaring(x: Value, count: int, dtype: DType) -> Value:
    if count == 1:
        return x
    half = _by_squaring(x, count // 2, dtype)
    square = MUL.of([half, half], dtype)
    return MUL.of([square, x], dtype) if count % 2 else square


POW = primitive("pow", _power, NUMBERS, cost=60, derivative=_power_derivative)


@ARITHMETIC.entry
def pow(a: Any, b: Any) -> Any:
    """a ** b. An integer to a negative power stops the kernel."""
    if scalar_kind(a) == "int" and type(b) is int and b < 0:
        b = as_float(b)
    if isinstance(a, Index) and type(b) is int and b <= 4:
        return reduce(MUL, [a] * b, 1)
    dtype, (x, n) = unify("pow", (a, b), NUMBERS)
    exponent = n.attrs(ConstantAttrs).number if n.op is CONSTANT else 0
    if exponent in (2, 3, 4) or (dtype.kind == "complex" and exponent and exponent in range(-99, 100)):  # as NumPy does
        power = _by_squaring(x, builtins.abs(int(exponent.real)), dtype)
        return as_language_value(power if exponent.real > 0 else DIV.of([constant(1, dtype), power], dtype))
    result = POW.of([x, n], dtype)
    if dtype.kind == "int":
        _check_where_used(GE.of([n, constant(0, dtype)], dtype), result, "an integer to the negative power {}", n)
    return as_language_value(result)


NEG = primitive("neg", np.negative, NUMBERS, on_indices=operator.neg, derivative=lambda g, *_: -g)


@ARITHMETIC.entry
def neg(t: Any) -> Any:
    """-t."""
    return NEG(t)


def _hypot_derivative(g: Any, y: Any, a: Any, b: Any) -> Any:
    length = y.eq(0).where(1, y)  # The gradient at the origin is 0, as that of `abs` is.
    return g * (a / length), g * (b / length)


HYPOT = primitive("hypot", np.hypot, FLOATS, derivative=_hypot_derivative)


@ARITHMETIC.entry
def hypot(a: Any, b: Any) -> Any:
    """sqrt(a * a + b * b), with no overflow or underflow on the way."""
    return HYPOT(a, b)


COPYSIGN = primitive("copysign", np.copysign, FLOATS, derivative=lambda g, y, a, _: (g * a.sign() * y.sign(), None))


@ARITHMETIC.entry
def copysign(a: Any, b: Any) -> Any:
    """The magnitude of a with the sign of b, be that a zero."""
    return COPYSIGN(a, b)


ABS = primitive(
    "abs",
    np.abs,
    REALS,
    on_indices=lambda a: algebra.maximum(overflow_safe(a), overflow_safe(-a)),
    derivative=lambda g, _, x: g * x.sign(),
)


@ARITHMETIC.entry
def abs(t: Any) -> Any:
    """The absolute value. That of a complex number is real."""
    return HYPOT(real(t), imag(t)) if is_complex(t) else ABS(t)


SIGN = primitive("sign", np.sign, REALS, cost=2)


@ARITHMETIC.entry
def sign(t: Any) -> Any:
    """-1, 0 or 1; NaN for NaN."""
    return SIGN(t)


def _rounded(rounding: Elementwise, t: Any) -> Any:
    return ADD(t, 0) if (kind_of(t) or scalar_kind(t)) == "int" else rounding(t)


FLOOR = primitive("floor", np.floor, FLOATS)


@ARITHMETIC.entry
def floor(t: Any) -> Any:
    """Rounds down."""
    return _rounded(FLOOR, t)


CEIL = primitive("ceil", np.ceil, FLOATS)


@ARITHMETIC.entry
def ceil(t: Any) -> Any:
    """Rounds up."""
    return _rounded(CEIL, t)


TRUNC = primitive("trunc", np.trunc, FLOATS)


@ARITHMETIC.entry
def trunc(t: Any) -> Any:
    """Rounds toward zero."""
    return _rounded(TRUNC, t)


ROUND = primitive("round", np.rint, FLOATS)


@ARITHMETIC.entry
def round(t: Any) -> Any:
    """Rounds to the nearest whole number, and halves to even."""
    return _rounded(ROUND, t)


RELU = MAXIMUM.with_derivative(lambda g, _, x, zero: ((x <= zero).where(0, g), None))


@ARITHMETIC.entry
def relu(t: Any) -> Any:
    """maximum(t, 0)."""
    return RELU(t, 0)
