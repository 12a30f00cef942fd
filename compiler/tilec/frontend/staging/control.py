"""Stages loops and branches. Those on constants run while compiling, and the others become control flow in the IR."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tilec.diagnostics import CompileError
from tilec.frontend.loops import loop
from tilec.frontend.objects import LoopRange, Unavailable
from tilec.frontend.staging.functions import names_in
from tilec.frontend.staging.iteration import as_loop_range
from tilec.frontend.staging.operators import elements
from tilec.frontend.staging.ranges import Ranges
from tilec.frontend.staging.returns import EarlyReturnError
from tilec.frontend.staging.state import Exit, OpenLoop, State
from tilec.frontend.staging.swaps import Binding, NotSwappedError, Swaps
from tilec.frontend.staging.trip_counts import iterations
from tilec.frontend.staging.variables import (
    UNBOUND,
    AbstractScalar,
    AbstractValue,
    Variable,
    abstract_value,
    as_wide_as,
    merged_aval,
    out_of_scope,
    widened_aval,
)
from tilec.ir import tile
from tilec.ir.dtypes import BOOL
from tilec.ir.index import Index, index
from tilec.ir.memory import Buffer
from tilec.ops.operands import ReboundError, ZeroDimBuffer, is_run_time, is_tensor

Body = Callable[[], Exit | None]
FallThrough = tuple[list[tile.Statement], dict[str, Any]]  # a side of a branch that runs to its end, and its names
JUMPED = Exit("jump")


class Rules(Protocol):
    """What operators mean: the tile language's, which follow PyTorch, or NumPy's."""

    def binary(self, op: ast.operator, a: Any, b: Any) -> Any: ...
    def unary(self, op: ast.unaryop, a: Any) -> Any: ...
    def compare(self, op: ast.cmpop, a: Any, b: Any) -> Any: ...
    def truth(self, thing: Any) -> Any: ...
    def elements(self, thing: Any) -> list[Any]: ...


class Evaluating(Protocol):
    """What runs the tests and bodies of loops and branches."""

    rules: Rules
    state: State

    def evaluate(self, node: ast.expr) -> Any: ...
    def run_block(self, body: Sequence[ast.stmt]) -> Exit | None: ...
    def assign(self, target: ast.expr, value: Any) -> None: ...
    def usable(self, thing: Any) -> Any: ...


@dataclass
class _NeedsRunTimeError(Exception):
    """An unrolled loop turned out to end on a run-time condition."""

    loop: OpenLoop


@dataclass
class _WidenedError(Exception):
    """A loop's body gave a carried name a value that its variable cannot hold."""

    loop: OpenLoop
    avals: dict[str, AbstractValue | Unavailable]


