"""Stages an operation once for each case of an operand that has several, and merges the results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.numbers import Choice, NeedsSplitError, is_mixed
from tilec.frontend.numpy.staging import staging
from tilec.frontend.objects import LoopRange


def _parts(thing: Any) -> Sequence[Any]:
    if isinstance(thing, slice):
        return thing.start, thing.stop, thing.step
    return list(thing.values()) if isinstance(thing, dict) else thing if isinstance(thing, list | tuple) else ()


def with_parts(thing: Any, change: Callable[[Any], Any]) -> Any:
    """A collection or a slice with each part changed. It stays the same object if they all do."""
    parts = [change(part) for part in _parts(thing)]
    if all(map(operator.is_, parts, _parts(thing))):
        return thing
    if isinstance(thing, dict):
        return dict(zip(thing, parts, strict=True))
    return slice(*parts) if isinstance(thing, slice) else getattr(thing, "_make", type(thing))(parts)


def _has(thing: Any, matches: Callable[[Any], bool]) -> bool:
    return matches(thing) or any(_has(part, matches) for part in _parts(thing))


def _replaced(old: Any, new: Any, thing: Any) -> Any:
    return new if thing is old else with_parts(thing, partial(_replaced, old, new))


def _may_split(thing: Any) -> bool:
    return is_mixed(thing) or isinstance(thing, Choice | RunTimeList | LoopRange)


def distributed(function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    evaluator, given = staging().evaluator, [*arguments, *keywords.values()]
    in_subscripts = (part for thing in given if isinstance(thing, slice | tuple) for part in _parts(thing))
    subject: Any = next((thing for thing in [*given, *in_subscripts] if isinstance(thing, Choice)), None)
    if subject is None:
        roll_back = evaluator.state.checkpoint() if _has(given, _may_split) else None
        try:
            return function(*arguments, **keywords)
        except NeedsSplitError as need:
            subject = need.thing
        if not (roll_back and _has(given, partial(operator.is_, subject))):
            raise CompileError("the type of this depends on the path taken", "give it one type")
        roll_back()

    def given_that(case: Any) -> Any:
        return distributed(function, *_replaced(subject, case, (arguments, keywords)))

    def from_case(position: int) -> Any:
        test, case = subject.cases[position]
        if position == len(subject.cases) - 1:
            return given_that(case)
        return evaluator.choose(test, partial(given_that, case), partial(from_case, position + 1))

    if isinstance(subject, RunTimeList | LoopRange):
        return given_that(evaluator.call_library("_array_of_items", subject, None))
    return from_case(0)
