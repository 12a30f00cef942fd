"""Buffers and windows: memory, as both IRs see it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from tilec.ir.dtypes import DType
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, product


@dataclass(eq=False)
class Buffer:
    """A parameter, a result, a tensor that the author made, a carried variable, or a temporary of ours.

    One of rank 0 is a C variable. It is dense unless it has `given_strides`. Each element of a `vector` one has lanes.
    Once the passes begin, it never changes.
    """

    name: str
    dtype: DType
    shape: Shape
    role: Literal["parameter", "result", "local", "variable", "temporary"] = "temporary"
    given_strides: Shape | None = None
    vector: bool = False
    starts_at_zero: bool = False  # true of those that `tensor()` makes
    may_stay_unwritten: bool = False  # so that the interpreter does not report its use
    stands_for: Buffer | None = None  # the argument with the same memory, whose dtype no lane holds

    def __repr__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Index:
        return product(self.shape)

    @property
    def strides(self) -> Shape:
        """The stride of each axis, in elements."""
        return self.given_strides or dense_strides(self.shape)

    @property
    def is_argument(self) -> bool:
        return self.role in ("parameter", "result")

    def address(self, position: Shape) -> Index:
        return _address(self.given_strides, self.shape, position)


@lru_cache(maxsize=8192)
def _address(strides: Shape | None, shape: Shape, position: Shape) -> Index:
    return sum((at * stride for at, stride in zip(position, strides or dense_strides(shape), strict=True)), ZERO)


def dense_strides(shape: Shape, order: Iterable[int] | None = None) -> Shape:
    """Strides in elements that leave no gaps. `order` lists the axes from the outermost, and is row-major if absent."""
    strides, step = [ONE] * len(shape), ONE
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


@dataclass(frozen=True)
class Layout:
    """The order of axes in memory, longest stride first. Unless it is dense, only the last is known contiguous."""

    order: tuple[int, ...]
    is_dense: bool = True

    @staticmethod
    def row_major(rank: int) -> Layout:
        return Layout(tuple(range(rank)))


@dataclass(frozen=True)
class Window:
    """Where a tensor lies in a buffer: from `offsets` on, its axis k runs along `axes[k]` in steps of `steps[k]`."""

    buffer: Buffer
    offsets: Shape
    axes: tuple[int, ...]
    steps: tuple[int, ...]

    @staticmethod
    def at(buffer: Buffer, offsets: Shape | None = None) -> Window:
        return Window(buffer, offsets or (ZERO,) * buffer.rank, tuple(range(buffer.rank)), (1,) * buffer.rank)

    def __repr__(self) -> str:
        return self.format(str)

    def format(self, show: Callable[[Buffer | Index], str]) -> str:
        slices = {axis: ":" if step == 1 else f"::{step}" for axis, step in zip(self.axes, self.steps, strict=True)}
        return f"{show(self.buffer)}[{', '.join(show(at) + slices.get(k, '') for k, at in enumerate(self.offsets))}]"

    @property
    def strides(self) -> Shape:
        return tuple(self.buffer.strides[axis] * step for axis, step in zip(self.axes, self.steps, strict=True))

    def position(self, element: Sequence[Index]) -> Shape:
        position = list(self.offsets)
        for axis, step, at in zip(self.axes, self.steps, element, strict=True):
            position[axis] += at * step
        return tuple(position)

    def last_axes(self, count: int, corner: Sequence[Index]) -> Window:
        """The window of the last `count` axes that starts at the element `corner`."""
        first = len(self.axes) - count
        return Window(self.buffer, self.position(corner), self.axes[first:], self.steps[first:])

    def substitute(self, values: Mapping[Symbol, Index]) -> Window:
        return replace(self, offsets=tuple(offset.substitute(values) for offset in self.offsets))
