"""Sends each shard of a `reduce_scatter` from the loop that computes it, as soon as it is done.

The loop is rotated to begin with the next rank's shard, so the last is this rank's own, which need not be sent. Once a
shard has left, the rest must follow, so the loop's checks are all made before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilec.analysis.liveness import without_dead_code
from tilec.ir import tile
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, at_most, counter, index
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Loop, Statement, Value
from tilec.transforms.copying import with_own_definitions

COSTLY = ("product", "reduce", "scan", "sort", "fourier")


def sent_by_shards(
    before: Sequence[Statement], collective: tile.Collective, channel: int, rank: Symbol | None
) -> list[Statement] | None:
    """What replaces the statements before the collective, and its send. None if they do not end with such a loop."""
    whole = collective.value
    if not (collective.kind == "reduce_scatter" and rank and rank.upper and (source := _buffer_that_is(whole))):
        return None
    match before:
        case [*earlier, Loop() as loop, read] if read is whole:
            ranks = rank.upper + 1
        case _:
            return None
    rows = collective.result.shape[0]
    if not (_is_costly(loop.body) and _computes_one_shard_per_iteration(loop, source, ranks, rows)):
        return None
    checking = without_dead_code((loop,))
    if _is_costly(checking) or source in tile.buffers_written(checking):
        return None
    shard, span = counter("shard", ranks), loop.span
    place = tile.value_of_index((index(rank) + shard + 1) % ranks * loop.step, span)
    send = tile.Send("shard", collective.combine, so_far := replace(whole), channel, collective.span)
    unchecked = tile.filtered(loop.body, lambda statement: not isinstance(statement, tile.Check))
    body = (place, tile.Let(loop.variable, place, span), *unchecked, so_far, send)
    return [*earlier, *with_own_definitions(checking), Loop(shard, ZERO, ranks, ONE, body, span), whole]


def _is_costly(block: Block) -> bool:
    return any(isinstance(statement, Value) and statement.op.kind in COSTLY for statement in tile.walk(block))


def _buffer_that_is(value: Value) -> Buffer | None:
    """The local buffer that the value reads whole, if any. Any other value would be copied for each shard."""
    if not (window := tile.window_read(value)) or (buffer := window.buffer).is_argument:
        return None
    is_all_of_it = window == Window.at(buffer) and value.shape == buffer.shape
    return buffer if is_all_of_it and buffer.dtype is value.dtype.compute else None


def _computes_one_shard_per_iteration(loop: Loop, source: Buffer, ranks: Index, rows: Index) -> bool:
    """Whether each iteration fills one shard of `source`, and has no other effect that would show their order."""
    if (loop.start, loop.stop) != (ZERO, ranks * loop.step) or loop.step not in (ONE, rows):
        return False
    first_row = index(loop.variable) * (rows if loop.step == ONE else ONE)
    inside = list(tile.walk(loop.body))
    private = {statement.buffer for statement in inside if isinstance(statement, tile.Alloc)}

    def is_in_shard(window: Window, extents: Shape) -> bool:
        first, last = window.offsets[0], window.position([extent - 1 for extent in extents])[0]
        rises = all(step > 0 for step in window.steps)
        return rises and at_most(first_row, first) and at_most(last + 1, first_row + rows)

    def keeps_to_itself(statement: Statement) -> bool:
        match statement:
            case tile.Write(window, _, extents) if window.buffer is source:
                return is_in_shard(window, extents)
            case tile.Write() | tile.Scatter():
                return tile.buffer_written(statement) in private
            case Value() if (read := tile.window_read(statement)) and read.buffer is source:
                return is_in_shard(read, statement.valid)
        return isinstance(statement, Value | tile.Alloc | tile.Let | tile.Check | Loop | tile.If)

    return all(map(keeps_to_itself, inside))
