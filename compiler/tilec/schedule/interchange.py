"""Loop interchange: moves independent rows outside a sequential loop, such as one over time.

    for step:                       for row:
        for row: ...        ->          for step: ...

The rows then get threads once, and each stays in the cache, or in registers, through all the steps. Rows that are
neighbours in memory go out in blocks, so that accesses stay contiguous.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.dependence import accesses, analyse, buffers_changed, jumps_out_of
from tilec.analysis.estimates import typical
from tilec.analysis.locality import streams_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, at_most
from tilec.ir.loop_traversal import is_innermost, map_blocks, symbols_defined
from tilec.ir.loops import Block, For, Statement
from tilec.ir.memory import Buffer
from tilec.lower.axes import strip_mine

_BLOCK_BYTES = 2048
_FEW_STEPS = 2
_SHORT_ROWS, _ROWS_IN_FLIGHT = range(40, 256), 16


def interchange(function: loops.Function, context: Context) -> loops.Function:
    """Interchanges loops. What a step read once, each row now reads again, so no result may be in place over that."""
    read_again: set[Buffer] = set()

    def within(block: Block) -> Block:
        return tuple(_swapped(map_blocks(statement, within), read_again, context) for statement in block)

    body = within(function.body)
    return replace(function, body=body, in_place=frozenset(p for p in function.in_place if p[0] not in read_again))


def _swapped(steps: Statement, read_again: set[Buffer], context: Context) -> Statement:
    if not (isinstance(steps, For) and steps.body and isinstance(rows := steps.body[-1], For)):
        return steps
    prelude = steps.body[:-1]
    others = (statement for statement in prelude if not isinstance(statement, loops.Let))
    is_scalar = all(isinstance(s, loops.Alloc | loops.Store) and not s.buffer.rank for s in others)
    own = {steps.variable, *symbols_defined(prelude)}
    is_rectangle = own.isdisjoint(rows.start.symbols | rows.stop.symbols) and rows.step == ONE
    may_move = is_scalar and is_rectangle and not rows.keeps_structure
    if not may_move or at_most(steps.trips, _FEW_STEPS) or jumps_out_of(steps.body):
        return steps
    if not analyse(steps).obstacle or _carries_along(rows, prelude):
        return steps
    swapped = replace(rows, body=(replace(steps, body=prelude + rows.body),))
    verdict = analyse(swapped)
    if verdict.obstacle or verdict.accumulators or not context.decide(steps.span, "rows outside time", True):
        return steps
    streams = streams_of(rows.body, [rows.variable])
    neighbours = [stream.element_bytes for stream in streams if stream.strides[rows.variable] == stream.element_bytes]
    size = _BLOCK_BYTES // max(neighbours, default=1)
    if is_innermost(rows) and 2 * len(neighbours) > len(streams) and typical(rows.trips) > size // 8:
        if at_most(rows.trips, size):
            return steps
        blocks, within = strip_mine(rows, context.size(rows.span, "rows of a block", size))
        swapped = replace(blocks, body=(replace(steps, body=(*prelude, within)),))
    elif any(isinstance(row, For) and typical(row.trips) in _SHORT_ROWS and is_innermost(row) for row in rows.body):
        # A step would load what the last has only just stored, and wait. Other rows give the stores time to land.
        blocks, within = strip_mine(rows, context.size(rows.span, "rows of a block", _ROWS_IN_FLIGHT))
        swapped = replace(blocks, body=(replace(steps, body=(*prelude, within)),))
    read_again.update(access.buffer for statement in prelude for access in accesses(statement))
    text = f"{rows.variable.name} goes outside {steps.variable.name}, as it is independent"
    context.note(steps.span, "ordered", text)
    return swapped


def _carries_along(rows: For, prelude: Block) -> bool:
    """Whether the rows hand a variable on, as a scan does. Each would get one of its own."""
    variables = {statement.buffer for statement in prelude if isinstance(statement, loops.Alloc)}
    return not variables.isdisjoint(buffers_changed(rows))
