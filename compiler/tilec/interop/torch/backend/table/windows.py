"""Convolutions and pooling."""

from __future__ import annotations

import math
from typing import Any

from tilec.interop.torch.backend.graph import Node, is_symbolic
from tilec.interop.torch.backend.table.entries import TABLE, Entry, entry
from tilec.interop.torch.backend.writer import Writer, require

_FEW_WINDOWS = 128


def _for_each(values: list[Any], count: int) -> list[Any]:
    return list(values) * (count // len(values))


@entry("convolution", "product")
def _convolution(
    k: Writer, x: Node, w: Node, bias: Any, stride: Any, padding: Any, dilation: Any, *options: Any
) -> str:
    is_transposed, _, groups = options
    require(not is_transposed, "transposed=True")
    require(w.rank in (3, 4), "three axes to slide along")
    require(x.dtype.is_floating_point and 0 not in x.shape + w.shape, "integers, or an empty tensor")
    pads = [size for size in reversed(_for_each(padding, w.rank - 2)) for _ in range(2)]
    return padded_convolution(k, x, w, bias, w.shape[2:], stride, pads, dilation, groups)


def padded_convolution(
    k: Writer, x: Node, w: Node, bias: Any, window: Any, stride: Any, pads: list[Any], dilation: Any, groups: int
) -> str:
    """What the rewrites make of a convolution. A packed filter has a row for each output, with the channels last."""
    count = len(window)
    stride, dilation = _for_each(stride, count), _for_each(dilation, count)
    if not w.is_packed and not (groups == 1 and _has_few_windows(k.node, w)):
        is_even = pads[::2] == pads[1::2]
        image, padding = (k(x), k(pads[::-2])) if is_even else (f"pad({k(x)}, {k(pads)})", 0)
        return f"conv{count}d({image}, {k(w)}, {k(bias)}, {k(stride)}, {padding}, {k(dilation)}, {groups})"
    places = list(range(1, count + 1))
    text = f"permute({k(x)}, {[0, *(axis + 1 for axis in places), 1]})"
    text = k.let("pixels", f"pad({text}, {k([0, 0, *pads])})" if any(pads) else text)
    if any(size != 1 for size in (*window, *stride)):
        for axis, size, step, gap in zip(places, window, stride, dilation, strict=True):
            text = f"unfold({text}, {axis}, {size}, {step}{f', {gap}' * (gap != 1)})"
        if not w.is_packed:
            return _filters_by_windows(k, w, bias, text)
        order = [0, *places, *(axis + count + 1 for axis in places), count + 1]
        text = k.let("windows", f"flatten(permute({text}, {order}), {count + 1})")
    return f"permute({text} @ {k(w)}.T{f' + {k(bias)}' if bias else ''}, {[0, count + 1, *places]})"


def _has_few_windows(result: Node, w: Node) -> bool:
    if any(map(is_symbolic, (*result.shape, *w.shape, *w.strides))) or math.prod(w.shape[2:]) == 1:
        return False
    return bool(result.shape[0] * math.prod(result.shape[2:]) <= min(_FEW_WINDOWS, w.shape[0] // 4))


def _filters_by_windows(k: Writer, w: Node, bias: Any, windows: str) -> str:
    """A product lays out its right operand anew. Here that is the few windows, and the filters are read as they lie."""
    count, (batch, outputs, *places) = w.rank - 2, k.node.shape
    inner = sorted(range(1, w.rank), key=lambda axis: -w.strides[axis])
    order = [*(axis + count for axis in inner), *range(count + 1)]
    shape = k([math.prod(w.shape[1:]), batch * math.prod(places)])
    columns = k.let("columns", f"tensor({shape}, {k.dtype()})")
    k.emit(f"{columns}[...] = reshape(permute({windows}, {order}), {shape})")
    text = f"flatten(permute({k(w)}, {[0, *inner]}), 1) @ {columns}{f' + {k(bias)}[:, None]' if bias else ''}"
    return f"transpose(reshape({text}, {[outputs, batch, *places]}), 0, 1)"


TABLE[padded_convolution] = Entry(padded_convolution, "product")


@entry("max_pool2d_with_indices")
def _max_pool(k: Writer, x: Node, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> str:
    require(k.node.index == 0, "its indices")
    return f"max_pool2d({k(x)}, {k(window)}, {k(stride or window)}, {k(padding)}, {k(dilation)}, {ceil_mode})"


@entry("avg_pool2d")
def _average_pool(k: Writer, x: Node, window: Any, stride: Any, padding: Any, *options: Any) -> str:
    require(x.dtype.is_floating_point, "integers")
    return f"avg_pool2d({k(x)}, {k(window)}, {k(stride or window)}, {k(padding)}, {', '.join(map(k, options))})"


@entry("_adaptive_avg_pool2d")
def _adaptive_pool(k: Writer, x: Node, sizes: list[Any]) -> str:
    pairs = list(zip(x.shape[-2:], sizes, strict=True))
    require(not any(map(is_symbolic, sizes)) and all(sizes), "a result of a dynamic size, or of none")
    if all(not is_symbolic(length) and length % size == 0 for length, size in pairs):
        return f"avg_pool2d({k(x)}, {[length // size for length, size in pairs]})"
    text = k(x)
    for axis, (length, size) in zip((-2, -1), pairs, strict=True):
        part = f"arange({size})[:, None]"
        first, stop = f"{part} * {k(length)} // {size}", f"ceildiv(({part} + 1) * {k(length)}, {size})"
        inside = k.let("inside", f"({first} <= arange({k(length)})) & (arange({k(length)}) < {stop})")
        means = f"sum(where({inside}, transpose({text}, {axis}, -1)[..., None, :], 0), -1) / sum({inside}, -1)"
        text = k.let("means", f"transpose({means}, {axis}, -1)")
    return text
