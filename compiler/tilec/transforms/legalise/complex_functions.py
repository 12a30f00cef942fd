"""The functions of complex numbers, on their real and imaginary parts.

The signs of zeros choose the side of a branch cut. The inverse functions and `tanh` are by the formulas of Kahan's
"Branch cuts for complex elementary functions", and division is by Smith's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilec.ir.dtypes import FP64
from tilec.ops.elementwise.terms import Term
from tilec.transforms.legalise.functions import asinh, by_magnitude, copysign, hypot

Pair = tuple[Term, Term]


def multiply(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _divide(z: Pair, w: Pair) -> Pair:
    # Halving both sides keeps the sums below from overflowing.
    largest = z[0].abs().maximum(z[1].abs()).maximum(w[0].abs().maximum(w[1].abs()))
    scale = (largest > 2.0 ** (1022 if largest.dtype is FP64 else 126)).where(0.5, 1)
    a, b, c, d = (part * scale for part in (*z, *w))
    is_wide = c.abs() >= d.abs()
    major, minor = is_wide.where(c, d), is_wide.where(d, c)
    is_zero = major.eq(0)
    ratio = is_zero.where(0, minor / major)
    divisor = is_zero.where(0, major + minor * ratio)
    real, imaginary = is_wide.where(a + b * ratio, a * ratio + b), is_wide.where(b - a * ratio, b * ratio - a)
    return real / divisor, imaginary / divisor


def _reciprocal(z: Pair) -> Pair:
    return _divide((z[0].number(1), z[0].number(0)), z)


def _times(factor: Term, small: Term) -> Term:
    """Their product, in which a zero stays one beside an infinite factor."""
    return small.eq(0).where(small * copysign(small.number(1), factor), factor * small)


def _angle_unless(is_moot: Term, angle: Term) -> Term:
    """Zero in place of an angle that has no sine, where the result does not depend on it."""
    return (is_moot & ~angle.isfinite()).where(0, angle)


def _exp(z: Pair) -> Pair:
    x, y = z[0], _angle_unless(z[0].eq(-math.inf), z[1])
    is_large = x > 64  # exp(x) may overflow where the result does not
    first = is_large.where(x * 0.5, x).exp()
    second = is_large.where(first, 1)
    return first * y.cos() * second, y.eq(0).where(y, first * y.sin() * second)


def _expm1(z: Pair) -> Pair:
    x, y = z
    half = (y * 0.5).sin()
    return x.expm1() * y.cos() - half * half * 2, _times(x.exp(), y.sin())


def _log(z: Pair) -> Pair:
    choose = by_magnitude(*z)
    x, y = (part.abs() * choose(lambda e: 2.0**e) for part in z)
    square, high, low = x * x + y * y, x.maximum(y), x.minimum(y)
    lost = (high - 1) * (high + 1) + low * low - (square - 1)  # what rounding took from a square that is near 1
    correction = ((square > 0.5) & (square < 2)).where(lost / square, 0)
    return (square.log() + correction) * 0.5 - choose(lambda e: e * math.log(2)), z[1].atan2(z[0])


def _log1p(z: Pair) -> Pair:
    x, y = z
    far, angle = _log((x + 1, y))
    return (x.abs().maximum(y.abs()) < 0.5).where((x * (x + 2) + y * y).log1p() * 0.5, far), angle


def _sqrt(z: Pair) -> Pair:
    choose = by_magnitude(*z)
    (x, y), (u, v) = z, (part * choose(lambda e: 2.0**e) for part in z)
    larger = ((u.abs() + (u * u + v * v).sqrt()) * 0.5).sqrt() * choose(lambda e: 2.0 ** (-e // 2))
    is_infinite = y.abs().eq(math.inf)
    larger = is_infinite.where(math.inf, larger)
    smaller = (is_infinite | larger.eq(0)).where(y.abs(), y.abs() / (larger * 2))
    return (x < 0).where(smaller, larger), copysign((x < 0).where(larger, smaller), y)


def _power(z: Pair, w: Pair) -> Pair:
    real, imaginary = _exp(multiply(w, _log(z)))
    is_one = w[0].eq(0) & w[1].eq(0)
    is_zero = z[0].eq(0) & z[1].eq(0) & (w[0] > 0)
    return is_one.where(1, is_zero.where(0, real)), (is_one | is_zero).where(0, imaginary)


def _sinh(z: Pair) -> Pair:
    x, y = z
    return x.sinh() * y.cos(), _times(x.cosh(), y.sin())


def _cosh(z: Pair) -> Pair:
    x, y = z
    return x.cosh() * y.cos(), _times(x.sinh(), y.sin())


def _tanh(z: Pair) -> Pair:
    x, y = z[0], _angle_unless(z[0].abs().eq(math.inf), z[1])
    t, s, is_large = y.tan(), x.sinh(), x.abs() > (22 if x.dtype is FP64 else 11)
    secant = 1 + t * t
    divisor = 1 + secant * s * s
    real = is_large.where(copysign(x.number(1), x), secant * (1 + s * s).sqrt() * s / divisor)
    return real, is_large.where(t / secant * (x.abs() * -2).exp() * 4, t / divisor)


def _asinh_of_dot(z: Pair, u: Pair, v: Pair) -> Term:
    """The dot product of u and v is about as large as z, and so may overflow."""
    is_large = z[0].abs().maximum(z[1].abs()) > 2.0**100
    scale = is_large.where(0.25, 1)
    return asinh((u[0] * scale * v[0] + u[1] * scale * v[1]).abs()) + is_large.where(math.log(4), 0)


def _asin(z: Pair) -> Pair:
    (x, y), (a, b), (c, d) = z, _sqrt((1 - z[0], -z[1])), _sqrt((1 + z[0], z[1]))
    return x.atan2(a * c - b * d), copysign(_asinh_of_dot(z, (a, -b), (d, c)), y)


def _acos(z: Pair) -> Pair:
    (a, b), (c, d) = _sqrt((1 - z[0], -z[1])), _sqrt((1 + z[0], z[1]))
    return a.atan2(c) * 2, copysign(_asinh_of_dot(z, (c, -d), (b, a)), -z[1])


def _acosh(z: Pair) -> Pair:
    (a, b), (c, d) = _sqrt((z[0] - 1, z[1])), _sqrt((z[0] + 1, z[1]))
    return _asinh_of_dot(z, (a, b), (c, d)), b.atan2(c) * 2


def _atanh(z: Pair) -> Pair:
    x, y = z
    a = x.abs()
    distance = hypot(1 - a, y)
    is_near, is_far = distance < 2.0**-40, distance.eq(math.inf)
    root = a.sqrt() * 2 / distance
    real = is_near.where((math.log(2) - distance.log()) * 0.5, (root * root).log1p() * 0.25)
    angle = y.atan2(((1 - a) * (1 + a) - y * y) * 0.5) * 0.5
    return copysign(is_far.where(0, real), x), (is_far & ~y.isnan()).where(copysign(y.number(math.pi / 2), y), angle)


def _mirrored(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """f(i z) / i, for an odd f that is real on the real axis."""
    return lambda z: function(z[::-1])[::-1]


def _scaled(z: Pair, factor: float) -> Pair:
    return z[0] * factor, z[1] * factor


def _sigmoid(z: Pair) -> Pair:
    is_negative = z[0] < 0
    x, y = _exp((-z[0].abs(), is_negative.where(z[1], -z[1])))
    return _divide((is_negative.where(x, 1), is_negative.where(y, 0)), (x + 1, y))


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "sub": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "neg": lambda z: (-z[0], -z[1]),
    "mul": multiply,
    "div": _divide,
    "pow": _power,
    "reciprocal": _reciprocal,
    "sqrt": _sqrt,
    "rsqrt": lambda z: _reciprocal(_sqrt(z)),
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _scaled(_log(z), 1 / math.log(2)),
    "log1p": _log1p,
    "sigmoid": _sigmoid,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _mirrored(_sinh),
    "cos": lambda z: _cosh((-z[1], z[0])),
    "tan": _mirrored(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _mirrored(_atanh),
    "asinh": _mirrored(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "real": lambda z: z[:1],
    "imag": lambda z: z[1:],
    "conj": lambda z: (z[0], -z[1]),
    "complex": lambda x, y: (*x, *y),
    "where": lambda test, z, w: (test[0].where(z[0], w[0]), test[0].where(z[1], w[1])),
    "eq": lambda z, w: (z[0].eq(w[0]) & z[1].eq(w[1]),),
    "ne": lambda z, w: (z[0].ne(w[0]) | z[1].ne(w[1]),),
    "isnan": lambda z: (z[0].isnan() | z[1].isnan(),),
    "isfinite": lambda z: (z[0].isfinite() & z[1].isfinite(),),
}
"""Each takes the parts of each operand, and gives those of the result. What is not complex has one part."""
