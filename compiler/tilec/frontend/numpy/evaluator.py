"""The staging evaluator, under NumPy's and Python's rules."""

from __future__ import annotations

import ast
import builtins
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError, LimitError
from tilec.frontend.numpy import (
    attributes,
    calls,
    comprehensions,
    distribution,
    iteration,
    library,
    messages,
    operators,
    syntax,
)
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.control import ControlFlow, Returns
from tilec.frontend.numpy.errors import NeedsConstantError, UnreachableError, check, fail, negated, wish_for_constants
from tilec.frontend.numpy.identities import FROM_OUTSIDE, identity_of
from tilec.frontend.numpy.interface import Captured
from tilec.frontend.numpy.lists import GivenList, RunTimeList
from tilec.frontend.numpy.liveness import live_names
from tilec.frontend.numpy.names import MODULES, public_name
from tilec.frontend.numpy.numbers import Choice, Number, is_mixed, narrowed
from tilec.frontend.numpy.refusals import REFUSED, AlreadyRefusedError
from tilec.frontend.numpy.staging import Staging
from tilec.frontend.objects import Function, LoopRange, Method, Placeholder
from tilec.frontend.staging import evaluator
from tilec.frontend.staging.builtins import call_builtin
from tilec.frontend.staging.control import JUMPED, Rules
from tilec.frontend.staging.functions import names_in
from tilec.frontend.staging.messages import as_message, joined
from tilec.frontend.staging.returns import EarlyReturnError
from tilec.frontend.staging.state import Exit, Frame
from tilec.frontend.staging.variables import UNBOUND, give_name
from tilec.ir.builder import Builder
from tilec.ir.tile import Value

_LONGEST_UNROLLED_FOR_A_LIST = 16
_MAKE_COLLECTIONS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp, ast.BinOp, ast.Call)


@dataclass
class Lessons:
    """What earlier attempts to stage the function have shown."""

    run_time_lists: set[ast.expr] = field(default_factory=set)
    lists_shrink: bool = False
    captured: dict[str, Captured] = field(default_factory=dict)


class StartOverError(Exception):
    """The `Lessons` have changed."""


