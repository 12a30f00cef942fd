"""Runs four rows side by side where each is folded into the same vector, as in a sum down the columns.

The vector is then loaded and stored once for all four, and any reductions along the rows overlap.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from tilec.analysis.dependence import accesses, analyse
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, Symbol, at_most, counter, index
from tilec.ir.loop_walks import Rewriter, cloned, map_blocks, symbols_defined, walk
from tilec.ir.loops import Alloc, Block, For, Prefetch, Statement, Store
from tilec.ir.memory import Buffer

_ROWS = 4
_COSTLIEST_ROW = 32  # beyond this the arithmetic hides the loads and stores, and more code only takes longer to build


def jam(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=_jammed(function.body, context))


def _jammed(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _jam(statement, context))


def _jam(rows: Statement, context: Context) -> Iterator[Statement]:
    if not (isinstance(rows, For) and _are_alike(rows) and (totals := _shared_totals(rows))):
        yield map_blocks(rows, lambda inner: _jammed(inner, context))
        return
    name, span = rows.variable.name, rows.span
    context.note(span, "tiled", f"{_ROWS} of {name} at a time, which share their updates of `{totals[0].name}`")
    rest = Symbol(f"{name}_rest", rows.start, rows.stop)
    whole = rows.start + (rows.stop - rows.start) // _ROWS * _ROWS
    first, single = counter(name, index(rest), rows.start), counter(name, rows.stop, index(rest))
    copies = [Rewriter({rows.variable: index(first) + k}).block(cloned(rows.body)) for k in range(_ROWS)]
    both = (
        loops.Let(rest, loops.IndexValue(whole), span),
        replace(rows, variable=first, stop=index(rest), step=index(_ROWS), body=tuple(_zipped(copies, first))),
        replace(
            rows, variable=single, start=index(rest), body=Rewriter({rows.variable: index(single)}).block(rows.body)
        ),
    )
    runs = at_most(rows.start, rows.stop)
    yield from both if runs else [loops.If(loops.less(rows.start, rows.stop), both, span)]


def _are_alike(rows: For) -> bool:
    """Whether all rows take the same few steps: scalar code around walks of the same lengths."""
    if rows.step != ONE or at_most(rows.trips, _ROWS - 1) or not any(isinstance(s, For) for s in rows.body):
        return False
    inside = list(walk(rows.body))
    if not all(isinstance(s, Alloc | Store | Prefetch | For) for s in inside) or cost_of(inside) > _COSTLIEST_ROW:
        return False
    bounds = [bound for s in inside if isinstance(s, For) for bound in (s.start, s.stop, s.step)]
    stores_rows = any(isinstance(s, Alloc) and s.buffer.rank for s in inside)
    return not stores_rows and not any(rows.variable in bound.symbols for bound in bounds)


def _shared_totals(rows: For) -> list[Buffer]:
    verdict, columns = analyse(replace(rows, promised=False)), set(symbols_defined(rows.body))
    if verdict.obstacle or any(total.dtype.held is not total.dtype for total in verdict.accumulators):
        return []
    totals = []
    for access in accesses(rows):
        symbols = {symbol for at in access.first for symbol in at.symbols}
        if access.buffer in verdict.accumulators and symbols & columns and rows.variable not in symbols:
            totals.append(access.buffer)
    return totals


def _zipped(copies: Sequence[Block], row: Symbol) -> Iterator[Statement]:
    for same in zip(*copies, strict=True):
        first = same[0]
        if isinstance(first, For):
            yield replace(first, body=tuple(_zipped([loop.body for loop in same if isinstance(loop, For)], row)))
        elif isinstance(first, Prefetch):  # the next row is now among these
            yield from Rewriter({row: index(row) + _ROWS - 1}).block(same)
        elif isinstance(first, Store) and first.combine and len({_place(store) for store in same}) == 1:
            terms = [store.value for store in same if isinstance(store, Store)]
            yield replace(first, value=reduce(partial(loops.folded, first.combine), terms))
        else:
            yield from same


def _place(statement: Statement) -> object:
    return (statement.buffer, statement.position) if isinstance(statement, Store) else None
