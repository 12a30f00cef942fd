"""Chooses between the direct algorithm and Winograd's for a product that is a 3x3 convolution, by their costs."""

from __future__ import annotations

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.work import winograd_saving
from tilec.ir.dtypes import FP32
from tilec.ir.index import ONE, ZERO, Index, maximum, minimum
from tilec.ir.loops import AnyNest
from tilec.lower.products.operands import product_operands
from tilec.lower.products.winograd import convolution_in, filter_steps


def winograd_choice(nest: AnyNest) -> Index | None:
    """An index that is 1 for the sizes at which Winograd's algorithm is cheaper, else 0. None if it cannot be used."""
    assert nest.product is not None
    (left, right), (_, columns, _), matrix = product_operands(nest), nest.groups, nest.product.matrix
    is_plain = left.dtype is FP32 and len(columns) == 1 and all(axis.role for axis in nest.axes)
    if not is_plain or nest.product.cube or not (found := convolution_in(left)):
        return None
    channels = found.channels.extent
    if matrix:
        has_planes = matrix.routine == "floats" and matrix.packing.encoding.has_winograd_planes
        fits = filter_steps(nest) == (ONE, 3 * channels, channels) and 9 * channels == matrix.packing.columns
        if not (has_planes and fits):
            return None
    elif right.loaded is None or not is_in_bounds(right.loaded.buffer, right.loaded.position):
        return None
    if channels != found.channels.size:
        return None
    images = found.images.size if found.images else ONE
    saving = winograd_saving(images, found.down.size, found.across.size, channels, columns[0].size, frozen=bool(matrix))
    return minimum(1, maximum(ZERO, saving), channels)
