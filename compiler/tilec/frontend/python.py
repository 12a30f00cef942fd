"""Python's functions and values as the evaluator's. A function's source is parsed like a `.tile` file, never run."""

from __future__ import annotations

import ast
import copy
import enum
import functools
import inspect
import math
import sys
import types
import typing
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError, Source, Span
from tilec.frontend.files import InFile
from tilec.frontend.objects import Axis, Function, Namespace, Scalar, Scope, Slot, Tensor, annotation_from
from tilec.frontend.sources import source_of
from tilec.ir.dtypes import BY_NUMPY_NAME, DTYPES, DType

if sys.version_info >= (3, 14):  # Annotations are evaluated when asked for, and may name what was never imported.
    from annotationlib import Format

    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature

_UNCHANGED = (types.NoneType, types.EllipsisType, range, DType, Axis, Tensor, Scalar, Function, Namespace, Slot)
_ARRAY_LIBRARIES = ("numpy", "torch")
_DTYPES_BY_TORCH_NAME = {f"torch.{dtype.numpy_name}": dtype for dtype in DTYPES.values()}


@functools.cache
def counterparts() -> dict[int, tuple[str, Any]]:
    """By the id of something of Python's or of the language's: its name, and what it is in a kernel."""
    from tilec.frontend.builtins import BUILTINS, MATH, TILEC  # A kernel that is given plain values needs no op.
    from tilec.frontend.names import NAMES

    return {
        **{id(thing): (name, thing) for name, thing in BUILTINS.items()},
        **{id(thing): (f"math.{name}", thing) for name, thing in MATH.members.items()},
        **{id(getattr(math, name)): (f"math.{name}", thing) for name, thing in MATH.members.items()},
        **{id(thing): (name, BUILTINS[name]) for name, thing in NAMES.items()},
        **{id(module): (module.name, module) for module in (TILEC, MATH)},
    }


def _modules() -> dict[str, Namespace]:
    from tilec.frontend.builtins import MATH, TILEC

    return {"tilec": TILEC, "tilec.language": TILEC, "math": MATH}


class Defined:
    """Something that a kernel may call, and that stands for a function of either kind."""

    is_derived = False

    def __init__(self, definition: InFile | types.FunctionType) -> None:
        self.definition = definition


class Bound:
    """A `Defined` and its first argument, under the names that Python's methods use."""

    def __init__(self, function: Any, receiver: Any) -> None:
        self.__func__, self.__self__ = function, receiver


METHODS = (types.MethodType, Bound)

known_signatures: weakref.WeakKeyDictionary[types.FunctionType, inspect.Signature] = weakref.WeakKeyDictionary()
known_backwards: weakref.WeakKeyDictionary[types.FunctionType, Any] = weakref.WeakKeyDictionary()


def signature_of(function: types.FunctionType, local_names: Mapping[str, Any] | None = None) -> inspect.Signature:
    """With Python's defaults, and no annotations but Tensors and Scalars. Those in quotes may use `local_names`."""
    if function not in known_signatures:
        parameters = []
        for parameter in _signature(function, follow_wrapped=False).parameters.values():
            annotation = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
            if isinstance(annotation, str):
                annotation = _evaluated(annotation, function, local_names or {})
            marks = filter(None, map(annotation_from, (annotation, *_alternatives(annotation))))
            parameters.append(parameter.replace(annotation=next(marks, parameter.empty)))
        known_signatures[function] = inspect.Signature(parameters)
    return known_signatures[function]


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, types.UnionType) else ()


def _evaluated(annotation: str, function: types.FunctionType, local_names: Mapping[str, Any]) -> Any:
    try:
        return eval(annotation, function.__globals__, {**local_names, **closure_of(function)})
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        if "Tensor(" not in annotation and "Scalar" not in annotation:
            return None  # perhaps a name that only the type checker imports
        source = source_of(function)
        span = Span(source, source.first_line + 1, 0, 1)
        raise CompileError(f"cannot evaluate the annotation {annotation}: {error}", span=span) from None


