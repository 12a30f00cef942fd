"""The iterations of a run-time loop, in a form in which no pass's arithmetic on the bounds can wrap."""

from __future__ import annotations

from typing import NamedTuple

from tilec.frontend.objects import LoopRange
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, ceildiv, counter, index, maximum, minimum
from tilec.ir.tile import SAFE_MAGNITUDE
from tilec.ops.checks import check
from tilec.ops.elementwise.choices import ne
from tilec.ops.operands import as_scalar, opaque
from tilec.ops.overflow import bound_magnitude, cannot_overflow
from tilec.ops.primitives import from_index

_MOST_ITERATIONS = 1 << 48  # a loop that is longer never ends, unless it breaks


class Iterations(NamedTuple):
    """`variable` runs from `start` by a positive `step`. `position` is the index that the author sees."""

    variable: Symbol
    start: Index
    stop: Index
    step: Index
    position: Index


def iterations(name: str, bounds: LoopRange) -> Iterations:
    start, stop, step = bounds.start, bounds.stop, bounds.step
    if not at_most(1, step):
        check(as_scalar(ne(step if step.symbols else step.constant, 0), "the test"), "the step of the loop is zero")
    elif cannot_overflow(start) and cannot_overflow(step):
        if cannot_overflow(stop):
            length = (stop - start).constant
            last = start + (length - 1) // step.constant * step + 1 if length and step.constant else stop
            variable = counter(name, last, start)
            return Iterations(variable, start, stop, step, index(variable))
        if cannot_overflow(furthest := start + step * _MOST_ITERATIONS):
            stop = maximum(start, minimum(stop, 2 * SAFE_MAGNITUDE))
            variable = counter(name, stop, start)
            bound_magnitude(variable, furthest)
            return Iterations(variable, start, stop, step, index(variable))
    if cannot_overflow(start) and cannot_overflow(stop):
        count = maximum(0, ceildiv(start - stop, -step) if (step.constant or 0) < 0 else -((start - stop) // step))
        variable = counter(f"{name}_count", count)
    else:
        count = _count(start, stop, step)
        variable = counter(f"{name}_count", stop - start if step == ONE else count)
        bound_magnitude(variable, index(_MOST_ITERATIONS))
    return Iterations(variable, ZERO, count, ONE, start + step * variable)


def _count(start: Index, stop: Index, step: Index) -> Index:
    """For any bounds. A falling loop is the rising one over -1 - i, which unlike -i never wraps."""
    rising = _rising_count(start, stop, maximum(step, 0))
    falling = _rising_count(-1 - start, -1 - stop, -minimum(maximum(step, -int(INT64.highest)), 0))
    return maximum(0, opaque(from_index(rising + falling)))


def _rising_count(start: Index, stop: Index, step: Index) -> Index:
    """0 for a step of 0. The bounds are divided before they are subtracted, and the difference saturates."""
    first, end = start // step, stop // step - (start % step - stop % step) // step
    return maximum(first, minimum(end, minimum(first, 2 * SAFE_MAGNITUDE) + 2 * SAFE_MAGNITUDE - 1)) - first
