"""Tensors that are made from scalars, and ops that move elements to positions that do not depend on data."""

from __future__ import annotations

from tilec.graph.ir import Node, TensorType, check, leaves
from tilec.graph.ops.base import TileOp, Update, check_axes, subscript
from tilec.graph.sizes import Scalar, estimate, is_dynamic, may_equal
from tilec.graph.writer import Writer, require
from tilec.ir.dtypes import FP64, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, nonnegative, product, spliced

Padding = tuple[tuple[Index, Index], ...]
"""How much to add before and after each of the last axes of a tensor."""


def padding_text(k: Writer, padding: Padding) -> str:
    """As the language's `pad` takes it: one list, from the last axis."""
    return k(list(leaves(padding[::-1])))


class Full(TileOp):
    """One value everywhere. A dynamic one must fit the dtype, but that a single float may become infinite."""

    fusion = "source"

    dtype: DType
    shape: Shape
    value: Scalar

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def write(self, k: Writer) -> str:
        may_overflow = product(self.shape) == 1 and self.dtype.kind == "float"
        one = f"full([1], {(k if may_overflow else k.checked)(self.value, self.dtype)}, {k.dtype()})"
        return one if self.shape in ((), (ONE,)) else f"expand({one}, {k.shape()})"


class Arange(TileOp):
    """The `length` numbers start, start + step, ..., computed in 64 bits."""

    fusion = "source"

    dtype: DType
    length: Index
    start: Scalar = 0
    step: Scalar = 1

    def infer(self) -> TensorType:
        return TensorType(self.dtype, (self.length,))

    def write(self, k: Writer) -> str:
        wide, start, step = FP64 if self.dtype.kind == "float" else INT64, self.start, self.step
        require(wide is FP64 or float not in map(type, (start, step)), "integers in steps that are not whole")
        text = f"arange({k(self.length)})"
        text = text if wide is INT64 else k.cast(text, wide)
        text += f" * {k(step, wide)}" * (step != 1) + f" + {k(start, wide)}" * (start != 0)
        return text if self.dtype is wide else k.cast(text)


class Concat(TileOp):
    """The parts, converted to `dtype`, one after the other along an axis."""

    layout = "like_operand"

    dtype: DType
    parts: tuple[Node, ...]
    axis: int

    def infer(self) -> TensorType:
        check(self.parts, "there are no parts")
        first, axis = self.parts[0], self.axis
        for part in self.parts:
            fits = 0 <= axis < part.rank and may_equal(*(spliced(x.shape, axis) for x in (first, part)))
            check(fits, f"{part} does not fit {first} along axis {axis}")
        return TensorType(self.dtype, spliced(first.shape, axis, sum((x.shape[axis] for x in self.parts), ZERO)))

    def write(self, k: Writer) -> str:
        return f"concat([{', '.join(k(part, self.dtype) for part in self.parts)}], {self.axis})"


class Pad(TileOp):
    """x with a value around it, or with its own elements, in another `mode`. A negative amount cuts elements off."""

    layout = "like_operand"

    x: Node
    padding: Padding
    value: Scalar = 0
    mode: str = "constant"

    def infer(self) -> TensorType:
        kept = self.x.rank - len(self.padding)
        check(kept >= 0, f"{self.x} has too few axes")
        padded = (
            size + before + after for size, (before, after) in zip(self.x.shape[kept:], self.padding, strict=True)
        )
        return TensorType(self.x.dtype, (*self.x.shape[:kept], *padded))

    def write(self, k: Writer) -> str:
        has_known_signs = all(not is_dynamic(amount) or nonnegative(amount) for amount in leaves(self.padding))
        require(0 not in self.x.shape and has_known_signs, "such pads")
        if not self.padding:
            return k(self.x)
        filler = f"value={k.checked(self.value, self.x.dtype)}" if self.mode == "constant" else f'"{self.mode}"'
        return f"pad({k(self.x)}, {padding_text(k, self.padding)}, {filler})"


class Flip(TileOp):
    """x with these axes reversed."""

    x: Node
    axes: tuple[int, ...]

    def infer(self) -> TensorType:
        check_axes(self.x, *self.axes)
        return TensorType(self.x.dtype, self.x.shape)

    def write(self, k: Writer) -> str:
        return f"flip({k(self.x)}, {k(self.axes)})" if self.axes else k(self.x)


class Repeat(TileOp):
    """Copies of x side by side, `counts[i]` along axis i. More counts than x has axes add leading ones."""

    x: Node
    counts: Shape

    def infer(self) -> TensorType:
        check(len(self.counts) >= self.x.rank, "there are too few counts")
        return TensorType(self.x.dtype, tuple(count * size for count, size in self._counts_and_sizes()))

    def write(self, k: Writer) -> str:
        pairs = self._counts_and_sizes()
        apart = [[ONE] * (count != 1) + [size] * (size != 1) for count, size in pairs]
        spread = [size for size in leaves(pairs) if size != 1]
        return f"reshape(expand(reshape({k(self.x)}, {k.shape(leaves(apart))}), {k.shape(spread)}), {k.shape()})"

    def _counts_and_sizes(self) -> list[tuple[Index, Index]]:
        return list(zip(self.counts, (ONE,) * (len(self.counts) - self.x.rank) + self.x.shape, strict=True))


class UpdateSlice(Update):
    """x with `part` in the slice start:stop:step of an axis. The bounds mean what they do in Python."""

    part: Node
    axis: int
    start: Index = ZERO
    stop: Index | None = None
    step: Index = ONE

    @property
    def can_run_in_place(self) -> bool:
        return self.part.shape != self.x.shape

    def infer(self) -> TensorType:
        check(0 <= self.axis < self.x.rank, f"{self.x} has no axis {self.axis}")
        return TensorType(self.x.dtype, self.x.shape)

    def write(self, k: Writer) -> str:
        x, part, axis, misfit = self.x, self.part, self.axis, "the source does not have the shape of the slice"
        require(part.rank == x.rank and spliced(part.shape, axis) == spliced(x.shape, axis), misfit)
        size, length = x.shape[axis], part.shape[axis]
        if is_static := not any(map(is_dynamic, (self.start, self.stop, self.step, size, length))):
            bounds = slice(*(bound and bound.constant for bound in (self.start, self.stop, self.step)))
            start, end, step = bounds.indices(estimate(size))
            require(length == len(range(start, end, step)), misfit)
            place = subscript(axis, f"{start}:{max(start, end)}" + f":{step}" * (step != 1))
        else:
            first, stop = _bound(k, self.start, size), k(size) if self.stop is None else _bound(k, self.stop, size)
            require(self.step == 1, "steps along a dynamic axis")
            k.emit(f'assert {k(length)} == max({stop} - {first}, 0), "{misfit}"')
            place = f"[{', '.join(first if each == axis else '0' for each in range(x.rank))}]"
        if length == size:
            return k(part, x.dtype)
        name, source = self.destination(k), k(part, x.dtype)
        k.emit(f"{name}{place} = {source}" if is_static else f"assemble({source}, {place}, {name})")
        return name


def _bound(k: Writer, bound: Index, size: Index) -> str:
    """Emits a bound of a slice, clamped as Python clamps it."""
    from_start, from_end = f"min({k(bound)}, {k(size)})", f"max({k(bound)} + {k(size)}, 0)"
    if nonnegative(bound):
        return k.let("bound", from_start)
    return k.let("bound", f"{from_end} if {k(bound)} < 0 else {from_start}" if is_dynamic(bound) else from_end)
