"""Views, tensors that are made from numbers, and ops that move elements."""

from __future__ import annotations

from typing import Any

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.sizes import as_shape, estimate, from_start, is_dynamic
from tilec.graph.writer import require
from tilec.interop.torch.backend.converters.table import Result, axis_of, converts
from tilec.ir.index import index, maximum, minimum
from tilec.ir.memory import dense_strides


@converts("alias detach view _unsafe_view squeeze.dims unsqueeze")
def _reshape(out: Result, x: Node, *_: Any) -> ops.TileOp:
    return ops.Reshape(x, out.shape)


@converts("as_strided")
def _restride(out: Result, x: Node, _: Any, __: Any, offset: Any) -> ops.TileOp:
    """Pooling does this to the axes of size 1 of an image."""
    steps = zip(x.shape, x.strides, out.strides, strict=False)
    require(offset is None and out.shape == x.shape and all(n == 1 or a == b for n, a, b in steps), "other strides")
    return ops.Reshape(x, out.shape)


@converts("permute")
def _permute(_: Result, x: Node, dims: list[int]) -> ops.TileOp:
    return ops.Permute(x, tuple(axis_of(x, dim) for dim in dims))


@converts("expand")
def _expand(out: Result, x: Node, *_: Any) -> ops.TileOp:
    return ops.Expand(x, out.shape)


@converts("slice.Tensor")
def _slice(out: Result, x: Node, dim: int, start: Any, _: Any, step: Any) -> ops.TileOp:
    size = x.shape[axis := axis_of(x, dim)]
    first = minimum(maximum(from_start(index(start or 0), size), 0), size)
    return ops.Slice(x, axis, first, out.shape[axis], index(step))


@converts("unfold")
def _unfold(_: Result, x: Node, dim: int, size: Any, step: Any) -> ops.TileOp:
    return ops.Unfold(x, axis_of(x, dim), index(size), index(step))


@converts("select.int")
def _select(_: Result, x: Node, dim: int, position: Any) -> ops.TileOp:
    return ops.Select(x, axis_of(x, dim), index(position))


@converts("full full_like")
def _full(out: Result, _: Any, value: Any, *options: Any) -> ops.TileOp:
    return ops.Full(out.dtype, out.shape, value)


@converts("scalar_tensor")
def _scalar(out: Result, value: Any, *options: Any) -> ops.TileOp:
    return ops.Full(out.dtype, out.shape, value)


@converts("empty.memory_format empty_strided empty_permuted new_empty_strided")
def _empty(out: Result, *_: Any) -> ops.TileOp:
    shape, strides = out.shape, out.strides
    order = None if any(map(is_dynamic, strides)) else sorted(range(len(shape)), key=lambda i: -estimate(strides[i]))
    axes = zip(shape, strides, dense_strides(shape, order), strict=True)
    require(
        0 in shape or all(n == 1 or given == dense for n, given, dense in axes), "strides that leave gaps or overlap"
    )
    return ops.Full(out.dtype, shape, 0)


@converts("arange.start_step")
def _arange(out: Result, start: Any, _: Any, step: Any, *options: Any) -> ops.TileOp:
    return ops.Arange(out.dtype, out.shape[0], start, step)


@converts("cat")
def _cat(out: Result, parts: list[Node], dim: int) -> ops.TileOp:
    kept = tuple(part for part in parts if 0 not in part.shape)
    return ops.Concat(out.dtype, kept, axis_of(out, dim)) if kept else ops.Full(out.dtype, out.shape, 0)


@converts("constant_pad_nd")
def _pad(_: Result, x: Node, pads: list[Any], value: Any) -> ops.TileOp:
    return ops.Pad(x, tuple(zip(as_shape(pads[::2]), as_shape(pads[1::2]), strict=True))[::-1], value)


@converts("flip")
def _flip(_: Result, x: Node, dims: list[int]) -> ops.TileOp:
    return ops.Flip(x, tuple(axis_of(x, dim) for dim in dims))


@converts("repeat")
def _repeat(_: Result, x: Node, counts: list[Any]) -> ops.TileOp:
    return ops.Repeat(x, as_shape(counts))


@converts("slice_scatter")
def _slice_scatter(_: Result, x: Node, part: Node, dim: int, start: Any, end: Any, step: Any) -> ops.TileOp:
    return ops.UpdateSlice(
        x, part, axis_of(x, dim), index(start or 0), None if end is None else index(end), index(step)
    )
