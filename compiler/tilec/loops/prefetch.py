"""Fetches memory a row, or a page, ahead of the loops that stream through it. The hardware stops at each page's end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.dependence import Access, accesses
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, at_most, ceiling, index
from tilec.ir.loop_walks import is_innermost, map_blocks, symbols_defined
from tilec.ir.loops import Block, For, Prefetch, Statement
from tilec.ir.memory import Buffer

_PAGE = 4096
_WIDEST_NARROW_TILE = 256
_LONGEST_SHORT_ROW = 4096
_SHORT_WALK_RATIO = 3


def prefetch(function: loops.Function, context: Context) -> loops.Function:
    if context.target.lanes == 1:
        return function
    # Only these outlive a tile, and so may have left the cache.
    far = {access.buffer for s in function.body for access in accesses(s) if access.buffer.is_argument}
    far |= {statement.buffer for statement in function.body if isinstance(statement, loops.Alloc | loops.Alias)}
    return replace(function, body=_with_hints(function.body, None, far))


def _with_hints(block: Block, rows: For | None, far: set[Buffer]) -> Block:
    walks = [s for s in block if isinstance(s, For) and s.origin == "axis" and is_innermost(s)]
    # Narrow tiles usually follow each other along the rows, so what lies to the right comes before what lies below.
    wide = [walk for walk in walks if not at_most(walk.stop, _WIDEST_NARROW_TILE)]
    if rows and wide and (len(walks) > 1 or at_most(wide[0].stop, _LONGEST_SHORT_ROW)):
        pieces = [[walk for walk in walks if walk.stop == stop] for stop in {walk.stop for walk in walks}]
        hints = dict(hosted for piece in pieces for hosted in _shared_between(piece, rows, far).items())
    else:
        hints = {walk: tuple(_along_the_row(rows, walk, far)) for walk in walks}

    def hinted(statement: Statement) -> Statement:
        if isinstance(statement, For) and statement in hints:
            return replace(statement, body=hints[statement] + statement.body)
        around = statement if isinstance(statement, For) else None
        return map_blocks(statement, lambda inner: _with_hints(inner, around, far))

    return tuple(map(hinted, block))


def _streams(rows: For | None, walk: For, far: set[Buffer]) -> Iterator[Access]:
    """One access to each buffer that the walk reads or writes in order, and anew in each row."""
    inner_symbols = set(symbols_defined(rows.body if rows else [walk]))
    seen: set[Buffer] = set()
    for access in accesses(walk):
        address = access.buffer.address(access.first)
        in_order = address.slope(walk.variable) == ONE and address.symbols & inner_symbols == {walk.variable}
        if access.buffer in far - seen and in_order and (rows is None or rows.variable in address.symbols):
            seen.add(access.buffer)
            yield access


def _along_the_row(rows: For | None, walk: For, far: set[Buffer]) -> Iterator[Prefetch]:
    narrow = at_most(walk.stop, _WIDEST_NARROW_TILE)
    for access in _streams(rows, walk, far) if rows or not at_most(walk.stop, _LONGEST_SHORT_ROW) else ():
        distance = (ceiling(walk.stop) or 0) + 16 if narrow else _PAGE // access.buffer.dtype.size
        ahead = {walk.variable: index(walk.variable) + distance}
        yield Prefetch(
            access.buffer, tuple(at.substitute(ahead) for at in access.first), access.mode != "read", walk.span
        )


def _shared_between(walks: list[For], rows: For, far: set[Buffer]) -> dict[For, tuple[Prefetch, ...]]:
    """The hints for the walks over one piece of a row.

    To keep memory busy, the first long walk asks for what is read, and the last for what is written.
    """
    longest = max(cost_of(walk.body) for walk in walks)
    hosts = [walk for walk in walks if cost_of(walk.body) * _SHORT_WALK_RATIO >= longest]
    hints: dict[For, tuple[Prefetch, ...]] = dict.fromkeys(hosts, ())
    for host, for_writing in (hosts[0], False), (hosts[-1], True):
        hints[host] += tuple(h for h in _rows_ahead(rows, walks, host, far) if h.for_writing == for_writing)
    return hints


def _rows_ahead(rows: For, walks: list[For], host: For, far: set[Buffer]) -> Iterator[Prefetch]:
    """For each buffer, the row that will be touched first after the host: this one, or the next."""
    seen: set[Buffer] = set()
    for order, walk in enumerate(walks):
        for access in _streams(rows, walk, far - seen):
            seen.add(access.buffer)
            row = index(rows.variable) + (rows.step if order <= walks.index(host) else 0)
            position = tuple(
                at.substitute({walk.variable: index(host.variable), rows.variable: row}) for at in access.first
            )
            yield Prefetch(access.buffer, position, access.mode != "read", host.span)
