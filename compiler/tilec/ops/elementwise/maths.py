"""The functions of floats, most of which take complex numbers too."""

from __future__ import annotations

import ctypes
import ctypes.util
import math
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Protocol

import numpy as np

from tilec.ops.elementwise.arithmetic import abs, mul, round, sub
from tilec.ops.elementwise.choices import detach, le, where
from tilec.ops.elementwise.operands import FLOATS, INEXACT, unify
from tilec.ops.elementwise.parts import COMPLEX_NUMBERS, complex_, imag, real
from tilec.ops.elementwise.primitive import primitive
from tilec.ops.primitives import Array, in_double
from tilec.ops.sections import Section

FUNCTIONS = Section("Functions")
# The functions that may be 4 ulp off, each with what it approximates, on arrays of fp64.
APPROXIMATIONS: dict[str, Callable[[Array], Any]] = {}


class _Unary(Protocol):
    def __call__(self, t: Any) -> Any: ...


def _function(
    cost: int, derivative: Callable[..., Any], takes: tuple[str, ...] = INEXACT
) -> Callable[[_Unary], _Unary]:
    """Registers a function of the SIMD API or of `transforms/legalise/`. The body is its reference, in fp64."""

    def enter(reference: Any) -> _Unary:
        def rounded(x: Array) -> Array:
            return np.asarray(reference(in_double(x))).astype(x.dtype)

        op = primitive(reference.__name__, rounded, takes, cost=cost, derivative=derivative)
        APPROXIMATIONS[reference.__name__] = reference
        return FUNCTIONS.entry(wraps(reference)(lambda t: op(t)))

    return enter


def _formula(approximates: Callable[[Array], Any]) -> Callable[[_Unary], _Unary]:
    """Registers a function that is written with other ops. The body gets a float `Value`, which may be a scalar."""

    def enter(formula: Any) -> _Unary:
        APPROXIMATIONS[formula.__name__] = approximates
        return FUNCTIONS.entry(wraps(formula)(lambda t: formula(*unify(formula.__name__, [t], INEXACT)[1])))

    return enter


@cache
def _from_libm(name: str, dtype: np.dtype[Any], arity: int) -> Any:
    """A function of libm on arrays, for what NumPy lacks, and Python lacks or has less accurately."""
    real, library = np.ctypeslib.as_ctypes_type(dtype), ctypes.CDLL(ctypes.util.find_library("m"))
    function = ctypes.CFUNCTYPE(real, *[real] * arity)((name + "f" * (dtype == np.float32), library))
    return np.vectorize(function, otypes=[dtype])


def _fused(a: Array, b: Array, c: Array) -> Any:
    return _from_libm("fma", a.dtype, 3)(a, b, c)


FMA = primitive("fma", _fused, FLOATS, derivative=lambda g, _, a, b, c: (g * b, g * a, g))


@FUNCTIONS.entry
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c with a single rounding."""
    return FMA(a, b, c)


RECIPROCAL = primitive("reciprocal", np.reciprocal, INEXACT, cost=8, derivative=lambda g, y, x: -g * (y * y))


@FUNCTIONS.entry
def reciprocal(t: Any) -> Any:
    """1 / t, correctly rounded."""
    return RECIPROCAL(t)


SQRT = primitive("sqrt", np.sqrt, INEXACT, cost=8, derivative=lambda g, y, x: g / (y * 2))


@FUNCTIONS.entry
def sqrt(t: Any) -> Any:
    """The square root, correctly rounded."""
    return SQRT(t)


@_function(cost=16, derivative=lambda g, y, x: g * y * y * (y * -0.5))  # y ** 3 alone would underflow
def rsqrt(t: Any) -> Any:
    """1 / sqrt(t)."""
    return 1 / np.sqrt(t)


@_function(cost=14, derivative=lambda g, y, x: g * y)
def exp(t: Any) -> Any:
    """e to the power t."""
    return np.exp(t)


@_function(cost=12, derivative=lambda g, y, x: g * y * math.log(2))
def exp2(t: Any) -> Any:
    """2 to the power t."""
    return np.exp2(t)


@_function(cost=20, derivative=lambda g, y, x: g * (y + 1))
def expm1(t: Any) -> Any:
    """exp(t) - 1, accurate near 0."""
    return np.expm1(t)


@_function(cost=20, derivative=lambda g, y, x: g / x)
def log(t: Any) -> Any:
    """The natural logarithm."""
    return np.log(t)


@_function(cost=20, derivative=lambda g, y, x: g / (x * math.log(2)))
def log2(t: Any) -> Any:
    """The base-2 logarithm."""
    return np.log2(t)


@_formula(approximates=np.log10)
def log10(t: Any) -> Any:
    """The base-10 logarithm, exact at powers of ten."""
    near = mul(log(t), math.log10(math.e))
    if t.dtype.kind == "complex":
        return near
    whole = round(near)
    # At a power of ten the product is at most one ulp off, so what is that close to a whole number becomes it.
    one_ulp = mul(abs(whole), float(np.finfo(t.dtype.compute.numpy).eps))
    error = sub(near, whole)
    return where(le(abs(error), one_ulp), sub(near, detach(error)), near)


@_function(cost=24, derivative=lambda g, y, x: g / (x + 1))
def log1p(t: Any) -> Any:
    """log(1 + t), accurate near 0."""
    return np.log1p(t)


@_function(cost=30, derivative=lambda g, y, x: g * x.cos())
def sin(t: Any) -> Any:
    """The sine, in radians."""
    return np.sin(t)


@_function(cost=30, derivative=lambda g, y, x: -g * x.sin())
def cos(t: Any) -> Any:
    """The cosine, in radians."""
    return np.cos(t)


@_function(cost=36, derivative=lambda g, y, x: g * (y * y + 1))
def tan(t: Any) -> Any:
    """The tangent, in radians."""
    return np.tan(t)


@_function(cost=28, derivative=lambda g, y, x: g * ((1 - x) * (1 + x)).rsqrt())
def asin(t: Any) -> Any:
    """The inverse sine; NaN outside [-1, 1]."""
    return np.arcsin(t)


@_function(cost=28, derivative=lambda g, y, x: -g * ((1 - x) * (1 + x)).rsqrt())
def acos(t: Any) -> Any:
    """The inverse cosine; NaN outside [-1, 1]."""
    return np.arccos(t)


@_function(cost=26, derivative=lambda g, y, x: g / (x * x + 1))
def atan(t: Any) -> Any:
    """The inverse tangent."""
    return np.arctan(t)


def _angle(y: Array, x: Array) -> Any:
    return np.arctan2(y, x, dtype=np.float64).astype(y.dtype)


def _angle_derivative(g: Any, _: Any, y: Any, x: Any) -> Any:
    square = x * x + y * y
    scaled = square.eq(0).where(0, g / square)
    return scaled * x, -scaled * y


ATAN2 = primitive("atan2", _angle, FLOATS, cost=36, derivative=_angle_derivative)


@FUNCTIONS.entry
def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y), in [-pi, pi]."""
    return ATAN2(y, x)


