"""What the converters build with: ops in the manner of NumPy's, which see to it that dynamic sizes fit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tilec import limits
from tilec.graph import ops
from tilec.graph.arrays import Array
from tilec.graph.builder import Builder
from tilec.graph.ir import Constant, Graph, Node, Op, check
from tilec.graph.ops.base import Operand, why_unsupported
from tilec.graph.sizes import as_shape, estimate, is_dynamic
from tilec.graph.writer import UnsupportedError, require
from tilec.interop.onnx.evaluation import Evaluator
from tilec.interop.onnx.sizes import Requirements
from tilec.ir.dtypes import BOOL, INT32, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, IndexLike, Shape, at_most, index, maximum, minimum, product, spliced


class GraphBuilder(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.requires = Requirements()
        self.values = Evaluator(self.requires)
        self.opset, self.output_count = 0, 0
        """Of the op that is being converted."""
        for node in graph.inputs:
            self.values.note(node)

    def __call__(self, op: Op) -> Node:
        result = op.infer()
        assert result is not None
        require(len(result.shape) <= limits.RANK, f"more than {limits.RANK} axes")
        check(
            all(estimate(size) >= 0 for size in result.shape), f"its result would have the shape {list(result.shape)}"
        )
        if 0 in result.shape and not isinstance(op, Constant):
            op = ops.Full(result.dtype, result.shape, 0)
        node = super().__call__(op)
        self.values.note(node)
        if isinstance(node.op, ops.TileOp) and not node.op.viewed and (reason := why_unsupported(node)):
            raise UnsupportedError(reason)
        return node

    # Values that are needed while compiling

    def constant(self, value: Any, dtype: DType | None = None) -> Node:
        return self(Constant(np.asarray(value, dtype.numpy if dtype else None, order="C")))

    def array(self, x: Node, what: str) -> Array:
        if (value := self.values.known(x)) is None:
            raise UnsupportedError(f"{what} that is not constant")
        return value

    def numbers(self, x: Node | Sequence[Any], what: str) -> list[Any]:
        """The elements of an input, or of the attribute that it was in an earlier opset. Some may be an `Index`."""
        if (value := self.values.needed(x) if isinstance(x, Node) else list(x)) is None:
            raise UnsupportedError(f"{what} that only the data decide")
        return value

    def sizes(self, x: Node | Sequence[int], what: str) -> Shape:
        return as_shape(int(each) if isinstance(each, float) else each for each in self.numbers(x, what))

    def axes(self, x: Node | Sequence[int], rank: int) -> list[int]:
        return [axis_of(each, rank) for each in self.numbers(x, "axes")]

    def literal(self, x: Operand) -> Operand:
        """A tensor of one constant element as a number, which a kernel has compiled in."""
        value = self.values.known(x) if isinstance(x, Node) and product(x.shape) == 1 else None
        return x if value is None else (float if value.dtype.kind in "fV" else int)(value.reshape(-1)[0])

    # Elementwise ops

    def broadcast(self, *shapes: Shape) -> Shape:
        result = []
        for sizes in zip_longest(*map(reversed, shapes), fillvalue=ONE):
            first, *others = [size for size in sizes if size != 1] or [ONE]
            for other in others:
                self.requires.equal(
                    first, other, f"the shapes {' and '.join(str(list(each)) for each in shapes)} must broadcast"
                )
            result.append(first)
        return tuple(reversed(result))

    def operands(self, *things: Operand) -> tuple[DType, list[Any]]:
        """The dtype that the tensors among them share, and all of them, with numbers for the constants that can be."""
        tensors = [x for x in things if isinstance(x, Node)]
        check(
            len({x.dtype for x in tensors}) == 1,
            f"its operands have the dtypes {', '.join(str(x.dtype) for x in tensors)}",
        )
        self.broadcast(*(x.shape for x in tensors))
        kept = max(tensors, key=lambda x: (x.rank, self.literal(x) is x))
        return kept.dtype, [x if x is kept else self.literal(x) for x in things]

    def apply(self, function: str, *things: Operand) -> Node:
        dtype, operands = self.operands(*things)
        return self(ops.Apply(dtype, function, tuple(operands)))

    def binary(self, op: Any, a: Operand, b: Operand, **options: Any) -> Node:
        dtype, operands = self.operands(a, b)
        return self(op(dtype, *operands, **options))

    def add(self, a: Operand, b: Operand) -> Node:
        return self.binary(ops.Add, a, b)

    def sub(self, a: Operand, b: Operand) -> Node:
        return self.binary(ops.Add, a, b, subtracts=True)

    def mul(self, a: Operand, b: Operand) -> Node:
        return self.binary(ops.Multiply, a, b)

    def div(self, a: Operand, b: Operand) -> Node:
        return self.binary(ops.Divide, a, b, rounding=None if self.operands(a, b)[0].kind == "float" else "trunc")

    def compare(self, relation: str, a: Operand, b: Operand) -> Node:
        dtype, (a, b) = self.operands(a, b)
        return self(ops.Compare(INT32 if dtype is BOOL else dtype, relation, a, b))

    def where(self, condition: Node, a: Operand, b: Operand) -> Node:
        self.broadcast(*(x.shape for x in (condition, a, b) if isinstance(x, Node)))
        dtype, (a, b) = self.operands(a, b)
        a, b = (self.literal(x) if isinstance(x, Node) and x.rank <= condition.rank else x for x in (a, b))
        return self(ops.Where(dtype, condition, a, b))

    def clip(self, x: Node, low: Operand | None, high: Operand | None) -> Node:
        x = x if low is None else self.apply("maximum", x, low)
        return x if high is None else self.apply("minimum", x, high)

    def cast(self, x: Node, dtype: DType) -> Node:
        return x if x.dtype is dtype else self(ops.Copy(dtype, x))

    # Shapes and views

    def full(self, shape: Iterable[IndexLike], value: Any, dtype: DType) -> Node:
        return self(
            ops.Full(
                dtype, as_shape(shape), estimate(value) if isinstance(value, Index) and not value.symbols else value
            )
        )

    def arange(self, length: IndexLike, dtype: DType = INT64, trailing_axes: int = 0) -> Node:
        return self.reshape(self(ops.Arange(dtype, index(length))), [length, *[1] * trailing_axes])

    def reshape(self, x: Node, shape: Iterable[IndexLike]) -> Node:
        sizes = as_shape(shape)
        self.requires.equal(
            product(x.shape), product(sizes), f"{list(x.shape)} must have as many elements as {list(sizes)}"
        )
        while isinstance(x.op, ops.Reshape) and x.shape != sizes:
            x = x.op.x
        return x if x.shape == sizes else self(ops.Reshape(x, sizes))

    def along(self, vector: Node, axis: int, rank: int) -> Node:
        """A vector, or one number, shaped to broadcast along an axis of a tensor of that rank."""
        return self.reshape(vector, [product(vector.shape), *[1] * (rank - 1 - axis)] * (product(vector.shape) != 1))

    def permute(self, x: Node, axes: Iterable[int]) -> Node:
        order = tuple(axes)
        return x if order == tuple(range(x.rank)) else self(ops.Permute(x, order))

    def transposed(self, x: Node) -> Node:
        return self.permute(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])

    def expand(self, x: Node, shape: Shape) -> Node:
        shape = self.broadcast(x.shape, shape)
        return x if x.shape == shape else self(ops.Expand(x, shape))

    def narrow(self, x: Node, axis: int, start: IndexLike, length: IndexLike, step: IndexLike = 1) -> Node:
        return (
            x
            if (start, length, step) == (0, x.shape[axis], 1)
            else self(ops.Slice(x, axis, index(start), index(length), index(step)))
        )

    def select(self, x: Node, axis: int, position: IndexLike) -> Node:
        at = index(position)
        for least in (at + 1, -at):
            self.requires.at_least(x.shape[axis], least, f"the position {at} must lie within {list(x.shape)}")
        return self(ops.Select(x, axis, at))

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        for part in kept[1:]:
            check(part.rank == kept[0].rank and part.dtype is kept[0].dtype, "its parts differ in rank or dtype")
            for a, b in zip(spliced(kept[0].shape, axis), spliced(part.shape, axis), strict=True):
                self.requires.equal(a, b, f"{list(kept[0].shape)} and {list(part.shape)} must fit along axis {axis}")
        return kept[0] if len(kept) == 1 else self(ops.Concat(kept[0].dtype, tuple(kept), axis))

    def stack(self, parts: Sequence[Node], axis: int) -> Node:
        return self.concat([self.reshape(x, spliced(x.shape, axis, ONE, count=0)) for x in parts], axis)

    def pad(
        self, x: Node, padding: Iterable[tuple[IndexLike, IndexLike]], value: Any = 0, mode: str = "constant"
    ) -> Node:
        """`padding` is for the last axes."""
        pairs = [(index(before), index(after)) for before, after in padding]
        while pairs and pairs[0] == (ZERO, ZERO):
            pairs.pop(0)
        for amount in filter(is_dynamic, (amount for pair in pairs for amount in pair)):
            self.requires.at_least(amount, 0, "a dynamic padding must not be negative")
        pairs = [(_clamped(before), _clamped(after)) for before, after in pairs]
        sized = zip(reversed(pairs), reversed(x.shape), strict=False)
        # A crop may reach into the other side's padding.
        if mode == "constant" and any(_may_crop_padding(pair, size) for pair, size in sized):
            added = [(maximum(before, 0), maximum(after, 0)) for before, after in pairs]
            x, pairs = self.pad(x, added, value), [(a - c, b - d) for (a, b), (c, d) in zip(pairs, added, strict=True)]
        return self(ops.Pad(x, tuple(pairs), value, mode)) if pairs else x

    def take(self, x: Node, axis: int, *indices: Node) -> Node:
        """x at these positions of the axes from `axis` on."""
        self.broadcast(*(each.shape for each in indices))
        return self(ops.Take(x, (*[None] * axis, *indices)))

    # Reductions and products

    def reduce(
        self, function: Any, x: Node, axes: Iterable[int], *, keepdim: bool = False, dtype: DType | None = None
    ) -> Node:
        chosen = tuple(sorted(set(axes)))
        return self(ops.Reduce(dtype or x.dtype, function, x, chosen, keepdim)) if chosen else x

    def matmul(self, a: Node, b: Node, **options: Any) -> Node:
        """As NumPy's, which takes vectors too."""
        check(a.rank and b.rank, "an operand has no axes")
        left, right = (
            a if a.rank > 1 else self.reshape(a, [1, *a.shape]),
            b if b.rank > 1 else self.reshape(b, [*b.shape, 1]),
        )
        self.requires.equal(
            left.shape[-1], right.shape[-2], f"the inner sizes of {list(a.shape)} and {list(b.shape)} must be equal"
        )
        batch = self.broadcast(left.shape[:-2], right.shape[:-2])
        shape = (*batch, *a.shape[-2:-1], *b.shape[-1:] * (b.rank > 1))
        return self.reshape(self(ops.Matmul(left, right, **options)), shape)


def _clamped(amount: Index) -> Index:
    """The same, where a requirement has it not be negative, in a form that shows as much."""
    return maximum(amount, 0) if amount.symbols else amount


def axis_of(axis: Any, rank: int) -> int:
    check(isinstance(axis, int) and -rank <= axis < rank, f"there is no axis {axis} in a tensor of rank {rank}")
    return int(axis % rank)


def _may_crop_padding(pair: tuple[Index, Index], size: Index) -> bool:
    return not at_most(-minimum(*pair), size) and not at_most(maximum(*pair), 0)
