"""`bitcast`, as shifts of integers and the four ops that turn floats into their bits and back."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.dtypes import BF16, BOOL, FP16, INT32, INT64, UINT8, UINT16, UINT32, DType
from tilec.ir.index import ZERO
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.checks import check_at_most
from tilec.ops.elementwise.bits import AS_FLOAT, AS_HALF, TO_BITS, TO_HALF_BITS
from tilec.ops.elementwise.parts import complex_, imag, real
from tilec.ops.movement.joining import stack
from tilec.ops.movement.layout import LAYOUT, flatten, unflatten, unsqueeze
from tilec.ops.movement.slicing import get_item
from tilec.ops.operands import as_dtype, as_tensor, describe
from tilec.ops.primitives import compute, converted, take
from tilec.ops.tiles import arange

_UNSIGNED = {1: UINT8, 2: UINT16, 4: UINT32, 8: INT64}


def _word(dtype: DType) -> DType:
    return INT64 if dtype.size == 8 else INT32


def _bits_of(value: Value) -> Any:
    """The value's bits, in the low bits of an int32 or int64. The other bits are unspecified."""
    dtype, value = value.dtype, converted(value, value.dtype)
    if dtype.kind != "float":
        return converted(value, _word(dtype))
    bits = compute(TO_HALF_BITS if dtype is FP16 else TO_BITS, [value], _word(dtype))
    return ew.SHR(bits, 16) if dtype is BF16 else bits


def _from_bits(bits: Value, dtype: DType) -> Value:
    if dtype.kind != "float":
        return converted(converted(bits, UINT8) if dtype is BOOL else bits, dtype)
    word = converted(bits, _word(dtype))
    return compute(AS_HALF if dtype is FP16 else AS_FLOAT, [ew.SHL(word, 16) if dtype is BF16 else word], dtype)


def _joined(value: Value, dtype: DType) -> Any:
    count, (*lead, size), extent = dtype.size // value.dtype.size, value.shape, value.valid[-1]
    problem = f"`bitcast` to {dtype} takes {count} elements at a time from the last axis"
    current().require(size % count, "==", ZERO, f"{problem}, but the shape is {list(value.shape)}")
    if extent != size:
        check_at_most(extent % count, 0, f"{problem}, but {{}} are valid", extent)
    shape, valid, axes = (*lead, size // count), (*value.valid[:-1], extent // count), tuple(range(value.rank))

    def part(k: int) -> Any:
        every = take(value, (*[ZERO] * len(lead), ZERO + k), axes, (*[1] * len(lead), count), shape, valid)
        unsigned = converted(_bits_of(every), _UNSIGNED[value.dtype.size])
        return ew.SHL(converted(unsigned, _word(dtype)), 8 * value.dtype.size * k)

    return reduce(ew.OR, map(part, range(count)))


@LAYOUT.entry
def bitcast(t: Any, dtype: Any) -> Any:
    """The same bytes as another dtype. Between widths the last axis grows or shrinks, with the low bytes first."""
    value, target = as_tensor(t, "what is reinterpreted"), as_dtype(dtype)
    if target is value.dtype:
        return converted(value, target)
    if value.dtype.kind == "complex" and value.rank:
        return bitcast(flatten(stack([real(value), imag(value)], -1), -2), target)
    if target.kind == "complex" and value.rank:
        pairs = unflatten(bitcast(value, target.real), -1, [-1, 2])
        return complex_(get_item(pairs, (..., 0)), get_item(pairs, (..., 1)))
    if "complex" in (value.dtype.kind, target.kind):
        raise CompileError(f"{describe(value)} has no axis for the parts of complex numbers")
    if target.size == value.dtype.size:
        return _from_bits(_bits_of(value), target)
    if not value.rank:
        raise CompileError(f"{describe(value)} has no axis that could change to suit {target}")
    if target.size > value.dtype.size:
        return _from_bits(_joined(value, target), target)
    shifts = arange(0, 8 * value.dtype.size, 8 * target.size, dtype=_word(value.dtype))
    return flatten(_from_bits(ew.SHR(unsqueeze(_bits_of(value), -1), shifts), target), -2)
