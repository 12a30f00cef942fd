"""Arranges a product over groups of axes: which operand is the left one, and the order of axes in each group.

The routine broadcasts single elements of the left operand from wherever they lie, so windows belong there. It loads
vectors of the right one and stores vectors of the result, so the columns should be contiguous.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from tilec.analysis.locality import in_memory_order, streams_of
from tilec.ir.dtypes import BF16, FP32
from tilec.ir.index import at_most
from tilec.ir.loop_traversal import last_store, map_blocks
from tilec.ir.loops import AnyNest, Apply, Block
from tilec.ir.nests import Group, Nest, Role, size_of
from tilec.lower.products.operands import Operand, matrix_of, product_operands

_FEWEST_COLUMNS = 128


def with_operands_ordered(block: Block) -> Block:
    return tuple(
        arranged(s) if isinstance(s, Nest) and s.has_groups else map_blocks(s, with_operands_ordered) for s in block
    )


def arranged(nest: AnyNest) -> AnyNest:
    """It depends only on how the operands lie, so the result's layout can follow it."""
    if nest.product and nest.product.matrix:
        return nest
    left, right = product_operands(nest)
    if not left.sliding_windows and (columns := left.row_axes if right.sliding_windows else _contiguous_rows(left)):
        nest = _exchanged(nest, columns)
        left, right = product_operands(nest)
    if nest.product and left.sliding_windows and left.dtype is BF16:  # widening them once beats pairing each window's
        nest = replace(nest, product=replace(nest.product, operand_dtype=FP32))
    # Tables can take the left operand through its depth in any order, but strides must serve for the right one.
    lead = left if right.loaded is None and left.loaded and not left.sliding_windows else right
    groups = ((left.row_axes, left), (right.column_axes, right), (right.row_axes, lead))
    ordered = (axis for group, factor in groups for axis in in_memory_order(group, factor.statements))
    return replace(nest, axes=(*(axis for axis in nest.axes if not axis.role), *ordered))


def interleaved_batch(nest: AnyNest) -> Group:
    """The batch axes that lie inside the windows' rows in memory, as the groups of an image with its channels last do.

    A block of rows then serves all of them while it is in the cache.
    """
    (left, _), batch = product_operands(nest), [axis for axis in nest.axes if not axis.role]
    if not batch or not left.sliding_windows:
        return ()
    order = in_memory_order([*batch, *left.row_axes], left.statements)
    return tuple(axis for axis in batch if order.index(axis) > order.index(left.row_axes[-1]))


def _contiguous_rows(left: Operand) -> Group:
    """The row axes that lie inside the depth in memory, as the pixels of an NCHW image do, if they are long enough."""
    inside_out = reversed(in_memory_order([*left.row_axes, *left.column_axes], left.statements))
    rows = tuple(takewhile(lambda axis: axis in left.row_axes, inside_out))[::-1]
    if not rows or at_most(size_of(rows), _FEWEST_COLUMNS - 1):
        return ()
    if any(s.strides[s.fastest] > s.element_bytes for s in streams_of(left.statements, [rows[-1].variable])):
        return ()
    return rows if not left.loaded or matrix_of(left.loaded, rows, left.column_axes[-1:], "read") else ()


def _exchanged(nest: AnyNest, columns: Group) -> AnyNest:
    """The transposed product. Former rows that are not among its columns become batch axes."""
    store = last_store(nest)
    assert isinstance(store.value, Apply)
    roles: dict[Role | None, Role] = {"column": "row", "depth": "depth"}
    axes = tuple(replace(axis, role="column" if axis in columns else roles.get(axis.role)) for axis in nest.axes)
    swapped = replace(store, value=store.value.of(store.value.operands[::-1]))
    return replace(nest, axes=axes, body=(*nest.body[:-1], swapped))
