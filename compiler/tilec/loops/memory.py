"""Places buffers in the scratch block. Those that are never alive together share a slot."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import Symbol
from tilec.ir.loop_traversal import blocks_of, buffers_used, map_blocks
from tilec.ir.loops import Block, Statement
from tilec.ir.memory import Buffer

_MOST_VECTORS_ON_THE_STACK = 128


@dataclass
class _LiveRange:
    alloc: loops.Alloc
    per_thread: bool
    depth: int
    start: int
    end: int


def plan_memory(function: loops.Function, context: Context) -> loops.Function:
    ranges: dict[Buffer, _LiveRange] = {}
    _trace(function.body, ranges, itertools.count(), 0, False)
    shared, private = (_slots([live for live in ranges.values() if live.per_thread == kind]) for kind in (False, True))
    offsets = {buffer: slot.offset for slot in shared + private for buffer in slot.buffers}
    for buffer, live in ranges.items():
        size = " x ".join(map(str, buffer.shape))
        text = f"{f'`{buffer.name}`' if buffer.name else 'a temporary'}: {size} of {buffer.dtype}"
        in_bytes = buffer.size * buffer.dtype.size * (context.target.lanes if buffer.vector else 1)
        context.note(live.alloc.span, "scratch", text + " per thread" * live.per_thread, size=in_bytes)

    def placed(block: Block) -> Block:
        return tuple(place(statement) for statement in block)

    def place(statement: Statement) -> Statement:
        if isinstance(statement, loops.Alloc):
            return replace(statement, offset=offsets.get(statement.buffer))
        return map_blocks(statement, placed)

    return replace(function, body=placed(function.body), shared_slots=shared, thread_slots=private)


def is_on_the_stack(buffer: Buffer) -> bool:
    """Whether the buffer is just a few vectors, and so a C array that can stay in registers."""
    return buffer.vector and 0 < (buffer.size.constant or 0) <= _MOST_VECTORS_ON_THE_STACK


def _trace(
    block: Block, ranges: dict[Buffer, _LiveRange], clock: itertools.count[int], depth: int, per_thread: bool
) -> set[Buffer]:
    """Records live ranges. A buffer lives to the end of its last use in the block that declares it."""
    outer: set[Buffer] = set()
    for statement in block:
        if isinstance(statement, loops.Alloc) and statement.buffer.rank and not is_on_the_stack(statement.buffer):
            now = next(clock)
            ranges[statement.buffer] = _LiveRange(statement, per_thread, depth, now, now)
        used = set(buffers_used(statement))
        for inner in blocks_of(statement):
            used |= _trace(inner, ranges, clock, depth + 1, per_thread or isinstance(statement, loops.Parallel))
        now = next(clock)
        for buffer in used & ranges.keys():
            ranges[buffer].end = now
        outer |= {buffer for buffer in used & ranges.keys() if ranges[buffer].depth < depth}
    return outer


def _slots(ranges: list[_LiveRange]) -> tuple[loops.ScratchSlot, ...]:
    slots: list[list[_LiveRange]] = []
    for live in ranges:
        free = [slot for slot in slots if slot[-1].end < live.start]
        # Sharing with a buffer of the same shape wastes nothing.
        alike = (slot for slot in free if slot[-1].alloc.buffer.shape == live.alloc.buffer.shape)
        if slot := next(itertools.chain(alike, free), None):
            slot.append(live)
        else:
            slots.append([live])
    return tuple(loops.ScratchSlot(Symbol("slot"), tuple(live.alloc.buffer for live in slot)) for slot in slots)
