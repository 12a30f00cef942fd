"""Reductions and scans. They cover valid elements only."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.attributes import ReduceAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, FP32, FP64, INT32, INT64, UINT64, DType
from tilec.ir.index import ONE, product
from tilec.ir.tile import Op, Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise.choices import where
from tilec.ops.elementwise.operands import NO_ORDER
from tilec.ops.movement.indexing import Ranked
from tilec.ops.operands import as_axis, as_flag, as_language_value, as_tensor
from tilec.ops.primitives import Array, Extents, arrange, as_zero_dim, constant, converted, from_index, in_double, iota
from tilec.ops.sections import Section

REDUCTIONS = Section("Reductions and scans")


def _reduced(_: Extents, dtype: DType, array: Array, combine: str, axes: Extents) -> Any:
    match combine:
        case "add":
            return in_double(array).sum(axes) + 0
        case "mul":
            return in_double(array).prod(axes)
        case "maximum":
            return array.max(axes, initial=dtype.lowest)
    return array.min(axes, initial=dtype.highest)


def _located(valid: Extents, _: DType, array: Array, combine: str, axes: Extents) -> Any:
    """The reference of argmax and argmin: the least position of the extreme, which is a NaN if there is one."""
    rows = np.moveaxis(array, axes, range(-len(axes), 0)).reshape(*valid, -1) if array.size else np.zeros((*valid, 1))
    return rows.argmax(-1) if combine == "maximum" else rows.argmin(-1)


def _scanned(_: Extents, __: DType, array: Array, combine: str, axes: Extents) -> Any:
    operation = np.multiply if combine == "mul" else getattr(np, combine)
    return operation.accumulate(in_double(array), axes[0])


POSITION = Op("position", "arg_reduce", _located)
REDUCE = Op("reduce", "reduce", _reduced)
SCAN = Op("scan", "scan", _scanned)

Axes = tuple[int, ...]


def _check_order(value: Value, combine: str) -> None:
    if combine in ("maximum", "minimum") and value.dtype.kind == "complex":
        raise CompileError(f"a tensor of {value.dtype} has no {combine}", NO_ORDER)


def reduce(value: Value, combine: str, axes: Axes) -> Value:
    _check_order(value, combine)
    if value.dtype is BOOL:
        return ew.GT.of([reduce(converted(value, INT32), combine, axes), constant(0, INT32)], INT32)
    if value.dtype.kind == "int" and value.dtype.lane is not value.dtype and combine in ("add", "mul"):
        return converted(reduce(converted(value, value.dtype.lane), combine, axes), value.dtype)  # the cast wraps it
    kept = [axis for axis in range(value.rank) if axis not in axes]
    shape, valid = tuple(value.shape[axis] for axis in kept), tuple(value.valid[axis] for axis in kept)
    return current().value(REDUCE, (value,), value.dtype, shape, valid, ReduceAttrs(combine, axes))


def _with_axes_kept(result: Value, source: Value, axes: Axes) -> Value:
    shape = tuple(ONE if axis in axes else size for axis, size in enumerate(source.shape))
    return arrange(result, [axis for axis in range(source.rank) if axis not in axes], shape)


def _reduction(how: Callable[[Value, Axes], Value], t: Any, dim: Any, keepdim: Any) -> Any:
    value = as_tensor(t, "what is reduced")
    if not value.rank:
        return as_zero_dim(arrange(_reduction(how, arrange(value, [], (ONE,)), dim, True), [None], ()))
    dims = range(value.rank) if dim is None else dim if isinstance(dim, list | tuple) else [dim]
    axes = tuple(sorted(as_axis(axis, value.rank) for axis in dims))
    if not axes or len(set(axes)) < len(axes):
        raise CompileError(f"dim must name each axis at most once, and at least one; got {dim}")
    result = how(value, axes)
    return _with_axes_kept(result, value, axes) if as_flag(keepdim, "keepdim") else as_language_value(result)


def summable(value: Value) -> Value:
    return value if value.dtype.is_inexact or value.dtype is UINT64 else converted(value, INT64)


def _mean(value: Value, axes: Axes) -> Value:
    count = from_index(product(value.valid[axis] for axis in axes))
    if value.dtype.is_inexact:
        return ew.DIV.of([reduce(value, "add", axes), converted(count, value.dtype.compute)], value.dtype)
    return converted(_mean(converted(value, FP64), axes), FP32)


def position_of(combine: str, value: Value, axes: Axes) -> Value:
    _check_order(value, combine)
    kept = [axis for axis in range(value.rank) if axis not in axes]
    shape, valid = tuple(value.shape[axis] for axis in kept), tuple(value.valid[axis] for axis in kept)
    terms = converted(value, INT32) if value.dtype is BOOL else value
    return current().value(POSITION, (terms,), INT64, shape, valid, ReduceAttrs(combine, axes))


@REDUCTIONS.entry
def sum(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The sum over `dim`: an axis, a tuple of axes, or all. Integers and bools give int64."""
    return _reduction(lambda value, axes: reduce(summable(value), "add", axes), t, dim, keepdim)


