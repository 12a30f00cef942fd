"""Ops whose positions come from data."""

from __future__ import annotations

from functools import partial
from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.writer import require
from tilec.interop.torch.backend.converters.table import Result, axis_of, converts
from tilec.ir.dtypes import BOOL, UINT8
from tilec.ir.index import product

_MASKS = (BOOL, UINT8)


@converts("embedding")
def _embedding(_: Result, table: Node, ids: Node, *options: Any) -> ops.TileOp:
    return ops.Embedding(table, ids)


@converts("index_select")
def _index_select(_: Result, x: Node, dim: int, index: Node) -> ops.TileOp:
    return ops.IndexSelect(x, axis_of(x, dim), index)


@converts("gather")
def _gather(_: Result, x: Node, dim: int, index: Node, *options: Any) -> ops.TileOp:
    return ops.Gather(x, axis_of(x, dim), index)


@converts("index.Tensor")
def _index(_: Result, x: Node, indices: list[Node | None]) -> ops.TileOp:
    require(not any(index and index.dtype in _MASKS for index in indices), "a mask")
    return ops.Take(x, tuple(indices))


@converts("scatter.src scatter.value")
def _scatter(_: Result, x: Node, dim: int, index: Node, source: Any, *, adds: bool = False) -> ops.TileOp:
    return ops.Scatter(x, axis_of(x, dim), index, source, adds)


converts("scatter_add")(partial(_scatter, adds=True))


@converts("index_put")
def _index_put(_: Result, x: Node, indices: list[Node | None], values: Node, adds: bool) -> ops.TileOp:
    given = {axis: index for axis, index in enumerate(indices) if index}
    require(given and x.rank, "no index")
    first = min(given)
    if any(index.dtype in _MASKS for index in given.values()):
        require(len(given) == 1 and product(values.shape) == 1 and not adds, "a mask with several values")
        return ops.MaskedFill(x, first, given[first], values)
    require(len(given) == max(given) + 1 - first, "indices that are not on neighbouring axes")
    return ops.Put(x, first, tuple(given.values()), values, adds)
