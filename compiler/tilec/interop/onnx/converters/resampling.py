"""`Resize` and `GridSample`, which read a few neighbours of a position that need not be whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tilec.graph import ops
from tilec.graph.ir import Node, check
from tilec.graph.sizes import estimate, is_dynamic
from tilec.graph.writer import require
from tilec.interop.onnx.building import GraphBuilder
from tilec.interop.onnx.converters.table import converts
from tilec.interop.onnx.evaluation import quotient
from tilec.ir.dtypes import FP32, FP64, INT64
from tilec.ir.index import ONE, Index, at_most, index, maximum

_FINEST_SCALE = 1024
_PYTORCH_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
_LARGEST_EXACT_FACTOR = 8  # Up to this, a whole factor's reciprocal in fp32 is never too small.


class _Axis(NamedTuple):
    length: Index
    size: Index
    scale: float | None
    """None for the ratio of the sizes."""
    region: tuple[float, float] = (0.0, 1.0)


@converts("Resize")
def _resize(
    g: GraphBuilder, x: Node, roi: Node | None = None, scales: Node | None = None, sizes: Node | None = None, *,
    antialias: int = 0, axes: Any = None, coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch", mode: str = "nearest", nearest_mode: str = "round_prefer_floor",
) -> Node:  # fmt: skip
    chosen, way = g.axes(axes, x.rank) if axes else list(range(x.rank)), coordinate_transformation_mode
    found = _axes(g, [x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    if crops := way == "tf_crop_and_resize":
        require(roi and sizes, "a region, and no sizes")
        bounds = g.array(roi, "a region").reshape(2, -1).T.tolist()  # type: ignore[arg-type]
        found = [each._replace(region=tuple(pair)) for each, pair in zip(found, bounds, strict=True)]
    changed = {
        axis: each
        for axis, each in zip(chosen, found, strict=True)
        if crops or each.size != each.length or each.scale not in (None, 1)
    }
    if not antialias and (result := _as_in_pytorch(g, x, changed, mode, way, nearest_mode)):
        return result
    y, masks = x if mode == "nearest" else g.cast(x, x.dtype.compute if x.dtype.kind == "float" else FP32), []
    for axis, each in changed.items():
        source, spread = _sources(g, each, way), [each.size, *[ONE] * (x.rank - 1 - axis)]
        masks += [g.reshape(g.compare("eq", source, g.clip(source, 0, each.length - 1)), spread)] * crops
        if mode == "nearest":
            y = g.take(y, axis, g.clip(g.cast(_ROUNDINGS[nearest_mode](g, source), INT64), 0, each.length - 1))
            continue
        taps = _taps(g, source, {"linear": 1, "cubic": 2}[mode], cubic_coeff_a, _widening(each) if antialias else 1)
        if exclude_outside:
            taps = [
                (at, g.where(g.compare("eq", at, g.clip(at, 0, each.length - 1)), weight, 0)) for at, weight in taps
            ]
        if exclude_outside or antialias:
            total = reduce(g.add, [weight for _, weight in taps])
            taps = [(at, g.div(weight, total)) for at, weight in taps]
        y = reduce(
            g.add,
            [
                g.mul(g.take(y, axis, g.clip(at, 0, each.length - 1)), g.reshape(g.cast(weight, y.dtype), spread))
                for at, weight in taps
            ],
        )
    for is_inside in masks:
        y = g.where(is_inside, y, extrapolation_value)
    require(y.dtype.kind == x.dtype.kind, "integers, unless the mode is nearest")
    return g.cast(y, x.dtype)


def _axes(g: GraphBuilder, lengths: list[Index], scales: Node | None, sizes: Node | None, policy: str) -> list[_Axis]:
    if not sizes or 0 in sizes.shape:
        check(scales, "it has neither scales nor sizes")
        factors = g.array(scales, "a scale").tolist()  # type: ignore[arg-type]
        return [_Axis(n, _scaled(n, factor), factor) for n, factor in zip(lengths, factors, strict=True)]
    wanted = g.sizes(sizes, "sizes")
    if policy == "stretch":
        return [_Axis(n, size, None) for n, size in zip(lengths, wanted, strict=True)]
    require(not any(map(is_dynamic, (*lengths, *wanted))), "dynamic sizes, and a policy for their ratio")
    factor = {"not_larger": min, "not_smaller": max}[policy](
        estimate(size) / estimate(n) for n, size in zip(lengths, wanted, strict=True)
    )
    return [_Axis(n, index(int(factor * estimate(n) + 0.5)), factor) for n in lengths]


def _scaled(length: Index, factor: float) -> Index:
    if length.constant is not None:
        return index(int(np.float32(length.constant) * np.float32(factor)))
    require(factor * _FINEST_SCALE == int(factor * _FINEST_SCALE), f"a dynamic size times {factor:g}")
    numerator, denominator = factor.as_integer_ratio()
    return length * numerator // denominator


def _as_in_pytorch(
    g: GraphBuilder, x: Node, changed: dict[int, _Axis], mode: str, way: str, rounding: str
) -> Node | None:
    """The usual kinds are the language's own `interpolate`, which is faster."""
    if not changed or min(changed) < 2 or x.rank > 5 or x.dtype.kind != "float":
        return None
    factors = [quotient(each.size, each.length) for each in changed.values()]
    are_whole = all(
        each.length * k == each.size and each.scale in (None, k.constant)
        for each, k in zip(changed.values(), factors, strict=True)
    )
    sizes = tuple(changed[axis].size if axis in changed else x.shape[axis] for axis in range(2, x.rank))
    if (
        (mode, way, rounding) == ("nearest", "asymmetric", "floor")
        and are_whole
        and all(at_most(k, _LARGEST_EXACT_FACTOR) for k in factors)
    ):
        return g(ops.Interpolate(x, sizes, "nearest"))
    is_centred = way == "half_pixel" or (
        way == "pytorch_half_pixel" and all(at_most(2, each.size) for each in changed.values())
    )
    if (
        mode == "linear"
        and (is_centred or way == "align_corners")
        and (are_whole or all(each.scale is None for each in changed.values()))
    ):
        return g(ops.Interpolate(x, sizes, _PYTORCH_MODES[len(sizes)], not is_centred))
    return None


