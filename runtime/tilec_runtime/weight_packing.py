"""Moves a matrix's bytes to their places in a packed matrix. include/tilec/weight_packing.c does the work."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilec_runtime.build import toolchain
from tilec_runtime.targets import TARGETS

Array = np.ndarray[Any, Any]
_CHUNK = 32
_DECLARATIONS = """
void tc_interleave(intptr_t from, int64_t rows, int64_t row_bytes, int size, intptr_t to, int64_t strip_bytes);
void tc_split_into_planes(intptr_t codes, int64_t chunks, int bits, int bias, intptr_t planes);
void tc_spread_fields(intptr_t from, int64_t blocks, int64_t block_bytes, int count, int bits, int width, int place,
                      intptr_t codes);
"""


@functools.cache
def prepare() -> Any:
    return toolchain.load('#include "tilec/weight_packing.c"\n', _DECLARATIONS, TARGETS["scalar"])


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def interleave(values: Array, to: Array, strip_bytes: int) -> None:
    """Copies row r to lane r % 16 of strip r // 16. `to` starts in the first strip, and is long enough for all."""
    dense = np.ascontiguousarray(values)
    size = dense.itemsize
    prepare().tc_interleave(_address(dense), len(dense), dense.shape[1] * size, size, _address(to), strip_bytes)


@functools.cache
def _winograd() -> Any:
    source = """#include "tilec/routines/winograd/transforms.h"
        void tc_transform_strip(int64_t c, intptr_t at) { tc_winograd_filters(c, TC_STRIP, 1, 3 * c, c, (void *)at); }
    """
    return toolchain.load(source, "void tc_transform_strip(int64_t, intptr_t);", TARGETS["scalar"])


def transform_filters(strip: Array, channels: int) -> None:
    """Fills in Winograd's planes of a strip of 3x3 filters, in whose rows the channels come last."""
    _winograd().tc_transform_strip(channels, _address(strip))


def planes_of(codes: Array, bits: int, *, is_signed: bool) -> Array:
    """Splits codes, a byte each and in whole chunks, into bit planes: `bits` words for each chunk."""
    dense, planes = np.ascontiguousarray(codes), np.empty((len(codes), codes.shape[1] // _CHUNK * bits), np.uint32)
    prepare().tc_split_into_planes(_address(dense), dense.size // _CHUNK, bits, is_signed << bits - 1, _address(planes))
    return planes


def codes_in(blocks: Array, count: int, fields: Iterable[tuple[int, int, int, int]]) -> Array:
    """A byte for each of the `count` codes of each block, which is the last axis of contiguous bytes."""
    number, size = blocks.size // blocks.shape[-1], blocks.shape[-1]
    codes = np.zeros(number * count, np.uint8)
    for start, bits, width, place in fields:
        prepare().tc_spread_fields(_address(blocks) + start, number, size, count, bits, width, place, _address(codes))
    return codes
