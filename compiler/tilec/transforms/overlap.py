"""Overlaps communication with computation: splits a collective into a send and a receive, with other work between.

A loop is software-pipelined: what needs the result is left for the next iteration. Nothing here needs a second buffer,
as the runtime keeps a copy of what is in flight.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilec.context import Context
from tilec.diagnostics import Span
from tilec.ir import tile
from tilec.ir.attributes import NO_ATTRS
from tilec.ir.dtypes import BOOL
from tilec.ir.index import Index, Symbol, index
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement, Value, defined_by
from tilec.ir.verifier import verify
from tilec.ops.elementwise.choices import LT
from tilec.transforms.copying import with_own_definitions
from tilec.transforms.shards import COSTLY, sent_by_shards

_SEEN_OUTSIDE = tile.Print | tile.Jump | tile.Forever
_WIRE = object()  # Collectives start in the author's order, as other ranks may have other builds.


@dataclass
class _Effects:
    """What some statements read and write. Defining a value, a symbol or a buffer counts as writing it."""

    reads: set[Any] = field(default_factory=set)
    writes: set[Any] = field(default_factory=set)

    def add(self, *statements: Statement) -> _Effects:
        for statement in tile.walk(statements):
            self.reads.update(_with_bounds(tile.inputs_of(statement)))
            self.writes.update(thing for thing in (defined_by(statement), tile.buffer_written(statement)) if thing)
            if isinstance(statement, tile.Collective | tile.Send):
                self.writes.add(_WIRE)
        return self

    def conflicts_with(self, other: _Effects) -> bool:
        return bool(self.writes & (other.reads | other.writes) or self.reads & other.writes)


def _with_bounds(things: Iterable[Value | Buffer | Symbol]) -> Iterator[Value | Buffer | Symbol]:
    for thing in things:
        yield thing
        if isinstance(thing, Symbol):
            yield from _with_bounds(symbol for bound in (thing.lower, thing.upper) if bound for symbol in bound.symbols)


def _contains(statements: Sequence[Statement], kinds: Any) -> bool:
    return any(isinstance(inner, kinds) for inner in tile.walk(tuple(statements)))


def _is_work(statements: Sequence[Statement]) -> bool:
    return any(
        inner.op.kind in COSTLY if isinstance(inner, Value) else isinstance(inner, tile.Write) and inner.value.rank
        for inner in tile.walk(tuple(statements))
    )


def _partition(statements: Sequence[Statement], tied: _Effects, *, backwards: bool) -> tuple[list[Any], list[Any]]:
    """The statements that must stay on their side of a collective, and those that may cross it. None passes a check."""
    staying, crossing, is_blocked = [], [], False
    fixed = (_SEEN_OUTSIDE, tile.Collective, tile.Receive, *(tile.Check, tile.Send) * backwards)
    for statement in reversed(statements) if backwards else statements:
        if is_blocked or _contains([statement], fixed) or tied.conflicts_with(_Effects().add(statement)):
            is_blocked |= _contains([statement], _SEEN_OUTSIDE | tile.Check)
            tied.add(statement)
            staying.append(statement)
        else:
            crossing.append(statement)
    return (staying[::-1], crossing[::-1]) if backwards else (staying, crossing)


def overlap_exchanges(function: tile.Function, context: Context) -> tile.Function:
    if not (context.overlaps and _contains(function.body, tile.Collective)):
        return function
    verify(overlapped := replace(function, body=_Overlapper(function, context).block(function.body)))
    return overlapped


class _Overlapper:
    def __init__(self, function: tile.Function, context: Context) -> None:
        self._rank, self._context, self._channels = function.signature.rank, context, 0

    def block(self, block: Block) -> Block:
        statements: list[Statement] = []
        for statement in block:
            for each in self._pipelined(statement) if isinstance(statement, tile.Loop) else [statement]:
                statements.append(tile.map_blocks(each, self.block))
        for collective in [each for each in reversed(statements) if isinstance(each, tile.Collective)]:
            before, between, after = self._around(collective, statements)
            if halves := self._halves(before, collective, "other work runs" if _is_work(between) else None):
                starting, receive = halves
                statements = [*starting, *between, receive, *after]
        return tuple(statements)

    def _around(self, collective: tile.Collective, block: Sequence[Statement]) -> tuple[list[Any], ...]:
        place = block.index(collective)
        before, delayed = _partition(block[:place], _Effects({collective.value}), backwards=True)
        after, advanced = _partition(block[place + 1 :], _Effects(writes={collective.result}), backwards=False)
        return before, delayed + advanced, after

    def _halves(
        self, before: list[Statement], collective: tile.Collective, meanwhile: str | None
    ) -> tuple[list[Statement], tile.Receive] | None:
        """The statements up to the send, and the receive. None if nothing would run in between."""
        kind, span, channel = collective.kind, collective.span, self._channels
        by_shards = sent_by_shards(before, collective, channel, self._rank)
        if not (by_shards or meanwhile):
            return None
        self._channels += 1
        if by_shards:
            self._context.note(span, "ordered", "each rank's shard leaves once it is computed; this one's comes last")
        if meanwhile:
            self._context.note(span, "ordered", f"{meanwhile} while `{kind}` travels between hosts")
        send = tile.Send(kind, collective.combine, collective.value, channel, span)
        return by_shards or [*before, send], tile.Receive(collective.result, channel, span)

    def _pipelined(self, loop: tile.Loop) -> list[Statement]:
        collectives = [statement for statement in loop.body if isinstance(statement, tile.Collective)]
        if not collectives or _contains(loop.body, _SEEN_OUTSIDE):
            return [loop]
        collective, span = collectives[-1], loop.span
        before, between, after = self._around(collective, loop.body)
        allocation = [each for each in before + between if defined_by(each) is collective.result]
        before, between = ([each for each in part if each not in allocation] for part in (before, between))
        early, late = _Effects().add(*before, *between), _Effects().add(*after)
        repeated = _repeated_for(late, before + between)
        early.writes -= {defined_by(statement) for statement in repeated}
        is_free = allocation and not early.conflicts_with(late) and not _contains(after, tile.Collective)
        has_work = is_free and _is_work(before + between)
        if not (has_work and (halves := self._halves(before, collective, "the next iteration runs"))):
            return [loop]
        starting, receive = halves
        ending = (*repeated, *allocation, receive, *after)
        iteration, last = index(loop.variable), loop.start + (loop.stop - loop.start - 1) // loop.step * loop.step
        finish_previous = _if_below(loop.start, iteration, _for_iteration(loop, iteration - loop.step, ending), span)
        finish_last = _if_below(loop.start, loop.stop, _for_iteration(loop, last, ending), span)
        return [replace(loop, body=(*starting, *between, *finish_previous)), *finish_last]


def _repeated_for(late: _Effects, early: list[Statement]) -> list[Statement]:
    """The arithmetic on the loop's variable that the late part needs, and can do again. `late` gains its effects."""
    cheap: set[Any] = set()
    defined = {defined_by(statement) for statement in early}
    for statement in early:
        is_pure = isinstance(statement, Value) and statement.op.kind not in COSTLY and not tile.window_read(statement)
        if (is_pure or isinstance(statement, tile.Let)) and _Effects().add(statement).reads & defined <= cheap:
            cheap.add(defined_by(statement))
    needed: list[Statement] = []
    for statement in reversed(early):
        if defined_by(statement) in cheap and defined_by(statement) in late.reads:
            late.reads |= _Effects().add(statement).reads
            needed.insert(0, statement)
    return needed


def _if_below(low: Index, high: Index, block: Block, span: Span) -> Block:
    operands = tile.value_of_index(low, span), tile.value_of_index(high, span)
    test = Value(LT.op, operands, NO_ATTRS, BOOL, (), (), span, tile.Tiles())
    return (*operands, test, tile.If(test, block, (), span))


def _for_iteration(loop: tile.Loop, at: Index, block: Block) -> Block:
    """A copy that has definitions of its own, and sees `at` as the loop's variable."""
    number = tile.value_of_index(at, loop.span)
    return (number, *with_own_definitions((tile.Let(loop.variable, number, loop.span), *block)))
