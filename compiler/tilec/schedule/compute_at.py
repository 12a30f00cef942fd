"""Loop fusion: decides at which loop of its consumers each nest is computed, making axes loops from the outside in.

    nest i, j: m[i] max= x[i, j]            for i:
    nest i, j: y[i, j] = x[i, j] - m[i] ->      for j: m[i] max= x[i, j]
                                                for j: y[i, j] = x[i, j] - m[i]

Nests share a loop if they touch the same tensor along it, which is then still in the cache, and no iteration needs
what another computes. A product in the routine offers blocks of rows and of columns instead of single ones.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from tilec.analysis.dependence import Iterations, accesses, buffers_changed, jumps_out_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, Symbol, index
from tilec.ir.loop_traversal import Rewriter, blocks_of, indices_used, map_blocks, walk
from tilec.ir.loops import AnyNest, Block, For, Statement
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Nest
from tilec.lower.axes import expand_accumulation, loop_over_axis
from tilec.schedule.axis_order import may_go_first
from tilec.schedule.halos import with_halos

_LOOK_BACK = 64
_LARGEST_BODY = 400


@dataclass(frozen=True)
class _Effects:
    """What a statement reads and writes. Declaring a buffer or a symbol counts as writing it."""

    symbols: frozenset[Symbol]
    reads: frozenset[Buffer | Symbol]
    writes: frozenset[Buffer | Symbol]
    checks: bool
    visible: bool  # whether it prints, exchanges, or may never end
    size: int


@lru_cache(maxsize=4096)
def _effects(statement: Statement) -> _Effects:
    """The statement's effects. Those of inner statements are cached, so a loop that has grown by one nest is cheap."""
    inside = [_effects(inner) for block in blocks_of(statement) for inner in block]
    symbols = frozenset[Symbol]().union(*(e.symbols for e in inside), *(at.symbols for at in indices_used(statement)))
    writes: set[Buffer | Symbol] = {*buffers_changed(statement)}
    if isinstance(statement, loops.Alloc | loops.Alias | loops.Let):
        writes.add(statement.symbol if isinstance(statement, loops.Let) else statement.buffer)
    visible = isinstance(statement, loops.Print | loops.Collective | loops.Forever) or any(e.visible for e in inside)
    checks = isinstance(statement, loops.Check) or any(each.checks for each in inside)
    reads = frozenset[Buffer | Symbol](symbols).union(access.buffer for access in accesses(statement))
    return _Effects(symbols, reads, frozenset(writes), checks, visible, 1 + sum(each.size for each in inside))


def _is_pinned(statement: Statement) -> bool:
    return _effects(statement).visible or bool(jumps_out_of((statement,)))


class _Followers:
    """A set of statements, which can say whether any of them depends on an earlier statement."""

    def __init__(self) -> None:
        self._reads: set[Buffer | Symbol] = set()
        self._writes: set[Buffer | Symbol] = set()
        self._only_allocate, self._check = True, False

    def add(self, statement: Statement) -> None:
        self._reads |= _effects(statement).reads
        self._writes |= _effects(statement).writes
        self._only_allocate &= isinstance(statement, loops.Alloc)
        self._check |= _effects(statement).checks and not isinstance(statement, Nest)

    def must_follow(self, earlier: Statement) -> bool:
        effects = _effects(earlier)
        # What follows a check may be safe only because that has passed.
        if effects.checks and not isinstance(earlier, Nest | For) and not self._only_allocate:
            return True
        if effects.checks and self._check and not isinstance(earlier, Nest):  # The author's first error is reported.
            return True
        is_apart = effects.writes.isdisjoint(self._reads) and effects.reads.isdisjoint(self._writes)
        return not (is_apart and effects.writes.isdisjoint(self._writes))


def fuse_nests(block: Block, context: Context) -> Block:
    """Makes the block's nests into fused loops. The only nests left are blocks of products."""
    done: list[Statement] = []
    shared: set[Statement] = set()  # the loops made here, which more nests may join
    for statement in with_halos(list(_with_accumulators(block)), context):
        if not (isinstance(statement, Nest) and _join(done, shared, statement, context)):
            done.append(statement)
    return tuple(_inside(statement, context) for statement in done)


def _with_accumulators(block: Block) -> Iterator[Statement]:
    """Expands each accumulation whose outermost axis is one that it reduces along."""
    pending = deque(block)
    while pending:
        nest = pending.popleft()
        is_reducing = isinstance(nest, Nest) and nest.accumulation and not nest.in_routine
        if isinstance(nest, Nest) and is_reducing and not (nest.axes and nest.axes[0].kind == "parallel"):
            pending.extendleft(reversed(expand_accumulation(nest)))
        else:
            yield nest


def _inside(statement: Statement, context: Context) -> Statement:
    if isinstance(statement, Nest):
        axis = next((axis for axis in statement.axes if axis.block_size and _may_leave(statement, axis)), None)
        if axis is None:
            return statement
        statement = loop_over_axis(statement, axis, axis.block_size or ONE)
    return map_blocks(statement, lambda inner: fuse_nests(inner, context))


def _may_leave(nest: AnyNest, axis: Axis) -> bool:
    return axis.kind == "parallel" or nest.accumulation is None


