"""`concat` and `stack`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.attributes import AxisAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import FP64, DType
from tilec.ir.index import (
    ONE,
    ZERO,
    minimum,
    spliced,
)
from tilec.ir.provenance import Slice
from tilec.ir.tile import Value
from tilec.ops.checks import check_at_most
from tilec.ops.elementwise import ADD
from tilec.ops.elementwise.choices import ge, where
from tilec.ops.elementwise.operands import default_float
from tilec.ops.lengths import check_all_paired, is_tile
from tilec.ops.movement.indexing import index_select
from tilec.ops.movement.layout import CONCAT, FILL_FIRST, LAYOUT
from tilec.ops.operands import (
    as_axis,
    as_scalar,
    as_tensor,
    describe,
    is_tensor,
    require_fit,
    scalar_kind,
    with_one_dtype,
)
from tilec.ops.primitives import (
    arrange,
    common_extent,
    converted,
    crop,
    iota,
)
from tilec.ops.tiles import fillpad


@LAYOUT.entry
def concat(ts: Any, dim: int = 0) -> Any:
    """Joins a list of tensors along `dim`. Only the last part that holds data may have padding along it."""
    if not isinstance(ts, list | tuple) or not ts:
        raise CompileError(f"concat takes a list of tensors that is not empty, not {describe(ts)}")
    parts = with_one_dtype([as_tensor(t, "each part") for t in ts])
    first = parts[0]
    axis = as_axis(dim, first.rank)
    for before, part in pairwise(parts):
        reason = f"cannot concat {list(before.shape)} and {list(part.shape)} along axis {axis}"
        if part.rank != first.rank:
            raise CompileError(reason)
        for k in set(range(first.rank)) - {axis}:
            current().require(part.shape[k], "==", first.shape[k], reason)
    check_all_paired("concat", parts, (k for k in range(first.rank) if k != axis))
    kinds = [current().provenance.slice_of(part, axis) for part in parts[:-1]]
    if Slice.VARIABLE in kinds and not any(is_tile(part, axis) for part in parts[:-1]):
        return _closed_up(parts, axis)
    return _joined(parts, axis)


def _joined(parts: Sequence[Value], axis: int) -> Value:
    first, size, extent = parts[0], ZERO, ZERO
    for part in parts:
        if extent != size:
            problem = "concat follows parts with only {} of {} elements valid"
            check_at_most(minimum(size - extent, part.valid[axis]), 0, problem, extent, size, hint=FILL_FIRST)
        size, extent = size + part.shape[axis], extent + part.valid[axis]
    require_fit(size, "the joined shape")
    valid = tuple(extent if k == axis else common_extent(parts, k) for k in range(first.rank))
    shape = spliced(first.shape, axis, size)
    return current().value(CONCAT, tuple(parts), first.dtype, shape, valid, AxisAttrs(axis))


def _closed_up(parts: Sequence[Value], axis: int) -> Value:
    """Slices of variable lengths are joined at their full sizes, and a gather then skips the gaps."""
    whole, provenance = _joined([fillpad(part) for part in parts], axis), current().provenance
    ends = list(accumulate(part.valid[axis] for part in parts))
    positions = places = iota(whole.shape[axis], ends[-1])
    for part, end in zip(parts[:-1], ends, strict=False):
        positions = ADD(positions, where(ge(places, end), part.shape[axis] - part.valid[axis], 0))
    valid = tuple(ends[-1] if k == axis else common_extent(parts, k) for k in range(whole.rank))
    result = crop(index_select(whole, axis, positions), whole.shape, valid)
    kinds = {k: kind for part in parts for k, kind in provenance.slices.get(part, {}).items()}
    provenance.mark_slices(result, (kinds | {axis: Slice.VARIABLE}).items())
    return result


@LAYOUT.entry
def stack(ts: Any, dim: int = 0) -> Any:
    """Joins a list of tensors of one shape along a new axis."""
    if not isinstance(ts, list | tuple) or not ts:
        raise CompileError(f"stack takes a list of tensors that is not empty, not {describe(ts)}")
    is_fp64 = any(is_tensor(t) and t.dtype.real is FP64 for t in ts)
    floats = FP64 if is_fp64 else default_float(ts)
    parts = [_as_zero_dim(t, floats) if scalar_kind(t) else as_tensor(t, "each part") for t in ts]
    for before, part in pairwise(parts):
        reason = f"cannot stack {list(before.shape)} and {list(part.shape)}"
        if part.rank != before.rank:
            raise CompileError(reason)
        for size, wanted in zip(part.shape, before.shape, strict=True):
            current().require(size, "==", wanted, reason)
    axis = as_axis(dim, parts[0].rank + 1)
    places, shape = [k + (k >= axis) for k in range(parts[0].rank)], spliced(parts[0].shape, axis, ONE, count=0)
    return concat([arrange(part, places, shape) for part in parts], axis)


def _as_zero_dim(number: Any, floats: DType) -> Value:
    """A number as a 0-d value. It has lost its dtype by becoming a number, so a float gets `floats`."""
    value = as_scalar(number, "each part")
    return converted(value, {"float": floats, "complex": floats.complex}.get(value.dtype.kind, value.dtype))
