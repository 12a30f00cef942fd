"""Stages `return` under run-time control flow.

    if x < 0:                   for once in loop(1):
        return a                    if x < 0: result = a; break
    return b            ->          result = b; break

After each run-time loop that a `return` has left, a flag says to leave the next one too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.objects import Unavailable
from tilec.frontend.staging.variables import (
    AbstractScalar,
    AbstractValue,
    Variable,
    abstract_value,
    as_wide_as,
    join,
    out_of_scope,
    without_aliases,
)
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL
from tilec.ir.index import ONE, ZERO, counter

_NAME = "the result"


class EarlyReturnError(Exception):
    """The function must be staged again, with a variable for its result that is at least as wide as this."""

    def __init__(self, aval: AbstractValue | None = None) -> None:
        self.aval = aval


def _aval_of(value: Any) -> AbstractValue:
    """Its valid shape is stored with it, unless that is known at launch."""
    aval = without_aliases(abstract_value(value))
    return out_of_scope(aval, lambda symbol: not symbol.at_launch)


class Returns:
    """Those of one call. Staging first tries without this, and `earlier` is what the last attempt learnt."""

    def __init__(self, earlier: AbstractValue | None) -> None:
        self._earlier, self._outside = earlier, current().block
        self._result: Variable | None = None
        self._flag = Variable("has_returned", AbstractScalar(BOOL))
        self._flag.store(False)
        self.count = 0

    def around(self, body: Callable[[], object]) -> Any:
        """Stages a body that ends in a `return` on every path, and gives the result."""
        builder, span = current(), current().span
        statements: list[tile.Statement] = []
        with builder.inside(statements):
            body()
        builder.emit(tile.Loop(counter("once", ONE), ZERO, ONE, ONE, tuple(statements), span))
        return self._result and self._result.load()

    def emit(self, value: Any) -> None:
        builder, aval = current(), _aval_of(value)
        if self._result is None:
            inner, builder.block = builder.block, self._outside
            self._result = Variable("result", as_wide_as(aval, self._earlier) if self._earlier else aval)
            builder.block = inner
        if isinstance(joined := join(_NAME, self._result.aval, aval), Unavailable):
            for a, b in joined.unless_equal:  # staging starts over once it has learnt these
                builder.require(b, "==", a, joined.reason)
            raise CompileError(
                joined.reason.replace(f"`{_NAME}`", _NAME), "each `return` must give the same kind of thing"
            )
        if joined != self._result.aval:
            raise EarlyReturnError(joined)
        self._result.store(value)
        self.leave()

    def leave(self) -> None:
        self._flag.store(True)
        self.count += 1
        current().emit(tile.Jump("break", current().span))

    def leave_if_returned(self) -> None:
        span = current().span
        current().emit(tile.If(self._flag.load(), (tile.Jump("break", span),), (), span))
