"""Views: where each element of an array lies in what it is a view of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from tilec.frontend.numpy.sizes import bound, bounds, fitted, holds, larger, named
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, ZERO, Index, Shape, index, spliced
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.movement.indexing import gathered
from tilec.ops.movement.windows import flipped
from tilec.ops.primitives import arrange, crop, from_index, iota, take


class Axis(NamedTuple):
    """`steps` has the step along each axis of the base. They are all 0 for a broadcast, and a diagonal has two."""

    length: Index
    steps: Shape

    @property
    def along(self) -> list[int]:
        return [axis for axis, step in enumerate(self.steps) if step != 0]


@dataclass(frozen=True)
class View:
    offsets: Shape
    axes: tuple[Axis, ...]

    @staticmethod
    def whole(shape: Shape) -> View:
        axes = (Axis(length, spliced((ZERO,) * len(shape), k, ONE)) for k, length in enumerate(shape))
        return View((ZERO,) * len(shape), tuple(axes))

    @property
    def shape(self) -> Shape:
        return tuple(axis.length for axis in self.axes)

    @property
    def indices(self) -> Iterable[Index]:
        return [*self.offsets, *(size for axis in self.axes for size in (axis.length, *axis.steps))]

    def moved(self, start: Shape, by: Iterable[Index]) -> Shape:
        """The position in the base that is reached from `start` by so many elements along each axis."""
        for count, axis in zip(by, self.axes, strict=True):
            start = tuple(at + count * step for at, step in zip(start, axis.steps, strict=True))
        return start

    def then(self, inner: View) -> View:
        """The view of the base that `inner`, a view of this one, amounts to."""
        origin = (ZERO,) * len(self.offsets)
        axes = tuple(Axis(axis.length, self.moved(origin, axis.steps)) for axis in inner.axes)
        return View(self.moved(self.offsets, inner.offsets), axes)

    def at(self, axis: int, position: Index) -> View:
        by = spliced((ZERO,) * len(self.axes), axis, position)
        return View(self.moved(self.offsets, by), spliced(self.axes, axis))

    def permuted(self, order: Iterable[int]) -> View:
        return View(self.offsets, tuple(self.axes[k] for k in order))

    def hard_axes(self) -> list[int]:
        """Those that a `Window` cannot express. Of two that move along one axis of the base, it is the first."""
        along = [axis.along for axis in self.axes]
        return [
            k
            for k, (axis, own) in enumerate(zip(self.axes, along, strict=True))
            if (axis.length != ONE if not own else len(own) > 1 or axis.steps[own[0]].constant is None)
            or any(set(own) & set(later) for later in along[k + 1 :])
        ]


def spread(value: Value, places: Sequence[int | None], lengths: Shape) -> Value:
    """Sends each axis to its place, or drops it, and repeats the value along the others."""
    kept = {place: value.shape[k] for k, place in enumerate(places) if place is not None}
    shape = tuple(kept.get(k, size) for k, size in enumerate(bounds(lengths)))
    return fitted(arrange(value, places, shape, range(value.rank)), lengths)


def counting_along(axis: int, lengths: Shape) -> Value:
    return spread(iota(bound(lengths[axis]), lengths[axis]), [axis], lengths)


def picked(
    source: Value, axes: Sequence[int | None], positions: Sequence[Value], lengths: Shape, *, from_end: bool = False
) -> Value:
    """A gather. Each axis of the source follows one of the result, or where it has None, the next of `positions`."""
    return fitted(gathered(source, tuple(axes), positions, bounds(lengths), from_end=from_end), lengths)


def taken(source: Buffer | Value, shape: Shape, view: View) -> Value:
    """The elements of a view of the source, whose lengths are `shape`."""
    moving = [k for k, axis in enumerate(view.axes) if axis.along]
    groups = [[k for k in moving if axis in view.axes[k].along] for axis in range(len(shape))]
    if any(len(view.axes[k].along) > 1 for k in moving) or not all(_is_regular(view, group) for group in groups):
        return _by_positions(source, shape, view)
    axes = tuple(axis for axis, group in enumerate(groups) if group)
    covers = [_cover(view, axis, groups[axis], shape[axis]) for axis in axes]
    offsets = dict(enumerate(view.offsets)) | {axis: cover.start for axis, cover in zip(axes, covers, strict=True)}
    lengths, steps = tuple(cover.length for cover in covers), tuple(cover.step for cover in covers)
    window = tuple(offsets.values()), axes, steps
    if isinstance(source, Value) and window == ((ZERO,) * len(shape), tuple(range(len(shape))), (1,) * len(shape)):
        value = fitted(source, lengths)
    else:
        value = take(source, *window, bounds(lengths), lengths)
    places = [groups[axis][0] for axis in axes]
    for k, axis in enumerate(axes):
        value = _uncovered(value, k, [(view.axes[each].length, view.axes[each].steps[axis]) for each in groups[axis]])
        places += groups[axis][1:]
    return spread(value, places, view.shape)


def _is_regular(view: View, group: list[int]) -> bool:
    """Whether the axes that move along one of the base's are a slice, or sliding windows that are not empty."""
    axes = [view.axes[k] for k in group]
    steps = [axis.steps[axis.along[0]] for axis in axes]
    if len(axes) < 2:
        return all(step.constant is not None or holds(step - 1) for step in steps)
    is_forward = holds(steps[0] - 1) and (steps[1].constant or 0) > 0
    return len(axes) == 2 and is_forward and all(holds(axis.length - 1) for axis in axes)