class Evaluator(evaluator.Evaluator):
    rules: Rules = operators
    _control: ControlFlow

    def __init__(self, builder: Builder, frame: Frame, lessons: Lessons) -> None:
        super().__init__(builder, frame)
        self.staging, self._lessons = Staging(self), lessons
        self.given: dict[str, Any] = {}
        """The arrays and numbers of the call, by their paths."""
        self.refusals: list[CompileError] = []
        self._control = ControlFlow(self, lambda statement: live_names(self._open[-1][0].node)[statement])
        self._open: list[tuple[Function, int]] = []  # the calls, each with the depth of run-time control flow
        self._seen: dict[int, Any] = {}  # by id, each list and dict that an expression has given
        self._of_tiles = evaluator.Evaluator(builder, frame)
        self._errors = 0

    @property
    def _is_users(self) -> bool:
        return not self.state.frame.source.is_library

    # Statements

    def run_block(self, body: Sequence[ast.stmt]) -> Exit | None:
        """A statement that is refused is left out, so that the rest can be looked at."""
        for statement in body:
            try:
                if ending := super().run_block([statement]):
                    return ending
            except UnreachableError:
                return JUMPED
            except CompileError as error:
                is_retried = isinstance(error, NeedsConstantError) and self.staging.unrollable
                if is_retried or self.state.frame.source.is_library or isinstance(error, LimitError):
                    raise
                self._errors += 1
                self.refusals += [] if isinstance(error, AlreadyRefusedError) or not error.message else [error]
                self.state.frame.scope.names |= dict.fromkeys(names_in(statement, ast.Store), REFUSED)
        return None

    def _run(self, node: ast.stmt) -> Exit | None:
        _check_supported(node)
        match node:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Raise(exception) if exception:
                self._raise(self.evaluate(exception))
            case ast.If(test, [ast.Raise(exception)], []) if exception and _cannot_fail(exception):
                if (failing := operators.truth(self.evaluate(test))) is not False:
                    self._raise(self.evaluate(exception), failing is not True and negated(failing))
            case ast.With(items, body):
                self._enter(items)
                return self.run_block(body)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case _:
                return super()._run(node)
        return None

    def _delete(self, target: ast.expr) -> None:
        if not isinstance(target, ast.Subscript):
            self.state.frame.scope.names[getattr(target, "id", "")] = UNBOUND
            return
        container, key = self.evaluate(target.value), self.evaluate(target.slice)
        if isinstance(key, slice) or not isinstance(container, list | dict | RunTimeList):
            raise CompileError("`del` takes only a name, or one item of a list or a dict")
        self.call(attributes.attribute(container, "pop"), [key], {})

    def _raise(self, exception: Any, unless: Value | bool = False) -> None:
        exception = self.call(exception, [], {}) if isinstance(exception, type) else exception
        if not isinstance(exception, messages.Raisable):
            raise CompileError("only an exception that the function makes can be raised")
        message = as_message(exception.text)
        check(unless, exception.kind, message.template, *message.values)

    def _assert(self, node: ast.Assert) -> None:
        def raises() -> None:
            self._raise(messages.raisable(AssertionError, *map(self.evaluate, filter(None, [node.msg]))))

        if not __debug__ or (test := operators.truth(self.evaluate(node.test))) is True:
            return
        if node.msg is None or isinstance(node.msg, ast.Constant):
            self._raise(messages.raisable(AssertionError, *map(self.evaluate, filter(None, [node.msg]))), test)
        else:
            self._control.choose(test, lambda: None, raises)

    def _enter(self, items: Sequence[ast.withitem]) -> None:
        for item in items:
            call = item.context_expr
            if not isinstance(call, ast.Call) or self.evaluate(call.func) is not np.errstate or item.optional_vars:
                raise CompileError("`with` takes only np.errstate")
            if any(self.evaluate(keyword.value) not in ("ignore", "warn") for keyword in call.keywords):
                raise CompileError("np.errstate may only ignore errors, or warn of them")

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            module = alias.name if isinstance(node, ast.Import) else node.module or ""
            if module not in MODULES:
                raise CompileError(f"cannot import `{module}` inside the function", "import it at the top of the file")
            found = importlib.import_module(module)
            if isinstance(node, ast.ImportFrom):
                found = attributes.attribute(found, alias.name)
            name = alias.asname or alias.name.partition(".")[0]
            self.state.frame.scope.names[name] = (
                importlib.import_module(name) if "." in alias.name and not alias.asname else found
            )

    def assign(self, target: ast.expr, value: Any) -> None:
        _check_supported(target)
        if isinstance(target, ast.Attribute):
            self.distributed(attributes.set_part, self.evaluate(target.value), target.attr, value)
            return
        if isinstance(target, ast.Name) and self._is_users:
            if isinstance(value, LoopRange) and value.item:
                raise CompileError("an iterator that gets a name is not supported", "make a list of it")
            _give_name(value, target.id)
        super().assign(target, value)

    def _unpacked(self, targets: list[ast.expr], value: Any) -> list[Any]:
        if any(isinstance(target, ast.Starred) for target in targets):
            return super()._unpacked(targets, value)
        return list(self.distributed(lambda thing: tuple(iteration.unpacked(thing, len(targets))), value))

    def _set_item(self, container: Any, key: Any, value: Any) -> None:
        if isinstance(container, list | dict | RunTimeList):
            self.distributed(lambda at: operators.set_item(container, at, value), key)
        else:
            self.distributed(operators.set_item, container, key, value)

    def _update(self, node: ast.AugAssign) -> None:
        _check_supported(node.target)
        if not isinstance(node.target, ast.Subscript):
            self.assign(node.target, self._updated(self.evaluate(node.target), node))
            return
        container, key = self.evaluate(node.target.value), self.evaluate(node.target.slice)
        old = self.distributed(operators.get_item, container, key)
        new = self._updated(old, node)
        if new is not old or not isinstance(container, list | dict | RunTimeList):
            self._set_item(container, key, new)

    def _updated(self, old: Any, node: ast.AugAssign) -> Any:
        operand = self.evaluate(node.value)
        if isinstance(old, list | RunTimeList) and not isinstance(operand, Array):
            if not isinstance(node.op, ast.Add):
                raise CompileError("of the updates in place, a list takes only `+=`")
            self.call(attributes.attribute(old, "extend"), [operand], {})
            return old
        return self.distributed(partial(operators.updated, node.op), old, operand)

    # Expressions

    def _evaluate(self, node: ast.expr) -> Any:
        _check_supported(node)
        made = self._resolved(self._expression(node))
        if not (self._is_users and isinstance(made, list | dict | RunTimeList)) or id(made) in self._seen:
            return made
        self._seen[id(made)] = made
        is_new = isinstance(node, _MAKE_COLLECTIONS) or isinstance(getattr(node, "slice", None), ast.Slice)
        if not is_new or identity_of(made).makers or identity_of(made).is_shared or isinstance(made, GivenList):
            return made
        if node in self._lessons.run_time_lists and isinstance(made, list):
            made = RunTimeList(made, may_shrink=self._lessons.lists_shrink)
        elif node in self._lessons.run_time_lists and isinstance(made, RunTimeList) and made.count is not None:
            counted, made = made, RunTimeList()
            made.copy_from(counted)
        identity_of(made).makers.add(node)
        self._seen[id(made)] = self.state.fresh(made)
        return made

    def _expression(self, node: ast.expr) -> Any:
        match node:
            case ast.Attribute(value, name):
                owner = self.evaluate(value)
                if (isinstance(owner, Choice) or is_mixed(owner)) and attributes.is_method(name):
                    return Method(
                        lambda one, *given, **named: self.call(attributes.attribute(one, name), list(given), named),
                        owner,
                    )
                return self.distributed(attributes.attribute, owner, name)
            case ast.Subscript(value, key):
                return self.distributed(operators.get_item, self.evaluate(value), self.evaluate(key))
            case ast.NamedExpr(target, value):
                self.assign(target, made := self.evaluate(value))
                return made
            case ast.ListComp() | ast.GeneratorExp():
                return self.state.fresh(comprehensions.evaluated(node, may_grow=node in self._lessons.run_time_lists))
            case ast.Call(function, [ast.GeneratorExp() as generator, *others]) if self._is_users:
                callee = self.evaluate(function)
                if isinstance(callee, Function | Choice):
                    raise CompileError("a generator cannot be passed to a helper", "pass a list")
                if (callee in (any, all) and not others) or (callee is next and len(others) < 2):
                    return self._search(callee, generator, [self.evaluate(other) for other in others])
            case ast.JoinedStr(parts):
                return joined(map(self._text, parts))
            case ast.Dict(keys, values):
                given = [
                    (self.evaluate(k), self.evaluate(v)) if k else self.evaluate(v)
                    for k, v in zip(keys, values, strict=True)
                ]
                return self._dict(
                    [pair for each in given for pair in (each.items() if isinstance(each, dict) else [each])]
                )
        return super()._evaluate(node)

    def _search(self, function: Any, generator: ast.GeneratorExp, default: list[Any]) -> Any:
        def otherwise() -> Any:
            if function is next and not default:
                raise fail(StopIteration, "")
            return default[0] if default else function is all

        return comprehensions.searched(function.__name__, generator, otherwise)

    def _resolved(self, thing: Any) -> Any:
        """With the arrays and numbers that the translator's stand-ins are for."""
        if isinstance(thing, Captured) and thing.path not in self.given:
            self._lessons.captured[thing.path] = thing
            raise StartOverError
        if isinstance(thing, Placeholder | Captured):
            return self.given[thing.path]
        if isinstance(thing, list | tuple | dict) and id(thing) not in self._seen:
            return distribution.with_parts(thing, self._resolved)
        return self.usable(thing)

    def usable(self, thing: Any) -> Any:
        if thing is REFUSED:
            raise AlreadyRefusedError
        return super().usable(thing)

    def _look_up(self, name: str) -> Any:
        scope = self.state.frame.scope
        try:
            thing = scope[name]
        except KeyError:
            if not scope.hides(name) and not hasattr(builtins, name):
                raise CompileError(f"`{name}` is not defined") from None
            thing = UNBOUND if scope.hides(name) else getattr(builtins, name)
        problem = f"cannot access local variable '{name}' where it is not associated with a value"
        thing = narrowed(thing)
        if thing is UNBOUND:
            raise fail(UnboundLocalError, problem)
        if not isinstance(thing, Choice) or all(each is not UNBOUND for _, each in thing.cases):
            return thing
        check(negated(next(test for test, each in thing.cases if each is UNBOUND)), UnboundLocalError, problem)
        cases = [case for case in thing.cases if case[1] is not UNBOUND]
        return cases[0][1] if len(cases) == 1 else Choice(cases)

    def _text(self, part: Any) -> Any:
        if not isinstance(part, ast.FormattedValue):
            return part.value
        thing, spec = self.evaluate(part.value), self.evaluate(part.format_spec) if part.format_spec else ""
        if not isinstance(spec, str) or (part.conversion != -1 and not operators.is_constant(thing)):
            raise CompileError("an f-string takes a run-time value only as {x}, or with a constant format")
        thing = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(part.conversion, lambda same: same)(thing)
        return self.distributed(messages.field, thing, spec)

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Any:
        result = operators.compare(ops[0], left, right := self.evaluate(rights[0]))
        if len(ops) == 1:
            return result
        return self._control.choose(
            operators.truth(result), partial(self._compare, right, ops[1:], rights[1:]), lambda: result
        )

    def _dict(self, pairs: list[tuple[Any, Any]]) -> Any:
        return {iteration.as_key(key): value for key, value in pairs}

    def _comprehend(self, clauses: Sequence[ast.comprehension], element: Callable[[], Any]) -> list[Any]:
        return comprehensions.unrolled(clauses, element)

    # Lists and dicts

    def before_change(self, container: Any) -> None:
        identity = identity_of(container)
        if self._is_users and not identity.makers:
            raise CompileError(FROM_OUTSIDE)
        if identity.is_shared or not self.state.may_change(container):
            self.make_run_time(container)
        self.state.before_change(container)

    def make_run_time(self, container: Any) -> None:
        """Has it made as a list that can change anywhere, in its length too."""
        wish_for_constants(_LONGEST_UNROLLED_FOR_A_LIST)
        if isinstance(container, dict):
            raise NeedsConstantError("a dict cannot change in a run-time loop or branch, nor once a list holds it")
        if (makers := identity_of(container).makers) <= self._lessons.run_time_lists:
            raise CompileError(FROM_OUTSIDE)
        self._lessons.run_time_lists |= makers
        raise StartOverError

    # Calls

    def distributed(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Calls a function that cannot take a Choice. It is staged once for each case, in a branch."""
        return distribution.distributed(function, arguments, keywords)

    def choose(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        return self._control.choose(test, then, otherwise)

    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, Choice):
            return self.distributed(lambda one: self.call(one, arguments, dict(keywords)), callee)
        if isinstance(callee, Function):
            return super().call(callee, arguments, keywords)
        if isinstance(callee, Method):
            if isinstance(callee.function, Function) or public_name(callee.function):
                return self.call(callee.function, [callee.receiver, *arguments], keywords)
            if callee.mutates:  # It takes a Choice as it is.
                return call_builtin(callee.function, callee.receiver, *arguments, **keywords)
            if (out := keywords.pop("out", None)) is not None:
                return self.call_library("_into", out, self.call(callee, arguments, keywords))
            return self.distributed(call_builtin, callee.function, callee.receiver, *arguments, **keywords)
        if callee in library.INTRINSICS.values():
            return self.distributed(callee, *arguments, **keywords)
        return calls.call(callee, arguments, keywords)

    def call_library(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self.call(library.function(name), list(arguments), keywords)

    def call_tile(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Calls an op, or a function of the tile language."""
        with self._of_tiles.with_library():
            return function(*arguments, **keywords)

    def run_function(self, function: Function, arguments: dict[str, Any]) -> Any:
        depth, errors = self._builder.depth, self._errors
        if (
            any(other.node is function.node and outer < depth for other, outer in self._open)
            and not function.source.is_library
        ):
            raise NeedsConstantError(f"{function.name}() calls itself, and how often depends on run-time values")
        self._open.append((function, depth))
        try:
            returned = super().run_function(function, {name: self._resolved(x) for name, x in arguments.items()})
        finally:
            self._open.pop()
        if self._errors > errors:
            raise AlreadyRefusedError
        return returned

    def _returns(self, early: EarlyReturnError) -> Returns:
        return Returns()

    def _run_body(self, node: ast.FunctionDef | ast.Lambda) -> Any:
        if isinstance(node, ast.Lambda) or self.state.frame.returns:
            return super()._run_body(node)
        if (ending := self.run_block(node.body)) is JUMPED:
            raise UnreachableError
        return ending and ending.value


def _check_supported(node: ast.AST) -> None:
    if why := syntax.why_unsupported(node) or syntax.why_unsupported(getattr(node, "args", node)):
        raise CompileError(f"{why} is not supported")


def _cannot_fail(exception: ast.expr) -> bool:
    """Whether it can be made ahead of its condition."""
    parts = exception.args if isinstance(exception, ast.Call) else []
    return all(isinstance(part, ast.Constant) for part in parts)


def _give_name(thing: Any, name: str) -> None:
    if isinstance(thing, Number):
        give_name(thing.held, name)
    elif isinstance(thing, Array) and (storage := next(thing.storages)).path is None:
        for named in (storage.buffer, storage.known(thing.view)):
            give_name(named, name)
