"""The rules that well-formed tile IR keeps. Breaking one is a bug in whatever built the IR."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tilec.diagnostics import InternalError
from tilec.ir import tile
from tilec.ir.attributes import ReduceAttrs
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.index import at_most
from tilec.ir.memory import Buffer, Window

_TESTS = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isfinite")
_CONVERSIONS = ("cast", "to_bits", "to_half_bits", "as_float", "as_half", "real", "imag", "complex")
_COMBINES = (None, "add", "maximum", "minimum")


def verify(function: tile.Function) -> None:
    signature = function.signature
    arguments: list[Any] = [parameter.buffer for parameter in signature.parameters]
    arguments += signature.result_buffers
    arguments += [symbol for parameter in signature.parameters for size in parameter.axes for symbol in size.symbols]
    arguments += [symbol for symbol in (signature.rank, *(p.symbol for p in signature.parameters)) if symbol]
    arguments += [symbol for symbol, _ in signature.derived]
    _Verifier(signature, arguments).block(function.body, in_loop=False)


class _Verifier:
    def __init__(self, signature: tile.Signature, arguments: Iterable[object]) -> None:
        self._signature = signature
        self._in_scope = set(arguments)
        self._at = signature.span

    def _require(self, holds: object, problem: str) -> None:
        if not holds:
            raise InternalError(self._at.describe(f"malformed tile IR: {problem}"))

    def _use(self, things: Iterable[Any]) -> None:
        for thing in things:
            self._require(thing in self._in_scope, f"{type(thing).__name__.lower()} `{thing.name}` is out of scope")

    def block(self, block: tile.Block, *, in_loop: bool, defining: Iterable[object] = ()) -> None:
        local: list[object] = []

        def define(thing: Any) -> None:
            self._require(thing not in self._in_scope, f"`{thing.name}` is defined twice")
            self._in_scope.add(thing)
            local.append(thing)

        for thing in defining:
            define(thing)
        for statement in block:
            self._at = statement.span
            self._use(tile.operands_of(statement))
            self._use(symbol for index in tile.indices_of(statement) for symbol in index.symbols)
            if written := tile.buffer_written(statement):
                self._use([written])
                declared = not written.is_argument or written in self._signature.written
                self._require(declared, f"the signature does not list `{written}` as written")
            self._statement(statement, in_loop)
            match statement:
                case tile.Value():
                    define(statement)
                case tile.Alloc(thing) | tile.Let(thing):
                    define(thing)
        self._in_scope.difference_update(local)

    def _statement(self, statement: tile.Statement, in_loop: bool) -> None:
        require = self._require
        match statement:
            case tile.Value():
                self._value(statement)
            case tile.Alloc(buffer):
                self._sized_at_launch(buffer)
            case tile.Write(window, value, extents, _, _, combine):
                self._window(window, value.rank)
                self._store(window.buffer, value, len(extents), combine)
            case tile.Scatter(buffer, axis, positions, value, extents, _, combine):
                require(positions.dtype.kind == "int", "the positions of a scatter are not integers")
                require(0 <= axis < buffer.rank == positions.rank == value.rank, "the ranks in a scatter differ")
                self._store(buffer, value, len(extents), combine)
            case tile.Let(_, value):
                require(value.dtype is INT64 and not value.rank, "a symbol is bound to what is not an int64 scalar")
            case tile.Check(condition):
                require(condition.dtype is BOOL, "what is checked is not bool")
            case tile.Print(message):
                require(not any(value.rank for value in message.values), "a tensor is printed")
            case tile.Collective(_, _, value, result):
                require(result.dtype is value.dtype.compute, "a collective changes the dtype")
            case tile.Loop(variable, _, _, step, body):
                require(not at_most(step, 0), "the step of a loop is not positive")
                self.block(body, in_loop=True, defining=[variable])
            case tile.If(condition, then, otherwise):
                require(condition.dtype is BOOL and not condition.rank, "the test of a branch is not a bool scalar")
                self.block(then, in_loop=in_loop)
                self.block(otherwise, in_loop=in_loop)
            case tile.Forever(body):
                self.block(body, in_loop=True)
            case tile.Jump(kind):
                require(in_loop, f"`{kind}` is outside a loop")

    def _sized_at_launch(self, thing: tile.Value | Buffer) -> None:
        self._use(symbol for size in thing.shape for symbol in size.symbols)
        self._require(all(size.at_launch for size in thing.shape), f"the shape {thing.shape} is not known at launch")

    def _window(self, window: Window, rank: int) -> None:
        self._use([window.buffer])
        fits = len(window.offsets) == window.buffer.rank and all(0 <= a < window.buffer.rank for a in window.axes)
        self._require(fits and len(window.axes) == len(window.steps) == rank, f"the window {window} has the wrong rank")

    def _store(self, buffer: Buffer, value: tile.Value, rank: int, combine: str | None) -> None:
        self._require(rank == value.rank, "the extents of a write have the wrong rank")
        fits = buffer.dtype.compute is value.dtype.compute
        self._require(fits, f"{value.dtype} is written to a buffer of {buffer.dtype}")
        self._require(combine in _COMBINES, f"a write cannot combine with `{combine}`")

    def _value(self, value: tile.Value) -> None:
        require, name = self._require, value.op.name
        self._sized_at_launch(value)
        require(len(value.valid) == value.rank, f"the shape and the valid shape of `{name}` differ in rank")
        require((value.op.kind == "leaf") == (not value.operands), f"`{name}` has the wrong number of operands")
        if window := tile.window_read(value):
            self._window(window, value.rank)
            stored = window.buffer.dtype
            require(stored.compute is value.dtype.compute, f"{value.dtype} is read from {stored}")
        elif value.op.kind == "elementwise":
            self._elementwise(value)
        elif value.op.kind in ("layout", "gather", "reduce"):
            require(value.operands[0].dtype.compute is value.dtype.compute, f"`{name}` changes the dtype")
        if value.op.kind in ("reduce", "arg_reduce"):
            axes = value.attrs(ReduceAttrs).axes
            require(value.rank + len(axes) == value.operands[0].rank, "a reduction has a wrong rank")

    def _elementwise(self, value: tile.Value) -> None:
        name, operands = value.op.name, value.operands
        for operand in (operand for operand in operands if operand.rank):
            # Sizes may be written differently where a requirement makes them equal.
            differ = (at_most(a + 1, b) or at_most(b + 1, a) for a, b in zip(operand.shape, value.shape, strict=True))
            same = operand.shape == value.shape or (operand.rank == value.rank and not any(differ))
            self._require(same, f"`{name}` of shape {list(value.shape)} has an operand of shape {list(operand.shape)}")
        if name == "where":
            self._require(operands[0].dtype is BOOL, "the condition of `where` is not bool")
            operands = operands[1:]
        if name not in _CONVERSIONS:
            compute = {operand.dtype.compute for operand in operands}
            self._require(len(compute) == 1, f"the operands of `{name}` differ in dtype")
            expected = {BOOL} if name in _TESTS else compute
            self._require(value.dtype.compute in expected, f"`{name}` gives {value.dtype}")
