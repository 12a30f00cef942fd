"""A product that is a convolution in narrow groups, as the arguments of the routines that put those side by side."""

from __future__ import annotations

from tilec.ir import loops
from tilec.ir.index import ONE, Index, Shape, index
from tilec.ir.loops import AnyNest, Block, Region
from tilec.ir.nests import Axis, Group, extent_of
from tilec.lower.products.offset_tables import tables_for
from tilec.lower.products.operands import product_operands


def _taps_and_inputs(nest: AnyNest) -> tuple[Group, Axis]:
    assert nest.product is not None
    depth = nest.groups[2]
    inputs = depth[nest.product.inputs_axis]
    return tuple(axis for axis in depth if axis is not inputs), inputs


def filter_sizes(nest: AnyNest) -> Shape:
    """The size of a group, the number of taps, and the steps along the depth to the next input and the next tap."""
    assert nest.product is not None
    size, taps = index(nest.product.group_size), extent_of(_taps_and_inputs(nest)[0])
    return size, taps, *((ONE, size) if nest.product.inputs_axis else (taps, ONE))


def filters_call(nest: AnyNest, outputs: Index, strip: Region) -> loops.Call:
    size, taps, *steps = filter_sizes(nest)
    return loops.Call(
        "tc_grouped_filters", (size, taps, *steps, outputs, strip), "grouped", size * taps * 100, nest.span
    )


def image_arguments(nest: AnyNest) -> tuple[Block, tuple[Region, ...]]:
    """Statements that put the block's pixels in memory, channels innermost; then that memory, and its tables."""
    (left, _), (taps, inputs) = product_operands(nest), _taps_and_inputs(nest)
    statements, element = left.with_contiguous(inputs)
    more, regions = tables_for(left, element, taps)
    return statements + more, regions
