"""Optimisation remarks: what the passes decided about each line of a kernel, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import get_args

from tilec.codegen.module import emit
from tilec.context import Choice, Context, Note, Topic
from tilec.diagnostics import Source
from tilec.ir import tile
from tilec.ir.index import Index, Symbol
from tilec.jit import tuning
from tilec.jit.cache.variants import describe
from tilec.jit.kernel import Kernel
from tilec.pipeline import lower_fully
from tilec.tools.calls import Arguments
from tilec.transforms.specialise import specialise
from tilec_runtime.targets import Target


@dataclass(frozen=True)
class Remark:
    topic: Topic
    text: str
    advice: str | None


@dataclass(frozen=True)
class Line:
    source: Source
    number: int
    remarks: tuple[Remark, ...]

    @property
    def place(self) -> str:
        return f"{PurePath(self.source.name).name}:{self.number}"

    @property
    def text(self) -> str:
        return self.source.lines[self.number - self.source.first_line]


@dataclass(frozen=True)
class Explanation:
    function: tile.Function
    sizes: dict[Symbol, int]
    tuning: str
    lines: tuple[Line, ...]
    """Every line of each file that the kernel has code in."""
    c: str

    def report(self) -> Iterator[list[tuple[str, str]]]:
        """Lines to print, each as pairs of a text and its style."""
        yield [(f"schedule: {self.tuning}", "")]
        for line in self.lines:
            if line.remarks:
                yield [(f"\n{line.place}", "bold"), (f"  {line.text.strip()}", "")]
            for remark in line.remarks:
                yield [(f"    {remark.topic:12}", "yellow" if remark.advice else "green"), (remark.text, "")]
                if remark.advice:
                    yield [(f"{'':16}hint: {remark.advice}", "")]


def explain(kernel: Kernel, arguments: Arguments, target: Target) -> Explanation:
    call = kernel.lower(**arguments)
    function, sizes = call.function, dict(call.sizes)
    variant = call.variant
    record = tuning.find(function.signature, variant, target)
    context = Context(target, record.schedule) if record else Context(target)
    if known := "; ".join(describe(variant)):
        context.note(function.signature.span, "specialised", known)
    specialised, originals = specialise(function, variant)
    meanings = {new: old for new, old in originals.items() if isinstance(old, Index) and old.symbols <= sizes.keys()}
    sizes |= {new: old.evaluate(sizes) for new, old in meanings.items()}
    lowered = lower_fully(specialised, context)
    for symbol, size in lowered.signature.derived:
        sizes[symbol] = size.evaluate(sizes)
    emitted = emit(lowered, context, fenced=False, quotes_again=True)
    remarks: dict[tuple[Source, int], dict[Remark, None]] = defaultdict(dict)
    for note in sorted(
        [*emitted.notes, *_notes_of(context.choices)], key=lambda note: get_args(Topic).index(note.topic)
    ):
        remarks[note.span.source, note.span.line][_remark(note, sizes)] = None
    sources = dict.fromkeys([function.signature.span.source, *(source for source, _ in remarks)])
    lines = tuple(
        Line(source, number, tuple(remarks[source, number]))
        for source in sources
        for number in range(source.first_line, source.first_line + len(source.text.rstrip().split("\n")))
    )
    tuned = "not tuned"
    if record:
        tuned = f"tuned to {tuning.describe(record.schedule)} ({record.speedup:.2f} times as fast), "
        tuned += f"in {tuning.path_of(function.signature, target)}"
    return Explanation(function, sizes, tuned, lines, emitted.text)


def _notes_of(choices: list[Choice]) -> Iterator[Note]:
    """One for each line, with the option taken at each of its choices."""
    by_line: dict[tuple[Source, int], list[Choice]] = defaultdict(list)
    for choice in choices:
        by_line[choice.span.source, choice.span.line].append(choice)
    for group in by_line.values():
        yield Note(
            group[0].span, "choices", "; ".join(dict.fromkeys(f"{each.subject}: {each.taken}" for each in group))
        )


def _remark(note: Note, sizes: dict[Symbol, int]) -> Remark:
    amount = "" if note.size is None else f", {note.size.evaluate(sizes):,} bytes"
    return Remark(note.topic, note.text + amount, note.advice)
