"""Views: the same memory with other strides, from another offset."""

from __future__ import annotations

from tilec.graph.ir import Node, TensorType, check
from tilec.graph.ops.base import TileOp, broadcast, check_axes, subscript
from tilec.graph.sizes import estimate, from_start, is_dynamic, may_equal
from tilec.graph.writer import Writer, require
from tilec.ir.index import ONE, ZERO, Index, Shape, maximum, minimum, product, spliced


class View(TileOp):
    """A view of `x`. It costs nothing at run time, and a kernel that computes `x` can also take it inline."""

    x: Node

    @property
    def viewed(self) -> Node:
        return self.x

    def strides(self, of_x: Shape) -> Shape | None:
        """Its strides if x has these, or None if no strides can describe it, so that it takes a copy."""
        raise NotImplementedError

    def offset(self, of_x: Shape) -> Index:
        """The elements from x's first to its own, if x has these strides."""
        return ZERO


class Reshape(View):
    """The elements of x, in row-major order, with another shape."""

    shape: Shape

    def infer(self) -> TensorType:
        is_whole = may_equal([product(self.x.shape)], [product(self.shape)])
        check(is_whole, f"{self.x} of the shape {list(self.x.shape)} cannot be reshaped to {list(self.shape)}")
        return TensorType(self.x.dtype, self.shape)

    def strides(self, of_x: Shape) -> Shape | None:
        # Each run of axes that is contiguous in x has to be covered by whole axes of the result.
        runs = _contiguous_runs(self.x.shape, of_x) if 0 not in self.shape else []
        (length, step), covered, strides = runs.pop() if runs else (ONE, ONE), ONE, []
        for size in reversed(self.shape):
            if runs and covered == length and size != 1:
                (length, step), covered = runs.pop(), ONE
            strides.append(step * covered)
            covered *= size
        return None if runs else tuple(reversed(strides))

    def write(self, k: Writer) -> str:
        return k(self.x) if self.x.shape == self.shape else f"reshape({k(self.x)}, {k.shape()})"


def _contiguous_runs(shape: Shape, strides: Shape) -> list[tuple[Index, Index]]:
    """The length and the stride of each run of axes that can be merged into one, from the outermost."""
    runs: list[tuple[Index, Index]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            merges = runs and runs[-1][1] == size * stride
            runs.append((runs.pop()[0] * size if merges else size, stride))
    return runs


class Permute(View):
    """Axis i of the result is axis `axes[i]` of x."""

    axes: tuple[int, ...]

    def infer(self) -> TensorType:
        check(sorted(self.axes) == list(range(self.x.rank)), f"{list(self.axes)} does not order the axes of {self.x}")
        return TensorType(self.x.dtype, tuple(self.x.shape[axis] for axis in self.axes))

    def strides(self, of_x: Shape) -> Shape:
        return tuple(of_x[axis] for axis in self.axes)

    def write(self, k: Writer) -> str:
        return f"permute({k(self.x)}, {k(self.axes)})" if self.x.rank > 1 else k(self.x)


class Expand(View):
    """x broadcast to a shape."""

    shape: Shape

    def infer(self) -> TensorType:
        fits = may_equal(broadcast([self.x.shape, self.shape]), self.shape)
        check(fits, f"{self.x} does not broadcast to {list(self.shape)}")
        return TensorType(self.x.dtype, self.shape)

    def strides(self, of_x: Shape) -> Shape:
        added = len(self.shape) - self.x.rank
        strides = [ZERO] * added
        for old, new, step in zip(self.x.shape, self.shape[added:], of_x, strict=True):
            is_long = minimum(1, maximum(0, old - 1))  # 0 or 1, as a dynamic size may be 1 and be broadcast
            strides.append(step if old == new != 1 else step * is_long)
        return tuple(strides)

    def write(self, k: Writer) -> str:
        return k(self.x) if self.x.shape == self.shape else f"expand({k(self.x)}, {k.shape()})"


class Slice(View):
    """The `length` positions start, start + step, ... of an axis. All of them are in range."""

    axis: int
    start: Index
    length: Index
    step: Index = ONE

    def infer(self) -> TensorType:
        check(0 <= self.axis < self.x.rank, f"{self.x} has no axis {self.axis}")
        start, length, step, size = map(estimate, (self.start, self.length, self.step, self.x.shape[self.axis]))
        check(start >= 0 and step > 0 and (length == 0 or start + (length - 1) * step < size), "it is out of range")
        return TensorType(self.x.dtype, spliced(self.x.shape, self.axis, self.length))

    def strides(self, of_x: Shape) -> Shape:
        return spliced(of_x, self.axis, of_x[self.axis] * self.step)

    def offset(self, of_x: Shape) -> Index:
        return self.start * of_x[self.axis]

    def write(self, k: Writer) -> str:
        size = self.x.shape[self.axis]
        if self.length == size:
            return k(self.x)
        require(not any(map(is_dynamic, (self.start, self.length, self.step, size))), "a slice of a dynamic axis")
        stop = min(estimate(self.start + self.length * self.step), estimate(size))
        return k(self.x) + subscript(self.axis, f"{self.start}:{stop}" + f":{self.step}" * (self.step != 1))


class Unfold(View):
    """The windows along an axis, which then counts them. A new last axis runs through each."""

    axis: int
    size: Index
    step: Index = ONE
    dilation: Index = ONE

    def infer(self) -> TensorType:
        check(0 <= self.axis < self.x.rank, f"{self.x} has no axis {self.axis}")
        count = (self.x.shape[self.axis] - (self.size - 1) * self.dilation - 1) // self.step + 1
        return TensorType(self.x.dtype, (*spliced(self.x.shape, self.axis, count), self.size))

    def strides(self, of_x: Shape) -> Shape:
        return *spliced(of_x, self.axis, of_x[self.axis] * self.step), of_x[self.axis] * self.dilation

    def write(self, k: Writer) -> str:
        return f"unfold({k(self.x)}, {self.axis}, {k(self.size)}, {k(self.step)}, {k(self.dilation)})"


class Select(View):
    """x at one position of an axis, which the result lacks. A negative position counts from the end."""

    axis: int
    position: Index

    def infer(self) -> TensorType:
        check(self.x.rank, f"{self.x} has no axes")
        check_axes(self.x, self.axis)
        size = estimate(self.x.shape[self.axis])
        check(-size <= estimate(self.position) < size, "it is out of range")
        return TensorType(self.x.dtype, spliced(self.x.shape, self.axis))

    def strides(self, of_x: Shape) -> Shape:
        return spliced(of_x, self.axis)

    def offset(self, of_x: Shape) -> Index:
        return from_start(self.position, self.x.shape[self.axis]) * of_x[self.axis]

    def write(self, k: Writer) -> str:
        require(not is_dynamic(self.position), "a dynamic position")
        return k(self.x) + (
            f"[None, {self.position}]" if self.x.rank == 1 else subscript(self.axis, str(self.position))
        )
