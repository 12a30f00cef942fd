"""Keeps long fp32 sums accurate at fp32 speed.

Lowering totals them in fp64. Here the terms are summed in fp32 over short runs, and only each run's sum is widened.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.dependence import accesses
from tilec.ir import loops
from tilec.ir.dtypes import FP32, FP64
from tilec.ir.index import ONE, ZERO, Shape, counter, index
from tilec.ir.loop_walks import buffers_declared, map_blocks, symbols_defined, walk
from tilec.ir.loops import Block, Const, For, Load, Statement, Store, change_lane
from tilec.ir.memory import Buffer

TERMS_PER_LANE = 128


def wide_sums(loop: For) -> dict[Buffer, Store]:
    """The fp64 totals of fp32 terms for which this is the innermost loop that adds several terms to one element."""
    private, found = buffers_declared(loop.body), {}
    for store, around in _stores(loop.body, ()):
        if store.buffer in private or store.buffer.role != "temporary" or not _widens(store):
            continue
        indexing = {symbol for at in store.position for symbol in at.symbols}
        alone = sum(access.buffer is store.buffer for access in accesses(loop)) == 1
        whole = indexing <= set(symbols_defined(loop.body))
        if alone and whole and all(inner.variable in indexing for inner in around):
            found[store.buffer] = store
    return found


def _stores(block: Block, around: tuple[For, ...]) -> list[tuple[Store, tuple[For, ...]]]:
    found = [(statement, around) for statement in block if isinstance(statement, Store)]
    inner_loops = (statement for statement in block if isinstance(statement, For))
    return found + [pair for loop in inner_loops for pair in _stores(loop.body, (*around, loop))]


def _widens(store: Store) -> bool:
    widening = isinstance(store.value, loops.Apply) and store.value.op == "from_f32"
    return store.combine == "add" and store.buffer.dtype is FP64 and widening


def summed_in_a_run(run: For) -> Block:
    """The loop, which must be short, with its wide sums done in fp32 and added to their totals after it."""
    sums = wide_sums(run)
    parts = {total: Buffer(f"{total.name}_part", FP32, total.shape) for total in sums}

    def narrowed(block: Block) -> Block:
        return tuple(narrow(statement) for statement in block)

    def narrow(statement: Statement) -> Statement:
        if isinstance(statement, Store) and statement.buffer in parts and isinstance(statement.value, loops.Apply):
            return replace(statement, buffer=parts[statement.buffer], value=statement.value.operands[0])
        return map_blocks(statement, narrowed)

    stops = {loop.variable: loop.stop for loop in walk(run.body) if isinstance(loop, For)}
    before: list[Statement] = []
    after: list[Statement] = []
    for total, store in sums.items():
        part, span = parts[total], store.span
        extents = tuple(next((stops[symbol] for symbol in at.symbols), ONE) for at in store.position)
        first, second = (tuple(index(counter("column", extent)) for extent in extents) for _ in range(2))
        before += [loops.Alloc(part, span), nest(first, extents, Store(part, first, Const(0.0, FP32), span))]
        after.append(nest(second, extents, Store(total, second, change_lane(Load(part, second), FP64), span, "add")))
    return (*before, narrow(run), *after)


def nest(position: Shape, extents: Shape, statement: Statement) -> Statement:
    """Loops around the statement, given a position that is made of their variables."""
    for at, extent in reversed(list(zip(position, extents, strict=True))):
        (variable,) = at.symbols
        statement = For(variable, ZERO, extent, ONE, (statement,), statement.span)
    return statement
