"""Random numbers that are a function of a seed and a position, so that no order of computing them can matter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.dtypes import BF16, FP16, FP32, FP64, INT32, INT64, DType
from tilec.ir.index import product
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise import maths
from tilec.ops.elementwise.operands import INTEGERS
from tilec.ops.elementwise.primitive import primitive
from tilec.ops.operands import as_dtype, as_integer, as_shape, is_tensor
from tilec.ops.primitives import Array, arrange, as_zero_dim, converted, from_index, iota
from tilec.ops.sections import Section

RANDOM = Section("Random numbers")
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_DIGITS = {FP64: 53, FP32: 24, FP16: 11, BF16: 8}


def _threefry(counter: Array, key: Array) -> Any:
    """Threefry-2x32 with 20 rounds, of Salmon, Moraes, Dror and Shaw (2011). The low word is the first of a pair."""
    a, b, *keys = (np.asarray(whole >> shift).astype(np.uint32) for whole in (counter, key) for shift in (0, 32))
    keys.append(keys[0] ^ keys[1] ^ np.uint32(_KEY_PARITY))
    a, b = a + keys[0], b + keys[1]
    for group in range(1, 6):
        for bits in map(np.uint32, _ROTATIONS[(group - 1) % 2]):
            a = a + b
            b = (b << bits | b >> (np.uint32(32) - bits)) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + np.uint32(group)
    return b.astype(np.int64) << 32 | a.astype(np.int64)


THREEFRY = primitive("threefry", _threefry, INTEGERS, cost=40)


def _counters(shape: Any, offset: Any) -> Value:
    sizes = as_shape(shape)
    counters: Value = from_index(as_integer(offset, "the offset"))
    for axis, size in enumerate(sizes):
        along = ew.MUL(iota(size, size), product(sizes[axis + 1 :]))
        counters = ew.ADD.of([arrange(along, [axis], sizes), counters], INT64)
    return counters if sizes else as_zero_dim(arrange(arrange(counters, [], as_shape([1])), [None], ()))


def _float_dtype(dtype: Any) -> DType:
    if as_dtype(dtype).kind != "float":
        raise CompileError(f"random numbers are floats, not {dtype}", "scale them, and cast the result")
    return as_dtype(dtype)


def _fraction(bits: Any, top: int, dtype: DType) -> Any:
    """In [0, 1), from as many bits below bit `top` as the dtype holds exactly."""
    digits = _DIGITS[dtype]
    whole = ew.AND(ew.SHR(bits, top - digits), (1 << digits) - 1)
    return ew.MUL(converted(whole if dtype is FP64 else converted(whole, INT32), dtype.compute), 2.0**-digits)


@RANDOM.entry
def rand(shape: Any, seed: Any, dtype: Any = FP32, offset: Any = 0) -> Any:
    """Uniform in [0, 1). The elements, row by row, are those from `offset` on in the seed's sequence."""
    bits = THREEFRY(_counters(shape, offset), as_integer(seed, "the seed"))
    return converted(_fraction(bits, 64, _float_dtype(dtype)), dtype)


@RANDOM.entry
def randn(shape: Any, seed: Any, dtype: Any = FP32, offset: Any = 0) -> Any:
    """Normal, with mean 0 and variance 1."""
    counters, key, compute = _counters(shape, offset), as_integer(seed, "the seed"), _float_dtype(dtype).compute
    bits = THREEFRY(counters, key)
    more_bits, top = (THREEFRY(ew.NOT(counters), key), 64) if compute is FP64 else (bits, 32)
    angle = _fraction(more_bits, top, compute)
    radius = maths.sqrt(ew.MUL(maths.log(ew.SUB(1, _fraction(bits, 64, compute))), -2))
    return converted(ew.MUL(radius, maths.cos(ew.MUL(angle, 2 * math.pi))), dtype)


@RANDOM.entry
def threefry(counter: Any, key: Any) -> Any:
    """The 64 random bits, as int64, that `rand` draws from at position `counter` for the seed `key`."""
    return THREEFRY(*(ew.cast(t, INT64) if is_tensor(t) and not t.dtype.is_inexact else t for t in (counter, key)))
