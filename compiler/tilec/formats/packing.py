"""Makes packed matrices: of floats, of codes that are given, or of codes that floats are rounded to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilec.adapters import without_gradients
from tilec.ir.dtypes import BF16, BY_NUMPY_NAME, FP16, FP32
from tilec.ir.packing import CHUNK, STRIP, Encoding, Packing
from tilec.jit.binding.arguments import view_of
from tilec.jit.binding.packed import Array, Packed, zeroed_memory
from tilec_runtime import weight_packing
from tilec_runtime.errors import ArgumentError

_ELEMENTS_AT_ONCE = 1 << 18  # so that what is on its way stays in the cache
_USUAL_GROUP = 32


class Part(NamedTuple):
    """Some rows. Scales and offsets in steps come with their factors."""

    elements: Array
    scales: tuple[Array, ...] = ()
    offsets: tuple[Array, ...] = ()


def laid_out(packing: Packing, part_of: Callable[[slice], Part], memory: Array | None = None) -> Packed:
    """`memory` holds zeros."""
    encoding, data = packing.encoding, zeroed_memory(packing.size) if memory is None else memory
    for some in _bands(packing.rows, packing.columns):
        elements, scales, offsets = part_of(some)
        if encoding.bits:
            padding = packing.padded_columns - packing.columns
            codes = np.pad(elements, [(0, 0), (0, padding)]) if padding else elements
            elements = weight_packing.planes_of(codes, encoding.bits, is_signed=codes.dtype.kind == "i")
        places = [
            (packing.elements_at, elements),
            *zip((0, packing.block_scales_at), scales, strict=False),
            *zip((packing.offsets_at, packing.offsets_at + packing.block_scales_at), offsets, strict=False),
        ]
        for at, values in places:
            weight_packing.interleave(
                values, data[some.start // STRIP * packing.strip_bytes + at :], packing.strip_bytes
            )
    return Packed(packing, data)


def _bands(rows: int, columns: int) -> list[slice]:
    """The rows, in whole strips."""
    step = max(1, _ELEMENTS_AT_ONCE // (STRIP * max(1, columns))) * STRIP
    return [slice(first, first + step) for first in range(0, rows if columns else 0, step)]


def pack(
    matrix: Any, *, bits: int | None = None, group: int | None = None, scales: Any = None, offsets: Any = None
) -> Packed:
    """An immutable copy of a matrix, laid out for products and for looking rows up.

    A float matrix stays as it is, or with `bits` is rounded to codes, with a scale for each `group` elements of a row,
    and with `offsets=True` an offset too. An integer one holds codes, which stand for code * scales + offsets.
    """
    if isinstance(matrix, Packed) and bits is group is scales is offsets is None:
        return matrix
    array = _matrix("the matrix", matrix)
    if bits is not None and (type(bits) is not int or not 4 <= bits <= 8):
        raise ArgumentError(f"bits must be from 4 to 8, not {bits!r}")
    if group is not None and (type(group) is not int or group < 1):
        raise ArgumentError(f"group must be a positive integer, not {group!r}")
    if array.dtype.kind in "iu":
        return _of_codes(array, bits or 8, group, scales, offsets)
    if scales is not None or not (offsets is None or isinstance(offsets, bool)):
        raise ArgumentError(f"scales and offsets go with a matrix of integer codes, but this one is of {array.dtype}")
    dtype = BY_NUMPY_NAME.get(array.dtype.name)
    if dtype is None or dtype.kind != "float" or (not bits and dtype not in (FP32, FP16, BF16)):
        raise ArgumentError(f"a packed matrix holds fp32, fp16, bf16 or codes, not {array.dtype}; convert it to one")
    if bits:
        return _by_rounding(array, bits, group or _USUAL_GROUP, has_offsets=bool(offsets))
    if group or offsets:
        raise ArgumentError("group and offsets say how to round the matrix, so give bits too")
    packing = Packing(Encoding(dtype), *array.shape)
    return laid_out(packing, lambda rows: Part(np.asarray(array[rows], dtype.numpy)))


def pack_as(encoding: Encoding, matrix: Array) -> Packed:
    """Packs floats in an encoding that was chosen before they were seen. Any codes are signed, with scales of fp32."""
    if encoding.bits:
        group = encoding.group or matrix.shape[1]
        return _by_rounding(matrix, encoding.bits, group, has_offsets=False, may_halve_scales=False)
    return pack_for_winograd(matrix) if encoding.has_winograd_planes else pack(matrix)


def pack_for_winograd(filters: Array) -> Packed:
    """Packs a matrix of fp32 whose rows are 3x3 filters with the channels last, along with their transforms."""
    packing = Packing(Encoding(has_winograd_planes=True), *filters.shape)
    data = zeroed_memory(packing.size)
    weight_packing.interleave(filters, data, packing.strip_bytes)
    for strip in data.reshape(packing.strips, -1):
        weight_packing.transform_filters(strip, packing.columns // 9)
    return Packed(packing, data)


def _matrix(name: str, given: Any) -> Array:
    with without_gradients():
        array = np.asarray(given) if isinstance(given, Packed) else view_of(name, given)
    if array.ndim != 2:
        raise ArgumentError(f"{name} must have two axes, but its shape is {list(array.shape)}")
    return array


def _stored_group(group: int, columns: int) -> int:
    if group < columns and group % (CHUNK // 2):
        raise ArgumentError(f"a group must be a multiple of 16 elements, or a whole row of {columns}, not {group}")
    return group if group < columns else 0


def _of_codes(codes: Array, bits: int, group: int | None, scales: Any, offsets: Any) -> Packed:
    if scales is None:
        raise ArgumentError(f"a matrix of {codes.dtype} holds codes, which need scales=, with one for each group")
    (rows, columns), is_signed = codes.shape, codes.dtype.kind == "i"
    factors = [_matrix(name, each) for name, each in (("scales", scales), ("offsets", offsets)) if each is not None]
    if group is None and columns % max(1, factors[0].shape[1]):
        raise ArgumentError(f"{factors[0].shape[1]} scales do not share a row of {columns} evenly, so give the group")
    group = group or max(1, columns // max(1, factors[0].shape[1]))
    wanted = (rows, -(-columns // group))
    for name, factor in zip(("scales", "offsets"), factors, strict=False):
        if factor.shape != wanted or factor.dtype.kind in "iubc" or not np.isfinite(factor.astype(np.float32)).all():
            found = f"{factor.dtype} {list(factor.shape)}"
            raise ArgumentError(f"{name} must be finite floats of the shape {list(wanted)}, but they are {found}")
    lowest = -(is_signed << (bits - 1))
    if codes.size and not lowest <= codes.min() <= codes.max() < lowest + (1 << bits):
        raise ArgumentError(
            f"{bits}-bit codes of {codes.dtype} run from {lowest} to {lowest + (1 << bits) - 1}, "
            f"but these run from {codes.min()} to {codes.max()}"
        )
    are_halves = all(factor.dtype == np.float16 for factor in factors)
    stored = _stored_group(group, columns)
    encoding = Encoding(FP32, bits, is_signed, stored, "f16" if are_halves else "f32", len(factors) == 2)

    def part_of(some: slice) -> Part:
        parts = ((factor[some].astype(np.float16 if are_halves else np.float32),) for factor in factors)
        return Part(codes[some].astype(np.int8 if is_signed else np.uint8), *parts)

    return laid_out(Packing(encoding, rows, columns), part_of)


def _by_rounding(array: Array, bits: int, group: int, *, has_offsets: bool, may_halve_scales: bool = True) -> Packed:
    (rows, columns), stored = array.shape, _stored_group(group, array.shape[1])
    group, half = stored or max(1, columns), 1 << (bits - 1)
    lowest, highest = (0, 2 * half - 1) if has_offsets else (-half, half - 1)
    largest = max(abs(float(array.min(initial=0))), abs(float(array.max(initial=0))))
    if not largest < np.finfo(np.float32).max / 2:
        raise ArgumentError(f"a matrix with the value {largest} cannot be rounded to codes")

    def groups_of(some: slice) -> Array:
        values = np.pad(array[some].astype(np.float32), [(0, 0), (0, -columns % group)], "edge")
        return values.reshape(len(values), -1, group)

    scales, offsets = np.zeros((2, rows, -(-columns // group)), np.float32)
    for some in _bands(rows, columns):
        groups = groups_of(some)
        low, high = groups.min(-1), groups.max(-1)
        if has_offsets:
            scales[some], offsets[some] = (high - low) / highest, low
        else:  # Signed codes reach one further down than up, so the element of largest magnitude is made the lowest.
            scales[some] = np.where(high > -low, high, low) / lowest
    are_halves = may_halve_scales and bool(stored) and _fit_in_fp16(scales, offsets, max(-lowest, highest))
    if are_halves:
        scales, offsets = scales.astype(np.float16), offsets.astype(np.float16)
    encoding = Encoding(FP32, bits, not has_offsets, stored, "f16" if are_halves else "f32", has_offsets)

    def part_of(some: slice) -> Part:
        steps = np.where(scales[some] == 0, np.inf, scales[some])
        codes = np.rint((groups_of(some) - offsets[some, :, None]) / steps[..., None]).clip(lowest, highest)
        codes = codes.astype(np.uint8 if has_offsets else np.int8).reshape(len(codes), -1)
        return Part(codes[:, :columns], (scales[some],), (offsets[some],) * has_offsets)

    return laid_out(Packing(encoding, rows, columns), part_of)


def _fit_in_fp16(scales: Array, offsets: Array, largest_code: int) -> bool:
    """Whether rounding them to fp16 moves no code's value by more than half of its own group's step."""
    with np.errstate(over="ignore"):
        scale_errors, offset_errors = (abs(side.astype(np.float16) - side) for side in (scales, offsets))
    return bool((scale_errors * largest_code + offset_errors <= abs(scales) / 2).all())