def _sources(g: GraphBuilder, axis: _Axis, way: str) -> Node:
    """Where each position of the result lies in the input, in fp64."""
    places, length, size = g.arange(axis.size, FP64), *(g.full([], n, FP64) for n in axis[:2])
    exact, (start, stop) = size if axis.scale is None else g.mul(length, axis.scale), axis.region

    def unscaled(at: Node) -> Node:
        return g.div(g.mul(at, length), size) if axis.scale is None else g.div(at, axis.scale)

    def centred() -> Node:
        return g.sub(unscaled(g.add(places, 0.5)), 0.5)

    def spread() -> Node:
        return g.div(g.mul(places, g.sub(length, 1)), g.sub(size, 1))

    is_long, last = g.compare("gt", size, 1), g.sub(length, 1)
    ways: dict[str, Callable[[], Node]] = {
        "asymmetric": lambda: unscaled(places),
        "half_pixel": centred,
        "half_pixel_symmetric": lambda: g.add(centred(), g.mul(g.mul(length, 0.5), g.sub(1, g.div(size, exact)))),
        "pytorch_half_pixel": lambda: g.where(is_long, centred(), 0),
        "tf_half_pixel_for_nn": lambda: unscaled(g.add(places, 0.5)),
        "align_corners": lambda: g.where(is_long, spread(), 0),
        "tf_crop_and_resize": lambda: g.where(
            is_long, g.add(g.mul(spread(), stop - start), g.mul(last, start)), g.mul(last, (start + stop) / 2)
        ),
    }
    return ways[way]()


