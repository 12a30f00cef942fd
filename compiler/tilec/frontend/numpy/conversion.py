"""Makes arrays of numbers and of nested lists, and writes those into arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import arrays, numbers, sizes
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.broadcasting import check_fits, stretched
from tilec.frontend.numpy.errors import as_at_run_time, check, fail
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.numbers import Choice, NeedsSplitError, Number, is_number, supported, types_of
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.views import spread
from tilec.frontend.objects import LoopRange, Namespace
from tilec.ir.dtypes import FP64, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, index
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise.choices import ISFINITE
from tilec.ops.primitives import constant, converted

_MOST_LISTED = 4096


def describe(thing: Any) -> str:
    if isinstance(thing, Array | Number | RunTimeList | LoopRange):
        return {Array: "an array", Number: "a number", RunTimeList: "a list"}.get(type(thing), "an iterator")
    if isinstance(thing, Namespace):
        return thing.name
    return "None" if thing is None else getattr(thing, "__name__", None) or f"a {type(thing).__name__}"


def as_dtype(thing: Any) -> DType:
    if isinstance(thing, Array | Number):
        raise fail(TypeError, f"cannot interpret {describe(thing)} as a dtype")
    with as_at_run_time():
        dtype = np.dtype(thing)
    return supported(dtype)


def scalar(value: Value) -> Any:
    """The NumPy scalar in a value of rank 0."""
    return numbers.number(value, value.dtype.numpy.type)


def unboxed(thing: Any) -> Any:
    """The scalar in an array of rank 0. Anything else stays as it is."""
    return scalar(thing.read()) if isinstance(thing, Array) and not thing.rank else thing


def result(value: Value, shape: Shape, order: tuple[int, ...] | None = None) -> Any:
    """A new array, or for rank 0 a scalar, as NumPy's functions give."""
    return arrays.holding(value, shape, order) if shape else scalar(value)


def as_index(thing: Any) -> Index:
    return numbers.as_index(unboxed(thing))


def as_shape(thing: Any) -> Shape:
    """For a new array."""
    return tuple(map(sizes.as_length, as_indices(thing)))


def as_indices(thing: Any) -> Shape:
    """From an integer, or a sequence of them."""
    if isinstance(thing, Array) and thing.rank:
        count = sizes.compiled_in(thing.shape[0], "the number of axes")
        thing = [thing.viewed(thing.whole.at(0, index(k))) for k in range(count)]
    if isinstance(thing, RunTimeList):
        thing = [thing.load(index(k)) for k in range(sizes.compiled_in(thing.length, "the number of axes"))]
    return tuple(map(as_index, thing if isinstance(thing, list | tuple | range) else [thing]))


def as_axis(thing: Any, rank: int) -> int:
    axis = sizes.compiled_in(as_index(thing), "an axis")
    with as_at_run_time():
        return int(np.lib.array_utils.normalize_axis_index(axis, rank))


def as_axes(thing: Any, rank: int) -> tuple[int, ...]:
    axes = tuple(as_axis(each, rank) for each in (thing if isinstance(thing, tuple | list) else [thing]))
    check(len(set(axes)) == len(axes), ValueError, "repeated axis")
    return axes


def as_flag(thing: Any, what: str) -> bool:
    if isinstance(thing, Number) and isinstance(thing.held, Index):
        thing = sizes.compiled_in(thing.held, what)
    if isinstance(thing, Number | Array):
        raise CompileError(f"{what} must not depend on data")
    return bool(thing)


def _leaves(thing: Any) -> Iterator[Any]:
    if isinstance(thing, list | tuple):
        for item in thing:
            yield from _leaves(item)
    else:
        yield thing


def _with_arrays(thing: Any, dtype: DType | None) -> Any:
    """Nested lists of numbers and arrays."""
    if isinstance(thing, list | tuple):
        return [_with_arrays(item, dtype) for item in thing]
    if isinstance(thing, range | RunTimeList) or (isinstance(thing, LoopRange) and not thing.item):
        made = staging().evaluator.call_library("_array_of_items", thing, dtype and dtype.numpy)
        if isinstance(made, Choice):  # It may be empty, and so a vector of floats.
            raise NeedsSplitError(thing)
        return made
    if isinstance(thing, Choice):
        raise NeedsSplitError(thing)
    if not (isinstance(thing, Array) or is_number(thing)):
        raise CompileError(f"arrays hold numbers, not {describe(thing)}")
    return thing


def _shape_of(thing: Any) -> Shape:
    if not isinstance(thing, list):
        return thing.shape if isinstance(thing, Array) else ()
    first, *others = [_shape_of(item) for item in thing] or [()]
    problem = "setting an array element with a sequence: the lengths {} and {} differ"
    for other in others:
        check(len(other) == len(first), ValueError, "setting an array element with a sequence: the ranks differ")
        for a, b in zip(first, other, strict=True):
            sizes.check_equal(a, b, ValueError, problem)
    return (index(len(thing)), *first)


