"""Gives nests over the same rows one row loop, so that a row is still in the cache for each of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from tilec.analysis.dependence import Iterations, accesses, jumps_out_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import Symbol, index
from tilec.ir.loop_walks import Rewriter, indices_used, is_innermost, map_blocks, walk
from tilec.ir.loops import Block, For, Statement
from tilec.ir.memory import Buffer

_LOOK_BACK = 64
_LARGEST_BODY = 400


@dataclass(frozen=True)
class _Effects:
    """Declaring a buffer or a symbol counts as writing it."""

    reads: frozenset[Buffer | Symbol]
    writes: frozenset[Buffer | Symbol]
    guards: bool  # what follows may be safe only because it has passed
    pinned: bool
    size: int


@lru_cache(maxsize=4096)
def _effects(statement: Statement) -> _Effects:
    inside = list(walk([statement]))
    reads: set[Buffer | Symbol] = {s for inner in inside for used in indices_used(inner) for s in used.symbols}
    reads |= {access.buffer for access in accesses(statement)}
    writes: set[Buffer | Symbol] = {access.buffer for access in accesses(statement) if access.mode != "read"}
    if isinstance(statement, loops.Alloc | loops.Alias | loops.Let):
        writes.add(statement.symbol if isinstance(statement, loops.Let) else statement.buffer)
    visible = any(isinstance(inner, loops.Print | loops.Collective | loops.Forever) for inner in inside)
    pinned = visible or bool(jumps_out_of((statement,)))
    return _Effects(frozenset(reads), frozenset(writes), isinstance(statement, loops.Check), pinned, len(inside))


def _must_follow(later: Statement, earlier: Statement) -> bool:
    a, b = _effects(earlier), _effects(later)
    if a.guards and not isinstance(later, loops.Alloc):
        return True
    return bool(a.writes & (b.reads | b.writes) or a.reads & b.writes)


def merge_loops(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=_merged(function.body, context))


def _merged(block: Block, context: Context) -> Block:
    done: list[Statement] = []
    for statement in block:
        if not (isinstance(statement, For) and statement.origin == "axis" and _absorb(done, statement, context)):
            done.append(statement)
    return tuple(map_blocks(statement, lambda inner: _merged(inner, context)) for statement in done)


def _absorb(done: list[Statement], loop: For, context: Context) -> bool:
    """Merges the loop into an earlier one. What lies between goes before them if the loop needs it, else after."""
    before: list[Statement] = []
    after: list[Statement] = []
    for at in reversed(range(max(0, len(done) - _LOOK_BACK), len(done))):
        earlier = done[at]
        if _effects(earlier).pinned:
            return False
        held_back = any(_must_follow(needed, earlier) for needed in before)
        if isinstance(earlier, For) and not held_back and (merged := _merge(earlier, loop)):
            done[at:] = [*before, merged, *after]
            if earlier.span.line != loop.span.line:
                context.note(loop.span, "fused", f"shares its {loop.variable.name} loop with line {earlier.span.line}")
            return True
        (before if held_back or _must_follow(loop, earlier) else after).insert(0, earlier)
    return False


def _merge(first: For, second: For) -> For | None:
    a, b = _effects(first), _effects(second)
    shared = {buffer for buffer in a.reads & b.reads if isinstance(buffer, Buffer) and buffer.rank}
    if first.origin != "axis" or first.stop != second.stop or not shared or a.size + b.size > _LARGEST_BODY:
        return None
    second = replace(second, body=Rewriter({second.variable: index(first.variable)}).block(second.body))
    if is_innermost(first) != is_innermost(second) and not _shares_rows(first, second, shared):
        return None
    merged = replace(first, body=first.body + second.body, tile=first.tile or second.tile)
    iterations = Iterations(merged)
    for buffer in (a.writes & b.reads) | (b.writes & a.reads):
        mine, theirs = ([x for x in accesses(loop) if x.buffer is buffer] for loop in (first, second))
        for writer, other in ((mine, theirs), (theirs, mine)):
            if not iterations.never_meet([access for access in writer if access.mode != "read"], other):
                return None
    return merged


def _shares_rows(first: For, second: For, shared: set[Buffer]) -> bool:
    """A loop over a vector becomes scalar code inside a row loop, which is worth it only if both index it by row."""
    rows = [
        {access.buffer for access in accesses(loop) if any(first.variable in at.symbols for at in access.first)}
        for loop in (first, second)
    ]
    return bool(shared & rows[0] & rows[1])
