"""Compiles in what a build knows of its arguments: sizes, bounds on sizes, and the order of axes in memory.

It follows staging, so a program never means anything else for it: `range(n)` stays a run-time loop, and a dynamic axis
of size 1 still does not broadcast.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilec.ir import tile
from tilec.ir.index import ONE, Shape, Symbol, index
from tilec.ir.memory import Buffer, Layout, dense_strides
from tilec.ir.signature import Variant
from tilec.transforms.copying import Copier


def specialise(function: tile.Function, variant: Variant) -> tuple[tile.Function, Mapping[Any, Any]]:
    """The function for a variant, and a map from each new buffer to its original and each new symbol to its value."""
    if variant == Variant():
        return function, {}
    copier, factors = _Specialiser(variant), {symbol: size.factor for symbol, size in variant.sizes}
    return copier.copy(function), {
        new: old if isinstance(old, Buffer) else index(old) // factors.get(old, 1)
        for old, new in copier.copies.items()
        if isinstance(old, Buffer | Symbol)
    }


class _Specialiser(Copier):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self._layouts = dict(variant.layouts)
        for symbol, size in variant.sizes:
            name, least = (symbol.name, 0) if size.factor == 1 else (f"{symbol.name}_over_{size.factor}", 1)
            self.copies[symbol] = Symbol(name, least, size.most // size.factor, at_launch=True)
            self._values[symbol] = index(size.most) if size.is_exact else index(self.copies[symbol]) * size.factor

    def _made_anew(self, thing: Symbol | Buffer | tile.Value) -> Any:
        new = super()._made_anew(thing)
        if isinstance(thing, Buffer) and (layout := self._layouts.get(thing)):
            new.given_strides = self._strides(new, layout)
        return new

    def _strides(self, buffer: Buffer, layout: Layout) -> Shape | None:
        order = layout.order
        if layout.is_dense:
            return None if layout == Layout.row_major(buffer.rank) else dense_strides(buffer.shape, order)
        strides = list(buffer.strides)
        for depth, axis in enumerate(reversed(order)):
            if depth == 0:
                strides[axis] = ONE
            elif isinstance(old := strides[axis].atom, Symbol):
                self.copies[old] = Symbol(old.name, at_launch=True, typical=1024**depth)
                strides[axis] = index(self.copies[old])
        return tuple(strides)
