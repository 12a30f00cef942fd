"""The strides that NumPy's own array would have. They decide whether a reshape is a view, and the layout of results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilec.frontend.numpy.sizes import decide, equal, holds
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, index, product

Order = tuple[int, ...]
"""Axes, from the outermost in memory."""
_GAP, _UNKNOWN = "gap", "unknown"
_LONG = 1 << 20


@dataclass(frozen=True)
class Stride:
    """In elements. `rough` is good only for putting axes in order, which formulas cannot do."""

    exact: Index = ZERO
    rough: int = 0

    def __add__(self, other: Stride) -> Stride:
        return Stride(self.exact + other.exact, self.rough + other.rough)

    def __mul__(self, step: Index) -> Stride:
        return Stride(self.exact * step, self.rough * (2 if step.constant is None else step.constant))

    def across(self, length: Index) -> Stride:
        """That of an axis which follows one with this stride and length."""
        return Stride(self.exact * length, self.rough * _LONG)


Strides = tuple[Stride, ...]


def dense(shape: Shape, order: Order | None = None, innermost: Stride = Stride(ONE, 1)) -> Strides:
    strides, stride = [innermost] * len(shape), innermost
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride.across(shape[axis])
    return tuple(strides)


def of_argument(shape: Shape, axes: Sequence[tuple[int, int, bool]]) -> Strides:
    """From `Argument.axes`."""
    strides, following = [Stride()] * len(shape), Stride(ONE, 1)
    for axis, sign, has_no_gap in axes:
        stride = following if has_no_gap else Stride(index(Symbol(_GAP)), following.rough)
        strides[axis], following = stride * index(sign), stride.across(shape[axis]) if sign else following
    return tuple(strides)


def unknown(order: Order) -> Strides:
    """For an array whose strides depend on the path that was taken."""
    return tuple(Stride(index(Symbol(_UNKNOWN)), stride.rough) for stride in dense((ONE,) * len(order), order))


def order_of(shape: Shape, strides: Strides) -> Order:
    """An axis with one element keeps its place."""
    long = [axis for axis, length in enumerate(shape) if length != ONE]
    ordered = iter(sorted(long, key=lambda axis: -abs(strides[axis].rough)))
    return tuple(next(ordered) if axis in long else axis for axis in range(len(shape)))


def stand_in(shape: Shape, strides: Strides, dtype: Any = float) -> Any:
    """A tiny array of the same layout."""
    order = order_of(shape, strides)
    sizes = [1 if length == ONE else 2 for length in shape]
    stored = np.zeros([sizes[axis] if strides[axis].rough else 1 for axis in order], dtype).transpose(np.argsort(order))
    return stored if list(stored.shape) == sizes else np.broadcast_to(stored, sizes)


def as_in_numpy(function: Callable[..., Any], layouts: Sequence[tuple[Shape, Strides]]) -> Order | None:
    """The order in which one of NumPy's functions lays out its result, found by calling it on stand-ins."""
    result = np.asarray(function(*(stand_in(*layout) for layout in layouts)))
    strides = tuple(Stride(ZERO, stride) for stride in result.strides)
    return order_of(tuple(map(index, result.shape)), strides)


def of_elementwise(layouts: Sequence[tuple[Shape, Strides]]) -> Order | None:
    """That of a ufunc's result. None is row by row."""
    if all(order_of(*layout) == tuple(range(len(layout[0]))) for layout in layouts):
        return None
    return as_in_numpy(lambda *operands: np.nditer([*operands, None]).operands[-1], layouts)


def _are_equal(a: Index, b: Index) -> bool | None:
    names = {symbol.name for symbol in (a - b).symbols if not symbol.at_launch}
    return None if _UNKNOWN in names else False if _GAP in names else equal(a, b)


def _all_follow(shape: Shape, strides: Strides, innermost: Index | None = None) -> bool | None:
    """Whether each axis follows the next with no gap. None if that depends on a loop or on data."""
    expected = innermost
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length == ONE or (expected not in (None, stride.exact) and equal(length, 1)):  # Its stride does not count.
            continue
        if expected is not None and not (follows := _are_equal(stride.exact, expected)):
            if equal(product(shape), 0):
                return True
            return follows if all(each.at_launch or holds(each - 2) for each in shape) else None
        expected = stride.exact * length
    return True


def is_contiguous(shape: Shape, strides: Strides) -> bool | None:
    return _all_follow(shape, strides, ONE)


def reshaped(shape: Shape, strides: Strides, new: Shape) -> Strides | bool | None:
    """The strides of a reshape that is a view. False if NumPy copies, and None if that is not certain."""
    if strides == dense(shape):
        return dense(new)
    old = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length != ONE]
    found: list[Stride] = []
    while old:
        count, taken, rest = 1, 1, new[len(found) :]
        while (count, taken) != (len(old), len(rest)):
            left, right = product(length for length, _ in old[:count]), product(rest[:taken])
            if count < len(old) and taken < len(rest) and equal(left, right):
                break
            is_shorter = taken == len(rest) or (count < len(old) and decide(right - left) is not False)
            count, taken = count + is_shorter, taken + (not is_shorter)
        lengths, own = zip(*old[:count], strict=True)
        if not (follows := _all_follow(lengths, own)):
            return follows
        found += dense(rest[:taken], innermost=own[-1])
        old = old[count:]
    return (*found, *dense(new[len(found) :]))
