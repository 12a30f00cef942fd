"""Reads and writes through subscripts, among them arrays of integers and masks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import arrays, conversion, layouts, numbers, sizes, ufuncs
from tilec.frontend.numpy.arrays import Array, Selection, Storage
from tilec.frontend.numpy.broadcasting import common_shape, stretched
from tilec.frontend.numpy.conversion import as_array, assigned, scalar
from tilec.frontend.numpy.errors import both, check
from tilec.frontend.numpy.masks import Picks, picks_of
from tilec.frontend.numpy.numbers import is_number
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.subscripts import OUT_OF_BOUNDS, Subscripted, position, subscripted
from tilec.frontend.numpy.views import picked, spread
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.index import ONE, Index, Shape, product
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import at, counting
from tilec.ops.primitives import constant, converted, from_index


def _picks(array: Array, axis: int, mask: Array) -> Picks:
    for own, length in zip(mask.shape, array.shape[axis:], strict=False):
        sizes.check_equal(length, own, IndexError, "an axis has {} elements, but its mask has {}")
    return picks_of(sizes.fitted(mask.read(), shape := array.shape[axis : axis + mask.rank]), shape)


def nonzero(thing: Any) -> tuple[Array, ...]:
    array = as_array(thing)
    check(array.rank > 0, ValueError, "nonzero() needs an array with an axis")
    picks = picks_of(numbers.cast(array.read(), BOOL), array.shape)
    return tuple(arrays.holding(positions, (picks.length,)) for positions in picks.positions)


class _Advanced(NamedTuple):
    """The arrays of a subscript, broadcast to their `common` shape."""

    positions: dict[int, Value]
    """By the axis that they pick from."""
    unchecked: list[int]
    common: Shape
    others: list[int]
    """The axes that are kept."""
    place: int

    def shape(self, array: Array) -> Shape:
        kept = [array.shape[axis] for axis in self.others]
        return (*kept[: self.place], *self.common, *kept[self.place :])

    @property
    def places(self) -> range:
        return range(self.place, self.place + len(self.common))


def _advanced(found: Subscripted) -> _Advanced:
    array, given, unchecked = found.array, dict[int, tuple[Value, Shape]](), []
    for axis, indices in found.indices.items():
        if indices.dtype is BOOL:
            picks = _picks(array, axis, indices)
            given |= {axis + k: (positions, (picks.length,)) for k, positions in enumerate(picks.positions)}
        else:
            given[axis] = indices.read(), indices.shape
            unchecked.append(axis)
    common = common_shape((shape for _, shape in given.values()), IndexError)
    positions = {axis: stretched(value, shape, common) for axis, (value, shape) in given.items()}
    return _Advanced(positions, unchecked, common, [k for k in range(array.rank) if k not in given], found.place)


def check_positions(positions: Value, length: Index, gather: Value | None = None) -> None:
    """A gather checks only the elements that are used, while NumPy checks all."""
    if (
        positions.dtype.lowest >= 0
        and positions.dtype.size < 4
        and sizes.holds(length - int(positions.dtype.highest) - 1)
    ):
        return
    wide = converted(positions, INT64)
    inside = both(ew.GE.of([wide, from_index(-length)], INT64), ew.LT.of([wide, from_index(length)], INT64))
    check(inside, IndexError, OUT_OF_BOUNDS, wide, length)
    if gather and isinstance(statement := current().block[-1], tile.Check):
        staging().gather_checks[statement] = gather


def get_item(array: Array, key: Any) -> Any:
    found = subscripted(array, key)
    if not found.indices:
        return scalar(found.array.read()) if found.is_element else found.array
    source, advanced = found.array, _advanced(found)
    shape, count = advanced.shape(source), len(advanced.common)
    places = {axis: k + count * (k >= advanced.place) for k, axis in enumerate(advanced.others)}
    positions = [spread(value, advanced.places, shape) for value in advanced.positions.values()]
    whole = source.read()
    value = picked(
        whole, list(map(places.get, range(source.rank))), positions, shape, from_end=bool(advanced.unchecked)
    )
    for axis in advanced.unchecked:
        is_never_empty = all(sizes.holds(source.shape[k] - 1) for k in advanced.others)
        check_positions(advanced.positions[axis], source.shape[axis], value if is_never_empty else None)
    if not shape:
        return scalar(value)
    integers = [each.layout for each in found.indices.values() if each.dtype is not BOOL]
    inner = layouts.of_elementwise(integers) or ()
    outer = [advanced.place + k for k in inner] if len(inner) == count else advanced.places
    order = (*outer, *(places[axis] for axis in source.order if axis in places))
    return arrays.holding(value, shape, order, _selection(found, whole))


def _only_mask(found: Subscripted) -> tuple[int, Array] | None:
    (axis, indices), *others = found.indices.items()
    return (axis, indices) if indices.dtype is BOOL and not others and axis == found.place else None


def _selection(found: Subscripted, whole: Value) -> Selection | None:
    """Under a gradient there is none, as the NaN of an element that was left out would spread."""
    if current().differentiating or not (only := _only_mask(found)) or only[0]:
        return None
    return Selection(_picks(found.array, *only).mask, whole, staging().place)


def set_item(array: Array, key: Any, thing: Any) -> None:
    check(array.is_writeable, ValueError, "assignment destination is read-only")
    found = subscripted(array, key)
    if found.is_element and not is_number(thing) and as_array(thing).rank:
        raise CompileError("an element cannot be set to an array with axes", "take its element first")
    if not found.indices:
        conversion.assign(found.array, thing)
    elif not _set_by_select(found, thing):
        advanced = _advanced(found)
        _scatter(found.array, advanced, assigned(_boxed(thing), array.dtype, advanced.shape(found.array)), None)


def _boxed(thing: Any) -> Any:
    """Through arrays of indices, one of NumPy's scalars is cast as an array is."""
    return (
        as_array(thing) if is_number(thing) and not set(numbers.types_of(thing)) & set(numbers.PYTHON_TYPES) else thing
    )


