"""The exceptions that a NumPy function raises. Each is a check in the IR, whose message starts with its name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy.staging import staging
from tilec.ir.attributes import ConstantAttrs
from tilec.ir.dtypes import BOOL
from tilec.ir.tile import Value
from tilec.ops import checks
from tilec.ops import elementwise as ew
from tilec.ops.primitives import CONSTANT, constant

Kind = type[BaseException] | None
"""None stops the kernel with a KernelError: a refusal that only the data can decide."""


class UnreachableError(CompileError):
    """What follows never runs, as an exception is certain here. It ends a block, and is no fault of the function's."""

    def __init__(self) -> None:
        super().__init__("the function raises here")


class NeedsConstantError(CompileError):
    """Unrolling a loop may make a constant of what is known only at run time.

    With `longest`, it is only a wish, which a loop grants if its trip count is a constant and no larger.
    """

    longest: int | None = None


def wish_for_constants(longest: int) -> None:
    """Has a short loop around here unrolled, if there is one."""
    if any(count is not None and count <= longest for count in staging().unrollable):
        wish = NeedsConstantError("this is simpler in an unrolled loop")
        wish.longest = longest
        raise wish


def check(condition: Value | bool, kind: Kind, template: str, *values: Any) -> None:
    """Raises `kind` where the condition fails. The template has a field for each value, an Index or a Value."""
    if isinstance(condition, Value) and condition.op is CONSTANT:
        condition = bool(condition.attrs(ConstantAttrs).number)
    if condition is True:
        return
    if kind:
        staging().exceptions[kind.__name__] = kind
        template = f"{kind.__name__}: {template}"
    test = constant(False, BOOL) if condition is False else condition
    if assumption := staging().assumption:
        test = either(negated(assumption), test)
    checks.check(test, template, *values)
    if condition is False:
        raise UnreachableError


def fail(kind: Kind, text: str) -> UnreachableError:
    """Emits an exception that is certain. The caller raises the result."""
    try:
        check(False, kind, checks.escape_braces(text))
    except UnreachableError as error:
        return error
    raise AssertionError


@contextmanager
def as_at_run_time() -> Iterator[None]:
    """For work on constants: what Python or NumPy raises now, the function raises when it gets here."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ArithmeticError, ValueError, TypeError, LookupError, AttributeError) as error:
        staging().exceptions[f"{type(error).__name__}: {error}"] = error.with_traceback(None)
        raise fail(type(error), str(error)) from None


def both(a: Value | None, b: Value) -> Value:
    return b if a is None else ew.AND.of([a, b], BOOL)


def either(a: Value, b: Value) -> Value:
    return ew.OR.of([a, b], BOOL)


def negated(condition: Value) -> Value:
    return ew.NOT.of([condition], BOOL)
