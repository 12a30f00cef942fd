"""Constants, shapes, views, and ops that move elements to positions that do not depend on data."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.graph import ops
from tilec.graph.arrays import Array
from tilec.graph.ir import Node, check
from tilec.graph.sizes import Requirement, estimate, from_start, is_dynamic
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder, axis_of
from tilec.interop.onnx.converters.table import converts
from tilec.interop.onnx.evaluation import quotient
from tilec.interop.onnx.reading import dtype_of
from tilec.ir.dtypes import FP32, INT64
from tilec.ir.index import ONE, ZERO, Index, Shape, ceildiv, index, maximum, minimum, product, spliced

_ENDLESS = 2**31 - 1  # Exporters write this, or more, for the end of an axis. None is longer.


@converts("Constant")
def _constant(
    g: GraphBuilder,
    *,
    value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Node:
    if value is not None:
        return g.constant(value)
    floats, integers = (
        one if many is None else many for one, many in ((value_float, value_floats), (value_int, value_ints))
    )
    return g.constant(integers, INT64) if floats is None else g.constant(floats, FP32)


@converts("ConstantOfShape")
def _constant_of_shape(g: GraphBuilder, shape: Node, *, value: Array | None = None) -> Node:
    one = g.constant(np.float32(0) if value is None else value)
    return g.full(_shape_in(g, shape), g.literal(one), one.dtype)


def _shape_in(g: GraphBuilder, x: Node) -> Shape:
    sizes = g.sizes(x, "shapes")
    for size in sizes:
        g.requires.at_least(size, 0, "a size must not be negative")
    return sizes


@converts("Shape")
def _shape(g: GraphBuilder, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    if not any(map(is_dynamic, sizes := x.shape[start:end])):
        return g.constant(list(map(estimate, sizes)), INT64)
    return g.concat([g.full([1], size, INT64) for size in sizes], 0)


@converts("Size")
def _size(g: GraphBuilder, x: Node) -> Node:
    return g.full([], product(x.shape), INT64)


@converts("Range")
def _range(g: GraphBuilder, start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    (first,), (stop,), (step,) = (g.numbers(x, "bounds") for x in (start, limit, delta))
    require(not is_dynamic(step) and step, "a step that is dynamic, or zero")
    if not any(map(is_dynamic, (first, stop))):
        length = index(max(0, -int((first - stop) // step)))
    else:
        require(
            all(is_dynamic(each) or each == int(each) for each in (first, stop, step)), "fractions and a dynamic bound"
        )
        span = (stop if is_dynamic(stop) else index(int(stop))) - (first if is_dynamic(first) else int(first))
        length = maximum(0, ceildiv(span if step > 0 else -span, abs(int(step))))
    return g(ops.Arange(start.dtype, length, first, step))


@converts("EyeLike")
def _eye_like(g: GraphBuilder, x: Node, *, dtype: int | None = None, k: int = 0) -> Node:
    rows, columns = x.shape
    return g.cast(
        g.compare("eq", g.add(g.arange(rows, INT64, 1), k), g.arange(columns)), dtype_of(dtype) if dtype else x.dtype
    )


@converts("Trilu")
def _triangle(g: GraphBuilder, x: Node, k: Node | None = None, *, upper: int = 1) -> Node:
    diagonals = g.sub(g.arange(x.shape[-1]), g.arange(x.shape[-2], INT64, 1))
    return g.where(g.compare("ge" if upper else "le", diagonals, g.reshape(k, ()) if k else 0), x, 0)


@converts("Reshape")
def _reshape(g: GraphBuilder, x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    sizes = [
        x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(g.sizes(shape, "shapes"))
    ]
    for axis, size in enumerate(sizes):
        if size.symbols and (size,) != x.shape[axis : axis + 1]:  # 0 and -1 would mean something else.
            g.requires.at_least(size, 0 if allowzero else 1, "a size of a new shape must be positive")
    if -1 in sizes:
        before, after = list(x.shape), []
        for size in (size for size in sizes if size != -1):
            before.remove(size) if size in before and size != 0 else after.append(size)
        sizes[sizes.index(index(-1))] = quotient(product(before), product(after))
    return g.reshape(x, sizes)


@converts("Flatten")
def _flatten(g: GraphBuilder, x: Node, *, axis: int = 1) -> Node:
    return g.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@converts("Squeeze")
def _squeeze(g: GraphBuilder, x: Node, axes: Any = None) -> Node:
    named = [] if axes is None else g.axes(axes, x.rank)
    if not named:
        for size in filter(is_dynamic, x.shape):
            g.requires.add(Requirement(size, "!=", ONE, "an axis of size 1 would be squeezed away"))
    dropped = named or [axis for axis, size in enumerate(x.shape) if size == 1]
    for axis in dropped:
        g.requires.equal(x.shape[axis], 1, f"axis {axis} of {list(x.shape)} must have the size 1")
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze")
def _unsqueeze(g: GraphBuilder, x: Node, axes: Any) -> Node:
    rank, sizes = x.rank + len(g.numbers(axes, "axes")), iter(x.shape)
    added = g.axes(axes, rank)
    check(len(set(added)) == len(added), "an axis is given twice")
    return g.reshape(x, [ONE if axis in added else next(sizes) for axis in range(rank)])


@converts("Transpose")
def _transpose(g: GraphBuilder, x: Node, *, perm: list[int] | None = None) -> Node:
    return g.permute(x, reversed(range(x.rank)) if perm is None else perm)


@converts("Expand")
def _expand(g: GraphBuilder, x: Node, shape: Node) -> Node:
    return g.expand(x, _shape_in(g, shape))


@converts("Tile")
def _tile(g: GraphBuilder, x: Node, repeats: Node) -> Node:
    counts = _shape_in(g, repeats)
    check(len(counts) == x.rank, "it needs a count for each axis")
    if all(1 in pair for pair in zip(counts, x.shape, strict=True)):
        return g.expand(x, counts)
    return g(ops.Repeat(x, counts))


@converts("Concat")
def _concat(g: GraphBuilder, *parts: Node, axis: int) -> Node:
    return g.concat(parts, axis_of(axis, parts[0].rank))


@converts("Slice")
def _slice(
    g: GraphBuilder, x: Node, starts: Node, ends: Node, axes: Node | None = None, steps: Node | None = None
) -> Node:
    firsts, stops = g.sizes(starts, "bounds"), g.sizes(ends, "bounds")
    chosen = g.axes(axes, x.rank) if axes else range(len(firsts))
    for axis, first, stop, step in zip(
        chosen, firsts, stops, g.numbers(steps or [1] * len(firsts), "steps"), strict=True
    ):
        require(not is_dynamic(step) and step, "a step that is dynamic, or zero")
        size = x.shape[axis]
        if step > 0:
            first, stop = (_bound(g, each, size, ZERO, size) for each in (first, stop))
            x = g.narrow(x, axis, first, maximum(0, ceildiv(stop - first, min(step, _ENDLESS))), min(step, _ENDLESS))
        else:
            first, stop = _bound(g, first, size, ZERO, size - 1), _bound(g, stop, size, index(-1), size - 1)
            length = maximum(0, ceildiv(first - stop, min(-step, _ENDLESS)))
            x = g(
                ops.Flip(
                    g.narrow(x, axis, maximum(0, first + (length - 1) * step), length, min(-step, _ENDLESS)), (axis,)
                )
            )
    return x


def _bound(g: GraphBuilder, given: Index, size: Index, lowest: Index, highest: Index) -> Index:
    """A dynamic bound is taken to lie on the side of zero, and within the axis, as it does at the typical sizes."""
    if given.constant is not None:
        if abs(given.constant) >= _ENDLESS:
            return highest if given.constant > 0 else lowest
        return minimum(maximum(from_start(given, size), lowest), highest)
    is_from_end = estimate(given) < 0
    g.requires.at_least(-given - 1 if is_from_end else given, 0, "a bound of a slice must keep its sign")
    return maximum(given + size, lowest) if is_from_end else minimum(given, highest)


@converts("Split")
def _split(
    g: GraphBuilder, x: Node, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Node, ...]:
    axis = axis_of(axis, x.rank)
    if split is None:
        count = num_outputs or g.output_count
        each = quotient(x.shape[axis] + (count - 1) * bool(num_outputs), index(count))
        lengths = [*[each] * (count - 1), x.shape[axis] - each * (count - 1) if num_outputs else each]
    else:
        lengths = list(g.sizes(split, "sizes"))
    return tuple(_parts(g, x, axis, lengths))


def _parts(g: GraphBuilder, x: Node, axis: int, lengths: list[Index]) -> list[Node]:
    g.requires.equal(
        sum(lengths, ZERO), x.shape[axis], f"the parts {lengths} must make up axis {axis} of {list(x.shape)}"
    )
    for length in lengths:
        g.requires.at_least(length, 0, "a part must not have a negative size")
    return [g.narrow(x, axis, sum(lengths[:k], ZERO), length) for k, length in enumerate(lengths)]


@converts("Pad")
def _pad(
    g: GraphBuilder, x: Node, pads: Node, value: Node | None = None, axes: Node | None = None, *, mode: str = "constant"
) -> Node:
    amounts, chosen = g.sizes(pads, "pads"), g.axes(axes, x.rank) if axes else range(x.rank)
    pairs = dict(zip(chosen, zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True), strict=True))
    filler = g.literal(value) if value and 0 not in value.shape else 0
    require(not isinstance(filler, Node), "a value that is not constant")
    own = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}[mode]
    return g.pad(x, [pairs.get(axis, (ZERO, ZERO)) for axis in range(x.rank)], filler, own)


@converts("DepthToSpace")
def _depth_to_space(g: GraphBuilder, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (batch, depth, height, width), side = x.shape, index(blocksize)
    channels = quotient(depth, side * side)
    split, order = {
        "DCR": ([side, side, channels], (0, 3, 4, 1, 5, 2)),
        "CRD": ([channels, side, side], (0, 1, 4, 2, 5, 3)),
    }[mode]
    return g.reshape(
        g.permute(g.reshape(x, [batch, *split, height, width]), order), [batch, channels, height * side, width * side]
    )


@converts("SpaceToDepth")
def _space_to_depth(g: GraphBuilder, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (batch, channels, height, width), side = x.shape, blocksize
    blocks = g.reshape(x, [batch, channels, height // side, side, width // side, side])
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    return g.reshape(g.permute(blocks, order), [batch, channels * side * side, height // side, width // side])


# A sequence is a list of nodes, so its length is static.


@converts("SplitToSequence")
def _split_to_sequence(
    g: GraphBuilder, x: Node, split: Node | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Node]:
    size = x.shape[axis := axis_of(axis, x.rank)]
    if split and split.rank:
        return _parts(g, x, axis, list(g.sizes(split, "sizes")))
    (each,) = g.sizes(split or [1], "sizes")
    require(not is_dynamic(size) and not is_dynamic(each), "a dynamic number of parts")
    parts = _parts(g, x, axis, [minimum(each, size - at) for at in range(0, estimate(size), estimate(each))])
    return parts if split or keepdims else [g.reshape(part, spliced(part.shape, axis)) for part in parts]


@converts("SequenceConstruct")
def _sequence(_: GraphBuilder, *parts: Node) -> list[Node]:
    return list(parts)


@converts("SequenceAt")
def _sequence_at(g: GraphBuilder, parts: list[Node], position: Node) -> Node:
    return parts[int(g.array(position, "a position").item())]


@converts("ConcatFromSequence")
def _concat_sequence(g: GraphBuilder, parts: list[Node], *, axis: int, new_axis: int = 0) -> Node:
    return (g.stack if new_axis else g.concat)(parts, axis_of(axis, parts[0].rank + new_axis))