def _set_by_select(found: Subscripted, thing: Any) -> bool:
    """Writes through a mask without compaction, unless the values must be dealt out to the places that it picks."""
    if not (only := _only_mask(found)):
        return False
    target, (axis, mask) = found.array, only
    picks, rest = _picks(target, axis, mask), target.shape[axis + mask.rank :]
    source = _boxed(thing) if is_number(thing) else as_array(thing, target.dtype)
    selection = source.selection if isinstance(source, Array) and source.rank == len(rest) + 1 else None
    if isinstance(source, Array) and source.rank > 1 and mask.rank == target.rank:
        check(False, TypeError, "a mask of every axis takes values with at most one axis")
    if selection and selection.mask is picks.mask and not axis and source.shape[1:] == rest:
        new = sizes.fitted(numbers.cast(selection.full, target.dtype), target.shape)
    elif is_number(source) or source.rank <= len(rest) or source.shape[: source.rank - len(rest)] == (ONE,):
        new = stretched(assigned(source, target.dtype, rest), rest, target.shape)
    else:
        return False
    where = spread(picks.mask, range(axis, axis + mask.rank), target.shape)
    target.write(numbers.where(where, new, target.read()))
    return True


def _scatter(target: Array, advanced: _Advanced, value: Value, combine: str | None) -> None:
    storage, shape = target.base, advanced.shape(target)
    (axis, positions), *others = advanced.positions.items()
    is_whole = isinstance(storage, Storage) and target.view == Array.of(storage).view
    is_aligned = (len(advanced.common) == 1 and advanced.place == axis) or (target.rank == 1 and bool(shape))
    if others or not (is_whole and is_aligned):
        _each_picked(target, advanced, value, lambda part, new: part.write(new, combine))
        return
    assert isinstance(storage, Storage)
    length = target.shape[axis]
    if length != storage.buffer.shape[axis] or (target.rank > 1 and not sizes.holds(product(shape) - 1)):
        check_positions(positions, length)
    if axis in advanced.unchecked and positions.dtype.lowest < 0:
        wide = converted(positions, INT64)
        from_end = ew.ADD.of([wide, from_index(length)], INT64)
        positions = numbers.where(ew.LT.of([wide, constant(0, INT64)], INT64), from_end, wide)
    positions = spread(positions, advanced.places, shape)
    if len(shape) != target.rank:
        flat = (sizes.named(product(shape), product(sizes.bounds(shape))),)
        positions, value, shape = *(arrays.reshape_value(each, shape, flat) for each in (positions, value)), flat
    storage.note_write()
    storage.forget()
    current().emit(tile.Scatter(storage.buffer, axis, positions, value, shape, current().span, combine))


def _each_picked(target: Array, advanced: _Advanced, value: Value, action: Callable[[Array, Value], object]) -> None:
    """Goes through the subscripts in order, with the part of the target and of the value that each picks."""
    with ExitStack() as loops:
        element = [loops.enter_context(counting("element", length)) for length in advanced.common]
        loops.enter_context(staging().having("loop", object()))
        view = target.whole
        for axis, positions in reversed(advanced.positions.items()):
            given = numbers.raw_index(scalar(at(positions, dict(enumerate(element)))))
            view = view.at(axis, position(given, target.shape[axis]) if axis in advanced.unchecked else given)
        action(target.viewed(view), at(value, dict(zip(advanced.places, element, strict=True))))


def ufunc_at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    check(isinstance(a, Array), TypeError, "the first operand must be an array")
    check(a.is_writeable, ValueError, "output array is read-only")
    check((b is None) == (ufunc.nin == 1), ValueError, f"{ufunc.__name__} takes {ufunc.nin} operands")
    found, operand = subscripted(a, indices), a if b is None else as_array(b)

    def update(part: Array, other: Value) -> None:
        given = [] if b is None else [arrays.holding(other, part.shape)]
        made = as_array(ufuncs.apply(ufunc, part, *given))
        part.write(numbers.cast(made.read(), part.dtype))

    if not found.indices:
        update(found.array, assigned(0 if b is None else operand, operand.dtype, found.array.shape))
        return
    advanced = _advanced(found)
    value = assigned(0 if b is None else operand, operand.dtype, advanced.shape(found.array))
    if ufunc is np.add and a.dtype is not BOOL and ufuncs.result_dtype(a, operand).kind == a.dtype.kind:
        _scatter(found.array, advanced, numbers.cast(value, a.dtype), "add")
    else:
        _each_picked(found.array, advanced, value, update)


def take_along(array: Array, indices: Array, axis: int) -> Array:
    """For indices that have the array's shape on its other axes."""
    axes = [None if k == axis else k for k in range(array.rank)]
    value = picked(array.read(), axes, [positions := indices.read()], indices.shape, from_end=True)
    check_positions(positions, array.shape[axis], value)
    return arrays.holding(value, indices.shape, indices.order)
