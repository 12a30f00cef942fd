"""Translates what a NumPy function finds in its globals and arguments. NumPy's own objects stay as they are."""

from __future__ import annotations

import ast
import sys
import types
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tilec.frontend.numpy.interface import Captured
from tilec.frontend.numpy.names import public_name
from tilec.frontend.objects import Unavailable
from tilec.frontend.python import translator
from tilec.frontend.python.lookups import Inlinable, present_value
from tilec.jit.binding.arguments import Operand
from tilec.jit.binding.containers import Route, mapped
from tilec.jit.numpy.arguments import facts_of

_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "torch", "numba", "sklearn", "matplotlib", "jax", "tilec"})
_HINT = "docs/numpy.md lists what a function may call"


class NumPyFunction(translator.PythonFunction):
    def parse(self) -> ast.Module:
        from tilec.frontend.numpy.syntax import parse  # A warm start parses nothing.

        return parse(self.source)


def _fetched(owner: Any, member: str, route: Route) -> Any:
    return reduce(lambda thing, step: step(thing), route, present_value(owner, member))


class Translator(translator.Translator):
    function_type = NumPyFunction

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.arrays: dict[str, tuple[Captured, Callable[[], Any]]] = {}
        """By its path, each array that it has found, and how to find what is there now."""
        self._paths: dict[Any, str] = {}
        self._routes: dict[str, tuple[Any, str, Route]] = {}

    def value(self, thing: Any, name: str) -> Any:
        """An array is translated wherever it is met, as two names for one may come apart."""
        return self._array(thing, name) if type(thing) in (np.ndarray, np.memmap) else super().value(thing, name)

    def _member(self, owner: Any, member: str, name: str) -> Any:
        if isinstance(thing := self._read(owner, member, name), np.ndarray | list | tuple | dict):
            self._routes = {}
            mapped(
                thing,
                name,
                lambda part: isinstance(part, np.ndarray),
                lambda array, path, route: (self._routes.update({path: (owner, member, route)}), array)[1],
            )
        return super()._member(owner, member, name)

    def _array(self, array: Any, name: str) -> Any:
        if self._for_globals is not self:
            return Unavailable(
                f"`{name}` is an array in an object that is an argument", "pass it by itself, or in a dataclass"
            )
        place = self._routes.pop(name, None)
        key = (id(place[0]), place[1], name.rpartition(place[1])[2]) if place else id(array)
        path = self._paths.setdefault(key, f"{name} {len(self._paths)}")
        if path not in self.arrays:
            has_unit_stride = Operand.of(name, array).has_unit_stride
            captured = Captured(path, array.dtype.name, array.shape, has_unit_stride, facts_of(array))
            self.arrays[path] = captured, partial(_fetched, *place) if place else lambda: array
        return self.arrays[path][0]

    def _translate(self, thing: Any, name: str) -> Any:
        if isinstance(thing, np.generic | np.dtype | slice) or public_name(thing):
            return thing
        if isinstance(thing, type) and (issubclass(thing, BaseException) or hasattr(thing, "_fields")):
            return thing
        if isinstance(thing, types.ModuleType):
            return self._object(thing, name)
        if isinstance(thing, Inlinable) and not (hasattr(thing, "py_func") and not thing.is_derived):
            return Unavailable(f"`{name}` is a kernel that a NumPy function cannot call", "call it from Python")
        if callable(thing) and isinstance(function := getattr(thing, "py_func", None), types.FunctionType):
            return self.value(function, name)
        package = str(getattr(thing, "__module__", "")).partition(".")[0]
        if package == "numba" and getattr(thing, "__name__", "") == "prange":
            return range
        is_foreign = callable(thing) and (package in _LIBRARIES or package in sys.stdlib_module_names)
        if (
            is_foreign
            or isinstance(thing, np.ufunc | bytes | set | frozenset)
            or type(thing).__module__.startswith("numpy.random")
            or hasattr(thing, "__array__")
        ):
            return Unavailable(f"`{name.strip('()')}`, of type {type(thing).__name__}, is not supported", _HINT)
        return super()._translate(thing, name)
