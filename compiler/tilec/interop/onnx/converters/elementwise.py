"""Elementwise ops, and casts."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder
from tilec.interop.onnx.converters.table import converts
from tilec.interop.onnx.reading import dtype_of
from tilec.ir.dtypes import BOOL, FP64

_SAME_NAMES = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log1p Neg Reciprocal Relu Round
    Sigmoid Sin Sinh Sqrt Tan Tanh"""
_FUNCTIONS = {name: name.lower() for name in _SAME_NAMES.split()} | {
    f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Not", "Or", "Xor")
}
_PREDICATES = {"And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Not": "logical_not", "IsNaN": "isnan"}
_RELATIONS = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}


def _apply(function: str, g: GraphBuilder, *operands: Node) -> Node:
    return g.apply(function, *operands)


def _predicate(function: str, g: GraphBuilder, *operands: Node) -> Node:
    g.broadcast(*(x.shape for x in operands))
    return g(ops.Predicate(function, operands))


def _compare(relation: str, g: GraphBuilder, a: Node, b: Node) -> Node:
    return g.compare(relation, a, b)


for _table, _converter in ((_FUNCTIONS, _apply), (_PREDICATES, _predicate), (_RELATIONS, _compare)):
    for _name, _own in _table.items():
        converts(_name)(partial(_converter, _own))
for _name in ("Add", "Sub", "Mul", "Div", "Where"):
    converts(_name)(getattr(GraphBuilder, _name.lower()))


@converts("Sum")
def _sum(g: GraphBuilder, *operands: Node) -> Node:
    return reduce(g.add, operands)


@converts("Mean")
def _mean(g: GraphBuilder, *operands: Node) -> Node:
    return g.div(_sum(g, *operands), len(operands))


def _extreme(function: str, g: GraphBuilder, *operands: Node) -> Node:
    return reduce(partial(g.apply, function), operands)


converts("Max")(partial(_extreme, "maximum"))
converts("Min")(partial(_extreme, "minimum"))


@converts("Sign")
def _sign(g: GraphBuilder, x: Node) -> Node:
    return g.where(g.compare("eq", x, x), g.apply("sign", x), x)


def _are_small(exponents: Any) -> bool:
    """Whether they are known integers that fp32 holds."""
    return exponents is not None and exponents.dtype.kind in "iu" and bool((abs(exponents) < 1 << 24).all())


@converts("Pow")
def _power(g: GraphBuilder, x: Node, y: Node) -> Node:
    if x.dtype.kind == y.dtype.kind == "int":
        return g.apply("pow", x, g.cast(y, x.dtype))
    is_narrow = x.dtype.kind == y.dtype.kind == "float" and y.dtype is not FP64
    dtype = x.dtype.compute if is_narrow or (x.dtype.kind == "float" and _are_small(g.values.known(y))) else FP64
    return g.cast(g.binary(ops.Power, g.cast(x, dtype), g.cast(y, dtype)), x.dtype)


@converts("Mod")
def _mod(g: GraphBuilder, a: Node, b: Node, *, fmod: int = 0) -> Node:
    if fmod or a.dtype.kind == "float":
        return g.apply("fmod" if fmod else "mod", a, b)
    return g.binary(ops.Remainder, a, b)


@converts("BitShift")
def _shift(g: GraphBuilder, x: Node, by: Node, *, direction: str) -> Node:
    """A count that is negative, or as large as the width, shifts every bit out."""
    bits, is_right = 8 * x.dtype.size, direction == "RIGHT"
    shifted = g.apply("shift_right" if is_right else "shift_left", x, g.clip(by, 0, bits - 1))
    is_within = g(ops.Predicate("logical_and", (g.compare("ge", by, 0), g.compare("lt", by, bits))))
    return g.where(is_within, shifted, g.apply("shift_right", x, bits - 1) if is_right and x.dtype.lowest else 0)


@converts("IsInf")
def _is_infinite(g: GraphBuilder, x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    if detect_negative and detect_positive:
        return g(ops.Predicate("isinf", (x,)))
    return g.compare("eq", x, math.inf if detect_positive else -math.inf if detect_negative else math.nan)


@converts("Clip")
def _clip(g: GraphBuilder, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    return g.clip(x, low and g.reshape(low, ()), high and g.reshape(high, ()))


@converts("LeakyRelu")
def _leaky_relu(g: GraphBuilder, x: Node, *, alpha: float = 0.01) -> Node:
    return g(ops.LeakyRelu(x.dtype, x, alpha))


@converts("Elu")
def _elu(g: GraphBuilder, x: Node, *, alpha: float = 1.0) -> Node:
    return g(ops.Elu(x.dtype, x, alpha))


@converts("Gelu")
def _gelu(g: GraphBuilder, x: Node, *, approximate: str = "none") -> Node:
    return g.apply({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x)


@converts("Softplus")
def _softplus(g: GraphBuilder, x: Node) -> Node:
    """ONNX's own definition overflows."""
    return g.add(g.apply("maximum", x, 0), g.apply("log1p", g.apply("exp", g.apply("neg", g.apply("abs", x)))))


# `saturate` and `round_mode` apply only to 8-bit floats.
@converts("Cast")
def _cast(g: GraphBuilder, x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    return g.cast(x, dtype_of(to))


@converts("CastLike")
def _cast_like(g: GraphBuilder, x: Node, like: Node, *, saturate: int = 1, round_mode: str = "up") -> Node:
    return g.cast(x, like.dtype)


@converts("BitCast")
def _bit_cast(g: GraphBuilder, x: Node, *, to: int) -> Node:
    return x if dtype_of(to) is x.dtype else g(ops.Bitcast(dtype_of(to), x))


@converts("Identity")
def _identity(_: GraphBuilder, x: Any) -> Any:
    return x


@converts("Dropout")
def _dropout(
    g: GraphBuilder, x: Node, ratio: Any = None, training: Node | None = None, *, seed: int = 0
) -> tuple[Node, ...]:
    is_off = not training or not g.array(training, "a mode").any() or (ratio and not g.array(ratio, "a ratio").any())
    require(is_off, "training_mode")
    return x, g.full(x.shape, True, BOOL)
