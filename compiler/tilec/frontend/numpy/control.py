"""Stages loops, branches and returns by Python's rules: a name may be rebound to anything, and arrays stay aliased."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from tilec.frontend.numpy import iteration, sizes
from tilec.frontend.numpy.errors import NeedsConstantError, UnreachableError, both
from tilec.frontend.numpy.iteration import LONGEST_UNROLLED
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.numbers import integer, is_number
from tilec.frontend.numpy.regions import Group, Region, Transfer
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.variables import Variable
from tilec.frontend.objects import LoopRange
from tilec.frontend.staging import control, returns
from tilec.frontend.staging.control import JUMPED, Body, Evaluating, FallThrough
from tilec.frontend.staging.functions import names_in
from tilec.frontend.staging.state import Exit, OpenLoop
from tilec.frontend.staging.trip_counts import iterations
from tilec.frontend.staging.variables import UNBOUND
from tilec.ir import tile
from tilec.ir.index import index
from tilec.ops import elementwise as ew
from tilec.ops.overflow import overflow_safe

_SHORT_LOOP, _LONG_LIST = 8, 32
_MOST_STATES = 6
_State = tuple[int | None, ...]


class _NotScalarError(Exception):
    """A short loop has more than numbers in it, so unrolling would only lengthen the build."""


class _NotNumberError(Exception):
    """A name that shares its variable with an outer loop has been given something other than a number."""


def _store_all(variables: Iterable[Variable], things: Iterable[Any], *, is_first: bool) -> None:
    transfer = Transfer()
    for variable, thing in zip(variables, things, strict=True):
        variable.store(thing, transfer, is_first=is_first)
    transfer.emit()


class Returns(returns.Returns):
    def __init__(self) -> None:
        super().__init__(None)
        self._variable = Variable("result", Region("function"))

    def around(self, body: Callable[[], object]) -> Any:
        super().around(body)
        if (result := self._variable.load()) is UNBOUND:
            raise UnreachableError
        return result

    def emit(self, value: Any) -> None:
        _store_all([self._variable], [value], is_first=True)
        self.leave()


class _Carried:
    """The variables of one loop, and how its body uses those that may stand for several arrays.

    If none of those arrays is written, a variable mirrors them in its own storage. If one is, as when a loop swaps two
    buffers, the body is staged once for each *state*: the alternatives that such variables hold at its start.
    """

    def __init__(self, region: Region, initial: dict[str, Any], read: set[str], outer: dict[str, Variable]) -> None:
        """Numbers use the variables of the `outer` loop, so that a sum in this one is a reduction in both."""
        self._shared = {k: outer[k] for k, x in initial.items() if k in outer and outer[k].is_numeric and is_number(x)}
        self.variables = {k: self._shared.get(k) or Variable(k, region, keeps_constants=False) for k in initial}
        self._initial, self._read = initial, read
        self._unmirrored: set[Group] = set()
        self._may_switch = True
        for name, variable in self.variables.items():
            variable.absorb(initial[name])

    def start_attempt(self) -> None:
        parts = [part for variable in self.variables.values() for part in variable.parts]
        groups = {group: part.storages(group) for part in parts for group in part.groups}
        for group, storages in groups.items():
            group.is_mirrored = bool(group.own) and len(storages) > 1 and group not in self._unmirrored
        self._writes = {g: {each: each.writes for each in storages} for g, storages in groups.items() if g.is_mirrored}
        costly = (variable for name, variable in self.variables.items() if name in self._read and variable.is_costly)
        self.switched = list(costly) if self._may_switch else []
        self.states: list[_State] = []
        self.reach(self._initial)

    def reach(self, names: dict[str, Any]) -> None:
        state = tuple(variable.position(names[variable.name]) for variable in self.switched)
        if None in state or (state not in self.states and len(self.states) == _MOST_STATES):
            self._may_switch = False
        elif state not in self.states:
            self.states.append(state)

    def attempt_holds(self) -> bool:
        written = {g for g, counts in self._writes.items() if any(each.writes > n for each, n in counts.items())}
        self._unmirrored |= written
        return not written and (self._may_switch or not self.switched)

    def load(self, state: _State) -> dict[str, Any]:
        known = dict(zip(self.switched, state, strict=True))
        return {name: each.load(only=known.get(each), use_mirrors=True) for name, each in self.variables.items()}

    def store(self, names: dict[str, Any], *, is_first: bool = False) -> None:
        if not all(is_number(names[name]) for name in self._shared):
            raise _NotNumberError(self)
        transfer = Transfer()
        for name, variable in self.variables.items():
            variable.store(names[name], transfer, is_first=is_first and name not in self._shared)
        transfer.emit()


class ControlFlow(control.ControlFlow):
    def __init__(self, evaluator: Evaluating, live: Callable[[ast.stmt], frozenset[str]]) -> None:
        super().__init__(evaluator, None)
        self._live = live
        self._unrolled: set[ast.For] = set()
        self._merges: list[tuple[Region, frozenset[str] | None]] = []
        self._live_after: frozenset[str] | None = None

    # Branches

    def run_if(self, node: ast.If) -> Exit | None:
        if not isinstance(test := self._test(node.test), tile.Value):
            return self._evaluator.run_block(node.body if test else node.orelse)
        self._live_after = self._live(node)
        return self._branch(test, *(partial(self._evaluator.run_block, side) for side in (node.body, node.orelse)))

    def choose(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not isinstance(test, tile.Value):
            return then() if test else otherwise()
        name = "choice "  # not an identifier, so it hides nothing

        def bind(side: Callable[[], Any]) -> Exit | None:
            try:
                value = side()
            except UnreachableError:
                return JUMPED
            self._names[name] = value
            return None

        if self._branch(test, partial(bind, then), partial(bind, otherwise)):
            raise UnreachableError
        return self._names.pop(name)

    def _branch(self, test: tile.Value, *bodies: Body) -> Exit | None:
        self._merges.append((Region("branch"), self._live_after))
        self._live_after = None
        is_negated = test.op is ew.NOT.op

        def given(holds: bool, body: Body) -> Exit | None:
            fact = {test.operands[0] if is_negated else test: holds != is_negated}
            with staging().having("known", staging().known | fact):
                return body()

        try:
            return super()._branch(test, *map(partial, (given, given), (True, False), bodies))
        finally:
            self._merges.pop()

    def _merge(self, fall_throughs: list[FallThrough]) -> list[Any]:
        region, live = self._merges[-1]
        merged: dict[Variable, list[Any]] = {}
        for name in dict.fromkeys(name for _, names in fall_throughs for name in names):
            first, second = things = [names.get(name, UNBOUND) for _, names in fall_throughs]
            if first is second or (live is not None and name not in live):
                self._names[name] = first if first is second else UNBOUND
                continue
            # Sharing the loop's variable keeps a guarded `+=` an accumulation.
            outer = self._state.frame.loop_variables.get(name)
            is_shared = outer is not None and outer.is_numeric and all(map(is_number, things))
            merged[variable := outer if outer and is_shared else Variable(name, region)] = things
            for thing in things:
                variable.absorb(thing)
        shared = [variable for variable in merged if variable in self._state.frame.loop_variables.values()]
        for side, (block, _) in enumerate(fall_throughs):
            with self._builder.inside(block):
                for variables in (shared, [each for each in merged if each not in shared]):
                    _store_all(variables, [merged[each][side] for each in variables], is_first=variables is not shared)
        return list(merged)

    # Loops

    def _unroll(self, node: ast.For | ast.While, next_iteration: Callable[[], Any]) -> Exit | bool | None:
        return False if isinstance(node, ast.While) else super()._unroll(node, next_iteration)

    def run_for(self, node: ast.For) -> Exit | None:
        iterable = self._evaluator.evaluate(node.iter)
        ending: Exit | bool | None = False
        if not (iteration.is_run_time(iterable) or isinstance(iterable, range)):
            items = iteration.elements(iterable)
            if len(items) <= _LONG_LIST or len(set(map(type, items))) > 1 or not isinstance(items[0], int | float):
                ending = self._unroll_for(node, iteration.live(iterable))
            if ending is False:
                self._stage_for(node, iteration.as_loop(iterable))
        else:
            ending = self._run_counted(node, iteration.as_loop(iterable))
        return ending if isinstance(ending, Exit) and ending.kind != "break" else None

    def _run_counted(self, node: ast.For, loop: LoopRange) -> Any:
        roll_back = self._state.checkpoint()
        is_fixed = all(size.at_launch for size in (loop.start, loop.stop, loop.step))
        count = iteration.count_of(loop).constant if (loop.stop - loop.start).constant is not None else None
        is_short = count is not None and count <= _SHORT_LOOP
        if node in self._unrolled or is_short:
            try:
                if (ending := self._unroll_for(node, self._items(node, loop))) is not False:
                    return ending
            except _NotScalarError:
                roll_back()
        may_unroll = (is_fixed or count is not None) and node not in self._unrolled and (count or 0) <= LONGEST_UNROLLED
        try:
            with staging().having("unrollable", staging().unrollable + (count,) * may_unroll):
                self._stage_for(node, loop)
        except NeedsConstantError as need:
            if not may_unroll or (need.longest is not None and (count is None or count > need.longest)):
                raise
            roll_back()
            self._unrolled.add(node)
            try:
                return self._run_counted(node, loop)
            finally:
                self._unrolled.remove(node) if self._state.frame.source.is_library else None
        return None

    def _items(self, node: ast.For, loop: LoopRange) -> Iterable[Any]:
        count, item = iteration.counted(loop)
        block, start = self._builder.block, len(self._builder.block)
        if (number := sizes.compiled_in(count, "the length of this loop")) > LONGEST_UNROLLED:
            raise NeedsConstantError(f"this loop must be unrolled, and is longer than the limit of {LONGEST_UNROLLED}")
        for position in range(number):
            is_free = position != 1 or node in self._unrolled or self._state.frame.source.is_library
            if not is_free and any(map(_is_bulky, tile.walk(tuple(block[start:])))):
                raise _NotScalarError
            yield item(index(position))

    def _stage_for(self, node: ast.For, bounds: LoopRange) -> OpenLoop:
        region, span = Region("loop"), self._builder.span
        exact = LoopRange(overflow_safe(bounds.start), overflow_safe(bounds.stop), overflow_safe(bounds.step))
        variable, start, stop, step, position = iterations(getattr(node.target, "id", "index"), exact)

        def body() -> Exit | None:
            try:
                self._evaluator.assign(node.target, bounds.item(position) if bounds.item else integer(position))
            except UnreachableError:
                return JUMPED
            return self._evaluator.run_block(node.body)

        return self._stage_loop(node, body, lambda block: tile.Loop(variable, start, stop, step, block, span), region)

    def _stage_loop(
        self,
        node: ast.For | ast.While,
        body: Body,
        close: Callable[[tile.Block], tile.Statement],
        region: Region | None = None,
    ) -> OpenLoop:
        """Stages the body until its variables hold all that it gives them."""
        region, span, frame = region or Region("loop"), self._builder.span, self._state.frame
        rebound = self._rebound(node)
        initial = {name: self._names.get(name, UNBOUND) for name in rebound if name in self._live(node)}
        before, outer = self._names | dict.fromkeys(rebound, UNBOUND), frame.loop_variables
        read = set(names_in(node, ast.Load))
        carried = _Carried(region, initial, read, outer)
        returned, roll_back = frame.returns.count if frame.returns else 0, self._state.checkpoint()
        try:
            while True:
                widened, opened = len(staging().widened), OpenLoop(node, self._builder.depth)
                frame.loop_variables = carried.variables
                try:
                    with staging().having("loop_births", (*staging().loop_births, region.birth)):
                        block = self._attempt(opened, carried, before, body)
                except _NotNumberError as error:
                    if error.args[0] is not carried:
                        raise
                    carried = _Carried(region, initial, read, {})
                else:
                    if carried.attempt_holds() and all(birth > region.birth for birth in staging().widened[widened:]):
                        break
                roll_back()
        finally:
            frame.loop_variables = outer
        self._builder.span = span
        with self._builder.inside(first := list[tile.Statement]()):  # What it reads is not so after the loop.
            carried.store(initial, is_first=True)
        self._builder.block += first
        self._builder.emit(close(block))
        if frame.returns and frame.returns.count > returned:
            frame.returns.leave_if_returned()
        frame.scope.names = before | {name: variable.load() for name, variable in carried.variables.items()}
        return opened

    def _attempt(self, opened: OpenLoop, carried: _Carried, before: dict[str, Any], body: Body) -> tile.Block:
        span = self._builder.span

        def carry() -> None:
            carried.store(self._names)
            carried.reach(self._names)

        def run(state: _State) -> tile.Block:
            with self._builder.inside(statements := list[tile.Statement]()), self._state.within(0):
                self._state.frame.scope.names = before | carried.load(state)
                try:
                    ending = body()
                except UnreachableError:  # in the test of a `while`
                    ending = JUMPED
                self._builder.span = span
                carry() if ending is None else None
            return tuple(statements)

        opened.carry = carry
        carried.start_attempt()
        with self._open(opened), staging().having("loop", opened):
            bodies = [run(state) for state in carried.states]  # The list grows on the way.
        if len(bodies) < 2:
            return bodies[0] if bodies else ()
        with self._builder.inside(tests := list[tile.Statement]()):
            conditions = [
                reduce(
                    both, (each.holds(position or 0) for each, position in zip(carried.switched, state, strict=True))
                )
                for state in carried.states[:-1]
            ]
        block = bodies[-1]
        for condition, then in zip(reversed(conditions), bodies[-2::-1], strict=True):
            block = (tile.If(condition, then, block, span),)
        return (*tests, *block)

    def _rebound(self, node: ast.For | ast.While) -> list[str]:
        """`+=` changes a list in place."""
        updated = {each.target for each in ast.walk(node) if isinstance(each, ast.AugAssign)}
        in_clauses = (each.target for each in ast.walk(node) if isinstance(each, ast.comprehension))
        skipped = {name for target in in_clauses for name in ast.walk(target)}
        names = [each.name for each in ast.walk(node) if isinstance(each, ast.FunctionDef)]
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load) and each not in skipped:
                is_list = each in updated and isinstance(self._bound(each.id), list | RunTimeList)
                names += [] if is_list else [each.id]
        return list(dict.fromkeys(names))


def _is_bulky(statement: tile.Statement) -> bool:
    return isinstance(statement, tile.Loop | tile.Forever) or (isinstance(statement, tile.Value) and statement.rank > 0)
