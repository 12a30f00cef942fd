"""Python's functions and values as the evaluator's. A function's source is parsed like a `.tile` file, never run."""

from __future__ import annotations

import ast
import inspect
import math
import types
import typing
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError, Source, Span
from tilec.frontend.builtins import BUILTINS, MATH, TILEC
from tilec.frontend.names import NAMES
from tilec.frontend.objects import Axis, Function, Namespace, Scalar, Scope, Tensor, annotation_from
from tilec.frontend.parser import parse, read_source
from tilec.ir.dtypes import BY_NUMPY_NAME, DTYPES, DType

_UNCHANGED = (types.NoneType, types.EllipsisType, range, DType, Axis, Tensor, Scalar, Function, Namespace)
_MODULES = {"tilec": TILEC, "tilec.language": TILEC, "math": MATH}
_ARRAY_LIBRARIES = ("numpy", "torch")
_DTYPES_BY_TORCH_NAME = {f"torch.{dtype.numpy.name}": dtype for dtype in DTYPES.values()}
_COUNTERPARTS: dict[int, Any] = {
    **{id(member): member for member in (*BUILTINS.values(), *MATH.members.values())},
    **{id(getattr(math, name)): member for name, member in MATH.members.items()},
    **{id(thing): BUILTINS[name] for name, thing in NAMES.items()},
}


class Defined:
    """Something that a kernel may call, and that stands for a function of either kind."""

    def __init__(self, definition: Function | types.FunctionType) -> None:
        self.definition = definition


_sources: weakref.WeakKeyDictionary[types.FunctionType, Source] = weakref.WeakKeyDictionary()
_signatures: weakref.WeakKeyDictionary[types.FunctionType, inspect.Signature] = weakref.WeakKeyDictionary()


def source_of(function: types.FunctionType) -> Source:
    """Remembered, as the file may be edited while the program runs.

    The text is put under an `if`, so that one that is indented keeps its columns.
    """
    if function not in _sources:
        code = function.__code__
        try:
            lines, first = _lambda_lines(code) if code.co_name == "<lambda>" else inspect.getsourcelines(code)
        except (OSError, SyntaxError):
            raise CompileError(
                f"cannot find the source of {function.__qualname__}(), which was defined in {code.co_filename}",
                "define it in a file or in IPython, or pass its text to tilec.loads",
            ) from None
        opening = "if True:\n" if lines[0][0].isspace() else "\n"
        _sources[function] = read_source(code.co_filename, opening + "".join(lines), first - 1)
    return _sources[function]


def _lambda_lines(code: types.CodeType) -> tuple[list[str], int]:
    """Only the positions of its instructions tell a lambda from others on its line."""
    text = "".join(inspect.findsource(code)[0])
    starts = [(line, start) for line, _, start, end in code.co_positions() if line and start is not None and end]
    around = [
        node
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all(
            (node.body.lineno, node.body.col_offset) <= at < (node.end_lineno, node.end_col_offset) for at in starts
        )
    ]
    if not around or (len(around) > 1 and not starts):
        raise OSError
    node = around[-1]
    return [f"{'(':>{node.col_offset}}{ast.get_source_segment(text, node)})"], node.lineno


def signature_of(function: types.FunctionType, local_names: Mapping[str, Any] | None = None) -> inspect.Signature:
    """With Python's defaults, and no annotations but Tensors and Scalars. Those in quotes may use `local_names`."""
    if function not in _signatures:
        parameters = []
        for parameter in inspect.signature(function, follow_wrapped=False).parameters.values():
            annotation = parameter.annotation
            if isinstance(annotation, str):
                annotation = _evaluated(annotation, function, local_names or {})
            marks = filter(None, map(annotation_from, (annotation, *_alternatives(annotation))))
            parameters.append(parameter.replace(annotation=next(marks, parameter.empty)))
        _signatures[function] = inspect.Signature(parameters)
    return _signatures[function]


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, types.UnionType) else ()


