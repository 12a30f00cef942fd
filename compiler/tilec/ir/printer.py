"""Prints tile IR as text. The same function always prints the same, so dumps can be compared."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from tilec.ir import tile
from tilec.ir.index import Compound, Index, Symbol
from tilec.ir.memory import Buffer, Window

_Named = tile.Value | Buffer | Symbol


def print_function(function: tile.Function) -> str:
    return "".join(f"{line}\n" for line in _Printer().function(function))


class _Printer:
    """Gives everything a unique name. Values print as `%name`; buffers and symbols are bare."""

    def __init__(self) -> None:
        self._names: dict[_Named, str] = {}
        self._taken: set[str] = set()
        self._suffixes: dict[str, Iterator[int]] = {}

    def name(self, thing: _Named) -> str:
        if thing not in self._names:
            sigil = "%" if isinstance(thing, tile.Value) else ""
            stem = f"{sigil}{thing.name}." if thing.name else sigil or ("buffer" if isinstance(thing, Buffer) else "s")
            name = sigil + thing.name
            while name == sigil or name in self._taken:
                name = f"{stem}{next(self._suffixes.setdefault(stem, itertools.count(1)))}"
            self._names[thing] = name
            self._taken.add(name)
        return self._names[thing]

    def show(self, thing: object) -> str:
        match thing:
            case tile.Value() | Buffer() | Symbol():
                return self.name(thing)
            case Index():
                return thing.format(self.show)
            case Compound():
                return f"{thing.kind}({self.listed(thing.args)})"
            case Window():
                return thing.format(self.show)
            case tile.Message():
                return ", ".join([repr(thing.template), *map(self.show, thing.values)])
            case tuple():
                return f"[{self.listed(thing)}]"
        return str(thing)

    def listed(self, things: Iterable[object]) -> str:
        return ", ".join(map(self.show, things))

    def _typed(self, thing: tile.Value | Buffer) -> str:
        return f"{self.name(thing)}: {thing.dtype}{self.show(thing.shape) if thing.rank else ''}"

    def function(self, function: tile.Function) -> Iterator[str]:
        signature = function.signature
        for parameter in signature.parameters:
            if parameter.symbol:
                self._names[parameter.symbol] = self.name(parameter.buffer)
        parameters = ", ".join(self._typed(parameter.buffer) for parameter in signature.parameters)
        results = ", ".join(
            self._typed(result.buffer) + (f" valid {self.show(result.valid)}" if result.valid else "")
            for result in signature.results
        )
        yield f"kernel {signature.name}({parameters}){f' -> ({results})' if results else ''}:"
        for symbol, size in signature.derived:
            yield f"    size {self.show(symbol)} = {self.show(size)}"
        for requirement in signature.requirements:
            yield f"    require {self.show(requirement.left)} {requirement.relation} {self.show(requirement.right)}"
        yield from self._block(function.body)

    def _block(self, block: tile.Block) -> Iterator[str]:
        lines = [line for statement in block for line in self._statement(statement)]
        return (f"    {line}" for line in lines or ["pass"])

    def _statement(self, statement: tile.Statement) -> Iterator[str]:
        show = self.show
        match statement:
            case tile.Value():
                yield self._value(statement)
            case tile.Alloc(buffer):
                yield f"{buffer.role} {self._typed(buffer)}"
            case tile.Write(window, value, extents, _, tiles, combine):
                stored = f"{show(window)} {_assignment(combine)} {show(value)}"
                yield stored + (f" over {show(extents)}{self._tiles(tiles)}" if extents else "")
            case tile.Scatter(buffer, axis, positions, value, extents, _, combine):
                place = f"{show(buffer)}[axis {axis} at {show(positions)}]"
                yield f"{place} {_assignment(combine)} {show(value)} over {show(extents)}"
            case tile.Let(symbol, value):
                yield f"let {show(symbol)} = {show(value)}"
            case tile.Check(condition, message):
                yield f"check {show(condition)}, {show(message)}"
            case tile.Print(message):
                yield f"print {show(message)}"
            case tile.Collective(kind, combine, value, result):
                yield f"{show(result)} = {kind}({show(value)}, {combine})"
            case tile.Send(kind, combine, value, channel):
                yield f"send({channel}, {kind}({show(value)}, {combine}))"
            case tile.Receive(result, channel):
                yield f"{show(result)} = receive({channel})"
            case tile.Loop(variable, start, stop, step, body, _, assumed_parallel):
                bounds = self.listed((start, stop, step))
                yield f"for {show(variable)} in loop({bounds}{', parallel' * assumed_parallel}):"
                yield from self._block(body)
            case tile.If(condition, then, otherwise):
                yield f"if {show(condition)}:"
                yield from self._block(then)
                if otherwise:
                    yield "else:"
                    yield from self._block(otherwise)
            case tile.Forever(body):
                yield "forever:"
                yield from self._block(body)
            case tile.Jump(kind):
                yield kind

    def _value(self, value: tile.Value) -> str:
        arguments = [*map(self.show, value.operands)]
        for key, attribute in vars(value.attributes).items():
            arguments.append(self.show(attribute) if value.op.kind == "leaf" else f"{key}={self.show(attribute)}")
        valid = f" valid {self.show(value.valid)}" if value.valid != value.shape else ""
        return f"{self._typed(value)}{valid} = {value.op.name}({', '.join(arguments)})"

    def _tiles(self, tiles: tile.Tiles) -> str:
        return "".join(f" {kind} tiles {self.show(sizes)}" for kind, sizes in vars(tiles).items() if sizes)


def _assignment(combine: str | None) -> str:
    return {None: "=", "add": "+="}.get(combine, f"{combine}=")
