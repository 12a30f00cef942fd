"""Guards in a form that another process can test, so that they can be part of a key in the disk cache.

Which globals and attributes a kernel reads is known only once it has been staged. So staging records its look-ups and
their serialised values, and a later process repeats the look-ups on its own objects. Equal values mean the same kernel.
"""

from __future__ import annotations

import struct
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilec.frontend.files import TileFileFunction
from tilec.frontend.numpy.interface import Captured
from tilec.frontend.numpy.names import public_name
from tilec.frontend.objects import (
    Axis,
    Function,
    Namespace,
    Placeholder,
    Scalar,
    ScalarKind,
    Scope,
    Tensor,
    TensorKind,
    Unavailable,
)
from tilec.frontend.python.lookups import Find
from tilec.frontend.python.translator import PythonFunction, counterparts
from tilec.ir.dtypes import DType

Lookup = tuple[int, str]
"""The number of the object or scope that is searched, and a name."""

_BY_REPR = (types.NoneType, types.EllipsisType, bool, str, range, DType, Axis, Placeholder, TensorKind, ScalarKind)


def is_data(thing: Any) -> bool:
    if type(thing) in (list, tuple, dict):
        return all(map(is_data, thing.items() if isinstance(thing, dict) else thing))
    return type(thing) in (*_BY_REPR, int, float)


class SerialisedGuards:
    def __init__(self) -> None:
        self.values: dict[Lookup, str] = {}
        self.is_complete = True
        """Whether all that was read could be serialised. If not, the kernel stays out of the disk cache."""
        self._finders: list[Find] = []
        self._seen: dict[Any, tuple[int, Any]] = {}

    def recording(self, find: Find) -> Find:
        """Wraps `find`, so that its look-ups are recorded."""
        number = len(self._finders)

        def recorded(name: str) -> Any:
            try:
                value = find(name)
            except KeyError:
                self.values.setdefault((number, name), "absent")
                raise
            except Exception:  # A kernel may go on, if the name stood in a branch that is never taken.
                self.is_complete = False
                raise
            if (number, name) not in self.values:
                self.values[number, name] = self.serialise(value)
            return value

        self._finders.append(recorded)
        return recorded

    def replay(self, lookups: Iterable[Lookup]) -> None:
        """Repeats another process's look-ups. On these objects they may raise any error."""
        for number, name in lookups:
            try:
                self._finders[number](name)
            except Exception:
                self.is_complete &= (number, name) in self.values

    def serialise(self, thing: Any) -> str:
        """Takes what a Translator gives. What `is` can tell apart is numbered."""
        kind = type(thing)
        if kind in _BY_REPR:
            return repr(thing)
        if kind in (int, float):
            return hex(thing) if kind is int else f"float {struct.pack('d', thing).hex()}"
        if kind in (Captured, Unavailable, complex) or isinstance(thing, np.generic | np.dtype):
            return f"{thing!r} {thing.tobytes().hex() if isinstance(thing, np.generic) else ''}"
        if name := public_name(thing):
            return name
        if kind in (Tensor, Scalar):
            return f"{kind.__name__}{vars(thing)}"
        if kind is TileFileFunction:
            return repr(thing.identity)
        if id(thing) in self._seen:
            return f"#{self._number(id(thing), thing)}"
        self._number(id(thing), thing)
        if isinstance(thing, list | tuple | dict):
            items = (part for item in thing.items() for part in item) if isinstance(thing, dict) else thing
            return f"{kind.__name__}{getattr(thing, '_fields', '')}[{', '.join(map(self.serialise, items))}]"
        if isinstance(thing, PythonFunction):
            return self._function(thing)
        if isinstance(thing, Function) and thing.identity:
            return repr(thing.identity)
        if isinstance(thing, Namespace) and thing.find in self._finders:
            identity = self._number(("object", thing.identity), thing)
            return f"object {thing.name!r} {identity} {self._finders.index(thing.find)}"
        if id(thing) in counterparts():
            return f"builtin {counterparts()[id(thing)][0]}"
        self.is_complete = False
        return "?"

    def _number(self, identity: Any, keeper: Any) -> int:
        return self._seen.setdefault(identity, (len(self._seen), keeper))[0]

    def _function(self, function: PythonFunction) -> str:
        source = function.source
        parameters = [
            (p.name, int(p.kind), *(x is not p.empty and self.serialise(x) for x in (p.default, p.annotation)))
            for p in function.signature.parameters.values()
        ]
        surroundings = self._scope(function.scope), self.serialise(function.backward)
        return f"function{source.name, source.first_line, source.text, parameters, surroundings}"

    def _scope(self, scope: Scope | None) -> Any:
        if scope is None:
            return None
        names = {name: self.serialise(thing) for name, thing in scope.names.items()}
        return names, scope.outside and self._finders.index(scope.outside), self._scope(scope.parent)