def common_dtype(things: list[Any]) -> DType:
    """That of an array with these items, among which Python's numbers count as much as any."""

    def dtypes(thing: Any) -> list[Any]:
        if isinstance(thing, Array):
            return [thing.dtype.numpy]
        return [np.dtype(kind) for kind in thing.types] if isinstance(thing, Number) else [np.asarray(thing).dtype]

    options = list(dict.fromkeys(tuple(dtypes(thing)) for thing in things)) or [(np.dtype(float),)]
    return numbers.for_any_types(lambda *each: supported(np.result_type(*each)), options, things)


def as_array(thing: Any, dtype: DType | None = None) -> Array:
    """The thing itself if it is an array, of any dtype. Otherwise a new one."""
    if isinstance(nested := _with_arrays(thing, dtype), Array):
        return nested
    if len(leaves := list(_leaves(nested))) > _MOST_LISTED:
        raise CompileError(f"a list of over {_MOST_LISTED} numbers is too long to compile in", "pass an array")
    array = arrays.empty(dtype or common_dtype(leaves), _shape_of(nested))
    _fill(array, nested)
    return array


def _fill(array: Array, nested: Any) -> None:
    if isinstance(nested, list):
        for position, item in enumerate(nested):
            _fill(array.viewed(array.whole.at(0, index(position))), item)
    else:
        array.write(assigned(nested, array.dtype, array.shape))


def check_in_range(thing: Any, dtype: DType) -> None:
    """Python's integer must fit the dtype that it is to take."""
    if dtype.kind != "int":
        return
    if numbers.is_mixed(thing):
        numbers.in_cases(thing.cases, lambda one: check_in_range(one, dtype) or 0)  # type: ignore[func-returns-value]
    elif type(thing) is int:
        with as_at_run_time():
            dtype.numpy.type(thing)
    elif types_of(thing) == (int,) and dtype is not INT64:
        value, problem = numbers.raw_index(thing), f"Python integer {{}} out of bounds for {dtype.numpy}"
        sizes.check_at_most(int(dtype.lowest), value, OverflowError, problem, value)
        if dtype.size < INT64.size:
            sizes.check_at_most(value, int(dtype.highest), OverflowError, problem, value)


def truncated(value: Value) -> Any:
    """Python's `int` of a float."""
    value = numbers.cast(value, FP64)
    check(ew.EQ.of([value, value], FP64), ValueError, "cannot convert float NaN to integer")
    check(ISFINITE.of([value], FP64), OverflowError, "cannot convert float infinity to integer")
    numbers.check_magnitude(value)
    return numbers.integer(converted(value, INT64))


def _stored(thing: Any, dtype: DType) -> Any:
    """The scalar that `a[i] = thing` stores. Like `int`, and unlike a cast, that refuses what does not fit."""
    if not isinstance(thing, Number):
        with as_at_run_time():
            holder = np.zeros(1, dtype.numpy)
            holder[0] = (
                thing.real if isinstance(thing, np.complexfloating) and dtype.kind in ("int", "float") else thing
            )
        return holder[0]
    (kind,), own = thing.types, supported(thing.types[0])
    if kind is complex and dtype.kind in ("int", "float"):
        raise fail(TypeError, "a complex number cannot be stored as a real one")
    if dtype.kind == "int" and own is not dtype and (kind in numbers.PYTHON_TYPES or dtype.lowest < 0):
        if own.is_inexact:
            thing = truncated(numbers.as_value(thing, own.real))
        if own.kind != "bool" and not np.can_cast(own.numpy, dtype.numpy):
            check_in_range(numbers.integer(numbers.as_index(thing, OverflowError)), dtype)
    return scalar(numbers.as_value(thing, dtype))


def assigned(thing: Any, dtype: DType, shape: Shape) -> Value:
    """The value that an assignment writes to an array of this dtype and shape."""
    if is_number(thing):
        stored = numbers.for_each_type(lambda one: _stored(one, dtype), thing)
        return spread(numbers.as_value(stored, dtype), [], shape)
    source = as_array(thing, dtype)
    while source.rank > len(shape):
        sizes.check_equal(source.shape[0], ONE, ValueError, "could not broadcast an axis of {} elements into {}")
        source = source.viewed(source.whole.at(0, ZERO))
    check_fits(source.shape, shape)
    return stretched(numbers.cast(source.read(), dtype), source.shape, shape)


def assign(target: Array, thing: Any) -> None:
    check(target.is_writeable, ValueError, "assignment destination is read-only")
    if not (isinstance(thing, Array) and thing.is_same(target)):
        target.write(assigned(thing, target.dtype, target.shape))


def zeros(dtype: DType, shape: Shape, order: tuple[int, ...] | None = None) -> Array:
    """Where the compiler proves that an element is written before it is read, it is not zeroed."""
    array, zero = arrays.empty(dtype, shape, order), constant(0, dtype)
    storage = array.base
    assert isinstance(storage, arrays.Storage)
    if storage.shape == storage.buffer.shape:
        storage.buffer.starts_at_zero = True
        storage.remember(Array.of(storage).view, spread(zero, [], storage.shape))
    else:
        storage.replace(array.view, spread(zero, [], shape))
    return array
