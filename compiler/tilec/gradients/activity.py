"""Activity analysis: finds the values and buffers that depend on an input, and that an output depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tilec.analysis.liveness import reached
from tilec.diagnostics import CompileError
from tilec.gradients.max_subtraction import cancelling_maxima
from tilec.gradients.replay import CUSTOM
from tilec.ir import tile
from tilec.ir.attributes import IndexAttrs
from tilec.ir.index import Symbol
from tilec.ir.memory import Buffer
from tilec.ir.tile import INDEX, Block, Statement, Value
from tilec.ops.elementwise.bits import TO_BITS, TO_HALF_BITS
from tilec.ops.primitives import CAST

Thing = Value | Buffer | Symbol


def active_in(body: Block, inputs: Iterable[Buffer], outputs: Iterable[Buffer]) -> set[Thing]:
    """All that needs a gradient. Raises an error if one would have to pass through the bits of a float."""
    users: dict[Thing, list[Thing]] = defaultdict(list)
    sources: dict[Thing, list[Thing]] = defaultdict(list)
    constants = cancelling_maxima(body)
    for statement in tile.walk(body):
        for source, user in () if statement in constants else _flows(statement):
            users[source].append(user)
            sources[user].append(source)
    active = reached(inputs, users) & reached(outputs, sources)
    for statement in tile.walk(body):
        if isinstance(statement, Value) and statement in active and statement.op in (TO_BITS, TO_HALF_BITS):
            hint = "if the result is meant as a constant, write bitcast(detach(t), ...); or give the kernel a backward"
            raise CompileError("`bitcast` has no derivative, but a result depends on it", hint, span=statement.span)
        if isinstance(statement, Value) and statement in active and statement.op.kind == "quantise":
            raise CompileError("a product with round_to_int8 has no derivative", "leave that out", span=statement.span)
    return active


def _flows(statement: Statement) -> Iterator[tuple[Thing, Thing]]:
    match statement:
        case Value() if window := tile.window_read(statement):
            yield window.buffer, statement
        case Value() if statement.op is INDEX:
            yield from ((symbol, statement) for symbol in statement.attrs(IndexAttrs).index.symbols)
        case Value() if statement.op is CUSTOM:
            yield from ((operand, statement) for operand in statement.operands[1:])
        case Value() if _passes_changes_on(statement):
            operands = statement.operands[:1] if statement.op.kind == "gather" else statement.operands
            yield from ((operand, statement) for operand in operands)
        case tile.Let(symbol, value):
            yield value, symbol
        case tile.Write() | tile.Scatter() | tile.Collective() if buffer := tile.buffer_written(statement):
            yield statement.value, buffer


def _passes_changes_on(value: Value) -> bool:
    """Whether the op has a derivative, or must be reported. Tests, positions and roundings are piecewise constant."""
    if value.dtype.kind == "bool" or value.op.kind in ("leaf", "arg_reduce", "sort", "unpack"):
        return False
    if value.op.kind != "elementwise" or value.op.derivative or value.op in (TO_BITS, TO_HALF_BITS):
        return True
    return value.operands[0].dtype.kind == "int" or (value.op is CAST and value.dtype.is_inexact)
