"""What the staging of one NumPy function keeps beside the IR. Like the builder, it is found through the context."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from tilec.frontend.objects import Function
from tilec.frontend.staging.state import State
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.index import Index, Symbol
from tilec.ir.tile import Statement, Value

_T = TypeVar("_T")
Cases = Sequence[tuple[Value, _T]]
"""Things with the condition under which each applies. Exactly one of those holds."""


class Evaluating(Protocol):
    """What the rules need of the evaluator."""

    state: State
    given: dict[str, Any]

    def evaluate(self, node: ast.expr) -> Any: ...
    def assign(self, target: ast.expr, value: Any) -> None: ...
    def choose(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any: ...
    def run_function(self, function: Function, arguments: dict[str, Any]) -> Any: ...
    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any: ...
    def call_library(self, name: str, /, *arguments: Any, **keywords: Any) -> Any: ...
    def call_tile(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any: ...
    def distributed(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any: ...
    def before_change(self, container: Any) -> None: ...
    def make_run_time(self, container: Any) -> None: ...


class Place(NamedTuple):
    """A block that is being emitted, and the innermost run-time loop around it."""

    block: list[Statement]
    loop: object

    @property
    def dominates(self) -> bool:
        """Whether what was emitted there is in scope here."""
        return any(self.block is block for block in (current().block, *current().outer_blocks))

    @property
    def is_current(self) -> bool:
        """Whether, in addition, no write that is yet to be staged can run between there and here."""
        return self.loop is staging().loop and self.dominates


class Staging:
    def __init__(self, evaluator: Evaluating) -> None:
        self.evaluator, self.state = evaluator, evaluator.state
        self.loop: object = None
        self.loop_births: tuple[int, ...] = ()
        self.assumption: Value | None = None
        """Checks apply only where this holds."""
        self.capacities: list[Symbol] = []
        self.bounds: dict[Index, Index] = {}
        self.replacements: dict[Statement, Sequence[Statement]] = {}
        """What takes a statement's place once all is staged."""
        self.gather_checks: dict[Statement, Value] = {}
        """The checks that a gather repeats, if all of it is computed."""
        self.exceptions: dict[str, type[BaseException] | BaseException] = {}
        self.widened: list[int] = []
        """The births of the variables that have had to hold more than a load of them allowed for."""
        self.masks: tuple[Any, ...] = ()
        self.unrollable: tuple[int | None, ...] = ()
        """For each open run-time loop that could be unrolled, its trip count if that is a constant."""
        self.has_huge_integers = False
        self.identities: dict[int, tuple[Any, Any]] = {}
        self.short_lived_since = math.inf
        """What was made after this time ends with the store that is being staged, so a copy can take its place."""
        self.known: dict[Value, bool] = {}
        """The conditions of the branches that are being staged."""
        self._remembered: dict[Hashable, Any] = {}

    @property
    def place(self) -> Place:
        return Place(current().block, self.loop)

    def recurs(self, event: int, birth: int) -> bool:
        """Whether an open loop's next iteration can repeat a past event, on the thing that was made at `birth`."""
        return any(birth < loop < event for loop in self.loop_births)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @contextmanager
    def having(self, attribute: str, value: Any) -> Iterator[None]:
        outer = getattr(self, attribute)
        setattr(self, attribute, value)
        try:
            yield
        finally:
            setattr(self, attribute, outer)

    def remembered(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What an earlier call made, if that is in scope. So equal things get one symbol, and proofs can see it."""
        entry = self._remembered.setdefault(key, _Remembered())
        if not (entry.made and entry.made[1].dominates):
            self.state.set(entry, "made", (make(), self.place))
        made: _T = entry.made[0]
        return made


class _Remembered:
    made: tuple[Any, Place] | None = None


_active: ContextVar[Staging] = ContextVar("staging")
staging = _active.get


def now() -> int:
    """A time, which tells the symbols and arrays that were made before it from those made after."""
    time: int = Symbol("").key[0]
    return time


def is_older(size: Index, time: int) -> bool:
    return all(symbol.at_launch or symbol.key[0] < time for symbol in size.symbols)


def in_each_case(cases: Cases[_T], action: Callable[[_T], object]) -> None:
    """Emits a branch that does the action for the case that applies."""
    builder, span = current(), current().span
    if len(cases) == 1:
        action(cases[0][1])
        return
    blocks: list[list[Statement]] = [[] for _ in cases]
    for block, (_, thing) in zip(blocks, cases, strict=True):
        with builder.inside(block):
            action(thing)
    otherwise = tuple(blocks[-1])
    for block, (condition, _) in zip(blocks[-2::-1], cases[-2::-1], strict=True):
        otherwise = (tile.If(condition, tuple(block), otherwise, span),)
    builder.emit(otherwise[0])