def _join(done: list[Statement], shared: set[Statement], nest: AnyNest | For, context: Context) -> bool:
    """Fuses the nest with an earlier one, if it can. What lies between goes before them if the nest needs it."""
    before: list[Statement] = []
    after: list[Statement] = []
    own, needed = _Followers(), _Followers()
    own.add(nest)
    for at in reversed(range(max(0, len(done) - _LOOK_BACK), len(done))):
        earlier = done[at]
        if _is_pinned(earlier):
            return False
        held_back = needed.must_follow(earlier)
        is_open = isinstance(earlier, Nest) or earlier in shared or _is_over_lines(earlier)
        merged = _merged(earlier, nest) if is_open and not held_back else None
        if merged and context.decide(nest.span, f"share {merged.variable.name}", True):
            done[at:] = before
            shared.add(merged)
            # The nest may be the first thing that two loops have in common.
            if not (_is_over_rows(merged) and _join(done, shared, merged, context)):
                done.append(merged)
            done += after
            if earlier.span.line != nest.span.line:
                text = f"shares its {merged.variable.name} loop with line {earlier.span.line}"
                context.note(nest.span, "fused", text)
            return True
        if held_back or own.must_follow(earlier):
            before.insert(0, earlier)
            needed.add(earlier)
        else:
            after.insert(0, earlier)
    return False


def _is_over_rows(loop: For) -> bool:
    return loop.step == ONE and any(isinstance(statement, Nest) for statement in loop.body)


def _is_over_lines(statement: Statement) -> bool:
    """Whether it is a loop of ours that hands blocks of lines to a routine, such as a Fourier transform's."""
    is_ours = isinstance(statement, For) and not statement.keeps_structure
    return is_ours and any(isinstance(inner, loops.Call) and inner.may_fail for inner in blocks_of(statement)[0])


def _merged(earlier: Statement, nest: AnyNest | For) -> For | None:
    a, b = _effects(earlier), _effects(nest)
    common = {buffer for buffer in a.reads & b.reads if isinstance(buffer, Buffer) and buffer.rank}
    if not common or a.size + b.size > _LARGEST_BODY:
        return None
    for first in [earlier] if isinstance(earlier, For) else _outer_loops(earlier):
        for own in _joining_loops(first, nest):
            second = replace(own, body=Rewriter({own.variable: index(first.variable)}).block(own.body))
            schedule = replace(first.schedule, tile=first.schedule.tile or second.schedule.tile)
            merged = replace(first, body=first.body + second.body, schedule=schedule)
            if common & _followed(first, merged) & _followed(second, merged) and _is_legal(first, second, merged):
                return merged
    return None


def _outer_loops(nest: Statement) -> Iterator[For]:
    assert isinstance(nest, Nest)
    for axis in nest.axes:
        if axis.block_size and axis.kind != "ordered" and _may_leave(nest, axis):
            if nest.in_routine or axis is nest.axes[0] or may_go_first(nest, nest.axes, axis):
                yield loop_over_axis(nest, axis, axis.block_size)
            if nest.in_routine:
                return


def _joining_loops(loop: For, later: AnyNest | For) -> Iterator[For]:
    if not isinstance(later, For):
        yield from (loop_over_axis(later, axis, loop.step) for axis in _joining_axes(loop, later))
    elif _is_over_rows(loop) and (later.start, later.stop) == (loop.start, loop.stop):
        yield later


def _joining_axes(loop: For, nest: AnyNest) -> Iterator[Axis]:
    """The nest's axes that are as long as the loop, and that cost little to take first."""
    as_long = (axis for axis in nest.axes if (axis.start, axis.stop) == (loop.start, loop.stop))
    axes = [axis for axis in as_long if axis.kind != "ordered" and _may_leave(nest, axis)]
    if loop.step == ONE:
        batch = [a for a in nest.axes if not (nest.in_routine and a.role)]
        is_small = not any(isinstance(statement, Nest) for statement in loop.body)
        first = (a for a in axes if a in batch)
        yield from (a for a in first if a is nest.axes[0] or (not is_small and may_go_first(nest, nest.axes, a)))
    elif _is_over_lines(loop):
        yield from (axis for axis in axes if not nest.in_routine)
    elif _suits_blocks(loop, nest):
        yield from (axis for axis in axes if not nest.in_routine or nest.groups[0] == (axis,) == nest.axes[:1])


def _suits_blocks(loop: For, nest: AnyNest) -> bool:
    """Whether the nest may join a loop over a product's blocks. One that needs whole rows would cost it its threads."""
    product = next(statement for statement in loop.body if isinstance(statement, Nest) and statement.in_routine)
    if not any(axis.start.atom is loop.variable for axis in product.groups[0]):
        return not nest.in_routine and not nest.accumulation
    if product.product and product.product.in_bands and len(product.groups[0]) == 1:
        return True
    uncut = {axis.stop for axis in product.axes if axis.block_size and axis.role != "depth"}
    follows = not nest.accumulation and uncut <= {axis.stop for axis in nest.axes}
    return not nest.in_routine and (follows or not uncut)


def _followed(part: For, loop: For) -> set[Buffer]:
    """The tensors whose accesses in `part` advance with the loop."""
    moving = {loop.variable}
    for nest in walk(part.body):
        if isinstance(nest, Nest):
            moving.update(axis.variable for axis in nest.axes if loop.variable in axis.start.symbols)
    return {access.buffer for access in accesses(part) if any(at.symbols & moving for at in access.first)}


def _is_legal(first: For, second: For, merged: For) -> bool:
    iterations, both = Iterations.of(merged), (accesses(first), accesses(second))
    for buffer in {access.buffer for access in both[0]} & {access.buffer for access in both[1]}:
        mine, theirs = ([access for access in side if access.buffer is buffer] for side in both)
        for writer, other in ((mine, theirs), (theirs, mine)):
            if not iterations.never_overlap([access for access in writer if access.mode != "read"], other):
                return False
    return True
