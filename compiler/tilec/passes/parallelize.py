"""Gives threads to the outermost loops whose iterations are independent, apart from accumulators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.ir import loops
from tilec.ir.index import (
    ONE,
    ZERO,
    Compound,
    Index,
    Shape,
    Symbol,
    at_most,
    counter,
    maximum,
    minimum,
)
from tilec.ir.loop_walks import is_innermost, map_blocks, symbols_defined, walk
from tilec.ir.loops import Block, For, IndexValue, Let, Statement
from tilec.ir.memory import Buffer
from tilec.passes.chunks import in_chunks
from tilec.passes.context import Context
from tilec.passes.dependence import accesses, analyse, jumps_out_of
from tilec.passes.tiling import strip_mine
from tilec.passes.work import work_of

_WORTH_THREADS = 100_000
_ELEMENTS_PER_TASK = 4096


def parallelize(function: loops.Function, context: Context) -> loops.Function:
    # An argument that may be the very array that is written changes as the loop runs.
    return replace(function, body=_threaded(function.body, context, {source for source, _ in function.in_place}))


def _threaded(block: Block, context: Context, aliased: set[Buffer]) -> Block:
    return tuple(new for statement in block for new in _thread(statement, context, aliased))


def _thread(statement: Statement, context: Context, aliased: set[Buffer]) -> Iterator[Statement]:
    if isinstance(statement, For) and statement.body and not at_most(statement.trips, 1):
        work = work_of((statement,))
        if at_most(work, _WORTH_THREADS):
            if statement.origin == "author":
                context.note(statement.span, "threaded", f"not over {statement.variable.name}: it is too little work")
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
            chunked = tuple(in_chunks(statement, verdict.accumulators, work))
            yield from (
                new
                for s in chunked
                for new in (_thread(s, Context(context.target), aliased) if isinstance(s, For) else [s])
            )
            return
        else:
            yield from _as_grid(statement, work, context, aliased)
            return
    yield map_blocks(statement, lambda inner: _threaded(inner, context, aliased))


def _as_grid(loop: For, work: Index, context: Context, aliased: set[Buffer]) -> Iterator[Statement]:
    variables, counts, body = _collapse(loop, set(symbols_defined([loop])), aliased)
    names = " x ".join(variable.name.removesuffix("_task") for variable in variables)
    context.note(loop.span, "threaded", f"over {names}")
    yield loops.Parallel(variables, counts, work, body, loop.span)


def _collapse(loop: For, inner_symbols: set[Symbol], aliased: set[Buffer]) -> tuple[tuple[Symbol, ...], Shape, Block]:
    """The grid of this loop and the independent ones nested in it, and the body for one point."""
    variables, counts, body = _collapse_inner(loop, inner_symbols, aliased)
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


def _collapse_inner(
    loop: For, inner_symbols: set[Symbol], aliased: set[Buffer]
) -> tuple[tuple[Symbol, ...], Shape, Block]:
    *prelude, inner = loop.body
    uncollapsed = (), (), loop.body
    if (
        not isinstance(inner, For)
        or not inner.body
        or jumps_out_of(tuple(prelude))
        or not _is_repeatable(prelude, inner, aliased)
    ):
        return uncollapsed
    count, verdict = _bound(inner.trips, inner_symbols), analyse(inner)
    if count is None or verdict.obstacle or verdict.accumulators:
        return uncollapsed
    if is_innermost(inner) and at_most(count, _ELEMENTS_PER_TASK):
        return uncollapsed
    variables, counts, body = _collapse(inner, inner_symbols, aliased)
    if any(size.symbols & inner_symbols for size in counts):
        return uncollapsed
    if any(isinstance(statement, loops.Check) for statement in walk(prelude)):
        # The checks are owed even where the inner loops are empty.
        body = (loops.If(loops.less(ZERO, minimum(*counts)), body, inner.span),)
        counts = tuple(maximum(1, size) for size in counts)
    return variables, counts, (*prelude, *body)


def _is_repeatable(prelude: list[Statement], inner: For, aliased: set[Buffer]) -> bool:
    """Whether each task can run these for itself: scalar code that writes its own, and reads nothing changing."""
    if any(isinstance(s, loops.Call | For | loops.Forever) for s in walk(prelude)):
        return False
    own = {
        statement.buffer for statement in prelude if isinstance(statement, loops.Alloc) and not statement.buffer.rank
    }
    changing = aliased | {access.buffer for access in accesses(inner) if access.mode != "read"}
    touched = [access for statement in prelude for access in accesses(statement) if access.buffer not in own]
    declares_tensor = any(isinstance(statement, loops.Alloc) and statement.buffer.rank for statement in prelude)
    return not declares_tensor and all(access.mode == "read" and access.buffer not in changing for access in touched)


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
