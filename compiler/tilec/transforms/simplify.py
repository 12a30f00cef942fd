"""Shares equal values, hoists loop-invariant ones, and turns updates of a buffer by itself into accumulations."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace

from tilec.ir import tile
from tilec.ir.dtypes import INT64
from tilec.ir.index import Compound, Index, Symbol, at_most, maximum, minimum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import INDEX, Block, Statement, Value, Write
from tilec.ops import elementwise as ew
from tilec.ops.primitives import ARRANGE, CONSTANT, READ
from tilec.ops.tiles import OVERLAY
from tilec.transforms.dead_code import without_dead_code
from tilec.transforms.hoist import hoist_invariants
from tilec.transforms.privatise import privatise

_FOLDS = {ew.ADD.op: "add", ew.SUB.op: "add", ew.MAXIMUM.op: "maximum", ew.MINIMUM.op: "minimum"}
_LONGEST_CHAIN = 8


def simplify(function: tile.Function) -> tile.Function:
    body = privatise(without_dead_code(function.body))
    # The first round drops the copies of a variable into itself, which would hide accumulations from the second.
    for _ in range(2):
        body = without_dead_code(_Simplifier(body).block(body))
    return replace(function, body=hoist_invariants(body))


class _Simplifier:
    def __init__(self, body: Block) -> None:
        self._uses = Counter(operand for statement in tile.walk(body) for operand in tile.operands_of(statement))
        self._new: dict[Value, Value] = {}
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._clock = itertools.count(1)
        self._versions: dict[Buffer, int] = {}  # changes whenever the contents may have
        self._version_read: dict[Value, int] = {}
        self._lets: dict[Symbol, Value] = {}

    def block(self, block: Block) -> Block:
        self._known = self._known.new_child()
        statements = tuple(new for statement in block for new in self._statement(statement))
        self._known = self._known.parents
        return statements

    def _overwrite(self, buffers: set[Buffer]) -> None:
        self._versions.update((buffer, next(self._clock)) for buffer in buffers)

    def _message(self, message: tile.Message) -> tile.Message:
        return replace(message, values=tuple(self._new[value] for value in message.values))

    def _statement(self, statement: Statement) -> Iterator[Statement]:
        new = self._new
        match statement:
            case Value():
                yield from self._value(statement)
            case Write():
                yield from self._write(replace(statement, value=new[statement.value]))
            case tile.Scatter():
                self._overwrite({statement.buffer})
                yield replace(statement, positions=new[statement.positions], value=new[statement.value])
            case tile.Collective():
                self._overwrite({statement.result})
                yield replace(statement, value=new[statement.value])
            case tile.Let():
                self._lets[statement.symbol] = new[statement.value]
                yield replace(statement, value=new[statement.value])
            case tile.Check():
                condition = new[statement.condition]
                if ("checked", condition) not in self._known:
                    self._known["checked", condition] = condition
                    yield tile.Check(condition, self._message(statement.message), statement.span)
            case tile.Print():
                yield tile.Print(self._message(statement.message), statement.span)
            case tile.Loop() if _runs_once(statement):
                start = Value(INDEX, (), {"index": statement.start}, INT64, (), (), statement.span, tile.Tiles())
                for inner in (start, tile.Let(statement.variable, start, statement.span), *statement.body):
                    yield from self._statement(inner)
            case tile.Loop() | tile.Forever():
                written = tile.buffers_written(statement.body)
                self._overwrite(written)
                yield replace(statement, body=self.block(statement.body))
                self._overwrite(written)
            case tile.If():
                yield self._branch(statement)
            case _:
                yield statement

    def _branch(self, branch: tile.If) -> tile.If:
        written = tile.buffers_written(branch.then + branch.otherwise)
        before = {buffer: self._versions.get(buffer, 0) for buffer in written}
        then = self.block(branch.then)
        self._versions.update(before)
        otherwise = self.block(branch.otherwise)
        self._overwrite(tile.buffers_written(then + otherwise))
        return tile.If(self._new[branch.condition], then, otherwise, branch.span)

    def _value(self, old: Value) -> Iterator[Value]:
        operands = tuple(self._new[operand] for operand in old.operands)
        window = tile.window_read(old)
        version = self._versions.get(window.buffer, 0) if window else 0
        # 0.0 equals -0.0 and NaN equals nothing, so numbers are compared as text.
        attributes = repr(old.attributes["number"]) if old.op is CONSTANT else tuple(old.attributes.items())
        key = (old.op, operands, attributes, old.dtype, old.shape, old.valid, version)
        if key not in self._known:
            self._known[key] = value = replace(old, operands=operands)
            self._version_read[value] = version
            yield value
        self._new[old] = self._known[key]
        self._uses[self._new[old]] += self._uses[old]

    def _is_content(self, value: Value, window: Window) -> bool:
        """Whether the value is what the window holds right now."""
        if value.op is INDEX and isinstance(symbol := value.attributes["index"].atom, Symbol):
            value = self._lets.get(symbol, value)
        unchanged = self._version_read.get(value) == self._versions.get(window.buffer, 0)
        return value.op is READ and value.attributes["window"] == window and unchanged

    def _write(self, write: Write) -> Iterator[Statement]:
        value, window = write.value, write.window
        if write.combine is None and self._is_content(value, window):
            return
        if write.combine is None and value.op is OVERLAY and self._is_content(value.operands[1], window):
            top = value.operands[0]
            yield from self._write(replace(write, value=top, extents=tuple(map(minimum, write.extents, top.valid))))
            return
        folded = None if write.combine else self._integer_fold(write) or self._folds(write, value, _LONGEST_CHAIN)
        self._overwrite({window.buffer})
        yield from folded or [write]

    def _folds(self, write: Write, value: Value, depth: int) -> list[Statement] | None:
        """`dst = dst + a + b` as `dst += a; dst += b`."""
        if value.op not in _FOLDS or self._uses[value] > 1 or depth == 0:
            return None
        rounds = write.window.buffer.dtype.held is not write.window.buffer.dtype
        for mine, term in (value.operands, value.operands[::-1])[: 1 if value.op is ew.SUB.op else 2]:
            if self._is_content(mine, write.window):
                return _fold(write, value, term)
            alike = _FOLDS.get(mine.op) == _FOLDS[value.op] and not rounds
            if alike and (earlier := self._folds(write, mine, depth - 1)):
                return [*earlier, *_fold(write, value, term)]
        return None

    def _integer_fold(self, write: Write) -> list[Statement] | None:
        """Run-time integers are indices, so a counter is updated by an index expression."""
        if write.value.op is not INDEX:
            return None
        total: Index = write.value.attributes["index"]
        for symbol in total.symbols & self._lets.keys():
            if not self._is_content(self._lets[symbol], write.window):
                continue
            combine, term = "add", total - symbol
            if isinstance(atom := total.atom, Compound) and atom.kind != "div":
                combine, extreme = ("minimum", minimum) if atom.kind == "min" else ("maximum", maximum)
                term = extreme(*(arg for arg in atom.args if arg.atom is not symbol))
            if symbol not in term.symbols:
                value = replace(write.value, attributes={"index": term})
                return [value, replace(write, value=value, combine=combine)]
        return None


def _fold(write: Write, total: Value, term: Value) -> list[Statement]:
    made: list[Statement] = []
    if total.op is ew.SUB.op:
        made.append(term := replace(term, op=ew.NEG.op, operands=(term,), attributes={}, name=""))
    if term.rank < total.rank:
        term = Value(ARRANGE, (term,), {"axes": ()}, term.dtype, total.shape, total.shape, total.span, total.tiles)
        made.append(term)
    return [*made, replace(write, value=term, combine=_FOLDS[total.op])]


def _runs_once(loop: tile.Loop) -> bool:
    once = at_most(loop.start + 1, loop.stop) and at_most(loop.stop, loop.start + loop.step)
    return once and not any(isinstance(statement, tile.Jump) for statement in tile.walk(loop.body))
