"""Views, tensors that are made from numbers, and ops that move elements."""

from __future__ import annotations

import math
from typing import Any

import torch

from tilec.interop.torch.backend.graph import Node, dense_strides, is_symbolic, leaves
from tilec.interop.torch.backend.table.entries import axis_of, entry
from tilec.interop.torch.backend.writer import Writer, require


def along(axis: int, subscript: str) -> str:
    return f"[{':, ' * axis}{subscript}]"


def _range(x: Node, axis: int, start: Any, end: Any, step: Any) -> str:
    require(not any(map(is_symbolic, (start, end, step, x.shape[axis]))), "a slice of a dynamic axis")
    first, stop, _ = slice(start, end, step).indices(x.shape[axis])
    return along(axis, f"{first}:{max(first, stop)}" + f":{step}" * (step != 1))


@entry("alias detach", "view")
def _alias(k: Writer, x: Node) -> str:
    return k(x)


@entry("view _unsafe_view squeeze.dims unsqueeze", "view")
def _reshape(k: Writer, x: Node, *_: Any) -> str:
    return k(x) if x.shape == k.node.shape else f"reshape({k(x)}, {k.shape()})"


@entry("permute", "view")
def _permute(k: Writer, x: Node, dims: list[int]) -> str:
    return f"permute({k(x)}, {[axis_of(x, dim) for dim in dims]})" if x.rank > 1 else k(x)


@entry("expand", "view")
def _expand(k: Writer, x: Node, *_: Any) -> str:
    return k(x) if x.shape == k.node.shape else f"expand({k(x)}, {k.shape()})"


@entry("slice.Tensor", "view")
def _slice(k: Writer, x: Node, dim: int, start: Any, end: Any, step: Any) -> str:
    return k(x) if x.shape == k.node.shape else k(x) + _range(x, axis_of(x, dim), start, end, step)


@entry("select.int", "view")
def _select(k: Writer, x: Node, dim: int, index: Any) -> str:
    require(type(index) is int, "a dynamic position")
    return f"{k(x)}[None, {index}]" if x.rank == 1 else k(x) + along(axis_of(x, dim), str(index))


def _filled(k: Writer, value: Any) -> str:
    is_checked = math.prod(k.node.shape) != 1 or not k.node.dtype.is_floating_point  # One float may become infinite.
    number = k.checked(value, k.node.dtype) if is_checked else k(value, k.node.dtype)
    one = f"full([1], {number}, {k.dtype()})"
    return one if k.node.shape in ((), (1,)) else f"expand({one}, {k.shape()})"


@entry("full full_like", "source")
def _full(k: Writer, _: Any, value: Any, *options: Any) -> str:
    return _filled(k, value)


@entry("scalar_tensor", "source")
def _scalar(k: Writer, value: Any, *options: Any) -> str:
    return _filled(k, value)


@entry("empty.memory_format empty_strided empty_permuted new_empty_strided", "source")
def _empty(k: Writer, *_: Any) -> str:
    shape, strides = k.node.shape, k.node.strides
    order = None if any(map(is_symbolic, strides)) else sorted(range(len(shape)), key=lambda axis: -strides[axis])
    triples = zip(shape, strides, dense_strides(shape, order), strict=True)
    require(
        0 in shape or all(size == 1 or given == dense for size, given, dense in triples),
        "strides that leave gaps or overlap",
    )
    return _filled(k, 0)


@entry("arange.start_step", "source")
def _arange(k: Writer, start: Any, _: Any, step: Any, *options: Any) -> str:
    wide = torch.float64 if k.node.dtype.is_floating_point else torch.int64
    require(wide is torch.float64 or float not in map(type, (start, step)), "integers in steps that are not whole")
    text = f"arange({k(k.node.shape[0])})"
    text = text if wide is torch.int64 else k.cast(text, wide)
    text += f" * {k(step, wide)}" * (step != 1) + f" + {k(start, wide)}" * (start != 0)
    return text if k.node.dtype is wide else k.cast(text)


@entry("cat")
def _cat(k: Writer, parts: list[Node], dim: int) -> str:
    kept = [k(part, k.node.dtype) for part in parts if 0 not in part.shape]
    return f"concat([{', '.join(kept)}], {axis_of(k.node, dim)})" if kept else _filled(k, 0)


@entry("constant_pad_nd")
def _pad(k: Writer, x: Node, pads: list[Any], value: Any) -> str:
    require(0 not in x.shape and not any(is_symbolic(size) and not size.is_nonnegative for size in pads), "such pads")
    return f"pad({k(x)}, {k(pads)}, value={k.checked(value, x.dtype)})" if pads else k(x)


@entry("flip")
def _flip(k: Writer, x: Node, dims: list[int]) -> str:
    return f"flip({k(x)}, {[axis_of(x, dim) for dim in dims]})" if dims else k(x)


@entry("repeat")
def _repeat(k: Writer, x: Node, counts: list[Any]) -> str:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    pairs = [(count, size) for count, size in zip(counts, sizes, strict=True)]
    apart = [[1] * (count != 1) + [size] * (size != 1) for count, size in pairs]
    spread = [size for size in leaves(pairs) if size != 1]
    return f"reshape(expand(reshape({k(x)}, {k.shape(leaves(apart))}), {k.shape(spread)}), {k.shape()})"


def writable_copy(k: Writer, x: Node, shape: Any = None) -> str:
    if k.node.is_in_place:
        return k(x)
    text = k(x) if shape is None else f"reshape({k(x)}, {k(shape)})"
    name = k.let("copy", f"tensor({k.shape(shape)}, {k.dtype()})")
    k.emit(f"{name}[...] = {text}")
    return name


@entry("slice_scatter")
def _slice_scatter(k: Writer, x: Node, part: Node, dim: int, start: Any, end: Any, step: Any) -> str:
    """A trace does not check that the part fits."""
    axis, misfit = axis_of(x, dim), "the source does not have the shape of the slice"
    size, length = x.shape[axis], part.shape[axis] if part.rank == x.rank else None
    require(part.shape == (*x.shape[:axis], length, *x.shape[axis + 1 :]), misfit)
    if not any(map(is_symbolic, (start, end, step, size, length))):
        require(length == len(range(size)[start:end:step]), misfit)
        place = _range(x, axis, start, end, step)
    else:
        first, stop = _bound(k, start or 0, size), k(size) if end is None else _bound(k, end, size)
        require(step == 1, "steps along a dynamic axis")
        k.emit(f'assert {k(length)} == max({stop} - {first}, 0), "{misfit}"')
        place = ""
    if length == size:
        return k(part, x.dtype)
    name = writable_copy(k, x)
    if place:
        k.emit(f"{name}{place} = {k(part, x.dtype)}")
    else:
        corner = ", ".join(first if each == axis else "0" for each in range(x.rank))
        k.emit(f"assemble({k(part, x.dtype)}, [{corner}], {name})")
    return name


def _bound(k: Writer, bound: Any, size: Any) -> str:
    """As Python takes a bound of a slice."""
    from_start, from_end = f"min({k(bound)}, {k(size)})", f"max({k(bound)} + {k(size)}, 0)"
    if is_symbolic(bound) and not bound.is_nonnegative:
        return k.let("bound", f"{from_end} if {k(bound)} < 0 else {from_start}")
    return k.let("bound", from_start if is_symbolic(bound) or bound >= 0 else from_end)
