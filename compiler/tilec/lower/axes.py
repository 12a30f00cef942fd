"""Lowers a nest's axes to loops, one at a time. These steps are correct in whatever order a schedule takes them."""

from __future__ import annotations

from dataclasses import replace

from tilec.ir import loops
from tilec.ir.dtypes import FP32, FP64, INT32, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, at_most, constant_bound, counter, index, minimum, product
from tilec.ir.loop_traversal import Rewriter, cloned, last_store, map_blocks
from tilec.ir.loops import AnyNest, ArgIndex, Block, Const, For, IndexValue, Load, Statement, Store, change_lane
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, LoopSchedule, Nest


def with_axes(nest: AnyNest, axes: list[Axis]) -> Block:
    return (replace(nest, axes=tuple(axes)),) if axes or nest.accumulation else nest.body


def loop_over_axis(nest: AnyNest, axis: Axis, block_size: Index = ONE) -> For:
    """The loop over one axis, around what is left of the nest. For an accumulation the axis must be parallel."""
    if block_size == ONE and not (nest.in_routine and axis.role):
        rest = with_axes(replace(nest, product=None) if axis.role else nest, [a for a in nest.axes if a is not axis])
        return For(axis.variable, axis.start, axis.stop, ONE, rest, nest.span, LoopSchedule(tile=axis.tile))
    first = counter(f"first_{axis.variable.name}", axis.stop, axis.start)
    block = restricted(nest, axis, index(first), first + minimum(block_size, axis.stop - first), block_size)
    return For(first, axis.start, axis.stop, block_size, (block,), nest.span)


def restricted(nest: AnyNest, axis: Axis, start: Index, stop: Index, block_size: Index | None = None) -> AnyNest:
    """The part of the nest in which one axis keeps to a range."""
    variable = counter(axis.variable.name, stop, start)
    most = block_size if block_size and block_size.at_launch else constant_bound(stop - start)
    size = minimum(axis.size, most) if most else axis.size
    inner = None if nest.in_routine else ONE
    part = replace(axis, variable=variable, start=start, stop=stop, size=size, block_size=inner)
    part = replace(part, full_extents=(axis.extent, size) if axis.extent == axis.size else (axis.extent,))
    rewriter = Rewriter({axis.variable: index(variable)})
    body, epilogue = rewriter.block(nest.body), nest.epilogue and rewriter.block(nest.epilogue)
    axes = tuple(part if other is axis else other for other in nest.axes)
    return replace(nest, axes=axes, body=body, epilogue=epilogue)


def expand_accumulation(nest: AnyNest) -> Block:
    """An accumulation as plain nests, which initialise the accumulators, reduce into them, and store them."""
    *prelude, store = nest.body
    rule, span = nest.accumulation, nest.span
    assert rule is not None and isinstance(store, Store)
    plain, kept = Nest(nest.axes, nest.body, span), [axis for axis in nest.axes if axis.kind == "parallel"]
    shape, at = tuple(axis.size for axis in kept), tuple(axis.variable - axis.start for axis in kept)
    outcome = total = Buffer(f"running_{store.buffer.name}", _dtype_of_totals(nest) if kept else rule.dtype, shape)
    starts = [Store(total, at, Const(rule.start, rule.dtype), span)]
    update = Store(total, at, _as_a_term(store.value, rule.dtype), span, rule.combine, fused=rule.fused)
    if rule.stores == "position":
        arg_index = _arg_index(nest, store.buffer.name, shape)
        outcome, update = arg_index.buffer, replace(update, arg_index=arg_index)
        starts.append(Store(outcome, at, Const(0, outcome.dtype), span))
    final = replace(store, value=change_lane(Load(outcome, at), store.buffer.dtype.lane))
    is_scan = rule.stores == "running"
    return (
        *(loops.Alloc(start.buffer, span) for start in starts),
        *with_axes(replace(plain, body=tuple(starts)), kept),
        *with_axes(replace(plain, body=(*prelude, replace(update, running=is_scan), *[final] * is_scan)), [*nest.axes]),
        *(() if is_scan else with_axes(replace(plain, body=(final,)), kept)),
    )


def _dtype_of_totals(nest: AnyNest) -> DType:
    """The accumulators' dtype. A max or min of narrow integers stays narrow, so that more fit a vector."""
    rule, term = nest.accumulation, last_store(nest).value
    assert rule is not None
    is_extreme = rule.stores == "total" and rule.combine in ("maximum", "minimum") and rule.dtype is INT32
    fits = isinstance(term, Load) and term.buffer.dtype.lowest <= rule.start <= term.buffer.dtype.highest
    return term.buffer.dtype if isinstance(term, Load) and is_extreme and fits else rule.dtype


def _as_a_term(value: loops.Expression, dtype: DType) -> loops.Expression:
    if (value.dtype, dtype) == (FP32, FP64):
        return loops.Widen("from_f32", (value,), FP64, FP64)
    return change_lane(value, dtype)


def _arg_index(nest: AnyNest, name: str, shape: tuple[Index, ...]) -> ArgIndex:
    """The arg index of an argmax or argmin, which counts the terms row by row. It is int32 where that fits."""
    reduced, position = [axis for axis in nest.axes if axis.kind != "parallel"], ZERO
    for axis in reduced:
        position = position * axis.stop + axis.variable
    dtype = INT32 if at_most(product(axis.size for axis in reduced), int(INT32.highest)) else INT64
    buffer = Buffer(f"{name}_position", dtype, shape)
    return ArgIndex(buffer, change_lane(IndexValue(position), dtype), in_order=len(reduced) == 1)


def in_given_order(block: Block) -> Block:
    """The plainest schedule: each nest by itself, with its axes as they stand."""

    def expanded(statement: Statement) -> Block:
        if not isinstance(statement, Nest):
            return (map_blocks(statement, in_given_order),)
        if statement.accumulation and not (statement.axes and statement.axes[0].kind == "parallel"):
            return in_given_order(expand_accumulation(statement))
        return in_given_order((loop_over_axis(statement, statement.axes[0]),))

    return tuple(new for statement in block for new in expanded(statement))


def strip_mine(loop: For, size: int) -> tuple[For, For]:
    """Splits a loop of step 1. Returns the loop over blocks, with no body yet, and the loop within one block."""
    first = counter(f"{loop.variable.name}_block", loop.stop, loop.start)
    stop = minimum(loop.stop, index(first) + size)
    variable = counter(loop.variable.name, stop, index(first))
    body = Rewriter({loop.variable: index(variable)}).block(loop.body)
    schedule = replace(loop.schedule, tile=None)
    within = replace(loop, variable=variable, start=index(first), stop=stop, body=body, schedule=schedule)
    return For(first, loop.start, loop.stop, index(size), (), loop.span), within


def part_of(loop: For, start: Index, stop: Index) -> For | None:
    """A copy of the loop for a part of its range. None if that is known to be empty."""
    if at_most(stop, start):
        return None
    variable = counter(loop.variable.name, stop, start)
    body = cloned(loop.body, {loop.variable: index(variable)})
    return replace(loop, variable=variable, start=start, stop=stop, body=body)
