"""The language's `loop`, `is_loop_begin` and `is_loop_end`."""

from __future__ import annotations

from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.objects import LoopRange
from tilec.ir.builder import current
from tilec.ir.index import Index
from tilec.ops.elementwise.choices import eq, ge
from tilec.ops.operands import as_flag, as_index, describe
from tilec.ops.sections import Section

LOOPS = Section("Loops")


@LOOPS.entry
def loop(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    name: str | None = None,
    idx_name: str | None = None,
    parallel: bool = False,
) -> Any:
    """A range that `for` runs through at run time: loop(stop) or loop(start, stop, step).

    It means its iterations in order, and is spread over threads where that gives the same result. `parallel=True`
    promises that it does. `name` and `idx_name` are labels with no effect.
    """
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, last, stride = (as_index(bound, "a loop bound") for bound in bounds)
    return LoopRange(first, last, stride, as_flag(parallel, "parallel"))


def _loop_of(i: Any) -> tuple[Index, Index, Index, Index]:
    if not isinstance(i, Index) or i not in current().loop_ends:
        raise CompileError(f"expected the index of an enclosing loop(...), not {describe(i)}")
    return current().loop_ends[i]


@LOOPS.entry
def is_loop_begin(i: Any) -> Any:
    """Whether this is the first iteration of the loop whose index is i."""
    variable, start, _, _ = _loop_of(i)
    return eq(variable, start)


@LOOPS.entry
def is_loop_end(i: Any) -> Any:
    """Whether this is the last iteration of the loop whose index is i."""
    variable, _, stop, step = _loop_of(i)
    return ge(variable + step, stop)
