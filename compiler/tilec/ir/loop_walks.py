"""Looking through loop IR, and rewriting it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilec.ir import loops
from tilec.ir.index import Index, Shape, Symbol, index
from tilec.ir.loops import Block, Expression, Statement
from tilec.ir.memory import Buffer


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case loops.For() | loops.Parallel() | loops.Forever():
            return (statement.body,)
        case loops.If():
            return (statement.body, statement.otherwise)
    return ()


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    match statement:
        case loops.For() | loops.Parallel() | loops.Forever():
            return replace(statement, body=change(statement.body))
        case loops.If():
            return replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
    return statement


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def is_innermost(loop: loops.For) -> bool:
    return not any(isinstance(s, loops.For | loops.Forever | loops.Call) for s in walk(loop.body))


def expressions_of(statement: Statement) -> tuple[Expression, ...]:
    match statement:
        case loops.Store() | loops.Let():
            return (statement.value,)
        case loops.Check():
            return (statement.condition, *statement.values)
        case loops.Print():
            return statement.values
        case loops.If():
            return (statement.condition,)
    return ()


def nodes(expressions: Iterable[Expression]) -> Iterator[Expression]:
    for expression in expressions:
        yield expression
        if isinstance(expression, loops.Apply):
            yield from nodes(expression.operands)
        elif isinstance(expression, loops.Load) and expression.lanes and expression.lanes.offsets:
            yield from nodes([expression.lanes.offsets])


def regions_of(call: loops.Call) -> list[loops.Region]:
    return [argument for argument in call.arguments if isinstance(argument, loops.Region)]


def libraries_of(function: loops.Function) -> tuple[str, ...]:
    return tuple(sorted({s.library for s in walk(function.body) if isinstance(s, loops.Call)}))


def buffers_used(statement: Statement) -> Iterator[Buffer]:
    """By the statement itself, not by its body."""
    yield from (node.buffer for node in nodes(expressions_of(statement)) if isinstance(node, loops.Load))
    match statement:
        case loops.Store() | loops.Prefetch():
            yield statement.buffer
        case loops.Alias():
            yield from (statement.first.buffer, statement.rest.buffer)
        case loops.Call():
            yield from (region.buffer for region in regions_of(statement))
        case loops.Collective():
            yield from (statement.source, statement.result)


def indices_used(statement: Statement) -> Iterator[Index]:
    """What the statement's C mentions: addresses rather than positions."""
    for node in (statement, *nodes(expressions_of(statement))):
        match node:
            case loops.IndexValue():
                yield node.index
            case loops.Load() | loops.Store():
                yield node.buffer.address(node.position)
                if node.lanes:
                    yield from (node.lanes.stride, node.lanes.count or node.lanes.stride)
            case loops.Prefetch():
                yield node.buffer.address(node.position)
            case loops.Alias():
                yield from (node.choice, *(window.buffer.address(window.offsets) for window in (node.first, node.rest)))
            case loops.Alloc() if node.offset:
                yield index(node.offset)
            case loops.For():
                yield from (node.start, node.stop, node.step)
            case loops.Parallel():
                yield from (*node.counts, node.work)
            case loops.Collective():
                yield from node.source.shape
            case loops.Call():
                for argument in node.arguments:
                    if isinstance(argument, Index):
                        yield argument
                    else:
                        yield from (argument.buffer.address(argument.corner), *argument.strides)


def symbols_defined(block: Iterable[Statement]) -> list[Symbol]:
    defined: list[Symbol] = []
    for statement in walk(block):
        match statement:
            case loops.Let():
                defined.append(statement.symbol)
            case loops.For():
                defined.append(statement.variable)
            case loops.Parallel():
                defined += statement.variables
    return defined


def buffers_declared(block: Iterable[Statement]) -> set[Buffer]:
    return {s.buffer for s in walk(block) if isinstance(s, loops.Alloc | loops.Alias)}


