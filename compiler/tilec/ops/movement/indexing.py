"""Ops whose positions come from data. Every position is checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.attributes import GatherAttrs, SortAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import INT32, INT64, DType
from tilec.ir.index import Shape, minimum, spliced
from tilec.ir.memory import Buffer
from tilec.ir.tile import Op, Scatter, Value
from tilec.ops.elementwise import common_shape, scalar_like
from tilec.ops.elementwise.operands import NO_ORDER
from tilec.ops.lengths import check_all_paired, check_fits, check_paired
from tilec.ops.movement import packed_rows
from tilec.ops.movement.layout import swapped
from tilec.ops.operands import as_axis, as_flag, as_shape, as_tensor, as_writable, assignable, describe, is_tensor
from tilec.ops.primitives import Array, Extents, arrange, broadcast, common_extent, converted, counting_along
from tilec.ops.sections import Section
from tilec.ops.writes import check_precision

INDEXING = Section("Indexing")
SORTING = Section("Order")
_Axes = tuple[int | None, ...]


class Ranked(NamedTuple):
    values: Any
    indices: Any


def _gathered(valid: Extents, _: DType, source: Array, *positions: Array, axes: _Axes, from_end: bool) -> Any:
    """The reference of gather."""
    chosen = (array[tuple(map(slice, valid))].astype(np.int64) for array in positions)
    key = tuple(next(chosen) if axis is None else counting_along(axis, valid) for axis in axes)
    return np.broadcast_to(source[key], valid)


def _ordered(valid: Extents, _: DType, array: Array, descending: bool) -> Any:
    """The reference of argsort. NaN is the largest value, and ties keep their order."""
    if descending:
        order = array.shape[-1] - 1 - np.argsort(array[..., ::-1], -1, kind="stable")[..., ::-1]
    else:
        order = np.argsort(array, -1, kind="stable")
    return order[..., : valid[-1]]


GATHER = Op("gather", "gather", _gathered, cost=6)
ORDER = Op("order", "sort", _ordered)


def _as_positions(index: Any, rank: int) -> Value:
    positions = as_tensor(index, "the index")
    if positions.dtype.kind != "int" or positions.rank != rank:
        raise CompileError(f"the index must be an integer tensor of rank {rank}, not {describe(positions)}")
    return positions


def _require_fit(positions: Value, other: Value | Buffer, but: int | None = None) -> None:
    reason = f"the index of shape {list(positions.shape)} does not fit in a tensor of shape {list(other.shape)}"
    for axis in range(positions.rank):
        if axis != but:
            current().require(other.shape[axis], ">=", positions.shape[axis], reason)
            if isinstance(other, Value):
                check_fits("index", positions.valid[axis], other, axis)


def gathered(source: Value, axes: _Axes, positions: Sequence[Value], shape: Shape, *, from_end: bool = False) -> Value:
    """Emits a gather. The positions have the result's shape. With `from_end`, negative ones count back."""
    valid = [common_extent(positions, k) if positions else size for k, size in enumerate(shape)]
    for axis, size, extent in zip(axes, source.shape, source.valid, strict=True):
        if axis is not None and (extent != size or size != shape[axis]):
            valid[axis] = minimum(valid[axis], extent)
    return current().value(GATHER, (source, *positions), source.dtype, shape, tuple(valid), GatherAttrs(axes, from_end))


def _gather(source: Value, axis: int, positions: Value) -> Value:
    return gathered(source, tuple(None if k == axis else k for k in range(source.rank)), [positions], positions.shape)


def subscripted(source: Value, subscripts: Mapping[int, Any]) -> Value:
    """NumPy's advanced indexing. The subscripts' common shape replaces their axes if adjacent, or else goes first."""
    positions = [as_tensor(subscript, "a subscript") for subscript in subscripts.values()]
    for value in positions:
        if value.dtype.kind != "int":
            raise CompileError(f"a subscript must hold integers or bools, but it is {describe(value)}")
    if packed_rows.is_whole(source) and list(subscripts) == [0]:
        return packed_rows.rows_of(source, positions[0], from_end=True)
    common = common_shape("[]", [value.shape for value in positions])
    first = min(subscripts) if max(subscripts) - min(subscripts) < len(subscripts) else 0
    others = [k for k in range(source.rank) if k not in subscripts]
    places = {k: place + len(common) * (place >= first) for place, k in enumerate(others)}
    shape = (*(source.shape[k] for k in others[:first]), *common, *(source.shape[k] for k in others[first:]))
    positions = [broadcast(value, common) for value in positions]
    check_all_paired("[]", positions, range(len(common)))
    spread = [arrange(value, range(first, first + len(common)), shape) for value in positions]
    return gathered(source, tuple(map(places.get, range(source.rank))), spread, shape, from_end=True)


@INDEXING.entry
def gather(t: Any, dim: int, index: Any) -> Any:
    """For dim 1: result[i, j] = t[i, index[i, j]]."""
    source = as_tensor(t, "what is gathered")
    axis, positions = as_axis(dim, source.rank), _as_positions(index, source.rank)
    _require_fit(positions, source, but=axis)
    return _gather(source, axis, positions)


