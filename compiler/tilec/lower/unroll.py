"""Unrolls the loops over an axis of a few elements, so that the lanes can go to the loop around them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.dependence import accesses
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import Shape, index
from tilec.ir.loop_walks import Relocation, Rewriter, cloned, is_innermost, map_blocks, symbols_defined
from tilec.ir.loops import Alloc, Block, For, Statement
from tilec.ir.memory import Buffer

_MOST_ITERATIONS = 4
_MOST_STATEMENTS = 64


def unroll(function: loops.Function, _: Context) -> loops.Function:
    return replace(function, body=_unrolled(function.body))


def _unrolled(block: Block) -> Block:
    return tuple(_straightened(map_blocks(statement, _unrolled)) for statement in block)


def _straightened(loop: Statement) -> Statement:
    """The loop with straight-line code on variables for its body, if it can have that, and else as it is."""
    if not isinstance(loop, For) or loop.origin != "axis" or is_innermost(loop):
        return loop
    body = tuple(new for statement in loop.body for new in _iterations(statement))
    if len(body) > _MOST_STATEMENTS or not is_innermost(replace(loop, body=body)):
        return loop
    tensors = [statement for statement in body if isinstance(statement, Alloc) and statement.buffer.rank]
    cells: dict[Buffer, dict[Shape, Buffer]] = {alloc.buffer: {} for alloc in tensors}
    for access in (access for statement in body for access in accesses(statement) if access.buffer in cells):
        if any(at.symbols for at in access.first):
            return loop
        cells[access.buffer].setdefault(access.first, Buffer(access.buffer.name, access.buffer.dtype.lane, ()))
    declarations = [Alloc(cell, alloc.span) for alloc in tensors for cell in cells[alloc.buffer].values()]
    in_variables = Rewriter(moves={buffer: _into(own) for buffer, own in cells.items()})
    return replace(loop, body=(*declarations, *in_variables.block(s for s in body if s not in tensors)))


def _into(cells: dict[Shape, Buffer]) -> Relocation:
    return lambda position: (cells[position], ())


def _iterations(loop: Statement) -> Iterator[Statement]:
    plain = isinstance(loop, For) and loop.origin == "axis" and is_innermost(loop) and not symbols_defined(loop.body)
    if not (isinstance(loop, For) and plain and 0 < (count := loop.stop.constant or 0) <= _MOST_ITERATIONS):
        yield loop
        return
    for iteration in range(count):
        yield from Rewriter({loop.variable: index(iteration)}).block(cloned(loop.body))
