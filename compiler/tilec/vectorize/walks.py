"""Runs innermost loops a vector at a time: unrolled, then singly, then under a mask for the tail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.dependence import analyse
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import identity
from tilec.ir.index import ONE, Index, Symbol, at_most, counter, index
from tilec.ir.loop_walks import is_innermost, map_blocks
from tilec.ir.loops import Apply, Block, Const, For, Load, Statement, Store, apply
from tilec.ir.memory import Buffer
from tilec.vectorize.lanes import Variation, VectorStep

_CACHE_LINE = 64
_LONGEST_INLINE_BOUND = 4


def vectorize(function: loops.Function, context: Context) -> loops.Function:
    if context.target.lanes == 1:
        return function
    return replace(function, body=_vectorized(function.body, context))


def _vectorized(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _vectorize(statement, context))


def _vectorize(statement: Statement, context: Context) -> Iterator[Statement]:
    if not isinstance(statement, For) or not is_innermost(statement):
        yield map_blocks(statement, lambda inner: _vectorized(inner, context))
        return
    name = statement.variable.name
    if refused := refusal(statement):
        if statement.origin != "blocks":  # which the author cannot change
            context.note(statement.span, "vectorised", f"not over {name}: {refused[0]}", refused[1])
        yield statement
        return
    variation = Variation(statement)
    if strided := variation.strided_buffer():
        advice = "walk the tensor along its last axis, or pass it contiguous"
        context.note(statement.span, "vectorised", f"over {name}, but `{strided.name}` is not contiguous there", advice)
    else:
        context.note(statement.span, "vectorised", f"over {name}, {context.target.lanes} lanes")
    body = tuple(_VectorLoop(statement, variation, context).statements())
    # What is hoisted out of the loop is safe only if the loop runs.
    runs = loops.less(statement.start, statement.stop)
    yield from body if at_most(statement.start + 1, statement.stop) else [loops.If(runs, body, statement.span)]


def refusal(loop: For) -> tuple[str, str] | None:
    """Why an innermost loop cannot have lanes, and what to change."""
    variation = Variation(loop)
    if loop.step != ONE:
        return "its step is not 1", "write it with slices, which can have a step"
    if not all(isinstance(s, loops.Alloc | Store | loops.Let | loops.Check | loops.Prefetch) for s in loop.body):
        return "it prints, jumps, or has a branch whose sides cannot both run", "choose with where()"
    if any(isinstance(statement, loops.Alloc) and statement.buffer.rank for statement in loop.body):
        return "it makes a tensor", "make the tensor outside the loop"
    if any(isinstance(s, Store) and variation.stride(s.buffer, s.position) is None for s in loop.body):
        return "it stores to computed positions", "scatter whole rows, if there are any"
    verdict = analyse(replace(loop, promised=False))
    if verdict.obstacle:
        return verdict.obstacle, "only +=, maximum and minimum carry across lanes"
    for store in loop.body:
        if isinstance(store, Store) and store.buffer in verdict.accumulators:
            if variation.stride(store.buffer, store.position) != 0:
                return f"its updates of `{store.buffer.name}` may overlap", "update it in separate loops"
            if store.buffer.dtype.held is not store.buffer.dtype:
                return f"`{store.buffer.name}` is rounded after each update", "accumulate in fp32"
    return None


class _VectorLoop:
    def __init__(self, loop: For, variation: Variation, context: Context) -> None:
        self._loop, self._variation, self._lanes = loop, variation, context.target.lanes
        self._varying = [statement for statement in loop.body if variation.of_statement(statement)]
        self._folds = [s for s in self._varying if isinstance(s, Store) and variation.is_reduction(s)]
        self._splats: dict[loops.Expression, Buffer] = {}
        cost = cost_of(self._varying)
        # A cheap body cannot hide the latency of an accumulator, or the loop's own overhead.
        copies = (4 if cost <= 8 else 2 if cost <= 16 else 1) if self._folds else 2 if cost <= 8 else 1
        if len(self._folds) > 2 or at_most(loop.stop - loop.start, copies * self._lanes - 1):
            copies = 1
        self._accumulators = [
            {fold: Buffer(f"{fold.buffer.name}_lanes", fold.buffer.dtype.lane, (), vector=True) for fold in self._folds}
            for _ in range(copies)
        ]

    def statements(self) -> Iterator[Statement]:
        span = self._loop.span
        steps = list(self._steps())
        yield from (statement for statement in self._loop.body if not self._variation.of_statement(statement))
        for scalar, vector in self._splats.items():
            yield from (loops.Alloc(vector, span), Store(vector, (), apply("splat", scalar, vector=True), span))
        for copy in self._accumulators:
            for fold, lanes in copy.items():
                start = Const(identity(fold.combine or "", lanes.dtype), lanes.dtype)
                yield from (loops.Alloc(lanes, span), Store(lanes, (), apply("splat", start, vector=True), span))
        yield from steps
        for fold in self._folds:
            yield replace(fold, value=self._total(fold))

    def _steps(self) -> Iterator[Statement]:
        span, name = self._loop.span, self._loop.variable.name
        start, end = self._loop.start, self._loop.stop
        # Only a loop that is not bounded by the size of memory can run long enough to need interrupting.
        endless = any(symbol.lower is None for symbol in end.symbols) or any(c >> 32 > 0 for c in end.terms.values())
        origin = self._loop.origin if endless else "vector"
        if end.size > _LONGEST_INLINE_BOUND:
            named = Symbol(f"{name}_stop", start, end)
            yield loops.Let(named, loops.IndexValue(end), span)
            end = index(named)
        for copies in dict.fromkeys([len(self._accumulators), 1]):
            width = copies * self._lanes
            if at_most(end - start, width - 1):
                continue
            stop = start + (end - start) // width * width
            if stop.constant is None and stop != end:
                rest = Symbol(f"{name}_{'tail' if copies == 1 else 'rest'}", end - width + 1, end)
                yield loops.Let(rest, loops.IndexValue(stop), span)
                stop = index(rest)
            variable = counter(name, stop, start)
            body = [s for copy in range(copies) for s in self._step(index(variable) + copy * self._lanes, copy, None)]
            yield For(variable, start, stop, index(width), tuple(body), span, origin)
            start = stop
        if start != end:
            tail = tuple(self._step(start, 0, end - start))
            yield from tail if at_most(start + 1, end) else [loops.If(loops.less(start, end), tail, span)]

    def _step(self, first: Index, copy: int, count: Index | None) -> Iterator[Statement]:
        step = VectorStep(self._variation, first, count, self._accumulators[copy], self._splats)
        for statement in self._varying:
            if isinstance(statement, loops.Prefetch):
                new_line = copy * self._lanes * statement.buffer.dtype.size % _CACHE_LINE == 0
                if not new_line:
                    continue
            yield from step.statement(statement)

    def _total(self, fold: Store) -> Apply:
        parts: list[loops.Expression] = [Load(copy[fold]) for copy in self._accumulators]
        while len(parts) > 1:
            parts = [apply(fold.combine or "", a, b, vector=True) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return apply(f"reduce_{fold.combine}", parts[0], vector=True)
