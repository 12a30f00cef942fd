"""The rows of a packed matrix. To a kernel the matrix is a tensor like any other: all of its rows, in order."""

from __future__ import annotations

import numpy as np

from tilec.ir.attributes import PackedRowsAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import DType
from tilec.ir.index import index
from tilec.ir.memory import Buffer
from tilec.ir.packing import Packing
from tilec.ir.tile import Op, Value
from tilec.ir.unpacking import unpacked_rows
from tilec.ops.primitives import IOTA, Array, Extents, iota, read_whole


def _rows(valid: Extents, _: DType, data: Array, positions: Array, packing: Packing, from_end: bool) -> Array:
    rows = positions[tuple(map(slice, valid[:-1]))].astype(np.int64).reshape(-1)
    return unpacked_rows(packing, data, rows % packing.rows)[:, : valid[-1]].reshape(valid)


ROWS = Op("packed_rows", "unpack", _rows)


def matrix_in(buffer: Buffer, packing: Packing) -> Value:
    rows = index(packing.rows)
    return _looked_up(read_whole(buffer), packing, iota(rows, rows), from_end=False)


def _looked_up(data: Value, packing: Packing, positions: Value, *, from_end: bool) -> Value:
    shape, valid = ((*sizes, index(packing.columns)) for sizes in (positions.shape, positions.valid))
    attributes = PackedRowsAttrs(packing, from_end)
    return current().value(ROWS, (data, positions), packing.encoding.dtype, shape, valid, attributes)


def is_whole(value: Value) -> bool:
    """Whether the value is all of a packed matrix, with its rows in order."""
    is_in_order = value.op is ROWS and value.operands[1].op is IOTA
    return is_in_order and value.valid[0] == value.attrs(PackedRowsAttrs).packing.rows


def rows_of(matrix: Value, positions: Value, *, from_end: bool) -> Value:
    """The rows at `positions` of a whole packed matrix."""
    return _looked_up(matrix.operands[0], matrix.attrs(PackedRowsAttrs).packing, positions, from_end=from_end)
