"""The rules that well-formed nests and loop IR keep. Breaking one is a bug in the pass that built them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tilec.diagnostics import InternalError
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.index import at_most
from tilec.ir.loop_traversal import blocks_of, buffers_used, expressions_of, indices_used, nodes, places_of
from tilec.ir.loops import Apply, Block, Expression, Load, Statement, Store
from tilec.ir.nests import Nest
from tilec.ir.tile import Jump, arguments_of

_TO_SCALARS = ("reduce_", "any", "find", "lane")
_FROM_SCALARS = ("splat", "first")


def verify_loops(function: loops.Function, stage: str) -> None:
    signature, slots = function.signature, function.shared_slots + function.thread_slots
    known = [*arguments_of(signature), *(p.buffer for p in signature.parameters), *dict(signature.derived)]
    _Verifier(stage, [*known, *(slot.offset for slot in slots)]).block(function.body, in_loop=False)


class _Verifier:
    def __init__(self, stage: str, known: Iterable[object]) -> None:
        self._stage, self._in_scope = stage, set(known)

    def _require(self, holds: object, statement: Statement, problem: str) -> None:
        if not holds:
            raise InternalError(statement.span.describe(f"malformed loop IR after `{self._stage}`: {problem}"))

    def block(self, block: Block, *, in_loop: bool, defining: Iterable[Any] = (), terms: bool = False) -> None:
        """Checks a block. With `terms`, its last store is of an accumulation's term, which may have another type."""
        local = [thing for thing in defining if thing not in self._in_scope]
        self._in_scope.update(local)
        for statement in block:
            for place in places_of(statement):
                self._place(place, statement)
            used: list[Any] = [*buffers_used(statement), *(s for at in indices_used(statement) for s in at.symbols)]
            for thing in used:
                self._require(thing in self._in_scope, statement, f"`{thing.name}` is out of scope")
            for node in nodes(expressions_of(statement)):
                self._expression(node, statement)
            self._statement(statement, in_loop, terms and statement is block[-1])
            if isinstance(statement, loops.Alloc | loops.Alias | loops.Let):
                made = statement.symbol if isinstance(statement, loops.Let) else statement.buffer
                self._require(made not in self._in_scope, statement, f"`{made.name}` is defined twice")
                self._in_scope.add(made)
                local.append(made)
        self._in_scope.difference_update(local)

    def _statement(self, statement: Statement, in_loop: bool, is_term: bool) -> None:
        def require(holds: object, problem: str) -> None:
            self._require(holds, statement, problem)

        match statement:
            case Store(buffer, position, value):
                require(is_term or value.dtype is buffer.dtype.lane, f"{value.dtype} is stored in {buffer.dtype}")
                require(_is_vector(value) == _is_vector(Load(buffer, position, statement.lanes)), "lanes are lost")
                arg_index = statement.arg_index
                require(statement.combine or not (arg_index or statement.running), "a plain store acts as a reduction")
                require(not arg_index or arg_index.buffer.shape == buffer.shape, "an arg index has the wrong shape")
            case loops.Let(_, value):
                require(value.dtype is INT64 and not _is_vector(value), "a symbol is not an int64 scalar")
            case loops.Check(condition) | loops.If(condition):
                require(condition.dtype is BOOL and not _is_vector(condition), "a test is not a bool scalar")
                for side in blocks_of(statement):
                    self.block(side, in_loop=in_loop)
            case loops.For(variable, _, _, step, body):
                require(variable not in self._in_scope, f"`{variable}` is defined twice")
                require(not at_most(step, 0), "the step of a loop is not positive")
                self.block(body, in_loop=True, defining=[variable])
            case loops.Parallel(variables, counts, _, body):
                require(len(variables) == len(counts), "a grid has the wrong rank")
                self.block(body, in_loop=True, defining=variables)
            case loops.Forever(body):
                self.block(body, in_loop=True)
            case Nest(axes, body):
                variables = tuple(axis.variable for axis in axes)
                require(isinstance(body[-1], Store) or not statement.accumulation, "an accumulation stores nothing")
                self.block(body, in_loop=False, defining=variables, terms=statement.accumulation is not None)
            case loops.Call(epilogue=loops.Epilogue() as tail):
                require(len(tail.parameters) == len(statement.captured), "an epilogue lacks an argument")
                own = [*tail.parameters, tail.row, tail.column, tail.total, tail.count]
                for body in (tail.body, tail.tail):
                    _Verifier(self._stage, own).block(body, in_loop=False)
            case Jump(kind):
                require(in_loop, f"`{kind}` is outside a loop")

    def _place(self, place: Load | Store, statement: Statement) -> None:
        buffer = place.buffer
        self._require(len(place.position) == buffer.rank, statement, f"`{buffer}` has a position of the wrong rank")
        self._require(not (place.lanes and buffer.vector), statement, f"`{buffer}` has lanes twice")

    def _expression(self, node: Expression, statement: Statement) -> None:
        if isinstance(node, Apply) and not node.op.startswith(("lane", "find")):
            expected = node.vector and node.op not in _FROM_SCALARS
            self._require(all(_is_vector(o) == expected for o in node.operands), statement, f"`{node.op}` mixes lanes")
            operands = node.operands[node.op == "where" :]
            dtypes = {operand.dtype for operand in operands}
            self._require(len(dtypes) <= 1, statement, f"the operands of `{node.op}` differ in type")


def _is_vector(expression: Expression) -> bool:
    if isinstance(expression, Load):
        return expression.buffer.vector or expression.lanes is not None
    return isinstance(expression, Apply) and expression.vector and not expression.op.startswith(_TO_SCALARS)
