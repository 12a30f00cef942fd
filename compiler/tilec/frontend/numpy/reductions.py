"""`reduce` and `accumulate` of the ufuncs that the tile language can combine in any order, and arg extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.frontend.numpy import arrays, conversion, numbers, sizes, ufuncs
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.conversion import as_array, as_axes, as_axis, as_dtype, as_flag, assigned
from tilec.frontend.numpy.errors import as_at_run_time, check
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.views import spread
from tilec.ir.dtypes import BOOL, INT32, DType, identity
from tilec.ir.index import ONE, Symbol, product
from tilec.ir.tile import Value
from tilec.ops import reductions
from tilec.ops.emitting import let
from tilec.ops.primitives import constant, converted

_COMBINES: dict[Any, str] = {np.add: "add", np.multiply: "mul", np.maximum: "maximum", np.minimum: "minimum"}
_OF_BOOLS: dict[Any, str] = {
    **dict.fromkeys([np.add, np.maximum, np.logical_or, np.bitwise_or], "maximum"),
    **dict.fromkeys([np.multiply, np.minimum, np.logical_and, np.bitwise_and], "minimum"),
}


def _dtype(method: Any, array: Array, dtype: Any) -> DType:
    wanted = None if dtype is None else as_dtype(dtype).numpy
    with as_at_run_time():
        found = method(np.ones(2, array.dtype.numpy), dtype=wanted).dtype
    return numbers.supported(found)


def _combine(ufunc: np.ufunc, dtype: DType) -> str | None:
    if ufunc is np.multiply and dtype.is_inexact:  # In another order, its parts could be an infinity and a zero.
        return None
    return (_OF_BOOLS if dtype is BOOL else _COMBINES).get(ufunc)


def _masked(value: Value, mask: Value, combine: str) -> Value:
    return numbers.where(mask, value, constant(identity(combine, value.dtype), value.dtype))


def reduce(
    ufunc: np.ufunc,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    array = as_array(array)
    rank, keeps = array.rank, as_flag(keepdims, "keepdims")
    check(not isinstance(axis, list), TypeError, "axis must be an integer or a tuple")
    is_all = axis is None or (not rank and type(axis) is int and axis in (0, -1))
    axes = tuple(range(rank)) if is_all else tuple(sorted(as_axes(axis, rank)))
    own = _dtype(ufunc.reduce, array, dtype)
    if ufunc.identity is None and initial is None:
        problem = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        check(where is True, ValueError, f"with `where`, {ufunc.__name__} needs `initial`")
        for each in axes:
            sizes.check_at_most(1, array.shape[each], ValueError, problem)
    if not (combine := _combine(ufunc, own)):
        in_order = ufunc, array, axes, own.numpy, keeps, initial, where
        return staging().evaluator.call_library("_reduce_in_order", *in_order)
    value, reduced = numbers.cast(array.read(), own), axes
    if where is not True:
        check(as_array(where).dtype is BOOL, TypeError, "`where` must hold bools")
        value = _masked(value, assigned(as_array(where), BOOL, array.shape), combine)
    elif (picked := array.selection) and 0 in axes:
        lead, full = picked.mask.rank, numbers.cast(picked.full, own)
        value = _masked(full, spread(picked.mask, range(lead), (*picked.mask.valid, *array.shape[1:])), combine)
        reduced = (*range(lead), *(each + lead - 1 for each in axes[1:]))
    value = converted(reductions.reduce(value, combine, reduced), own) if reduced else value
    kept = [each for each in range(rank) if each not in axes]
    shape = tuple(ONE if k in axes else length for k, length in enumerate(array.shape) if keeps or k in kept)
    order = array.order if keeps else tuple(kept.index(each) for each in array.order if each in kept)
    made = conversion.result(spread(value, kept, shape) if keeps else value, shape, order)
    if initial is None:
        return made
    return ufuncs.apply(ufunc, conversion.scalar(assigned(initial, own, ())), made)


def accumulate(ufunc: np.ufunc, array: Any, /, axis: Any = 0, dtype: Any = None) -> Any:
    array = as_array(array)
    check(array.rank > 0, TypeError, "cannot accumulate on a scalar")
    along, own = (
        as_axis(0 if axis is None and array.rank == 1 else axis, array.rank),
        _dtype(ufunc.accumulate, array, dtype),
    )
    if not (combine := _combine(ufunc, own)):
        return staging().evaluator.call_library("_accumulate_in_order", ufunc, array, along, own.numpy)
    value = converted(numbers.cast(array.read(), own), INT32 if own is BOOL else own.lane)
    return arrays.holding(converted(reductions.scan(value, combine, along), own), array.shape, array.order)


def arg_extreme(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    if not array.rank:
        return np.int64(0 if axis is None else as_axis(axis, 1))
    axes = tuple(range(array.rank)) if axis is None else (as_axis(axis, array.rank),)
    count = product(array.shape[each] for each in axes)
    sizes.check_at_most(1, count, ValueError, f"attempt to get {name} of an empty sequence")
    value = reductions.position_of("maximum" if name == "argmax" else "minimum", array.read(), axes)
    kept = [each for each in range(array.rank) if each not in axes]
    if as_flag(keepdims, "keepdims"):
        shape = tuple(length if k in kept else ONE for k, length in enumerate(array.shape))
        return arrays.holding(spread(value, kept, shape), shape)
    if kept:
        return arrays.holding(value, tuple(array.shape[each] for each in kept))
    return numbers.number(let(Symbol(name, 0, count - 1), value), np.int64)
