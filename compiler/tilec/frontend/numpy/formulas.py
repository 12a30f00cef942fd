"""What each of NumPy's ufuncs computes, on values that have the dtypes of its loop."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tilec.diagnostics import Source
from tilec.frontend.library import LibraryFunction
from tilec.frontend.names import OPS
from tilec.frontend.numpy.staging import staging
from tilec.ir.attributes import ConstantAttrs
from tilec.ir.dtypes import DType
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import arithmetic, parts
from tilec.ops.elementwise.terms import Term
from tilec.ops.operands import as_scalar
from tilec.ops.primitives import CAST, CONSTANT, REARRANGE, as_zero_dim, converted

_SOURCE = Source("<library>/formulas.tile", Path(__file__).with_name("formulas.tile").read_text(encoding="utf-8"))
_WRITTEN = {name.rstrip("_"): LibraryFunction(name, _SOURCE) for name in re.findall(r"def (\w+)", _SOURCE.text)}
_HALF_POWER = _WRITTEN.pop("half_power")
_RENAMED = {
    "subtract": "sub", "negative": "neg", "fabs": "abs", "conjugate": "conj", "float_power": "pow",
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}  # fmt: skip
_SAME = (
    "add", "maximum", "minimum", "hypot", "copysign", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p",
    "sin", "cos", "tan", "sinh", "cosh", "tanh", "isnan", "isfinite", "logical_and", "logical_or", "logical_not",
)  # fmt: skip
_LARGEST_UNROLLED_POWER = 8


def _constant_in(value: Value) -> Any:
    return value.attrs(ConstantAttrs).number if value.op is CONSTANT else None


def _real_origin(value: Value) -> Value | None:
    """The real numbers that a complex value was cast from, if it was."""
    source = value.operands[0] if value.op is REARRANGE else value
    is_real = source.op is CAST and source.operands[0].dtype.kind != "complex"
    if value.dtype.kind == "complex" and (is_real or (value.op is CONSTANT and not _constant_in(value).imag)):
        return (
            converted(source.operands[0], value.dtype.real)
            if is_real and source is value
            else Term(value, value.dtype).real.value
        )
    return None


def _scaled(op: ew.Elementwise, z: Value, by: Value) -> Value:
    term = Term(z, z.dtype)
    return parts.joined(*(op.of([part.value, by], by.dtype) for part in (term.real, term.imag)))


def _multiply(a: Value, b: Value) -> Any:
    for z, other in ((a, b), (b, a)):
        if factor := _real_origin(other):
            return _scaled(ew.MUL, z, factor)
    return arithmetic.mul(a, b)


def _divide(a: Value, b: Value) -> Any:
    divisor = _real_origin(b)
    return _scaled(ew.DIV, a, divisor) if divisor else arithmetic.div(a, b)


def _by_squaring(x: Value, count: int) -> Value:
    if count == 1:
        return x
    half = _by_squaring(x, count // 2)
    square = ew.MUL.of([half, half], x.dtype)
    return ew.MUL.of([square, x], x.dtype) if count % 2 else square


def _power(x: Value, n: Value) -> Any:
    exponent = _constant_in(n)
    if exponent is None or x.dtype.kind != "float" or not 0 < abs(exponent) <= _LARGEST_UNROLLED_POWER:
        return arithmetic.pow(x, n)
    if exponent == 0.5:
        return OPS["sqrt"](x)
    if exponent % 1 == 0.5:
        return _HALF_POWER(x, int(exponent * 2))
    if exponent % 1:
        return arithmetic.pow(x, n)
    power = as_zero_dim(_by_squaring(x, int(abs(exponent))))
    return power if exponent > 0 else arithmetic.div(1, power)


def _unchecked(op: ew.Elementwise, *operands: Value) -> Value:
    return op.of(operands, operands[0].dtype)


def _rounding(name: str, x: Value) -> Any:
    return OPS[name](x) if x.dtype.is_inexact else x


_PRIMITIVES = {
    "floor_divide": arithmetic.FLOOR_DIV, "remainder": arithmetic.REMAINDER, "fmod": arithmetic.FMOD,
    "bitwise_and": ew.AND, "bitwise_or": ew.OR, "bitwise_xor": ew.XOR, "invert": ew.NOT,
    "left_shift": ew.SHL, "right_shift": ew.SHR,
}  # fmt: skip
FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: OPS[name] for name in _SAME},
    **{name: OPS[ours] for name, ours in _RENAMED.items()},
    **{name: partial(_unchecked, op) for name, op in _PRIMITIVES.items()},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    **_WRITTEN,
    "radians": _WRITTEN["deg2rad"],
    "degrees": _WRITTEN["rad2deg"],
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
}


def computed(formula: Callable[..., Any], dtype: DType, *operands: Value) -> Value:
    """Each operand has rank 0, or else the shape of the result."""
    made = staging().evaluator.call_tile(formula, *map(as_zero_dim, operands))
    return converted(made if isinstance(made, Value) else as_scalar(made, "the result"), dtype)
