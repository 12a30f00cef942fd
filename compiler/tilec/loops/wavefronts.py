"""Wavefronts, for a table whose elements depend on their neighbours, so that neither of its loops is parallel.

    for i in range(m):                              for i in range(0, m, 4):
        for j in range(n):                  ->          for j in range(n):
            d[i, j] = f(d[i - 1, j], d[i, j - 1])           d[i, j] = ...; d[i + 1, j] = ...; ...

Rows that are jammed hide each other's latency. If an element needs one above and to the right, each row lags the one
before it. Otherwise the table is also cut into tiles, and those on an anti-diagonal run on threads.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.bounds import fits
from tilec.analysis.definitions import definitions
from tilec.analysis.dependence import Access, accesses, analyse, buffers_changed, jumps_out_of
from tilec.analysis.estimates import typical
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, ceildiv, counter, index, maximum, minimum
from tilec.ir.loop_traversal import (
    Rewriter,
    buffers_declared,
    cloned,
    is_innermost,
    map_blocks,
    renamed,
    symbols_defined,
    walk,
)
from tilec.ir.loops import Alloc, Block, Check, For, If, IndexValue, Let, Statement, Store
from tilec.ir.nests import LoopSchedule

_LARGEST_LAG = 2
_JAMMED_WORK = 96  # about the most in a step of the jammed rows
_TILE_ROWS, _TILE_COLUMNS = 64, 256
_WORTH_TILES = 128  # rows and columns


@dataclass(frozen=True)
class _Table:
    """A loop over `rows`, whose body has the loop over `columns` between scalar statements."""

    rows: For
    before: Block
    columns: For
    after: Block

    @staticmethod
    def of(rows: For) -> _Table | None:
        inner = [statement for statement in rows.body if isinstance(statement, For) and not _is_short(statement)]
        if len(inner) != 1 or jumps_out_of(rows.body) or jumps_out_of(inner[0].body) or not is_innermost(inner[0]):
            return None
        (columns,), place = inner, rows.body.index(inner[0])
        kinds = Alloc | Check | For | If | Let | Store
        if not all(isinstance(s, kinds) and not (isinstance(s, Alloc) and s.buffer.rank) for s in walk(rows.body)):
            return None
        bounds, own = (rows.start, rows.stop, columns.start, columns.stop), symbols_defined([rows])
        if not all(_is_scalar(loop) for loop in (rows, columns)) or any(bound.symbols & {*own} for bound in bounds):
            return None
        return _Table(rows, rows.body[:place], columns, rows.body[place + 1 :]) if all(map(fits, bounds)) else None


def _is_short(loop: For) -> bool:
    return at_most(loop.trips, 4)


def _is_scalar(loop: For) -> bool:
    is_plain = loop.step == ONE and loop.schedule == LoopSchedule() and not (loop.is_cold or loop.is_fallback)
    return is_plain and not loop.assumed_parallel and loop.independent_work is None


def with_wavefronts(function: loops.Function, context: Context) -> loops.Function:
    """Each tile starts its rows again, so no result may be in place over what that reads."""
    body = _block(function.body, context)
    tiles = (s for s in walk(body) if isinstance(s, For) and s.independent_work is not None)
    read_again = {access.buffer for loop in tiles for access in accesses(loop)}
    return replace(function, body=body, in_place=frozenset(p for p in function.in_place if p[0] not in read_again))


def _block(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _statement(statement, context))


def _statement(statement: Statement, context: Context) -> Block:
    if isinstance(statement, For) and statement.schedule != LoopSchedule():
        return (statement,)
    table = _Table.of(statement) if isinstance(statement, For) and statement.keeps_structure else None
    if table and analyse(table.rows).obstacle and analyse(table.columns).obstacle:
        lag = next((lag for lag in range(_LARGEST_LAG + 1) if _may_overlap_rows(table, lag)), None)
        if lag is not None and not _is_short(table.rows):
            return _wavefront(table, lag, context)
    return (map_blocks(statement, lambda inner: _block(inner, context)),)


def _may_overlap_rows(table: _Table, lag: int) -> bool:
    """Whether a row may start before earlier ones have ended, if it stays `lag` columns behind the last of them."""
    rows, columns, own = table.rows, table.columns, buffers_declared(table.rows.body)
    row = index(Symbol(rows.variable.name, rows.variable + ONE, rows.variable.upper))
    behind = Symbol(columns.variable.name, columns.start, columns.variable - (row - rows.variable) * lag - 1)

    def later(block: Block, column: Index | None = None) -> list[Access]:
        values = {rows.variable: row}
        for symbol in sorted(symbols_defined(rows.body), key=lambda symbol: symbol.key):
            values[symbol] = column if column and symbol is columns.variable else index(renamed(symbol, values))
        found = (access for statement in block for access in accesses(statement) if access.buffer not in own)
        return [replace(a, first=(at := tuple(x.substitute(values) for x in a.first)), last=at) for a in found]

    def earlier(block: Block) -> list[Access]:
        return [access for statement in block for access in accesses(statement) if access.buffer not in own]

    in_order = {s.buffer for s in walk(rows.body) if isinstance(s, Store) and s.arg_index}
    swapped = itertools.chain(
        itertools.product(earlier(columns.body), later(columns.body, index(behind))),
        itertools.product(earlier((columns, *table.after)), later(table.before)),
        itertools.product(earlier(table.after), later((columns,))),
    )
    return all(
        a.buffer is not b.buffer
        or (a.mode == b.mode != "write" and _commutes(a) and a.buffer not in in_order)
        or a.is_disjoint_from(b)
        for a, b in swapped
    )


def _commutes(access: Access) -> bool:
    return access.mode == "read" or not access.buffer.dtype.is_half


def _wavefront(table: _Table, lag: int, context: Context) -> Block:
    rows, columns, span = table.rows, table.columns, table.rows.span
    best = next((count for count in (4, 2) if count * cost_of(walk(columns.body)) <= _JAMMED_WORK), 1)
    factor = context.choose(span, "rows in a wavefront", {str(count): count for count in (best, 4, 2, 6, 1)})
    if factor > 1:
        context.note(span, "tiled", f"{factor} rows of {rows.variable.name} advance together, as a wavefront")
    is_large = min(typical(rows.trips), typical(columns.trips)) >= _WORTH_TILES
    if lag or not _has_independent_tiles(table) or not context.decide(span, "wavefront of tiles", is_large):
        return _jammed(table, lag, factor)
    context.note(span, "tiled", "the table is cut into tiles, and those on an anti-diagonal are independent")
    height, width = context.size(span, "rows of a tile", _TILE_ROWS), context.size(span, "columns", _TILE_COLUMNS)
    down, across = ceildiv(rows.trips, height), ceildiv(columns.trips, width)
    diagonal = counter("diagonal", down + across)
    lowest, highest = Symbol("first_tile", 0), Symbol("tile_stop", upper=down)
    tile = counter("tile", index(highest), index(lowest))
    top, left = rows.start + index(tile) * height, columns.start + (index(diagonal) - tile) * width
    lets, (first_row, row_stop) = _range("row", top, top + height, rows)
    more, (first_column, column_stop) = _range("column", left, left + width, columns)
    part = _Table(
        replace(rows, start=first_row, stop=row_stop),
        table.before,
        replace(columns, start=first_column, stop=column_stop),
        (),
    )
    work = (index(highest) - lowest) * (height * width * 4 * cost_of(walk(columns.body)))  # Scalar code is slow.
    tiles = For(
        tile, index(lowest), index(highest), ONE, (*lets, *more, *_jammed(part, 0, factor)), span, independent_work=work
    )
    body = (
        Let(lowest, IndexValue(maximum(0, diagonal - maximum(1, across) + 1)), span),
        Let(highest, IndexValue(minimum(down, index(diagonal) + 1)), span),
        tiles,
    )
    return (For(diagonal, ZERO, down + across, ONE, body, span, is_interruptible=True),)


def _has_independent_tiles(table: _Table) -> bool:
    """Whether each tile can start its rows for itself, and nothing but variables is reduced into."""
    defined, changed = definitions(table.rows.body), buffers_changed(table.rows)
    carried = buffers_declared(table.before) - defined.keys()
    reads_changed = any(access.buffer in changed for statement in table.before for access in accesses(statement))
    reduces = any(isinstance(s, Store) and s.combine and s.position for s in walk(table.columns.body))
    return not (table.after or carried or reads_changed or reduces)


def _range(name: str, start: Index, stop: Index, loop: For) -> tuple[Block, tuple[Index, Index]]:
    first, end = Symbol(f"first_{name}", loop.start), Symbol(f"{name}_stop", upper=loop.stop)
    lets = Let(first, IndexValue(start), loop.span), Let(end, IndexValue(minimum(loop.stop, stop)), loop.span)
    return lets, (index(first), index(end))


def _jammed(table: _Table, lag: int, factor: int) -> Block:
    rows, columns = table.rows, table.columns
    whole = (*table.before, columns, *table.after)
    if factor == 1:
        return (replace(rows, body=whole),)
    rest = Symbol(f"{rows.variable.name}_rest", rows.start)
    first = Symbol(rows.variable.name, rows.variable.lower, rows.variable.upper and rows.variable.upper - factor + 1)
    copies = [cloned(whole, {rows.variable: index(first) + row}) for row in range(factor)]
    place = len(table.before)
    body = (
        *(statement for copy in copies for statement in copy[:place]),
        *_skewed([copy[place] for copy in copies], lag),
        *(statement for copy in copies for statement in copy[place + 1 :]),
    )
    return (
        Let(rest, IndexValue(rows.start + rows.trips // factor * factor), rows.span),
        replace(rows, variable=first, stop=index(rest), step=index(factor), body=body),
        *cloned((replace(rows, start=index(rest), body=whole, is_explained=False),)),
    )


def _skewed(copies: list[Statement], lag: int) -> Iterator[Statement]:
    """One loop for all the rows. Those that are ahead first run alone for a few columns, and the others end so."""
    each = [loop for loop in copies if isinstance(loop, For)]
    start, stop, spread = each[0].start, each[0].stop, lag * (len(each) - 1)
    heads = [minimum(stop, start + spread - lag * row) for row in range(len(each))]
    for loop, head in zip(each[:-1], heads, strict=False) if lag else ():
        yield from cloned((replace(loop, stop=head, is_fallback=True),))
    known = each[0].variable
    column = Symbol(known.name, known.lower and known.lower + spread, known.upper)
    steps = (Rewriter({loop.variable: index(column) - lag * row}).block(loop.body) for row, loop in enumerate(each))
    yield replace(each[0], variable=column, start=start + spread, body=tuple(itertools.chain(*steps)))
    for row, (loop, head) in list(enumerate(zip(each, heads, strict=True)))[1:] if lag else ():
        yield from cloned((replace(loop, start=maximum(head, stop - lag * row), is_fallback=True),))
