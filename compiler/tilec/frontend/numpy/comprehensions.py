"""Comprehensions. One is unrolled if it is short, or needs constants. Any other is a loop that fills a list."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilec.frontend.numpy import iteration, operators, sizes, syntax
from tilec.frontend.numpy.builtins import enumerate_
from tilec.frontend.numpy.conversion import as_index
from tilec.frontend.numpy.errors import NeedsConstantError
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.staging import staging
from tilec.frontend.objects import Function, Method, Scope
from tilec.ir.tile import Value

_LONGEST_UNROLLED = 32
_Comprehension = ast.ListComp | ast.GeneratorExp


class _TooLongError(Exception):
    """It is better as a run-time loop."""


def evaluated(node: _Comprehension, *, may_grow: bool) -> Any:
    evaluator = staging().evaluator
    roll_back, element = evaluator.state.checkpoint(), partial(evaluator.evaluate, node.elt)
    try:
        return unrolled(node.generators, element, if_short=not evaluator.state.frame.source.is_library)
    except _TooLongError:
        roll_back()
    try:
        with staging().having("unrollable", (*staging().unrollable, None)):
            return _filled_by_loop(node, may_grow)
    except NeedsConstantError:
        roll_back()
    return unrolled(node.generators, element)


def unrolled(clauses: Sequence[ast.comprehension], element: Callable[[], Any], *, if_short: bool = False) -> list[Any]:
    if not clauses:
        return [element()]
    evaluator = staging().evaluator
    iterable = evaluator.evaluate(clauses[0].iter)
    if if_short and (iteration.is_run_time(iterable) or isinstance(iterable, range)):
        count = iteration.counted(iterable)[0].constant
        if count is None or count > _LONGEST_UNROLLED:
            raise _TooLongError
    items, frame, outer = iteration.live(iterable), evaluator.state.frame, evaluator.state.frame.scope
    frame.scope, results = Scope(outer), []
    try:
        for position, item in enumerate(items):
            evaluator.assign(clauses[0].target, item)
            with evaluator.state.within(position):
                if all(_passes(test, if_short) for test in clauses[0].ifs):
                    results += unrolled(clauses[1:], element, if_short=if_short)
        return results
    finally:
        frame.scope = outer


def _passes(test: ast.expr, if_short: bool) -> bool:
    if isinstance(passes := operators.truth(staging().evaluator.evaluate(test)), Value):
        raise _TooLongError if if_short else NeedsConstantError("this filter must not depend on a loop or on data")
    return bool(passes)


def _filled_by_loop(node: _Comprehension, may_grow: bool) -> RunTimeList:
    evaluator, (first, *others) = staging().evaluator, node.generators
    items = iteration.as_loop(enumerate_(evaluator.evaluate(first.iter)))
    is_counted = not (others or first.ifs or may_grow)
    made = RunTimeList(count=sizes.as_length(items.stop) if is_counted else None)

    def add(_: Any, position: Any, item: Any) -> None:
        with staging().having("short_lived_since", math.inf if others else made.birth):
            if is_counted:
                made.store(as_index(position), item)
            else:
                made.append(item)

    frame = evaluator.state.frame
    loops = Function("a comprehension", syntax.as_function(node), frame.source, frame.scope, inspect.Signature())
    evaluator.run_function(loops, {syntax.ITEMS: items, syntax.ADD: Method(add, None, mutates=True)})
    return made


def searched(name: str, node: ast.GeneratorExp, default: Callable[[], Any]) -> Any:
    """`any`, `all` or `next` of a generator, which runs no further than they need."""
    evaluator = staging().evaluator
    frame, items = evaluator.state.frame, evaluator.evaluate(node.generators[0].iter)
    loops = Function("a generator", syntax.as_search(node, name), frame.source, frame.scope, inspect.Signature())
    return evaluator.run_function(loops, {syntax.ITEMS: items, syntax.OTHERWISE: Method(lambda _: default(), None)})
