"""Copies tile IR, with other indices in place of some symbols."""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any

from tilec.diagnostics import Span
from tilec.ir import tile
from tilec.ir.dtypes import DType
from tilec.ir.index import Index, Symbol, index
from tilec.ir.memory import Buffer


class Copier:
    """Deep-copies IR. Each value and buffer not yet in `copies` is made anew, as is a symbol whose bounds change."""

    def __init__(self) -> None:
        self.copies: dict[Any, Any] = {}
        self._values: dict[Symbol, Index] = {}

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
        return thing if isinstance(thing, Span | DType | tile.Op) or not is_dataclass(thing) else self._fields(thing)

    def renew(self, old: Symbol) -> Symbol:
        self.copies[old] = new = Symbol(old.name, *self.copy((old.lower, old.upper)), at_launch=old.at_launch)
        self._values[old] = index(new)
        return new

    def _fields(self, node: Any) -> Any:
        return replace(node, **{field.name: self.copy(getattr(node, field.name)) for field in fields(node)})

    def _made_anew(self, thing: Symbol | Buffer | tile.Value) -> Any:
        if not isinstance(thing, Symbol):
            return self._fields(thing)
        return thing if self.copy(bounds := (thing.lower, thing.upper)) == bounds else self.renew(thing)


def with_own_definitions(block: tile.Block) -> tile.Block:
    """A copy of the block with new definitions, so that both can be in one function. Outer values stay shared."""
    statements, copier = list(tile.walk(block)), Copier()
    own = [tile.defined_by(statement) for statement in statements]
    used = {thing for statement in statements for thing in (*tile.inputs_of(statement), tile.buffer_written(statement))}
    copier.copies = {thing: thing for thing in used.difference(own) if isinstance(thing, tile.Value | Buffer)}
    for symbol in (thing for thing in own if isinstance(thing, Symbol)):
        copier.renew(symbol)
    return tuple(map(copier.copy, block))
