"""Recomputation: emits statements of the forward code again, with other symbols, and on other memory."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tilec.ir import tile
from tilec.ir.attributes import NO_ATTRS, Attrs, ReadAttrs, ViewAttrs
from tilec.ir.builder import current
from tilec.ir.index import ZERO, Index, Shape, Symbol, index
from tilec.ir.loop_traversal import renamed
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Statement, Value
from tilec.ops.primitives import READ, VIEW

SAVED = tile.Op("saved", "elementwise", lambda _, __, computed, read: read, derivative=lambda g, *_: (g, None))
"""It has the value of its second operand, a residual. Its gradient goes to the first, which computes the same."""
CUSTOM = tile.Op("custom gradient", "layout", lambda _, __, result, *operands, rule: result)
"""It has the value of its first operand. A rule of the library's passes its gradient to the others."""


@dataclass(frozen=True)
class CustomAttrs(Attrs):
    rule: Callable[..., Any]


@dataclass(frozen=True)
class Tape:
    """Saved forward values, with a leading axis for each loop. `iterations` indexes those, in the forward symbols."""

    buffer: Buffer
    iterations: Shape


@dataclass
class Replay:
    """Maps the forward code's values, symbols and buffers to their copies. Writes to a buffer mapped to None go."""

    values: ChainMap[Value, Value] = field(default_factory=ChainMap)
    symbols: dict[Symbol, Index] = field(default_factory=dict)
    buffers: dict[Buffer, Buffer | None] = field(default_factory=dict)
    played: dict[Value, Tape] = field(default_factory=dict)
    """The reads and products that come from a tape."""
    recorded: dict[Value, Tape] = field(default_factory=dict)
    saved: dict[Value, Tape] = field(default_factory=dict)
    """The values that a forward pass has saved. Each becomes a `SAVED`, which a later replay reads."""
    rules: Mapping[Value, tuple[list[Value], Callable[..., Any]]] = field(default_factory=dict)
    """Each of these values becomes a `CUSTOM`, which a later replay drops."""

    def child(self) -> Replay:
        tapes = {**self.played}, {**self.recorded}, self.saved, self.rules
        return Replay(self.values.new_child(), {**self.symbols}, {**self.buffers}, *tapes)

    def index(self, old: Index) -> Index:
        return old.substitute(self.symbols)

    def shape(self, old: Shape) -> Shape:
        return tuple(map(self.index, old))

    def buffer(self, old: Buffer) -> Buffer:
        new = self.buffers.get(old, old)
        assert new is not None
        return new

    def window(self, old: Window, buffer: Buffer) -> Window:
        return replace(old, buffer=buffer, offsets=self.shape(old.offsets))

    def place_on(self, tape: Tape) -> Window:
        lead, rank = len(tape.iterations), tape.buffer.rank
        offsets = (*self.shape(tape.iterations), *[ZERO] * (rank - lead))
        return Window(tape.buffer, offsets, tuple(range(lead, rank)), (1,) * (rank - lead))

    def define(self, old: Symbol) -> Symbol:
        new = renamed(old, self.symbols)
        self.symbols[old] = index(new)
        return new

    def run(self, block: Block) -> None:
        for statement in block:
            self.copy(statement)

    def block(self, block: Block) -> Block:
        statements: list[Statement] = []
        with current().inside(statements):
            self.run(block)
        return tuple(statements)

    def copy(self, old: Statement) -> None:
        emit, values, written = current().emit, self.values, tile.buffer_written(old)
        if isinstance(old, tile.Print) or (written and self.buffers.get(written, written) is None):
            return
        match old:
            case Value():
                self._value(old)
            case tile.Alloc(buffer):
                self.buffers[buffer] = new = replace(buffer, role="local" if buffer.role == "result" else buffer.role)
                emit(tile.Alloc(new, old.span))
            case tile.Write(window, value, extents):
                window = self.window(window, self.buffer(window.buffer))
                emit(replace(old, window=window, value=values[value], extents=self.shape(extents)))
            case tile.Scatter(buffer, axis, positions, value, extents, span, combine):
                new, extents = self.buffer(buffer), self.shape(extents)
                emit(tile.Scatter(new, axis, values[positions], values[value], extents, span, combine))
            case tile.Let(symbol, value, span):
                emit(tile.Let(self.define(symbol), values[value], span))
            case tile.Check(condition, message, span):
                fields = tuple(values[value] for value in message.values)
                emit(tile.Check(values[condition], replace(message, values=fields), span))
            case tile.Collective(_, _, value, result):
                emit(replace(old, value=values[value], result=self.buffer(result)))
            case tile.Loop(variable, start, stop, step, body, span, assumed_parallel):
                bounds = self.index(start), self.index(stop), self.index(step)
                emit(tile.Loop(self.define(variable), *bounds, self.block(body), span, assumed_parallel))
            case tile.If(condition, then, otherwise, span):
                emit(tile.If(values[condition], self.block(then), self.block(otherwise), span))
            case tile.Forever(body, span):
                emit(tile.Forever(self.block(body), span))
            case tile.Jump():
                emit(replace(old))

    def computed(self, old: Value) -> Value:
        """The value as its op makes it, whether or not a tape has it. Nothing is emitted."""
        operands = tuple(self.values[operand] for operand in old.operands)
        attributes = replace(old.attributes, **{name: self._attribute(x) for name, x in vars(old.attributes).items()})
        return replace(old, operands=operands, attributes=attributes, valid=self.shape(old.valid))

    def _value(self, old: Value) -> None:
        if tape := self.played.get(old):
            attributes = ReadAttrs(self.place_on(tape))
            new = replace(old, op=READ, operands=(), attributes=attributes, valid=self.shape(old.valid))
        elif old.op is CUSTOM:
            whole = ViewAttrs.whole(old.rank)
            new = replace(self.computed(old), op=VIEW, operands=(self.values[old.operands[0]],), attributes=whole)
        else:
            new = replace(self.values[old.operands[1]]) if old.op is SAVED else self.computed(old)
        if tape := self.saved.get(old):
            read = replace(new, op=READ, operands=(), attributes=ReadAttrs(self.place_on(tape)))
            current().emit(new)
            current().emit(read)
            new = replace(new, op=SAVED, operands=(new, read), attributes=NO_ATTRS)
        if old in self.rules:
            current().emit(new)
            operands, rule = self.rules[old]
            new = replace(
                new, op=CUSTOM, operands=(new, *(self.values[x] for x in operands)), attributes=CustomAttrs(rule)
            )
        self.values[old] = new
        current().emit(new)
        if tape := self.recorded.get(old):
            current().emit(tile.Write(self.place_on(tape), new, new.valid, new.span, new.tiles))

    def _attribute(self, old: Any) -> Any:
        if isinstance(old, Window):
            return self.window(old, self.buffer(old.buffer))
        if isinstance(old, tuple):
            return tuple(map(self._attribute, old))
        return self.index(old) if isinstance(old, Index) else old
