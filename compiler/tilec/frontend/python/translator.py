"""Translates Python's values and functions into the evaluator's. A function's source is parsed, and never run."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.adapters import ADAPTERS, framework_dtype
from tilec.diagnostics import CompileError, Source
from tilec.frontend.files import TileFileFunction
from tilec.frontend.objects import Axis, Function, Namespace, Placeholder, Scalar, Scope, Tensor
from tilec.frontend.python.lookups import ABSENT, METHODS, Find, Inlinable, Part, Read, cells_of
from tilec.frontend.python.signatures import defaults_of, known_backwards, known_signatures, signature_of
from tilec.frontend.python.sources import known_sources, source_of
from tilec.ir.dtypes import BY_NUMPY_NAME, DType

_UNCHANGED = (types.NoneType, types.EllipsisType, range, DType, Axis, Tensor, Scalar, Function, Namespace, Placeholder)


@functools.cache
def counterparts() -> dict[int, tuple[str, Any]]:
    """By the id of something of Python's or of the language's: its name, and what it is in a kernel."""
    from tilec.frontend.names import NAMES
    from tilec.frontend.staging.builtins import (  # A kernel that is given plain values needs no op.
        BUILTINS,
        MATH,
        TILEC,
    )

    return {
        **{id(thing): (name, thing) for name, thing in BUILTINS.items()},
        **{id(thing): (f"math.{name}", thing) for name, thing in MATH.members.items()},
        **{id(thing): (name, BUILTINS[name]) for name, thing in NAMES.items()},
        **{id(module): (module.name, module) for module in (TILEC, MATH)},
    }


def _modules() -> dict[str, Namespace]:
    from tilec.frontend.staging.builtins import MATH, TILEC

    return {"tilec": TILEC, "tilec.language": TILEC, "math": MATH}


_known_code: weakref.WeakKeyDictionary[types.FunctionType, types.CodeType] = weakref.WeakKeyDictionary()


class PythonFunction(Function):
    """It is parsed at its first use, which a warm start never comes to."""

    def __init__(self, source: Source, scope: Scope, signature: inspect.Signature) -> None:
        self.source, self.scope, self.signature = source, scope, signature

    def parse(self) -> ast.Module:
        from tilec.frontend.syntax.parser import parse

        return parse(self.source)

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "node"):
            raise AttributeError(name)
        statement = self.parse().body[0]
        statement = statement.body[0] if isinstance(statement, ast.If) else statement
        node = statement.value if isinstance(statement, ast.Expr) else statement
        assert isinstance(node, ast.FunctionDef | ast.Lambda)
        self.name, self.node = getattr(node, "name", "lambda"), node
        return getattr(self, name)


class Translator:
    """Serves one staging. It translates each object once, and copies lists and dicts, which a kernel may change.

    All that Python could change later goes through `read`. The translator of the arguments shares its `functions` with
    the one `for_globals`, which reads their globals. `recording` wraps each lazy look-up, in an object or in globals.
    """

    function_type = PythonFunction

    def __init__(
        self,
        read: Read,
        functions: dict[types.FunctionType, Function],
        recording: Callable[[Find], Find],
        for_globals: Translator | None = None,
    ) -> None:
        self._read, self._functions, self._recording = read, functions, recording
        self._for_globals = for_globals or self
        self._done: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its id from being reused

    def kernel(self, definition: TileFileFunction | types.FunctionType) -> Function:
        """Its defaults are not read here, as they come among the call's arguments."""
        if isinstance(definition, TileFileFunction):
            return definition.function
        self._read_code(definition)
        return self._defined(definition, signature_of(definition))

    def value(self, thing: Any, name: str) -> Any:
        if id(thing) not in self._done:
            try:
                self._done[id(thing)] = thing, self._translate(thing, name)
            except RecursionError:
                raise CompileError(f"`{name}` contains itself", "a constant must be finite") from None
        return self._done[id(thing)][1]

    def _translate(self, thing: Any, name: str) -> Any:
        if isinstance(thing, _UNCHANGED):
            return thing
        if isinstance(thing, np.generic):
            thing = thing.item()
        if isinstance(thing, str):
            return str.__str__(thing)
        if isinstance(thing, complex):
            return complex(thing)
        for plain in (bool, int, float):
            if isinstance(thing, plain):
                return plain(thing)
        if isinstance(thing, list | tuple):
            contents = self._read(thing, Part.CONTENTS, name) if isinstance(thing, list) else thing
            items = [self.value(item, f"{name}[{k}]") for k, item in enumerate(contents)]
            return items if isinstance(thing, list) else getattr(thing, "_make", tuple)(items)
        if isinstance(thing, dict):
            contents = self._read(thing, Part.CONTENTS, name)
            entries = zip(contents[::2], contents[1::2], strict=True)
            return {self.value(key, name): self.value(item, f"{name}[{key!r}]") for key, item in entries}
        if id(thing) in counterparts():
            return counterparts()[id(thing)][1]
        if inspect.isbuiltin(thing) and thing.__module__ == "math":
            return _modules()["math"].members[thing.__name__]
        if isinstance(thing, TileFileFunction):
            return thing.function
        if isinstance(thing, Inlinable):
            if hasattr(thing, "py_func"):
                raise CompileError(f"`{name}` follows NumPy's rules, so a kernel cannot call it", "call it from Python")
            if thing.is_derived:
                hint = 'call it from Python, or paste in its text, which emit(..., stage="source") gives'
                raise CompileError(f"`{name}` is a derived gradient, which cannot be called in a kernel", hint)
            return self.value(thing.definition, name)
        if isinstance(thing, types.ModuleType):
            return _modules().get(thing.__name__) or self._object(thing, name)
        return _dtype(thing) or self._other(thing, name)

    def _other(self, thing: Any, name: str) -> Any:
        if hasattr(thing, "__array__") and not isinstance(thing, type):
            raise CompileError(
                f"`{name}` is an array, not a constant",
                "pass it as an argument, or in a list, dict or dataclass that is one",
            )
        if _package(thing) == "tilec" and getattr(thing, "__name__", "") == "jit":
            return _modules()["tilec"].members["jit"]
        if _is_inlined(thing):
            return self._for_globals._function(thing)
        if isinstance(thing, METHODS) and _is_inlined(
            function := getattr(thing.__func__, "definition", thing.__func__)
        ):
            receiver = self.value(thing.__self__, name.rpartition(".")[0] or "self")
            return _bound(self._for_globals._function(function), receiver)
        if inspect.isroutine(thing) or isinstance(thing, np.ufunc | type(np.sum)):
            raise CompileError(f"`{name}` cannot be called in a kernel", _what_to_call(getattr(thing, "__name__", "")))
        if isinstance(thing, bytes | set | frozenset):
            raise CompileError(
                f"`{name}` is of type {type(thing).__name__}", "use a number, string, list, tuple or dict"
            )
        return self._object(thing, name)

    def _object(self, thing: Any, name: str) -> Namespace:
        def find(attribute: str) -> Any:
            return self._member(thing, attribute, f"{name}.{attribute}")

        self._read(thing, Part.ITSELF, name)
        kind = PythonObject if self._for_globals is self else _ArgumentObject
        return kind(f"`{name}`", self._recording(find), id(thing))

    def _member(self, owner: Any, member: str, name: str) -> Any:
        if (thing := self._read(owner, member, name)) is ABSENT:
            raise KeyError(member)
        return self.value(thing, name)

    def _read_code(self, function: types.FunctionType) -> None:
        """A tool that reloads modules, such as IPython's autoreload, gives old functions new code."""
        code = self._read(function, "__code__", function.__name__)
        if _known_code.setdefault(function, code) is not code:
            _known_code[function] = code
            known_sources.pop(function, None)
            known_signatures.pop(function, None)

    def _function(self, function: types.FunctionType) -> Function:
        if function not in self._functions:
            self._read_code(function)
            if defaults := defaults_of(function):
                label = f"a default of {function.__name__}()"
                self._read(function, "__defaults__", label)
                if keywords := self._read(function, "__kwdefaults__", label):
                    self._read(keywords, Part.CONTENTS, label)
            parameters = [
                p.replace(default=self.value(defaults[p.name], p.name)) if p.name in defaults else p
                for p in signature_of(function).parameters.values()
            ]
            self._functions[function] = self._defined(function, inspect.Signature(parameters))
        return self._functions[function]

    def _defined(self, function: types.FunctionType, signature: inspect.Signature) -> Function:
        cells, names = cells_of(function), function.__globals__

        def outside(name: str) -> Any:
            return self._member(cells.get(name, names), name, name)

        found = self.function_type(source_of(function), Scope(outside=self._recording(outside)), signature)
        found.backward = self.value(known_backwards.get(function), "backward")
        return found


