"""Products with a packed matrix, which are ops on its bytes, and the rounding of activations for them."""

from __future__ import annotations

import math

import numpy as np

from tilec.ir.attributes import ArrangeAttrs, AxisAttrs, PackedProductAttrs, PackedRowsAttrs, QuantiseAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import FP32, DType
from tilec.ir.index import Shape, index
from tilec.ir.memory import Buffer
from tilec.ir.packing import CHUNK, Packing
from tilec.ir.tile import Op, Value
from tilec.ir.unpacking import unpacked_rows
from tilec.ops.movement.layout import MERGE
from tilec.ops.movement.packed_rows import is_whole
from tilec.ops.primitives import CAST, REARRANGE, Array, Extents


def _quantised(valid: Extents, _: DType, array: Array, encoding: object) -> Array:
    """Each group of 32 is rounded, ties to even, to whole multiples of a 127th of its largest magnitude."""
    padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -valid[-1] % CHUNK)])
    groups = padded.reshape(*valid[:-1], -1, CHUNK)
    scales = np.abs(groups).max(-1, keepdims=True) / np.float32(127)
    codes = np.clip(np.nan_to_num(np.rint(groups / scales)), -127, 127)
    result: Array = (codes * scales).reshape(padded.shape)[..., : valid[-1]]
    return result


def _multiplied(
    valid: Extents, _: DType, a: Array, data: Array, packing: Packing, down_columns: bool, depth: int
) -> Array:
    w = unpacked_rows(packing, data, np.arange(packing.rows)).astype(np.float64)
    left = a[tuple(map(slice, valid[:-1]))].reshape(math.prod(valid[:-1]), -1).astype(np.float64)
    result: Array = (left @ (w if down_columns else w.T)[: left.shape[1]]).reshape(valid)
    return result


QUANTISED = Op("quantised", "quantise", _quantised)
PACKED_PRODUCT = Op("packed_product", "product", _multiplied)


def under(value: Value) -> tuple[Value, bool] | None:
    """The whole packed matrix that a value is, apart from widening, and whether it is transposed."""
    transposed = False
    while (value.op is CAST and value.dtype is FP32) or value.attributes == ArrangeAttrs((1, 0)):
        if value.rank != 2:
            return None
        value, transposed = value.operands[0], transposed ^ (value.op is REARRANGE)
    return (value, transposed) if is_whole(value) else None


def is_quantised(value: Value | Buffer) -> bool:
    found = isinstance(value, Value) and under(value)
    return bool(found and found[0].attrs(PackedRowsAttrs).packing.encoding.bits)


def quantised(left: Value, packing: Packing) -> Value:
    return current().value(QUANTISED, (left,), FP32, left.shape, left.valid, QuantiseAttrs(packing.encoding))


def packed_product(left: Value, data: Value, packing: Packing, dtype: DType, *, down_columns: bool) -> Value:
    """Emits a product with a packed matrix. Axes merged into the depth are unmerged, to read windows in place."""
    columns, depth = index(packing.columns if down_columns else packing.rows), 1
    shape, valid = ((*sizes[:-1], columns) for sizes in (left.shape, left.valid))
    while not down_columns and (axes := _unmerged(left, len(shape) - 1)):
        left, depth = axes, axes.rank - len(shape) + 1
    attributes = PackedProductAttrs(packing, down_columns, depth)
    return current().value(PACKED_PRODUCT, (left, data), dtype, shape, valid, attributes)


def _unmerged(value: Value, first: int) -> Value | None:
    """What a value was before some of its whole axes, from `first` on, were merged."""
    if value.op is not MERGE or value.attrs(AxisAttrs).axis < first:
        return None
    source = value.operands[0]
    return source if source.valid[first:] == source.shape[first:] else None


def depth_of_packed(product: Value) -> Shape:
    return product.operands[0].valid[-product.attrs(PackedProductAttrs).depth :]
