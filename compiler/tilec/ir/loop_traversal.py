"""Traverses and rewrites loop IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilec.ir import loops
from tilec.ir.index import Index, Shape, Symbol, index
from tilec.ir.loops import Block, Expression, Statement
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Nest
from tilec_runtime.routines import with_dependencies


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case Nest(epilogue=tuple() as epilogue):
            return (statement.body, epilogue)
        case loops.For() | loops.Parallel() | loops.Forever() | Nest():
            return (statement.body,)
        case loops.If():
            return (statement.body, statement.otherwise)
    return ()


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    match statement:
        case Nest(epilogue=tuple() as epilogue):
            return replace(statement, body=change(statement.body), epilogue=change(epilogue))
        case loops.For() | loops.Parallel() | loops.Forever() | Nest():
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
    return not any(isinstance(s, loops.For | loops.Forever | loops.Call | Nest) for s in walk(loop.body))


def expressions_of(statement: Statement) -> tuple[Expression, ...]:
    match statement:
        case loops.Store(arg_index=loops.ArgIndex() as arg_index):
            return (statement.value, arg_index.value)
        case loops.Store() | loops.Let():
            return (statement.value,)
        case loops.Check():
            return (statement.condition, *statement.values)
        case loops.Append():
            return (statement.mask, *statement.values)
        case loops.Print():
            return statement.values
        case loops.If():
            return (statement.condition,)
        case loops.Call():
            return tuple(each for each in statement.captured if not isinstance(each, loops.Region))
    return ()


def map_expressions(statement: Statement, change: Callable[[Expression], Expression]) -> Statement:
    """The statement with `change` applied to its own expressions, but not to those in its body."""
    match statement:
        case loops.Store(arg_index=loops.ArgIndex(_, value) as arg_index):
            return replace(statement, value=change(statement.value), arg_index=replace(arg_index, value=change(value)))
        case loops.Store() | loops.Let():
            return replace(statement, value=change(statement.value))
        case loops.Check():
            condition, *values = map(change, expressions_of(statement))
            return replace(statement, condition=condition, values=tuple(values))
        case loops.Append():
            return replace(statement, mask=change(statement.mask), values=tuple(map(change, statement.values)))
        case loops.Print():
            return replace(statement, values=tuple(map(change, statement.values)))
        case loops.If():
            return replace(statement, condition=change(statement.condition))
        case loops.Call(captured=captured) if captured:
            return replace(statement, captured=tuple(c if isinstance(c, loops.Region) else change(c) for c in captured))
    return statement


def map_nodes(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Applies `change` to each subexpression, from the leaves up."""
    if isinstance(expression, loops.Apply):
        expression = expression.of(tuple(map_nodes(operand, change) for operand in expression.operands))
    return change(expression)


def map_loops(block: Block, change: Callable[[loops.For], Iterable[Statement]]) -> Block:
    """Replaces each counted loop, from the inside out."""
    rebuilt = (map_blocks(statement, lambda inner: map_loops(inner, change)) for statement in block)
    return tuple(new for each in rebuilt for new in (change(each) if isinstance(each, loops.For) else [each]))


def places_of(statement: Statement) -> list[loops.Load | loops.Store]:
    """The loads in the statement's own expressions, followed by the statement itself if it is a store."""
    everything = (*nodes(expressions_of(statement)), statement)
    return [node for node in everything if isinstance(node, loops.Load | loops.Store)]


def nodes(expressions: Iterable[Expression]) -> Iterator[Expression]:
    """The expressions and all their subexpressions."""
    for expression in expressions:
        yield expression
        if isinstance(expression, loops.Apply):
            yield from nodes(expression.operands)
        elif isinstance(expression, loops.Load) and expression.lanes and expression.lanes.offsets:
            yield from nodes([expression.lanes.offsets])


def last_store(nest: loops.AnyNest) -> loops.Store:
    """The store that ends a nest. The nest must end in one."""
    store = nest.body[-1]
    assert isinstance(store, loops.Store)
    return store


def regions_of(call: loops.Call) -> list[loops.Region]:
    return [argument for argument in (*call.arguments, *call.captured) if isinstance(argument, loops.Region)]


def libraries_of(function: loops.Function) -> tuple[str, ...]:
    return with_dependencies(s.library for s in walk(function.body) if isinstance(s, loops.Call))


