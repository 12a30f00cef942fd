"""The gradient rules of gathers and scatters, each of which is the other's reverse."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

from tilec.gradients.adjoints import Adjoints, Rule
from tilec.ir import tile
from tilec.ir.attributes import ArrangeAttrs, GatherAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Op, Value
from tilec.ops import elementwise as ew
from tilec.ops.checks import OUT_OF_RANGE, check, check_at_most, check_position
from tilec.ops.emitting import accumulate, at, counting, filled, let, memory, widened
from tilec.ops.movement.indexing import GATHER, gathered
from tilec.ops.movement.windows import pad_axis
from tilec.ops.primitives import IOTA, READ, REARRANGE, arrange, constant, converted, crop, from_index, iota, read_whole


def coordinates(shape: Shape, axis: int) -> Value:
    """A tensor of that shape in which each element is its own position along `axis`."""
    return arrange(iota(shape[axis], shape[axis]), [axis], shape)


def scatter(axis: int, positions: Value, value: Value, combine: str | None, buffer: Buffer) -> None:
    extents = tuple(map(minimum, positions.valid, value.valid))
    current().emit(tile.Scatter(buffer, axis, positions, value, extents, current().span, combine))


def _gather(value: Value, g: Value, adjoints: Adjoints) -> None:
    (source, *positions), axes, from_end = (
        value.operands,
        value.attrs(GatherAttrs).axes,
        value.attrs(GatherAttrs).from_end,
    )
    chosen = dict(zip((k for k, axis in enumerate(axes) if axis is None), positions, strict=True))
    # A parameter's gradient is in memory in the end. That of a value need never be.
    if source.op is not READ and adjoints[source].is_in_own_block and (part := _one_hot(value, g, chosen)):
        adjoints[source].add(part)
    elif chosen and not from_end:
        adjoints[source].add_later(partial(scatter, axes.index(None), positions[0], g, "add"))
    else:
        adjoints[source].add_later(partial(_add_one_by_one, value, g, chosen))


def _counted_axis(positions: Value) -> int | None:
    """The axis along which the positions are an `arange`, if they are one."""
    if positions.op is not REARRANGE:
        return 0 if positions.op is IOTA else None
    inner = _counted_axis(positions.operands[0])
    return None if inner is None else positions.attrs(ArrangeAttrs).axes[inner]


def _one_hot(value: Value, g: Value, chosen: dict[int, Value]) -> Value | None:
    """The gradient as a one-hot select, for a gather that takes one element of each row, as a loss does; else None."""
    source = value.operands[0]
    axes = [_counted_axis(chosen[k]) if k in chosen else axis for k, axis in enumerate(value.attrs(GatherAttrs).axes)]
    if axes.count(None) != 1 or len(set(axes)) < len(axes):
        return None
    places = [axes.index(k) if k in axes else None for k in range(g.rank)]
    wanted = tuple(ONE if place is None else source.shape[place] for place in places)
    if any(extent != ONE for extent, place in zip(g.valid, places, strict=True) if place is None):
        return None
    axis = axes.index(None)
    for k in (k for k in chosen if k != axis):
        check_at_most(g.valid[places.index(k)], source.valid[k], OUT_OF_RANGE, source.valid[k], source.valid[k])
    rows = tuple(ONE if place is None else source.valid[place] for place in places)
    given = crop(chosen[axis], g.shape, g.valid)
    positions = _from_the_start(given, source.valid[axis], value.attrs(GatherAttrs).from_end)
    g, positions = (_with_all_rows(each, wanted, rows) for each in (g, positions))
    extent = from_index(maximum(1, source.valid[axis]))
    is_inside = [ew.GE.of([positions, constant(0, INT64)], INT64), ew.LT.of([positions, extent], INT64)]
    check(ew.AND.of(is_inside, BOOL), OUT_OF_RANGE, positions, extent)
    is_chosen = ew.EQ.of([coordinates(source.shape, axis), arrange(positions, places, source.shape)], INT64)
    return ew.WHERE.of([is_chosen, arrange(g, places, source.shape), constant(0, g.dtype.compute)], g.dtype.compute)


def _with_all_rows(value: Value, shape: Shape, valid: Shape) -> Value:
    """The value padded with zeros to all rows, so that its loop can be fused with the source's other uses."""
    extents = tuple(map(minimum, value.valid, valid))
    if shape != valid or not all(extent.at_launch for extent in extents):
        return widened(crop(value, shape, extents), valid)
    value = crop(value, extents, extents)
    for axis, (extent, size) in enumerate(zip(extents, shape, strict=True)):
        if extent != size:
            value = pad_axis(value, axis, ZERO, size - extent, "constant", constant(0, value.dtype.compute))
    return value


def _from_the_start(given: Value, extent: Index, from_end: bool) -> Value:
    positions = converted(given, INT64)
    if not from_end:
        return positions
    from_the_end = ew.ADD.of([positions, from_index(extent)], INT64)
    return ew.WHERE.of([ew.LT.of([positions, constant(0, INT64)], INT64), from_the_end, positions], INT64)


def _add_one_by_one(value: Value, g: Value, chosen: dict[int, Value], buffer: Buffer) -> None:
    """Adds `g` to the buffer in loops, for subscripts and diagonals. Axes that are taken whole need no loop."""
    source, axes = value.operands[0], value.attrs(GatherAttrs).axes
    whole = [k for k in range(g.rank) if axes.count(k) == 1]
    has_elements = minimum(1, *(g.valid[k] for k in whole))
    with ExitStack() as loops:
        looped = (k for k in range(g.rank) if k not in whole)
        places = {k: loops.enter_context(counting("place", g.valid[k] * has_elements)) for k in looped}
        offsets = [ZERO if axis is None else places.get(axis, ZERO) for axis in axes]
        for k, positions in chosen.items():
            position = _from_the_start(at(positions, dict.fromkeys(whole, ZERO) | places), source.valid[k], True)
            offsets[k] = let(Symbol("position"), position)
            check_position(offsets[k], source.valid[k])
        accumulate(Window(buffer, tuple(offsets), tuple(map(axes.index, whole)), (1,) * len(whole)), at(g, places))


def scattered(axis: int, positions: Value, gradient: Buffer, *, last_wins: bool, clears: bool) -> Value:
    """The gradient of what was scattered to these positions."""
    shape, dtype = positions.shape, gradient.dtype.compute
    axes = tuple(None if k == axis else k for k in range(positions.rank))
    g = gathered(read_whole(gradient), axes, [positions], shape)
    if last_wins:
        winners, own = memory("winners", INT64, gradient.shape), coordinates(shape, axis)
        scatter(axis, positions, own, None, winners)
        has_won = ew.EQ.of([gathered(read_whole(winners), axes, [positions], shape), own], INT64)
        g = ew.WHERE.of([has_won, g, constant(0, dtype)], dtype)
    if clears:
        scatter(axis, positions, filled(0, dtype, shape), None, gradient)
    return g


RULES: dict[Op, Rule] = {GATHER: _gather}