@REDUCTIONS.entry
def prod(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The product over `dim`. Integers and bools give int64."""
    return _reduction(lambda value, axes: reduce(summable(value), "mul", axes), t, dim, keepdim)


@REDUCTIONS.entry
def mean(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The mean over `dim`; NaN over nothing. Integers and bools give fp32."""
    return _reduction(_mean, t, dim, keepdim)


@REDUCTIONS.entry
def amax(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The largest element over `dim`. A NaN wins, and an empty axis gives the dtype's lowest value."""
    return _reduction(lambda value, axes: reduce(value, "maximum", axes), t, dim, keepdim)


@REDUCTIONS.entry
def amin(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The smallest element over `dim`. A NaN wins, and an empty axis gives the dtype's highest value."""
    return _reduction(lambda value, axes: reduce(value, "minimum", axes), t, dim, keepdim)


@REDUCTIONS.entry
def argmax(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The first position of the largest element, as int64. Over several axes it counts valid elements row by row."""
    return _reduction(lambda value, axes: position_of("maximum", value, axes), t, dim, keepdim)


@REDUCTIONS.entry
def argmin(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """The first position of the smallest element, as int64."""
    return _reduction(lambda value, axes: position_of("minimum", value, axes), t, dim, keepdim)


@partial(REDUCTIONS.entry, name="any")
def any_(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """Whether any element over `dim` is non-zero."""
    return amax(converted(as_tensor(t, "what is reduced"), BOOL), dim, keepdim)


@partial(REDUCTIONS.entry, name="all")
def all_(t: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """Whether all elements over `dim` are non-zero."""
    return amin(converted(as_tensor(t, "what is reduced"), BOOL), dim, keepdim)


def scan(value: Value, combine: str, dim: Any) -> Value:
    _check_order(value, combine)
    axis = as_axis(dim, value.rank, allow_zero_dim=True)
    if not value.rank:
        return value
    return current().value(SCAN, (value,), value.dtype, value.shape, value.valid, ReduceAttrs(combine, (axis,)))


@REDUCTIONS.entry
def cumsum(t: Any, dim: int) -> Any:
    """Running sums along `dim`. Integers and bools give int64."""
    return scan(summable(as_tensor(t, "what is summed")), "add", dim)


@REDUCTIONS.entry
def cumprod(t: Any, dim: int) -> Any:
    """Running products along `dim`. Integers and bools give int64."""
    return scan(summable(as_tensor(t, "what is multiplied")), "mul", dim)


def _running_extreme(t: Any, combine: str, dim: Any) -> Ranked:
    value = as_tensor(t, "what is scanned")
    terms = converted(value, INT32) if value.dtype is BOOL else value
    extremes, axis = scan(terms, combine, dim), as_axis(dim, value.rank, allow_zero_dim=True)
    places = arrange(iota(value.shape[axis], value.valid[axis]), [axis], value.shape) if value.rank else 0
    records = where(ew.OR(ew.EQ(terms, extremes), ew.NE(terms, terms)), places, 0)
    return Ranked(converted(extremes, BOOL) if value.dtype is BOOL else extremes, scan(records, "maximum", dim))


@REDUCTIONS.entry
def cummax(t: Any, dim: int) -> Any:
    """(values, indices) of the largest element so far along `dim`. A NaN wins, and so does the later of a tie."""
    return _running_extreme(t, "maximum", dim)


@REDUCTIONS.entry
def cummin(t: Any, dim: int) -> Any:
    """(values, indices) of the smallest element so far along `dim`."""
    return _running_extreme(t, "minimum", dim)
