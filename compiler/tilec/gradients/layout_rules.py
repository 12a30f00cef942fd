"""The gradient rules of layout ops: each element's gradient goes back to where it came from."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tilec.gradients.adjoints import Adjoints, Rule
from tilec.ir.attributes import ArrangeAttrs, AxisAttrs, PadAttrs, ViewAttrs
from tilec.ir.builder import current
from tilec.ir.index import ONE, ZERO, Index, Shape, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Op, Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import accumulate, at, counting, filled, rearranged, widened, within
from tilec.ops.movement.layout import CONCAT, MERGE, SPLIT
from tilec.ops.movement.windows import PAD, PAD_BY_MODE, flipped, pad_axis, slice_axis
from tilec.ops.primitives import REARRANGE, VIEW, constant
from tilec.ops.reductions import reduce
from tilec.ops.tiles import INSERT_SLICE, overlay

_SHORT_WINDOW = 16


def add_to_window(g: Value, offsets: Shape, axes: tuple[int, ...], steps: tuple[int, ...], buffer: Buffer) -> None:
    """Adds `g` to a view of the buffer. Unlike a `Window`, a view may step backwards, and along one axis twice."""

    def moved(k: int, by: Index) -> Shape:
        return tuple(offset + by * steps[k] if axis == axes[k] else offset for axis, offset in enumerate(offsets))

    if twice := [k for k, axis in enumerate(axes) if axes.count(axis) > 1]:
        is_short = (g.shape[twice[-1]].constant or _SHORT_WINDOW + 1) <= _SHORT_WINDOW
        k = twice[-1] if is_short or axes[twice[0]] != max(axes) else twice[0]
        with counting("tap", g.valid[k]) as tap:
            add_to_window(at(g, {k: tap}), moved(k, tap), axes[:k] + axes[k + 1 :], steps[:k] + steps[k + 1 :], buffer)
    elif backwards := [k for k, step in enumerate(steps) if step < 0]:
        k = backwards[0]
        add_to_window(flipped(g, k), moved(k, g.valid[k] - 1), axes, (*steps[:k], -steps[k], *steps[k + 1 :]), buffer)
    else:
        accumulate(Window(buffer, offsets, axes, steps), g)


def _view(value: Value, g: Value, adjoints: Adjoints) -> None:
    (source,), view = value.operands, value.attrs(ViewAttrs)
    offsets, axes, steps = view.offsets, view.axes, view.steps
    is_aligned = value.shape == source.shape and axes == tuple(range(source.rank))
    backwards = [axis for axis, step in enumerate(steps) if step == -1]
    corner = tuple(extent - 1 if axis in backwards else ZERO for axis, extent in enumerate(source.valid))
    if is_aligned and offsets == corner and all(abs(step) == 1 for step in steps):
        for axis in backwards:
            g = flipped(widened(g, source.valid), axis)
        adjoints[source].add(g)
    else:
        adjoints[source].add_later(partial(add_to_window, g, offsets, axes, steps))


def _arrange(value: Value, g: Value, adjoints: Adjoints) -> None:
    (source,), axes = value.operands, value.attrs(ArrangeAttrs).axes
    summed = tuple(k for k in range(g.rank) if k not in axes and (g.shape[k], g.valid[k]) != (ONE, ONE))
    places = [axes.index(k) if k in axes else None for k in range(g.rank) if k not in summed]
    adjoints[source].add(rearranged(reduce(g, "add", summed) if summed else g, places, source.shape))


def _reshape(inverse: Op, value: Value, g: Value, adjoints: Adjoints) -> None:
    (source,), whole = value.operands, widened(g, value.valid)
    adjoints[source].add(current().value(inverse, (whole,), g.dtype, source.shape, source.valid, value.attributes))


def _concat(value: Value, g: Value, adjoints: Adjoints) -> None:
    axis, start = value.attrs(AxisAttrs).axis, ZERO
    for part in value.operands:
        if part in adjoints:
            adjoints[part].add(_from(g, axis, start, part.shape[axis]))
        start += part.shape[axis]


def _from(g: Value, axis: int, start: Index, size: Index) -> Value:
    return slice_axis(g, axis, start, size, 1, maximum(0, minimum(size, g.valid[axis] - start)))


def _overlay(value: Value, g: Value, adjoints: Adjoints) -> None:
    top, background = value.operands
    if top in adjoints:
        adjoints[top].add(g)
    if background in adjoints:
        hidden = within(filled(0, g.dtype, g.shape, top.valid), g.valid)
        adjoints[background].add(overlay(hidden, g))


def _interior(value: Value, g: Value, adjoints: Adjoints) -> None:
    source, axis, before = value.operands[0], value.attrs(PadAttrs).axis, value.attrs(PadAttrs).before
    if (cropped := maximum(0, -before)) != ZERO:
        g = pad_axis(g, axis, cropped, ZERO, "constant", constant(0, g.dtype.compute))
    adjoints[source].add(_from(g, axis, maximum(0, before), source.shape[axis]))


def _pad(value: Value, g: Value, adjoints: Adjoints) -> None:
    source, filler = value.operands
    if source in adjoints:
        _interior(value, g, adjoints)
    if filler in adjoints:
        compute = g.dtype.compute
        zero, marks = (constant(0, compute), (filled(0, compute, source.shape, source.valid), constant(1, compute)))
        current().emit(border := replace(value, operands=marks, dtype=compute, name=""))
        outside = ew.WHERE.of([ew.NE.of([border, zero], compute), g, zero], compute)
        adjoints[filler].add(reduce(outside, "add", tuple(range(g.rank))))


def _extend(value: Value, g: Value, adjoints: Adjoints) -> None:
    (source,), axis, before = value.operands, value.attrs(PadAttrs).axis, value.attrs(PadAttrs).before
    extent = source.valid[axis]
    if value.attrs(PadAttrs).mode == "circular" and (value.shape, value.valid) == (source.shape, source.valid):
        back = replace(value.attrs(PadAttrs), before=-before)
        adjoints[source].add(
            current().value(PAD_BY_MODE, (widened(g, value.valid),), g.dtype, g.shape, value.valid, back)
        )
        return

    def add_borders(buffer: Buffer) -> None:
        assert value.op.index_map
        kept = tuple(k for k in range(g.rank) if k != axis)
        for start, stop in ((ZERO, minimum(before, g.valid[axis])), (maximum(0, before + extent), g.valid[axis])):
            with counting("edge", stop, start) as edge:
                offsets = value.op.index_map(value, tuple(edge if k == axis else ZERO for k in range(g.rank)))
                accumulate(Window(buffer, offsets, kept, (1,) * len(kept)), at(g, {axis: edge}))

    _interior(value, g, adjoints)
    adjoints[source].add_later(add_borders)


RULES: dict[Op, Rule] = {
    VIEW: _view,
    REARRANGE: _arrange,
    CONCAT: _concat,
    INSERT_SLICE: _overlay,
    PAD: _pad,
    PAD_BY_MODE: _extend,
}
RULES |= {MERGE: partial(_reshape, SPLIT), SPLIT: partial(_reshape, MERGE)}
