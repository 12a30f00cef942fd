"""Prefetches a row, or a page, ahead of the loops that stream through memory. The hardware stops at a page's end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilec.analysis.dependence import Access, accesses
from tilec.analysis.estimates import typical
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, constant_bound, index
from tilec.ir.loop_traversal import is_innermost, map_blocks, symbols_defined, walk
from tilec.ir.loops import Block, For, Prefetch, Statement
from tilec.ir.memory import Buffer
from tilec.loops.indirect_prefetch import with_indirect_prefetches

_PAGE, _TWO_LINES = 4096, 128
_WIDEST_NARROW_TILE = 256
_LONGEST_SHORT_ROW = 4096
_SHORT_LOOP_RATIO = 3
_MOST_ROWS_AT_ONCE = 4
_STREAMS_FOLLOWED = 16  # by the hardware


class _Rows(NamedTuple):
    """The loop over rows around some vectorised loops, or the last axis of a grid."""

    variable: Symbol
    step: Index
    body: Block


def prefetch(function: loops.Function, context: Context) -> loops.Function:
    if context.target.lanes == 1 or not context.decide(function.signature.span, "prefetch", True):
        return function
    # Only these outlive a tile, and so may have left the cache.
    far = {access.buffer for s in function.body for access in accesses(s) if access.buffer.is_argument}
    far |= {statement.buffer for statement in function.body if isinstance(statement, loops.Alloc | loops.Alias)}
    hinted = replace(function, body=_with_hints(function.body, None, far))
    return replace(hinted, body=with_indirect_prefetches(hinted))


def _with_hints(block: Block, rows: _Rows | None, far: set[Buffer]) -> Block:
    row_loops = [s for s in block if isinstance(s, For) and s.schedule.vectors and is_innermost(s) and s.may_prefetch]
    if rows and any(rows.variable in loop.start.symbols for loop in row_loops):  # pieces of one row, not rows
        rows = None
    # Narrow tiles usually follow each other along the rows, so what lies to the right comes before what lies below.
    wide = [loop for loop in row_loops if not at_most(loop.trips, _WIDEST_NARROW_TILE)]
    if rows and wide and (len(row_loops) > 1 or at_most(wide[0].trips, _LONGEST_SHORT_ROW)):
        stops = dict.fromkeys(loop.stop for loop in row_loops)
        pieces = [[loop for loop in row_loops if loop.stop == stop] for stop in stops]
        hints = dict(hosted for piece in pieces for hosted in _shared_between(piece, rows, far).items())
    else:
        hints = {loop: tuple(_along_the_row(rows, loop, far)) for loop in row_loops}

    def hinted(statement: Statement) -> Statement:
        if isinstance(statement, For) and statement in hints:
            return replace(statement, body=hints[statement] + statement.body)
        if isinstance(statement, For) and statement.schedule.vectors:
            earlier = (s for s in block[: block.index(statement)] if rows and isinstance(s, For))
            cached = {access.buffer for loop in earlier for access in accesses(loop)}
            return _down_the_columns(statement, statement, {rows.variable} if rows else set(), far - cached)
        around = _rows_of(statement) or (rows if isinstance(statement, loops.If) else None)
        return map_blocks(statement, lambda inner: _with_hints(inner, around, far))

    return tuple(map(hinted, block))


def _rows_of(statement: Statement) -> _Rows | None:
    if isinstance(statement, For):
        return _Rows(statement.variable, statement.step, statement.body)
    if isinstance(statement, loops.Parallel):
        inside = list(walk(statement.body))
        for at, let in enumerate(inside):
            if isinstance(let, loops.Let) and isinstance(let.value, loops.IndexValue):
                step = let.value.index.slope(statement.variables[-1])
                if step is not None and step != ZERO:
                    return _Rows(let.symbol, step, tuple(inside[at + 1 :]))
    return None


def _streams(rows: _Rows | None, loop: For, far: set[Buffer]) -> Iterator[Access]:
    """One access to each buffer that the loop reads or writes in order, and anew in each row."""
    inner_symbols = set(symbols_defined(rows.body if rows else [loop]))
    seen: set[Buffer] = set()
    for access in accesses(loop):
        address = access.buffer.address(access.first)
        in_order = address.slope(loop.variable) == ONE and address.symbols & inner_symbols == {loop.variable}
        if access.buffer in far - seen and in_order and (rows is None or rows.variable in address.symbols):
            seen.add(access.buffer)
            yield access


def _hint(access: Access, ahead: dict[Symbol, Index], host: For) -> Prefetch:
    return Prefetch(access.buffer, tuple(at.substitute(ahead) for at in access.first), access.mode != "read", host.span)


def _along_the_row(rows: _Rows | None, loop: For, far: set[Buffer]) -> Iterator[Prefetch]:
    narrow = at_most(loop.trips, _WIDEST_NARROW_TILE)
    is_a_piece = loop.start.constant is None
    is_worthwhile = rows or is_a_piece or not at_most(loop.trips, _LONGEST_SHORT_ROW)
    for access in _streams(rows, loop, far) if is_worthwhile else ():
        # Writing that far ahead would take lines from the thread that has the next rows.
        is_a_tile = narrow and not (rows and access.mode == "read" and _has_short_rows(access, rows))
        distance = (constant_bound(loop.trips) or 0) + 16 if is_a_tile else _PAGE // access.buffer.dtype.size
        ahead = {loop.variable: index(loop.variable) + distance}
        yield _hint(access, ahead, loop)


def _has_short_rows(access: Access, rows: _Rows) -> bool:
    """If so, the rows follow each other closely in memory, and make one long stream."""
    pitch = access.buffer.address(access.first).slope(rows.variable)
    return pitch is not None and at_most(0, pitch) and at_most(pitch, _WIDEST_NARROW_TILE)


def _down_the_columns(loop: For, lanes: For, around: set[Symbol], far: set[Buffer]) -> For:
    """Prefetches, in a loop that jumps from row to row inside the vectorised one, what the next vectors will need."""
    if not is_innermost(loop):
        inside = (_down_the_columns(s, lanes, around, far) if isinstance(s, For) else s for s in loop.body)
        return replace(loop, body=tuple(inside))
    hints: dict[Buffer, Prefetch] = {}
    for access in accesses(loop) if loop is not lanes and typical(loop.trips) > _MOST_ROWS_AT_ONCE else ():
        buffer, address = access.buffer, access.buffer.address(access.first)
        jumps = abs(typical(address.slope(loop.variable) or ZERO)) * buffer.dtype.size > _TWO_LINES
        is_known = address.symbols.isdisjoint(symbols_defined(loop.body))
        is_a_tile = min(typical(loop.trips), typical(lanes.trips)) > _STREAMS_FOLLOWED
        is_new = around <= address.symbols or (is_a_tile and around <= lanes.start.symbols)
        if buffer in far and jumps and is_known and is_new and address.slope(lanes.variable) == ONE:
            distance = max(_TWO_LINES // buffer.dtype.size, 16 * lanes.schedule.vectors)
            ahead = {lanes.variable: index(lanes.variable) + distance}
            hints[buffer] = _hint(access, ahead, loop)
    return replace(loop, body=(*hints.values(), *loop.body))


def _shared_between(row_loops: list[For], rows: _Rows, far: set[Buffer]) -> dict[For, tuple[Prefetch, ...]]:
    """The prefetches for a row's loops. To keep memory busy, the first long one gets reads, and the last writes."""
    longest = max(cost_of(loop.body) for loop in row_loops)
    hosts = [loop for loop in row_loops if cost_of(loop.body) * _SHORT_LOOP_RATIO >= longest]
    hints: dict[For, tuple[Prefetch, ...]] = dict.fromkeys(hosts, ())
    for host, for_writing in (hosts[0], False), (hosts[-1], True):
        hints[host] += tuple(h for h in _rows_ahead(rows, row_loops, host, far) if h.for_writing == for_writing)
    return hints


def _rows_ahead(rows: _Rows, row_loops: list[For], host: For, far: set[Buffer]) -> Iterator[Prefetch]:
    """For each buffer, the row that will be touched first after the host: this one, or the next."""
    seen: set[Buffer] = set()
    for order, loop in enumerate(row_loops):
        for access in _streams(rows, loop, far - seen):
            seen.add(access.buffer)
            row = index(rows.variable) + (rows.step if order <= row_loops.index(host) else 0)
            jammed = rows.step.constant or 1
            for k in range(jammed if jammed <= _MOST_ROWS_AT_ONCE else 1):
                there = {loop.variable: index(host.variable), rows.variable: row + k}
                yield _hint(access, there, host)
