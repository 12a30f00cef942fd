"""Ops whose positions come from data."""

from __future__ import annotations

import math
from typing import Any

import torch

from tilec.interop.torch.backend.graph import Node
from tilec.interop.torch.backend.table.entries import axis_of, entry
from tilec.interop.torch.backend.table.layout import writable_copy
from tilec.interop.torch.backend.writer import Writer, require

_MASKS = (torch.bool, torch.uint8)


@entry("embedding")
def _embedding(k: Writer, table: Node, ids: Node, *_: Any) -> str:
    """A subscript would count a negative one from the end."""
    return f"reshape({k(table)}[where({k(ids)} < 0, {k(table.shape[0])}, {k(ids)})], {k.shape()})"


@entry("index_select")
def _index_select(k: Writer, x: Node, dim: int, index: Node) -> str:
    return f"index_select({k(x)}, {axis_of(x, dim)}, {k(index)})"


@entry("gather")
def _gather(k: Writer, x: Node, dim: int, index: Node, *_: Any) -> str:
    return f"gather({k(x)}, {axis_of(x, dim)}, {k(index)})"


@entry("index.Tensor")
def _index(k: Writer, x: Node, indices: list[Node | None]) -> str:
    require(not any(index and index.dtype in _MASKS for index in indices), "a mask")
    text = f"{k(x)}[{', '.join(k(index) if index else ':' for index in indices)}]"
    return text if any(index and index.rank for index in indices) else f"reshape({text}, {k.shape()})"


@entry("scatter.src scatter.value scatter_add")
def _scatter(k: Writer, x: Node, dim: int, index: Node, source: Any) -> str:
    name, verb = writable_copy(k, x), "scatter_add_" if "add" in str(k.node.op) else "scatter_"
    if 0 not in index.shape:
        k.emit(f"{verb}({name}, {axis_of(x, dim)}, {k(index)}, {k.checked(source, x.dtype)})")
    return name


@entry("index_put")
def _index_put(k: Writer, x: Node, indices: list[Node | None], values: Node, adds: bool) -> str:
    given = {axis: index for axis, index in enumerate(indices) if index}
    require(given and x.rank, "no index")
    first, stop = min(given), max(given) + 1
    if any(index.dtype in _MASKS for index in given.values()):
        require(len(given) == 1 and math.prod(values.shape) == 1 and not adds, "a mask with several values")
        mask = k(given[first], torch.bool) + f"[...{', None' * (x.rank - first - given[first].rank)}]"
        return f"where({mask}, reshape({k(values, x.dtype)}, [1]), {k(x)})"
    require(len(given) == stop - first, "indices that are not on neighbouring axes")
    require(not (adds and x.dtype is torch.bool), "a sum of bools")
    places = ""
    for axis, index in given.items():
        own, size = k(index, torch.int64), k(x.shape[axis])
        k.emit(f'assert all(({own} >= -{size}) & ({own} < {size})), "an index is out of range"')
        counted = f"where({own} < 0, {own} + {size}, {own})"
        places = k.let("places", f"{places} * {size} + {counted}" if places else counted)
    shapes = [(1,) * (max(i.rank for i in given.values()) - index.rank) + index.shape for index in given.values()]
    common = [next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True)]
    before, after = x.shape[:first], x.shape[stop:]
    require(values.rank <= len(before) + len(common) + len(after), "values of a higher rank")
    flat, picked = ([*before, math.prod(middle), *after] for middle in (x.shape[first:stop], common))
    name = writable_copy(k, x, flat)
    source = f"reshape(expand({k(values, x.dtype)}, {k.shape([*before, *common, *after])}), {k(picked)})"
    if adds:
        k.emit(f"index_add_({name}, {first}, flatten({places}), {source})")
    else:
        k.emit(f"scatter_({name}, {first}, expand(flatten({places})[:{', None' * len(after)}], {k(picked)}), {source})")
    return name if len(given) == 1 else f"reshape({name}, {k.shape()})"
