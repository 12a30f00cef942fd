"""The real functions that the SIMD API lacks, as formulas of those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilec.ir.dtypes import FP64, INT32, INT64
from tilec.ops.elementwise.bits import AS_FLOAT, TO_BITS
from tilec.ops.elementwise.terms import Term
from tilec.ops.primitives import compute

_BEYOND_ONE = 2.0**28  # from here on x * x + 1 is x * x


def copysign(a: Term, b: Term) -> Term:
    word = INT64 if a.dtype is FP64 else INT32
    magnitude, sign = (Term(compute(TO_BITS, [x.value], word), word) for x in (a, b))
    return Term(compute(AS_FLOAT, [(magnitude & word.highest | sign & word.lowest).value], a.dtype), a.dtype)


def by_magnitude(a: Term, b: Term) -> Callable[[Callable[[int], float]], Term]:
    """Picks a power of two that makes the squares of a and b normal. The result gives any function of its exponent."""
    down, up, high, low = (-600, 700, 500, -450) if a.dtype is FP64 else (-70, 100, 60, -50)
    largest = a.abs().maximum(b.abs())
    is_large, is_small = largest > 2.0**high, largest < 2.0**low
    return lambda of: is_large.where(of(down), is_small.where(of(up), of(0)))


def hypot(a: Term, b: Term) -> Term:
    choose = by_magnitude(a, b)
    x, y = (each * choose(lambda e: 2.0**e) for each in (a, b))
    length = (x * x + y * y).sqrt() * choose(lambda e: 2.0**-e)
    return (a.abs().eq(math.inf) | b.abs().eq(math.inf)).where(math.inf, length)


def _fmod(a: Term, b: Term) -> Term:
    if a.dtype.kind == "float":
        return copysign(a.abs().remainder(b.abs()), a)
    rest = a.remainder(b)
    return (rest.ne(0) & ((a < 0) ^ (b < 0))).where(rest - b, rest)


def asinh(x: Term) -> Term:
    a = x.abs()
    is_large = a > _BEYOND_ONE
    excess = is_large.where(a - 1, a + a * a / (1 + (1 + a * a).sqrt()))
    return copysign(excess.log1p() + is_large.where(math.log(2), 0), x)


def _acosh(x: Term) -> Term:
    t, is_large = x - 1, x > _BEYOND_ONE
    excess = is_large.where(t, t + (t * (t + 2)).sqrt())
    return (x < 1).where(math.nan, excess.log1p() + is_large.where(math.log(2), 0))


def _atanh(x: Term) -> Term:
    a = x.abs()
    return copysign((a * 2 / (1 - a)).log1p() * 0.5, x)


FORMULAS: dict[str, Callable[..., Term]] = {
    "copysign": copysign, "hypot": hypot, "fmod": _fmod, "asinh": asinh, "acosh": _acosh, "atanh": _atanh,
}  # fmt: skip
