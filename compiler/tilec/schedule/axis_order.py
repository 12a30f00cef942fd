"""Orders each nest's axes as its memory is laid out, with accumulators in registers where that costs no misses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tilec.analysis.dependence import accesses
from tilec.analysis.estimates import typical
from tilec.analysis.locality import in_memory_order, streams_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, Shape, index
from tilec.ir.loop_traversal import Relocation, Rewriter, last_store, needs_an_address, walk
from tilec.ir.loops import AnyNest, Block, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Nest
from tilec.schedule import caches
from tilec.schedule.products.operand_order import arranged, interleaved_batch

_LONG_RUN_BYTES = 512  # long enough for the hardware to fetch ahead
_SMALL = 32
_NARROW = 4  # All that the rows of such a window share fits in registers.


def ordered(nest: AnyNest, context: Context) -> AnyNest:
    axes = in_memory_order(nest.axes, nest.body) if len(nest.axes) > 1 else list(nest.axes)
    axes = _with_window_rows_inside(nest, _with_parallel_axes_outside(nest, _with_small_axes_inside(nest, axes)))
    axes = context.choose(nest.span, "order", _orders(axes))
    if nest.accumulation and nest.accumulation.stores == "position":  # positions count along the axes as they stand
        reduced = (axis for axis in nest.axes if axis.kind != "parallel")
        axes = [axis if axis.kind == "parallel" else next(reduced) for axis in axes]
    if axes != list(nest.axes):
        names = ", ".join(axis.variable.name for axis in axes)
        context.note(nest.span, "ordered", f"{names}, from the outside in, which suits how its tensors lie in memory")
    return replace(nest, axes=tuple(axes), product=None)


def _orders(best: list[Axis]) -> dict[str, list[Axis]]:
    """The order that the model finds best, and those in which one axis has gone to either end."""
    moved = [[*(a for a in best if a is not axis), axis] for axis in reversed(best)]
    moved += [[axis, *(a for a in best if a is not axis)] for axis in best]
    labels = {axis: axis.variable.name or "axis" for axis in best}
    if len(set(labels.values())) < len(best):
        labels = {axis: f"{labels[axis]}{k}" for k, axis in enumerate(best)}
    return {", ".join(map(labels.__getitem__, order)): order for order in (best, *moved)}


def _with_small_axes_inside(nest: AnyNest, axes: list[Axis]) -> list[Axis]:
    """Moves a few interleaved channels innermost, to be shuffled when the axis around them is vectorised."""
    most = min(_SMALL, typical(axes[-1].extent) // 2) if axes else 0
    if small := [axis for axis in axes[:-1] if 0 < (axis.extent.constant or 0) <= most]:
        streams = streams_of(nest.body, [axis.variable for axis in axes])
        fastest = {stream.fastest for stream in streams if axes[-1].variable in stream.strides}
        return sorted(axes, key=lambda axis: axis in small and axis.variable in fastest)
    return axes


def _with_parallel_axes_outside(nest: AnyNest, axes: list[Axis]) -> list[Axis]:
    """Moves an accumulation's parallel axes outermost, where they need no array of totals, and can be threaded."""
    outside: list[Axis] = []
    for axis in (axis for axis in axes if axis.kind == "parallel") if nest.accumulation else ():
        if not may_go_first(nest, [other for other in axes if other not in outside], axis):
            break
        outside.append(axis)
    return outside + [axis for axis in axes if axis not in outside]


def _with_window_rows_inside(nest: AnyNest, axes: list[Axis]) -> list[Axis]:
    """Goes down the columns of a wide window that slides along the lanes, so that jammed rows share fresh loads."""
    if len(axes) < 4 or [axis.kind == "parallel" for axis in axes[-4:]] != [True, True, False, False]:
        return axes
    *outer, lanes, down, along = axes
    is_wide = all(_NARROW < (axis.extent.constant or 0) <= _SMALL for axis in (down, along))
    positions = (at for access in accesses(nest) for at in access.first)
    slides = any(at.slope(along.variable) == ONE and at.slope(lanes.variable) in (1, 2) for at in positions)
    return [*outer, lanes, along, down] if is_wide and slides else axes


def may_go_first(nest: AnyNest, axes: Sequence[Axis], axis: Axis) -> bool:
    """Whether, with `axis` outermost, accesses are still long contiguous runs, or else few enough streams."""
    passed = axes[: axes.index(axis)]
    are_few = math.prod(typical(other.extent) for other in passed) <= caches.streams()
    if are_few and all(other.kind != "parallel" for other in passed):
        return True
    streams = streams_of(nest.body, [other.variable for other in axes])
    crossed = [stream for stream in streams if any(other.variable in stream.strides for other in passed)]
    return axis is not axes[-1] and all(s.strides.get(axis.variable, math.inf) >= _LONG_RUN_BYTES for s in crossed)


def with_temporaries_in_order(body: Block) -> Block:
    """Lays out each temporary as the tensors that it is computed from, and a product with its columns last."""
    moves: dict[Buffer, Relocation] = {}
    for nest in walk(body):
        if not isinstance(nest, Nest) or not isinstance(store := nest.body[-1], Store):
            continue
        if nest.product and not nest.has_groups:
            continue
        if store.buffer.role == "temporary" and store.buffer.rank > 1 and store.buffer not in moves:
            order = _natural_order(Rewriter(moves=moves).block([nest])[0] if moves else nest, store)
            if order != sorted(order) and _may_permute(store.buffer, order, body):
                moves[store.buffer] = _permuted(store.buffer, order)
    return Rewriter(moves=moves).block(body) if moves else body


def _natural_order(nest: loops.Statement, store: Store) -> list[int]:
    assert isinstance(nest, Nest)
    last = last_store(nest)
    reads = (*nest.body[:-1], loops.use_of(last.value, nest.span))
    axes = _axes_of_result(arranged(nest)) if nest.product else in_memory_order(nest.axes, reads)
    places = {index(axis.variable): place for place, axis in enumerate(axes)}
    followed = [k for k, at in enumerate(last.position) if at in places]
    by_place = iter(sorted(followed, key=lambda k: places[last.position[k]]))
    return [next(by_place) if k in followed else k for k in range(store.buffer.rank)]


def _axes_of_result(product: AnyNest) -> list[Axis]:
    """Groups that are interleaved in the image stay so, just outside their own columns."""
    inner = (*interleaved_batch(product), *product.groups[1])
    return [*(axis for axis in product.axes if axis not in inner), *inner]


def _may_permute(buffer: Buffer, order: list[int], body: Block) -> bool:
    """Routines and collectives need it to be row-major, and a reshape needs the axes that it merges side by side."""
    if needs_an_address(buffer, body):
        return False
    nests = (statement for statement in walk(body) if isinstance(statement, Nest))
    positions = (a.first for nest in nests for a in accesses(nest) if a.buffer is buffer)
    moved = map(_permuted(buffer, order), (each for each in positions if any(at.compounds for at in each)))
    return not any(new.address(position).compounds for new, position in moved)


def _permuted(buffer: Buffer, order: list[int]) -> Relocation:
    def permute(position: Shape) -> Shape:
        return tuple(position[k] for k in order)

    new = replace(buffer, shape=permute(buffer.shape))
    return lambda position: (new, permute(position))