class PythonObject(Namespace):
    """An object of Python's, which is true, and equal to others, as it is there."""

    def __bool__(self) -> bool:
        return bool(self.find("__bool__"))

    def __eq__(self, other: object) -> bool:
        ours, theirs = (side.find("__eq__") if isinstance(side, PythonObject) else False for side in (self, other))
        if isinstance(ours, bool) and isinstance(other, Namespace) and self.is_same(other):
            return True
        if ours is True or theirs is True:
            hint = "compare attributes, as in a.bits == b.bits, or identities with `is`"
            raise CompileError(f"{self.name} is compared by an `__eq__` that a kernel cannot run", hint)
        return ours is not False and bool(ours == theirs)

    def __hash__(self) -> int:
        return 0  # so that a dict always asks `==`


class _ArgumentObject(PythonObject):
    def is_same(self, other: Namespace) -> bool:
        """The keys of two arguments do not say whether they are one object, until their identities have been read."""
        return self.find("is") == other.find("is") if isinstance(other, _ArgumentObject) else super().is_same(other)


def _what_to_call(name: str) -> str:
    """A hint, for a function of that name from another library."""
    from tilec.frontend.names import OPS
    from tilec.frontend.staging.operators import suggestion

    if name in OPS:
        return f"write tilec.{name}"
    rule = "a kernel calls tilec's ops, math's functions, and plain functions written in the tile language"
    return "; ".join(filter(None, [rule, suggestion(name, OPS)]))


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _is_inlined(thing: Any) -> typing.TypeGuard[types.FunctionType]:
    array_libraries = "numpy", *(adapter.package for adapter in ADAPTERS)
    return isinstance(thing, types.FunctionType) and _package(thing) not in array_libraries


def _bound(function: Function, receiver: Any) -> Function:
    parameters = list(function.signature.parameters.values())
    if not parameters or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise CompileError(f"the method {function.name}() has no parameter for its object", "give it `self`")
    scope = Scope(function.scope)
    scope.names[parameters[0].name] = receiver
    method = copy.copy(function)
    method.scope, method.signature = scope, inspect.Signature(parameters[1:])
    return method


def _dtype(thing: Any) -> DType | None:
    if isinstance(thing, np.dtype) or (
        isinstance(thing, type) and issubclass(thing, np.generic) and thing.__name__ in BY_NUMPY_NAME
    ):
        return BY_NUMPY_NAME.get(np.dtype(thing).name)
    return framework_dtype(thing)
