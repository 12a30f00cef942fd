"""The context of a compilation: the target and options that passes read, and the notes that they leave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import ClassVar, Literal, TypeVar

from tilec.diagnostics import Span
from tilec.ir.index import Index
from tilec.ir.tile import Tiles
from tilec_runtime.targets import Target

TileChoice = Tiles | Literal["auto"] | None
"""None keeps the author's tile shapes, "auto" leaves them to the compiler, and a `Tiles` is forced on every op."""

Topic = Literal["specialised", "fused", "stored", "ordered", "tiled", "threaded", "vectorised", "scratch"]
_Choice = TypeVar("_Choice")


@dataclass(frozen=True)
class Note:
    """A decision about a source line. One that declines a fast path carries advice."""

    span: Span
    topic: Topic
    text: str
    advice: str | None = None
    size: Index | None = None  # in bytes


@dataclass
class Context:
    """The state that all passes of one compilation share. The last three fields are for tests."""

    target: Target
    tiles: TileChoice = None
    overlaps: bool = True
    """Whether collectives can run in the background while the kernel runs."""
    notes: list[Note] = field(default_factory=list)
    verifies: ClassVar[bool] = False
    """Whether the IR is checked after every pass."""
    last_stage: str | None = None
    """After this stage, only what C cannot do without is done."""
    rng: Random | None = None
    """Makes each of the schedule's choices at random, among the legal ones."""

    def note(self, span: Span, topic: Topic, text: str, advice: str | None = None, size: Index | None = None) -> None:
        self.notes.append(Note(span, topic, text, advice, size))

    def tiles_for(self, authors: Tiles) -> Tiles:
        return authors if self.tiles is None else self.tiles if isinstance(self.tiles, Tiles) else Tiles()

    def cheapest(self, costs: Mapping[_Choice, float]) -> _Choice:
        """The legal choice with the least cost, or the first of those that tie. The fuzzer picks at random."""
        return self.rng.choice(list(costs)) if self.rng else min(costs, key=costs.__getitem__)

    def is_profitable(self, worthwhile: bool) -> bool:
        """Whether to apply an optional transformation: `worthwhile`, unless the fuzzer overrules it."""
        return worthwhile != (self.rng is not None and self.rng.random() < 0.4)
