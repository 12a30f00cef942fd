"""Prints loop IR as text."""

from __future__ import annotations

from collections.abc import Iterator

from tilec.ir import loops
from tilec.ir.index import Compound, Index, Symbol
from tilec.ir.memory import Buffer, Window
from tilec.ir.nests import Axis, LoopSchedule, Nest
from tilec.ir.tile import Jump


def print_loops(function: loops.Function) -> str:
    lines = [f"kernel {function.signature.name}:", *_Printer().block(function.body)]
    return "".join(f"{line}\n" for line in lines)


def _schedule_text(schedule: LoopSchedule) -> str:
    parts = {
        f"in tiles of {schedule.tile}": schedule.tile,
        f"by {schedule.vectors} x lanes": schedule.vectors,
        "by narrow lanes": schedule.narrow,
        "unrolled": schedule.unrolled,
        f"unrolled and jammed by {schedule.jam}": schedule.jam > 1,
    }
    return "".join(f" {text}" for text, applies in parts.items() if applies)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Buffer | Symbol, str] = {}
        self._counts: dict[str, int] = {}

    def show(self, thing: object) -> str:
        match thing:
            case Buffer() | Symbol():
                if thing not in self._names:
                    self._counts[thing.name] = count = self._counts.get(thing.name, 0) + 1
                    self._names[thing] = thing.name if thing.name and count == 1 else f"{thing.name or 't'}.{count}"
                return self._names[thing]
            case Index():
                return thing.format(self.show)
            case Compound():
                return f"{thing.kind}({self.show(thing.args)})"
            case loops.Const():
                return repr(thing.number)
            case loops.IndexValue():
                return self.show(thing.index)
            case loops.Apply():
                return f"{'v' * thing.vector}{thing.on.short}.{thing.op}({self.show(thing.operands)})"
            case Axis():
                blocks = f" by {self.show(thing.block_size)}" if thing.block_size not in (None, 1) else ""
                bounds = self.show((thing.start, thing.stop))
                return f"{thing.kind} {self.show(thing.variable)} in range({bounds}){blocks}"
            case loops.Load() | loops.Store() | loops.Prefetch() | loops.Transpose():
                place = self.show(thing.buffer) + (f"[{self.show(thing.position)}]" if thing.position else "")
                return place + self._lanes(getattr(thing, "lanes", None))
            case loops.Region():
                corner = f"{self.show(thing.buffer)}[{self.show(thing.corner)}]"
                return f"{thing.mode} {corner} of [{self.show(thing.extents)}]"
            case loops.Epilogue():
                return "epilogue"
            case Window():
                return f"{self.show(thing.buffer)}[{self.show(thing.offsets)}]"
            case tuple():
                return ", ".join(map(self.show, thing))
        return repr(thing)

    def _lanes(self, lanes: loops.Lanes | None) -> str:
        if lanes is None:
            return ""
        spread = f"at {self.show(lanes.offsets)}" if lanes.offsets else f"by {self.show(lanes.stride)}"
        return f"<{self.show(lanes.count) if lanes.count else 'all'} {spread}>"

    def block(self, block: loops.Block) -> Iterator[str]:
        return (f"    {line}" for statement in block for line in self._statement(statement))

    def _statement(self, statement: loops.Statement) -> Iterator[str]:
        show = self.show
        match statement:
            case loops.Alloc(buffer, _, offset):
                shape = f"[{show(buffer.shape)}]" * bool(buffer.rank) + " vector" * buffer.vector
                yield f"alloc {show(buffer)}: {buffer.dtype}{shape}{f' in {show(offset)}' if offset else ''}"
            case loops.Alias(buffer, choice, first, rest):
                yield f"alias {show(buffer)} = {show(first)} if {show(choice)} == 0 else {show(rest)}"
            case loops.Store():
                how = f"{'running ' * statement.running}{'fused ' * statement.fused}{statement.combine or ''}"
                arg = statement.arg_index
                tracking = arg and f", with the arg index {show(arg.value)} in {show(arg.buffer)}"
                yield f"{show(statement)} {how}= {show(statement.value)}{tracking or ''}"
            case loops.Append(count, mask, queues, values):
                yield f"append {show(values)} to {show(queues)} at {show(count)} if {show(mask)}"
            case loops.Transpose(columns, count=count, stores=stores):
                yield f"transpose {show(columns)}[:{show(count)}] {'into' if stores else 'from'} {show(statement)}"
            case Nest(axes, body, _, rule):
                reducing = f", {rule.combine} in {rule.dtype}, storing the {rule.stores}" if rule else ""
                yield f"{'product' if statement.product else 'nest'} {show(axes)}{reducing}:"
                yield from self.block(body)
            case loops.Prefetch():
                yield f"prefetch {show(statement)}"
            case loops.Let(symbol, value):
                yield f"let {show(symbol)} = {show(value)}"
            case loops.Check(condition, template, values):
                yield f"check {show((condition, template, *values))}"
            case loops.Print(template, values):
                yield f"print {show((template, *values))}"
            case loops.Call(routine, arguments):
                yield f"{routine}({show(arguments)})"
                if epilogue := statement.epilogue:
                    pairs = zip(epilogue.parameters, statement.captured, strict=True)
                    given = "".join(f", {show(parameter)} = {show(value)}" for parameter, value in pairs)
                    where = f"in registers, by {epilogue.vectors} x lanes" if epilogue.vectors else "tile by tile"
                    yield f"epilogue({show((epilogue.row, epilogue.column, epilogue.total))}{given}) {where}:"
                    yield from self.block(epilogue.body)
            case loops.Collective(kind, combine, _, source, result, _, channel):
                sent = f"{kind}({show(source)}, {combine})" if source else f"receive({channel})"
                yield f"{show(result)} = {sent}" if result else f"send({channel}, {sent})"
            case loops.For(variable, start, stop, step, body):
                yield f"for {show(variable)} in range({show((start, stop, step))}){_schedule_text(statement.schedule)}:"
                yield from self.block(body)
            case loops.Parallel(variables, counts, _, body):
                yield f"parallel {show(variables)} in grid({show(counts)}):"
                yield from self.block(body)
            case loops.If(condition, body, _, otherwise):
                yield f"if {show(condition)}{' in any lane' * statement.in_any_lane}:"
                yield from self.block(body)
                if otherwise:
                    yield "else:"
                    yield from self.block(otherwise)
            case loops.Forever(body):
                yield "forever:"
                yield from self.block(body)
            case Jump(kind):
                yield kind