def buffers_used(statement: Statement) -> Iterator[Buffer]:
    """The buffers that the statement itself reads or writes, not counting its body."""
    yield from (node.buffer for node in nodes(expressions_of(statement)) if isinstance(node, loops.Load))
    match statement:
        case loops.Store(arg_index=loops.ArgIndex(buffer)) | loops.Transpose(columns=buffer):
            yield from (statement.buffer, buffer)
        case loops.Store() | loops.Prefetch():
            yield statement.buffer
        case loops.Append():
            yield from (statement.count, *statement.queues)
        case loops.Alias():
            yield from (statement.first.buffer, statement.rest.buffer)
        case loops.Call():
            yield from (region.buffer for region in regions_of(statement))
        case loops.Collective():
            yield from filter(None, (statement.source, statement.result))


def needs_an_address(buffer: Buffer, block: Block) -> bool:
    """Whether a routine, a collective or an alias in the block takes a pointer to the buffer."""
    whole = (s for s in walk(block) if isinstance(s, loops.Call | loops.Collective | loops.Alias))
    return any(buffer in buffers_used(s) or (isinstance(s, loops.Alias) and s.buffer is buffer) for s in whole)


def indices_used(statement: Statement) -> Iterator[Index]:
    """The indices that appear in the statement's C. For an access that is its address, not its position."""
    for node in (statement, *nodes(expressions_of(statement))):
        match node:
            case loops.IndexValue():
                yield node.index
            case loops.Load() | loops.Store() | loops.Transpose() | loops.Prefetch():
                yield node.buffer.address(node.position)
                if isinstance(node, loops.Transpose):
                    yield node.count
                if node.lanes:
                    yield from (node.lanes.stride, node.lanes.count or node.lanes.stride)
            case loops.Alias():
                yield from (node.choice, *(window.buffer.address(window.offsets) for window in (node.first, node.rest)))
            case loops.Alloc() if node.offset:
                yield index(node.offset)
            case loops.For():
                yield from (node.start, node.stop, node.step, node.independent_work or node.step)
            case Nest():
                yield from (at for axis in node.axes for at in (axis.start, axis.stop, axis.block_size or axis.stop))
            case loops.Parallel():
                yield from (*node.counts, node.work)
            case loops.Collective() if node.source:
                yield from node.source.shape
            case loops.Call():
                yield from (argument for argument in node.arguments if isinstance(argument, Index))
                for region in regions_of(node):
                    yield from (region.buffer.address(region.corner), *region.strides)


def indices_mentioned(statement: Statement) -> list[Index]:
    """With the positions too. The analyses need each to stay on its axis, even where the address would be right."""
    return [*indices_used(statement), *(at for place in places_of(statement) for at in place.position)]


def symbols_mentioned(statement: Statement) -> set[Symbol]:
    """The symbols in the statement, including those that cancel in an address or only bound a new symbol."""
    indices = indices_mentioned(statement)
    if isinstance(statement, loops.Let):
        indices += filter(None, (statement.symbol.lower, statement.symbol.upper))
    return {symbol for at in indices for symbol in at.symbols}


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
            case Nest():
                defined += [axis.variable for axis in statement.axes]
    return defined


def buffers_declared(block: Iterable[Statement]) -> set[Buffer]:
    return {s.buffer for s in walk(block) if isinstance(s, loops.Alloc | loops.Alias)}


def renamed(symbol: Symbol, values: Mapping[Symbol, Index]) -> Symbol:
    """A new symbol with the same name and, after the substitution, the same bounds."""
    lower, upper, typical = (at and at.substitute(values) for at in (symbol.lower, symbol.upper, symbol.typical))
    return Symbol(symbol.name, lower, upper, typical=typical)


Relocation = Callable[[Shape], tuple[Buffer, Shape]]


