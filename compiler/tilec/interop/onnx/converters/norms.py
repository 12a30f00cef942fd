"""Normalisations."""

from __future__ import annotations

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.sizes import as_shape
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder, axis_of
from tilec.interop.onnx.converters.table import converts
from tilec.interop.onnx.reading import dtype_of
from tilec.ir.index import index


@converts("BatchNormalization")
def _batch_norm(
    g: GraphBuilder,
    x: Node,
    gain: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Node:
    require(not training_mode, "training_mode")
    g.requires.equal(x.shape[1], gain.shape[0], "there must be a gain for each channel")
    return g(ops.BatchNorm(x, gain, bias, mean, variance, epsilon))


@converts("LayerNormalization")
def _layer_norm(
    g: GraphBuilder,
    x: Node,
    gain: Node,
    bias: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Node, ...]:
    sizes = x.shape[axis_of(axis, x.rank) :]
    fits = all(each.shape == sizes for each in (gain, bias) if each)
    norm = ops.LayerNorm(x.dtype, x, len(sizes), gain if fits else None, bias if fits else None, epsilon)
    y = g(norm) if fits else g.add(g.mul(g(norm), gain), bias) if bias else g.mul(g(norm), gain)
    statistics = ["mean", "rstd"][: g.output_count - 1]
    return y, *(g(norm.replace(dtype=dtype_of(stash_type), result=result)) for result in statistics)


@converts("GroupNormalization")
def _group_norm(
    g: GraphBuilder, x: Node, gain: Node, bias: Node, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    if gain.shape != x.shape[1:2]:  # Before opset 21 they are for each group.
        spread = as_shape([num_groups, x.shape[1] // num_groups])
        gain, bias = (
            g.reshape(g.expand(g.reshape(each, [num_groups, 1]), spread), x.shape[1:2]) for each in (gain, bias)
        )
    return g(ops.GroupNorm(x.dtype, x, index(num_groups), gain, bias, epsilon))


@converts("InstanceNormalization")
def _instance_norm(g: GraphBuilder, x: Node, gain: Node, bias: Node, *, epsilon: float = 1e-5) -> Node:
    g.requires.equal(x.shape[1], gain.shape[0], "there must be a scale for each channel")
    return g(ops.GroupNorm(x.dtype, x, x.shape[1], gain, bias, epsilon))


@converts("LpNormalization")
def _lp_norm(g: GraphBuilder, x: Node, *, axis: int = -1, p: int = 2) -> Node:
    wide = g.cast(x, x.dtype.compute)
    total = g.reduce("sum", {1: g.apply("abs", wide), 2: g.mul(wide, wide)}[p], [axis_of(axis, x.rank)], keepdim=True)
    norm = g.apply("sqrt", total) if p == 2 else total
    return g.cast(g.where(g.compare("eq", norm, 0), 0, g.div(wide, norm)), x.dtype)


@converts("LRN")
def _local_response_norm(
    g: GraphBuilder, x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Node:
    wide = g.cast(x, x.dtype.compute)
    squares = g.pad(g.mul(wide, wide), [((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)])
    totals = g.reduce("sum", g(ops.Unfold(squares, 1, index(size))), [x.rank])
    return g.cast(g.div(wide, g.binary(ops.Power, g.add(g.mul(totals, alpha / size), bias), beta)), x.dtype)