_ROUNDINGS: dict[str, Callable[[GraphBuilder, Node], Node]] = {
    "floor": lambda g, x: g.apply("floor", x),
    "ceil": lambda g, x: g.apply("ceil", x),
    "round_prefer_floor": lambda g, x: g.apply("ceil", g.sub(x, 0.5)),
    "round_prefer_ceil": lambda g, x: g.apply("floor", g.add(x, 0.5)),
}


def _widening(axis: _Axis) -> float:
    """How much wider the filter is when it shrinks an image with no aliasing."""
    require(axis.scale or not any(map(is_dynamic, axis[:2])), "antialias, and dynamic sizes")
    return max(1.0, 1 / axis.scale if axis.scale else estimate(axis.length) / estimate(axis.size))


def _taps(g: GraphBuilder, source: Node, radius: int, a: float, widening: float = 1) -> list[tuple[Node, Node]]:
    """The positions around the source and their weights: linear for a radius of 1, and Keys's cubic for 2."""
    below, reach, taps = g.apply("floor", source), math.ceil(radius * widening), []
    for offset in range(1 - reach, 1 + reach):
        at = g.add(below, offset)
        d = g.div(g.apply("abs", g.sub(at, source)), widening)
        weight = g.apply("maximum", g.sub(1, d), 0)
        if radius == 2:
            near = g.add(g.mul(g.mul(g.sub(g.mul(d, a + 2), a + 3), d), d), 1)
            far = g.mul(g.sub(g.mul(g.add(g.mul(g.sub(d, 5), d), 8), d), 4), a)
            weight = g.where(g.compare("le", d, 1), near, g.where(g.compare("lt", d, 2), far, 0))
        taps.append((g.cast(at, INT64), weight))
    return taps


@converts("GridSample")
def _grid_sample(
    g: GraphBuilder, x: Node, grid: Node, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Node:
    radius, count = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}[mode], x.rank - 2
    require(x.dtype.kind == "float" and padding_mode in ("zeros", "border", "reflection"), "integers, or such padding")
    g.requires.equal(x.shape[0], grid.shape[0], "the input and the grid must have one batch")
    dtype, per_axis = x.dtype.compute, []
    for k, length in enumerate(x.shape[2:]):
        unit = g.add(g.cast(g.select(grid, grid.rank - 1, count - 1 - k), dtype), 1)
        source = g.mul(g.mul(unit, length - 1), 0.5) if align_corners else g.mul(g.sub(g.mul(unit, length), 1), 0.5)
        taps = (
            _taps(g, source, radius, -0.75)
            if radius
            else [(g.cast(g.apply("round", source), INT64), g.full([], 1, dtype))]
        )
        per_axis.append([_padded(g, at, weight, length, padding_mode, align_corners) for at, weight in taps])
    pixels, images = g.permute(g.cast(x, dtype), [0, *range(2, x.rank), 1]), g.arange(x.shape[0], INT64, count)
    terms = []
    for corner in itertools.product(*per_axis):
        weight = reduce(g.mul, [weight for _, weight in corner])
        terms.append(g.mul(g.take(pixels, 0, images, *(at for at, _ in corner)), g.reshape(weight, [*weight.shape, 1])))
    return g.cast(g.permute(reduce(g.add, terms), [0, count + 1, *range(1, count + 1)]), x.dtype)


def _padded(g: GraphBuilder, at: Node, weight: Node, length: Index, mode: str, align_corners: int) -> tuple[Node, Node]:
    if mode == "reflection":
        period = maximum(1, 2 * length - 2 * align_corners)
        at = g.binary(ops.Remainder, at, period)
        return g.apply("minimum", at, g.sub(period - 1 + align_corners, at)), weight
    inside = g.clip(at, 0, length - 1)
    return inside, g.where(g.compare("eq", at, inside), weight, 0) if mode == "zeros" else weight
