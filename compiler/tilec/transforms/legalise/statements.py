"""Legalises a function's statements and its memory.

    %1 = read(z[0:])                   %1 = read(z[0:, 0]); %2 = read(z[0:, 1])
    y[0:] = conj(%1)           ->      y[0:, 0] = %1; y[0:, 1] = neg(%2)

A complex argument gets a last axis for its interleaved parts. Each part of any other tensor has a buffer of its own.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.ir import tile
from tilec.ir.builder import Builder, current
from tilec.ir.index import ONE, ZERO, index
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Statement, Value
from tilec.ops.movement.joining import stack
from tilec.ops.primitives import arrange
from tilec.transforms.legalise.values import Splitter, is_legal, part_count, part_dtype
from tilec.transforms.simplify import simplify


def legalise(function: tile.Function) -> tile.Function:
    signature = function.signature
    arguments = [*(parameter.buffer for parameter in signature.parameters), *signature.result_buffers]
    values = (statement for statement in tile.walk(function.body) if isinstance(statement, Value))
    if all(map(is_legal, values)) and all(part_dtype(buffer.dtype) is buffer.dtype for buffer in arguments):
        return function
    new, builder = {buffer: _as_argument(buffer) for buffer in arguments}, Builder(signature.span, int)
    builder.derived = dict(signature.derived)
    with builder.active():
        body = _Legaliser(new).block(function.body)
    signature = replace(
        signature,
        parameters=tuple(replace(each, buffer=new[each.buffer]) for each in signature.parameters),
        results=tuple(replace(each, buffer=new[each.buffer]) for each in signature.results),
        written=frozenset(map(new.__getitem__, signature.written)),
        derived=tuple(builder.derived.items()),
    )
    return simplify(tile.Function(signature, body))


def _as_argument(buffer: Buffer) -> Buffer:
    if (dtype := part_dtype(buffer.dtype)) is buffer.dtype:
        return buffer
    if buffer.dtype.kind != "complex":
        return replace(buffer, dtype=dtype, stands_for=buffer)
    strides = buffer.given_strides and (*(stride * 2 for stride in buffer.given_strides), ONE)
    return replace(buffer, dtype=dtype, shape=(*buffer.shape, index(2)), given_strides=strides, stands_for=buffer)


class _Legaliser:
    def __init__(self, arguments: dict[Buffer, Buffer]) -> None:
        self._buffers = {old: [new] for old, new in arguments.items()}
        self._splitter = Splitter(self._windows_of)
        self._parts = self._splitter.parts

    def _windows_of(self, window: Window) -> list[Window]:
        buffers = self._buffers[window.buffer]
        if buffers[0].rank > window.buffer.rank:
            return [replace(window, buffer=buffers[0], offsets=(*window.offsets, part)) for part in (ZERO, ONE)]
        return [replace(window, buffer=buffer) for buffer in buffers]

    def block(self, block: Block) -> Block:
        builder, outer = current(), current().block
        builder.block = statements = list[Statement]()
        for statement in block:
            builder.span, builder.emitted = statement.span, 0
            builder.tiles = statement.tiles if isinstance(statement, Value | tile.Write) else tile.Tiles()
            self._statement(statement)
        builder.block = outer
        return tuple(statements)

    def _message(self, message: tile.Message) -> tile.Message:
        return replace(message, values=tuple(self._parts[value][0] for value in message.values))

    def _statement(self, old: Statement) -> None:
        emit, parts = current().emit, self._parts
        match old:
            case Value():
                self._splitter.split(old)
            case tile.Alloc(buffer):
                names = (
                    [buffer.name + suffix for suffix in ("_re", "_im")]
                    if part_count(buffer.dtype) == 2
                    else [buffer.name]
                )
                self._buffers[buffer] = [replace(buffer, name=name, dtype=part_dtype(buffer.dtype)) for name in names]
                for each in self._buffers[buffer]:
                    emit(replace(old, buffer=each))
            case tile.Write():
                for window, part in zip(self._windows_of(old.window), parts[old.value], strict=True):
                    emit(replace(old, window=window, value=part))
            case tile.Scatter():
                self._scatter(replace(old, positions=parts[old.positions][0]))
            case tile.Collective():
                for result, part in zip(self._buffers[old.result], parts[old.value], strict=True):
                    emit(replace(old, result=result, value=part))
            case tile.Let():
                emit(replace(old, value=parts[old.value][0]))
            case tile.Check():
                emit(replace(old, condition=parts[old.condition][0], message=self._message(old.message)))
            case tile.Print():
                emit(replace(old, message=self._message(old.message)))
            case tile.If():
                emit(tile.map_blocks(replace(old, condition=parts[old.condition][0]), self.block))
            case _:
                emit(tile.map_blocks(old, self.block))

    def _scatter(self, old: tile.Scatter) -> None:
        buffers, parts, positions = self._buffers[old.buffer], self._parts[old.value], old.positions
        if buffers[0].rank > old.buffer.rank:
            parts, positions = (
                (stack(parts, -1),),
                arrange(positions, range(positions.rank), (*positions.shape, index(2))),
            )
            old = replace(old, positions=positions, extents=(*old.extents, index(2)))
        for buffer, part in zip(buffers, parts, strict=True):
            current().emit(replace(old, buffer=buffer, value=part))
