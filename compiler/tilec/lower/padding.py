"""Takes the tests for padding out of a vectorised loop, where they are the same in every iteration.

    for c in range(C):                          p = &x[h - 1, 0] if 0 <= h - 1 else a row of zeros
        v = 0                           ->      for c in range(C):
        if 0 <= h - 1: v = x[h - 1, c]              v = p[c]

So the border of an image runs the same code as its interior, and windows that overlap can share their loads.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from tilec.analysis.dependence import buffers_changed
from tilec.ir import loops
from tilec.ir.dtypes import DType, Number
from tilec.ir.index import ONE, ZERO, Index, Shape, at_most, counter, index, minimum
from tilec.ir.loop_traversal import buffers_declared, map_blocks, symbols_defined
from tilec.ir.loops import Block, Const, For, Load, Statement, Store
from tilec.ir.memory import Buffer, Window
from tilec.ir.nests import LoopSchedule


class _PaddedLoad(NamedTuple):
    """Sets the variable to the element if no margin is negative. It holds the filler already."""

    variable: Buffer
    element: Load
    margins: Shape
    filler: Number


def with_padding_redirected(body: Block) -> Block:
    redirector = _Redirector()
    redirected = redirector.block(body)
    return (*redirector.fills, *redirected)


class _Redirector:
    def __init__(self) -> None:
        self.fills: list[Statement] = []
        self._rows: dict[tuple[DType, Index, str], Buffer] = {}

    def block(self, block: Block) -> Block:
        return tuple(new for statement in block for new in self._statement(statement))

    def _statement(self, loop: Statement) -> Block:
        if not (isinstance(loop, For) and loop.schedule.vectors) or any(b.rank for b in buffers_declared(loop.body)):
            return (map_blocks(loop, self.block),)
        varying, aliases, body = set(symbols_defined([loop])), dict[object, loops.Alias](), list[Statement]()
        for statement in loop.body:
            padded = _padded_load(statement, body)
            axis = padded and _axis_of_lanes(padded.element, loop)
            if not padded or axis is None or any(margin.symbols & varying for margin in padded.margins):
                body.append(statement)
                continue
            source, position = padded.element.buffer, padded.element.position
            corner = tuple(ZERO if k == axis else at for k, at in enumerate(position))
            if any(at.symbols & varying for at in corner) or source in buffers_changed(loop):
                body.append(statement)
                continue
            if (key := (source, corner, padded.margins, repr(padded.filler))) not in aliases:
                row = self._row_of(padded.filler, source.dtype, source.shape[axis], loop)
                alias = Buffer(f"{source.name}_or_padding", source.dtype, row.shape, "parameter")
                choice = minimum(0, *padded.margins)
                aliases[key] = loops.Alias(alias, choice, Window.at(source, corner), Window.at(row), loop.span)
            body.append(Store(padded.variable, (), Load(aliases[key].buffer, (position[axis],)), statement.span))
        return (*aliases.values(), replace(loop, body=tuple(body)))

    def _row_of(self, filler: Number, dtype: DType, size: Index, loop: For) -> Buffer:
        if (key := (dtype, size, repr(filler))) not in self._rows:
            row, at = self._rows.setdefault(key, Buffer("padding", dtype, (size,))), counter("element", size)
            store = Store(row, (index(at),), Const(filler, dtype.lane), loop.span)
            filling = For(at, ZERO, size, ONE, (store,), loop.span, LoopSchedule(vectors=1), may_prefetch=False)
            self.fills += [loops.Alloc(row, loop.span), filling]
        return self._rows[key]


def _padded_load(branch: Statement, earlier: Block | list[Statement]) -> _PaddedLoad | None:
    """What a guard does, if it only loads an element, under any further guards that have the same filler."""
    if not isinstance(branch, loops.If) or branch.margin is None or branch.otherwise:
        return None
    match branch.body:
        case (loops.If() as guard,):
            inner = _padded_load(guard, earlier)
            return inner and inner._replace(margins=(branch.margin, *inner.margins))
        case (Store(variable, (), Load(source) as element, combine=None),) if source.rank:
            margins, inner = Shape(), None
        case (loops.Alloc(own), Store(), guard, Store(variable, (), Load(read), combine=None)) if read is own:
            if not (inner := _padded_load(guard, branch.body[:2])) or inner.variable is not own:
                return None
            element, margins = inner.element, inner.margins
        case _:
            return None
    last = next((s for s in reversed(earlier) if variable in buffers_changed(s)), None)
    if not (isinstance(last, Store) and isinstance(last.value, Const) and not last.combine):
        return None
    filler, dtype = last.value.number, element.buffer.dtype
    is_exact = dtype.lane is dtype or filler == 0 or (dtype.kind == "float" and math.isinf(filler))
    is_alike = inner is None or repr(inner.filler) == repr(filler)
    return _PaddedLoad(variable, element, (branch.margin, *margins), filler) if is_exact and is_alike else None


def _axis_of_lanes(element: Load, loop: For) -> int | None:
    """The contiguous axis of the tensor, if the loop's variable is the position on it."""
    buffer, at = element.buffer, index(loop.variable)
    axes = (k for k, size in enumerate(buffer.shape) if element.position[k] == at and at_most(0, loop.start))
    return next((k for k in axes if buffer.strides[k] == ONE and buffer.shape[k].at_launch), None)
