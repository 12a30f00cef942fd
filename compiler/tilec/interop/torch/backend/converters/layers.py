"""The layers of networks: products, attention, convolutions, pooling, resampling, recurrences and norms."""

from __future__ import annotations

from functools import partial
from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.sizes import as_shape
from tilec.graph.writer import require
from tilec.interop.torch.backend.converters.table import CONVERTERS, Result, converts
from tilec.interop.torch.backend.whole_ops import INTERPOLATE, RECURRENT_LAYER
from tilec.ir.index import Shape, index


@converts("mm bmm")
def _matmul(_: Result, a: Node, b: Node) -> ops.TileOp:
    return ops.Matmul(a, b)


@converts("addmm")
def _addmm(_: Result, bias: Node, a: Node, b: Node, beta: Any, alpha: Any) -> ops.TileOp:
    return ops.Matmul(a, b, bias, alpha, beta)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    out: Result, q: Node, k: Node, v: Node, dropout: float, causal: bool, mask: Any, scale: Any
) -> ops.TileOp:
    require(dropout == 0, "dropout")
    return ops.Attention(q, k, v, mask, causal, scale, "logsumexp" if out.position else "output")


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradient(out: Result, gradient: Node, *arguments: Any) -> ops.TileOp:
    q, k, v, output, logsumexp, _, causal, mask, scale = arguments
    result: Any = ("queries", "keys", "values")[out.position]
    return ops.AttentionGradient(q, k, v, mask, causal, scale, output, logsumexp, gradient, result)


def _per_axis(sizes: list[Any], count: int) -> Shape:
    """One size stands for all."""
    return as_shape(sizes) * (count // len(sizes))


@converts("convolution")
def _convolution(_: Result, x: Node, w: Node, bias: Node | None, *options: Any) -> ops.TileOp:
    *geometry, is_transposed, output_padding, groups = options
    stride, padding, dilation = (_per_axis(sizes, w.rank - 2) for sizes in geometry)
    if is_transposed:
        more = _per_axis(output_padding, w.rank - 2)
        return ops.TransposedConvolution(x, w, bias, stride, padding, more, dilation, index(groups))
    return ops.Convolution(x, w, bias, w.shape[2:], stride, tuple((n, n) for n in padding), dilation, index(groups))


@converts("convolution_backward")
def _convolution_gradient(out: Result, g: Node, x: Node, w: Node, _: Any, *options: Any) -> ops.TileOp:
    *geometry, is_transposed, _, groups, _ = options
    stride, padding, dilation = (_per_axis(sizes, w.rank - 2) for sizes in geometry)
    if out.position == 2:
        return ops.Reduce(out.dtype, "sum", g, (0, *range(2, g.rank)))
    if out.position == 1:
        image, result = (g, x) if is_transposed else (x, g)
        return ops.FilterGradient(image, result, w.shape, stride, padding, dilation, index(groups))
    if is_transposed:
        return ops.Convolution(g, w, None, w.shape[2:], stride, tuple((n, n) for n in padding), dilation, index(groups))
    axes = zip(x.shape[2:], g.shape[2:], w.shape[2:], stride, padding, dilation, strict=True)
    unread = tuple(n + 2 * pad - (count - 1) * step - gap * (size - 1) - 1 for n, count, size, step, pad, gap in axes)
    return ops.TransposedConvolution(g, w, None, stride, padding, unread, dilation, index(groups))


def _max_pool(count: int, out: Result, x: Node, window: Any, stride: Any, *options: Any) -> ops.TileOp:
    padding, dilation, ceil = options
    window, stride, padding, dilation = (_per_axis(n, count) for n in (window, stride or window, padding, dilation))
    return ops.MaxPool(x, window, stride, padding, ceil, dilation, "positions" if out.position else "values")


def _max_pool_gradient(count: int, out: Result, g: Node, *options: Any) -> ops.TileOp:
    return ops.MaxPoolGradient(g, options[-1], out.shape[-count:])


def _average_pool(count: int, _: Result, x: Node, window: Any, stride: Any, *options: Any) -> ops.TileOp:
    padding, ceil, counts_padding, divisor = options
    window, stride, padding = (_per_axis(sizes, count) for sizes in (window, stride or window, padding))
    return ops.AveragePool(
        x, window, stride, padding, ceil, counts_padding, None if divisor is None else index(divisor)
    )


def _adaptive_pool(count: int, results: Any, out: Result, x: Node, _: Any) -> ops.TileOp:
    return ops.AdaptivePool(x, out.shape[-count:], results[out.position])


for _count in (2, 3):  # PyTorch pools along one axis as along two.
    converts(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    converts(f"max_pool{_count}d_with_indices_backward adaptive_max_pool{_count}d_backward")(
        partial(_max_pool_gradient, _count)
    )
    converts(f"avg_pool{_count}d")(partial(_average_pool, _count))
    converts(f"_adaptive_avg_pool{_count}d")(partial(_adaptive_pool, _count, ["means"]))
    converts(f"adaptive_max_pool{_count}d")(partial(_adaptive_pool, _count, ["values", "positions"]))


def _interpolate(out: Result, x: Node, _: Any, scales: Any, mode: str, align_corners: bool | None) -> ops.TileOp:
    return ops.Interpolate(x, out.shape[2:], mode, align_corners, scales and tuple(scales))


def _recurrent(_: Result, cell: Any, x: Node, states: list[Node], parameters: list[Node]) -> ops.TileOp:
    return ops.Recurrent(cell, x, tuple(states), (parameters[0], parameters[1]), tuple(parameters[2:]))


CONVERTERS.update({INTERPOLATE: _interpolate, RECURRENT_LAYER: _recurrent})


@converts("native_group_norm")
def _group_norm(out: Result, x: Node, gain: Any, bias: Any, *options: Any) -> ops.TileOp:
    *_, groups, eps = options
    result: Any = ("output", "mean", "rstd")[out.position]
    return ops.GroupNorm(out.dtype, x, index(groups), gain, bias, eps, result)


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    out: Result, x: Node, gain: Any, bias: Any, mean: Node, variance: Node, _: float, eps: Any
) -> ops.TileOp:
    require(out.position == 0, "its saved statistics")
    return ops.BatchNorm(x, gain, bias, mean, variance, eps)


@converts("native_layer_norm")
def _layer_norm(out: Result, x: Node, shape: list[Any], gain: Any, bias: Any, eps: Any) -> ops.TileOp:
    result: Any = ("output", "mean", "rstd")[out.position]
    return ops.LayerNorm(out.dtype, x, len(shape), gain, bias, eps, result)
