"""Names that a run-time loop only passes around among tensors, as in `a, b = b, a`.

The body is staged once for each way in which the names can lie, and a variable says whose turn it is. So each name
stands for one tensor wherever it is used, and nothing is copied.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.staging.variables import ScalarForm, TensorForm, Variable
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.memory import Buffer, Window
from tilec.ops.elementwise.choices import eq
from tilec.ops.operands import as_scalar, describe
from tilec.ops.primitives import read_whole
from tilec.ops.tiles import write

_MOST_TURNS = 6
Seating = dict[str, Buffer]


@dataclass
class NotSwappedError(Exception):
    """These names are given something other than one of the tensors."""

    swaps: Swaps
    names: list[str]


class Swaps:
    def __init__(self, first: Seating, outside: Collection[tile.Value | Buffer]) -> None:
        self._seatings, self._outside = [first], outside
        self._turn = Variable("turn", ScalarForm(INT64))
        self._turn.store(0)

    def each(self, stage: Callable[[Seating], None]) -> None:
        """Stages something for each seating, also for those that come to light on the way."""
        self._from(0, self._turn.load(), stage)

    def _from(self, number: int, turn: Any, stage: Callable[[Seating], None]) -> None:
        builder, span = current(), current().span
        then: list[tile.Statement] = []
        otherwise: list[tile.Statement] = []
        with builder.inside(then):
            stage(self._seatings[number])
        if number + 1 < len(self._seatings):
            with builder.inside(otherwise):
                self._from(number + 1, turn, stage)
        builder.emit(tile.If(as_scalar(eq(turn, number), "the test"), tuple(then), tuple(otherwise), span))

    def carry(self, names: Mapping[str, Any]) -> None:
        seating = {name: names[name] for name in self._seatings[0]}
        if strays := [name for name, t in seating.items() if not (isinstance(t, Buffer) and t in self._outside)]:
            raise NotSwappedError(self, strays)
        for name, first in self._seatings[0].items():
            reason = f"`{name}` changes from {describe(first)} to {describe(seating[name])} in a run-time loop"
            if (first.dtype, first.rank) != (seating[name].dtype, seating[name].rank):
                raise CompileError(reason, "tensors that are swapped have one dtype and shape")
            for size, wanted in zip(seating[name].shape, first.shape, strict=True):
                current().require(size, "==", wanted, reason)
        if seating not in self._seatings:
            if len(self._seatings) == _MOST_TURNS:
                hint = "keep the tensors in one, and choose among them with t[step % n]"
                raise CompileError(f"this loop passes its tensors around in more than {_MOST_TURNS} ways", hint)
            self._seatings.append(seating)
        self._turn.store(self._seatings.index(seating))

    def afterwards(self, reached: Mapping[tile.Value | Buffer, int]) -> dict[str, Any]:
        """Where nothing can tell, the contents change places once, so that each name has its own tensor back.

        Otherwise the names stand for copies. `reached` counts the names that each tensor has.
        """
        first = self._seatings[0]
        moved = [name for name in first if any(seating[name] is not first[name] for seating in self._seatings)]
        used = {seating[name] for seating in self._seatings for name in moved}
        is_private = all(first[name].role == "local" and reached.get(first[name]) == 1 for name in moved)
        if is_private and all({seating[name] for name in moved} == used for seating in self._seatings):

            def put_back(seating: Seating) -> None:
                for name, contents in [(name, read_whole(seating[name])) for name in moved]:
                    write(Window.at(first[name]), contents)

            self.each(put_back)
            return dict(first)
        copies = [
            Variable(name, TensorForm(t.dtype, t.shape, t.shape, frozenset(used)))
            for name, t in first.items()
            if name in moved
        ]

        def copy(seating: Seating) -> None:
            for variable in copies:
                variable.store(seating[variable.name])

        self.each(copy)
        return first | {variable.name: variable.load() for variable in copies}
