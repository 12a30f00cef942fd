"""Reductions, the norms that are made of them, scans and sorts."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from tilec.graph.ir import Node, TensorType, check
from tilec.graph.ops.base import TileOp, check_axes
from tilec.graph.sizes import Scalar
from tilec.graph.writer import Writer, require
from tilec.ir.dtypes import INT64, UINT8, DType
from tilec.ir.index import ONE, Index, spliced

Reducer = Literal["sum", "mean", "prod", "var", "amax", "amin", "any", "argmax", "argmin"]
_SAME_PASS = {"amax": "max", "argmax": "max", "amin": "min", "argmin": "min", "mean": "moments", "var": "moments"}


class Reduce(TileOp):
    """x reduced over some axes. "var" divides by the count less `correction`."""

    dtype: DType
    function: Reducer
    x: Node
    axes: tuple[int, ...]
    keepdim: bool = False
    correction: int = 0

    @property
    def name(self) -> str:
        return self.function

    @property
    def shared_work(self) -> Hashable:
        return (_SAME_PASS[self.function], self.x, self.axes) if self.function in _SAME_PASS else None

    def infer(self) -> TensorType:
        check(self.axes, "there are no axes")
        check_axes(self.x, *self.axes)
        kept = [(axis, size) for axis, size in enumerate(self.x.shape) if self.keepdim or axis not in self.axes]
        return TensorType(self.dtype, tuple(ONE if axis in self.axes else size for axis, size in kept))

    def write(self, k: Writer) -> str:
        if self.function in ("any", "argmax", "argmin"):
            text = self._reduced(k, k(self.x))
            return k.cast(text) if self.dtype is UINT8 else text
        text = self._reduced(k, k(self.x, self.dtype))
        return text if self.dtype.is_inexact or self.function in ("amax", "amin") else k.cast(text)

    def _reduced(self, k: Writer, operand: str) -> str:
        axes = k(self.axes[0] if len(self.axes) == 1 else self.axes)
        options = f", correction={self.correction}" * (self.function == "var")
        if k.node.rank == 0:  # With no axis left it would be a number.
            return f"reshape({self.function}({operand}, {axes}, keepdim=True{options}), [1])"
        return f"{self.function}({operand}, {axes}{', keepdim=True' * self.keepdim}{options})"


class AlongAxis(TileOp):
    """A softmax or a scan along one axis of x, which is converted to `dtype` first."""

    dtype: DType
    function: Literal["softmax", "log_softmax", "cumsum", "cumprod"]
    x: Node
    axis: int

    @property
    def name(self) -> str:
        return self.function

    def infer(self) -> TensorType:
        check_axes(self.x, self.axis)
        return TensorType(self.dtype, self.x.shape)

    def write(self, k: Writer) -> str:
        text = f"{self.function}({k(self.x, self.dtype)}, {self.axis})"
        return text if self.dtype.is_inexact else k.cast(text)


class LayerNorm(TileOp):
    """x normalised over its last `axes` axes, or a statistic of that: the mean, or the reciprocal of the deviation."""

    dtype: DType
    x: Node
    axes: int
    gain: Node | None
    bias: Node | None
    eps: Scalar
    result: Literal["output", "mean", "rstd"] = "output"

    @property
    def shared_work(self) -> Hashable:
        return LayerNorm, self.x, self.axes, self.gain, self.bias

    def infer(self) -> TensorType:
        check(0 < self.axes <= self.x.rank, f"{self.x} does not have {self.axes} axes")
        shape = self.x.shape
        return TensorType(self.dtype, shape if self.result == "output" else shape[: -self.axes] + (ONE,) * self.axes)

    def write(self, k: Writer) -> str:
        x, axes = k(self.x), list(range(-self.axes, 0))
        if self.result == "output":
            return f"layer_norm({x}, {k(self.x.shape[-self.axes :])}, {k(self.gain)}, {k(self.bias)}, {k(self.eps)})"
        require(0 not in self.x.shape, "the statistics of nothing")
        if self.result == "mean":
            return k.cast(f"mean({x}, {axes}, keepdim=True)")
        return k.cast(f"rsqrt(var({x}, {axes}, keepdim=True, correction=0) + {k(self.eps)})")


class GroupNorm(TileOp):
    """x normalised over each group of its channels, or a statistic of that, as for `LayerNorm`."""

    layout = "like_operand"

    dtype: DType
    x: Node
    groups: Index
    gain: Node | None
    bias: Node | None
    eps: Scalar
    result: Literal["output", "mean", "rstd"] = "output"

    def infer(self) -> TensorType:
        check(self.x.rank >= 2, f"{self.x} has no channels")
        return TensorType(self.dtype, self.x.shape if self.result == "output" else (self.x.shape[0], self.groups))

    def write(self, k: Writer) -> str:
        require(0 not in self.x.shape, "the statistics of nothing")
        if self.result == "output":
            return f"group_norm({', '.join(map(k, (self.x, self.groups, self.gain, self.bias, self.eps)))})"
        grouped, axes = f"unflatten({k(self.x)}, 1, [{k(self.groups)}, -1])", list(range(2, self.x.rank + 1))
        if self.result == "mean":
            return k.cast(f"mean({grouped}, {axes})")
        return k.cast(f"rsqrt(var({grouped}, {axes}, correction=0) + {k(self.eps)})")


class Sort(TileOp):
    """The values of x in order along an axis, or their positions. With a `count`, only that many of the first."""

    x: Node
    axis: int
    descending: bool = False
    count: Index | None = None
    result: Literal["values", "positions"] = "values"

    @property
    def shared_work(self) -> Hashable:
        return Sort, self.x, self.axis, self.descending, self.count

    def infer(self) -> TensorType:
        check_axes(self.x, self.axis)
        shape = self.x.shape if self.count is None else spliced(self.x.shape, self.axis, self.count)
        return TensorType(self.x.dtype if self.result == "values" else INT64, shape)

    def write(self, k: Writer) -> str:
        start = f"sort({k(self.x)}" if self.count is None else f"topk({k(self.x)}, {k(self.count)}"
        return f"{start}, {self.axis}, {self.descending})[{int(self.result == 'positions')}]"
