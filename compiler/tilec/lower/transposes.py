"""An operand that a tile reads down its columns is first turned over in registers, into a tile of its own."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.dependence import Access, accesses
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Shape, Symbol, index
from tilec.ir.loop_walks import Relocation, Rewriter, symbols_defined
from tilec.ir.loops import Block, For, Region
from tilec.ir.memory import Buffer

SIDE = 64
_LANE_BYTES = 4


def read_down_columns(rows: For, columns: For) -> list[Access]:
    """The accesses that are contiguous along the rows, and so touch a cache line for each column."""
    addresses = {access: access.buffer.address(access.first) for access in accesses(rows)}
    return [
        access
        for access, address in addresses.items()
        if address.slope(rows.variable) == ONE and address.slope(columns.variable) not in (ZERO, ONE)
    ]


def with_operands_turned(rows: For) -> Block:
    """`rows` and the one loop in it run over at most SIDE x SIDE elements."""
    (columns,) = rows.body
    assert isinstance(columns, For)
    before: list[loops.Statement] = []
    inner, moves = set(symbols_defined([rows])), {}
    extents = rows.stop - rows.start, columns.stop - columns.start
    starts = {loop.variable: loop.start for loop in (rows, columns)}
    for access in read_down_columns(rows, columns):
        source, (down, across) = access.buffer, (_step(access.first, loop.variable) for loop in (rows, columns))
        corner = tuple(at.substitute(starts) for at in access.first)
        alone = access.mode == "read" and sum(other.buffer is source for other in accesses(rows)) == 1
        if down is None or across is None or not alone or source.dtype.size > _LANE_BYTES:
            continue
        if any(at.symbols & inner for at in (*corner, *down, *across)):
            continue
        turned = Buffer(f"{source.name}_turned", source.dtype, (index(SIDE), index(SIDE)))
        box = loops.matrix_box(down, across, extents)
        regions = Region(source, corner, box, "read"), Region(turned, (ZERO, ZERO), extents, "write")
        arguments = (*extents, regions[0], source.address(across), regions[1], index(SIDE))
        call = loops.Call(
            f"tc_transpose_{source.dtype.size}", arguments, "transpose", extents[0] * extents[1], rows.span
        )
        before += [loops.Alloc(turned, rows.span), call]
        moves[source] = _always(turned, (index(rows.variable) - rows.start, index(columns.variable) - columns.start))
    return (*before, replace(rows, body=(replace(columns, body=Rewriter(moves=moves).block(columns.body)),)))


def _step(position: Shape, variable: Symbol) -> Shape | None:
    slopes = tuple(slope for at in position if (slope := at.slope(variable)) is not None)
    return slopes if len(slopes) == len(position) else None


def _always(buffer: Buffer, position: Shape) -> Relocation:
    return lambda _: (buffer, position)
