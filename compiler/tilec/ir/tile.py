"""Tile IR: immutable values in SSA form, ordered reads and writes of buffers, and structured control flow.

A scalar is a value of rank 0; an integer one becomes an index symbol through `Let`. What a loop carries, or a branch
hands out, lives in a buffer whose role is "variable", so there are no phi nodes and `break` needs no special care.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from tilec.diagnostics import Span
from tilec.ir.attributes import Attrs, IndexAttrs, ReadAttrs
from tilec.ir.dtypes import INT64, DType
from tilec.ir.index import Index, Shape, Symbol
from tilec.ir.memory import Buffer, Window
from tilec.ir.signature import LARGEST_AXIS as LARGEST_AXIS  # fmt: skip
from tilec.ir.signature import SAFE_MAGNITUDE as SAFE_MAGNITUDE
from tilec.ir.signature import Parameter as Parameter
from tilec.ir.signature import Requirement as Requirement
from tilec.ir.signature import Result as Result
from tilec.ir.signature import Signature as Signature
from tilec.ir.signature import Tiles as Tiles


@dataclass(frozen=True, eq=False)
class Op:
    """A pure operation.

    `reference(valid, dtype, *operands, **attributes)` defines it on NumPy arrays of just the valid boxes.
    It is never asked for an empty result.
    A layout op only moves elements: `index_map(value, element)` gives an element's position in the operand.
    `pad` has no index map, as it also fills in.
    An elementwise op's `derivative(g, y, *operands)` gives each operand's gradient from that of its result `y`. It is
    written with the operators of `ops.elementwise.terms`. An op without one is constant wherever it is smooth.
    """

    name: str
    kind: Literal[
        "leaf", "elementwise", "layout", "gather", "pieces", "reduce", "arg_reduce", "scan", "sort", "product",
        "fourier", "unpack", "quantise",
    ]  # fmt: skip
    reference: Callable[..., Any] = field(repr=False)
    cost: int = 0
    index_map: Callable[[Value, Shape], Shape] | None = field(default=None, repr=False)
    derivative: Callable[..., Any] | None = field(default=None, repr=False)


_Attrs = TypeVar("_Attrs", bound=Attrs)
INDEX = Op("index", "leaf", lambda _, __, index: index)


@dataclass(eq=False, repr=False)
class Value:
    """The result of an op, and the statement that computes it. Only the name may change."""

    op: Op
    operands: tuple[Value, ...]
    attributes: Attrs
    dtype: DType
    shape: Shape
    valid: Shape
    span: Span
    tiles: Tiles
    name: str = ""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def attrs(self, kind: type[_Attrs]) -> _Attrs:
        """The attributes, as the class that the value's op is known to have."""
        assert isinstance(self.attributes, kind)
        return self.attributes


@dataclass(frozen=True, eq=False)
class Alloc:
    buffer: Buffer
    span: Span


@dataclass(frozen=True, eq=False)
class Write:
    """Stores the box `extents` of a value, which fits both, or combines it with what is there by the op `combine`."""

    window: Window
    value: Value
    extents: Shape
    span: Span
    tiles: Tiles
    combine: str | None = None


@dataclass(frozen=True, eq=False)
class Scatter:
    """Stores each element of `value` in order, with its coordinate on `axis` taken from `positions`."""

    buffer: Buffer
    axis: int
    positions: Value
    value: Value
    extents: Shape
    span: Span
    combine: str | None = None


@dataclass(frozen=True, eq=False)
class Let:
    """Binds an index symbol to the value of an int64 scalar."""

    symbol: Symbol
    value: Value
    span: Span


@dataclass(frozen=True)
class Message:
    """A `str.format` template and the run-time values of its fields."""

    template: str
    values: tuple[Value, ...] = ()


@dataclass(frozen=True, eq=False)
class Check:
    """Stops the kernel unless every valid element of `condition` holds. The message's values are read there."""

    condition: Value
    message: Message
    span: Span


@dataclass(frozen=True, eq=False)
class Print:
    """Prints a message, which holds its own line end."""

    message: Message
    span: Span


@dataclass(frozen=True, eq=False)
class Collective:
    kind: str
    combine: str
    value: Value
    result: Buffer
    span: Span


@dataclass(frozen=True, eq=False)
class Send:
    """Starts a collective. Only the passes make one.

    With the kind "shard", it sends just the next shard of a `reduce_scatter`, counting round from the rank after this.
    """

    kind: str
    combine: str
    value: Value
    channel: int
    span: Span


@dataclass(frozen=True, eq=False)
class Receive:
    """Completes the oldest collective that was started on its channel."""

    result: Buffer
    channel: int
    span: Span


