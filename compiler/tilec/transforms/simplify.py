"""Simplifies tile IR: common subexpressions, dead code, loop-invariant values, and reductions made explicit."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import replace

from tilec.analysis.liveness import without_dead_code
from tilec.analysis.reductions import REDUCTIONS, SUMS, BufferContents
from tilec.ir import tile
from tilec.ir.attributes import ConstantAttrs, ViewAttrs
from tilec.ir.dtypes import FP64
from tilec.ir.index import at_most
from tilec.ir.tile import Block, Statement, Value, Write
from tilec.ops.elementwise.choices import DETACH
from tilec.ops.primitives import CAST, CONSTANT, VIEW
from tilec.transforms.hoist import hoist_invariants
from tilec.transforms.privatise import privatise


def simplify(function: tile.Function) -> tile.Function:
    return replace(function, body=simplified(function.body))


def simplified(body: Block, *, for_gradient: bool = False) -> Block:
    """The simplified body. `for_gradient` keeps `detach`, and the old value under a running maximum."""
    body = privatise(without_dead_code(body))
    # The first round drops the copies of a variable into itself, which would hide accumulations from the second.
    for _ in range(2):
        body = without_dead_code(_Simplifier(body, for_gradient).block(body))
    return hoist_invariants(body)


class _Simplifier:
    def __init__(self, body: Block, for_gradient: bool) -> None:
        self._keeps_detach = for_gradient
        self._contents = BufferContents(tile.walk(body), SUMS if for_gradient else REDUCTIONS)
        self._new: dict[Value, Value] = {}
        self._known: ChainMap[Hashable, Value] = ChainMap()

    def block(self, block: Block) -> Block:
        self._known = self._known.new_child()
        statements = tuple(new for statement in block for new in self._statement(statement))
        self._known = self._known.parents
        return statements

    def _noted(self, statement: Statement) -> Statement:
        self._contents.note(statement)
        return statement

    def _message(self, message: tile.Message) -> tile.Message:
        return replace(message, values=tuple(self._new[value] for value in message.values))

    def _statement(self, statement: Statement) -> Iterator[Statement]:
        new = self._new
        match statement:
            case Value():
                yield from self._value(statement)
            case Write():
                yield from self._contents.write(replace(statement, value=new[statement.value]))
            case tile.Scatter():
                yield self._noted(replace(statement, positions=new[statement.positions], value=new[statement.value]))
            case tile.Collective() | tile.Let():
                yield self._noted(replace(statement, value=new[statement.value]))
            case tile.Check():
                condition = new[statement.condition]
                if ("checked", condition) not in self._known:
                    self._known["checked", condition] = condition
                    yield tile.Check(condition, self._message(statement.message), statement.span)
            case tile.Print():
                yield tile.Print(self._message(statement.message), statement.span)
            case tile.Loop() if _runs_once(statement):
                start = tile.value_of_index(statement.start, statement.span)
                for inner in (start, tile.Let(statement.variable, start, statement.span), *statement.body):
                    yield from self._statement(inner)
            case tile.Loop() | tile.Forever():
                (body,) = self._contents.enter(statement, self.block)
                yield replace(statement, body=body)
            case tile.If():
                then, otherwise = self._contents.enter(statement, self.block)
                yield tile.If(new[statement.condition], then, otherwise, statement.span)
            case _:
                yield statement

    def _value(self, old: Value) -> Iterator[Value]:
        operands = tuple(self._new[operand] for operand in old.operands)
        window = tile.window_read(old)
        version = self._contents.version(window.buffer) if window else 0
        # 0.0 equals -0.0 and NaN equals nothing, so numbers are compared as text.
        attributes = repr(old.attrs(ConstantAttrs).number) if old.op is CONSTANT else old.attributes
        key = (old.op, operands, attributes, old.dtype, old.shape, old.valid, version)
        if (old.op is DETACH and not self._keeps_detach) or _is_identity(old):
            self._known[key] = operands[0]
        elif key not in self._known:
            self._known[key] = value = replace(old, operands=operands)
            self._contents.note(value)
            yield value
        self._new[old] = self._known[key]
        self._contents.uses[self._new[old]] += self._contents.uses[old]


def _is_identity(value: Value) -> bool:
    """Whether it is a view of all of its operand, or a cast of a number to the type that it has."""
    if value.op not in (VIEW, CAST):
        return False
    (source,) = value.operands
    if value.op is CAST:
        return not value.rank and value.dtype is source.dtype is FP64
    whole = ViewAttrs.whole(source.rank)
    return value.attributes == whole and (value.shape, value.valid) == (source.shape, source.valid)


def _runs_once(loop: tile.Loop) -> bool:
    once = at_most(loop.start + 1, loop.stop) and at_most(loop.stop, loop.start + loop.step)
    return once and not any(isinstance(statement, tile.Jump) for statement in tile.walk(loop.body))
