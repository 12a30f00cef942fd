"""The elementwise functions as authors call them."""

from __future__ import annotations

from typing import Any, Protocol

from tilec.ir.dtypes import BOOL
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import Elementwise, cast, kind_of
from tilec.ops.operands import as_index, public_index, scalar_kind
from tilec.ops.wrapping import rounded_up


class Unary(Protocol):
    def __call__(self, t: Any) -> Any: ...


class Binary(Protocol):
    def __call__(self, a: Any, b: Any) -> Any: ...


def _unary(entry: Elementwise, doc: str) -> Unary:
    def function(t: Any) -> Any:
        return entry(t)

    function.__name__, function.__qualname__, function.__doc__ = entry.op.name, entry.op.name, doc
    return function


def _rounding(entry: Elementwise, doc: str) -> Unary:
    def function(t: Any) -> Any:
        return ew.ADD(t, 0) if (kind_of(t) or scalar_kind(t)) == "int" else entry(t)

    function.__name__, function.__qualname__, function.__doc__ = entry.op.name, entry.op.name, doc
    return function


def _binary(entry: Elementwise, doc: str) -> Binary:
    def function(a: Any, b: Any) -> Any:
        return ew.compare(entry, a, b) if entry.gives_bool else entry(a, b)

    function.__name__, function.__qualname__, function.__doc__ = entry.op.name, entry.op.name, doc
    return function


add = _binary(ew.ADD, "a + b. Integers wrap.")
sub = _binary(ew.SUB, "a - b. Integers wrap.")
mul = _binary(ew.MUL, "a * b. Integers wrap.")
eq = _binary(ew.EQ, "a == b.")
ne = _binary(ew.NE, "a != b.")
lt = _binary(ew.LT, "a < b.")
le = _binary(ew.LE, "a <= b.")
gt = _binary(ew.GT, "a > b.")
ge = _binary(ew.GE, "a >= b.")
neg = _unary(ew.NEG, "-t.")
abs = _unary(ew.ABS, "The absolute value.")
sign = _unary(ew.SIGN, "-1, 0 or 1; NaN for NaN.")
floor = _rounding(ew.FLOOR, "Rounds down.")
ceil = _rounding(ew.CEIL, "Rounds up.")
trunc = _rounding(ew.TRUNC, "Rounds toward zero.")
round = _rounding(ew.ROUND, "Rounds to the nearest whole number, and halves to even.")
reciprocal = _unary(ew.RECIPROCAL, "1 / t, correctly rounded.")
sqrt = _unary(ew.SQRT, "The square root, correctly rounded.")
rsqrt = _unary(ew.RSQRT, "1 / sqrt(t).")
exp = _unary(ew.EXP, "e to the power t.")
exp2 = _unary(ew.EXP2, "2 to the power t.")
expm1 = _unary(ew.EXPM1, "exp(t) - 1, accurate near 0.")
log = _unary(ew.LOG, "The natural logarithm.")
log2 = _unary(ew.LOG2, "The base-2 logarithm.")
log1p = _unary(ew.LOG1P, "log(1 + t), accurate near 0.")
sin = _unary(ew.SIN, "The sine, in radians.")
cos = _unary(ew.COS, "The cosine, in radians.")
tanh = _unary(ew.TANH, "The hyperbolic tangent.")
erf = _unary(ew.ERF, "The error function.")
sigmoid = _unary(ew.SIGMOID, "1 / (1 + exp(-t)).")


def div(a: Any, b: Any) -> Any:
    """a / b, correctly rounded. Integer tensors give fp32."""
    return ew.divide(a, b)


def floor_div(a: Any, b: Any) -> Any:
    """a // b, rounded down as in Python. An integer divisor of zero stops the kernel."""
    return ew.divide_whole(ew.FLOOR_DIV, a, b)


def remainder(a: Any, b: Any) -> Any:
    """a % b, with the sign of b as in Python. An integer divisor of zero stops the kernel."""
    return ew.divide_whole(ew.REMAINDER, a, b)


def ceildiv(a: Any, b: Any) -> Any:
    """a / b, rounded up."""
    if scalar_kind(a) == scalar_kind(b) == "int":  # stays an index expression, so it can size a tensor
        return public_index(rounded_up(as_index(a, "an integer"), ew.checked_divisor(b)))
    return add(floor_div(a, b), cast(ne(remainder(a, b), 0), ew.unify("ceildiv", (a, b), ew.NUMBERS)[0]))


def pow(a: Any, b: Any) -> Any:
    """a ** b. An integer to a negative power stops the kernel."""
    return ew.power(a, b)


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c with a single rounding."""
    return ew.FMA(a, b, c)


def maximum(a: Any, b: Any) -> Any:
    """The larger of the two; NaN if either is."""
    return ew.OR(a, b) if kind_of(a, b) == "bool" else ew.MAXIMUM(a, b)


def minimum(a: Any, b: Any) -> Any:
    """The smaller of the two; NaN if either is."""
    return ew.AND(a, b) if kind_of(a, b) == "bool" else ew.MINIMUM(a, b)


def clip(t: Any, min: Any = None, max: Any = None) -> Any:
    """Limits t to [min, max]. Either bound may be None."""
    raised = t if min is None else maximum(t, min)
    return raised if max is None else minimum(raised, max)


def relu(t: Any) -> Any:
    """maximum(t, 0)."""
    return ew.MAXIMUM(t, 0)


def where(condition: Any, a: Any, b: Any) -> Any:
    """a where the bool condition holds, and b elsewhere."""
    return ew.select(condition, a, b)


def isnan(t: Any) -> Any:
    """Whether t is NaN."""
    return ew.ISNAN(t) if kind_of(t) in ("float", None) else ne(t, t)


def isfinite(t: Any) -> Any:
    """Whether t is neither NaN nor infinite."""
    return ew.ISFINITE(t) if kind_of(t) in ("float", None) else eq(t, t)


def logical_and(a: Any, b: Any) -> Any:
    """Whether both are non-zero."""
    return ew.AND(cast(a, BOOL), cast(b, BOOL))


def logical_or(a: Any, b: Any) -> Any:
    """Whether either is non-zero."""
    return ew.OR(cast(a, BOOL), cast(b, BOOL))


def logical_not(t: Any) -> Any:
    """Whether t is zero."""
    return ew.NOT(cast(t, BOOL))
