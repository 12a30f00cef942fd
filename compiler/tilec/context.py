"""The context of a compilation: the target and schedule that passes read, and the choices and notes that they leave."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import ClassVar, Literal, TypeVar

from tilec.diagnostics import Span
from tilec.ir.index import Index
from tilec.ir.schedule import Schedule, Trace
from tilec.ir.tile import Tiles
from tilec_runtime.targets import Target

Topic = Literal["specialised", "fused", "stored", "ordered", "tiled", "threaded", "vectorised", "scratch", "choices"]
_Option = TypeVar("_Option")
_TINY_SIZES = range(1, 10)  # so that the fuzzer's small tensors are cut too


@dataclass(frozen=True)
class Note:
    """A decision about a source line. One that declines a fast path carries advice."""

    span: Span
    topic: Topic
    text: str
    advice: str | None = None
    size: Index | None = None  # in bytes


@dataclass(frozen=True)
class Choice:
    """A site at which the schedule has several legal options. They are in order of promise, so the default is first."""

    name: str
    subject: str
    span: Span
    options: tuple[str, ...]
    taken: str


@dataclass
class Context:
    """The state that all passes of one compilation share. The last three fields are for tests."""

    target: Target
    schedule: Schedule = field(default_factory=Schedule)
    overlaps: bool = True
    """Whether collectives can run in the background while the kernel runs."""
    notes: list[Note] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    _seen: Counter[str] = field(default_factory=Counter)
    verifies: ClassVar[bool] = False
    """Whether the IR is checked after every pass."""
    last_stage: str | None = None
    """After this stage, only what C cannot do without is done."""
    rng: Random | None = None
    """Makes each choice at random."""

    @property
    def trace(self) -> Trace:
        """What a build must be given to make the same choices."""
        return tuple((choice.name, choice.taken) for choice in self.choices if choice.taken != choice.options[0])

    def note(self, span: Span, topic: Topic, text: str, advice: str | None = None, size: Index | None = None) -> None:
        self.notes.append(Note(span, topic, text, advice, size))

    def tiles_for(self, authors: Tiles) -> Tiles:
        tiles = self.schedule.tiles
        return authors if tiles is None else tiles if isinstance(tiles, Tiles) else Tiles()

    def choose(self, span: Span, subject: str, options: Mapping[str, _Option]) -> _Option:
        """One of the legal options, by their labels: the first, unless the schedule says otherwise."""
        return options[self._take(span, subject, tuple(options), tuple(options))]

    def decide(self, span: Span, subject: str, default: bool) -> bool:
        """Whether to apply an optional transformation."""
        return self.choose(span, subject, {"yes": True, "no": False} if default else {"no": False, "yes": True})

    def size(self, span: Span, subject: str, default: int) -> int:
        """The size of a block, where any positive one is legal."""
        scaled = (default, 2 * default, default // 2, 4 * default, default // 4)
        options = tuple(dict.fromkeys(str(max(1, size)) for size in scaled))
        return int(self._take(span, subject, options, (*options, *map(str, _TINY_SIZES))))

    def _take(self, span: Span, subject: str, options: tuple[str, ...], legal: Sequence[str]) -> str:
        if len(legal) == 1:
            return legal[0]
        # Lines count from the start of a Python function, so that it may move in its file.
        place = f"{subject} @{span.line - span.source.first_line + 1}"
        self._seen[place] += 1
        name = place + f".{self._seen[place]}" * (self._seen[place] > 1)
        taken = dict(self.schedule.trace).get(name, options[0])
        if self.rng and self.rng.random() < 0.8:
            taken = self.rng.choice(legal)
        self.choices.append(Choice(name, subject, span, options, taken if taken in legal else options[0]))
        return self.choices[-1].taken
