"""Stages a run-time loop that swaps tensors, as double buffering does with `a, b = b, a`.

The body is staged once for each binding of the names to the tensors, and a selector variable chooses among them. So
each name stands for one tensor wherever it is used, and nothing is copied.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.staging.variables import AbstractScalar, AbstractTensor, Variable
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.memory import Buffer, Window
from tilec.ops.elementwise.choices import eq
from tilec.ops.operands import as_scalar, describe
from tilec.ops.primitives import read_whole
from tilec.ops.tiles import write

_MOST_BINDINGS = 6
Binding = dict[str, Buffer]


@dataclass
class NotSwappedError(Exception):
    """These names are given something other than one of the tensors."""

    swaps: Swaps
    names: list[str]


class Swaps:
    def __init__(self, first: Binding, outside: Collection[tile.Value | Buffer]) -> None:
        self._bindings, self._outside = [first], outside
        self._selector = Variable("selector", AbstractScalar(INT64))
        self._selector.store(0)

    def each(self, stage: Callable[[Binding], None]) -> None:
        """Stages something for each binding, also for those that are found on the way."""
        self._from(0, self._selector.load(), stage)

    def _from(self, number: int, selector: Any, stage: Callable[[Binding], None]) -> None:
        builder, span = current(), current().span
        then: list[tile.Statement] = []
        otherwise: list[tile.Statement] = []
        with builder.inside(then):
            stage(self._bindings[number])
        if number + 1 < len(self._bindings):
            with builder.inside(otherwise):
                self._from(number + 1, selector, stage)
        builder.emit(tile.If(as_scalar(eq(selector, number), "the test"), tuple(then), tuple(otherwise), span))

    def carry(self, names: Mapping[str, Any]) -> None:
        binding = {name: names[name] for name in self._bindings[0]}
        if strays := [name for name, t in binding.items() if not (isinstance(t, Buffer) and t in self._outside)]:
            raise NotSwappedError(self, strays)
        for name, first in self._bindings[0].items():
            reason = f"`{name}` changes from {describe(first)} to {describe(binding[name])} in a run-time loop"
            if (first.dtype, first.rank) != (binding[name].dtype, binding[name].rank):
                raise CompileError(reason, "tensors that are swapped have one dtype and shape")
            for size, wanted in zip(binding[name].shape, first.shape, strict=True):
                current().require(size, "==", wanted, reason)
        if binding not in self._bindings:
            if len(self._bindings) == _MOST_BINDINGS:
                hint = "keep the tensors in one, and choose among them with t[step % n]"
                raise CompileError(f"this loop passes its tensors around in more than {_MOST_BINDINGS} ways", hint)
            self._bindings.append(binding)
        self._selector.store(self._bindings.index(binding))

    def afterwards(self, reached: Mapping[tile.Value | Buffer, int]) -> dict[str, Any]:
        """Where nothing can tell, the contents change places once, so that each name has its own tensor back.

        Otherwise the names stand for copies. `reached` counts the names that each tensor has.
        """
        first = self._bindings[0]
        moved = [name for name in first if any(binding[name] is not first[name] for binding in self._bindings)]
        used = {binding[name] for binding in self._bindings for name in moved}
        is_private = all(first[name].role == "local" and reached.get(first[name]) == 1 for name in moved)
        if is_private and all({binding[name] for name in moved} == used for binding in self._bindings):

            def put_back(binding: Binding) -> None:
                for name, contents in [(name, read_whole(binding[name])) for name in moved]:
                    write(Window.at(first[name]), contents)

            self.each(put_back)
            return dict(first)
        copies = [
            Variable(name, AbstractTensor(t.dtype, t.shape, t.shape, frozenset(used)))
            for name, t in first.items()
            if name in moved
        ]

        def copy(binding: Binding) -> None:
            for variable in copies:
                variable.store(binding[variable.name])

        self.each(copy)
        return first | {variable.name: variable.load() for variable in copies}