@dataclass(frozen=True, eq=False)
class Loop:
    """A counted loop with a positive step. `assumed_parallel` is the author's `parallel=True`."""

    variable: Symbol
    start: Index
    stop: Index
    step: Index
    body: Block
    span: Span
    assumed_parallel: bool = False


@dataclass(frozen=True, eq=False)
class If:
    condition: Value
    then: Block
    otherwise: Block
    span: Span


@dataclass(frozen=True, eq=False)
class Forever:
    """A loop that only `break` ends."""

    body: Block
    span: Span


@dataclass(frozen=True, eq=False)
class Jump:
    kind: Literal["break", "continue"]
    span: Span


Statement = (
    Value | Alloc | Write | Scatter | Let | Check | Print | Collective | Send | Receive | Loop | If | Forever | Jump
)
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Function:
    signature: Signature
    body: Block


def arguments_of(signature: Signature) -> tuple[Buffer | Symbol, ...]:
    """The C function's arguments. Each tensor is followed by its sizes and strides that have not appeared yet."""
    found: dict[Buffer | Symbol, None] = {}
    for parameter in signature.parameters:
        found |= dict.fromkeys([parameter.symbol or parameter.buffer, *_layout_symbols(parameter.buffer)])
    for buffer in signature.result_buffers:
        found |= dict.fromkeys([buffer, *_layout_symbols(buffer)])
    found |= dict.fromkeys([signature.rank] if signature.rank else [])
    return tuple(argument for argument in found if argument not in dict(signature.derived))


def _layout_symbols(buffer: Buffer) -> Iterator[Symbol]:
    for size in buffer.shape + buffer.strides:
        yield from sorted(size.symbols, key=lambda symbol: symbol.key)


def value_of_index(at: Index, span: Span) -> Value:
    return Value(INDEX, (), IndexAttrs(at), INT64, (), (), span, Tiles())


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case Loop() | Forever():
            return (statement.body,)
        case If():
            return (statement.then, statement.otherwise)
    return ()


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    match statement:
        case Loop() | Forever():
            return replace(statement, body=change(statement.body))
        case If():
            return replace(statement, then=change(statement.then), otherwise=change(statement.otherwise))
    return statement


def filtered(block: Block, keep: Callable[[Statement], bool]) -> Block:
    """The block with only the statements, at any depth, that `keep` accepts."""
    return tuple(map_blocks(statement, lambda inner: filtered(inner, keep)) for statement in block if keep(statement))


def walk(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def jumps_out_of(block: Block) -> set[str]:
    """The kinds of the jumps that leave the block."""
    own = {each.kind for each in block if isinstance(each, Jump)}
    return own.union(*(jumps_out_of(each.then + each.otherwise) for each in block if isinstance(each, If)))


def operands_of(statement: Statement) -> tuple[Value, ...]:
    match statement:
        case Value():
            return statement.operands
        case Write() | Let() | Collective() | Send():
            return (statement.value,)
        case Scatter():
            return (statement.positions, statement.value)
        case Check():
            return (statement.condition, *statement.message.values)
        case Print():
            return statement.message.values
        case If():
            return (statement.condition,)
    return ()


def indices_of(statement: Statement) -> Iterator[Index]:
    match statement:
        case Value():
            yield from statement.valid
            for attribute in vars(statement.attributes).values():
                parts = attribute.offsets if isinstance(attribute, Window) else attribute
                yield from (p for p in (parts if isinstance(parts, tuple) else [parts]) if isinstance(p, Index))
        case Write():
            yield from statement.window.offsets + statement.extents
        case Scatter():
            yield from statement.extents
        case Loop():
            yield from (statement.start, statement.stop, statement.step)


def window_read(statement: Statement) -> Window | None:
    attributes = statement.attributes if isinstance(statement, Value) else None
    return attributes.window if isinstance(attributes, ReadAttrs) else None


def inputs_of(statement: Statement) -> list[Value | Buffer | Symbol]:
    """What the statement itself reads, not its body."""
    window = window_read(statement)
    symbols = (symbol for at in indices_of(statement) for symbol in at.symbols)
    return [*operands_of(statement), *([window.buffer] if window else []), *symbols]


def defined_by(statement: Statement) -> Value | Buffer | Symbol | None:
    match statement:
        case Let(thing) | Alloc(thing) | Loop(thing):
            return thing
    return statement if isinstance(statement, Value) else None


def buffer_written(statement: Statement) -> Buffer | None:
    match statement:
        case Write():
            return statement.window.buffer
        case Scatter():
            return statement.buffer
        case Collective() | Receive():
            return statement.result
    return None


def buffer_touched(statement: Statement) -> Buffer | None:
    window = window_read(statement)
    return window.buffer if window else buffer_written(statement)


def buffers_written(block: Block) -> set[Buffer]:
    return {buffer for statement in walk(block) if (buffer := buffer_written(statement))}
