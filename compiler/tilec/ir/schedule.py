"""A schedule as a value: all that sets a build apart from the default one. It can be saved, searched and replayed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from tilec.ir.signature import Tiles

TileChoice = Tiles | Literal["auto"] | None
"""None keeps the author's tile shapes, "auto" leaves them to the compiler, and a `Tiles` is forced on every op."""

Trace = tuple[tuple[str, str], ...]
"""Pairs of a choice's name and the option to take. Every option is legal, so no trace can make a kernel wrong."""


@dataclass(frozen=True)
class Schedule:
    tiles: TileChoice = None
    trace: Trace = ()

    def with_option(self, choice: str, option: str) -> Schedule:
        return replace(self, trace=tuple((dict(self.trace) | {choice: option}).items()))
