"""A left operand that strides cannot describe, as memory with tables of offsets."""

from __future__ import annotations

from collections.abc import Iterator

from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import INT64
from tilec.ir.index import ZERO, Shape
from tilec.ir.loops import Block, Load, Region, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Group, extent_of, size_of
from tilec.lower.product_operands import Operand, box_of, steps_of


def tables_for(left: Operand, element: Load, library: str) -> tuple[Block, tuple[Region, ...]]:
    """Statements that fill the tables, and the regions of the memory, the rows' offsets and the columns' offsets."""
    steps, tables = steps_of(element, left.row_axes + left.column_axes), []
    statements: list[Statement] = []
    assert steps is not None
    for name, group in (("row_offsets", left.row_axes), ("depth_offsets", left.column_axes)):
        table = Buffer(name, INT64, (size_of(group) + 1,))
        statements += _filled(table, group, element.buffer, steps, library, left.span)
        tables.append(Region(table, (ZERO,), table.shape, "read"))
    return tuple(statements), (box_of(element, steps, "read"), *tables)


def _filled(
    table: Buffer, group: Group, source: Buffer, steps: dict[Axis, Shape], library: str, span: Span
) -> Iterator[Statement]:
    yield loops.Alloc(table, span)
    yield Store(table, (ZERO,), loops.Const(0, INT64), span)
    for k, axis in reversed(list(enumerate(group))):
        whole = Region(table, (ZERO,), table.shape, "write")
        arguments = whole, extent_of(group[k + 1 :]), axis.extent, source.address(steps[axis])
        yield loops.Call("tc_spread_offsets", arguments, library, extent_of(group[k:]), span)
