"""Run-time checks. One that the index algebra can prove costs nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.ir.attributes import ConstantAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL
from tilec.ir.index import Index, IndexLike, at_most, index
from tilec.ir.tile import Check, Message, Op, Value
from tilec.ops.primitives import CONSTANT, compute, from_index

LE = Op("le", "elementwise", lambda _, __, a, b: np.less_equal(a, b), cost=1)
OUT_OF_RANGE = "index {} is out of range for an axis with {} valid elements"
NEGATIVE_OFFSET = "the offset {} is negative"
NEGATIVE_STOP = "the stop {} is negative; only constants count from the end"


def escape_braces(text: str) -> str:
    """The text, escaped for use in a message template."""
    return text.replace("{", "{{").replace("}", "}}")


def check(condition: Value, template: str, *values: Any) -> None:
    if condition.op is CONSTANT and condition.attrs(ConstantAttrs).number:
        return
    fields = tuple(from_index(value) if isinstance(value, Index) else value for value in values)
    current().emit(Check(condition, Message(template, fields), current().span))


def check_at_most(low: IndexLike, high: IndexLike, template: str, *values: Index, hint: str | None = None) -> None:
    """Checks low <= high. It fails while compiling if failure is certain, and otherwise when the kernel gets there."""
    low, high = index(low), index(high)
    if at_most(low, high):
        return
    if current().depth == 0 and all(value.constant is not None for value in (high - low, *values)):
        raise CompileError(template.format(*values), hint)
    advice = f"; {escape_braces(hint)}" if hint else ""
    check(compute(LE, [from_index(low), from_index(high)], BOOL), template + advice, *values)


def check_equal(a: Index, b: Index, template: str, hint: str | None = None) -> None:
    """Checks a == b. The template has a field for each."""
    for low, high in ((a, b), (b, a)):
        check_at_most(low, high, template, a, b, hint=hint)


def check_position(position: Index, extent: Index) -> None:
    for low, high in ((0, position), (position, extent - 1)):
        check_at_most(low, high, OUT_OF_RANGE, position, extent)
