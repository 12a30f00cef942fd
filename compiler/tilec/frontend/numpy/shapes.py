"""The routines that make arrays, and that view or join them. The library writes the others over these."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import arrays, conversion, layouts, numbers, sizes, ufuncs
from tilec.frontend.numpy.arrays import Array, Part, Reshaped
from tilec.frontend.numpy.broadcasting import check_fits, common_shape
from tilec.frontend.numpy.conversion import as_array, as_axes, as_axis, as_dtype, as_index, as_indices, as_shape
from tilec.frontend.numpy.errors import check
from tilec.frontend.numpy.layouts import Order
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.views import Axis, View, counting_along
from tilec.ir.attributes import PadAttrs
from tilec.ir.builder import current
from tilec.ir.index import ONE, ZERO, Index, Shape, index, product, spliced
from tilec.ops import elementwise as ew
from tilec.ops.movement import bitcasts, windows
from tilec.ops.primitives import as_zero_dim


def as_order(order: Any, model: Array | None, rank: int) -> Order:
    """That of a new array. "K" and "A" follow the model."""
    check(order in ("C", "F", "K", "A", None), ValueError, "order must be one of 'C', 'F', 'A', or 'K'")
    rows = tuple(range(rank))
    if order == "A" and model:
        order = "F" if is_contiguous(model, "F") and not is_contiguous(model, "C") else "C"
    if order in ("K", None) and model and model.rank == rank:
        return model.order
    return rows[::-1] if order == "F" else rows


def is_contiguous(array: Array, order: str) -> bool:
    arranged = array.permuted(as_order(order, None, array.rank))
    if (known := layouts.is_contiguous(*arranged.layout)) is None:
        raise CompileError("whether this array is contiguous depends on a loop or on data")
    return known


def zeros(shape: Any, dtype: Any = float, order: Any = "C", model: Array | None = None) -> Array:
    lengths = as_shape(shape)
    return conversion.zeros(as_dtype(dtype), lengths, as_order(order, model, len(lengths)))


def iota(count: Any) -> Array:
    shape = as_shape(count)
    return arrays.holding(counting_along(0, shape), shape)


def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> Any:
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(object, RunTimeList):
        return staging().evaluator.call_library("_array_of_list", object, dtype, order, ndmin)
    given = as_array(object, wanted)
    is_laid_out = order not in ("C", "F") or layouts.is_contiguous(
        *given.permuted(as_order(order, None, given.rank)).layout
    )
    must_copy = wanted not in (None, given.dtype) or not is_laid_out
    check(copy is not False or not (must_copy or given is not object), ValueError, "a copy cannot be avoided")
    made = given
    if must_copy or (conversion.as_flag(copy, "copy") and given is object):
        made = ufuncs.cast(given, wanted or given.dtype, as_order(order, given, given.rank))
        if is_laid_out is None and not copy:
            next(made.storages).may_be_view_of(given)
    added = (Axis(ONE, (ZERO,) * made.rank),) * (sizes.compiled_in(as_index(ndmin), "ndmin") - made.rank)
    return made.viewed(View(made.whole.offsets, added + made.whole.axes)) if added else made


def _completed(lengths: Shape, total: Index) -> Shape:
    unknown = [k for k, length in enumerate(lengths) if sizes.decide(length) is False]
    check(len(unknown) < 2, ValueError, "can only specify one unknown dimension")
    known = tuple(ONE if k in unknown else sizes.as_length(length) for k, length in enumerate(lengths))
    size, problem = product(known), "cannot reshape an array of {} elements into {}"
    if unknown:
        sizes.check_at_most(1, size, ValueError, problem, total, size)
        missing = total.divide_exactly(size) or total // size
        known = spliced(known, unknown[0], sizes.as_length(missing))
    sizes.check_equal(total, product(known), ValueError, problem)
    return known


def reshape(a: Any, shape: Any) -> Array:
    source = as_array(a)
    new = _completed(as_indices(shape), product(source.shape))
    long = [axis for axis in source.whole.axes if axis.length != ONE]
    if [axis.length for axis in long] == [length for length in new if length != ONE]:
        axes = tuple(Axis(ONE, source.whole.offsets) if length == ONE else long.pop(0) for length in new)
        return source.viewed(View(source.whole.offsets, axes))
    if (strides := layouts.reshaped(*source.layout, new)) in (False, None):
        return _reshaped_copy(source, new, may_be_view=strides is None)
    while isinstance(source.base, Reshaped) and source.view == View.whole(source.base.shape):
        source = source.base.source
    assert isinstance(strides, tuple)
    return Array.of(Reshaped(source, new), strides, as_array(a).is_writeable)


def _reshaped_copy(source: Array, shape: Shape, *, may_be_view: bool) -> Array:
    copy = arrays.holding(arrays.reshape_value(source.read(), source.shape, shape), shape)
    if may_be_view:
        next(copy.storages).may_be_view_of(source)
    return copy


def ravel(a: Any, *, copies: bool = False) -> Array:
    source = as_array(a)
    if is_view := not copies and layouts.is_contiguous(*source.layout):
        return reshape(source, -1) if source.rank != 1 else source
    return _reshaped_copy(source, (sizes.as_length(product(source.shape)),), may_be_view=is_view is None)


def flat(source: Array) -> Array:
    """Its elements, row by row, whatever its strides."""
    return Array.of(Reshaped(source, (sizes.as_length(product(source.shape)),)), None, source.is_writeable)


def transpose(a: Any, axes: Any = None) -> Array:
    source = as_array(a)
    order = tuple(reversed(range(source.rank))) if axes is None else as_axes(axes, source.rank)
    check(len(order) == source.rank, ValueError, "axes don't match array")
    return source.permuted(order)


def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return tuple(map(numbers.integer, common_shape(map(as_shape, args))))


def broadcast_to(array: Any, shape: Any) -> Array:
    source, target = as_array(array), as_shape(shape)
    check_fits(source.shape, target)
    origin, lead = source.whole.offsets, len(target) - source.rank
    axes = [Axis(length, origin) for length in target]
    for k, axis in enumerate(source.whole.axes):
        is_one = (
            axis.length != target[lead + k]
            and not sizes.equal(axis.length, target[lead + k])
            and sizes.equal(axis.length, 1)
        )
        step = (
            numbers.raw_index(numbers.number(sizes.compared(ew.NE, axis.length, 1), bool))
            if is_one is None
            else index(int(not is_one))
        )
        axes[lead + k] = Axis(target[lead + k], spliced(origin, k, step))
    return source.viewed(View(origin, tuple(axes)), is_writeable=False)


def window(source: Array, axis: int, size: Any) -> Array:
    """The sliding windows along one axis."""
    width, whole = as_index(size), source.whole
    sizes.check_at_most(0, width, ValueError, "`window_shape` cannot contain negative values")
    sizes.check_at_most(width, source.shape[axis], ValueError, "window shape cannot be larger than input array shape")
    steps, most = whole.axes[axis].steps, sizes.bound(source.shape[axis]) + 1
    count, width = (sizes.named(length, most) for length in (source.shape[axis] - width + 1, width))
    axes = (*spliced(whole.axes, axis, Axis(count, steps)), Axis(width, steps))
    return source.viewed(View(whole.offsets, axes), is_writeable=False)


def diagonal(source: Array, is_writeable: bool) -> Array:
    """Of the last two axes."""
    *others, rows, columns = source.whole.axes
    steps = tuple(a + b for a, b in zip(rows.steps, columns.steps, strict=True))
    axes = (*others, Axis(sizes.smaller(rows.length, columns.length), steps))
    return source.viewed(View(source.whole.offsets, axes), is_writeable=is_writeable)


def part(source: Array, name: str) -> Array:
    if source.dtype.kind == "complex":
        strides = tuple(stride * index(2) for stride in source.strides)
        return Array.of(Part(source, name), strides, source.is_writeable)
    if name == "real":
        return source
    nothing = conversion.zeros(source.dtype, source.shape, as_order("A", source, source.rank))
    return nothing.viewed(nothing.whole, is_writeable=False)


def reinterpreted(source: Array, dtype: Any) -> Array:
    """`view`. It is a copy here, so neither may be written afterwards."""
    if (wanted := as_dtype(dtype)) is source.dtype:
        return source.viewed(source.whole)
    if wanted.size != source.dtype.size or "complex" in (wanted.kind, source.dtype.kind) or wanted.kind == "bool":
        raise CompileError("`view` takes only an integer or float dtype of the same size")
    value = numbers.cast(source.read(), numbers.supported(np.uint8)) if source.dtype.kind == "bool" else source.read()
    copy = arrays.holding(bitcasts.bitcast(as_zero_dim(value), wanted), source.shape, source.order)
    next(copy.storages).may_be_view_of(source)
    return copy


def concatenate(parts: Any, axis: Any, dtype: Any) -> Array:
    given = [as_array(each) for each in parts]
    check(bool(given), ValueError, "need at least one array to concatenate")
    first = given[0]
    check(first.rank > 0, ValueError, "zero-dimensional arrays cannot be concatenated")
    along = as_axis(axis, first.rank)
    for other in given:
        check(other.rank == first.rank, ValueError, "all the input arrays must have the same number of dimensions")
        for k in set(range(first.rank)) - {along}:
            sizes.check_equal(
                first.shape[k], other.shape[k], ValueError, "cannot join an axis of {} elements with one of {}"
            )
    wanted = conversion.common_dtype(given) if dtype is None else as_dtype(dtype)
    is_safe = all(np.can_cast(each.dtype.numpy, wanted.numpy, "same_kind") for each in given)
    check(is_safe, TypeError, f"cannot cast the arrays to {wanted.numpy} according to the rule 'same_kind'")
    total = sizes.as_length(sum((each.shape[along] for each in given), ZERO))
    is_plain = layouts.of_elementwise(each_layout := [each.layout for each in given]) is None
    order = None if is_plain else layouts.as_in_numpy(lambda *each: _joined_stand_ins(each, along), each_layout)
    joined, start = arrays.empty(wanted, spliced(first.shape, along, total), order), ZERO
    for each in given:
        axes = spliced(joined.whole.axes, along, Axis(each.shape[along], joined.whole.axes[along].steps))
        target = joined.viewed(View(spliced(joined.whole.offsets, along, start), axes))
        target.write(sizes.fitted(numbers.cast(each.read(), wanted), target.shape))
        start += each.shape[along]
    return joined


def _joined_stand_ins(parts: Any, axis: int) -> Any:
    shape = np.max([each.shape for each in parts], 0)
    return np.concatenate([np.broadcast_to(x, spliced(tuple(shape), axis, x.shape[axis])) for x in parts], axis)


def roll(source: Array, shift: Any, axis: int) -> Array:
    rolled = windows.rolled(source.read(), axis, as_index(shift), sizes.larger(source.shape[axis], ONE))
    return arrays.holding(rolled, source.shape, source.order)


def extended(source: Array, axis: int, before: Any, after: Any, filler: Any) -> Array:
    """Pads one axis with the filler, or without one by repeating its ends."""
    first, value = as_index(before), source.read()
    shape = spliced(source.shape, axis, sizes.as_length(first + source.shape[axis] + as_index(after)))
    box = value.dtype, sizes.bounds(shape), shape
    if filler is None:
        padded = current().value(windows.PAD_BY_MODE, (value,), *box, PadAttrs(axis, first, "replicate"))
    else:
        operands = value, conversion.assigned(filler, value.dtype, ())
        padded = current().value(windows.PAD, operands, *box, PadAttrs(axis, first))
    return arrays.holding(padded, shape, as_order("A", source, source.rank))