@COMPLEX_NUMBERS.entry
def angle(t: Any) -> Any:
    """The argument, in [-pi, pi]."""
    return ATAN2(imag(t), real(t))


@COMPLEX_NUMBERS.entry
def polar(abs: Any, angle: Any) -> Any:
    """The complex number of that magnitude and argument."""
    return complex_(mul(abs, cos(angle)), mul(abs, sin(angle)))


@_function(cost=32, derivative=lambda g, y, x: g * x.cosh())
def sinh(t: Any) -> Any:
    """The hyperbolic sine."""
    return np.sinh(t)


@_function(cost=26, derivative=lambda g, y, x: g * x.sinh())
def cosh(t: Any) -> Any:
    """The hyperbolic cosine."""
    return np.cosh(t)


@_function(cost=24, derivative=lambda g, y, x: g * (1 - y * y))
def tanh(t: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(t)


def _asinh_derivative(g: Any, y: Any, _: Any) -> Any:
    return g / y.cosh()  # 1 + x * x could overflow


@_function(cost=50, derivative=_asinh_derivative)
def asinh(t: Any) -> Any:
    """The inverse hyperbolic sine."""
    return np.arcsinh(t)


# Adding 1 would turn an imaginary part of -0 into +0, which is the other side of the cut.
@_function(cost=45, derivative=lambda g, y, x: g * (x - 1).rsqrt() * (x - -1).rsqrt())
def acosh(t: Any) -> Any:
    """The inverse hyperbolic cosine; NaN below 1."""
    return np.arccosh(t)


@_function(cost=40, derivative=lambda g, y, x: g / ((1 - x) * (1 + x)))
def atanh(t: Any) -> Any:
    """The inverse hyperbolic tangent; NaN outside [-1, 1]."""
    return np.arctanh(t)


def _bell(x: Any) -> Any:
    return (-x * x).exp() * (2 / math.sqrt(math.pi))


@_function(cost=24, derivative=lambda g, y, x: g * _bell(x), takes=FLOATS)
def erf(t: Any) -> Any:
    """The error function."""
    return np.vectorize(math.erf, otypes=[np.float64])(t)


@_function(cost=50, derivative=lambda g, y, x: -g * _bell(x), takes=FLOATS)
def erfc(t: Any) -> Any:
    """1 - erf(t), accurate where that is tiny."""
    return np.vectorize(math.erfc, otypes=[np.float64])(t)


def _digamma(x: Any) -> Any:
    """The digamma function: reflected to the positive side, moved up by ten, and summed as its series in 1 / x**2."""
    is_reflected = x <= 0
    near = is_reflected.where(1 - x, x)
    far = near + 10
    square, series = (far * far).reciprocal(), 0
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * square
    result = far.log() - 0.5 / far - series - sum((near + k).reciprocal() for k in range(10))
    fraction = is_reflected.where(x - x.round(), 0.25)  # any number that has a finite cotangent
    return is_reflected.where(result - math.pi / (fraction * math.pi).tan(), result)


@_function(cost=200, derivative=lambda g, y, x: g * _digamma(x), takes=FLOATS)
def lgamma(t: Any) -> Any:
    """The logarithm of the gamma function's magnitude."""
    return _from_libm("lgamma", np.dtype(np.float64), 1)(t)


@_function(cost=22, derivative=lambda g, y, x: g * (y * (1 - y)))
def sigmoid(t: Any) -> Any:
    """1 / (1 + exp(-t))."""
    small = np.exp(np.where(t.real < 0, t, -t))
    return np.where(t.real < 0, small, 1) / (1 + small)
