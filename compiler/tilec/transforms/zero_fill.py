"""Zeroes what a kernel could otherwise see of old memory. A tensor that is provably written first costs nothing.

y = tensor([n])              y = tensor([n])
y[:4] = x[:4]         ->     y[4:] = 0
return y                     y[:4] = x[:4]; return y
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.initialisation import Box, unwritten, whole
from tilec.context import Context
from tilec.diagnostics import Span
from tilec.ir import tile
from tilec.ir.attributes import ArrangeAttrs, ConstantAttrs
from tilec.ir.index import Index, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Statement, Tiles, Value
from tilec.ops.primitives import CONSTANT, REARRANGE


def zero_fill(function: tile.Function, context: Context) -> tile.Function:
    if not (exposed := unwritten(function)):
        return function

    def fills(buffer: Buffer, span: Span) -> Iterator[Statement]:
        if boxes := exposed.get(buffer):
            text = f"{'' if boxes == [whole(buffer)] else 'part of '}`{buffer.name or 'this tensor'}` is zeroed first"
            context.note(span, "stored", f"{text}, as it may be read before it is written", "write all of it first")
        for box in boxes or ():
            yield from _zeros(buffer, box, span)

    def filled(block: Block) -> Block:
        statements: list[Statement] = []
        for statement in block:
            statements.append(tile.map_blocks(statement, filled))
            statements += fills(statement.buffer, statement.span) if isinstance(statement, tile.Alloc) else ()
        return tuple(statements)

    results = function.signature.results
    opening = (each for result in results if result.made_at for each in fills(result.buffer, result.made_at))
    return replace(function, body=(*opening, *filled(function.body)))


def _zeros(buffer: Buffer, box: Box, span: Span) -> Block:
    def clamped(position: Index, size: Index) -> Index:
        return maximum(0, minimum(position, size))

    starts = tuple(map(clamped, (axis.start for axis in box), buffer.shape))
    stops = map(clamped, (axis.stop for axis in box), buffer.shape)
    extents = tuple(maximum(0, stop - start) for start, stop in zip(starts, stops, strict=True))
    number = ConstantAttrs(buffer.dtype.compute.numpy.type(0).item())
    zero = Value(CONSTANT, (), number, buffer.dtype.compute, (), (), span, Tiles())
    spread = Value(REARRANGE, (zero,), ArrangeAttrs(()), zero.dtype, buffer.shape, extents, span, Tiles())
    return zero, spread, tile.Write(Window.at(buffer, starts), spread, extents, span, Tiles())
