"""The order of a grid's tasks. A thread takes neighbouring ones, so what they share stays in its first-level cache."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.dependence import accesses
from tilec.ir import loops
from tilec.ir.index import Symbol
from tilec.ir.loop_traversal import indices_used, walk
from tilec.ir.loops import For, Let, Parallel


def in_order_of_reuse(grid: Parallel) -> Parallel:
    """The grid, with its last two axes swapped if a task's largest block is the same along the outer one."""
    if len(grid.variables) < 2 or any(isinstance(statement, loops.Call) for statement in walk(grid.body)):
        return grid
    *others, outer, inner = grid.variables
    moving = {outer: {outer}, inner: {inner}}
    for statement in walk(grid.body):
        if isinstance(statement, For | Let):
            defined = statement.variable if isinstance(statement, For) else statement.symbol
            for symbols in moving.values():
                symbols.update([defined] * any(at.symbols & symbols for at in indices_used(statement)))
    counters = {statement.variable for statement in walk(grid.body) if isinstance(statement, For)}
    places = [access.first for access in accesses(grid)]

    def largest_rank(axis: Symbol) -> int:
        blocks = (place for place in places if any(at.symbols & moving[axis] for at in place))
        return max((sum(bool(at.symbols & counters) for at in place) for place in blocks), default=0)

    if largest_rank(inner) <= max(1, largest_rank(outer)):
        return grid
    return replace(grid, variables=(*others, inner, outer), counts=(*grid.counts[:-2], *grid.counts[:-3:-1]))
