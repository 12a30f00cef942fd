"""Basic subscripts: integers, slices, None and `...`, which give views."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import numbers, sizes
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.conversion import as_array, unboxed
from tilec.frontend.numpy.errors import check, fail
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.numbers import is_number, types_of
from tilec.frontend.numpy.sizes import highest, holds, larger, lowest, smaller
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.views import Axis, View
from tilec.frontend.objects import LoopRange
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.index import ONE, ZERO, Index, Symbol, index, maximum, minimum, spliced
from tilec.ops import elementwise as ew
from tilec.ops.emitting import let
from tilec.ops.primitives import from_index

OUT_OF_BOUNDS = "index {} is out of bounds for an axis with size {}"
_LARGEST_STEP = 1 << 31


def _from_start(at: Index, length: Index) -> Index:
    """An index that counts from the end if it is negative, as one that counts from the start."""
    if holds(at) or holds(-at - 1):
        return at if holds(at) else at + length
    if lowest(at) is not None and highest(at) is not None:  # In this form, a loop can be split where it wraps.
        return at + length * minimum(1, maximum(0, -at))
    counted = numbers.where(sizes.compared(ew.LT, at, 0), from_index(at + length), from_index(at))
    return let(Symbol("position"), counted)


def wrapped(at: Index, length: Index) -> Index | None:
    """`at % length`, if that is a step round a periodic border. It needs no division, and a loop can be split there."""
    is_near = (holds(at + 1) or holds(at + length)) and (holds(length - at) or holds(2 * length - 1 - at))
    if not (is_near and holds(length)) or at.at_launch or length.constant is not None:
        return None
    inside = at + length * (minimum(1, maximum(0, -at)) - minimum(1, maximum(0, at - length + 1)))
    return staging().remembered(("position", inside, length), lambda: inside)


def position(at: Index, length: Index) -> Index:
    """The checked position of an element."""

    def checked() -> Index:
        counted = _from_start(at, length)
        is_named = counted.atom is not None
        for low, high in ((ZERO, counted), (counted, length - 1)) if is_named else ((-length, at), (at, length - 1)):
            sizes.check_at_most(low, high, IndexError, OUT_OF_BOUNDS, at, length)
        return counted

    return staging().remembered(("position", at, length), checked)


def sliced(item: slice, length: Index) -> tuple[Index, Index, Index]:
    """The start, the step and the count."""
    step = ONE if item.step is None else numbers.as_index(unboxed(item.step))
    is_backwards = not holds(step - 1) and holds(-step - 1)
    if not (is_backwards or holds(step - 1)):
        check(sizes.compared(ew.NE, step, 0), ValueError, "slice step cannot be zero")
        sizes.check_at_most(1, step, None, "a slice's step may be negative only if it always is")
        step = let(Symbol("step", 1), from_index(step))
    if abs(step.constant or 0) >= _LARGEST_STEP:
        raise CompileError("the step of this slice is too large")
    first, last = (index(-1), length - 1) if is_backwards else (ZERO, length)

    def end(given: Any, default: Index) -> Index:
        if given is None:
            return default
        at = numbers.as_index(max(-1 << 62, min(given, 1 << 62)) if type(given) is int else unboxed(given))
        return staging().remembered(("end", at, first, last), lambda: _clamped(at, length, first, last))

    start, stop = end(item.start, last if is_backwards else first), end(item.stop, first if is_backwards else last)
    distance, stride = larger(start - stop if is_backwards else stop - start, ZERO), -step if is_backwards else step
    count = (
        distance if stride == ONE else (distance + stride - 1) // stride if highest(stride) else -(-distance // stride)
    )
    return start, step, sizes.named(count, sizes.bound(length))


def _clamped(at: Index, length: Index, first: Index, last: Index) -> Index:
    if holds(at) or holds(-at - 1):
        return smaller(at, last) if holds(at) else larger(at + length, first)
    counted = numbers.where(sizes.compared(ew.LT, at, 0), from_index(at + length), from_index(at))
    within = ew.MINIMUM.of([ew.MAXIMUM.of([counted, from_index(first)], INT64), from_index(last)], INT64)
    return let(Symbol("end", first, last), within)


class Subscripted(NamedTuple):
    """An array under the basic parts of a subscript."""

    array: Array
    indices: dict[int, Array]
    """The arrays of integers or bools, by the first axis of `array` that each applies to."""
    place: int
    """Where the axes of those go in the result."""
    is_element: bool


def _as_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, str):
        raise fail(IndexError, "only integers, slices, None, ... and arrays are valid indices")
    if is_number(item):
        if {bool, np.bool_} & set(types_of(item)):
            raise CompileError("a bool is not supported as a subscript", "convert it with int()")
        return item
    # An empty list counts as one of integers.
    is_whole = all(dtype.kind in "iu" for dtype in item.kinds()[0]) if isinstance(item, RunTimeList) else False
    is_empty = isinstance(item, list | tuple) and not item
    array = as_array(item, INT64 if is_whole or is_empty or isinstance(item, range | LoopRange) else None)
    check(array.dtype.kind in ("int", "bool"), IndexError, "arrays used as indices must hold integers or bools")
    if array.dtype is BOOL and not array.rank:
        raise CompileError("a bool is not supported as a subscript", "convert it with int()")
    return array


def _width(item: Any) -> int:
    return 0 if item is None or item is ... else item.rank if isinstance(item, Array) and item.dtype is BOOL else 1


def subscripted(array: Array, key: Any) -> Subscripted:
    items = [_as_item(item) for item in (key if isinstance(key, tuple) else [key])]
    ellipses, spare = sum(item is ... for item in items), array.rank - sum(map(_width, items))
    check(ellipses < 2, IndexError, "an index can only have a single ellipsis")
    check(spare >= 0, IndexError, f"too many indices for an array with {array.rank} axes")
    whole, origin = list(array.whole.axes), (ZERO,) * array.rank
    offsets, axes = list(origin), list[Axis]()
    indices: dict[int, Array] = {}
    advanced: dict[int, int] = {}
    for number, item in enumerate(items if ellipses else [*items, ...]):
        axis = array.rank - len(whole)
        if item is None:
            axes.append(Axis(ONE, origin))
        elif isinstance(item, slice):
            offsets[axis], step, count = sliced(item, whole.pop(0).length)
            axes.append(Axis(count, spliced(origin, axis, step)))
        elif is_number(item):
            advanced[number] = len(axes)
            offsets[axis] = position(numbers.as_index(item, IndexError), whole.pop(0).length)
        else:
            if item is not ...:
                advanced[number], indices[len(axes)] = len(axes), item
            axes += [whole.pop(0) for _ in range(spare if item is ... else _width(item))]
    is_adjacent = bool(advanced) and max(advanced) - min(advanced) < len(advanced)
    place = advanced[min(advanced)] if is_adjacent else 0
    return Subscripted(array.viewed(View(tuple(offsets), tuple(axes))), indices, place, not (axes or ellipses))
