"""Hill climbing over one kernel's schedules. It proposes them, and its caller says which are faster."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tilec.context import Choice, Context
from tilec.formats.arrays import Array
from tilec.frontend.files import compile_lock
from tilec.ir import tile
from tilec.ir.schedule import Schedule
from tilec.ir.signature import Tiles, Variant
from tilec.pipeline import generate
from tilec.transforms.specialise import specialise
from tilec_runtime.targets import Target

WORTHWHILE = 1.04  # a smaller gain is as likely to be noise
_VECTOR_TILES = ((4, 1024), (16, 256), (64, 64))
_FEWEST_ROUNDS, _SECONDS_PER_COMPARISON = 5, 0.15


class Search:
    """Each proposal differs from the `best` in one choice, and gives C that no earlier one gave."""

    def __init__(self, function: tile.Function, variant: Variant, target: Target) -> None:
        self.signature, self.variant, self._target = function.signature, variant, target
        self._function = specialise(function, variant)[0]
        self.best, self.proposed = Schedule(), 0
        text, self._choices, _ = self._build(self.best)
        self._texts, self._tried = {text}, set[object]()

    def propose(self) -> Schedule | None:
        """None once every option has been tried."""
        for change, schedule in self._neighbours():
            if change not in self._tried:
                self._tried.add(change)
                text, _, schedule = self._build(schedule)
                if text not in self._texts:
                    self._texts.add(text)
                    self.proposed += 1
                    return schedule
        return None

    def accept(self, schedule: Schedule) -> None:
        self.best, (_, self._choices, _) = schedule, self._build(schedule)

    def _neighbours(self) -> Iterator[tuple[object, Schedule]]:
        """The second option of every choice comes before any third, as the time may run out."""
        yield Tiles(), replace(self.best, tiles=Tiles())
        for rank in range(1, max((len(choice.options) for choice in self._choices), default=0)):
            for choice in (choice for choice in self._choices if rank < len(choice.options)):
                yield (choice.name, choice.options[rank]), self.best.with_option(choice.name, choice.options[rank])
        yield from ((tiles, replace(self.best, tiles=tiles)) for tiles in map(Tiles, _VECTOR_TILES))

    def _build(self, schedule: Schedule) -> tuple[str, list[Choice], Schedule]:
        """The C, the choices that were met, and the schedule without any that were not."""
        with compile_lock:
            text = generate(self._function, context := Context(self._target, schedule)).text
        return text, context.choices, replace(schedule, trace=context.trace)


def speedups(candidate: Callable[[], Array], baseline: Callable[[], Array]) -> Array:
    """The median ratios of two lists of times. Their runs alternate, so that a change in load falls on both."""
    deadline, ratios = time.monotonic() + _SECONDS_PER_COMPARISON, list[Array]()
    while len(ratios) < _FEWEST_ROUNDS or time.monotonic() < deadline:
        ratios.append(baseline() / np.maximum(candidate(), 1e-9))
        if len(ratios) == 2 and np.max(ratios) < 0.5:
            break
    return np.array([statistics.median(column) for column in np.transpose(ratios)])


def confirmed_speedups(candidate: Callable[[], Array], baseline: Callable[[], Array]) -> Array:
    """A gain is measured again, as among many candidates some will win by luck."""
    first = speedups(candidate, baseline)
    return np.minimum(first, speedups(candidate, baseline)) if first.max() > WORTHWHILE else first
