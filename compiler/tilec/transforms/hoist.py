"""Loop-invariant code motion on tile IR."""

from __future__ import annotations

from dataclasses import replace

from tilec.ir import tile
from tilec.ir.index import Symbol, at_most
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement, Value
from tilec.ops.movement.packed_rows import is_whole
from tilec.ops.primitives import REARRANGE


def hoist_invariants(block: Block) -> Block:
    statements: list[Statement] = []
    for statement in block:
        match statement:
            case tile.Loop() | tile.Forever():
                body = hoist_invariants(statement.body)
                invariant = _invariant_values(replace(statement, body=body))
                statements += invariant
                statements.append(replace(statement, body=tuple(s for s in body if s not in invariant)))
            case _:
                statements.append(tile.map_blocks(statement, hoist_invariants))
    return tuple(statements)


def _invariant_values(loop: tile.Loop | tile.Forever) -> dict[Value, None]:
    changing: set[Value | Buffer | Symbol] = set(tile.buffers_written(loop.body))
    if isinstance(loop, tile.Loop):
        changing.add(loop.variable)
    invariant: dict[Value, None] = {}
    checked = False
    runs_once = isinstance(loop, tile.Loop) and (loop.stop - loop.start).constant == 1
    for statement in loop.body:
        if runs_once and tile.jumps_out_of((statement,)):  # What follows an early return may not be needed at all.
            break
        match statement:
            case tile.Let():
                changing.add(statement.symbol)
            case tile.Alloc():
                changing.add(statement.buffer)
            case tile.Check():
                checked = True
            case Value():
                if changing.isdisjoint(tile.inputs_of(statement)) and _cannot_fail(statement, checked):
                    invariant[statement] = None
                else:
                    changing.add(statement)
    return invariant


def _cannot_fail(value: Value, after_check: bool) -> bool:
    """Whether it is safe to compute even if the loop never runs, and ahead of the loop's checks."""
    if window := tile.window_read(value):
        dropped = [axis for axis in range(window.buffer.rank) if axis not in window.axes]
        inside = all(at_most(window.offsets[axis] + 1, window.buffer.shape[axis]) for axis in dropped)
        return inside and all(at_most(0, offset) for offset in window.offsets)
    if value.op.kind in ("layout", "pieces", "scan", "sort", "product", "fourier", "quantise"):
        return not after_check or (value.op is REARRANGE and value.rank > 0)
    return value.op.kind != "gather" and (value.op.kind != "unpack" or is_whole(value))
