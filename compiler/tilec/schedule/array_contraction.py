"""Array contraction: shrinks a temporary that lives within one iteration of a loop to the part that is used there."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from tilec.analysis.dependence import accesses
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Index, Shape, at_most, constant_bound, index, minimum, product, spliced
from tilec.ir.loop_traversal import Relocation, Rewriter, map_blocks, regions_of, symbols_defined, walk
from tilec.ir.loops import Block, For, Statement
from tilec.ir.memory import Buffer


@dataclass(frozen=True)
class _Part:
    """What an iteration uses of one axis: `size` elements from `origin`. With no size it is one, and the axis goes."""

    axis: int
    origin: Index
    size: Index | None = None


def contracted(block: Block) -> Block:
    allocs = [s for s in block if isinstance(s, loops.Alloc) and s.buffer.role == "temporary" and s.buffer.rank]
    users: dict[Buffer, dict[Statement, None]] = defaultdict(dict)
    for statement in block if allocs else ():
        for access in accesses(statement):
            users[access.buffer][statement] = None
    owners: dict[Buffer, tuple[For, _Part]] = {}
    for alloc in allocs:
        match [*users[alloc.buffer]]:
            case [For() as loop] if part := _own_part(loop, alloc.buffer):
                owners[alloc.buffer] = loop, part
    for store in walk(block) if owners else ():
        # One position addresses both an extreme and its arg index, so they shrink alike or not at all.
        if (
            isinstance(store, loops.Store)
            and store.arg_index
            and owners.get(store.buffer) != owners.get(store.arg_index.buffer)
        ):
            owners.pop(store.buffer, None)
            owners.pop(store.arg_index.buffer, None)
    sunk: dict[Statement, dict[loops.Alloc, _Part]] = defaultdict(dict)
    for alloc in (alloc for alloc in allocs if alloc.buffer in owners):
        loop, part = owners[alloc.buffer]
        sunk[loop][alloc] = part
    moved = {alloc for allocs in sunk.values() for alloc in allocs}
    kept = (_holding(s, sunk[s]) if isinstance(s, For) and s in sunk else s for s in block if s not in moved)
    return tuple(map_blocks(statement, contracted) for statement in kept)


def _own_part(loop: For, buffer: Buffer) -> _Part | None:
    uses, own = [access for access in accesses(loop) if access.buffer is buffer], index(loop.variable)
    if loop.step == ONE:
        axes = range(buffer.rank - _is_passed(loop, buffer))  # a routine needs the last axis contiguous
        return next((_Part(k, own) for k in axes if all(a.first[k] == own == a.last[k] for a in uses)), None)
    starts = {symbol: symbol.lower for symbol in symbols_defined(loop.body) if symbol.lower is not None}
    for axis in range(buffer.rank):
        offsets = [(access.first[axis].substitute(starts) - own).constant for access in uses]
        if None not in offsets:
            origin = own + min(offset or 0 for offset in offsets)
            if loop.step.at_launch and all(at_most(access.last[axis] + 1, origin + loop.step) for access in uses):
                return _Part(axis, origin, minimum(buffer.shape[axis], loop.step))
            sizes = [constant_bound(access.last[axis] - origin + 1) for access in uses]
            if None not in sizes:
                return _Part(axis, origin, minimum(buffer.shape[axis], max(size or 0 for size in sizes)))
    return None


def _is_passed(loop: For, buffer: Buffer) -> bool:
    calls = (statement for statement in walk(loop.body) if isinstance(statement, loops.Call))
    return any(region.buffer is buffer for call in calls for region in regions_of(call))


def _holding(loop: For, allocs: dict[loops.Alloc, _Part]) -> For:
    smaller = {alloc: _shrunk(alloc.buffer, part, _is_passed(loop, alloc.buffer)) for alloc, part in allocs.items()}
    moves = {alloc.buffer: _into(smaller[alloc], part) for alloc, part in allocs.items()}
    declarations = tuple(replace(alloc, buffer=buffer) for alloc, buffer in smaller.items())
    return replace(loop, body=declarations + Rewriter(moves=moves).block(loop.body))


def _shrunk(buffer: Buffer, part: _Part, is_passed: bool) -> Buffer:
    """The contracted buffer. A single element becomes a variable, unless a routine needs its address."""
    shape = spliced(buffer.shape, part.axis, *filter(None, [part.size]))
    if product(shape) == 1 and not is_passed:
        return Buffer(buffer.name, buffer.dtype.lane, ())
    return Buffer(buffer.name, buffer.dtype, shape or (ONE,))


def _into(smaller: Buffer, part: _Part) -> Relocation:
    def moved(position: Shape) -> tuple[Buffer, Shape]:
        within = [position[part.axis] - part.origin] if part.size else []
        return smaller, (spliced(position, part.axis, *within) or (ZERO,))[: smaller.rank]

    return moved
