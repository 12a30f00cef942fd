"""Parallel reduction: runs a loop as chunks with private accumulators, which are then combined in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.ir import loops
from tilec.ir.dtypes import INT64, identity
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, ceildiv, counter, index, maximum, minimum, product
from tilec.ir.loop_traversal import Relocation, Rewriter, walk
from tilec.ir.loops import Block, Const, For, IndexValue, Let, Load, Statement, Store
from tilec.ir.memory import Buffer, Window
from tilec.ir.nests import LoopSchedule

_WORK_PER_CHUNK = 1 << 16
_MOST_CHUNKS = 64
_ELEMENTS_IN_PARTIALS = 1 << 22
_WORK_PER_PARTIAL_ELEMENT = 24  # so that clearing and combining the partials stays a small fraction


def in_chunks(loop: For, accumulators: dict[Buffer, str], work: Index) -> tuple[Let, Block, Block]:
    """The statement that counts the chunks, those that run them, and those that combine their accumulators.

    The count depends on sizes alone, so the result does not depend on the threads.
    """
    span, name = loop.span, loop.variable.name
    elements = sum((product(buffer.shape) for buffer in accumulators), ZERO)
    most = maximum(1, minimum(_MOST_CHUNKS, index(_ELEMENTS_IN_PARTIALS) // maximum(1, elements)))
    worthwhile = work // maximum(_WORK_PER_CHUNK, elements * _WORK_PER_PARTIAL_ELEMENT)
    chunks, length = Symbol(f"{name}_chunks", 1, most), Symbol(f"{name}_per_chunk", 0)
    count = Let(chunks, IndexValue(maximum(1, minimum(most, loop.trips, worthwhile))), span)
    chunk = counter(f"{name}_chunk", index(chunks))
    start = loop.start + loop.step * minimum(loop.trips, index(length) * chunk)
    stop = minimum(loop.stop, start + loop.step * length)
    indexed = {s.buffer: s.arg_index.buffer for s in walk(loop.body) if isinstance(s, Store) and s.arg_index}
    # A chunk that has noted no position must lose every tie.
    combines = {buffer: "minimum" if buffer in indexed.values() else how for buffer, how in accumulators.items()}
    partials = [_Partial(buffer, combine, most, chunk, loop) for buffer, combine in combines.items()]
    body = Rewriter(moves={partial.total: partial.relocation for partial in partials}).block(loop.body)
    chunk_body = [
        *(statement for partial in partials for statement in partial.prologue()),
        replace(loop, start=start, stop=stop, body=body),
        *(statement for partial in partials for statement in partial.epilogue()),
    ]
    running: Block = (
        Let(length, IndexValue(ceildiv(loop.trips, chunks)), span),
        *(loops.Alloc(partial.stack, span) for partial in partials),
        loops.Parallel((chunk,), (index(chunks),), work, tuple(chunk_body), span),
    )
    by_total = {partial.total: partial for partial in partials}
    arg_indices = {total: by_total[arg_index] for total, arg_index in indexed.items() if total in by_total}
    totals = (partial for partial in partials if partial not in arg_indices.values())
    return count, running, tuple(partial.combining(index(chunks), arg_indices.get(partial.total)) for partial in totals)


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

    def prologue(self) -> Iterator[Statement]:
        span, own, later = self._span, self._own, loops.less(ZERO, self._chunk)
        if not own.rank:
            yield from loops.defined(own, self._start, span)
            return
        for stride, given, dense in zip(self._strides, self.total.strides, self.stack.strides[1:], strict=True):
            if isinstance(symbol := stride.atom, Symbol) and given != dense:
                chosen = loops.Apply("where", (later, IndexValue(dense), IndexValue(given)), INT64, INT64)
                yield Let(symbol, chosen, span)
        corner = (maximum(0, self._chunk - 1), *(ZERO for _ in own.shape))
        yield loops.Alias(own, self._chunk, Window.at(self.total), Window.at(self.stack, corner), span)
        at = tuple(index(counter("element", size)) for size in own.shape)
        yield loops.If(later, (_over(at, own.shape, Store(own, at, self._start, span)),), span)

    def epilogue(self) -> Iterator[Statement]:
        if not self._own.rank:
            yield Store(self.stack, (self._chunk,), Load(self._own), self._span)

    def combining(self, chunks: Index, arg_index: _Partial | None) -> Statement:
        """The loop that combines the chunks' accumulators into the total, in order."""
        span, count = self._span, chunks - self._skipped
        chunk = counter("chunk", count)
        at = tuple(index(counter("element", size)) for size in self.total.shape)
        partial = Load(self.stack, (index(chunk), *at))
        update = Store(self.total, at, loops.apply(self._combine, Load(self.total, at), partial), span)
        if arg_index:
            seen = loops.ArgIndex(arg_index.total, Load(arg_index.stack, partial.position))
            update = Store(self.total, at, partial, span, self._combine, arg_index=seen)
        return For(chunk, ZERO, count, ONE, (_over(at, self.total.shape, update),), span)


def _over(position: Shape, extents: Shape, statement: Statement) -> Statement:
    """Loops around the statement, given a position that is made of their variables. The innermost is SIMD."""
    for depth, (at, extent) in enumerate(reversed(list(zip(position, extents, strict=True)))):
        (variable,) = at.symbols
        schedule = LoopSchedule(vectors=int(depth == 0))
        statement = For(variable, ZERO, extent, ONE, (statement,), statement.span, schedule)
    return statement