def _evaluated(annotation: str, function: types.FunctionType, local_names: Mapping[str, Any]) -> Any:
    try:
        return eval(annotation, function.__globals__, {**local_names, **_closure(function)})
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        if "Tensor(" not in annotation and "Scalar" not in annotation:
            return None  # perhaps a name that only the type checker imports
        source = source_of(function)
        span = Span(source, source.first_line + 1, 0, 1)
        raise CompileError(f"cannot evaluate the annotation {annotation}: {error}", span=span) from None


def _closure(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


class Translator:
    """Serves one build. It translates each object once, and copies lists and dicts, which a kernel may change."""

    def __init__(self) -> None:
        self._done: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its id from being reused

    def value(self, thing: Any, name: str) -> Any:
        if id(thing) not in self._done:
            try:
                self._done[id(thing)] = thing, self._translate(thing, name)
            except RecursionError:
                raise CompileError(f"`{name}` contains itself", "a constant must be finite") from None
        return self._done[id(thing)][1]

    def _translate(self, thing: Any, name: str) -> Any:
        if id(thing) in _COUNTERPARTS:
            return _COUNTERPARTS[id(thing)]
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
            items = [self.value(item, f"{name}[{k}]") for k, item in enumerate(thing)]
            return items if isinstance(thing, list) else getattr(thing, "_make", tuple)(items)
        if isinstance(thing, dict):
            return {self.value(key, name): self.value(item, f"{name}[{key!r}]") for key, item in thing.items()}
        if isinstance(thing, Defined):
            return self.value(thing.definition, name)
        if isinstance(thing, types.ModuleType):
            return _MODULES.get(thing.__name__) or self._object(thing, name)
        return _dtype(thing) or self._other(thing, name)

    def _other(self, thing: Any, name: str) -> Any:
        if hasattr(thing, "__array__") and not isinstance(thing, type):
            raise CompileError(f"`{name}` is an array, not a constant", "pass each tensor as an argument of its own")
        package = str(getattr(thing, "__module__", "")).partition(".")[0]
        if package == "tilec" and getattr(thing, "__name__", "") == "jit":
            return BUILTINS["jit"]
        if isinstance(thing, types.FunctionType) and package not in _ARRAY_LIBRARIES:
            return self._function(thing)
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
            try:
                member = getattr(thing, attribute)
            except AttributeError:
                raise KeyError(attribute) from None
            return self.value(member, f"{name}.{attribute}")

        return Namespace(f"`{name}`", find, id(thing))

    def _function(self, function: types.FunctionType) -> Function:
        def outside(name: str) -> Any:
            names = _closure(function) if name in function.__code__.co_freevars else function.__globals__
            return self.value(names[name], name)

        source = source_of(function)
        statement = parse(source).body[0]
        statement = statement.body[0] if isinstance(statement, ast.If) else statement
        node = statement.value if isinstance(statement, ast.Expr) else statement
        if (
            not isinstance(node, ast.FunctionDef | ast.Lambda)
            or getattr(node, "name", "<lambda>") != function.__code__.co_name
        ):
            raise CompileError(
                f"{source.name} has changed since {function.__qualname__}() was defined", "import it again"
            )
        parameters = [
            p if p.default is p.empty else p.replace(default=self.value(p.default, p.name))
            for p in signature_of(function).parameters.values()
        ]
        name = getattr(node, "name", "lambda")
        return Function(name, node, source, Scope(outside=outside), inspect.Signature(parameters))


def _dtype(thing: Any) -> DType | None:
    if isinstance(thing, np.dtype) or (
        isinstance(thing, type) and issubclass(thing, np.generic) and thing.__name__ in BY_NUMPY_NAME
    ):
        return BY_NUMPY_NAME.get(np.dtype(thing).name)
    return _DTYPES_BY_TORCH_NAME.get(str(thing)) if type(thing).__name__ == "dtype" else None
