"""A product that is a 3x3 convolution of stride 1, as the arguments of the routines for Winograd's algorithm."""

from __future__ import annotations

from typing import NamedTuple

from tilec.ir import loops
from tilec.ir.dtypes import FP32
from tilec.ir.index import ONE, ZERO, Index, Shape, ceildiv
from tilec.ir.loops import AnyNest, Block, Region
from tilec.ir.nests import Axis, extent_of
from tilec.ir.packing import CHUNK, WINOGRAD_PLANES
from tilec.lower.products.operands import Operand, box_of, product_operands, steps_of
from tilec_runtime.routines import WINOGRAD_FLOATS_PER_CHANNEL, WINOGRAD_OTHER_FLOATS


class Convolution(NamedTuple):
    """The axes of a left operand whose rows are the pixels of images, and whose depth is their 3x3 windows."""

    images: Axis | None
    down: Axis
    across: Axis
    channels: Axis
    tap_down: Axis
    tap_across: Axis


def convolution_in(left: Operand) -> Convolution | None:
    """None unless that is what the operand is."""
    rows, windows = left.row_axes, [each for each in left.sliding_windows if each.ratio == 1]
    # With a ratio of 1, either axis of a pair may have been taken for the tap.
    taps = {each.window: each.tap for each in windows} | {each.tap: each.window for each in windows}
    if len(rows) not in (2, 3) or len(left.column_axes) != 3 or len(windows) != 2:
        return None
    tap_down, tap_across = taps.get(rows[-2]), taps.get(rows[-1])
    if not (tap_down and tap_across and tap_down.extent == tap_across.extent == 3):
        return None
    (channels,) = (axis for axis in left.column_axes if axis not in (tap_down, tap_across))
    return Convolution(rows[0] if len(rows) == 3 else None, rows[-2], rows[-1], channels, tap_down, tap_across)


def _convolution(left: Operand) -> Convolution:
    found = convolution_in(left)
    assert found is not None
    return found


def strip_rows(nest: AnyNest) -> Index:
    channels = _convolution(product_operands(nest)[0]).channels.size
    return ceildiv(9 * channels, CHUNK) * CHUNK + WINOGRAD_PLANES * channels + 1


def scratch_bytes(nest: AnyNest) -> Index:
    """Beyond that of a product."""
    channels = _convolution(product_operands(nest)[0]).channels.size
    return (WINOGRAD_FLOATS_PER_CHANNEL * channels + WINOGRAD_OTHER_FLOATS) * FP32.size


def filter_steps(nest: AnyNest) -> Shape:
    """How far along the product's depth the next channel is, and the next tap down and across."""
    found, depth = _convolution(product_operands(nest)[0]), nest.groups[2]
    return tuple(extent_of(depth[depth.index(a) + 1 :]) for a in (found.channels, found.tap_down, found.tap_across))


def filters_call(nest: AnyNest, outputs: Index, strip: Region) -> loops.Call:
    channels = _convolution(product_operands(nest)[0]).channels.extent
    arguments: tuple[Index | Region, ...] = channels, outputs, *filter_steps(nest), strip
    return loops.Call("tc_winograd_filters", arguments, "winograd", channels * outputs * 200, nest.span)


def image_arguments(left: Operand) -> tuple[Block, tuple[Index | Region, ...]]:
    """Statements that put the block's pixels in memory with their channels contiguous; then their sizes and place."""
    found = _convolution(left)
    statements, element = left.with_contiguous(found.channels)
    steps = steps_of(element, left.row_axes + left.column_axes)
    assert steps is not None
    sizes = (axis.extent if axis else ONE for axis in found[:4])
    strides = (_stride(element, axis) if axis else ZERO for axis in found[:3])
    return statements, (*sizes, box_of(element, steps, "read"), *strides)


def _stride(element: loops.Load, axis: Axis) -> Index:
    return element.buffer.address(element.position).slope(axis.variable) or ZERO
