"""What a build read of Python's objects, spelt so that another process can tell whether it would read the same.

Which globals and attributes a kernel reads is known only once it has been staged. So staging leaves a trail of its
questions, and a later process puts the same questions to its own objects. Equal answers mean the same kernel.
"""

from __future__ import annotations

import struct
import types
from collections.abc import Iterable
from typing import Any

from tilec.frontend.files import InFile
from tilec.frontend.objects import Axis, Function, Namespace, Scalar, ScalarKind, Scope, Slot, Tensor, TensorKind
from tilec.frontend.python.translator import Find, PythonFunction, counterparts
from tilec.ir.dtypes import DType

Question = tuple[int, str]
"""The number of whoever is asked, and a name."""

_BY_REPR = (types.NoneType, types.EllipsisType, bool, str, range, DType, Axis, Slot, TensorKind, ScalarKind)


def is_data(thing: Any) -> bool:
    if type(thing) in (list, tuple, dict):
        return all(map(is_data, thing.items() if isinstance(thing, dict) else thing))
    return type(thing) in (*_BY_REPR, int, float)


class Trail:
    def __init__(self) -> None:
        self.answers: dict[Question, str] = {}
        self.is_whole = True
        """Whether all that was met could be spelt."""
        self._finders: list[Find] = []
        self._met: dict[Any, tuple[int, Any]] = {}

    def watched(self, find: Find) -> Find:
        number = len(self._finders)

        def ask(name: str) -> Any:
            try:
                answer = find(name)
            except KeyError:
                self.answers.setdefault((number, name), "absent")
                raise
            except Exception:  # A kernel may go on, if the name stood in a branch that is never taken.
                self.is_whole = False
                raise
            if (number, name) not in self.answers:
                self.answers[number, name] = self.spelt(answer)
            return answer

        self._finders.append(ask)
        return ask

    def retrace(self, questions: Iterable[Question]) -> None:
        """They were another process's, so these objects may answer them with any error."""
        for number, name in questions:
            try:
                self._finders[number](name)
            except Exception:
                self.is_whole &= (number, name) in self.answers

    def spelt(self, thing: Any) -> str:
        """Takes what a Translator gives. What `is` can tell apart is numbered."""
        kind = type(thing)
        if kind in _BY_REPR:
            return repr(thing)
        if kind in (int, float):
            return hex(thing) if kind is int else f"float {struct.pack('d', thing).hex()}"
        if kind in (Tensor, Scalar):
            return f"{kind.__name__}{vars(thing)}"
        if kind is InFile:
            return repr(thing.home)
        if id(thing) in self._met:
            return f"#{self._number(id(thing), thing)}"
        self._number(id(thing), thing)
        if isinstance(thing, list | tuple | dict):
            items = (part for item in thing.items() for part in item) if isinstance(thing, dict) else thing
            return f"{kind.__name__}{getattr(thing, '_fields', '')}[{', '.join(map(self.spelt, items))}]"
        if isinstance(thing, PythonFunction):
            return self._function(thing)
        if isinstance(thing, Function) and thing.home:
            return repr(thing.home)
        if isinstance(thing, Namespace) and thing.find in self._finders:
            identity = self._number(("object", thing.identity), thing)
            return f"object {thing.name!r} {identity} {self._finders.index(thing.find)}"
        if id(thing) in counterparts():
            return f"builtin {counterparts()[id(thing)][0]}"
        self.is_whole = False
        return "?"

    def _number(self, identity: Any, keeper: Any) -> int:
        return self._met.setdefault(identity, (len(self._met), keeper))[0]

    def _function(self, function: PythonFunction) -> str:
        source = function.source
        parameters = [
            (p.name, int(p.kind), *(x is not p.empty and self.spelt(x) for x in (p.default, p.annotation)))
            for p in function.signature.parameters.values()
        ]
        surroundings = self._scope(function.scope), self.spelt(function.backward)
        return f"function{source.name, source.first_line, source.text, parameters, surroundings}"

    def _scope(self, scope: Scope | None) -> Any:
        if scope is None:
            return None
        names = {name: self.spelt(thing) for name, thing in scope.names.items()}
        return names, scope.outside and self._finders.index(scope.outside), self._scope(scope.parent)
