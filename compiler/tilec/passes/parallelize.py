"""Gives threads to the outermost loops whose iterations are independent, apart from accumulators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.ir import loops
from tilec.ir.dtypes import INT64, identity
from tilec.ir.index import (
    ONE,
    ZERO,
    Compound,
    Index,
    Shape,
    Symbol,
    at_most,
    ceildiv,
    counter,
    index,
    maximum,
    minimum,
    product,
)
from tilec.ir.loop_walks import Relocation, Rewriter, blocks_of, is_innermost, map_blocks, symbols_defined, walk
from tilec.ir.loops import Block, Const, For, IndexValue, Let, Load, Statement, Store
from tilec.ir.memory import Buffer, Window
from tilec.passes.context import Context
from tilec.passes.dependence import accesses, analyse, jumps_out_of
from tilec.passes.sums import nest
from tilec.passes.tiling import strip_mine
from tilec.passes.work import work_of

_WORTH_THREADS = 100_000
_ELEMENTS_PER_TASK = 4096
_WORK_PER_CHUNK = 1 << 16
_MOST_CHUNKS = 64
_ELEMENTS_IN_PARTIALS = 1 << 22
_WORK_PER_PARTIAL_ELEMENT = 24  # so that clearing and combining the partials stays a small share


def parallelize(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=_threaded(function.body, context))


def _threaded(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _thread(statement, context))


def _thread(statement: Statement, context: Context) -> Iterator[Statement]:
    if isinstance(statement, For) and not at_most(statement.trips, 1):
        work = work_of((statement,))
        if at_most(work, _WORTH_THREADS):
            yield statement
            return
        verdict = analyse(statement)
        rounding = [buffer for buffer in verdict.accumulators if buffer.dtype.held is not buffer.dtype]
        name, span = statement.variable.name, statement.span
        if verdict.obstacle:
            context.note(span, "threaded", f"not over {name}: {verdict.obstacle}", verdict.advice)
        elif rounding:
            obstacle = f"`{rounding[0].name}` is rounded to {rounding[0].dtype} after each update"
            context.note(span, "threaded", f"not over {name}: {obstacle}", "accumulate in fp32, and cast at the end")
        elif verdict.accumulators:
            names = ", ".join(f"`{buffer.name}`" for buffer in verdict.accumulators)
            context.note(span, "threaded", f"over chunks of {name}, each with its own {names}")
            yield from _in_chunks(statement, verdict.accumulators, work, context)
            return
        else:
            yield from _as_grid(statement, work, context)
            return
    yield map_blocks(statement, lambda inner: _threaded(inner, context))


def _as_grid(loop: For, work: Index, context: Context) -> Iterator[Statement]:
    variables, counts, body = _collapse(loop, set(symbols_defined([loop])))
    names = " x ".join(variable.name.removesuffix("_task") for variable in variables)
    context.note(loop.span, "threaded", f"over {names}")
    yield loops.Parallel(variables, counts, work, body, loop.span)


def _collapse(loop: For, inner_symbols: set[Symbol]) -> tuple[tuple[Symbol, ...], Shape, Block]:
    """The grid of this loop and the independent ones nested in it, and the body for one point."""
    variables, counts, body = _collapse_inner(loop, inner_symbols)
    if is_innermost(loop) and loop.step == ONE:
        loop, within = strip_mine(loop, _ELEMENTS_PER_TASK)
        body = (within,)
    count = _bound(loop.trips, inner_symbols) or loop.trips
    task = counter(f"{loop.variable.name}_task", count)
    position = loop.start + loop.step * task
    body = (Let(loop.variable, IndexValue(position), loop.span), *body)
    if count != loop.trips:
        body = (loops.If(loops.less(position, loop.stop), body, loop.span),)
    return (task, *variables), (count, *counts), body


def _collapse_inner(loop: For, inner_symbols: set[Symbol]) -> tuple[tuple[Symbol, ...], Shape, Block]:
    *prelude, inner = loop.body
    uncollapsed = (), (), loop.body
    if not isinstance(inner, For) or jumps_out_of(tuple(prelude)) or not _is_repeatable(prelude):
        return uncollapsed
    count, verdict = _bound(inner.trips, inner_symbols), analyse(inner)
    if count is None or verdict.obstacle or verdict.accumulators:
        return uncollapsed
    if is_innermost(inner) and at_most(count, _ELEMENTS_PER_TASK):
        return uncollapsed
    variables, counts, body = _collapse(inner, inner_symbols)
    if any(size.symbols & inner_symbols for size in counts):
        return uncollapsed
    if any(isinstance(statement, loops.Check) for statement in walk(prelude)):
        # The checks are owed even where the inner loops are empty.
        body = (loops.If(loops.less(ZERO, minimum(*counts)), body, inner.span),)
        counts = tuple(maximum(1, size) for size in counts)
    return variables, counts, (*prelude, *body)


def _is_repeatable(prelude: list[Statement]) -> bool:
    """Whether each task can run these statements again for itself: they are scalar, and write only their own."""
    own = {statement.buffer for statement in prelude if isinstance(statement, loops.Alloc)}
    written = {access.buffer for statement in prelude for access in accesses(statement) if access.mode != "read"}
    flat = not any(isinstance(s, loops.Call) or (blocks_of(s) and not isinstance(s, loops.If)) for s in walk(prelude))
    read = {access.buffer for statement in prelude for access in accesses(statement)}
    return (
        flat
        and written <= own
        and not any(buffer.rank for buffer in own)
        and not any(buffer.rank and not buffer.is_argument for buffer in read)
    )


def _bound(count: Index, inner_symbols: set[Symbol]) -> Index | None:
    """A count that is at least as large, and the same for all tasks."""
    if count.symbols.isdisjoint(inner_symbols):
        return count
    candidates, pending = [], [count]
    while pending:
        atoms = [atom for monomial in pending.pop().terms for atom in monomial if isinstance(atom, Compound)]
        arguments = [argument for atom in atoms for argument in atom.args]
        candidates += arguments
        pending += arguments
    first_tile = count.substitute({s: s.lower for s in count.symbols & inner_symbols if s.lower is not None})
    fixed = (size for size in (first_tile, *candidates) if size.symbols.isdisjoint(inner_symbols))
    return next((size for size in fixed if at_most(count, size)), None)


def _in_chunks(loop: For, accumulators: dict[Buffer, str], work: Index, context: Context) -> Iterator[Statement]:
    """The number of chunks depends on sizes alone, so the result does not depend on the threads."""
    span, name = loop.span, loop.variable.name
    elements = sum((product(buffer.shape) for buffer in accumulators), ZERO)
    most = maximum(1, minimum(_MOST_CHUNKS, index(_ELEMENTS_IN_PARTIALS) // maximum(1, elements)))
    worthwhile = work // maximum(_WORK_PER_CHUNK, elements * _WORK_PER_PARTIAL_ELEMENT)
    chunks, length = Symbol(f"{name}_chunks", 1, most), Symbol(f"{name}_per_chunk", 0)
    yield Let(chunks, IndexValue(maximum(1, minimum(most, loop.trips, worthwhile))), span)
    yield Let(length, IndexValue(ceildiv(loop.trips, chunks)), span)
    chunk = counter(f"{name}_chunk", index(chunks))
    start = loop.start + loop.step * minimum(loop.trips, index(length) * chunk)
    stop = minimum(loop.stop, start + loop.step * length)
    partials = [_Partial(buffer, combine, most, chunk, loop) for buffer, combine in accumulators.items()]
    body = Rewriter(moves={partial.total: partial.relocation for partial in partials}).block(loop.body)
    share = [
        *(statement for partial in partials for statement in partial.opening()),
        replace(loop, start=start, stop=stop, body=body),
        *(statement for partial in partials for statement in partial.closing()),
    ]
    yield from (loops.Alloc(partial.stack, span) for partial in partials)
    yield loops.Parallel((chunk,), (index(chunks),), work, tuple(share), span)
    quiet = Context(context.target)
    for partial in partials:
        yield from _thread(partial.combining(index(chunks)), quiet)


class _Partial:
    """A chunk's own copy of an accumulator. The first chunk uses a tensor itself, so one chunk costs nothing."""

    def __init__(self, total: Buffer, combine: str, most: Index, chunk: Symbol, loop: For) -> None:
        self.total, self._combine, self._chunk, self._span = total, combine, index(chunk), loop.span
        self._skipped = 1 if total.rank else 0
        self.stack = Buffer(f"{total.name}_partials", total.dtype, (most - self._skipped, *total.shape))
        self._start = Const(identity(combine, total.dtype), total.dtype.lane)
        self._strides = [
            given if given == dense else index(Symbol(f"{total.name}_own_stride{axis}"))
            for axis, (given, dense) in enumerate(zip(total.strides, self.stack.strides[1:], strict=True))
        ]
        self._own = Buffer(f"{total.name}_own", total.dtype, total.shape, given_strides=tuple(self._strides))

    @property
    def relocation(self) -> Relocation:
        return lambda position: (self._own, position)

    def opening(self) -> Iterator[Statement]:
        span, own, later = self._span, self._own, loops.less(ZERO, self._chunk)
        if not own.rank:
            yield from (loops.Alloc(own, span), Store(own, (), self._start, span))
            return
        for stride, given, dense in zip(self._strides, self.total.strides, self.stack.strides[1:], strict=True):
            if isinstance(symbol := stride.atom, Symbol) and given != dense:
                yield Let(
                    symbol, loops.Apply("where", (later, IndexValue(dense), IndexValue(given)), INT64, INT64), span
                )
        corner = (maximum(0, self._chunk - 1), *(ZERO for _ in own.shape))
        yield loops.Alias(own, self._chunk, Window.at(self.total), Window.at(self.stack, corner), span)
        at = tuple(index(counter("element", size)) for size in own.shape)
        yield loops.If(later, (nest(at, own.shape, Store(own, at, self._start, span)),), span)

    def closing(self) -> Iterator[Statement]:
        if not self._own.rank:
            yield Store(self.stack, (self._chunk,), Load(self._own), self._span)

    def combining(self, chunks: Index) -> Statement:
        """Chunk after chunk, in order."""
        span, count = self._span, chunks - self._skipped
        chunk = counter("chunk", count)
        at = tuple(index(counter("element", size)) for size in self.total.shape)
        partial = Load(self.stack, (index(chunk), *at))
        fold = Store(self.total, at, loops.apply(self._combine, Load(self.total, at), partial), span)
        return For(chunk, ZERO, count, ONE, (nest(at, self.total.shape, fold),), span, "ordered")