class _Cover(NamedTuple):
    """A slice with a constant, positive step, which has all the elements that a view takes from one axis."""

    start: Index
    length: Index
    step: int


def _cover(view: View, axis: int, group: list[int], size: Index) -> _Cover:
    start, first = view.offsets[axis], view.axes[group[0]]
    if len(group) == 1 and (step := first.steps[axis].constant):
        return _Cover(start if step > 0 else start + (first.length - 1) * step, first.length, abs(step))
    reach = sum(((view.axes[k].length - 1) * view.axes[k].steps[axis] for k in group), ONE)
    return _Cover(start, named(larger(reach, ZERO), bound(size)), 1)


def _uncovered(value: Value, axis: int, moves: list[tuple[Index, Index]]) -> Value:
    """What the view takes from a cover, given the length and step of each of its axes. A second one goes last."""
    (length, step), *windows = moves
    if step.constant is not None and not windows:
        return flipped(value, axis) if step.constant < 0 else value
    for width, dilation in windows:
        count = length if step.constant else named(value.valid[axis] - (width - 1) * dilation, value.shape[axis])
        steps = (*spliced((1,) * value.rank, axis, step.constant or 1), dilation.constant or 1)
        shape, valid = (
            (*spliced(value.shape, axis, bound(count)), bound(width)),
            (*spliced(value.valid, axis, count), width),
        )
        value = take(value, (ZERO,) * value.rank, (*range(value.rank), axis), steps, shape, valid)
    if step.constant:
        return value
    shape, valid = spliced(value.shape, axis, bound(length)), spliced(value.valid, axis, length)
    positions = arrange(ew.MUL.of([iota(bound(length), length), from_index(step)], INT64), [axis], shape)
    return crop(gathered(value, spliced(tuple(range(value.rank)), axis, None), [positions], shape), shape, valid)


def _by_positions(source: Buffer | Value, shape: Shape, view: View) -> Value:
    def position(axis: int) -> Value:
        terms = [
            ew.MUL.of([counting_along(k, view.shape), from_index(each.steps[axis])], INT64)
            for k, each in enumerate(view.axes)
            if axis in each.along
        ]
        start = spread(from_index(index(view.offsets[axis])), [], view.shape)
        return reduce(lambda a, b: ew.ADD.of([a, b], INT64), terms, start)

    whole = taken(source, shape, View.whole(shape))
    return picked(whole, [None] * len(shape), [position(axis) for axis in range(len(shape))], view.shape)
