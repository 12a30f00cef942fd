"""Ops whose positions come from data. A negative one counts from the end, and one out of range stops the model."""

from __future__ import annotations

import numpy as np

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.sizes import estimate, is_dynamic
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder, axis_of
from tilec.interop.onnx.converters.table import converts
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, Index, product, spliced


@converts("Gather")
def _gather(g: GraphBuilder, x: Node, indices: Node, *, axis: int = 0) -> Node:
    axis = axis_of(axis, x.rank)
    if product(indices.shape) == 1 and (known := g.values.needed(indices)):
        return g.reshape(g.select(x, axis, known[0]), spliced(x.shape, axis, *indices.shape))
    return g.take(x, axis, indices)


def _from_start(g: GraphBuilder, indices: Node, size: Index) -> Node:
    wide = g.cast(indices, INT64)
    counted = g.add(wide, size)
    # One that is out of range stays as it was given, for the error to show.
    return g.where(
        g(ops.Predicate("logical_and", (g.compare("lt", wide, 0), g.compare("ge", counted, 0)))), counted, wide
    )


@converts("GatherElements")
def _gather_elements(g: GraphBuilder, x: Node, indices: Node, *, axis: int = 0) -> Node:
    axis = axis_of(axis, x.rank)
    return g(ops.Gather(x, axis, _from_start(g, indices, x.shape[axis])))


def _coordinates(g: GraphBuilder, indices: Node) -> list[Node]:
    require(not is_dynamic(indices.shape[-1]), "a dynamic number of coordinates")
    return [g.select(indices, indices.rank - 1, k) for k in range(estimate(indices.shape[-1]))]


@converts("GatherND")
def _gather_nd(g: GraphBuilder, x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    batches = [g.arange(size, INT64, indices.rank - 2 - axis) for axis, size in enumerate(x.shape[:batch_dims])]
    return g.take(x, 0, *batches, *_coordinates(g, indices))


@converts("ScatterElements")
def _scatter_elements(
    g: GraphBuilder, x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none"
) -> Node:
    require(reduction in ("none", "add"), f"the reduction {reduction}")
    axis = axis_of(axis, x.rank)
    return g(ops.Scatter(x, axis, _from_start(g, indices, x.shape[axis]), updates, reduction == "add"))


@converts("ScatterND")
def _scatter_nd(g: GraphBuilder, x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    require(reduction in ("none", "add"), f"the reduction {reduction}")
    return g(ops.Put(x, 0, tuple(_coordinates(g, indices)), updates, reduction == "add"))


@converts("TensorScatter")
def _tensor_scatter(
    g: GraphBuilder, cache: Node, update: Node, starts: Node | None = None, *, axis: int = -2, mode: str = "linear"
) -> Node:
    axis = axis_of(axis, cache.rank)
    places = g.arange(update.shape[axis], INT64, cache.rank - 1 - axis)
    places = g.add(places, g.along(starts, 0, cache.rank)) if starts else places
    places = g.binary(ops.Remainder, places, cache.shape[axis]) if {"linear": False, "circular": True}[mode] else places
    return g(ops.Scatter(cache, axis, g.expand(places, update.shape), update))


@converts("OneHot")
def _one_hot(g: GraphBuilder, indices: Node, depth: Node, values: Node, *, axis: int = -1) -> Node:
    (count,), axis = g.sizes(depth, "depths"), axis_of(axis, indices.rank + 1)
    classes = g.reshape(_from_start(g, indices, count), spliced(indices.shape, axis, ONE, count=0))
    return g.where(
        g.compare("eq", classes, g.arange(count, INT64, indices.rank - axis)),
        g.select(values, 0, 1),
        g.select(values, 0, 0),
    )


@converts("Compress")
def _compress(g: GraphBuilder, x: Node, condition: Node, *, axis: int | None = None) -> Node:
    kept = g.constant(np.flatnonzero(g.array(condition, "a condition")))
    return g.take(g.reshape(x, [product(x.shape)]), 0, kept) if axis is None else g.take(x, axis_of(axis, x.rank), kept)


@converts("NonZero")
def _nonzero(g: GraphBuilder, x: Node) -> Node:
    return g.constant(np.argwhere(g.array(x, "an input")).T, INT64)


@converts("ReverseSequence")
def _reverse_sequence(g: GraphBuilder, x: Node, lengths: Node, *, batch_axis: int = 1, time_axis: int = 0) -> Node:
    times, stops = g.arange(x.shape[time_axis], INT64, x.rank - 1 - time_axis), g.along(lengths, batch_axis, x.rank)
    sources = g.where(g.compare("lt", times, stops), g.sub(g.sub(stops, 1), times), times)
    return g(ops.Gather(x, time_axis, g.expand(sources, x.shape)))