class Rewriter:
    """Substitutes symbols, and redirects the accesses of the buffers in `moves`. `fresh` renames all definitions."""

    def __init__(
        self,
        values: Mapping[Symbol, Index] | None = None,
        moves: Mapping[Buffer, Relocation] | None = None,
        *,
        fresh: bool = False,
    ) -> None:
        self._values, self._moves, self._fresh = dict(values or {}), moves or {}, fresh

    def block(self, block: Iterable[Statement]) -> Block:
        return tuple(map(self._statement, block))

    def _all(self, indices: Shape) -> Shape:
        return tuple([item.substitute(self._values) for item in indices]) if self._values else indices

    def _place(self, buffer: Buffer, position: Shape) -> tuple[Buffer, Shape]:
        position = self._all(position)
        return self._moves[buffer](position) if buffer in self._moves else (buffer, position)

    def _defined(self, symbol: Symbol) -> Symbol:
        """The symbol, or a new one if its bounds change: bounds may mention only older symbols."""
        if not (self._fresh or any(b.symbols & self._values.keys() for b in (symbol.lower, symbol.upper) if b)):
            return symbol
        fresh = renamed(symbol, self._values)
        self._values[symbol] = index(fresh)
        return fresh

    def _lanes(self, lanes: loops.Lanes | None) -> loops.Lanes | None:
        if lanes is None:
            return None
        stride, count = lanes.stride.substitute(self._values), lanes.count and lanes.count.substitute(self._values)
        return loops.Lanes(stride, count, lanes.offsets and self.expression(lanes.offsets))

    def expression(self, expression: Expression) -> Expression:
        match expression:
            case loops.IndexValue():
                return loops.IndexValue(expression.index.substitute(self._values))
            case loops.Load():
                return loops.Load(*self._place(expression.buffer, expression.position), self._lanes(expression.lanes))
            case loops.Apply():
                return expression.of(tuple(map(self.expression, expression.operands)))
        return expression

    def _argument(self, argument: object) -> object:
        if not isinstance(argument, loops.Region):
            return argument.substitute(self._values) if isinstance(argument, Index) else argument
        buffer, corner = self._place(argument.buffer, argument.corner)

        def from_corner(offset: Shape) -> Shape:
            _, moved = self._place(argument.buffer, tuple(map(Index.__add__, argument.corner, offset)))
            return tuple(map(Index.__sub__, moved, corner))

        extents = tuple(reach + 1 for reach in from_corner(tuple(extent - 1 for extent in argument.extents)))
        depth = argument.packed_depth and argument.packed_depth.substitute(self._values)
        return loops.Region(buffer, corner, extents, argument.mode, tuple(map(from_corner, argument.steps)), depth)

    def _axis(self, axis: Axis) -> Axis:
        start, stop = self._all((axis.start, axis.stop))
        block_size = axis.block_size and axis.block_size.substitute(self._values)
        return replace(axis, variable=self._defined(axis.variable), start=start, stop=stop, block_size=block_size)

    def _statement(self, statement: Statement) -> Statement:
        statement = map_expressions(statement, self.expression)
        changes: dict[str, Any] = {}
        match statement:
            case (
                loops.Store(buffer, position) | loops.Prefetch(buffer, position) | loops.Transpose(_, buffer, position)
            ):
                changes["buffer"], changes["position"] = self._place(buffer, position)
                if statement.lanes:
                    changes["lanes"] = self._lanes(statement.lanes)
                if isinstance(statement, loops.Transpose):
                    changes["count"] = statement.count.substitute(self._values)
                if isinstance(statement, loops.Store) and (arg_index := statement.arg_index):
                    moved, place = self._place(arg_index.buffer, position)
                    assert place == changes["position"], "an extreme and its arg index were moved apart"
                    changes["arg_index"] = replace(arg_index, buffer=moved)
            case loops.Alloc(buffer) if buffer in self._moves:
                changes["buffer"], _ = self._place(buffer, buffer.shape)
            case loops.Append():
                changes["count"], _ = self._place(statement.count, ())
                changes["queues"] = tuple(self._place(queue, queue.shape)[0] for queue in statement.queues)
            case loops.Let():
                changes["symbol"] = self._defined(statement.symbol)
            case loops.Call():
                changes["arguments"] = tuple(map(self._argument, statement.arguments))
                changes["captured"] = tuple(map(self._argument, statement.captured))
                changes["work"] = statement.work.substitute(self._values)
            case loops.For():
                bounds = statement.start, statement.stop, statement.step
                changes["start"], changes["stop"], changes["step"] = self._all(bounds)
                changes["variable"] = self._defined(statement.variable)
                if statement.independent_work is not None:
                    changes["independent_work"] = statement.independent_work.substitute(self._values)
            case Nest():
                changes["axes"] = tuple(map(self._axis, statement.axes))
        return map_blocks(replace(statement, **changes) if changes else statement, self.block)


def cloned(block: Block, values: Mapping[Symbol, Index] | None = None) -> Block:
    """A copy of the block with its own buffers and symbols, and with `values` substituted."""

    def into(copy: Buffer) -> Relocation:
        return lambda position: (copy, position)

    moves = {buffer: into(replace(buffer)) for buffer in buffers_declared(block)}
    return Rewriter(values, moves, fresh=True).block(block)
