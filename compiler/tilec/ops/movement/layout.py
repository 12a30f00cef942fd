"""Reshapes, permutations and concatenations. Each tracks the valid box, and refuses where it would not stay a box."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.attributes import AxisAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import INT32, INT64, DType
from tilec.ir.index import (
    ONE,
    ZERO,
    Compound,
    Index,
    Shape,
    at_most,
    ceildiv,
    index,
    maximum,
    minimum,
    product,
    spliced,
)
from tilec.ir.tile import Op, Value
from tilec.ops import elementwise as ew
from tilec.ops.checks import check_at_most, check_position
from tilec.ops.lengths import bounded, broadcast_exactly, check_lengths, with_lengths
from tilec.ops.operands import (
    as_axis,
    as_index,
    as_integers,
    as_language_value,
    as_shape,
    as_tensor,
    describe,
)
from tilec.ops.primitives import (
    Array,
    Extents,
    arrange,
    as_zero_dim,
    constant,
    converted,
    from_index,
    iota,
)
from tilec.ops.sections import Section, taking_loose_sizes

LAYOUT = Section("Layout")

_LONGEST_EXTENT = 24
FILL_FIRST = "call fillpad() first, so that the tile is fully valid"


def _in_shape(valid: Extents, _: DType, array: Array, axis: int) -> Array:
    return array.reshape(valid)


def _merged_source(value: Value, element: Shape) -> Shape:
    axis = value.attrs(AxisAttrs).axis
    inner = value.operands[0].shape[axis + 1]
    return (*element[:axis], element[axis] // inner, element[axis] % inner, *element[axis + 1 :])


def _split_source(value: Value, element: Shape) -> Shape:
    axis = value.attrs(AxisAttrs).axis
    return (*element[:axis], element[axis] * value.shape[axis + 1] + element[axis + 1], *element[axis + 2 :])


def _joined(valid: Extents, _: DType, *arrays: Array, axis: int) -> Array:
    box = tuple(slice(None if k == axis else extent) for k, extent in enumerate(valid))
    return np.concatenate([array[box] for array in arrays], axis)


MERGE = Op("merge", "layout", _in_shape, index_map=_merged_source)
SPLIT = Op("split", "layout", _in_shape, index_map=_split_source)
CONCAT = Op("concat", "pieces", _joined)


def _merge(value: Value, axis: int) -> Value:
    (outer, inner), (rows, columns) = value.shape[axis : axis + 2], value.valid[axis : axis + 2]
    if columns != inner:
        problem = "reshape merges an axis with only {} of {} elements valid"
        check_at_most(minimum(rows - 1, inner - columns, columns), 0, problem, columns, inner, hint=FILL_FIRST)
    shape = spliced(value.shape, axis, outer * inner, count=2)
    valid = spliced(value.valid, axis, rows * columns, count=2)
    return current().value(MERGE, (value,), value.dtype, shape, valid, AxisAttrs(axis))


def _split(value: Value, axis: int, outer: Index, inner: Index) -> Value:
    extent = value.valid[axis]
    rows, columns = outer if extent == value.shape[axis] else extent.divide_exactly(inner), inner
    if rows is None:
        problem = "reshape splits {} valid elements into rows of {}"
        check_at_most(minimum(extent % inner, extent - inner), 0, problem, extent, inner, hint=FILL_FIRST)
        rows = current().compact(minimum(outer, maximum(0, ceildiv(extent, inner))), outer, _LONGEST_EXTENT)
        columns = current().compact(minimum(extent, inner), inner, _LONGEST_EXTENT)
    shape, valid = spliced(value.shape, axis, outer, inner), spliced(value.valid, axis, rows, columns)
    return current().value(SPLIT, (value,), value.dtype, shape, valid, AxisAttrs(axis))


def _groups(old: Shape, new: Shape) -> list[tuple[int, Shape]]:
    """Pairs runs of old axes (by their count) with runs of new sizes that hold as many elements."""
    for count in range(1, len(old)):
        for taken in range(1, len(new)):
            if product(old[:count]) != ZERO and _fills(old[:count], new[:taken]) and _fills(old[count:], new[taken:]):
                return [(count, new[:taken]), *_groups(old[count:], new[taken:])]
    if len(old) > 1 and len(new) > 1 and old[0] == new[0] != ZERO:
        return [(1, new[:1]), *_groups(old[1:], new[1:])]
    return [(len(old), new)]


def _fills(old: Shape, new: Shape) -> bool:
    """Whether they hold as many elements, given that both whole shapes do. `h // 2` by 2 can then only be `h`."""
    total = product(new)
    # An exported kernel's signature depends on whether it merges axes, so there the rule stays the plain one.
    for size in new if current().assumed_no_overflow is not None else ():
        if isinstance(atom := size.atom, Compound) and atom.kind == "div" and at_most(0, atom.args[1]):
            whole, by = atom.args
            if whole in old and (rest := total.divide_exactly(size * by)):
                total = rest * whole
    return total == product(old)


def _as_lengths(shape: Any) -> Shape:
    return as_integers(shape if isinstance(shape, list | tuple) else [shape], "the shape")


def _completed(lengths: Shape, total: Index) -> Shape:
    """The shape, with the size that -1 stands for filled in."""
    sizes = list(bounded(lengths))
    if sizes.count(index(-1)) == 1:
        known = product(size for size in sizes if size != -1)
        sizes[sizes.index(index(-1))] = total.divide_exactly(known) or total // known
    return as_shape(sizes)


def _without_unit_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != ONE] or [0]


@LAYOUT.entry
@taking_loose_sizes(1)
def reshape(t: Any, shape: Any) -> Any:
    """The same elements, row by row, in another shape. One size may be -1."""
    value, lengths = as_tensor(t, "what is reshaped"), _as_lengths(shape)
    return check_lengths("reshape", reshaped(value, _completed(lengths, product(value.shape))), lengths)


def reshaped(value: Value, target: Shape) -> Value:
    total = product(value.shape)
    current().require(product(target), "==", total, f"cannot reshape {list(value.shape)} to {list(target)}")
    if not (value.rank and target):
        for extent in value.valid:
            check_position(ZERO, extent)
        return as_zero_dim(arrange(value, [None] * value.rank, target))
    old_axes, new_axes = _without_unit_axes(value.shape), _without_unit_axes(target)
    old, new = tuple(value.shape[k] for k in old_axes), tuple(target[k] for k in new_axes)
    value = arrange(value, [old_axes.index(k) if k in old_axes else None for k in range(value.rank)], old)
    groups = _groups(old, new)
    for axis, (count, _) in enumerate(groups):
        for _ in range(count - 1):
            value = _merge(value, axis)
    for axis, (_, parts) in reversed(list(enumerate(groups))):
        for last in range(len(parts) - 1, 0, -1):
            value = _split(value, axis, product(parts[:last]), parts[last])
    return arrange(value, new_axes, target)


@LAYOUT.entry
def flatten(t: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    """Merges the axes from `start_dim` to `end_dim` into one."""
    value = as_tensor(t, "what is flattened")
    first, last = (as_axis(dim, value.rank, allow_zero_dim=True) for dim in (start_dim, end_dim))
    if first > last:
        raise CompileError(f"start_dim is {first}, which comes after end_dim, {last}")
    if ONE in value.shape[first : last + 1] or not value.rank:
        size = product(value.shape[first : last + 1])
        return reshaped(value, spliced(value.shape, first, size, count=last + 1 - first))
    for _ in range(last - first):
        value = _merge(value, first)
    return value


@LAYOUT.entry
def unflatten(t: Any, dim: int, sizes: Any) -> Any:
    """Splits an axis into several. One size may be -1."""
    value = as_tensor(t, "what is unflattened")
    axis = as_axis(dim, value.rank)
    lengths = _as_lengths(sizes)
    parts = _completed(lengths, value.shape[axis])
    reason = f"cannot split axis {axis} of {list(value.shape)} into {list(parts)}"
    current().require(product(parts), "==", value.shape[axis], reason)
    if not parts:
        raise CompileError(reason)
    as_shape(spliced(value.shape, axis, *parts))
    for last in range(len(parts) - 1, 0, -1):
        value = _split(value, axis, product(parts[:last]), parts[last])
    return check_lengths("unflatten", value, (index(-1),) * axis + lengths)


def permuted(value: Value, order: list[int]) -> Value:
    return arrange(value, [order.index(axis) for axis in range(value.rank)], tuple(value.shape[k] for k in order))


def swapped(value: Value, a: int, b: int) -> Value:
    return permuted(value, [b if axis == a else a if axis == b else axis for axis in range(value.rank)])


@LAYOUT.entry
@taking_loose_sizes(1)
def permute(t: Any, dims: Any) -> Any:
    """Reorders the axes: axis k of the result is axis dims[k] of t."""
    value = as_tensor(t, "what is permuted")
    order = [as_axis(dim, value.rank) for dim in dims] if isinstance(dims, list | tuple) else []
    if sorted(order) != list(range(value.rank)):
        raise CompileError(f"dims must list each of the {value.rank} axes once")
    return permuted(value, order)


@LAYOUT.entry
def transpose(t: Any, d0: int, d1: int) -> Any:
    """Swaps two axes."""
    value = as_tensor(t, "what is transposed")
    return swapped(value, as_axis(d0, value.rank, "d0"), as_axis(d1, value.rank, "d1"))


@LAYOUT.entry
def unsqueeze(t: Any, dim: int) -> Any:
    """Inserts an axis of size 1."""
    value = as_tensor(t, "what is unsqueezed")
    axis = as_axis(dim, value.rank + 1)
    return arrange(value, [k + (k >= axis) for k in range(value.rank)], spliced(value.shape, axis, ONE, count=0))


@LAYOUT.entry
def squeeze(t: Any, dim: int) -> Any:
    """Removes an axis of size 1."""
    value = as_tensor(t, "what is squeezed")
    axis = as_axis(dim, value.rank)
    current().require(value.shape[axis], "==", ONE, f"axis {axis} of {list(value.shape)} does not have size 1")
    if value.rank == 1:
        check_position(ZERO, value.valid[0])
    axes = [None if k == axis else k - (k > axis) for k in range(value.rank)]
    return as_language_value(arrange(value, axes, spliced(value.shape, axis)))


@LAYOUT.entry
@taking_loose_sizes(1)
def expand(t: Any, shape: Any) -> Any:
    """Repeats axes of size 1, and adds leading ones, up to `shape`. A size of -1 keeps that axis."""
    value = as_tensor(t, "what is expanded")
    sizes = as_integers(shape, "the shape")
    lead = len(sizes) - value.rank
    asked = enumerate(bounded(sizes))
    target = as_shape([value.shape[k - lead] if size == -1 and 0 <= lead <= k else size for k, size in asked])
    return with_lengths(check_lengths("expand", broadcast_exactly(value, target, "expand"), sizes), sizes)


def _triangle(t: Any, diagonal: Any, keeps: ew.Elementwise) -> Value:
    value = as_tensor(t, "the matrix")
    if value.rank < 2:
        raise CompileError(f"expected a tensor of rank 2 or more, not {describe(value)}")
    height, width = value.shape[-2:]
    # Narrow positions fill twice the lanes, and clamping the diagonal lets them hold it.
    dtype = INT32 if at_most(height + width, 1 << 30) else INT64
    shift = converted(from_index(minimum(width, maximum(-height, as_index(diagonal, "the diagonal")))), dtype)
    rows, columns = (
        arrange(converted(iota(value.shape[axis], value.valid[axis]), dtype), [axis], value.shape)
        for axis in (value.rank - 2, value.rank - 1)
    )
    kept = keeps.of([columns, ew.ADD.of([rows, shift], dtype)], dtype)
    return ew.WHERE.of([kept, value, constant(0, value.dtype)], value.dtype)


@LAYOUT.entry
def triu(t: Any, diagonal: Any = 0) -> Any:
    """Zeroes what lies below a diagonal of the last two axes."""
    return _triangle(t, diagonal, ew.GE)


@LAYOUT.entry
def tril(t: Any, diagonal: Any = 0) -> Any:
    """Zeroes what lies above a diagonal of the last two axes."""
    return _triangle(t, diagonal, ew.LE)
