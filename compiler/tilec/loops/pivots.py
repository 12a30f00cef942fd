"""Index-set splitting: cuts a loop at the one iteration that may write an element which all of them read.

    for j in range(n):                          for j in range(0, k): ...
        a[i, j] -= a[i, k] * a[k, j]    ->      for j in range(k, k + 1): ...
                                                for j in range(k + 1, n): ...

The first and the last part then have independent iterations.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.bounds import fits
from tilec.analysis.dependence import accesses, analyse, jumps_out_of
from tilec.context import Context
from tilec.ir.index import ONE, ZERO, Index, at_most, maximum, minimum
from tilec.ir.loop_traversal import is_innermost, map_loops, symbols_defined
from tilec.ir.loops import Block, For
from tilec.lower.axes import part_of


def split_at_pivots(block: Block, context: Context) -> Block:
    return map_loops(block, lambda loop: _split(loop, context))


def _split(loop: For, context: Context) -> Block:
    if not (loop.keeps_structure and loop.step == ONE and is_innermost(loop)) or loop.is_cold or loop.is_fallback:
        return (loop,)
    if len(pivots := _pivots(loop)) != 1 or jumps_out_of(loop.body) or not analyse(loop).obstacle:
        return (loop,)
    (pivot,), start, stop = pivots, loop.start, loop.stop
    if not all(map(fits, (pivot, start, stop))) or at_most(loop.trips, 4):
        return (loop,)
    before, after = part_of(loop, start, minimum(stop, pivot)), part_of(loop, maximum(start, pivot + 1), stop)
    if any(part and analyse(part).obstacle for part in (before, after)):
        return (loop,)
    if not context.decide(loop.span, "split at the pivot", True):
        return (loop,)
    context.note(
        loop.span, "tiled", f"{loop.variable.name} is split at {pivot}, where it may write what it keeps reading"
    )
    single = part_of(
        replace(loop, is_fallback=True, is_explained=False), maximum(start, pivot), minimum(stop, pivot + 1)
    )
    return tuple(filter(None, (before, single, after)))


def _pivots(loop: For) -> set[Index]:
    inner, found = set(symbols_defined(loop.body)), set()
    for write in (access for access in accesses(loop) if access.mode != "read"):
        for read in (access for access in accesses(loop) if access.buffer is write.buffer):
            for moving, fixed in zip(write.first, read.first, strict=True):
                is_pair = moving.slope(loop.variable) == ONE and fixed.slope(loop.variable) == ZERO
                if is_pair and inner.isdisjoint(moving.symbols | fixed.symbols) and not write.is_disjoint_from(read):
                    found.add(fixed - moving + loop.variable)
    return found
