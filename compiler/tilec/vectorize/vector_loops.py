"""Lowers each vectorised loop to a main loop of several vectors, a loop of single vectors, and a masked tail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import Index, Symbol, at_most, counter, index, minimum
from tilec.ir.loop_traversal import blocks_of, cloned, map_blocks, walk
from tilec.ir.loops import Block, For, Statement, Store, apply
from tilec.ir.memory import Buffer
from tilec.ir.nests import LoopSchedule
from tilec.lower.lockstep import Lockstep, in_lockstep, is_one_step
from tilec.vectorize.bodies import VectorBody
from tilec.vectorize.epilogues import vectorized_epilogue
from tilec.vectorize.reductions import LaneAccumulators, expand_arg_index

_LONGEST_INLINE_BOUND = 4
_MOST_UNDER_A_MASK = 4
_MANY_LOOPS = 48  # beyond which a kernel takes seconds to build


def vectorize(function: loops.Function, context: Context) -> loops.Function:
    count = sum(isinstance(statement, For) and bool(statement.schedule.vectors) for statement in walk(function.body))
    return replace(function, body=_vectorized(function.body, context.target.lanes, is_large=count > _MANY_LOOPS))


def without_lanes(block: Block) -> Block:
    """Makes a block ready for C without vectorising any loop."""
    return _vectorized(block, 1, is_large=False)


def _vectorized(block: Block, lanes: int, *, is_large: bool) -> Block:
    return tuple(new for statement in block for new in _vectorize(statement, lanes, is_large=is_large))


def _vectorize(statement: Statement, lanes: int, *, is_large: bool) -> Block:
    if isinstance(statement, Store) and statement.arg_index:
        return expand_arg_index(statement)
    if isinstance(statement, loops.Call) and statement.epilogue and not statement.epilogue.count:
        epilogue = vectorized_epilogue(statement.epilogue, lanes)
        return (replace(statement, arguments=(*statement.arguments[:-1], epilogue)),)
    has_lanes = isinstance(statement, For) and statement.schedule.vectors and lanes > 1
    if not (isinstance(statement, For) and has_lanes and isinstance(lockstep := in_lockstep(statement), Lockstep)):
        return (map_blocks(statement, lambda inner: _vectorized(inner, lanes, is_large=is_large)),)
    body = tuple(_VectorLoop(lockstep, statement.schedule.vectors, lanes, is_large).statements())
    if lockstep.tests:
        serial = _vectorized(cloned((replace(statement, schedule=LoopSchedule()),)), lanes, is_large=is_large)
        body = (loops.If(reduce(partial(apply, "and"), lockstep.tests), body, statement.span, serial),)
    # What is hoisted out of the loop is safe only if the loop runs.
    runs = loops.less(statement.start, statement.stop)
    return body if at_most(statement.start + 1, statement.stop) else (loops.If(runs, body, statement.span),)


class _VectorLoop:
    def __init__(self, lockstep: Lockstep, vectors: int, lanes: int, in_large_kernel: bool) -> None:
        loop, divergence = lockstep.loop, lockstep.divergence
        self._loop, self._divergence, self._lanes = loop, divergence, lanes
        self._is_one_step = vectors > 1 and is_one_step(loop, vectors, lanes)
        is_short = not self._is_one_step and at_most(loop.stop - loop.start, vectors * lanes - 1)
        self._vectors = 1 if is_short else vectors
        self._is_straight = not any(map(blocks_of, loop.body))
        self._is_cheap_to_copy = self._is_straight and not in_large_kernel
        self._has_transposes = any(
            isinstance(statement, loops.Transpose) for statement in walk(loop.body)
        )  # slow under a mask
        stores = [statement.buffer for statement in loop.body if isinstance(statement, Store)]
        has_order = any(stores.count(buffer) > 1 for buffer in divergence.private - divergence.buffers)
        self._hoists = self._is_straight and not has_order
        self._before = [s for s in loop.body if self._hoists and not divergence.of_statement(s)]
        self._body = tuple(statement for statement in loop.body if statement not in self._before)
        all_stores = [statement for statement in walk(self._body) if isinstance(statement, Store)]
        self._totals = LaneAccumulators(all_stores, divergence, self._vectors)
        # These are made before the loop, as C cannot know that its stores leave their memory alone.
        self._splats: dict[loops.Expression, Buffer] | None = {} if self._hoists else None

    def statements(self) -> Iterator[Statement]:
        steps, span = list(self._steps()), self._loop.span
        yield from self._before
        for scalar, vector in (self._splats or {}).items():
            yield from (loops.Alloc(vector, span), Store(vector, (), apply("splat", scalar, vector=True), span))
        yield from (*self._totals.prologue(), *steps, *self._totals.epilogue())

    def _steps(self) -> Iterator[Statement]:
        loop, lanes, plain = self._loop, self._lanes, replace(self._loop, schedule=LoopSchedule())
        span, name, start, end = loop.span, loop.variable.name, loop.start, loop.stop
        if self._is_one_step:
            firsts = range(0, (end - start).constant or 0, lanes)
            yield from self._step([start + first for first in firsts], end - start - firsts[-1])
            return
        if end.size > _LONGEST_INLINE_BOUND:
            named = Symbol(f"{name}_stop", start, end)
            yield loops.Let(named, loops.IndexValue(end), span)
            end = index(named)
        # A long body is written out only twice: the masked one then takes all that the widest steps leave.
        narrower = 2 if self._vectors > _MOST_UNDER_A_MASK else self._vectors
        narrower = 1 if self._is_cheap_to_copy or self._has_transposes else narrower
        widths = dict.fromkeys([] if loop.is_cold and not self._has_transposes else [self._vectors, narrower])
        for vectors in widths:
            width = vectors * lanes
            if at_most(end - start, width - 1):
                continue
            stop = start + (end - start) // width * width
            if stop.constant is None and stop != end:
                rest = Symbol(f"{name}_{'tail' if vectors == 1 else 'rest'}", end - width + 1, end)
                yield loops.Let(rest, loops.IndexValue(stop), span)
                stop = index(rest)
            variable = counter(name, stop, start)
            body = self._step([index(variable) + k * lanes for k in range(vectors)], None)
            yield replace(plain, variable=variable, start=start, stop=stop, step=index(width), body=body)
            start = stop
        if start == end:
            return
        if 1 in widths or at_most(end - start, lanes):
            tail = self._step([start], end - start)
            yield from tail if at_most(start + 1, end) else [loops.If(loops.less(start, end), tail, span)]
        else:
            variable = counter(name, end, start)
            body = self._step([index(variable)], minimum(lanes, end - variable))
            yield replace(plain, variable=variable, start=start, stop=end, step=index(lanes), body=body)

    def _step(self, firsts: list[Index], count: Index | None) -> Block:
        step = VectorBody(self._divergence, firsts, count, self._lanes, self._totals, self._splats)
        return step.block(self._body, interleaved=not self._hoists)
