"""Gives the symbols of a signature their values for one call, and checks what the kernel requires of them."""

from __future__ import annotations

from collections.abc import Iterable

from tilec.ir.index import Index, Symbol
from tilec.ir.memory import Buffer
from tilec.ir.signature import SAFE_MAGNITUDE, Requirement, Signature
from tilec.jit.binding.arguments import Arguments, Array
from tilec.jit.options import Options
from tilec_runtime.errors import ArgumentError

Symbols = dict[Symbol, int]


def _given(signature: Signature, arguments: Arguments) -> Symbols:
    symbols: Symbols = {}
    for parameter in signature.parameters:
        if parameter.symbol:
            symbols[parameter.symbol] = int(arguments.scalars[parameter.name])
        elif parameter.axes:
            _bind(symbols, parameter.axes, arguments.tensors[parameter.name].array.shape)
    return symbols


def may_wrap(signature: Signature, arguments: Arguments) -> bool:
    """Whether these sizes are larger than staging assumed."""
    symbols = _given(signature, arguments) if signature.assumed_no_overflow else {}
    return any(magnitude.evaluate(symbols) > SAFE_MAGNITUDE for magnitude in signature.assumed_no_overflow)


def specialised_counts(signature: Signature, arguments: Arguments) -> tuple[int, ...]:
    """What the counts that staging has compiled in are for these sizes."""
    symbols = _given(signature, arguments) if signature.specialised else {}
    for symbol, size in signature.derived:
        symbols |= {symbol: size.evaluate(symbols)} if size.symbols <= symbols.keys() else {}
    return tuple(count.evaluate(symbols) for count, _ in signature.specialised)


def bind_sizes(signature: Signature, arguments: Arguments, options: Options) -> Symbols:
    symbols = _given(signature, arguments) | ({signature.rank: options.group.rank} if signature.rank else {})
    for symbol, size in signature.derived:
        symbols[symbol] = size.evaluate(symbols)
    for requirement in signature.requirements:
        left, right = requirement.left.evaluate(symbols), requirement.right.evaluate(symbols)
        if not (left == right if requirement.relation == "==" else left >= right):
            raise _unmet(requirement, signature, arguments, symbols)
    return symbols


def bind_strides(symbols: Symbols, buffer: Buffer, array: Array) -> None:
    if buffer.given_strides:
        _bind(symbols, buffer.given_strides, element_strides(array))


def element_strides(array: Array) -> list[int]:
    """The stride of an axis with one element can be anything, and is never used."""
    return [stride // array.itemsize * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True)]


def sizing_scalars(signature: Signature) -> frozenset[str]:
    """The Scalar parameters whose values decide the shape of a result, or whether a call is allowed."""
    indices = [side for requirement in signature.requirements for side in (requirement.left, requirement.right)]
    indices += [size for result in signature.results for size in result.buffer.shape]
    indices += [size for _, size in signature.derived]
    used = {symbol for index in indices for symbol in index.symbols}
    return frozenset(parameter.name for parameter in signature.parameters if parameter.symbol in used)


def _bind(symbols: Symbols, indices: Iterable[Index], values: Iterable[int]) -> None:
    for index, value in zip(indices, values, strict=True):
        if isinstance(atom := index.atom, Symbol):
            symbols[atom] = value


def _unmet(requirement: Requirement, signature: Signature, arguments: Arguments, symbols: Symbols) -> ArgumentError:
    involved = requirement.left.symbols | requirement.right.symbols
    facts = []
    for parameter in signature.parameters:
        if parameter.symbol in involved:
            facts.append(f"`{parameter.name}` is {arguments.scalars[parameter.name]}")
        elif any(size.symbols & involved for size in parameter.axes):
            facts.append(f"`{parameter.name}` has the shape {list(arguments.tensors[parameter.name].array.shape)}")
    values = ", ".join(sorted(f"{symbol} = {symbols[symbol]}" for symbol in involved))
    reason = requirement.span.describe(f"{requirement.reason}, where {values}")
    reason += f"\nhint: {requirement.hint}" * bool(requirement.hint)
    return ArgumentError(f"{signature.name}() cannot run when {' and '.join(facts)}\n{reason}")
