"""What the ops that kernels compute have in common."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import field
from itertools import zip_longest
from typing import ClassVar, Literal

from tilec.graph.ir import Node, Op, TensorType, check
from tilec.graph.sizes import Scalar, estimate
from tilec.graph.writer import UnsupportedError, Writer
from tilec.ir.index import ONE, Shape

Operand = Node | Scalar


class TileOp(Op):
    """An op that can be written in the tile language. Its result is rounded to its dtype, a 16-bit float too."""

    fusion: ClassVar[Literal["source", "elementwise", "loop", "product"]] = "loop"
    """How the partition treats it. A source reads no tensor, and is repeated in each kernel that uses it."""
    layout: ClassVar[Literal["row_major", "like_operand", "channels_last", "declared"]] = "row_major"
    """The order of its result's axes in memory, where the planner is free to choose."""

    def infer(self) -> TensorType:
        raise NotImplementedError

    def write(self, k: Writer) -> str:
        """An expression for the result, after any statements that it emits. It may raise `UnsupportedError`."""
        raise NotImplementedError

    @property
    def shared_work(self) -> Hashable:
        """If not None, a key that is equal for ops that should be in one kernel, such as the two results of a sort."""
        return None


class Update(TileOp):
    """A copy of `x` in which some elements are changed. With `in_place` it changes `x` itself, and has no users."""

    x: Node
    in_place: bool = field(default=False, kw_only=True)

    @property
    def has_effect(self) -> bool:
        return self.in_place

    @property
    def can_run_in_place(self) -> bool:
        return self.x.rank > 0

    def destination(self, k: Writer, shape: Shape | None = None) -> str:
        """Emits the copy, reshaped if a shape is given, and returns the name of the tensor to write to."""
        if self.in_place:
            return k(self.x)
        text = k(self.x) if shape is None else f"reshape({k(self.x)}, {k(shape)})"
        name = k.let("copy", f"tensor({k.shape(shape)}, {k.dtype()})")
        k.emit(f"{name}[...] = {text}")
        return name


def why_unsupported(node: Node) -> str:
    """Why a node with a `TileOp` cannot be written in the tile language, or "" if it can."""
    assert isinstance(node.op, TileOp)
    try:
        node.op.write(Writer(node))
    except UnsupportedError as error:
        return str(error)
    return ""


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """The shape that these broadcast to, by NumPy's rule."""
    listed, result = list(shapes), []
    for sizes in zip_longest(*map(reversed, listed), fillvalue=ONE):
        check(len({estimate(size) for size in sizes} - {1}) <= 1, f"the shapes {listed} do not broadcast")
        result.append(max(sizes, key=lambda size: (estimate(size) != 1, size != 1)))
    return tuple(reversed(result))


def check_axes(x: Node, *axes: int) -> None:
    """Axes count from 0. A tensor of rank 0 is taken to have one."""
    check(all(0 <= axis < max(x.rank, 1) for axis in axes), f"{x} of rank {x.rank} lacks an axis of {list(axes)}")


def subscript(axis: int, text: str) -> str:
    """The text of a subscript along one axis."""
    return f"[{':, ' * axis}{text}]"
