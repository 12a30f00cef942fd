"""What passes are told, and what they tell."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tilec.diagnostics import Span
from tilec.ir.index import Index
from tilec.ir.tile import Tiles
from tilec_runtime.targets import Target

TileChoice = Tiles | Literal["auto"] | None
"""None keeps the author's tile shapes, "auto" leaves them to the compiler, and a `Tiles` is forced on every op."""

Topic = Literal["fused", "stored", "tiled", "threaded", "vectorised", "scratch"]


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
    target: Target
    tiles: TileChoice = None
    notes: list[Note] = field(default_factory=list)

    def note(self, span: Span, topic: Topic, text: str, advice: str | None = None, size: Index | None = None) -> None:
        self.notes.append(Note(span, topic, text, advice, size))

    def tiles_for(self, authors: Tiles) -> Tiles:
        return authors if self.tiles is None else self.tiles if isinstance(self.tiles, Tiles) else Tiles()