def renamed(symbol: Symbol, values: Mapping[Symbol, Index]) -> Symbol:
    """A new symbol with the same name and, after the substitution, the same bounds."""
    lower, upper = (bound and bound.substitute(values) for bound in (symbol.lower, symbol.upper))
    return Symbol(symbol.name, lower, upper)


Relocation = Callable[[Shape], tuple[Buffer, Shape]]


class Rewriter:
    """Substitutes symbols, and sends the accesses of some buffers elsewhere. It works before vectorization."""

    def __init__(
        self, values: Mapping[Symbol, Index] | None = None, moves: Mapping[Buffer, Relocation] | None = None
    ) -> None:
        self._values, self._moves = dict(values or {}), moves or {}

    def block(self, block: Iterable[Statement]) -> Block:
        return tuple(map(self._statement, block))

    def _all(self, indices: Shape) -> Shape:
        return tuple(item.substitute(self._values) for item in indices)

    def _place(self, buffer: Buffer, position: Shape) -> tuple[Buffer, Shape]:
        position = self._all(position)
        return self._moves[buffer](position) if buffer in self._moves else (buffer, position)

    def _defined(self, symbol: Symbol) -> Symbol:
        """Bounds may mention only older symbols, so one whose bounds change is made anew."""
        if not any(bound.symbols & self._values.keys() for bound in (symbol.lower, symbol.upper) if bound):
            return symbol
        fresh = renamed(symbol, self._values)
        self._values[symbol] = index(fresh)
        return fresh

    def expression(self, expression: Expression) -> Expression:
        match expression:
            case loops.IndexValue():
                return loops.IndexValue(expression.index.substitute(self._values))
            case loops.Load():
                return loops.Load(*self._place(expression.buffer, expression.position))
            case loops.Apply():
                return replace(expression, operands=tuple(map(self.expression, expression.operands)))
        return expression

    def _argument(self, argument: Index | loops.Region) -> Index | loops.Region:
        if isinstance(argument, Index):
            return argument.substitute(self._values)
        buffer, corner = self._place(argument.buffer, argument.corner)
        _, last = self._place(argument.buffer, argument.last)
        extents = tuple(end - start + 1 for start, end in zip(corner, last, strict=True))
        steps = tuple(self._place(argument.buffer, step)[1] for step in argument.steps)
        depth = argument.packed_depth and argument.packed_depth.substitute(self._values)
        return loops.Region(buffer, corner, extents, argument.mode, steps, depth)

    def _statement(self, statement: Statement) -> Statement:
        changes: dict[str, Any] = {}
        if isinstance(statement, loops.Store | loops.Prefetch):
            changes["buffer"], changes["position"] = self._place(statement.buffer, statement.position)
        if isinstance(statement, loops.Store | loops.Let):
            changes["value"] = self.expression(statement.value)
        if isinstance(statement, loops.Check | loops.If):
            changes["condition"] = self.expression(statement.condition)
        match statement:
            case loops.Alloc(buffer):
                changes["buffer"], _ = self._place(buffer, buffer.shape)
            case loops.Check() | loops.Print():
                changes["values"] = tuple(map(self.expression, statement.values))
            case loops.Let():
                changes["symbol"] = self._defined(statement.symbol)
            case loops.Call():
                changes["arguments"] = tuple(map(self._argument, statement.arguments))
                changes["work"] = statement.work.substitute(self._values)
            case loops.For():
                bounds = self._all((statement.start, statement.stop, statement.step))
                changes |= dict(zip(("start", "stop", "step"), bounds, strict=True))
                changes["variable"] = self._defined(statement.variable)
        return map_blocks(replace(statement, **changes), self.block)


def cloned(block: Block) -> Block:
    """A copy with buffers of its own, as each may be declared only once."""

    def into(copy: Buffer) -> Relocation:
        return lambda position: (copy, position)

    return Rewriter(moves={buffer: into(replace(buffer)) for buffer in buffers_declared(block)}).block(block)
