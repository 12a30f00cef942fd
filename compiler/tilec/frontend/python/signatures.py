"""The signatures of Python functions, with their `Tensor` and `Scalar` annotations evaluated."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import typing
import weakref
from collections.abc import Mapping
from typing import Any

from tilec.diagnostics import CompileError, Span
from tilec.frontend.objects import annotation_from
from tilec.frontend.python.lookups import closure_of
from tilec.frontend.python.sources import source_of

if sys.version_info >= (3, 14):  # Annotations are evaluated when asked for, and may name what was never imported.
    from annotationlib import Format

    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature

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


def defaults_of(function: types.FunctionType) -> dict[str, Any]:
    """The defaults of its parameters, as they are now."""
    code, positional = function.__code__, function.__defaults__ or ()
    declared = {p.name: p.default for p in signature_of(function).parameters.values() if p.default is not p.empty}
    by_position = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(positional), strict=False)
    return declared | dict(by_position) | (function.__kwdefaults__ or {})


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