def _cells(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    return {name: value for name, cell in _cells(function).items() if (value := _contents(cell)) is not ABSENT}


class Part(enum.Enum):
    """What can be read of an object, besides its attributes."""

    ITSELF = enum.auto()
    CONTENTS = enum.auto()


ABSENT = object()
Find = Callable[[str], Any]
Read = Callable[[Any, str | Part, str, Any], Any]
"""Takes an owner, what is read of it, the author's name for that, and its present value. Returns the value to use."""


class Translator:
    """Serves one build. It translates each object once, and copies lists and dicts, which a kernel may change.

    All that Python could change later goes through `read`. A build's translators share their `functions`, and
    `for_function` chooses the one that reads the globals of a function or a method. Each way to
    find more, in an object or among a function's globals, goes through `watched`.
    """

    def __init__(
        self,
        read: Read,
        functions: dict[types.FunctionType, Function],
        watched: Callable[[Find], Find],
        for_function: Callable[[types.FunctionType, bool], Translator] | None = None,
    ) -> None:
        self._read, self._functions, self._watched = read, functions, watched
        self._for_function = for_function or (lambda *_: self)
        self._done: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its id from being reused

    def kernel(self, definition: InFile | types.FunctionType) -> Function:
        """Its defaults are not read here, as they come among the call's arguments."""
        return (
            definition.function
            if isinstance(definition, InFile)
            else self._defined(definition, signature_of(definition))
        )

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
        for plain in (bool, int, float):
            if isinstance(thing, plain):
                return plain(thing)
        if isinstance(thing, list | tuple):
            contents = self._read(thing, Part.CONTENTS, name, list(thing))
            items = [self.value(item, f"{name}[{k}]") for k, item in enumerate(contents)]
            return items if isinstance(thing, list) else getattr(thing, "_make", tuple)(items)
        if isinstance(thing, dict):
            contents = self._read(thing, Part.CONTENTS, name, list(thing.items()))
            return {self.value(key, name): self.value(item, f"{name}[{key!r}]") for key, item in contents}
        if id(thing) in counterparts():
            return counterparts()[id(thing)][1]
        if isinstance(thing, InFile):
            return thing.function
        if isinstance(thing, Defined):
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
            return self._for_function(thing, False)._function(thing)
        if isinstance(thing, METHODS) and _is_inlined(
            function := getattr(thing.__func__, "definition", thing.__func__)
        ):
            receiver = self.value(thing.__self__, name.rpartition(".")[0] or "self")
            return _bound(self._for_function(function, True)._function(function), receiver)
        if inspect.isroutine(thing) or isinstance(thing, np.ufunc):
            hint = "a kernel calls tilec's ops, math's functions, and plain functions written in the tile language"
            raise CompileError(f"`{name}` cannot be called in a kernel", hint)
        if isinstance(thing, complex | bytes | set | frozenset):
            raise CompileError(
                f"`{name}` is of type {type(thing).__name__}", "use a number, string, list, tuple or dict"
            )
        return self._object(thing, name)

    def _object(self, thing: Any, name: str) -> Namespace:
        def find(attribute: str) -> Any:
            return self._member(thing, attribute, f"{name}.{attribute}", getattr(thing, attribute, ABSENT))

        self._read(thing, Part.ITSELF, name, thing)
        return Namespace(f"`{name}`", self._watched(find), id(thing))

    def _member(self, owner: Any, member: str, name: str, present: Any) -> Any:
        if (thing := self._read(owner, member, name, present)) is ABSENT:
            raise KeyError(member)
        return self.value(thing, name)

    def _function(self, function: types.FunctionType) -> Function:
        if function not in self._functions:
            parameters = [
                p if p.default is p.empty else p.replace(default=self.value(p.default, p.name))
                for p in signature_of(function).parameters.values()
            ]
            self._functions[function] = self._defined(function, inspect.Signature(parameters))
        return self._functions[function]

    def _defined(self, function: types.FunctionType, signature: inspect.Signature) -> Function:
        cells, names = _cells(function), function.__globals__

        def outside(name: str) -> Any:
            if name in cells:
                return self._member(cells[name], name, name, _contents(cells[name]))
            return self._member(names, name, name, names.get(name, ABSENT))

        found = PythonFunction(source_of(function), Scope(outside=self._watched(outside)), signature)
        found.backward = self.value(known_backwards.get(function), "backward")
        return found


class PythonFunction(Function):
    """It is parsed at its first use, which a warm start never comes to."""

    def __init__(self, source: Source, scope: Scope, signature: inspect.Signature) -> None:
        self.source, self.scope, self.signature = source, scope, signature

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "node"):
            raise AttributeError(name)
        from tilec.frontend.parser import parse

        statement = parse(self.source).body[0]
        statement = statement.body[0] if isinstance(statement, ast.If) else statement
        node = statement.value if isinstance(statement, ast.Expr) else statement
        assert isinstance(node, ast.FunctionDef | ast.Lambda)
        self.name, self.node = getattr(node, "name", "lambda"), node
        return getattr(self, name)


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _is_inlined(thing: Any) -> typing.TypeGuard[types.FunctionType]:
    return isinstance(thing, types.FunctionType) and _package(thing) not in _ARRAY_LIBRARIES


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
    return _DTYPES_BY_TORCH_NAME.get(str(thing)) if type(thing).__name__ == "dtype" else None
