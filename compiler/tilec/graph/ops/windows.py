"""Convolutions, pooling and resampling, of images that are [batch, channels, *positions]."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from tilec.graph.ir import Node, TensorType, check, leaves
from tilec.graph.ops.base import TileOp
from tilec.graph.ops.movement import Padding, padding_text
from tilec.graph.ops.products import times_packed
from tilec.graph.sizes import estimate, is_dynamic, may_equal
from tilec.graph.writer import Writer, require
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, ZERO, Index, Shape, ceildiv, minimum, product

_FEW_WINDOWS = 128


class Convolution(TileOp):
    """x, padded with zeros, correlated with the filters w of [outputs, channels of a group, *window], plus a bias.

    A packed w has a row for each output, in which the channels come last.
    """

    fusion = "product"
    layout = "channels_last"

    x: Node
    w: Node
    bias: Node | None
    window: Shape
    stride: Shape
    padding: Padding
    dilation: Shape
    groups: Index = ONE

    def infer(self) -> TensorType:
        x, w, geometry = self.x, self.w, (self.window, self.stride, self.padding, self.dilation)
        check({len(each) for each in geometry} == {x.rank - 2}, f"the geometry does not fit the axes of {x}")
        one_filter = (x.shape[1] // self.groups, *self.window)
        check(may_equal(w.shape[1:], [product(one_filter)] if w.is_packed else one_filter), f"{w} does not fit {x}")
        counts = [
            (size + before + after - gap * (window - 1) - 1) // step + 1
            for size, window, step, (before, after), gap in zip(x.shape[2:], *geometry, strict=True)
        ]
        return TensorType(x.dtype, (x.shape[0], w.shape[0], *counts))

    def write(self, k: Writer) -> str:
        x, w, bias, count = self.x, self.w, self.bias, len(self.window)
        require(x.dtype.kind == "float" and 0 not in x.shape + w.shape, "integers, or an empty tensor")
        if not w.is_packed and not self._has_few_windows(k.node.shape):
            if all(before == after for before, after in self.padding):
                image, padding = k(x), k([before for before, _ in self.padding])
            else:
                image, padding = f"pad({k(x)}, {padding_text(k, self.padding)})", "0"
            geometry = f"{k(self.stride)}, {padding}, {k(self.dilation)}, {k(self.groups)}"
            return f"conv{count}d({image}, {k(w)}, {k(bias)}, {geometry})"
        axes = list(range(1, count + 1))
        text = f"permute({k(x)}, {[0, *(axis + 1 for axis in axes), 1]})"
        if any(amount != 0 for amount in leaves(self.padding)):
            text = f"pad({text}, {padding_text(k, (*self.padding, (ZERO, ZERO)))})"
        text = k.let("pixels", text)
        if any(size != 1 for size in (*self.window, *self.stride)):
            for axis, size, step, gap in zip(axes, self.window, self.stride, self.dilation, strict=True):
                text = f"unfold({text}, {axis}, {k(size)}, {k(step)}{f', {k(gap)}' * (gap != 1)})"
            if not w.is_packed:
                return self._filters_times_windows(k, text)
            order = [0, *axes, *(axis + count + 1 for axis in axes), count + 1]
            text = k.let("windows", f"flatten(permute({text}, {order}), {count + 1})")
        text = times_packed(k, text, w) if w.is_packed else f"{text} @ {k(w)}.T"
        return f"permute({text}{f' + {k(bias)}' if bias else ''}, {[0, count + 1, *axes]})"

    def _has_few_windows(self, result: Shape) -> bool:
        w = self.w
        if self.groups != 1 or any(map(is_dynamic, result + w.shape + w.strides)) or product(self.window) == 1:
            return False
        return estimate(result[0] * product(result[2:])) <= min(_FEW_WINDOWS, estimate(w.shape[0]) // 4)

    def _filters_times_windows(self, k: Writer, windows: str) -> str:
        """A product packs its right operand. Here that is the few windows, and the filters are read as they lie."""
        w, bias, count, (batch, outputs, *positions) = self.w, self.bias, len(self.window), k.node.shape
        inner = sorted(range(1, w.rank), key=lambda axis: -estimate(w.strides[axis]))
        order = [*(axis + count for axis in inner), *range(count + 1)]
        shape = k([product(w.shape[1:]), batch * product(positions)])
        columns = k.let("columns", f"tensor({shape}, {k.dtype()})")
        k.emit(f"{columns}[...] = reshape(permute({windows}, {order}), {shape})")
        text = f"flatten(permute({k(w)}, {[0, *inner]}), 1) @ {columns}{f' + {k(bias)}[:, None]' if bias else ''}"
        return f"transpose(reshape({text}, {k([outputs, batch, *positions])}), 0, 1)"


class TransposedConvolution(TileOp):
    """The gradient of a convolution for its input, plus a bias. w is [channels, outputs of a group, *window]."""

    fusion = "product"
    layout = "channels_last"

    x: Node
    w: Node
    bias: Node | None
    stride: Shape
    padding: Shape
    output_padding: Shape
    dilation: Shape
    groups: Index = ONE

    def infer(self) -> TensorType:
        x, w = self.x, self.w
        check(x.rank == w.rank and may_equal(x.shape[1:2], w.shape[:1]), f"{w} does not fit {x}")
        geometry = zip(
            x.shape[2:], w.shape[2:], self.stride, self.padding, self.output_padding, self.dilation, strict=True
        )
        sizes = ((n - 1) * step - 2 * pad + gap * (size - 1) + more + 1 for n, size, step, pad, more, gap in geometry)
        return TensorType(x.dtype, (x.shape[0], w.shape[1] * self.groups, *sizes))

    def write(self, k: Writer) -> str:
        require(
            self.x.dtype.kind == "float" and 0 not in self.x.shape + self.w.shape + k.node.shape,
            "integers, or an empty tensor",
        )
        arguments = (
            self.x,
            self.w,
            self.bias,
            self.stride,
            self.padding,
            self.output_padding,
            self.groups,
            self.dilation,
        )
        return f"conv_transpose{len(self.stride)}d({', '.join(map(k, arguments))})"


class FilterGradient(TileOp):
    """The gradient of a convolution of x for its filters, of that `shape`."""

    fusion = "product"

    x: Node
    gradient: Node
    shape: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: Index = ONE

    def infer(self) -> TensorType:
        check(self.x.rank == self.gradient.rank == len(self.shape), f"{self.gradient} does not fit {self.x}")
        return TensorType(self.x.dtype, self.shape)

    def write(self, k: Writer) -> str:
        require(self.x.dtype.kind == "float" and 0 not in self.x.shape + self.shape, "integers, or an empty tensor")
        arguments = self.x, self.shape, self.gradient, self.stride, self.padding, self.dilation, self.groups
        return f"conv{len(self.stride)}d_weight({', '.join(map(k, arguments))})"


class _Pool(TileOp):
    """Windows over the last axes, padded alike on both sides. With `ceil_mode` the last may overhang."""

    layout = "like_operand"

    x: Node
    window: Shape
    stride: Shape
    padding: Shape
    ceil_mode: bool

    def _shape(self, extents: Shape) -> Shape:
        count, counts = len(self.window), []
        check(self.x.rank - count in (1, 2), f"{self.x} is not an image")
        for size, extent, step, pad in zip(self.x.shape[-count:], extents, self.stride, self.padding, strict=True):
            slack = size + 2 * pad - extent
            overhanging = minimum(ceildiv(slack, step) + 1, ceildiv(size + pad, step))
            counts.append(overhanging if self.ceil_mode else slack // step + 1)
        return (*self.x.shape[:-count], *counts)

    def _call(self, k: Writer, function: str, *options: object) -> str:
        arguments = ", ".join(map(k, (self.x, self.window, self.stride, self.padding, *options)))
        return f"{function}{len(self.window)}d({arguments})"


class MaxPool(_Pool):
    """The largest element of each window, or its position in the image, counted row by row."""

    dilation: Shape = (ONE, ONE)
    result: Literal["values", "positions"] = "values"

    @property
    def shared_work(self) -> Hashable:
        return MaxPool, self.x, self.window, self.stride, self.padding, self.dilation

    def infer(self) -> TensorType:
        shape = self._shape(tuple(gap * (size - 1) + 1 for size, gap in zip(self.window, self.dilation, strict=True)))
        return TensorType(self.x.dtype if self.result == "values" else INT64, shape)

    def write(self, k: Writer) -> str:
        if self.result == "values":
            return self._call(k, "max_pool", self.dilation, self.ceil_mode)
        return self._call(k, "max_pool", self.dilation, self.ceil_mode, True) + "[1]"


class MaxPoolGradient(TileOp):
    """An image with last axes of these `sizes`, in which each element of the gradient is added at its position."""

    layout = "like_operand"

    gradient: Node
    positions: Node
    sizes: Shape

    def infer(self) -> TensorType:
        check(may_equal(self.gradient.shape, self.positions.shape), f"{self.positions} does not fit {self.gradient}")
        return TensorType(self.gradient.dtype, self.gradient.shape[: -len(self.sizes)] + self.sizes)

    def write(self, k: Writer) -> str:
        axis = self.gradient.rank - len(self.sizes) - 1  # that of the channels, which go last
        shape = k([*self.gradient.shape[:axis], product(self.sizes), self.gradient.shape[axis]])
        positions, parts = (f"flatten({k(x)}, {axis + 1}).mT" for x in (self.positions, self.gradient))
        total = k.let("total", f"tensor({shape}, {k.dtype()})")
        k.emit(f"{total}[...] = 0")
        k.emit(f"scatter_add_({total}, {axis}, {positions}, {parts})")
        return f"unflatten({total}.mT, -1, {k(self.sizes)})"


class AveragePool(_Pool):
    """The sum of each window, over the `divisor` if there is one, and else over the number of its elements."""

    counts_padding: bool = True
    divisor: Index | None = None

    def infer(self) -> TensorType:
        return TensorType(self.x.dtype, self._shape(self.window))

    def write(self, k: Writer) -> str:
        require(self.x.dtype.kind == "float", "integers")
        return self._call(k, "avg_pool", self.ceil_mode, self.counts_padding, *[self.divisor] * bool(self.divisor))


class _Resize(TileOp):
    """x with other sizes for its last axes."""

    layout = "like_operand"

    x: Node
    sizes: Shape

    def infer(self) -> TensorType:
        check(self.x.rank - len(self.sizes) in (1, 2), f"{self.x} is not an image")
        return TensorType(self.x.dtype, self.x.shape[: -len(self.sizes)] + self.sizes)


class AdaptivePool(_Resize):
    """Windows that are spread evenly: their means, their largest elements, or the positions of those."""

    result: Literal["means", "values", "positions"] = "means"

    def infer(self) -> TensorType:
        return TensorType(INT64 if self.result == "positions" else self.x.dtype, super().infer().shape)

    def write(self, k: Writer) -> str:
        require(0 not in self.sizes + self.x.shape, "an empty tensor")
        call = (
            f"adaptive_{'avg' if self.result == 'means' else 'max'}_pool{len(self.sizes)}d({k(self.x)}, {k(self.sizes)}"
        )
        return f"{call}, True)[1]" if self.result == "positions" else f"{call})"


class Interpolate(_Resize):
    """x resampled, as `interpolate` does. With `scales`, those give the positions, and not the ratios of the sizes."""

    mode: str
    align_corners: bool | None = None
    scales: tuple[float, ...] | None = None

    def write(self, k: Writer) -> str:
        # PyTorch blends integers in fixed point, which rounds otherwise.
        require(self.x.dtype.kind == "float" or self.mode.startswith("nearest"), "integers")
        require(0 not in self.x.shape, "an empty tensor")
        size = k(self.sizes)
        if self.scales:
            pairs = zip(self.x.shape[2:], self.scales, self.sizes, strict=True)
            require(
                all(int(estimate(n) * by) == estimate(size) for n, by, size in pairs),
                "a size that its scale does not give",
            )
            size = f"None, {k(self.scales)}"
        return f'interpolate({k(self.x)}, {size}, mode="{self.mode}", align_corners={self.align_corners})'
