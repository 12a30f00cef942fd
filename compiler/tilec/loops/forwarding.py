"""Predictive commoning: a scalar loop keeps in a variable what it will load again, in this iteration or the next.

for i in range(1, n):                   last = y[0]
    y[i] = a * y[i - 1] + x[i]    ->    for i in range(1, n): y[i] = last = a * last + x[i]

C cannot do that across a store to another tensor, which might overlap, and a recurrence then waits for memory.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.bounds import is_in_bounds, may_guard_memory
from tilec.analysis.dependence import Access, buffers_changed
from tilec.ir import loops
from tilec.ir.index import ONE, Shape, index
from tilec.ir.loop_traversal import map_expressions, map_nodes, symbols_defined
from tilec.ir.loops import Alloc, Block, Check, Expression, For, Let, Load, Statement, Store
from tilec.ir.memory import Buffer

_Element = tuple[Buffer, Shape]
_MOST_CARRIED = 12


def forwarded(loop: For, aliased: set[Buffer]) -> Block:
    """`aliased` has the arguments that may be the very array that is written."""
    is_straight = all(isinstance(statement, Alloc | Check | Let | Store) for statement in loop.body)
    if loop.step != ONE or not is_straight or any(isinstance(s, Alloc) and s.buffer.rank for s in loop.body):
        return (loop,)
    trial = _Iteration(loop, aliased, {})
    following = {loop.variable: index(loop.variable) + 1}
    nexts = {(b, at): (b, tuple(each.substitute(following) for each in at)) for b, at in trial.exposed}
    wanted = [element for element, later in nexts.items() if later in trial.known][:_MOST_CARRIED]
    carried = {(b, at): Buffer(f"last_{b.name}", b.dtype, ()) for b, at in wanted}
    iteration, span, first = _Iteration(loop, aliased, carried), loop.span, {loop.variable: loop.start}
    if not iteration.saved:
        return (loop,)
    starts = (
        statement
        for (buffer, at), variable in carried.items()
        for statement in loops.defined(variable, Load(buffer, tuple(each.substitute(first) for each in at)), span)
    )
    ends = (Store(variable, (), Load(iteration.known[nexts[element]]), span) for element, variable in carried.items())
    statements = (*starts, replace(loop, body=(*iteration.body, *ends)))
    return (loops.If(loops.less(loop.start, loop.stop), statements, span),) if carried else statements


class _Iteration:
    """Rewrites the body. `known` has the variable that holds each element, as of the statement at hand."""

    def __init__(self, loop: For, aliased: set[Buffer], carried: dict[_Element, Buffer]) -> None:
        self.body: list[Statement] = []
        self.known: dict[_Element, Buffer] = {}
        self.exposed: list[_Element] = []
        """The elements that are loaded as the previous iteration left them, and that can be loaded before the loop."""
        self.saved, self._span = 0, loop.span
        self._inner, self._stored, self._is_guarded = set(symbols_defined(loop.body)), list[_Element](), False
        self._tensors = {b for b in buffers_changed(loop) - aliased if b.rank and b.dtype.lane is b.dtype}
        for element, variable in carried.items():  # A copy, as the variable is set again at the end.
            self._hold(element, Load(variable))
        for statement in loop.body:
            self._statement(map_expressions(statement, lambda each: map_nodes(each, self._loaded)))
            self._is_guarded |= isinstance(statement, Check) and may_guard_memory(statement, loop.body)

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Store) and statement.buffer in self._tensors:
            element = statement.buffer, statement.position
            self.known = {other: variable for other, variable in self.known.items() if _are_apart(element, other)}
            self._stored.append(element)
            if not statement.combine:
                statement = replace(statement, value=self._hold(element, statement.value))
        if isinstance(statement, Store) and statement.arg_index:
            self.known = {each: held for each, held in self.known.items() if each[0] is not statement.arg_index.buffer}
            self._tensors.discard(statement.arg_index.buffer)
        self.body.append(statement)

    def _loaded(self, load: Expression) -> Expression:
        if not isinstance(load, Load) or load.buffer not in self._tensors:
            return load
        if (element := (load.buffer, load.position)) in self.known:
            self.saved += 1
            return Load(self.known[element])
        is_safe = not self._is_guarded or is_in_bounds(*element)
        is_plain = is_safe and all(self._inner.isdisjoint(at.symbols) for at in load.position)
        if is_plain and all(_are_apart(element, other) for other in self._stored):
            self.exposed.append(element)
        return self._hold(element, load)

    def _hold(self, element: _Element, value: Expression) -> Load:
        self.known[element] = variable = Buffer(f"{element[0].name}_value", element[0].dtype, ())
        self.body += loops.defined(variable, value, self._span)
        return Load(variable)


def _are_apart(a: _Element, b: _Element) -> bool:
    return a[0] is not b[0] or Access(a[0], a[1], a[1], "write").is_disjoint_from(Access(b[0], b[1], b[1], "read"))
