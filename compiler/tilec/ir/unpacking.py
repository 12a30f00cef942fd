"""Decodes the rows of a packed matrix with NumPy. This is the reference for what one holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.ir.packing import BLOCK, CHUNK, STRIP, Packing

Array = np.ndarray[Any, Any]
_SCALE_DTYPES = {"f16": np.float16, "f32": np.float32, "steps": np.int8}


def unpacked_rows(packing: Packing, data: Array, rows: Array) -> Array:
    """The given rows of a packed matrix, in fp32. A code's value is rounded once."""
    encoding, columns = packing.encoding, np.arange(packing.columns)
    strips = np.ascontiguousarray(data).reshape(packing.strips, packing.strip_bytes)

    def lanes(start: int, count: int, dtype: Any) -> Array:
        part = strips[:, start : start + count * STRIP * np.dtype(dtype).itemsize].view(dtype)
        return np.ascontiguousarray(part.reshape(packing.strips, count, STRIP)[rows // STRIP, :, rows % STRIP])

    def per_group(start: int) -> Array:
        groups = columns // encoding.group if encoding.group else columns * 0
        values = lanes(start, packing.groups, _SCALE_DTYPES[encoding.scale_type])[:, groups].astype(np.float64)
        if encoding.scale_type != "steps":
            return values
        return (
            values
            * lanes(start + packing.block_scales_at, -(-packing.columns // BLOCK), np.float16)[:, columns // BLOCK]
        )

    if not encoding.bits:
        return lanes(packing.elements_at, packing.columns, encoding.dtype.numpy).astype(np.float32)
    chunks = packing.padded_columns // CHUNK
    planes = lanes(packing.elements_at, chunks * encoding.bits, np.uint32).view(np.uint8)
    codes = _joined(planes.reshape(len(rows), chunks, encoding.bits, 4)).reshape(len(rows), chunks * CHUNK)
    values = (codes[:, : packing.columns] - float(encoding.is_signed << (encoding.bits - 1))) * per_group(0)
    result: Array = (values + per_group(packing.offsets_at) if encoding.has_offsets else values).astype(np.float32)
    return result


def _joined(planes: Array) -> Array:
    """Joins bit planes, a line of four bytes for each bit, into eight words of four codes."""
    bits, word = planes.shape[2], np.arange(8, dtype=np.uint8)
    if bits == 8:
        return planes
    codes: Array = planes[:, :, word % 4] >> (word & 4)[:, None] & 15
    if bits >= 6:
        codes |= (planes[:, :, 4 + word // 4] >> (word % 4 * 2)[:, None] & 3) << 4
    if bits % 2:
        codes |= (planes[:, :, -1:] >> word[:, None] & 1) << (bits - 1)
    return codes
