"""An indirect left operand: one that strides cannot describe, as memory with tables of offsets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import INT64
from tilec.ir.index import ZERO, Shape
from tilec.ir.loops import Block, Load, Region, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Group, extent_of, size_of
from tilec.lower.products.operands import Operand, box_of, steps_of


def tables_for(left: Operand, element: Load, depth: Group) -> tuple[Block, tuple[Region, Region, Region]]:
    """Statements that fill the tables, and the regions of the memory, the rows' offsets and those of the `depth`."""
    steps, tables = steps_of(element, left.row_axes + left.column_axes), []
    statements: list[Statement] = []
    assert steps is not None
    for name, group in (("row_offsets", left.row_axes), ("depth_offsets", depth)):
        table = Buffer(name, INT64, (size_of(group) + 1,))
        statements += _filled(table, group, element.buffer, steps, left.span)
        tables.append(Region(table, (ZERO,), table.shape, "read"))
    no_step = (ZERO,) * element.buffer.rank
    return tuple(statements), (replace(box_of(element, steps, "read"), steps=(no_step, no_step)), tables[0], tables[1])


def _filled(table: Buffer, group: Group, source: Buffer, steps: dict[Axis, Shape], span: Span) -> Iterator[Statement]:
    yield loops.Alloc(table, span)
    yield Store(table, (ZERO,), loops.Const(0, INT64), span)
    for k, axis in reversed(list(enumerate(group))):
        whole = Region(table, (ZERO,), table.shape, "write")
        arguments = whole, extent_of(group[k + 1 :]), axis.extent, source.address(steps[axis])
        yield loops.Call("tc_spread_offsets", arguments, f"matmul_{source.dtype.short}", extent_of(group[k:]), span)
