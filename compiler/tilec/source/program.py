"""Writes a whole program: one kernel, with the parameters of the one that was staged."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

from tilec.frontend.objects import TensorKind
from tilec.ir import tile
from tilec.ir.index import Symbol, at_most
from tilec.ops.checks import NEGATIVE_OFFSET, OUT_OF_RANGE
from tilec.source.names import Names
from tilec.source.statements import Body
from tilec.transforms.simplify import simplified


def write_program(function: tile.Function, declared: Signature, kinds: Mapping[str, Any]) -> str:
    """The kernel as source text. `kinds` is what it was staged for; the text asserts the constants among them."""
    signature, names = function.signature, Names(declared.parameters)
    opening = [*_constants(declared, kinds, names), *_arguments(signature, kinds, names)]
    plain = simplified(_without_implied_checks(function.body), for_gradient=True)
    body = Body(replace(function, body=plain), names).lines
    written = (p for p in signature.parameters if _is_zero_dim(p, kinds) and p.buffer in signature.written)
    closing = [f"{p.name}[...] = {names[p.buffer]}[0]" for p in written]
    returned = ((names[result.buffer], result.is_zero_dim) for result in signature.results)
    results = [names.call("reshape", name, []) if is_zero_dim else name for name, is_zero_dim in returned]
    closing += [f"return {', '.join(results)}{',' * signature.returns_tuple}"] * bool(results)
    heading = f"def {signature.name}({', '.join(_parameters(declared, signature, kinds, names))}):"
    lines = [heading, *(f"    {line}" for line in opening), *body, *(f"    {line}" for line in closing)]
    uses_math = "math" in names.aliases or any("math." in line for line in lines)
    lines[:0] = ["import math"] * uses_math + [f"{alias} = {name}" for name, alias in names.aliases.items()] + ["@jit"]
    return ast.unparse(ast.parse("\n".join(lines))) + "\n"


def _without_implied_checks(block: tile.Block) -> tile.Block:
    """The block without the bounds checks that the text's own subscripts will make again."""

    def is_implied(check: tile.Check) -> bool:
        return not check.condition.rank and check.message.template in (OUT_OF_RANGE, NEGATIVE_OFFSET)

    return tile.filtered(block, lambda each: not (isinstance(each, tile.Check) and is_implied(each)))


def _is_literal(thing: Any) -> bool:
    return thing is None or type(thing) in (bool, int, float, complex, str)


def _literal(thing: Any, names: Names) -> str:
    return repr(thing) if isinstance(thing, str) else names.text_of(thing)


def _is_zero_dim(parameter: tile.Parameter, kinds: Mapping[str, Any]) -> bool:
    return isinstance(kind := kinds[parameter.name], TensorKind) and not kind.axes


def _is_packed(parameter: tile.Parameter, kinds: Mapping[str, Any]) -> bool:
    return isinstance(kind := kinds[parameter.name], TensorKind) and kind.packing is not None


def _parameters(
    declared: Signature, signature: tile.Signature, kinds: Mapping[str, Any], names: Names
) -> Iterator[str]:
    staged, is_named = {parameter.name: parameter for parameter in signature.parameters}, False
    for name, parameter in declared.parameters.items():
        if parameter.kind is Parameter.KEYWORD_ONLY and not is_named:
            is_named = True
            yield "*"
        annotation = ""
        if (own := staged.get(name)) and not _is_packed(own, kinds):
            shape = () if _is_zero_dim(own, kinds) else own.buffer.shape
            axes = [
                repr(names[size.atom])
                if isinstance(size.atom, Symbol)
                else names.builtin("DYNAMIC")
                if size.symbols
                else size
                for size in shape
            ]
            annotation = ": " + (
                names.call("Tensor", axes, own.buffer.dtype) if own.axes else names.call("Scalar", own.buffer.dtype)
            )
        default = _literal(parameter.default if _is_literal(parameter.default) else None, names)
        yield name + annotation + f" = {default}" * (parameter.default is not Parameter.empty)


def _constants(declared: Signature, kinds: Mapping[str, Any], names: Names) -> Iterator[str]:
    for name in declared.parameters:
        if _is_literal(value := kinds[name]) and value == value:
            relation = "is" if value is None else "=="
            yield f"assert {name} {relation} {_literal(value, names)}, 'this text has it built in'"


def _arguments(signature: tile.Signature, kinds: Mapping[str, Any], names: Names) -> Iterator[str]:
    """Names the tensors and their sizes, and checks what the annotations cannot say."""
    deferred = []
    for parameter in signature.parameters:
        path, buffer = parameter.name, parameter.buffer
        if parameter.symbol:
            names.give(parameter.symbol, path)
        if _is_zero_dim(parameter, kinds):
            yield f"{names[buffer]} = {names.call('full', [1], path, buffer.dtype)}"
            continue
        if path.isidentifier():
            names.give(buffer, path)
        else:
            yield f"{names[buffer]} = {path}"
        for axis, size in enumerate(() if _is_packed(parameter, kinds) else buffer.shape):
            if isinstance(size.atom, Symbol) and size.atom not in names and size == parameter.axes[axis]:
                yield f"{names[size.atom]} = {names[buffer]}.shape[{axis}]"
            elif (
                not path.isidentifier()
                or (size.symbols and not isinstance(size.atom, Symbol))
                or size.atom in _integers(signature)
            ):
                deferred.append((f"{names[buffer]}.shape[{axis}]", size))
    if signature.rank:
        yield f"{names[signature.rank]} = {names.call('rank')}"
    for symbol, size in signature.derived:
        yield f"{names[symbol]} = {names.text_of(size)}"
    for text, size in deferred:
        yield f"assert {text} == {names.text_of(size)}"
    pairs = (pair for p in signature.parameters for pair in zip(p.axes, p.buffer.shape, strict=True))
    equal = {axis.atom: size for axis, size in pairs if isinstance(axis.atom, Symbol)}
    conditions = {(r.left.substitute(equal), r.relation, r.right.substitute(equal)): r for r in signature.requirements}
    for (left, relation, right), requirement in conditions.items():
        if not (left == right or (relation == ">=" and at_most(right, left))):
            yield f"assert {names.text_of(left)} {relation} {names.text_of(right)}, {requirement.reason!r}"


def _integers(signature: tile.Signature) -> set[Symbol]:
    return {symbol for symbol, _ in signature.derived} | {p.symbol for p in signature.parameters if p.symbol}
