"""Casts, tests, logic, and the ops that choose between their operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir import index as algebra
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, FP64, INT32, INT64, UINT64, DType
from tilec.ir.tile import INDEX, Op
from tilec.ops import checks
from tilec.ops.elementwise.operands import ANY, BITS, INEXACT, REALS, aligned, as_float, default_float, kind_of, unify
from tilec.ops.elementwise.primitive import Elementwise, primitive, with_overflow_safe_operands
from tilec.ops.operands import (
    as_double,
    as_dtype,
    as_language_value,
    as_scalar,
    as_tensor,
    describe,
    is_run_time,
    is_tensor,
)
from tilec.ops.primitives import compute, constant, converted
from tilec.ops.sections import Section

CHOICES = Section("Tests and choices")


@CHOICES.entry
def cast(t: Any, dtype: Any) -> Any:
    """Converts a tensor or a number. Floats round to nearest even; float to integer truncates and saturates."""
    target = as_dtype(dtype)
    if is_tensor(t):
        return converted(as_tensor(t, "cast"), target)
    if target.real is FP64 and is_run_time(t):
        return as_double(converted(as_scalar(t, "what is cast"), target))
    return cast_number(t, target)


def cast_number(t: Any, target: DType) -> Any:
    """Casts a number as Python's `float` and `int` do: the result does not keep a tensor from being fp32."""
    if type(t) is int and target is UINT64:
        return as_language_value(constant(t % (1 << 64), target))
    value = as_scalar(as_float(t) if type(t) is int and abs(t) >> 63 and target.is_inexact else t, "what is cast")
    return t if value.op is INDEX and target is INT64 else as_language_value(converted(value, target))


def _both_unsigned(unsigned: Any, signed: Any) -> tuple[Any, Any]:
    """Two tensors of uint64 in the same order as these, whose common dtype, fp64, would round them."""
    is_negative = lt(signed, 0)
    return where(is_negative, 1, unsigned), cast(where(is_negative, 0, signed), UINT64)


def _compare(test: Elementwise, a: Any, b: Any) -> Any:
    if is_tensor(a) and is_tensor(b) and kind_of(a) == kind_of(b) == "int" and min(a.dtype.lowest, b.dtype.lowest) < 0:
        if a.dtype is UINT64:
            a, b = _both_unsigned(a, b)
        elif b.dtype is UINT64:
            b, a = _both_unsigned(b, a)
    if kind_of(a, b) == "bool" and "bool" not in test.takes:
        _, operands = unify(test.op.name, (a, b), ANY)
        return test.of([converted(operand, INT32) for operand in operands], INT32)
    return test(a, b)


EQ = primitive("eq", np.equal, ANY, gives_bool=True)


@CHOICES.entry
def eq(a: Any, b: Any) -> Any:
    """a == b."""
    return _compare(EQ, a, b)


NE = primitive("ne", np.not_equal, ANY, gives_bool=True)


@CHOICES.entry
def ne(a: Any, b: Any) -> Any:
    """a != b."""
    return _compare(NE, a, b)


LT = primitive("lt", np.less, REALS, gives_bool=True)


@CHOICES.entry
def lt(a: Any, b: Any) -> Any:
    """a < b."""
    return _compare(LT, a, b)


LE = Elementwise(checks.LE, REALS, gives_bool=True)


@CHOICES.entry
def le(a: Any, b: Any) -> Any:
    """a <= b."""
    return _compare(LE, a, b)


GT = primitive("gt", np.greater, REALS, gives_bool=True)


@CHOICES.entry
def gt(a: Any, b: Any) -> Any:
    """a > b."""
    return _compare(GT, a, b)


GE = primitive("ge", np.greater_equal, REALS, gives_bool=True)


@CHOICES.entry
def ge(a: Any, b: Any) -> Any:
    """a >= b."""
    return _compare(GE, a, b)


ISNAN = primitive("isnan", np.isnan, INEXACT, gives_bool=True)


@CHOICES.entry
def isnan(t: Any) -> Any:
    """Whether t is NaN."""
    return ISNAN(t) if kind_of(t) in (*INEXACT, None) else ne(t, t)


