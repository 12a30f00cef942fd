"""Drops the zeros that a sum starts from, where the first terms cover them all and can just be stored.

d[:] = 0                                    for i in loop(0, m, 16):
for i in loop(0, m, 16):            ->          d[i : i + 16] = part
    d[i : i + 16] += part
"""

from __future__ import annotations

from dataclasses import replace

from tilec.ir import tile
from tilec.ir.attributes import ConstantAttrs
from tilec.ir.index import ONE, ZERO, at_most, index, minimum
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement, Write
from tilec.ops.emitting import is_whole
from tilec.ops.primitives import CONSTANT, REARRANGE, VIEW


def without_initial_zeros(block: Block) -> Block:
    statements: dict[int, Statement] = {}
    zeroed: dict[Buffer, tuple[int, Write]] = {}
    for place, old in enumerate(block):
        statement = tile.map_blocks(old, without_initial_zeros)
        if tile.jumps_out_of((statement,)):
            zeroed.clear()
        for buffer in filter(zeroed.__contains__, set(map(tile.buffer_touched, tile.walk((statement,))))):
            assert buffer
            earlier, zeros = zeroed.pop(buffer)
            if storing := _storing(statement, zeros, ()):
                statement = storing
                del statements[earlier]
        if isinstance(statement, Write) and _clears(statement):
            zeroed[statement.window.buffer] = place, statement
        statements[place] = statement
    return tuple(statements.values())


def _clears(write: Write) -> bool:
    value = write.value
    while value.op in (REARRANGE, VIEW):
        value = value.operands[0]
    return not write.combine and value.op is CONSTANT and value.attrs(ConstantAttrs).number == 0


def _storing(statement: Statement, zeros: Write, loops: tuple[tile.Loop, ...]) -> Statement | None:
    if isinstance(statement, Write) and statement.combine == "add" and _covers(statement, zeros, loops):
        return replace(statement, combine=None)
    if not isinstance(statement, tile.Loop) or tile.jumps_out_of(statement.body):
        return None
    only, *others = (s for s in statement.body if zeros.window.buffer in map(tile.buffer_touched, tile.walk((s,))))
    if others or not (inner := _storing(only, zeros, (*loops, statement))):
        return None
    return replace(statement, body=tuple(inner if each is only else each for each in statement.body))


def _covers(write: Write, zeros: Write, loops: tuple[tile.Loop, ...]) -> bool:
    """Whether the write covers each zeroed element exactly once: every loop steps along its own axis, tile by tile."""
    window = write.window
    if not loops:
        return (window, write.extents) == (zeros.window, zeros.extents)
    unused, extents = {index(loop.variable): loop for loop in loops}, dict(zip(window.axes, write.extents, strict=True))
    for axis, (offset, size) in enumerate(zip(window.offsets, window.buffer.shape, strict=True)):
        loop = unused.pop(offset, None)
        if (loop.start, loop.stop) != (ZERO, size) if loop else offset != ZERO:
            return False
        extent, wanted = extents.get(axis, ONE), minimum(loop.step, size - offset) if loop else size
        if not (at_most(extent, wanted) and at_most(wanted, extent)):
            return False
    return not unused and set(window.steps) <= {1} and is_whole(zeros.window, zeros.extents)