class ControlFlow:
    def __init__(self, evaluator: Evaluating, ranges: Ranges | None) -> None:
        """Without `ranges`, every constant range is unrolled."""
        self._evaluator, self._ranges = evaluator, ranges
        self._state = evaluator.state
        self._builder = evaluator.state.builder
        # What failed attempts have shown of each loop. Without it, each loop around one would double the attempts.
        self._needs_run_time: set[Hashable] = set()
        self._swapped: dict[Hashable, set[str]] = {}
        self._widened_to: dict[Hashable, dict[str, AbstractValue | Unavailable]] = {}

    @property
    def _names(self) -> dict[str, Any]:
        return self._state.frame.scope.names

    def _bound(self, name: str) -> Any:
        try:
            return self._state.frame.scope[name]
        except KeyError:
            return UNBOUND

    def _test(self, node: ast.expr) -> Any:
        return self._evaluator.rules.truth(self._evaluator.evaluate(node))

    def run_if(self, node: ast.If) -> Exit | None:
        test = self._test(node.test)
        if not is_run_time(test):
            return self._evaluator.run_block(node.body if test else node.orelse)
        return self._branch(
            test, lambda: self._evaluator.run_block(node.body), lambda: self._evaluator.run_block(node.orelse)
        )

    def choose(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """`then() if test else otherwise()`. Only the chosen side runs, so the test can guard a subscript."""
        if not is_run_time(test):
            return then() if test else otherwise()
        name = "the choice"  # not an identifier, so it hides nothing

        def bind(value: Any) -> None:  # looks the names up late, as a choice within this one replaces them
            self._names[name] = value

        self._branch(test, lambda: bind(then()), lambda: bind(otherwise()))
        return self._evaluator.usable(self._names.pop(name))

    def _branch(self, test: tile.Value, *bodies: Body) -> Exit | None:
        span, before = self._builder.span, dict(self._names)
        blocks: list[list[tile.Statement]] = [[], []]
        fall_throughs: list[FallThrough] = []
        for body, block in zip(bodies, blocks, strict=True):
            self._state.frame.scope.names = dict(before)
            with self._builder.inside(block):
                if body() is None:
                    fall_throughs.append((block, self._names))
        self._state.frame.scope.names = dict(before)
        self._builder.span = span
        if len(fall_throughs) == 1:  # the other side jumps away, so this one is simply what follows
            ((onward, names),) = fall_throughs
            then, otherwise = (() if block is onward else tuple(block) for block in blocks)
            self._builder.block += [tile.If(test, then, otherwise, span), *onward]
            self._names.update(names)
            return None
        merged = self._merge(fall_throughs)
        self._builder.emit(tile.If(test, tuple(blocks[0]), tuple(blocks[1]), span))
        self._names.update({variable.name: variable.load() for variable in merged})
        return None if fall_throughs else JUMPED

    def _merge(self, fall_throughs: list[FallThrough]) -> list[Variable]:
        """Makes both sides of a branch store what they rebound, and returns the variables."""
        inner_symbols = {
            s.symbol for block, _ in fall_throughs for s in tile.walk(tuple(block)) if isinstance(s, tile.Let)
        }
        merged = []
        for name in dict.fromkeys(name for _, names in fall_throughs for name in names):
            values = [names[name] if name in names else self._bound(name) for _, names in fall_throughs]
            if all(_same(value, self._names.get(name, UNBOUND)) for value in values):
                continue
            if _same(*values) and _is_plain_constant(values[0]):
                self._names[name] = values[0]
            elif isinstance(aval := merged_aval(name, values), Unavailable):
                self._names[name] = aval
            else:
                variable = self._variable_for(name, out_of_scope(aval, inner_symbols.__contains__))
                merged.append(variable)
                for (block, _), value in zip(fall_throughs, values, strict=True):
                    with self._builder.inside(block):
                        variable.store(value)
        return merged

    def _variable_for(self, name: str, aval: AbstractValue) -> Variable:
        """Sharing the enclosing loop's variable saves a copy, and keeps a guarded `+=` an accumulation."""
        outer = self._state.frame.loop_variables.get(name)
        return (outer and outer.reused_for(aval)) or Variable(name, aval)

    def run_jump(self, kind: str) -> Exit:
        if not self._state.frame.loops:
            raise CompileError(f"`{kind}` is outside a loop")
        innermost = self._state.frame.loops[-1]
        if innermost.carry is None:
            if self._builder.depth > innermost.depth:
                raise _NeedsRunTimeError(innermost)
            return Exit(kind)
        innermost.carry()
        innermost.has_break |= kind == "break"
        self._builder.emit(tile.Jump("break" if kind == "break" else "continue", self._builder.span))
        return JUMPED

    def run_return(self, value: Any) -> Exit:
        frame = self._state.frame
        if frame.returns is None:
            if self._builder.depth > frame.depth:
                raise EarlyReturnError
            return Exit("return", value)
        for opened in frame.loops:  # Unrolled, a `while` would not know when to end.
            if isinstance(opened.node, ast.While) and opened.carry is None and self._builder.depth > opened.depth:
                raise _NeedsRunTimeError(opened)
        frame.returns.emit(value)
        return JUMPED

    @contextlib.contextmanager
    def _open(self, opened: OpenLoop) -> Iterator[None]:
        self._state.frame.loops.append(opened)
        try:
            yield
        finally:
            self._state.frame.loops.pop()

    def _unroll(self, node: ast.For | ast.While, next_iteration: Callable[[], Any]) -> Exit | bool | None:
        """Runs a loop while compiling, and returns the exit that cut it short, if one did.

        If it cannot be run now, this takes everything back and returns False.
        """
        if (place := (self._state.place, node)) in self._needs_run_time:
            return False
        roll_back, opened = self._state.checkpoint(), OpenLoop(node, self._builder.depth)
        try:
            with self._open(opened):
                for iteration in itertools.count():
                    with self._state.within(iteration):
                        if is_run_time(going_on := next_iteration()):
                            break
                        if not going_on:
                            return None
                        ending = self._evaluator.run_block(node.body)
                    if ending and ending.kind != "continue":
                        return ending
        except _NeedsRunTimeError as need:
            if need.loop is not opened:
                raise
        roll_back()
        self._needs_run_time.add(place)
        return False

    def run_for(self, node: ast.For) -> Exit | None:
        iterable = self._evaluator.evaluate(node.iter)
        if isinstance(iterable, LoopRange) or is_tensor(iterable):
            self._stage_for(node, as_loop_range(iterable))
            return None
        if not isinstance(iterable, range):
            ending = self._unroll_for(node, elements(iterable))
            if ending is False:
                raise CompileError("a loop over a list cannot `break` or `continue` at run time", "use loop(...)")
        else:
            peeled = self._ranges.peeled(node, iterable) if self._ranges else None
            ending = self._unroll_for(node, iterable[:peeled])
            if ending is False:
                self._stage_for(node, _as_loop(iterable))
            elif self._ranges and peeled is not None and ending is None:
                self._keep_as_loop(self._ranges, node, iterable[peeled:])
        return ending if isinstance(ending, Exit) and ending.kind != "break" else None

    def _unroll_for(self, node: ast.For, items: Iterable[Any]) -> Exit | bool | None:
        remaining = iter(items)

        def next_item() -> bool:
            item = next(remaining, UNBOUND)
            if item is not UNBOUND:
                self._evaluator.assign(node.target, item)
            return item is not UNBOUND

        return self._unroll(node, next_item)

    def _keep_as_loop(self, ranges: Ranges, node: ast.For, items: range) -> None:
        block, start, required = self._builder.block, len(self._builder.block), len(self._builder.requirements)
        with ranges.staging(node):
            opened = self._stage_for(node, _as_loop(items))
        if not any(isinstance(each, ast.Break) for each in ast.walk(node)):
            self._evaluator.assign(node.target, items[-1])
        ranges.accept(node, opened, tuple(block[start:]), self._names, len(self._builder.requirements) > required)

    def _stage_for(self, node: ast.For, bounds: LoopRange) -> OpenLoop:
        if not (bounds.item or isinstance(node.target, ast.Name)):
            raise CompileError("a run-time loop has one index, which cannot be unpacked")
        name, span = "index" if bounds.item else getattr(node.target, "id", ""), self._builder.span
        variable, start, stop, step, position = iterations(name, bounds)

        def body() -> Exit | None:
            place = position if position.symbols else position.constant
            self._evaluator.assign(node.target, bounds.item(place) if bounds.item else place)
            return self._evaluator.run_block(node.body)

        self._builder.loop_ends[position] = (index(variable), start, stop, step)
        if bounds.spelling != "constant range":
            self._builder.tile_indices[variable] = bounds.spelling == "loop"
        opened = self._stage_loop(
            node, body, lambda block: tile.Loop(variable, start, stop, step, block, span, bounds.assumed_parallel)
        )
        for each in names_in(node.target, ast.Store):
            what = "item" if bounds.item else "index"
            self._names[each] = Unavailable(
                f"`{each}` is the {what} of a run-time loop, and ends with it", "carry it in another name"
            )
        return opened

    def run_while(self, node: ast.While) -> Exit | None:
        ending = self._unroll(node, lambda: self._test(node.test))
        if not isinstance(ending, bool):
            return ending if ending and ending.kind != "break" else None
        span = self._builder.span

        def body() -> Exit | None:
            test = self._test(node.test)
            if is_run_time(test):
                self._branch(test, lambda: None, lambda: self.run_jump("break"))
            return self._evaluator.run_block(node.body) if is_run_time(test) or test else self.run_jump("break")

        opened, returns = (
            self._stage_loop(node, body, lambda block: tile.Forever(block, span)),
            self._state.frame.returns,
        )
        if returns and returns.count and not opened.has_break:  # Only a `return` ends it.
            self._builder.emit(tile.Jump("break", span))
            return JUMPED
        return None

    def _stage_loop(
        self, node: ast.For | ast.While, body: Body, close: Callable[[tile.Block], tile.Statement]
    ) -> OpenLoop:
        """A name that the loop rebinds holds a copy, unless the loop writes to it. Then it must be only swapped."""
        place, roll_back = (self._state.place, node), self._state.checkpoint()
        if place not in self._swapped:
            try:
                return self._stage_carrying(node, body, close, set())
            except ReboundError:
                roll_back()
                self._swapped[place] = {name for name in self._rebound(node) if isinstance(self._bound(name), Buffer)}
        try:
            return self._stage_carrying(node, body, close, self._swapped[place])
        except ReboundError:  # a loop further out may be the one that swaps, and then this one starts afresh
            del self._swapped[place]
            raise

    def _stage_carrying(
        self, node: ast.For | ast.While, body: Body, close: Callable[[tile.Block], tile.Statement], swapped: set[str]
    ) -> OpenLoop:
        """Stages the body, and again whenever a carried name must be widened, until a fixed point."""
        own = set(names_in(node.target, ast.Store)) if isinstance(node, ast.For) else set()
        initial = {name: self._bound(name) for name in self._rebound(node) if name not in own}
        first = {
            name: abstract_value(v)
            for name, v in initial.items()
            if v is not UNBOUND and not isinstance(v, Unavailable)
        }
        needed = self._widened_to.setdefault((self._state.place, node), {})
        for name in needed.keys() & first.keys():
            if not isinstance(earlier := needed[name], Unavailable):
                needed[name] = as_wide_as(first[name], earlier)
        roll_back, loop_variables = self._state.checkpoint(), self._state.frame.loop_variables
        while True:
            opened = OpenLoop(node, self._builder.depth)
            binding = {name: v for name, v in initial.items() if name in swapped and isinstance(v, Buffer)}
            avals = {name: needed.get(name, aval) for name, aval in first.items() if name not in binding}
            reached = self._state.named_tensors()
            outside = set(self._builder.parameters).union(*map(self._builder.provenance.aliases_of, reached))
            opened.swaps = Swaps(binding, outside) if binding else None
            try:
                self._names.update({name: aval for name, aval in avals.items() if isinstance(aval, Unavailable)})
                variables = {
                    name: self._variable_for(name, f) for name, f in avals.items() if not isinstance(f, Unavailable)
                }
                for name, variable in variables.items():
                    variable.store(initial[name])
                    opened.initial.append(initial[name])
                self._state.frame.loop_variables = {
                    n: outer for n, outer in loop_variables.items() if n not in binding
                } | variables
                with self._state.within(0):
                    self._stage_body(opened, variables, outside, body, close)
                self._names.update(opened.swaps.afterwards(reached) if opened.swaps else {})
                return opened
            except NotSwappedError as strayed:
                if strayed.swaps is not opened.swaps:
                    raise
                roll_back()
                swapped.difference_update(strayed.names)
            except _WidenedError as outgrown:
                if outgrown.loop is not opened:
                    raise
                roll_back()
                needed |= outgrown.avals
            finally:
                self._state.frame.loop_variables = loop_variables

    def _stage_body(
        self,
        opened: OpenLoop,
        variables: dict[str, Variable],
        outside: set[tile.Value | Buffer],
        body: Body,
        close: Callable[[tile.Block], tile.Statement],
    ) -> None:
        span, before = self._builder.span, dict(self._names)
        opened.varies_in_extent = any(variable.varies_in_extent for variable in variables.values())
        first = Variable("first", AbstractScalar(BOOL)) if opened.varies_in_extent else None

        def loaded() -> dict[str, Any]:
            return {name: variable.load() for name, variable in variables.items()}

        def carry() -> None:
            if opened.swaps:
                opened.swaps.carry(self._names)
            needed = {name: widened_aval(variable, self._names[name], outside) for name, variable in variables.items()}
            if any(needed[name] != variable.aval for name, variable in variables.items()):
                raise _WidenedError(opened, needed)
            if first:
                for name, variable in variables.items():
                    variable.check_extents_kept(self._names[name], first.load())
                first.store(False)
            for name, variable in variables.items():
                variable.store(self._names[name])
                opened.carried.append(self._names[name])

        if first:
            first.store(True)
        opened.carry = carry

        def iteration(binding: Binding) -> None:
            self._state.frame.scope.names = before | loaded() | binding
            if body() is None:
                self._builder.span = span
                carry()

        block: list[tile.Statement] = []
        returns = self._state.frame.returns
        returned = returns.count if returns else 0
        with self._builder.inside(block), self._open(opened):
            opened.swaps.each(iteration) if opened.swaps else iteration({})
        self._builder.span = span
        self._builder.emit(close(tuple(block)))
        if returns and returns.count > returned:
            returns.leave_if_returned()
        for name in self._names.keys() - before.keys():
            before[name] = Unavailable(
                f"`{name}` is first bound in a run-time loop, and ends with it", "bind it before the loop"
            )
        self._state.frame.scope.names = before | loaded()

    def _rebound(self, node: ast.For | ast.While) -> list[str]:
        """The names that a loop's body may rebind, leaving out branches that constants rule out."""
        possible = set(self._targets([node], lambda test: None))

        def decide(test: ast.expr) -> bool | None:
            parts = list(ast.walk(test))
            if any(isinstance(p, ast.Call) or (isinstance(p, ast.Name) and p.id in possible) for p in parts):
                return None
            roll_back = self._state.checkpoint()
            try:
                outcome = self._test(test)
            except CompileError:  # the body proper reports it, if it gets there
                outcome = None
            roll_back()
            return outcome if isinstance(outcome, bool) else None

        return list(dict.fromkeys(self._targets(node.body, decide)))

    def _targets(self, body: Sequence[ast.stmt], decide: Callable[[ast.expr], bool | None]) -> Iterator[str]:
        for statement in body:
            match statement:
                case ast.If(test, then, otherwise):
                    outcome = decide(test)
                    yield from self._targets(
                        then + otherwise if outcome is None else then if outcome else otherwise, decide
                    )
                case ast.For(target, _, inner):
                    yield from names_in(target, ast.Store)
                    yield from self._targets(inner, decide)
                case ast.While(_, inner):
                    yield from self._targets(inner, decide)
                case ast.Assign(targets):
                    yield from (name for target in targets for name in names_in(target, ast.Store))
                case ast.AnnAssign(target):
                    yield from names_in(target, ast.Store)
                case ast.AugAssign(ast.Name(name)) if not isinstance(self._bound(name), Buffer | ZeroDimBuffer):
                    yield name
                case ast.FunctionDef(name):
                    yield name


def _as_loop(items: range) -> LoopRange:
    bounds: LoopRange = loop(items.start, items.stop, items.step)
    return replace(bounds, spelling="constant range")


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | str | Index) and a == b)


def _is_plain_constant(thing: Any) -> bool:
    return thing is None or isinstance(thing, int | float | str)
