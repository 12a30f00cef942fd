"""Whether a product goes to the runtime's routine, and in what blocks. Their sizes never depend on the threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.dependence import accesses
from tilec.context import Context
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.index import Index, Symbol, at_most, ceildiv, index, maximum, minimum
from tilec.ir.loop_walks import buffers_declared, indices_used, symbols_defined
from tilec.ir.loops import AnyNest, Statement
from tilec.lower.routines import factors_of
from tilec_runtime.routines import PANEL

_TALLEST_BLOCK = 512
_SHORTEST_BLOCK = 96
_WIDEST_BLOCK = 4 * PANEL
_FEW_ROWS = 4
_TASKS_WANTED = 8
_MANY_REGISTERS = 32
_SMALL, _THIN = 32, 16
_SHORT = 128
_DEEPEST_STRETCH = 1024


def suits_the_routine(nest: AnyNest, context: Context) -> bool:
    """A call, and the packing, cost more than a small product does. As loops it can have lanes on any axis."""
    assert nest.product is not None
    rows, columns, depth = (axis.size for axis in nest.axes[-3:])
    is_small = all(at_most(size, _SMALL) for size in (rows, columns, depth))
    is_thin = at_most(depth, _THIN) and (at_most(rows, _FEW_ROWS) or at_most(columns, _THIN))
    is_worthwhile = context.target.lanes == 1 or not (is_small or is_thin)
    return nest.product.cube is not None or context.pays(is_worthwhile)


def _is_shallow(nest: AnyNest) -> bool:
    """Whether its result costs more to keep than its right operand does to pack again for each band of rows."""
    assert nest.product is not None
    rows, _, depth = (axis.size for axis in nest.axes[-3:])
    return at_most(depth, _SHORT) and not at_most(rows, _SHORT) and nest.product.cube is None


def in_blocks(nest: AnyNest, context: Context, *, in_loop: bool) -> list[Statement]:
    """The statements that name the sizes of its blocks, and then the nest."""
    assert nest.product is not None
    *batch, rows, columns, depth = nest.axes
    lets: list[Statement] = []
    stretch = None
    if cube := nest.product.cube:
        height, width = index(cube[0]), ceildiv(cube[2], PANEL) * PANEL
    elif in_loop and at_most(rows.size, _TALLEST_BLOCK) and at_most(columns.size, 2 * _WIDEST_BLOCK):
        height, width = rows.size, columns.size
    elif at_most(rows.size, _SHORT) and at_most(columns.size, _SHORT) and not at_most(depth.size, _SHORT):
        height, width = rows.size, columns.size
        stretch = None if batch or nest.product.packed else index(_DEEPEST_STRETCH)
    else:
        height, width = _block_sizes(nest, lets, context)
    rows, columns = (
        replace(axis, grain=None if at_most(axis.extent, size) or size == axis.size else size)
        for axis, size in ((rows, height), (columns, width))
    )
    how = (
        "cut along its depth"
        if stretch
        else "in blocks of rows and columns"
        if rows.grain or columns.grain
        else "whole"
    )
    context.note(nest.span, "tiled", f"the product is multiplied by the runtime's routine, {how}")
    axes = (*batch, rows, columns, replace(depth, grain=stretch))
    return [*lets, replace(nest, axes=axes, product=replace(nest.product, in_routine=True, in_bands=_is_shallow(nest)))]


def _block_sizes(nest: AnyNest, lets: list[Statement], context: Context) -> tuple[Index, Index]:
    assert nest.product is not None
    (rows, columns, _), (_, right), span = nest.axes[-3:], factors_of(nest), nest.span
    panels = _named("panels", ceildiv(columns.stop, PANEL), None, span, lets)
    tallest = _SHORTEST_BLOCK if _is_shallow(nest) else _TALLEST_BLOCK
    for_tasks = minimum(rows.stop // _SHORTEST_BLOCK, index(_TASKS_WANTED) // panels)
    row_blocks = _named("row_blocks", maximum(ceildiv(rows.stop, tallest), for_tasks), None, span, lets)
    height = (
        index(tallest)
        if _is_shallow(nest)
        else _named("block_rows", ceildiv(rows.stop, row_blocks), tallest, span, lets)
    )
    # Narrow blocks leave more room in the cache, but each packs the left operand again, which costs on few registers.
    packs_cheaply = nest.product.factors.kind == "float" and context.target.registers >= _MANY_REGISTERS
    widest, tasks = _WIDEST_BLOCK, _TASKS_WANTED * (2 if packs_cheaply else 1)
    if not nest.product.packed and right.in_memory is None:
        widest = PANEL  # what is computed for a block should stay in the cache
    elif at_most(rows.size, _FEW_ROWS) and not right.is_transposed:
        widest, tasks = 16 * PANEL, _TASKS_WANTED // 2  # long stretches of each row stream best
    return height, _named("block_panels", panels * row_blocks // tasks, widest // PANEL, span, lets) * PANEL


def _named(name: str, size: Index, largest: int | None, span: Span, lets: list[Statement]) -> Index:
    size = maximum(1, size if largest is None else minimum(size, largest))
    if size.constant is not None:
        return size
    symbol = Symbol(name, 1, largest)
    lets.append(loops.Let(symbol, loops.IndexValue(size), span))
    return index(symbol)


def loop_that_reuses(nest: AnyNest, around: Sequence[loops.For | loops.Forever]) -> Statement | None:
    """The outermost loop that multiplies by the same right operand each time, if that can be read before it starts."""
    if not around or at_most(nest.axes[-3].size, _FEW_ROWS):
        return None
    _, right = factors_of(nest)
    statements = (*right.prelude, loops.Print("", (right.element,), nest.span))
    if any(isinstance(statement, loops.Let | loops.Check) for statement in statements):
        return None
    own = buffers_declared(statements)
    reads = [access for statement in statements for access in accesses(statement) if access.buffer not in own]
    indices = [right.down.stop, right.across.stop, *(at for statement in statements for at in indices_used(statement))]
    symbols = {symbol for at in indices for symbol in at.symbols} - {right.down.variable, right.across.variable}
    for loop in around:
        changing = buffers_declared([loop]) | {access.buffer for access in accesses(loop) if access.mode != "read"}
        if symbols.isdisjoint(symbols_defined([loop])) and changing.isdisjoint(access.buffer for access in reads):
            return loop if all(is_in_bounds(access.buffer, access.first) for access in reads) else None
    return None
