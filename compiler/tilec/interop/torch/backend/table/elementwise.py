"""Elementwise ops. Each operand is first cast to the dtype that PyTorch would compute in."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from tilec.interop.torch.backend.graph import Node, is_symbolic
from tilec.interop.torch.backend.table.entries import TABLE, Entry, entry, held
from tilec.interop.torch.backend.writer import HALVES, Writer, require

_SAME_NAME = """abs acos asin atan ceil cos cosh erf erfc exp exp2 expm1 floor lgamma log log10 log1p log2 neg
    reciprocal round rsqrt sigmoid silu sin sinh sqrt tan tanh trunc"""
_FORMULAS = {
    **{name: f"{name}({{0}})" for name in _SAME_NAME.split()},
    "atan2": "atan2({0}, {1})",
    "bitwise_and.Tensor bitwise_and.Scalar": "{0} & {1}",
    "bitwise_or.Tensor bitwise_or.Scalar": "{0} | {1}",
    "bitwise_xor.Tensor bitwise_xor.Scalar": "{0} ^ {1}",
    "bitwise_not": "~{0}",
    "fmax": "where({0} != {0}, {1}, where({1} != {1}, {0}, maximum({0}, {1})))",
    "fmin": "where({0} != {0}, {1}, where({1} != {1}, {0}, minimum({0}, {1})))",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "relu": "where({0} < 0, 0, {0})",  # which keeps the sign of a zero
    "sign": "where({0} == {0}, sign({0}), 0)",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_TESTS = {
    "isinf": "abs({0}) == math.inf",
    "isnan": "{0} != {0}",
    "logical_and": "logical_and({0}, {1})",
    "logical_not": "logical_not({0})",
    "logical_or": "logical_or({0}, {1})",
    "logical_xor": "logical_not({0}) != logical_not({1})",
}


def _formula(template: str, k: Writer, *operands: Any) -> str:
    return template.format(*(k(operand, k.node.dtype) for operand in operands))


def _test(template: str, k: Writer, *operands: Any) -> str:
    return template.format(*map(k, operands))


def _comparison(symbol: str, k: Writer, a: Node, b: Any) -> str:
    def stand_in(x: Any) -> Any:
        if isinstance(x, Node):
            require(x.dtype, "an operand that depends on data")
            return torch.empty([1] * bool(x.rank), dtype=x.dtype, device="meta")
        return (1 if x.is_integer else 1.0) if is_symbolic(x) else x

    dtype = torch.result_type(stand_in(a), stand_in(b))
    dtype = torch.int32 if dtype is torch.bool else dtype
    return f"{k(a, dtype)} {symbol} {k(b, dtype)}"


for _names, _template in _FORMULAS.items():
    entry(_names, "elementwise")(partial(_formula, _template))
for _name, _template in _TESTS.items():
    entry(_name, "elementwise")(partial(_test, _template))
for _name, _symbol in _COMPARISONS.items():
    entry(f"{_name}.Tensor {_name}.Scalar", "elementwise")(partial(_comparison, _symbol))


@entry("add.Tensor add.Scalar", "elementwise")
def _add(k: Writer, a: Any, b: Any, alpha: Any, symbol: str = "+") -> str:
    if k.node.dtype is torch.bool:
        return _formula("{0} | {1} & {2}", k, a, b, alpha)
    return _formula(f"{{0}} {symbol} {{1}}", k, a, b) + (f" * {k.checked(alpha, k.node.dtype)}" if alpha != 1 else "")


entry("sub.Tensor sub.Scalar", "elementwise")(partial(_add, symbol="-"))


def _is_one_number(x: Any) -> bool:
    return not isinstance(x, Node) or all(n == 1 or step == 0 for n, step in zip(x.shape, x.strides, strict=True))


def _scaling(template: str, k: Writer, a: Any, b: Any) -> str:
    """Eager multiplies or divides 16-bit floats by a single number in fp32, and does not round that number first."""
    if k.node.dtype not in HALVES or not _is_one_number(b) or getattr(b, "dtype", None) is k.node.dtype:
        return _formula(template, k, a, b)
    text = template.format(k(a, k.node.dtype), k(b, torch.float32))
    return k.cast(text) if isinstance(b, Node) else text


@entry("mul.Tensor mul.Scalar", "elementwise")
def _mul(k: Writer, a: Any, b: Any) -> str:
    return _scaling("{0} & {1}" if k.node.dtype is torch.bool else "{0} * {1}", k, a, b)


@entry("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", "elementwise")
def _divide(k: Writer, a: Any, b: Any, mode: str | None = None) -> str:
    if mode != "trunc":
        return _scaling("{0} // {1}" if mode else "{0} / {1}", k, a, b)
    if k.node.dtype.is_floating_point:
        return _scaling(f"trunc({'{0} / {1}' if _is_one_number(b) else k.cast('{0} / {1}')})", k, a, b)
    return _formula("{0} // {1} + " + k.cast("({0} % {1} != 0) & (({0} < 0) != ({1} < 0))"), k, a, b)


@entry("remainder.Tensor remainder.Scalar", "elementwise")
def _remainder(k: Writer, a: Any, b: Any) -> str:
    """Eager gives a zero the sign of a, and the language that of b."""
    rest = k.let("rest", _formula("{0} % {1}", k, a, b))
    return _formula(f"where({rest} == 0, {{0}} * 0, {rest})", k, a) if k.node.dtype.is_floating_point else rest


@entry("fmod.Tensor fmod.Scalar", "elementwise")
def _fmod(k: Writer, a: Any, b: Any) -> str:
    if not k.node.dtype.is_floating_point:
        return _formula("where(({0} % {1} != 0) & (({0} < 0) != ({1} < 0)), {0} % {1} - {1}, {0} % {1})", k, a, b)
    rest = k.let("rest", _formula("abs({0}) % abs({1})", k, a, b))
    return _formula(f"where({{0}} < 0, -{rest}, where({{0}} > 0, {rest}, {{0}} - {rest}))", k, a)


@entry("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "elementwise")
def _pow(k: Writer, a: Any, b: Any) -> str:
    require(k.node.dtype.is_floating_point or (type(b) is int and b >= 0), "an integer to a power that may be negative")
    roots = {0.5: "sqrt({0})", -0.5: "rsqrt({0})"}
    if type(b) in (int, float) and b == int(min(4, max(-4, b))):
        return f"{k(a, k.node.dtype)} ** {k(int(b))}"
    return _formula(roots.get(b, "{0} ** {1}") if type(b) is float else "{0} ** {1}", k, a, b)


@entry("clamp clamp.Tensor hardtanh", "elementwise")
def _clamp(k: Writer, x: Node, low: Any, high: Any) -> str:
    """An element that equals a bound stays, with the sign of its zero."""
    text = k(x, k.node.dtype)
    for bound, symbol, function in ((low, "<", "maximum"), (high, ">", "minimum")):
        if bound is None:
            continue
        limit = k.checked(bound, k.node.dtype)
        if k.node.dtype.is_floating_point and not isinstance(bound, Node) and (is_symbolic(bound) or bound == 0):
            text = k.let("clamp", f"where({text} {symbol} {limit}, {limit}, {text})")
        else:
            text = k.let("clamp", f"{function}({text}, {limit})")
    return text


@entry("leaky_relu", "elementwise")
def _leaky_relu(k: Writer, x: Node, slope: Any) -> str:
    return f"where({k(x)} > 0, {k(x)}, {k(x)} * {k(slope, held(x.dtype))})"


@entry("where.self", "elementwise")
def _where(k: Writer, condition: Node, a: Node, b: Node) -> str:
    return f"where({k(condition, torch.bool)}, {k(a, k.node.dtype)}, {k(b, k.node.dtype)})"


@entry("gelu", "elementwise")
def _gelu(k: Writer, x: Node, approximate: str) -> str:
    return f"gelu({k(x)})" if approximate == "none" else f'gelu({k(x)}, "tanh")'


@entry("elu", "elementwise")
def _elu(k: Writer, x: Node, alpha: Any, scale: Any, input_scale: Any) -> str:
    factors = (k(factor, held(x.dtype)) for factor in (alpha, scale, input_scale))
    return "where({0} > 0, {0}, expm1({0} * {3}) * {1}) * {2}".format(k(x), *factors)


@entry("_to_copy clone lift_fresh_copy", "elementwise")
def _copy(k: Writer, x: Node, *options: Any) -> str:
    require(True not in options[3:4], "pinned memory")
    return k(x, k.node.dtype)


# It comes of a Python float that has become an input, after the decompositions have run.
TABLE[torch.ops.prims.convert_element_type.default] = Entry(_copy, "elementwise")


@entry("copy", "elementwise")
def _copy_over(k: Writer, _: Node, source: Node, *options: Any) -> str:
    require(isinstance(source, Node) and source.rank <= k.node.rank, "a source of a higher rank")
    return f"expand({_copy(k, source)}, {k.shape()})"


@entry("_native_batch_norm_legit_no_training", "elementwise")
def _batch_norm(k: Writer, x: Node, gain: Any, bias: Any, mean: Node, variance: Node, _: float, eps: float) -> str:
    require(k.node.index == 0, "its saved statistics")
    spread = "[:" + ", None" * (x.rank - 2) + "]"
    scale = k.let("scale", f"rsqrt({k(variance)} + {k(eps)})" + (f" * {k(gain)}" if gain else ""))
    text = f"({k(x)} - {k(mean)}{spread}) * {scale}{spread}" + (f" + {k(bias)}{spread}" if bias else "")
    return text if all(each.dtype is x.dtype for each in k.node.operands) else k.cast(text)