ISFINITE = primitive("isfinite", np.isfinite, INEXACT, gives_bool=True)


@CHOICES.entry
def isfinite(t: Any) -> Any:
    """Whether t is neither NaN nor infinite."""
    return ISFINITE(t) if kind_of(t) in (*INEXACT, None) else eq(t, t)


AND = primitive("and", np.bitwise_and, BITS)


@CHOICES.entry
def logical_and(a: Any, b: Any) -> Any:
    """Whether both are non-zero."""
    return AND(cast(a, BOOL), cast(b, BOOL))


OR = primitive("or", np.bitwise_or, BITS)


@CHOICES.entry
def logical_or(a: Any, b: Any) -> Any:
    """Whether either is non-zero."""
    return OR(cast(a, BOOL), cast(b, BOOL))


NOT = primitive("not", np.invert, BITS)


@CHOICES.entry
def logical_not(t: Any) -> Any:
    """Whether t is zero."""
    return NOT(cast(t, BOOL))


WHERE = primitive("where", np.where, ANY, derivative=lambda g, _, test, *__: (None, test.where(g, 0), test.where(0, g)))


@CHOICES.entry
def where(condition: Any, a: Any, b: Any) -> Any:
    """a where the bool condition holds, and b elsewhere."""
    test = as_tensor(condition, "the condition") if is_tensor(condition) else as_scalar(condition, "the condition")
    if test.dtype is not BOOL:
        raise CompileError(f"the condition must be bool, not {describe(condition)}", "compare it, as in t != 0")
    dtype, choices = unify("where", (a, b), ANY)
    if is_tensor(test) and kind_of(a, b) is None and dtype.is_inexact:  # as in PyTorch
        dtype = default_float((a, b)).complex if dtype.kind == "complex" else default_float((a, b))
        choices = [converted(choice, dtype) for choice in choices]
    return as_language_value(WHERE.of(aligned("where", [test, *choices]), dtype))


def _to_the_larger(g: Any, _: Any, a: Any, b: Any) -> Any:
    share = a.eq(b).where(g * 0.5, g)
    return (a < b).where(0, share), (b < a).where(0, share)


def _to_the_smaller(g: Any, y: Any, a: Any, b: Any) -> Any:
    return _to_the_larger(g, y, b, a)


MAXIMUM = primitive(
    "maximum", np.maximum, REALS, on_indices=with_overflow_safe_operands(algebra.maximum), derivative=_to_the_larger
)


@CHOICES.entry
def maximum(a: Any, b: Any) -> Any:
    """The larger of the two; NaN if either is."""
    return OR(a, b) if kind_of(a, b) == "bool" else MAXIMUM(a, b)


MINIMUM = primitive(
    "minimum", np.minimum, REALS, on_indices=with_overflow_safe_operands(algebra.minimum), derivative=_to_the_smaller
)


@CHOICES.entry
def minimum(a: Any, b: Any) -> Any:
    """The smaller of the two; NaN if either is."""
    return AND(a, b) if kind_of(a, b) == "bool" else MINIMUM(a, b)


AT_LEAST = MAXIMUM.with_derivative(lambda g, _, x, low: ((x >= low).where(g, 0), (x < low).where(g, 0)))
AT_MOST = MINIMUM.with_derivative(lambda g, _, x, high: ((x <= high).where(g, 0), (x > high).where(g, 0)))


@CHOICES.entry
def clip(t: Any, min: Any = None, max: Any = None) -> Any:
    """Limits t to [min, max]. Either bound may be None."""
    for bound, limit, on_masks in ((min, AT_LEAST, OR), (max, AT_MOST, AND)):
        if bound is not None:
            t = on_masks(t, bound) if kind_of(t, bound) == "bool" else limit(t, bound)
    return t


DETACH = Op("detach", "elementwise", lambda _, __, array: array)


@CHOICES.entry
def detach(t: Any) -> Any:
    """The same values, through which no gradient flows."""
    value = as_tensor(t, "what is detached") if is_tensor(t) else as_scalar(t, "what is detached")
    if current().differentiating and value.dtype.is_inexact:
        return as_language_value(compute(DETACH, [value], value.dtype))
    return value if is_tensor(t) else t
