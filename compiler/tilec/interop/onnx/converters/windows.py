"""Convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from tilec.graph import ops
from tilec.graph.ir import Node, check
from tilec.graph.ops.movement import Padding
from tilec.graph.sizes import as_shape
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder
from tilec.interop.onnx.converters.table import converts
from tilec.ir.index import ONE, ZERO, Index, Shape, at_most, ceildiv, index, maximum, minimum, product


class Geometry(NamedTuple):
    window: Shape
    stride: Shape
    padding: Padding
    dilation: Shape

    @staticmethod
    def of(x: Node, window: Sequence[Any], auto_pad: str, pads: Any, strides: Any, dilations: Any) -> Geometry:
        count = x.rank - 2
        require(1 <= count <= 3, f"{count} axes to slide along")
        sizes, steps, gaps = (as_shape(each or [1] * count) for each in (window, strides, dilations))
        check(all(at_most(1, each) for each in (*steps, *gaps)), "a stride or a dilation is not positive")
        amounts = as_shape(pads if pads and auto_pad == "NOTSET" else [0] * 2 * count)
        padding = tuple(zip(amounts[:count], amounts[count:], strict=True))
        if auto_pad not in ("NOTSET", "VALID"):
            axes = zip(x.shape[2:], sizes, steps, gaps, strict=True)
            totals = (
                maximum(0, (ceildiv(n, step) - 1) * step + (size - 1) * gap + 1 - n) for n, size, step, gap in axes
            )
            padding = tuple(_shared(total, auto_pad) for total in totals)
        return Geometry(sizes, steps, padding, gaps)

    @property
    def is_as_in_pytorch(self) -> bool:
        """Whether the language's pooling takes this padding."""
        return all(
            before == after and at_most(2 * before, size)
            for (before, after), size in zip(self.padding, self.window, strict=True)
        )


def _shared(total: Index, auto_pad: str) -> tuple[Index, Index]:
    less, more = total // 2, (total + 1) // 2
    return {"SAME_UPPER": (less, more), "SAME_LOWER": (more, less)}[auto_pad]


@converts("Conv")
def convolution(
    g: GraphBuilder, x: Node, w: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET", dilations: Any = None,
    group: int = 1, kernel_shape: Any = None, pads: Any = None, strides: Any = None,
) -> Node:  # fmt: skip
    g.requires.equal(
        x.shape[1], w.shape[1] * group, f"{list(x.shape)} must have the channels of the filters {list(w.shape)}"
    )
    return g(
        ops.Convolution(x, w, bias, *Geometry.of(x, w.shape[2:], auto_pad, pads, strides, dilations), index(group))
    )


@converts("ConvTranspose")
def _transposed_convolution(
    g: GraphBuilder, x: Node, w: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET", dilations: Any = None,
    group: int = 1, kernel_shape: Any = None, output_padding: Any = None, output_shape: Any = None, pads: Any = None,
    strides: Any = None,
) -> Node:  # fmt: skip
    g.requires.equal(x.shape[1], w.shape[0], f"{list(x.shape)} must have the channels of the filters {list(w.shape)}")
    window, stride, padding, dilation = Geometry.of(x, w.shape[2:], "NOTSET", pads, strides, dilations)
    extra, none = as_shape(output_padding or [0] * len(window)), (ZERO,) * len(window)
    op = ops.TransposedConvolution(x, w, bias, stride, none, extra, dilation, index(group))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (
            as_shape(output_shape[-len(window) :])
            if output_shape
            else [n * step for n, step in zip(x.shape[2:], stride, strict=True)]
        )
        totals = [whole - size for whole, size in zip(op.infer().shape[2:], wanted, strict=True)]
        way = "SAME_UPPER" if auto_pad == "SAME_UPPER" else "SAME_LOWER"
        padding = tuple(_shared(total, way) if at_most(0, total) else (ZERO, total) for total in totals)
    if all(before == after for before, after in padding):
        return g(op.replace(padding=tuple(before for before, _ in padding)))
    y = g.pad(g(op.replace(bias=None)), [(-before, -after) for before, after in padding])
    return g.add(y, g.along(bias, 1, y.rank)) if bias else y


