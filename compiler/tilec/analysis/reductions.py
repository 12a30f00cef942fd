"""Recognises reductions in tile IR: writes that update a buffer from its own contents.

    y[k] = y[k] + a - b      amounts to      y[k] += a; y[k] += -b
    y[k] = y[k]              amounts to      nothing

The compiler and the interpreter must agree on these. Were the interpreter to see a reduction where the compiler sees
a read and a write, it would accept a `parallel=True` under which threads race.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace

from tilec.ir import tile
from tilec.ir.attributes import NO_ATTRS, ArrangeAttrs, IndexAttrs, ReadAttrs
from tilec.ir.dtypes import UINT64
from tilec.ir.index import Compound, Index, Symbol, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import INDEX, Block, Statement, Value, Write
from tilec.ops import elementwise as ew
from tilec.ops.primitives import READ, REARRANGE
from tilec.ops.tiles import INSERT_SLICE

SUMS = {"add": "add", "sub": "add"}
REDUCTIONS = SUMS | {"maximum": "maximum", "minimum": "minimum"}
_LONGEST_CHAIN = 8


def writes_as_reductions(body: Block, live: Container[object]) -> dict[Statement, list[Statement]]:
    """For each live write, the statements that are equivalent to it, with reductions made explicit."""
    contents = BufferContents(statement for statement in tile.walk(body) if statement in live)
    found: dict[Statement, list[Statement]] = {}

    def visit(block: Block) -> Block:
        for statement in block:
            if isinstance(statement, Write) and statement in live:
                found[statement] = contents.write(statement)
            elif tile.blocks_of(statement):
                contents.enter(statement, visit)
            else:
                contents.note(statement)
        return block

    visit(body)
    return found


class BufferContents:
    """Tracks which values still equal what a buffer holds. It must be shown the statements in order."""

    def __init__(self, statements: Iterable[Statement], reductions: Mapping[str, str] = REDUCTIONS) -> None:
        self._reduction_ops = reductions
        self.uses = Counter(operand for statement in statements for operand in tile.operands_of(statement))
        self._clock = itertools.count(1)
        self._versions: dict[Buffer, int] = {}
        self._version_read: dict[Value, int] = {}
        self._lets: dict[Symbol, Value] = {}

    def version(self, buffer: Buffer) -> int:
        """A number that changes whenever the buffer's contents may have."""
        return self._versions.get(buffer, 0)

    def note(self, statement: Statement) -> None:
        if isinstance(statement, tile.Let):
            self._lets[statement.symbol] = statement.value
        elif isinstance(statement, Value) and (window := tile.window_read(statement)):
            self._version_read[statement] = self.version(window.buffer)
        elif buffer := tile.buffer_written(statement):
            self._overwrite([buffer])

    def enter(self, statement: Statement, visit: Callable[[Block], Block]) -> list[Block]:
        """Visits the body of a loop or the sides of a branch, and returns what `visit` makes of them."""
        written = tile.buffers_written((statement,))
        if not isinstance(statement, tile.If):  # an earlier iteration may have run
            self._overwrite(written)
        before = {buffer: self.version(buffer) for buffer in written}
        blocks = []
        for block in tile.blocks_of(statement):
            self._versions.update(before)
            blocks.append(visit(block))
        self._overwrite(buffer for block in blocks for buffer in tile.buffers_written(block))
        return blocks

    def write(self, write: Write) -> list[Statement]:
        """Notes a write, and returns what it amounts to: nothing, or statements of which the last is a write."""
        value, window = write.value, write.window
        if write.combine is None and self._is_content(value, window):
            return []
        if write.combine is None and value.op is INSERT_SLICE and self._is_content(value.operands[1], window):
            top = value.operands[0]
            return self.write(replace(write, value=top, extents=tuple(map(minimum, write.extents, top.valid))))
        updates = None if write.combine else self._of_integer(write) or self._chain(write, value, _LONGEST_CHAIN)
        self.note(write)
        return updates or [write]

    def _overwrite(self, buffers: Iterable[Buffer]) -> None:
        self._versions.update((buffer, next(self._clock)) for buffer in buffers)

    def _is_content(self, value: Value, window: Window) -> bool:
        """Whether the value is what the window holds right now."""
        if value.op is INDEX and isinstance(symbol := value.attrs(IndexAttrs).index.atom, Symbol):
            value = self._lets.get(symbol, value)
        unchanged = self._version_read.get(value) == self.version(window.buffer)
        return value.op is READ and value.attrs(ReadAttrs).window == window and unchanged

    def _chain(self, write: Write, value: Value, depth: int) -> list[Statement] | None:
        """Rewrites `dst = dst + a + b` as `dst += a; dst += b`, or returns None."""
        reductions = SUMS if value.dtype is UINT64 else self._reduction_ops  # Lanes compare with a sign.
        if value.op.name not in reductions or self.uses[value] > 1 or depth == 0:
            return None
        rounds = write.window.buffer.dtype.is_half
        for mine, term in (value.operands, value.operands[::-1])[: 1 if value.op is ew.SUB.op else 2]:
            if self._is_content(mine, write.window):
                return _reduction(write, value, term)
            alike = REDUCTIONS.get(mine.op.name) == REDUCTIONS[value.op.name] and not rounds
            if alike and (earlier := self._chain(write, mine, depth - 1)):
                return [*earlier, *_reduction(write, value, term)]
        return None

    def _of_integer(self, write: Write) -> list[Statement] | None:
        """Run-time integers are indices, so a counter is updated by an index expression."""
        if write.value.op is not INDEX:
            return None
        total: Index = write.value.attrs(IndexAttrs).index
        for symbol in total.symbols & self._lets.keys():
            if not self._is_content(self._lets[symbol], write.window):
                continue
            combine, term = "add", total - symbol
            if isinstance(atom := total.atom, Compound) and atom.kind != "div":
                combine, extreme = ("minimum", minimum) if atom.kind == "min" else ("maximum", maximum)
                term = extreme(*(arg for arg in atom.args if arg.atom is not symbol))
            if symbol not in term.symbols:
                value = replace(write.value, attributes=IndexAttrs(term))
                return [value, replace(write, value=value, combine=combine)]
        return None


def _reduction(write: Write, total: Value, term: Value) -> list[Statement]:
    made: list[Statement] = []
    if total.op is ew.SUB.op:
        made.append(term := replace(term, op=ew.NEG.op, operands=(term,), attributes=NO_ATTRS, name=""))
    if term.rank < total.rank:
        term = Value(
            REARRANGE, (term,), ArrangeAttrs(()), term.dtype, total.shape, total.shape, total.span, total.tiles
        )
        made.append(term)
    return [*made, replace(write, value=term, combine=REDUCTIONS[total.op.name])]
