"""Compiles in what a build knows of its arguments: sizes, bounds on sizes, and the order of axes in memory.

It follows staging, so a program never means anything else for it: `range(n)` stays a run-time loop, and a dynamic axis
of size 1 still does not broadcast.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from tilec.diagnostics import Span
from tilec.ir import tile
from tilec.ir.dtypes import DType
from tilec.ir.index import ONE, Index, Shape, Symbol, index, product
from tilec.ir.memory import Buffer
from tilec.ir.signature import Layout, Variant


def specialise(function: tile.Function, variant: Variant) -> tuple[tile.Function, Mapping[Any, Any]]:
    """Also returns the buffer that each new one stands for, and the index that each new symbol does."""
    if variant == Variant():
        return function, {}
    copier, factors = _Copier(variant), {symbol: size.factor for symbol, size in variant.sizes}
    return copier.copy(function), {
        new: old if isinstance(old, Buffer) else index(old) // factors.get(old, 1)
        for old, new in copier.copies.items()
        if isinstance(old, Buffer | Symbol)
    }


class _Copier:
    def __init__(self, variant: Variant) -> None:
        self.copies: dict[Any, Any] = {}
        self._layouts = dict(variant.layouts)
        self._values: dict[Symbol, Index] = {}
        for symbol, size in variant.sizes:
            name, least = (symbol.name, 0) if size.factor == 1 else (f"{symbol.name}_over_{size.factor}", 1)
            self.copies[symbol] = Symbol(name, least, size.most // size.factor, at_launch=True)
            self._values[symbol] = index(size.most) if size.is_exact else index(self.copies[symbol]) * size.factor

    def copy(self, thing: Any) -> Any:
        match thing:
            case Index():
                for symbol in thing.symbols:
                    self.copy(symbol)
                return thing.substitute(self._values)
            case Symbol() | Buffer() | tile.Value():
                if thing not in self.copies:
                    self.copies[thing] = self._made_anew(thing)
                return self.copies[thing]
            case tuple() | frozenset():
                return type(thing)(map(self.copy, thing))
            case dict():
                return {name: self.copy(attribute) for name, attribute in thing.items()}
        return thing if isinstance(thing, Span | DType | tile.Op) or not is_dataclass(thing) else self._fields(thing)

    def _fields(self, node: Any) -> Any:
        return replace(node, **{field.name: self.copy(getattr(node, field.name)) for field in fields(node)})

    def _made_anew(self, thing: Symbol | Buffer | tile.Value) -> Any:
        if isinstance(thing, Symbol):
            bounds = self.copy((thing.lower, thing.upper))
            if bounds == (thing.lower, thing.upper):
                return thing
            symbol = Symbol(thing.name, *bounds, at_launch=thing.at_launch)
            self._values[thing] = index(symbol)
            return symbol
        new = self._fields(thing)
        if isinstance(thing, Buffer) and (layout := self._layouts.get(thing)):
            new.given_strides = self._strides(new, layout)
        return new

    def _strides(self, buffer: Buffer, layout: Layout) -> Shape | None:
        order, rank = layout.order, buffer.rank
        if layout.is_dense:
            dense = tuple(product(buffer.shape[inner] for inner in order[order.index(k) + 1 :]) for k in range(rank))
            return None if order == tuple(range(rank)) else dense
        strides = list(buffer.strides)
        for depth, axis in enumerate(reversed(order)):
            if depth == 0:
                strides[axis] = ONE
            elif isinstance(old := strides[axis].atom, Symbol):
                self.copies[old] = Symbol(old.name, at_launch=True, typical=1024**depth)
                strides[axis] = index(self.copies[old])
        return tuple(strides)
