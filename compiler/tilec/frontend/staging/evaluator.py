"""The staging evaluator. It runs a program's compile-time part, and what is left over is tile IR."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

from tilec import limits
from tilec.diagnostics import CompileError, Source, Span
from tilec.frontend import library
from tilec.frontend.objects import Function, Method, Namespace, Scope, Unavailable
from tilec.frontend.staging import effects, functions, masks, messages, operators
from tilec.frontend.staging.builtins import BUILTINS, MODULES, call_builtin, in_our_spelling
from tilec.frontend.staging.control import ControlFlow, Rules
from tilec.frontend.staging.imports import imported
from tilec.frontend.staging.operators import elements, python_errors_reported, truth
from tilec.frontend.staging.ranges import Ranges
from tilec.frontend.staging.returns import EarlyReturnError, Returns
from tilec.frontend.staging.state import Exit, Frame, State
from tilec.frontend.staging.updates import Updates, check_number, note_call, note_view
from tilec.frontend.staging.variables import give_name
from tilec.frontend.syntax.parser import parse
from tilec.frontend.syntax.tree import span_of
from tilec.ir.builder import Builder
from tilec.ir.tile import Value
from tilec.ops import tiles
from tilec.ops.checks import check
from tilec.ops.movement import slicing
from tilec.ops.operands import as_number, as_scalar, describe, is_run_time, is_tensor


class Evaluator:
    rules: Rules = operators

    def __init__(
        self,
        builder: Builder,
        frame: Frame,
        importer: Callable[[str], Namespace] | None = None,
        ranges: Ranges | None = None,
    ) -> None:
        self.state = State(builder, frame)
        self.returned_at: Span | None = None
        self._builder = builder
        self._control = ControlFlow(self, ranges)
        self._ranges, self._updates = ranges, Updates()
        self._importer = importer
        self._call_depth = 0
        self._assert_operands: list[tuple[ast.expr, Any, object]] | None = None  # each with the block it is in

    @contextmanager
    def _at(self, node: ast.AST) -> Iterator[None]:
        """What is emitted or goes wrong in here belongs to `node`, or in the library to the author's call."""
        outer, source = self._builder.span, self.state.frame.source
        self._builder.span = here = outer if source.is_library else span_of(node, source)
        try:
            self.state.spend()
            yield
        except CompileError as error:
            error.span = error.span or here
            raise
        except RecursionError:
            raise CompileError("calls and brackets nest too deeply", span=outer) from None
        finally:
            self._builder.span = outer

    # Statements

    def run_block(self, body: Sequence[ast.stmt]) -> Exit | None:
        for statement in body:
            with self._at(statement):
                if ending := self._run(statement):
                    return ending
        return None

    def _run(self, node: ast.stmt) -> Exit | None:
        match node:
            case ast.Expr(value):
                with effects.required(self.state) as results:
                    results.append(self.evaluate(value))
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(target, self.evaluate(value))
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                return self._control.run_if(node)
            case ast.For():
                return self._control.run_for(node)
            case ast.While():
                return self._control.run_while(node)
            case ast.Break() | ast.Continue():
                return self._control.run_jump("break" if isinstance(node, ast.Break) else "continue")
            case ast.Return(value):
                if self.state.frame.is_module:
                    raise CompileError("`return` is outside a function")
                ending = self._control.run_return(self.evaluate(value) if value else None)
                self.returned_at = self._builder.span
                return ending
            case ast.Assert():
                self._assert(node)
            case ast.FunctionDef(name):
                function: Any = functions.define(node, self.state.frame, self.evaluate)
                for decorator in reversed(node.decorator_list):
                    function = self.call(self.evaluate(decorator), [function], {})
                self.state.frame.scope.names[name] = function
            case ast.Import() | ast.ImportFrom():
                self.state.frame.scope.names.update(imported(node, self._importer))
        return None

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                give_name(value, name)
                self.state.frame.scope.names[name] = value
            case ast.Subscript(container, key):
                self._set_item(self.evaluate(container), self.evaluate(key), value)
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, self._unpacked(targets, value), strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _unpacked(self, targets: list[ast.expr], value: Any) -> list[Any]:
        items = self.state.fresh(self.rules.elements(value))
        stars = [k for k, part in enumerate(targets) if isinstance(part, ast.Starred)]
        if len(stars) == 1 and len(items) >= len(targets) - 1:
            rest = slice(stars[0], stars[0] + len(items) - len(targets) + 1)
            items[rest] = [self.state.fresh(items[rest])]
        elif stars or len(items) != len(targets):
            raise CompileError(f"cannot unpack {len(items)} values into {len(targets)} names")
        return list(items)

    def _set_item(self, container: Any, key: Any, value: Any) -> None:
        if not isinstance(container, list | dict):
            self._write(container, key, value)
            return
        self.state.before_change(container)
        with python_errors_reported():
            container[operators.checked_key(key)] = elements(value) if isinstance(key, slice) else value
        operators.bounded(container)

    def _write(self, tensor: Any, key: Any, value: Any, operation: Callable[[Any, Any], Any] | None = None) -> None:
        with self.with_library():
            (masks.set_item if masks.has_mask(key) else slicing.set_item)(tensor, key, value, operation)

    def _update(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            container, key = self.evaluate(node.target.value), self.evaluate(node.target.slice)
            if is_tensor(container):
                self._write(container, key, self.evaluate(node.value), self._in_place(node.op))
            else:
                old = operators.subscript(container, key)
                if (new := self._updated(old, node)) is not old:
                    self._set_item(container, key, new)
        else:
            old = self.evaluate(node.target)
            if isinstance(node.target, ast.Name):
                check_number(old, node.target.id, self.state.frame.names_read)
            self.assign(node.target, self._updated(old, node))

    def _updated(self, old: Any, node: ast.AugAssign) -> Any:
        operand = self.evaluate(node.value)
        if is_tensor(old):
            new = tiles.update(old, self._in_place(node.op), operand)
            if isinstance(old, Value) and isinstance(new, Value):
                self._updates.note(old, new)
            return new
        if isinstance(old, list) and isinstance(node.op, ast.Add):
            self.call(operators.attribute(old, "extend"), [operand], {})
            return old
        return self.state.fresh(operators.binary(node.op, old, operand))

    @staticmethod
    def _in_place(op: ast.operator) -> Callable[[Any, Any], Any]:
        if isinstance(op, ast.MatMult):
            raise CompileError("`@=` cannot update in place", "write a = a @ b")
        return partial(operators.binary, op)

    def _assert(self, node: ast.Assert) -> None:
        self.state.effects += 1
        outer, self._assert_operands = self._assert_operands, []
        try:
            test, operands = truth(self.evaluate(node.test)), self._assert_operands
        finally:
            self._assert_operands = outer
        if test is True:
            return
        text = messages.field(self.evaluate(node.msg)) if node.msg else "assertion failed"
        shown = {ast.unparse(operand): value for operand, value, block in operands if block is self._builder.block}
        if shown and isinstance(text, str):
            values = (messages.joined([f"{name} = ", messages.field(value)]) for name, value in shown.items())
            text = messages.joined([text, " (", messages.joined(values, ", "), ")"])
        if test is False and self._builder.depth == 0 and isinstance(text, str):
            raise CompileError(text)
        message = messages.without_tensors(messages.as_message(text))
        check(as_scalar(test, "the test"), message.template, *message.values)

    # Expressions

    def evaluate(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        with self._at(node):
            return self._evaluate(node)

    def _evaluate(self, node: ast.expr) -> Any:
        fresh = self.state.fresh
        match node:
            case ast.Name(name):
                return self._look_up(name)
            case ast.BinOp():
                return self._chain(node)
            case ast.UnaryOp(op, operand):
                return self.rules.unary(op, self.evaluate(operand))
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.Or), operands)
            case ast.Compare(left, ops, rights):
                return self._compare(self._shown_operand(left), ops, rights)
            case ast.IfExp(test, then, otherwise):
                sides = partial(self.evaluate, then), partial(self.evaluate, otherwise)
                return self._control.choose(self.rules.truth(self.evaluate(test)), *sides)
            case ast.Call():
                return self._call(node)
            case ast.Attribute(value, name):
                owner = self.evaluate(value)
                member = operators.attribute(owner, name)
                return note_view(member, owner) if name in ("T", "mT", "mH", "real", "imag") else member
            case ast.Subscript(value, key):
                item = self._subscript(value, key)
                return fresh(item) if isinstance(key, ast.Slice) else item
            case ast.Slice(start, stop, step):
                return slice(*(part and self.evaluate(part) for part in (start, stop, step)))
            case ast.Tuple(items):
                return tuple(self._items(items))
            case ast.List(items):
                return self._items(items)
            case ast.Dict(keys, values):
                return self._dict(
                    [(self.evaluate(k), self.evaluate(v)) for k, v in zip(keys, values, strict=True) if k]
                )
            case ast.ListComp(element, clauses) | ast.GeneratorExp(element, clauses):
                return fresh(self._comprehend(clauses, partial(self.evaluate, element)))
            case ast.DictComp(key, value, clauses):
                return self._dict(self._comprehend(clauses, lambda: (self.evaluate(key), self.evaluate(value))))
            case ast.Lambda():
                return functions.define(node, self.state.frame, self.evaluate)
            case ast.JoinedStr(parts):
                return fresh(messages.joined(map(self._text, parts)))
        raise CompileError("`*` unpacks only inside a list, a tuple or a call")

    def _subscript(self, node: ast.expr, key_node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute) and node.attr == "shape":
            if is_tensor(owner := self.evaluate(node.value)):
                return operators.shape_of(owner, self.evaluate(key_node))
            container = operators.attribute(owner, node.attr)
        else:
            container = self.evaluate(node)
        key = self.evaluate(key_node)
        if not is_tensor(container):
            return operators.subscript(container, key)
        if masks.has_mask(key):
            with self.with_library():
                return slicing.get_item(container, masks.as_positions(container, key))
        parts = key if isinstance(key, tuple) else (key,)
        written = zip(key_node.elts if isinstance(key_node, ast.Tuple) else [key_node], parts, strict=False)
        literals = [part for each, part in written if isinstance(getattr(each, "lower", None), ast.Constant)]
        item = slicing.get_item(container, key, literals)
        return item if any(is_tensor(part) and part.rank for part in parts) else note_view(item, container)

    def _text(self, part: Any) -> Any:
        if isinstance(part, ast.FormattedValue):
            return messages.field(self.evaluate(part.value), getattr(part.format_spec, "value", ""))
        return part.value

    def _look_up(self, name: str) -> Any:
        try:
            return self.usable(self.state.frame.scope[name])
        except KeyError:
            if name in BUILTINS or name in MODULES:
                return BUILTINS.get(name) or MODULES[name]
            if self.state.frame.scope.hides(name):
                rule = f"the function binds `{name}`, so as in Python no `{name}` from outside is seen; bind it first"
                raise CompileError(f"`{name}` is used before it is bound", rule) from None
            hint = operators.suggestion(name, [*self.state.frame.scope, *BUILTINS])
            raise CompileError(f"`{name}` is not defined", hint or "bind it, or import it, first") from None

    def usable(self, thing: Any) -> Any:
        if isinstance(thing, Unavailable):
            for a, b in thing.unless_equal:  # staging starts over once it has learnt these
                self._builder.require(b, "==", a, thing.reason, thing.hint)
            error = CompileError(thing.reason, thing.hint)
            if self._ranges:
                self._ranges.note_use(thing, error)
            raise error
        return thing

    def _chain(self, node: ast.BinOp) -> Any:
        """a + b + c leans left, and may be thousands of terms long."""
        links = [node]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        result = self.evaluate(links[-1].left)
        for link in reversed(links):
            with self._at(link):
                result = self.state.fresh(self.rules.binary(link.op, result, self.evaluate(link.right)))
        return result

    def _short_circuit(self, stops_on: bool, operands: Sequence[ast.expr]) -> Any:
        for k, operand in enumerate(operands[:-1]):
            value = self.evaluate(operand)
            if is_run_time(test := self.rules.truth(value)):
                sides = [partial(lambda kept: kept, value), partial(self._short_circuit, stops_on, operands[k + 1 :])]
                return self._control.choose(test, *(sides if stops_on else reversed(sides)))
            if test == stops_on:
                return value
        return self.evaluate(operands[-1])

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Any:
        right = self._shown_operand(rights[0])
        self.state.spend(sum(len(side) // 4 for side in (left, right) if isinstance(side, list | tuple | dict | str)))
        result = self.rules.compare(ops[0], left, right)
        if len(ops) == 1:
            return result
        rest = partial(self._compare, right, ops[1:], rights[1:])
        return self._control.choose(self.rules.truth(result), rest, lambda: False)

    def _shown_operand(self, node: ast.expr) -> Any:
        """Evaluates an operand whose value a failed `assert` should show."""
        operands, block = self._assert_operands, self._builder.block
        self._assert_operands = None
        try:
            value = self.evaluate(node)
        finally:
            self._assert_operands = operands
        if operands is not None and is_run_time(value) and not is_tensor(value):
            operands.append((node, value, block))
        return value

    def _items(self, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any] | None = None) -> Any:
        items: list[Any] = []
        for node in nodes:
            items += (
                self.rules.elements(self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [(evaluate or self.evaluate)(node)]
            )
            operators.check_length(len(items))
        return self.state.fresh(items)

    def _dict(self, pairs: list[tuple[Any, Any]]) -> Any:
        with python_errors_reported():
            return self.state.fresh({operators.constant(key, "a key"): value for key, value in pairs})

    def _comprehend(self, clauses: Sequence[ast.comprehension], element: Callable[[], Any]) -> list[Any]:
        if not clauses:
            return [element()]
        items = elements(self.evaluate(clauses[0].iter))
        frame, outer = self.state.frame, self.state.frame.scope
        frame.scope = Scope(outer)
        try:
            results = []
            for position, item in enumerate(items):
                self.state.spend()
                self.assign(clauses[0].target, item)
                with self.state.within(position):
                    if all(operators.constant(truth(self.evaluate(test)), "a filter") for test in clauses[0].ifs):
                        results += self._comprehend(clauses[1:], element)
            return results
        finally:
            frame.scope = outer

    # Calls

    def _call(self, node: ast.Call) -> Any:
        callee, arguments = self.evaluate(node.func), self._items(node.args, self._shown_operand)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            given = {keyword.arg: value} if keyword.arg else value
            if not isinstance(given, dict) or not all(isinstance(key, str) and key not in keywords for key in given):
                raise CompileError("each keyword argument must be a name, given once")
            keywords |= given
        operands, self._assert_operands = self._assert_operands, None
        try:
            with self.state.within(node):
                return self.call(callee, arguments, keywords)
        finally:
            self._assert_operands = operands

    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, Function):
            site = self._builder.span
            bound = functions.bind(callee, arguments, keywords)
            try:
                return self.run_function(callee, bound)
            except CompileError as error:
                error.callers += [site] if error.span and error.span != site else []
                raise
        if isinstance(callee, Method):
            if callee.mutates:
                self.state.before_change(callee.receiver, only_grows=True)
                self.state.spend(sum(len(a) // 4 for a in arguments if isinstance(a, list | tuple | str)))
            with python_errors_reported() if isinstance(callee.receiver, dict) else nullcontext():
                result = self._call_builtin(callee.function, [callee.receiver, *arguments], keywords)
            operators.bounded(callee.receiver)
            return result
        if not (
            inspect.isfunction(callee)
            or inspect.isclass(callee)
            or isinstance(callee, library.LibraryFunction | partial)
        ):
            raise CompileError(f"{describe(callee)} cannot be called")
        self.state.spend(sum(len(a[: limits.STEPS * 4]) // 4 for a in arguments if isinstance(a, list | tuple | range)))
        result = self._call_builtin(callee, arguments, keywords)
        return self.state.fresh(result) if callee is BUILTINS["list"] else result

    def _call_builtin(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        with self.with_library():
            result = call_builtin(callee, *arguments, **in_our_spelling(callee, keywords))
        return note_call(callee, [*arguments, *keywords.values()], result)

    @contextmanager
    def with_library(self) -> Iterator[None]:
        """Lets what runs in here call the standard library."""
        token = library.inliner.set(self._inline)
        try:
            yield
        finally:
            library.inliner.reset(token)

    def _inline(self, written: library.LibraryFunction, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        function = definition_of(written)
        return self.run_function(function, functions.bind(function, arguments, keywords))

    def run_kernel(self, function: Function, arguments: dict[str, Any]) -> Any:
        returned = self.run_function(function, arguments)
        self._updates.check(tuple(self._builder.block), returned)
        return returned

    def run_function(self, function: Function, arguments: dict[str, Any]) -> Any:
        if self._call_depth >= limits.CALL_DEPTH:
            message = f"calls nest deeper than the limit of {limits.CALL_DEPTH}"
            raise CompileError(message, "calls are inlined, so recursion must end on constants")
        if function.backward and self._builder.differentiating:
            message = f"{function.name}() has a backward of its own, so its gradient cannot be part of another"
            raise CompileError(message, "call it from Python, or say what the gradient should be with detach()")
        caller, roll_back = self.state.frame, self.state.checkpoint()
        early: EarlyReturnError | None = None
        self._call_depth += 1
        try:
            while True:
                scope = Scope(function.scope, own=functions.local_names(function.node))
                self.state.frame = frame = Frame(function.source, scope, self._builder.depth, caller=caller)
                frame.names_read = functions.names_read(function.node)
                frame.returns = self._returns(early) if early else None
                scope.names.update(arguments)
                try:
                    return self._run_body(function.node)
                except EarlyReturnError as error:
                    roll_back()
                    early = error
        finally:
            self._call_depth -= 1
            self.state.frame = caller

    def _returns(self, early: EarlyReturnError) -> Returns:
        return Returns(early.aval)

    def _run_body(self, node: ast.FunctionDef | ast.Lambda) -> Any:
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body)
        if returns := self.state.frame.returns:
            return returns.around(lambda: self.run_block(node.body) or self._control.run_return(None))
        ending = self.run_block(node.body)
        return ending.value if ending else None


def definition_of(written: library.LibraryFunction) -> Function:
    function: Function = _library_scope(written.source)[written.name]
    return function


@cache
def _library_scope(source: Source) -> Scope:
    builder, scope = Builder(Span(source, 1, 0, 1), int), Scope()
    scope.names |= library.LIBRARY_INTRINSICS | {"shown": lambda number, spec: messages.field(as_number(number), spec)}
    scope.names |= {name: helper for name, helper in library.LIBRARY_FUNCTIONS.items() if name.startswith("_")}
    with builder.active():
        Evaluator(builder, Frame(source, scope, 0, is_module=True)).run_block(parse(source).body)
    return scope
