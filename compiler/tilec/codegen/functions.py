"""Loop IR as C functions: the kernel, and a worker for each parallel loop."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import PurePath

from tilec.codegen.expressions import Expressions, element_type, is_variable, variable_type
from tilec.codegen.text import Names, comment, identifier, string
from tilec.diagnostics import Source, Span
from tilec.ir import loops
from tilec.ir.index import ONE, Index, Symbol, product
from tilec.ir.loop_traversal import (
    buffers_declared,
    buffers_used,
    indices_used,
    is_innermost,
    places_of,
    symbols_defined,
    walk,
)
from tilec.ir.memory import Buffer
from tilec.ir.tile import Jump, arguments_of

Argument = Buffer | Symbol
_INDENT = "    "
_WIDTH = 120


def wrapped(head: str, items: Iterable[str], tail: str, separator: str = ", ") -> list[str]:
    """A list of parameters or arguments, broken between items only."""
    text = head + separator.join(item.replace(" ", "\0") for item in items) + tail
    lines = textwrap.wrap(text, _WIDTH, subsequent_indent=_INDENT * 2, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


class Functions:
    def __init__(self, function: loops.Function, *, fenced: bool = False, quotes_again: bool = False) -> None:
        """With `quotes_again`, a source line is quoted wherever its code resumes, not just where it begins."""
        self._quotes_again = quotes_again
        self._function = function
        self._fenced = fenced
        self.names = Names()
        self._c = Expressions(self.names)
        self._stem = identifier(function.signature.name).rstrip("_")
        self.name = self.names.declare(self, f"{self._stem}_kernel")
        self.arguments = arguments_of(function.signature)
        self.sites: dict[Span, int] = {}
        self._workers: list[str] = []
        self._epilogues: dict[loops.Epilogue, str] = {}
        self._thread_slots = {slot.offset for slot in function.thread_slots}
        self._quoted: set[tuple[Source, int]] = set()

    def lines(self) -> list[str]:
        for at, statement in enumerate(s for s in walk(self._function.body) if isinstance(s, loops.Parallel)):
            self.names.declare(statement, f"{self._stem}_worker{at + 1}")
        for argument in (*self.arguments, *dict(self._function.signature.derived)):
            self.names.declare(argument, argument.name)
        head = wrapped(f"static int {self.name}(", ["tc_context *tc", *map(self.declaration, self.arguments)], ") {")
        body = [*self.derived_sizes(), *self._scratch(), *self._block(self._function.body), "return 0;"]
        includes = ['#include "tilec/routines/epilogue.h"', ""] * bool(self._epilogues)
        return [*includes, *self._workers, *head, *_indented(body), "}"]

    def declaration(self, thing: Argument) -> str:
        if isinstance(thing, Symbol):
            return f"int64_t {self.names[thing]}"
        if is_variable(thing):
            return f"{variable_type(thing)} {self.names[thing]}"
        read_only = thing.role == "parameter" and thing not in self._function.signature.written
        return f"{'const ' * read_only}{element_type(thing)} *{self.names[thing]}"

    def derived_sizes(self) -> Iterator[str]:
        for symbol, size in self._function.signature.derived:
            yield f"const int64_t {self.names[symbol]} = {self._c.index(size)};"

    def _scratch(self) -> Iterator[str]:
        function = self._function
        if not function.shared_slots + function.thread_slots:
            return
        for total, slots in (("shared_bytes", function.shared_slots), ("thread_bytes", function.thread_slots)):
            yield f"int64_t {total} = 0;"
            for slot in slots:
                sizes = dict.fromkeys(
                    f"TC_BYTES({_element_bytes(buffer)}, {', '.join(map(self._c.index, buffer.shape))})"
                    for buffer in slot.buffers
                )
                largest, *others = sizes
                for other in others:
                    largest = f"tc_max({largest}, {other})"
                yield f"const int64_t {self.names.declare(slot.offset, 'slot')} = {total};"
                yield f"{total} += {largest};"
        yield "char *scratch = tc_scratch(tc, shared_bytes, thread_bytes);"
        yield "if (!scratch) return tc->status;"
        if self._fenced:
            yield "tc_fence_off(tc->scratch);"

    def _site(self, span: Span) -> int:
        return self.sites.setdefault(span, len(self.sites))

    def _block(self, block: loops.Block) -> list[str]:
        lines: list[str] = []
        declaring: Buffer | None = None  # a variable whose declaration waits for its first value
        for statement, following in zip_longest(block, block[1:]):
            if not isinstance(statement, loops.Alloc):
                lines += self._quote(statement.span)
            if isinstance(statement, loops.Alloc) and _initializes(following, statement):
                declaring = statement.buffer
            elif declaring and isinstance(statement, loops.Store):
                lines.append(self._variable(declaring, self._c.expression(statement.value)))
                declaring = None
            else:
                lines += self._statement(statement)
        return lines

    def _quote(self, span: Span) -> Iterator[str]:
        if (span.source, span.line) not in self._quoted:
            if self._quotes_again:
                self._quoted.clear()
            self._quoted.add((span.source, span.line))
            yield comment(f"{PurePath(span.source.name).name}:{span.line}: {span.text.strip()}")

    def _variable(self, buffer: Buffer, value: str) -> str:
        return f"{variable_type(buffer)} {self.names.declare(buffer, buffer.name)} = {value};"

    def _braced(self, block: loops.Block, *first: str) -> list[str]:
        with self.names.scope():
            return _indented([*first, *self._block(block)])

    def _statement(self, statement: loops.Statement) -> Iterator[str]:
        c, names = self._c, self.names
        match statement:
            case loops.Alloc(buffer) if is_variable(buffer):
                yield self._variable(buffer, "{0}" if buffer.vector else "0")
            case loops.Alloc(buffer, _, None):
                yield f"{element_type(buffer)} {names.declare(buffer, buffer.name)}[{c.index(buffer.size)}];"
            case loops.Alloc(buffer, _, offset):
                base = "own_scratch" if offset in self._thread_slots else "scratch"
                names.declare(buffer, buffer.name)
                yield f"{self.declaration(buffer)} = ({element_type(buffer)} *)({base} + {names[offset]});"
                if self._fenced:
                    yield f"tc_fence_in({names[buffer]}, {_element_bytes(buffer)} * {c.factor(product(buffer.shape))});"
            case loops.Alias(buffer, choice, first, rest):
                names.declare(buffer, buffer.name)
                one, other = (c.pointer(window.buffer, window.offsets) for window in (first, rest))
                chosen = one if choice == 0 else f"{c.index(choice)} == 0 ? {one} : {other}"
                yield f"{self.declaration(buffer)} = {chosen};"
            case loops.Store():
                yield f"{c.store(statement)};"
            case loops.Append():
                yield from c.append(statement)
            case loops.Transpose():
                yield f"{c.transpose(statement)};"
            case loops.Prefetch():
                yield f"{c.prefetch(statement)};"
            case loops.Let(symbol, value):
                text = c.expression(value)
                yield f"const int64_t {names.declare(symbol, symbol.name)} = {text};"
            case loops.Check(condition, template, values, span):
                yield f"if (TC_UNLIKELY({c.negation(condition)}))"
                yield f"{_INDENT}return TC_FAIL(tc, {self._site(span)}, {string(template)}{c.fields(values)});"
            case loops.Print(template, values, span):
                yield f"TC_PRINT(tc, {self._site(span)}, {string(template)}{c.fields(values)});"
            case loops.Call():
                yield from self._call(statement)
            case loops.Collective(kind, combine, dtype, source, result, span, channel):
                what = str(self._site(span)), str(channel), *map(string, (kind, combine, dtype.name))
                shape = f"(const int64_t[]){{{', '.join(map(c.index, source.shape))}}}" if source else "NULL"
                memory = (names[buffer] if buffer else "NULL" for buffer in (source, result))
                items = ["tc", *what, *memory, str(source.rank if source else 0), shape]
                yield from wrapped("TC_COLLECTIVE(", items, ");")
            case loops.For():
                yield from self._for(statement)
            case loops.Parallel():
                yield from self._parallel(statement)
            case loops.If(condition, body, _, otherwise):
                yield f"if ({c.condition(condition)}) {{"
                yield from self._braced(body)
                if otherwise:
                    yield "} else {"
                    yield from self._braced(otherwise)
                yield "}"
            case loops.Forever(body):
                yield from ("for (;;) {", *self._braced(body, "TC_POLL(tc);"), "}")
            case Jump(kind):
                yield f"{kind};"

    def _call(self, call: loops.Call) -> Iterator[str]:
        c, epilogue = self._c, call.epilogue
        arguments = [c.argument(each) for each in call.arguments if not isinstance(each, loops.Epilogue)]
        if epilogue:
            name = self._epilogue(epilogue)
            captured = (c.argument(v) if isinstance(v, loops.Region) else c.expression(v) for v in call.captured)
            microkernel = f"{name}_microkernel" if epilogue.vectors else "NULL"
            fields = f"{name}_from_memory, {microkernel}, {epilogue.vectors}, &(struct {name}){{{', '.join(captured)}}}"
            arguments.append(f"&(tc_epilogue){{{fields}}}")
        if call.may_fail:
            yield from wrapped(f"if ({call.routine}(", ["tc", *arguments], ")) return tc_status(tc);")
        else:
            yield from wrapped(f"{call.routine}(", arguments, ");")

    def _epilogue(self, epilogue: loops.Epilogue) -> str:
        """Defines its functions ahead of the kernel's, as routines/epilogue.h describes, and returns their prefix."""
        if epilogue in self._epilogues:
            return self._epilogues[epilogue]
        name = self._epilogues[epilogue] = f"tc_{self._stem}_epilogue{len(self._epilogues) + 1}"
        outer, quoted = (self.names, self._c), self._quoted
        self.names, self._quoted = Names(), set()
        self._c = Expressions(self.names)
        assert epilogue.count is not None
        for thing in (epilogue.row, epilogue.column, epilogue.count, epilogue.total, *epilogue.parameters):
            self.names.declare(thing, thing.name)
        fields = {self.names[thing]: self.declaration(thing) for thing in epilogue.parameters}
        unpacked = [f"{declaration} = tc_given->{field};" for field, declaration in fields.items()]
        self._workers += _struct(name, fields.values())
        for suffix, counts, body in (("vector", [], epilogue.body), ("tail", [epilogue.count], epilogue.tail)):
            places = [epilogue.row, epilogue.column, *counts]
            parameters = [*map(self.declaration, places), self.declaration(epilogue.total)]
            head = wrapped(f"TC_OP void {name}_{suffix}(", [f"const struct {name} *tc_given", *parameters], ") {")
            self._workers += [*head, *self._braced(body, *unpacked), "}"]
        dtype = epilogue.total.dtype
        self._workers.append(f"TC_DEFINE_EPILOGUE({name}, {dtype.c_type}, {dtype.short})")
        self._workers += [*[f"TC_DEFINE_MICROKERNEL({name}, {epilogue.vectors})"] * bool(epilogue.vectors), ""]
        (self.names, self._c), self._quoted = outer, quoted
        return name

    def _for(self, loop: loops.For) -> list[str]:
        start, stop, step = map(self._c.index, (loop.start, loop.stop, loop.step))
        with self.names.scope():
            name = self.names.declare(loop.variable, loop.variable.name)
            advance = f"{name}++" if loop.step == ONE else f"{name} += {step}"
            is_long = not is_innermost(loop) or (loop.may_be_endless and not _runs_along_memory(loop))
            polls = _calls_routines(loop) or (loop.is_interruptible and is_long)
            body = self._braced(loop.body, *["TC_POLL(tc);"] * (polls and not loop.schedule.narrow))
        head = f"for (int64_t {name} = {start}; {name} < {stop}; {advance}) {{"
        pragmas = ["TC_NARROW_LANES"] * loop.schedule.narrow + ["TC_PARTLY_UNROLLED"] * loop.schedule.unrolled
        return [*pragmas, head, *body, "}"]

    def _parallel(self, parallel: loops.Parallel) -> list[str]:
        inside = list(walk(parallel.body))
        used: dict[Argument, None] = dict.fromkeys(buffer for s in inside for buffer in buffers_used(s))
        fenced_sizes = [size for buffer in buffers_declared(parallel.body) for size in buffer.shape if self._fenced]
        for index in [*parallel.counts[1:], *fenced_sizes, *(index for s in inside for index in indices_used(s))]:
            used |= dict.fromkeys(sorted(index.symbols, key=lambda symbol: symbol.key))
        own = {*symbols_defined([parallel]), *buffers_declared(parallel.body)}
        captured = [thing for thing in used if thing not in own]
        fields = {self.names[thing]: self.declaration(thing) for thing in captured}
        arguments, prologue = list(fields), []
        if not self._thread_slots.isdisjoint(captured):
            fields |= {"scratch": "char *scratch", "thread_bytes": "int64_t thread_bytes"}
            arguments += ["scratch + shared_bytes", "thread_bytes"]
            prologue.append("char *own_scratch = scratch + worker * thread_bytes;")
        quoted, self._quoted = self._quoted, set()
        with self.names.scope():
            body = [*prologue, *self._tasks(parallel), "return 0;"]
        self._quoted = quoted
        name = self.names[parallel]
        unpacked = [f"{declaration} = tc_given->{field};" for field, declaration in fields.items()]
        self._workers += [
            *_struct(name, fields.values()),
            f"static int {name}(tc_context *tc, tc_team *team, int worker, const void *tc_captured) {{",
            *_indented([f"const struct {name} *tc_given = tc_captured;", *unpacked, *body]),
            "}",
            "",
        ]
        tasks, work = self._c.index(product(parallel.counts)), self._c.index(parallel.work)
        return wrapped("TC_PARALLEL(", ["tc", tasks, work, name, *arguments], ");")

    def _tasks(self, parallel: loops.Parallel) -> Iterator[str]:
        """The worker's loop. Only the first task of a range is divided into coordinates; the rest count on from it."""
        yield "for (int64_t task, task_end; tc_take(team, worker, &task, &task_end);) {"
        names = [self.names.declare(variable, variable.name) for variable in parallel.variables]
        advance = f"++{names[0]}"
        for at, (name, count) in enumerate(zip(names, parallel.counts, strict=True)):
            later: Index = product(parallel.counts[at + 1 :])
            divided = "task" + (f" / {self._c.factor(later)}" if later != ONE else "")
            yield f"{_INDENT}int64_t {name} = {divided}{f' % {self._c.factor(count)}' if at else ''};"
            if at:
                advance = f"++{name} < {self._c.index(count)} ? 0 : ({name} = 0, {advance})"
        yield f"{_INDENT}for (; task < task_end; task++, {advance}) {{"
        yield from _indented(self._braced(parallel.body))
        yield from (f"{_INDENT}}}", "}")


def _struct(name: str, fields: Iterable[str]) -> list[str]:
    return wrapped(f"struct {name} {{ ", (f"{field};" for field in fields), " };", separator=" ")


def _initializes(store: loops.Statement | None, alloc: loops.Alloc) -> bool:
    if not (isinstance(store, loops.Store) and store.buffer is alloc.buffer and is_variable(alloc.buffer)):
        return False
    return not store.combine and list(buffers_used(store)).count(alloc.buffer) == 1


def _element_bytes(buffer: Buffer) -> str:
    return f"sizeof({element_type(buffer)})" if buffer.vector else str(buffer.dtype.size)


def _runs_along_memory(loop: loops.For) -> bool:
    """Whether each iteration touches another element, so that there are no more than a tensor has."""
    places = (place for statement in loop.body for place in places_of(statement))
    slopes = (place.buffer.address(place.position).slope(loop.variable) for place in places)
    return any(slope is not None and slope.constant for slope in slopes)


def _calls_routines(loop: loops.For) -> bool:
    return any(isinstance(statement, loops.Call) for statement in walk(loop.body))


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]
