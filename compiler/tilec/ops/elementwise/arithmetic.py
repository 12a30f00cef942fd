"""Arithmetic on floats and integers."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from tilec.ir import index as algebra
from tilec.ir.attributes import ConstantAttrs
from tilec.ir.index import Index
from tilec.ir.tile import Value
from tilec.ops import checks
from tilec.ops.elementwise.choices import AND, GE, MAXIMUM, NE, OR, cast, ne
from tilec.ops.elementwise.operands import FLOATS, NUMBERS, as_float, kind_of, unify
from tilec.ops.elementwise.primitive import Elementwise, primitive, with_overflow_safe_operands
from tilec.ops.operands import as_index, as_language_int, as_language_value, as_scalar, scalar_kind
from tilec.ops.overflow import overflow_safe, rounded_up
from tilec.ops.primitives import CONSTANT, Array, constant, crop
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


DIV = primitive("div", np.divide, FLOATS, cost=8, derivative=lambda g, y, _, b: (g / b, -(g / b * y)))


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
    dtype, operands = unify(division.op.name, (a, b), NUMBERS)
    result = division.of(operands, dtype)
    if dtype.kind == "int":
        _check_where_used(NE.of([operands[1], constant(0, dtype)], dtype), result, "integer division by zero")
    return as_language_value(result)


FLOOR_DIV = primitive(
    "floor_div", np.floor_divide, NUMBERS, cost=20, on_indices=with_overflow_safe_operands(operator.floordiv)
)


@ARITHMETIC.entry
def floor_div(a: Any, b: Any) -> Any:
    """a // b, rounded down as in Python. An integer divisor of zero stops the kernel."""
    return _checked_floor_division(FLOOR_DIV, a, b)


REMAINDER = primitive(
    "remainder",
    np.remainder,
    NUMBERS,
    cost=20,
    on_indices=with_overflow_safe_operands(operator.mod),
    derivative=lambda g, _, a, b: (g, -g * a.floor_div(b)),
)


@ARITHMETIC.entry
def remainder(a: Any, b: Any) -> Any:
    """a % b, with the sign of b as in Python. An integer divisor of zero stops the kernel."""
    return _checked_floor_division(REMAINDER, a, b)


@ARITHMETIC.entry
def ceildiv(a: Any, b: Any) -> Any:
    """a / b, rounded up."""
    if scalar_kind(a) == scalar_kind(b) == "int":  # stays an index expression, so it can size a tensor
        return as_language_int(rounded_up(as_index(a, "an integer"), _checked_divisor(b)))
    return add(floor_div(a, b), cast(ne(remainder(a, b), 0), unify("ceildiv", (a, b), NUMBERS)[0]))


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        return np.power(base.astype(np.float64), exponent.astype(np.float64)).astype(base.dtype)
    return np.where(exponent < 0, 0, np.power(base, np.maximum(exponent, 0)))


def _power_derivative(g: Any, y: Any, base: Any, n: Any) -> Any:
    """The derivative of pow. What is masked out stays finite, or the next derivative would be infinity times zero."""
    is_constant, is_flat = n.eq(0), base.eq(0) & (n >= 0)
    by_base = is_constant.where(0, g * n * base.pow(is_constant.where(0, n - 1)))
    return by_base, is_flat.where(0, g * y * is_flat.where(1, base).log())


POW = primitive("pow", _power, NUMBERS, cost=60, derivative=_power_derivative)


@ARITHMETIC.entry
def pow(a: Any, b: Any) -> Any:
    """a ** b. An integer to a negative power stops the kernel."""
    if scalar_kind(a) == "int" and type(b) is int and b < 0:
        b = as_float(b)
    if isinstance(a, Index) and type(b) is int and b <= 4:
        return reduce(MUL, [a] * b, 1)
    dtype, (x, n) = unify("pow", (a, b), NUMBERS)
    if n.op is CONSTANT and n.attrs(ConstantAttrs).number in (2, 3, 4):
        square = MUL.of([x, x], dtype)
        other = {2: None, 3: x, 4: square}[int(n.attrs(ConstantAttrs).number)]
        return as_language_value(square if other is None else MUL.of([square, other], dtype))
    result = POW.of([x, n], dtype)
    if dtype.kind == "int":
        _check_where_used(GE.of([n, constant(0, dtype)], dtype), result, "an integer to the negative power {}", n)
    return as_language_value(result)


NEG = primitive("neg", np.negative, NUMBERS, on_indices=operator.neg, derivative=lambda g, *_: -g)


@ARITHMETIC.entry
def neg(t: Any) -> Any:
    """-t."""
    return NEG(t)


ABS = primitive(
    "abs",
    np.abs,
    NUMBERS,
    on_indices=lambda a: algebra.maximum(overflow_safe(a), overflow_safe(-a)),
    derivative=lambda g, _, x: g * x.sign(),
)


@ARITHMETIC.entry
def abs(t: Any) -> Any:
    """The absolute value."""
    return ABS(t)


SIGN = primitive("sign", np.sign, NUMBERS, cost=2)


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
