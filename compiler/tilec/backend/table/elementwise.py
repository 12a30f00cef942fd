"""Elementwise ops. Each operand is first cast to the dtype that PyTorch would compute in."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from tilec.backend.graph import Node, is_symbolic
from tilec.backend.table.entries import entry
from tilec.backend.writer import Writer, require

_SAME_NAME = """abs acos asin atan ceil cos cosh erf erfc exp exp2 expm1 floor lgamma log log10 log1p log2 neg
    reciprocal relu round rsqrt sigmoid silu sin sinh sqrt tan tanh trunc"""
_FORMULAS = {
    **{name: f"{name}({{0}})" for name in _SAME_NAME.split()},
    "atan2": "atan2({0}, {1})",
    "bitwise_and.Tensor bitwise_and.Scalar": "{0} & {1}",
    "bitwise_or.Tensor bitwise_or.Scalar": "{0} | {1}",
    "bitwise_xor.Tensor bitwise_xor.Scalar": "{0} ^ {1}",
    "bitwise_not": "~{0}",
    "div.Tensor div.Scalar": "{0} / {1}",
    "fmax": "where({0} != {0}, {1}, where({1} != {1}, {0}, maximum({0}, {1})))",
    "fmin": "where({0} != {0}, {1}, where({1} != {1}, {0}, minimum({0}, {1})))",
    "hardtanh": "clip({0}, {1}, {2})",
    "leaky_relu": "where({0} > 0, {0}, {0} * {1})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "remainder.Tensor remainder.Scalar": "{0} % {1}",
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
    if dtype is torch.bool:
        dtype = torch.int32
    elif dtype.is_floating_point and dtype.itemsize == 2:  # Both are compared as they would be stored.
        b = b if isinstance(b, Node) or is_symbolic(b) else torch.tensor(b, dtype=dtype, device="cpu").item()
        return f"{k.cast(k(a), dtype)} {symbol} {k.cast(k(b), dtype) if isinstance(b, Node) else k(b)}"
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
    return _formula(f"{{0}} {symbol} {{1}}" + " * {2}" * (alpha != 1), k, a, b, alpha)


entry("sub.Tensor sub.Scalar", "elementwise")(partial(_add, symbol="-"))


@entry("mul.Tensor mul.Scalar", "elementwise")
def _mul(k: Writer, a: Any, b: Any) -> str:
    return _formula("{0} & {1}" if k.node.dtype is torch.bool else "{0} * {1}", k, a, b)


@entry("div.Tensor_mode div.Scalar_mode", "elementwise")
def _divide(k: Writer, a: Any, b: Any, mode: str | None) -> str:
    if mode != "trunc":
        return _formula("{0} // {1}" if mode else "{0} / {1}", k, a, b)
    if k.node.dtype.is_floating_point:
        return f"trunc({k.cast(_formula('{0} / {1}', k, a, b))})"
    return _formula("{0} // {1} + " + k.cast("({0} % {1} != 0) & (({0} < 0) != ({1} < 0))"), k, a, b)


@entry("fmod.Tensor fmod.Scalar", "elementwise")
def _fmod(k: Writer, a: Any, b: Any) -> str:
    if k.node.dtype.is_floating_point:
        return _formula("where({0} < 0, -(-{0} % abs({1})), {0} % abs({1}))", k, a, b)
    return _formula("where(({0} % {1} != 0) & (({0} < 0) != ({1} < 0)), {0} % {1} - {1}, {0} % {1})", k, a, b)


@entry("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "elementwise")
def _pow(k: Writer, a: Any, b: Any) -> str:
    require(k.node.dtype.is_floating_point or (type(b) is int and b >= 0), "an integer to a power that may be negative")
    roots = {0.5: "sqrt({0})", -0.5: "rsqrt({0})"}
    if type(b) in (int, float) and b == int(min(4, max(-4, b))):
        return f"{k(a, k.node.dtype)} ** {k(int(b))}"
    return _formula(roots.get(b, "{0} ** {1}") if type(b) is float else "{0} ** {1}", k, a, b)


@entry("clamp clamp.Tensor", "elementwise")
def _clamp(k: Writer, x: Node, low: Any, high: Any) -> str:
    raised = "{0}" if low is None else "maximum({0}, {1})"
    return _formula(raised if high is None else f"minimum({raised}, {{2}})", k, x, low, high)


@entry("where.self", "elementwise")
def _where(k: Writer, condition: Node, a: Node, b: Node) -> str:
    return f"where({k(condition, torch.bool)}, {k(a, k.node.dtype)}, {k(b, k.node.dtype)})"


@entry("gelu", "elementwise")
def _gelu(k: Writer, x: Node, approximate: str) -> str:
    return f"gelu({k(x)})" if approximate == "none" else f'gelu({k(x)}, "tanh")'


@entry("elu", "elementwise")
def _elu(k: Writer, x: Node, alpha: Any, scale: Any, input_scale: Any) -> str:
    return _formula("where({0} > 0, {0}, expm1({0} * {3}) * {1}) * {2}", k, x, alpha, scale, input_scale)


@entry("_to_copy clone lift_fresh_copy", "elementwise")
def _copy(k: Writer, x: Node, *options: Any) -> str:
    require(True not in options[3:4], "pinned memory")
    if x.dtype.is_floating_point and not k.node.dtype.is_floating_point and k.node.dtype is not torch.bool:
        return k.cast(k.cast(k.cast(k(x), x.dtype), torch.int64))  # PyTorch wraps where a cast would saturate.
    return k(x, k.node.dtype)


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
