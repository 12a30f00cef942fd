"""Quantised tensors and their products. Each gives the integers that ONNX's arithmetic does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec.graph.ir import Node, check
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder, axis_of
from tilec.interop.onnx.converters.table import converts
from tilec.interop.onnx.converters.windows import convolution
from tilec.interop.onnx.reading import dtype_of
from tilec.ir.dtypes import FP32, FP64, INT8, INT32, UINT8, DType
from tilec.ir.index import at_most, index, product

_EXACT_IN_FP32 = 2**24 // 255**2  # the terms of a sum of products of bytes


def _spread(g: GraphBuilder, factor: Node, x: Node, axis: int, block_size: int) -> Node:
    """A scale or a zero point, shaped to broadcast against x."""
    if product(factor.shape) == 1:
        return g.reshape(factor, ())
    axis = axis_of(axis, x.rank)
    return (
        g.take(factor, axis, g.div(g.arange(x.shape[axis]), block_size))
        if block_size
        else g.along(factor, axis, x.rank)
    )


def _quantised(g: GraphBuilder, steps: Node, zero: Node | None, dtype: DType) -> Node:
    require(dtype.kind == "int", f"codes of {dtype}")
    rounded = g.apply("round", g.cast(steps, steps.dtype.compute))
    return g.cast(
        g.clip(g.add(rounded, g.cast(zero, rounded.dtype)) if zero else rounded, dtype.lowest, dtype.highest), dtype
    )


@converts("QuantizeLinear")
def _quantise(
    g: GraphBuilder, x: Node, scale: Node, zero: Node | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0, precision: int = 0, saturate: int = 1,
) -> Node:  # fmt: skip
    within = dtype_of(precision) if precision else scale.dtype
    require(within.kind == "float", "a scale of integers")
    steps = g.div(g.cast(x, within), _spread(g, g.cast(scale, within), x, axis, block_size))
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else UINT8
    return _quantised(g, steps, zero and _spread(g, zero, x, axis, block_size), dtype)


@converts("DequantizeLinear")
def _dequantise(
    g: GraphBuilder,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    steps = g.sub(g.cast(x, FP32), _spread(g, g.cast(zero, FP32), x, axis, block_size)) if zero else g.cast(x, FP32)
    return g.cast(
        g.mul(steps, _spread(g, g.cast(scale, FP32), x, axis, block_size)),
        dtype_of(output_dtype) if output_dtype else scale.dtype,
    )


@converts("DynamicQuantizeLinear")
def _quantise_dynamically(g: GraphBuilder, x: Node) -> tuple[Node, ...]:
    """ONNX's own definition divides by zero if all of x is. Then the scale is 1, as in ONNX Runtime."""
    low, high = (
        g.apply("minimum", g.reduce("amin", x, range(x.rank)), 0),
        g.apply("maximum", g.reduce("amax", x, range(x.rank)), 0),
    )
    scale = g.where(g.compare("eq", low, high), 1, g.div(g.sub(high, low), 255))
    zero = _quantised(g, g.div(g.apply("neg", low), scale), None, UINT8)
    return _quantised(g, g.div(x, scale), zero, UINT8), scale, zero


def _as_signed(g: GraphBuilder, x: Node, zero: Node | None) -> tuple[Node, Node]:
    """Codes of int8, and their zero point in int32."""
    check(x.dtype in (INT8, UINT8), f"an operand is {x.dtype}")
    point = g.cast(zero, INT32) if zero else g.constant(0, INT32)
    return (x, point) if x.dtype is INT8 else (g.cast(g.sub(g.cast(x, INT32), 128), INT8), g.sub(point, 128))


@converts("MatMulInteger")
def _integer_matmul(g: GraphBuilder, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None) -> Node:
    """(a - p) @ (b - q) is a @ b, less p times the sums of b - q, less q times the sums of a."""
    require(min(a.rank, b.rank) >= 2, "a vector")
    (a, p), (b, q) = _as_signed(g, a, a_zero), _as_signed(g, b, b_zero)
    p = g.along(p, 0, 2) if p.rank == 1 else p
    of_columns = g.sub(g.reduce("sum", b, [b.rank - 2], keepdim=True, dtype=INT32), g.mul(q, b.shape[-2]))
    result = g.sub(g.matmul(a, b, widens=True), g.mul(p, of_columns))
    if (known := g.values.known(q)) is not None and not known.any():
        return result
    return g.sub(result, g.mul(g.reduce("sum", a, [a.rank - 1], keepdim=True, dtype=INT32), q))


@converts("ConvInteger")
def _integer_convolution(
    g: GraphBuilder, x: Node, w: Node, x_zero: Node | None = None, w_zero: Node | None = None, *,
    auto_pad: str = "NOTSET", dilations: Any = None, group: int = 1, kernel_shape: Any = None, pads: Any = None,
    strides: Any = None,
) -> Node:  # fmt: skip
    """It runs in floats that are wide enough to be exact."""
    dtype = (
        FP32 if at_most(product(w.shape[1:]), _EXACT_IN_FP32) and w.shape[2:] != (index(3),) * 2 else FP64
    )  # 3x3 may be Winograd's.
    x, w = (
        g.sub(g.cast(t, dtype), g.along(g.cast(zero, dtype), 0, t.rank)) if zero else g.cast(t, dtype)
        for t, zero in ((x, x_zero), (w, w_zero))
    )
    return g.cast(
        convolution(g, x, w, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides), INT32
    )


def _requantised(g: GraphBuilder, sums: Node, scales: Sequence[Node], zero: Node) -> Node:
    a, b, result = (g.cast(each, FP32) for each in scales)
    return _quantised(g, g.mul(g.cast(sums, FP32), g.div(g.mul(a, b), result)), zero, zero.dtype)


@converts("QLinearMatMul")
def _linear_matmul(
    g: GraphBuilder, a: Node, a_scale: Node, a_zero: Node, b: Node, b_scale: Node, b_zero: Node, scale: Node, zero: Node
) -> Node:
    a_scale = g.along(a_scale, 0, 2) if a_scale.rank == 1 else a_scale
    return _requantised(g, _integer_matmul(g, a, b, a_zero, b_zero), (a_scale, b_scale, scale), zero)


@converts("QLinearConv")
def _linear_convolution(
    g: GraphBuilder, x: Node, x_scale: Node, x_zero: Node, w: Node, w_scale: Node, w_zero: Node, scale: Node,
    zero: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET", dilations: Any = None, group: int = 1,
    kernel_shape: Any = None, pads: Any = None, strides: Any = None,
) -> Node:  # fmt: skip
    sums = _integer_convolution(
        g, x, w, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    sums = g.add(sums, g.along(bias, 1, x.rank)) if bias else sums
    return _requantised(g, sums, (x_scale, g.along(w_scale, 1, x.rank), scale), zero)
