"""The layers of networks: products, attention, convolutions, pooling and norms."""

from __future__ import annotations

from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.sizes import as_shape
from tilec.graph.writer import require
from tilec.interop.torch.backend.converters.table import Result, converts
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


def _per_axis(sizes: list[Any], count: int = 2) -> Shape:
    """One size stands for all."""
    return as_shape(sizes) * (count // len(sizes))


@converts("convolution")
def _convolution(_: Result, x: Node, w: Node, bias: Node | None, *options: Any) -> ops.TileOp:
    *geometry, is_transposed, _output_padding, groups = options
    require(not is_transposed, "transposed=True")
    stride, padding, dilation = (_per_axis(sizes, w.rank - 2) for sizes in geometry)
    return ops.Convolution(x, w, bias, w.shape[2:], stride, tuple((n, n) for n in padding), dilation, index(groups))


@converts("max_pool2d_with_indices")
def _max_pool(out: Result, x: Node, window: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> ops.TileOp:
    require(out.position == 0, "its indices")
    return ops.MaxPool(x, _per_axis(window), _per_axis(stride or window), _per_axis(padding), ceil, _per_axis(dilation))


@converts("avg_pool2d")
def _average_pool(_: Result, x: Node, window: Any, stride: Any, padding: Any, *options: Any) -> ops.TileOp:
    ceil, counts_padding, divisor = options
    geometry = _per_axis(window), _per_axis(stride or window), _per_axis(padding)
    return ops.AveragePool(x, *geometry, ceil, counts_padding, None if divisor is None else index(divisor))


@converts("_adaptive_avg_pool2d")
def _adaptive_pool(out: Result, x: Node, _: Any) -> ops.TileOp:
    return ops.AdaptiveAveragePool(x, out.shape[-2:])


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
