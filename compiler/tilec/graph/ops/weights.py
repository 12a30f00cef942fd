"""Ops that prepare constant weights. Only `freezing` adds them, and they are always folded, by NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec.graph.ir import Node, Op, TensorType
from tilec.graph.sizes import estimate
from tilec.ir.dtypes import FP32
from tilec.ir.index import ZERO, product
from tilec.ir.packing import CHUNK, Encoding, Packing

Array = NDArray[Any]


class WeightOp(Op):
    """An op that has no text in the tile language."""

    def evaluate(self, value_of: Callable[[Node], Array]) -> Array:
        """The elements of the result, with any strides. It may be a view of an operand."""
        raise NotImplementedError


class Pack(WeightOp):
    """A packed matrix with a row for each position on the first axis of x.

    With `for_winograd`, the rows are 3x3 filters with the channels last, and their transforms are kept too.
    With `bits`, it is rounded to codes. Those of 8 bits have a scale for each row, and shorter ones for each group.
    """

    x: Node
    for_winograd: bool = False
    bits: int = 0

    def infer(self) -> TensorType:
        shape = self.x.shape[0], product(self.x.shape[1:])
        rows, columns = map(estimate, shape)
        group = CHUNK if 0 < self.bits < 8 and columns > CHUNK else 0
        encoding = Encoding(self.x.dtype, self.bits, bool(self.bits), group, has_winograd_planes=self.for_winograd)
        return TensorType(self.x.dtype, shape, Packing(encoding, rows, columns))

    def evaluate(self, value_of: Callable[[Node], Array]) -> Array:
        return (x := value_of(self.x)).reshape(len(x), -1)


class Join(WeightOp):
    """The parts, one after another along their last axis."""

    parts: tuple[Node, ...]

    def infer(self) -> TensorType:
        first = self.parts[0]
        return TensorType(first.dtype, (*first.shape[:-1], sum((part.shape[-1] for part in self.parts), ZERO)))

    def evaluate(self, value_of: Callable[[Node], Array]) -> Array:
        return np.concatenate([value_of(part) for part in self.parts], -1)


class Relayout(WeightOp):
    """x with the strides that its new node declares."""

    x: Node

    def infer(self) -> TensorType:
        return TensorType(self.x.dtype, self.x.shape)

    def evaluate(self, value_of: Callable[[Node], Array]) -> Array:
        return value_of(self.x)


class _FoldedNorm(WeightOp):
    gain: Node | None
    variance: Node
    eps: float

    def _scale(self, value_of: Callable[[Node], Array]) -> Array:
        gain = value_of(self.gain) if self.gain else 1
        scale: Array = 1 / np.sqrt(value_of(self.variance).astype(np.float64) + self.eps) * gain
        return scale


class FoldedFilter(_FoldedNorm):
    """The filters of a convolution, scaled as the batch norm after it would scale their results."""

    w: Node

    def infer(self) -> TensorType:
        return TensorType(FP32, self.w.shape)

    def evaluate(self, value_of: Callable[[Node], Array]) -> Array:
        scale = self._scale(value_of).astype(np.float32)
        scaled: Array = value_of(self.w) * scale.reshape(-1, *[1] * (self.w.rank - 1))
        return scaled


class FoldedBias(_FoldedNorm):
    """The bias of a convolution, put through the batch norm after it."""

    bias: Node | None
    mean: Node
    shift: Node | None

    def infer(self) -> TensorType:
        return TensorType(FP32, self.mean.shape)

    def evaluate(self, value_of: Callable[[Node], Array]) -> Array:
        bias, shift = (value_of(node) if node else 0 for node in (self.bias, self.shift))
        return np.asarray((bias - value_of(self.mean).astype(np.float64)) * self._scale(value_of) + shift, np.float32)
