"""Lists all that is unsupported in a function, and not just the first thing."""

from __future__ import annotations

import ast
import builtins
import difflib
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import attributes, library
from tilec.frontend.numpy.names import public_name
from tilec.frontend.numpy.syntax import why_unsupported
from tilec.frontend.objects import Function, Namespace, Unavailable
from tilec.frontend.staging.functions import local_names, names_in
from tilec.frontend.syntax.tree import span_of

REFUSED = Unavailable("", "")
"""What a name stands for once the statement that binds it has been refused."""
_UNKNOWN = object()
_UFUNC_KEYWORDS = ("out", "where", "dtype")


class AlreadyRefusedError(CompileError):
    """It follows from an error that is on the list."""

    def __init__(self) -> None:
        super().__init__("")


def unsupported(thing: Any) -> CompileError:
    return CompileError(f"{(public_name(thing) or thing.__name__).removeprefix('builtins.')} is not supported")


def unsupported_keyword(callee: Any, keyword: str) -> CompileError:
    close = difflib.get_close_matches(keyword, keywords_of(callee) or (), 1)
    return CompileError(
        f"{callee.__name__}() does not support `{keyword}`", f"did you mean `{close[0]}`?" if close else None
    )


def keywords_of(callee: Any) -> set[str] | None:
    """Those that one of NumPy's or Python's functions takes here. None if that is not known."""
    if (found := library.implementation(public_name(callee) or "")) is None:
        return set(_UFUNC_KEYWORDS) if isinstance(callee, np.ufunc) else None
    if isinstance(found, type):
        return None
    parameters = (found.signature if isinstance(found, Function) else inspect.signature(found)).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return {parameter.name for parameter in parameters if parameter.kind is not parameter.POSITIONAL_ONLY} | {"out"}


def refusal(function: Function, found: list[CompileError]) -> CompileError:
    """One error for those that staging has `found`, and for those that the text shows beyond where it stopped."""
    errors: dict[Any, CompileError] = {}
    for error in [*found, *_in_text(function, set())]:
        span = error.span
        errors.setdefault((span.source.name, span.line, error.message) if span else error, error)
    first, *others = sorted(
        errors.values(), key=lambda e: (e.span.source.name, e.span.line, e.span.column) if e.span else ()
    )
    first.others = others
    return first


def _in_text(function: Function, seen: set[ast.AST]) -> Iterator[CompileError]:
    if function.source.is_library or function.node in seen:
        return
    seen.add(function.node)
    body = function.node.body if isinstance(function.node.body, list) else [function.node.body]
    nodes = [node for part in body for node in ast.walk(part)]
    own = {*local_names(function.node), *names_in(function.node, ast.Store)}
    own |= {node.arg for node in ast.walk(function.node) if isinstance(node, ast.arg)}
    own |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}

    def resolved(node: ast.AST) -> Any:
        match node:
            case ast.Name(name) if name not in own:
                try:
                    return function.scope[name]
                except KeyError:
                    return getattr(builtins, name, _UNKNOWN)
            case ast.Attribute(value, name):
                try:
                    owner = resolved(value)
                except CompileError:
                    return _UNKNOWN
                if isinstance(owner, types.ModuleType | Namespace):
                    return attributes.attribute(owner, name)
                if (
                    owner is _UNKNOWN
                    and hasattr(np.ndarray, name)
                    and not attributes.is_known(name)
                    and not isinstance(value, ast.Attribute)
                ):
                    raise CompileError(f"`{name}` of an array is not supported")
        return _UNKNOWN

    for node in nodes:
        try:
            if why := why_unsupported(node):
                raise CompileError(f"{why} is not supported")
            if isinstance(thing := resolved(node), Unavailable):
                raise CompileError(thing.reason, thing.hint)
            if isinstance(thing, Function):
                yield from _in_text(thing, seen)
        except CompileError as error:
            error.span = span_of(getattr(node, "kwarg", None) or node, function.source)
            yield error
        if isinstance(node, ast.Call):
            yield from _in_call(node, resolved, function)


def _in_call(call: ast.Call, resolved: Any, function: Function) -> Iterator[CompileError]:
    try:
        callee = resolved(call.func)
    except CompileError:
        return
    if not (name := public_name(callee)):
        return
    errors = [] if library.is_supported(callee) or name.startswith(("math.", "cmath.")) else [unsupported(callee)]
    if (known := keywords_of(callee)) is not None and not errors:
        errors += [
            unsupported_keyword(callee, each.arg) for each in call.keywords if each.arg and each.arg not in known
        ]
    for error in errors:
        error.span = span_of(call, function.source)
        yield error
