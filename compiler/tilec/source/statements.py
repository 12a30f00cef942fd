"""The lines of a kernel's body. A value that is used once stands where it is used, if that keeps the line short."""

from __future__ import annotations

from collections import Counter
from string import Formatter

from tilec.ir import tile
from tilec.ir.index import ONE, ZERO, Index
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import INDEX, Block, Statement, Value
from tilec.ops.checks import escape_braces
from tilec.ops.primitives import CONSTANT, REARRANGE
from tilec.source.expressions import Expressions, is_repeated_number, subscript
from tilec.source.names import Names

_LONGEST_INLINED = 72
_MOVABLE = (REARRANGE, CONSTANT, INDEX)  # They cost nothing, so they are repeated wherever they are used.


class Body:
    def __init__(self, function: tile.Function, names: Names) -> None:
        self._names, self._expressions = names, Expressions(names, self._operand)
        self._written = tile.buffers_written(function.body)
        self._computed = {r.buffer for r in function.signature.results if not (r.made_at or r.is_zero_dim)}
        self._unused = {extent for result in function.signature.results for extent in result.valid or ()}
        self._tensors = {names[buffer] for buffer in self._written - self._computed}
        self._uses: Counter[Value] = Counter()
        self._count_uses(function.body)
        self._waiting: dict[Value, str] = {}
        self.lines: list[str] = []
        self._depth = 1
        for result in function.signature.results:
            if result.buffer not in self._computed:
                self._allocate(result.buffer)
        self._block(function.body)

    def _count_uses(self, block: Block) -> None:
        """Counts each value's uses. One in another block, or in a message, counts twice, so the value gets a name."""
        own = set(block)

        def use(value: Value, count: int) -> None:
            self._uses[value] += count if value in own else 2
            for operand in value.operands if value.op in _MOVABLE else ():
                use(operand, count)

        for statement in block:
            if not (isinstance(statement, Value) and statement.op in _MOVABLE):
                for operand in tile.operands_of(statement):
                    use(operand, 1)
            for field in statement.message.values if isinstance(statement, tile.Check | tile.Print) else ():
                use(field, 2)
            for inner in tile.blocks_of(statement):
                self._count_uses(inner)

    def _operand(self, value: Value) -> str:
        if value.op in _MOVABLE:
            return self._expressions.of(value)
        return self._waiting.pop(value) if value in self._waiting else self._names[value]

    def _say(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def _act(self, line: str) -> None:
        """Writes a line that may change memory, after naming the values not yet inlined, which may have read it."""
        while self._waiting:
            self._assign(value := next(iter(self._waiting)), self._waiting.pop(value))
        self._say(line)

    def _assign(self, thing: Value | Buffer, text: str) -> None:
        is_alias = thing.rank and text in self._tensors  # which would see the tensor change
        self._say(f"{self._names[thing]} = {text}{'[:]' if is_alias else ''}")

    def _block(self, block: Block) -> None:
        start = len(self.lines)
        for statement in block:
            self._statement(statement)
        self._waiting.clear()
        if len(self.lines) == start:
            self._say("pass")

    def _nested(self, heading: str, block: Block) -> None:
        self._act(f"{heading}:")
        self._depth += 1
        self._block(block)
        self._depth -= 1

    def _statement(self, statement: Statement) -> None:
        names, call, operand = self._names, self._names.call, self._operand
        match statement:
            case Value() if statement.op not in _MOVABLE:
                self._value(statement)
            case tile.Alloc(buffer):
                self._allocate(buffer)
            case tile.Write() if statement.window.buffer not in self._unused:
                self._write(statement)
            case tile.Scatter(buffer, axis, positions, value, _, _, combine):
                function = "scatter_add_" if combine else "scatter_"
                self._act(call(function, names[buffer], axis, operand(positions), operand(value)))
            case tile.Let(symbol, value):
                self._say(f"{names[symbol]} = {operand(value)}")
            case tile.Check(condition, message):
                test = call("all", operand(condition)) if condition.rank else operand(condition)
                self._say(f"assert {test}, {self._message(message)}")
            case tile.Print(message):
                self._say(call("print", self._message(message), end="''"))
            case tile.Collective(kind, combine, value, result):
                ops = [repr(combine)] * (kind != "all_gather")
                self._act(f"{names[result]}[:] = {call(kind, operand(value), *ops)}")
            case tile.Loop(variable, start, stop, step, body, _, assumed_parallel):
                bounds = [start, stop, step] if step != ONE else [start, stop] if start != ZERO else [stop]
                loop = call("loop", *bounds, *["parallel=True"] * assumed_parallel)
                self._nested(f"for {names[variable]} in {loop}", body)
            case tile.If(condition, then, otherwise):
                self._nested(f"if {operand(condition)}", then)
                if otherwise:
                    self._nested("else", otherwise)
            case tile.Forever(body):
                self._nested("while True", body)
            case tile.Jump(kind):
                self._say(kind)

    def _value(self, value: Value) -> None:
        text, window = self._expressions.of(value), tile.window_read(value)
        if text.isidentifier() and window and window.buffer not in self._written:
            self._names.give(value, text)
        elif self._uses[value] == 1 and len(text) <= _LONGEST_INLINED and (not value.name or window):
            self._waiting[value] = text
        else:
            self._assign(value, text)

    def _allocate(self, buffer: Buffer) -> None:
        zero = buffer.dtype.numpy.type(0).item()
        name = self._names[buffer]
        self._say(f"{name} = {self._names.call('tensor', buffer.shape, buffer.dtype) if buffer.rank else zero}")

    def _write(self, write: tile.Write) -> None:
        window, value, call = write.window, write.value, self._names.call
        buffer, name = window.buffer, self._names[window.buffer]
        fills = is_repeated_number(value) and window == Window.at(buffer) and write.extents == buffer.shape
        if buffer in self._computed and buffer.rank:
            text = self._operand(value)
            self._assign(buffer, call("cast", text, buffer.dtype) if buffer.dtype.is_half else text)
            return
        text = self._operand(value.operands[0] if fills else value)
        if not fills and write.extents != value.valid:
            text = self._expressions.cropped(text, value.shape, write.extents)
        target = name + ((subscript(self._key(write)) or "[:]") if buffer.rank else "")
        if write.combine in ("maximum", "minimum"):
            text = call(write.combine, target, text)
        is_new = self.lines and self.lines[-1].strip().startswith(f"{name} = {self._names.builtin('tensor')}(")
        if fills and is_new and not write.combine and value.operands[0].op is CONSTANT:
            self.lines.pop()
            function, *filler = ("zeros",) if text == "(0.0)" else ("full", text)
            self._assign(buffer, call(function, buffer.shape, *filler, buffer.dtype))
        else:
            self._act(f"{target} {'+=' if write.combine == 'add' else '='} {text}")

    def _key(self, write: tile.Write) -> list[str]:
        window, text_of = write.window, self._names.text_of

        def slice_text(k: int, start: Index) -> str:
            if (start, window.steps[k], write.extents[k]) == (ZERO, 1, window.buffer.shape[window.axes[k]]):
                return ":"
            step = window.steps[k]
            return f"{text_of(start)}:{text_of(start + write.extents[k] * step)}" + f":{step}" * (step != 1)

        return [
            slice_text(window.axes.index(axis), at) if axis in window.axes else text_of(at)
            for axis, at in enumerate(window.offsets)
        ]

    def _message(self, message: tile.Message) -> str:
        template, values = "", iter(message.values)
        for text, field, spec, _ in Formatter().parse(message.template):
            template += escape_braces(text)
            if field is not None:
                value = next(values)
                template += "..." if value.rank else f"{{{self._operand(value)}{f':{spec}' * bool(spec)}}}"
        return f"f{template!r}" if message.values else repr(message.template.format())
