"""Prefetches the rows that an array of indices selects, some indices ahead. No hardware can guess those.

let position = ids[k]                       let position = ids[k]
total += w[position, column]        ->      let position_ahead = ids[min(k + 32, last)]
                                            prefetch w[position_ahead, column]
                                            total += w[position, column]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tilec.analysis.divergence import Divergence
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Symbol, at_most, index, maximum, minimum
from tilec.ir.loop_traversal import map_blocks, places_of, symbols_defined
from tilec.ir.loops import Block, Convert, For, Let, Load, Statement, Store, change_lane
from tilec.ir.memory import Buffer

_SHORT_ROW = 128
_SHORT_ROWS_AHEAD, _LONG_ROWS_AHEAD = 32, 16


def with_indirect_prefetches(function: loops.Function) -> Block:
    signature = function.signature
    read_only = {parameter.buffer for parameter in signature.parameters} - set(signature.written)

    def within(block: Block, lanes: Divergence | None) -> Block:
        statements: list[Statement] = []
        for at, statement in enumerate(block):
            statements.append(map_blocks(statement, partial(within, lanes=_divergence_of(statement) or lanes)))
            if lanes and isinstance(statement, Let) and statement.symbol not in lanes.symbols:
                statements += _prefetches(statement, block[at + 1 :], lanes, read_only)
        return tuple(statements)

    return within(function.body, None)


def _divergence_of(loop: Statement) -> Divergence | None:
    return Divergence(loop.variable, loop.body) if isinstance(loop, For) and loop.schedule.vectors else None


def _prefetches(let: Let, rest: Block, lanes: Divergence, read_only: set[Buffer]) -> Iterator[Statement]:
    source = let.value.operands[0] if isinstance(let.value, Convert) else let.value
    if not (isinstance(source, Load) and source.position and source.buffer in read_only):
        return
    later, chosen = set(symbols_defined(rest)), index(let.symbol)
    rows = {
        place.buffer: place
        for statement in rest
        for place in places_of(statement)
        if place.buffer.is_argument
        and place.position[-2:-1] == (chosen,)
        and lanes.stride(place.buffer, place.position) == ONE
        and all(later.isdisjoint(at.symbols) for at in place.position)
    }
    for buffer, place in rows.items():
        distance = _SHORT_ROWS_AHEAD if at_most(buffer.shape[-1], _SHORT_ROW) else _LONG_ROWS_AHEAD
        ahead = Symbol(f"{let.symbol.name}_ahead")
        yield Let(ahead, change_lane(_further(source, distance), let.value.dtype), let.span)
        row = maximum(0, minimum(index(ahead), buffer.shape[-2]))  # nothing has checked it yet
        position = (*place.position[:-2], row, place.position[-1])
        yield loops.Prefetch(buffer, position, isinstance(place, Store), let.span)


def _further(load: Load, distance: int) -> Load:
    """The load `distance` elements further on, clamped. In dense memory the last axis runs on into the next row."""
    buffer, (*outer, last) = load.buffer, load.position
    if buffer.strides == replace(buffer, given_strides=None).strides:
        address = minimum(buffer.address(load.position) + distance, buffer.size - 1)
        return Load(buffer, (*(ZERO for _ in outer), address))
    return Load(buffer, (*outer, minimum(last + distance, buffer.shape[-1] - 1)))