@INDEXING.entry
def index_select(t: Any, dim: int, index: Any) -> Any:
    """For dim 0: result[i, j] = t[index[i], j]."""
    source = as_tensor(t, "what is selected from")
    axis, positions = as_axis(dim, source.rank), _as_positions(index, 1)
    if packed_rows.is_whole(source) and axis == 0:
        return packed_rows.rows_of(source, positions, from_end=False)
    return _gather(source, axis, arrange(positions, [axis], spliced(source.shape, axis, *positions.shape)))


def _as_source(src: Any, target: Buffer, shape: Shape) -> Value:
    check_precision(target, src)
    if not is_tensor(src):
        return broadcast(scalar_like(src, target.dtype), shape)
    if src.rank != target.rank:
        raise CompileError(f"src is {describe(src)}, but the destination has rank {target.rank}")
    return assignable(src, target.dtype, "a write")


def _scatter(target: Buffer, axis: int, positions: Value, value: Value, combine: str | None) -> None:
    if combine and target.dtype.kind == "bool":
        raise CompileError("a sum by positions does not take bool", "use scatter_(), or an integer tensor")
    extents = tuple(map(minimum, positions.valid, value.valid))
    current().emit(Scatter(target, axis, positions, value, extents, current().span, combine))


@INDEXING.entry
def scatter_(t: Any, dim: int, index: Any, src: Any) -> Any:
    """For dim 1: t[i, index[i, j]] = src[i, j]. Of duplicates the last wins. src may be a number."""
    return _scatter_each(t, dim, index, src, None)


@INDEXING.entry
def scatter_add_(t: Any, dim: int, index: Any, src: Any) -> Any:
    """For dim 1: t[i, index[i, j]] += src[i, j]. src may be a number."""
    return _scatter_each(t, dim, index, src, "add")


def _scatter_each(t: Any, dim: int, index: Any, src: Any, combine: str | None) -> Buffer:
    target = as_writable(t, "the destination")
    axis, positions = as_axis(dim, target.rank), _as_positions(index, target.rank)
    value = _as_source(src, target, positions.shape)
    _require_fit(positions, target, but=axis)
    _require_fit(positions, value)
    _scatter(target, axis, positions, value, combine)
    return target


@INDEXING.entry
def index_add_(t: Any, dim: int, index: Any, src: Any) -> Any:
    """For dim 0: t[index[i], j] += src[i, j]. src may be a number."""
    target = as_writable(t, "the destination")
    axis, positions = as_axis(dim, target.rank), _as_positions(index, 1)
    shape = spliced(target.shape, axis, *positions.shape)
    value = _as_source(src, target, shape)
    for size, wanted in zip(value.shape, shape, strict=True):
        current().require(size, "==", wanted, f"src has shape {list(value.shape)}, but must have {list(shape)}")
    check_paired("index_add_", [(positions, 0), (value, axis)])
    for other in set(range(target.rank)) - {axis}:
        check_fits("index_add_", target.shape[other], value, other)
    _scatter(target, axis, arrange(positions, [axis], shape), value, "add")
    return target


def _order(source: Value, axis: int, count: Shape, descending: bool) -> Value:
    if source.dtype.kind == "complex":
        raise CompileError(f"a tensor of {source.dtype} cannot be sorted", NO_ORDER)
    last = source.rank - 1
    rows = swapped(converted(source, INT32) if source.dtype.kind == "bool" else source, axis, last)
    shape, valid = spliced(rows.shape, last, *count), (*rows.valid[:last], minimum(rows.valid[last], *count))
    return swapped(current().value(ORDER, (rows,), INT64, shape, valid, SortAttrs(descending)), axis, last)


@SORTING.entry
def argsort(t: Any, dim: int = -1, descending: bool = False) -> Any:
    """The positions that sort t along `dim`, as int64. Ties keep their order, and NaN is the largest."""
    source = as_tensor(t, "what is sorted")
    axis = as_axis(dim, source.rank)
    return _order(source, axis, source.shape[axis : axis + 1], as_flag(descending, "descending"))


@SORTING.entry
def sort(t: Any, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """(values, indices) in order along `dim`. It is always stable."""
    source = as_tensor(t, "what is sorted")
    positions = argsort(source, dim, descending)
    return Ranked(_gather(source, as_axis(dim, source.rank), positions), positions)


@SORTING.entry
def topk(t: Any, k: Any, dim: int = -1, largest: bool = True) -> Any:
    """(values, indices) of the k largest or smallest along `dim`, in order. Ties go to the lower index."""
    source = as_tensor(t, "what is ranked")
    axis, count = as_axis(dim, source.rank), as_shape([k], "k")
    current().require(source.shape[axis], ">=", count[0], f"k is {k}, but the axis has size {source.shape[axis]}")
    check_fits("topk", count[0], source, axis)
    positions = _order(source, axis, count, as_flag(largest, "largest"))
    return Ranked(_gather(source, axis, positions), positions)
