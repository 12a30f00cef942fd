"""Gives threads to the outermost loops whose iterations are independent, apart from accumulators."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tilec.analysis.dependence import accesses, analyse, buffers_changed, jumps_out_of
from tilec.analysis.estimates import typical
from tilec.analysis.work import work_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import (
    ONE,
    ZERO,
    Index,
    Shape,
    Symbol,
    at_most,
    constant_bound,
    counter,
    index,
    maximum,
    minimum,
    product,
)
from tilec.ir.loop_traversal import cloned, is_innermost, map_blocks, symbols_defined, walk
from tilec.ir.loops import Block, For, IndexValue, Let, Statement
from tilec.ir.memory import Buffer
from tilec.ir.nests import LoopSchedule
from tilec.loops.chunks import in_chunks
from tilec.loops.grids import in_order_of_reuse
from tilec.lower.axes import strip_mine
from tilec_runtime.targets import CACHE_LINE, MOST_LANES

_WORTH_THREADS = 100_000
_ELEMENTS_PER_TASK = 4096


def parallelize(function: loops.Function, context: Context) -> loops.Function:
    threading = _Threading(context, {source for source, _ in function.in_place})
    return replace(function, body=threading.block(function.body))


@dataclass(frozen=True)
class _Threading:
    context: Context
    aliased: set[Buffer]
    """Arguments that may be the very array that is written, and so change as a loop runs."""
    may_chunk: bool = True
    depth: int = 0
    """How many serial loops of any length are around."""

    def block(self, block: Iterable[Statement]) -> Block:
        return tuple(new for statement in block for new in self._statement(statement))

    def _statement(self, statement: Statement) -> Block:
        if isinstance(statement, For) and statement.body and not at_most(statement.trips, 1):
            work = work_of((statement,))
            if at_most(work, _WORTH_THREADS):
                if statement.is_explained:
                    self._note(statement, f"not over {statement.variable.name}: it is too little work")
                return (statement,)
            if threaded := self._loop(statement, work):
                return threaded
        # A loop that is vectorised or jammed cannot hold a parallel one.
        is_scheduled = isinstance(statement, For) and statement.schedule != LoopSchedule()
        is_long = isinstance(statement, For) and statement.trips.constant is None
        return (statement if is_scheduled else map_blocks(statement, replace(self, depth=self.depth + is_long).block),)

    def _is_chosen(self, loop: For) -> bool:
        return self.context.decide(loop.span, f"threads {loop.variable.name}", self._pays(loop))

    def _pays(self, loop: For) -> bool:
        """A row that is two loops deep is seldom long enough. Threads on a few elements would share cache lines."""
        if is_innermost(loop):
            return self.depth < 2
        stores = (s for s in walk(loop.body) if isinstance(s, loops.Store) and s.position and loop.schedule.vectors)
        along = [s.buffer.dtype.size for s in stores if s.buffer.address(s.position).slope(loop.variable) == ONE]
        return not any(at_most(loop.trips * size, 2 * CACHE_LINE) for size in along)

    def _note(self, loop: For, text: str, advice: str | None = None) -> None:
        self.context.note(loop.span, "threaded", text, advice)

    def _loop(self, loop: For, work: Index) -> Block | None:
        verdict, name = analyse(loop), loop.variable.name
        if verdict.obstacle:
            self._note(loop, f"not over {name}: {verdict.obstacle}", verdict.advice)
        elif rounding := [buffer for buffer in verdict.accumulators if buffer.dtype.is_half]:
            obstacle = f"`{rounding[0].name}` is rounded to {rounding[0].dtype} after each update"
            self._note(loop, f"not over {name}: {obstacle}", "accumulate in fp32, and cast at the end")
        elif (self.may_chunk or not verdict.accumulators) and not self._is_chosen(loop):
            self._note(loop, f"not over {name}: they would cost more than they gain")
        elif not verdict.accumulators:
            variables, counts, body = _collapse(loop, set(symbols_defined([loop])), self.aliased)
            grid = in_order_of_reuse(loops.Parallel(variables, counts, work, body, loop.span))
            self._note(loop, f"over {' x '.join(variable.name.removesuffix('_task') for variable in grid.variables)}")
            return (grid,)
        elif self.may_chunk:
            names = ", ".join(f"`{buffer.name}`" for buffer in verdict.accumulators)
            self._note(loop, f"over chunks of {name}, each with its own {names}")
            return self._chunked(loop, verdict.accumulators, work)
        return None

    def _chunked(self, loop: For, accumulators: dict[Buffer, str], work: Index) -> Block:
        within = _Threading(replace(self.context, notes=[]), self.aliased, may_chunk=False)
        count, chunks, combining = in_chunks(loop, accumulators, work)
        chunks += within.block(combining)
        # An accumulator that is large beside the work leaves one chunk. The threads then go inside the loop.
        wide = [total for total in accumulators if not at_most(product(total.shape), _WORTH_THREADS)]
        if any(total.rank > 1 or not loop.keeps_structure for total in wide):
            whole = within.block(cloned((loop,)))
            if any(isinstance(statement, loops.Parallel) for statement in walk(whole)):
                return count, loops.If(loops.less(ONE, index(count.symbol)), chunks, loop.span, whole)
        return count, *chunks


def _collapse(loop: For, inner_symbols: set[Symbol], aliased: set[Buffer]) -> tuple[tuple[Symbol, ...], Shape, Block]:
    """The grid of this loop and the independent ones nested in it, and the body for one point."""
    variables: tuple[Symbol, ...] = ()
    counts: Shape = ()
    if loop.independent_work is not None:
        body: Block = loop.body
    elif loop.step == ONE and (is_innermost(loop) or loop.schedule != LoopSchedule()):
        loop, within = strip_mine(loop, _iterations_per_task(loop))
        body = (within,)
    else:
        variables, counts, body = _collapse_inner(loop, inner_symbols, aliased)
    count = _bound(loop.trips, inner_symbols) or loop.trips
    task = counter(f"{loop.variable.name}_task", count)
    position = loop.start + loop.step * task
    body = (Let(loop.variable, IndexValue(position), loop.span), *body)
    if count != loop.trips:
        body = (loops.If(loops.less(position, loop.stop), body, loop.span),)
    return (task, *variables), (count, *counts), body


def _iterations_per_task(loop: For) -> int:
    """How many iterations make a task: whole vector steps of the loop, on the widest target."""
    if is_innermost(loop):
        return _ELEMENTS_PER_TASK
    step = max(loop.schedule.vectors * MOST_LANES, loop.schedule.jam)
    return step * max(1, _ELEMENTS_PER_TASK * 4 // (step * max(1, typical(work_of(loop.body)))))


def _collapse_inner(
    loop: For, inner_symbols: set[Symbol], aliased: set[Buffer]
) -> tuple[tuple[Symbol, ...], Shape, Block]:
    *prelude, inner = loop.body
    uncollapsed = (), (), loop.body
    if not isinstance(inner, For) or not inner.body or jumps_out_of(tuple(prelude)):
        return uncollapsed
    if not _is_repeatable(prelude, inner, aliased):
        return uncollapsed
    count, verdict = _bound(inner.trips, inner_symbols), analyse(inner)
    if count is None or verdict.obstacle or verdict.accumulators:
        return uncollapsed
    if _most_elements(inner) <= _ELEMENTS_PER_TASK:
        return uncollapsed
    variables, counts, body = _collapse(inner, inner_symbols, aliased)
    if any(size.symbols & inner_symbols for size in counts):
        return uncollapsed
    if any(isinstance(statement, loops.Check) for statement in walk(prelude)):
        # The checks are deferred even where the inner loops are empty.
        body = (loops.If(loops.less(ZERO, minimum(*counts)), body, inner.span),)
        counts = tuple(maximum(1, size) for size in counts)
    return variables, counts, (*prelude, *body)


def _is_repeatable(prelude: list[Statement], inner: For, aliased: set[Buffer]) -> bool:
    """Whether each task can run these for itself: scalar code that writes its own, and reads nothing changing."""
    if any(isinstance(s, loops.Call | For | loops.Forever) for s in walk(prelude)):
        return False
    own = {s.buffer for s in prelude if isinstance(s, loops.Alloc) and not s.buffer.rank}
    changing = aliased | buffers_changed(inner)
    touched = [access for statement in prelude for access in accesses(statement) if access.buffer not in own]
    declares_tensor = any(isinstance(statement, loops.Alloc) and statement.buffer.rank for statement in prelude)
    return not declares_tensor and all(access.mode == "read" and access.buffer not in changing for access in touched)


def _most_elements(loop: For) -> float:
    inner = [_most_elements(s) for s in loop.body if isinstance(s, For)]
    others = walk(s for s in loop.body if not isinstance(s, For))
    opaque = any(isinstance(s, For | loops.Call | loops.Forever) for s in others)
    return math.inf if opaque else (constant_bound(loop.trips) or math.inf) * max(inner, default=1)


def _bound(count: Index, inner_symbols: set[Symbol]) -> Index | None:
    """A count that is the same for all tasks, and at least as large but not by much."""
    first_tile = count.substitute({s: s.lower for s in count.symbols & inner_symbols if s.lower is not None})
    if first_tile.symbols.isdisjoint(inner_symbols) and at_most(count, first_tile):
        return first_tile
    return index(most) if (most := constant_bound(count)) else None