def _overhangs(x: Node, geometry: Geometry, ceil_mode: int) -> list[Index]:
    """How far the last window passes the padding of each axis. It must start before that padding."""
    found = []
    for n, size, step, (before, after), gap in zip(x.shape[2:], *geometry, strict=True):
        slack = n + before + after - (size - 1) * gap - 1
        last = minimum(ceildiv(slack, step), (n + before - 1) // step)
        found.append(maximum(0, last * step - slack) if ceil_mode else ZERO)
    return found


def _windows(
    g: GraphBuilder, x: Node, geometry: Geometry, ceil_mode: int, filler: Any, beyond: Any
) -> tuple[Node, range]:
    """x with a last axis for each axis of a window, and those axes. `beyond` fills what lies past the padding."""
    overhangs = [(ZERO, each) for each in _overhangs(x, geometry, ceil_mode)]
    x, rank = g.pad(g.pad(x, geometry.padding, filler), overhangs, beyond), x.rank
    for axis, (size, step, _, gap) in enumerate(zip(*geometry, strict=True), 2):
        g.requires.at_least(x.shape[axis], (size - 1) * gap + 1, "a window must fit in its input")
        x = g(ops.Unfold(x, axis, size, step, gap))
    return x, range(rank, x.rank)


@converts("MaxPool")
def _max_pool(
    g: GraphBuilder, x: Node, *, kernel_shape: list[int], auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Any = None, pads: Any = None, storage_order: int = 0, strides: Any = None,
) -> tuple[Node, ...]:  # fmt: skip
    geometry, rounds_up = (
        Geometry.of(x, kernel_shape, auto_pad, pads, strides, dilations),
        bool(ceil_mode) and auto_pad == "NOTSET",
    )
    if not geometry.is_as_in_pytorch:
        require(g.output_count == 1, "indices, and such pads")
        return (g.reduce("amax", *_windows(g, x, geometry, rounds_up, x.dtype.lowest, x.dtype.lowest)),)
    op = ops.MaxPool(
        x,
        geometry.window,
        geometry.stride,
        tuple(before for before, _ in geometry.padding),
        rounds_up,
        geometry.dilation,
    )
    if g.output_count == 1:
        return (g(op),)
    require(not storage_order, "indices in column-major order")
    images = g.reshape(g.arange(x.shape[0] * x.shape[1]), [*x.shape[:2], *[1] * (x.rank - 2)])
    return g(op), g.add(g(op.replace(result="positions")), g.mul(images, product(x.shape[2:])))


@converts("AveragePool")
def _average_pool(
    g: GraphBuilder, x: Node, *, kernel_shape: list[int], auto_pad: str = "NOTSET", ceil_mode: int = 0,
    count_include_pad: int = 0, dilations: Any = None, pads: Any = None, strides: Any = None,
) -> Node:  # fmt: skip
    geometry, rounds_up = (
        Geometry.of(x, kernel_shape, auto_pad, pads, strides, dilations),
        bool(ceil_mode) and auto_pad == "NOTSET",
    )
    if geometry.is_as_in_pytorch and set(geometry.dilation) == {ONE}:
        padding = tuple(before for before, _ in geometry.padding)
        return g(ops.AveragePool(x, geometry.window, geometry.stride, padding, rounds_up, bool(count_include_pad)))
    # There ONNX's own cases and its runtimes disagree on the count.
    overhangs = set(_overhangs(x, geometry, rounds_up)) != {ZERO}
    require(
        not (overhangs and count_include_pad and set(geometry.dilation) != {ONE}),
        "dilations, count_include_pad and a window that overhangs",
    )
    wide = g.cast(x, x.dtype.compute)
    totals = g.reduce("sum", *_windows(g, wide, geometry, rounds_up, 0, 0))
    counts = g.reduce(
        "sum", *_windows(g, g.full([1, 1, *x.shape[2:]], 1, wide.dtype), geometry, rounds_up, count_include_pad, 0)
    )
    return g.cast(g.div(totals, counts), x.dtype)


@converts("LpPool")
def _lp_pool(
    g: GraphBuilder, x: Node, *, kernel_shape: Sequence[Any], auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Any = None, p: int = 2, pads: Any = None, strides: Any = None,
) -> Node:  # fmt: skip
    geometry = Geometry.of(x, kernel_shape, auto_pad, pads, strides, dilations)
    powers = g.binary(ops.Power, g.apply("abs", g.cast(x, x.dtype.compute)), p)
    totals = g.reduce("sum", *_windows(g, powers, geometry, ceil_mode and auto_pad == "NOTSET", 0, 0))
    return g.cast(g.binary(ops.Power, totals, 1 / p), x.dtype)


@converts("GlobalLpPool")
def _global_lp_pool(g: GraphBuilder, x: Node, *, p: int = 2) -> Node:
    return _lp_pool(g, x, kernel_shape=x.shape[2:], p=p)


def _global_pool(function: str, g: GraphBuilder, x: Node) -> Node:
    return g.reduce(function, x, range(2, x.rank), keepdim=True)


converts("GlobalAveragePool")(partial(_global_pool, "mean"))
converts("GlobalMaxPool")(partial(_global_pool, "amax"))
