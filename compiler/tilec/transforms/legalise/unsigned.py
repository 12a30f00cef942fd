"""The ops on uint64 that differ from those on the int64 of the same bits."""

from __future__ import annotations

from collections.abc import Callable

from tilec.ir.dtypes import FP64, INT64, DType
from tilec.ops.elementwise.terms import Term


def ordered(a: Term) -> Term:
    """An int64 that compares as the uint64 does. It is its own inverse."""
    return a ^ INT64.lowest


def _halved(a: Term) -> Term:
    return a >> 1 & INT64.highest


def _shift_right(a: Term, count: Term) -> Term:
    return count.eq(0).where(a, _halved(a) >> count - 1)


def _quotient(a: Term, b: Term) -> Term:
    """Dividing half of a stays within int64, and is at most one short once doubled."""
    near = (b < 0).where(0, _halved(a).floor_div(b) << 1)
    return b.eq(0).where(0, near + (ordered(a - near * b) >= ordered(b)).where(1, 0))


def _remainder(a: Term, b: Term) -> Term:
    return b.eq(0).where(0, a - _quotient(a, b) * b)


def _power(a: Term, n: Term) -> Term:
    """Modulo 2 ** 64, the power 2 ** 62 of an odd number is 1, and that of an even one 0."""
    return a.pow((n < 0).where(n & INT64.highest | 1 << 62, n))


def to_float(a: Term, dtype: DType) -> Term:
    """The bit that halving drops is kept as a sticky one, so that the result is rounded once."""
    return (a < 0).where((_halved(a) | a & 1).cast(dtype) * 2, a.cast(dtype))


def from_float(x: Term) -> Term:
    wide = x.cast(FP64)
    return (wide >= 2.0**63).where(ordered((wide - 2.0**63).cast(INT64)), wide.cast(INT64).maximum(0))


FORMULAS: dict[str, Callable[..., Term]] = {
    "lt": lambda a, b: ordered(a) < ordered(b),
    "le": lambda a, b: ordered(a) <= ordered(b),
    "gt": lambda a, b: ordered(a) > ordered(b),
    "ge": lambda a, b: ordered(a) >= ordered(b),
    "maximum": lambda a, b: ordered(ordered(a).maximum(ordered(b))),
    "minimum": lambda a, b: ordered(ordered(a).minimum(ordered(b))),
    "abs": lambda a: a,
    "sign": lambda a: a.ne(0).cast(INT64),
    "shr": _shift_right,
    "floor_div": _quotient,
    "remainder": _remainder,
    "fmod": _remainder,
    "pow": _power,
}
