"""Shrinks a temporary that lives within one iteration of a loop to the slice that the iteration uses."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tilec.analysis.dependence import accesses
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Shape, index, product
from tilec.ir.loop_walks import Relocation, Rewriter, map_blocks, regions_of, walk
from tilec.ir.loops import Block, For, Statement
from tilec.ir.memory import Buffer


def contract(function: loops.Function, _: Context) -> loops.Function:
    return replace(function, body=_contracted(function.body))


def _contracted(block: Block) -> Block:
    users: dict[Buffer, dict[Statement, None]] = defaultdict(dict)
    for statement in block:
        for access in accesses(statement):
            users[access.buffer][statement] = None
    sunk: dict[Statement, dict[loops.Alloc, int]] = defaultdict(dict)
    for alloc in block:
        if isinstance(alloc, loops.Alloc) and alloc.buffer.role == "temporary" and len(users[alloc.buffer]) == 1:
            (user,) = users[alloc.buffer]
            if isinstance(user, For) and (axis := _own_axis(user, alloc.buffer)) is not None:
                sunk[user][alloc] = axis
    moved = {alloc for allocs in sunk.values() for alloc in allocs}
    kept = (_holding(s, sunk[s]) if isinstance(s, For) and s in sunk else s for s in block if s not in moved)
    return tuple(map_blocks(statement, _contracted) for statement in kept)


def _own_axis(loop: For, buffer: Buffer) -> int | None:
    """The axis on which each iteration keeps to its own index."""
    # A routine needs the last axis contiguous.
    axes = range(buffer.rank - bool(_regions(loop, buffer)))
    touches, own = [access for access in accesses(loop) if access.buffer is buffer], index(loop.variable)
    return next((k for k in axes if all(a.first[k] == own == a.last[k] for a in touches)), None)


def _regions(loop: For, buffer: Buffer) -> list[loops.Region]:
    calls = (statement for statement in walk(loop.body) if isinstance(statement, loops.Call))
    return [region for call in calls for region in regions_of(call) if region.buffer is buffer]


def _holding(loop: For, allocs: dict[loops.Alloc, int]) -> For:
    slices = {
        alloc: _slice_of(alloc.buffer, axis, bool(_regions(loop, alloc.buffer))) for alloc, axis in allocs.items()
    }
    moves = {alloc.buffer: _dropping(axis, slices[alloc]) for alloc, axis in allocs.items()}
    declarations = tuple(replace(alloc, buffer=buffer) for alloc, buffer in slices.items())
    return replace(loop, body=declarations + Rewriter(moves=moves).block(loop.body))


def _without(axis: int, sizes: Shape) -> Shape:
    return sizes[:axis] + sizes[axis + 1 :]


def _slice_of(buffer: Buffer, axis: int, passed: bool) -> Buffer:
    """A single element becomes a variable, unless a routine needs its address."""
    shape = _without(axis, buffer.shape)
    if product(shape) == 1 and not passed:
        return Buffer(buffer.name, buffer.dtype.lane, ())
    return Buffer(buffer.name, buffer.dtype, shape or (ONE,))


def _dropping(axis: int, smaller: Buffer) -> Relocation:
    return lambda position: (smaller, (_without(axis, position) or (ZERO,))[: smaller.rank])
