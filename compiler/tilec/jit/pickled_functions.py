"""Pickles the Python function behind a kernel.

`pickle` saves a function as its name, which here is usually the kernel's, and a lambda or a local function has none.
Such a function is saved as its text, its signature and the values that it names.
"""

from __future__ import annotations

import dis
import functools
import importlib
import inspect
import io
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

from tilec import language
from tilec.diagnostics import Source
from tilec.frontend.names import NAMES
from tilec.frontend.objects import Scalar, Tensor
from tilec.frontend.python.lookups import Inlinable, closure_of
from tilec.frontend.python.signatures import known_backwards, known_signatures, signature_of
from tilec.frontend.python.sources import known_sources, source_of
from tilec.ir.dtypes import DType
from tilec.pickles import VERSION, reduced, restores, unpickle

_NAMES = {id(getattr(language, name)): name for name in NAMES}
_SET_GLOBALS = functools.partial(unpickle, VERSION, "globals")

restores("inlined kernel")(Inlinable)
restores("NumPy function")(lambda function: function)
restores("Tensor")(Tensor)
restores("Scalar")(Scalar)
restores("name")(functools.partial(getattr, language))


def dumps(function: types.FunctionType) -> bytes:
    file = io.BytesIO()
    _Pickler(file, protocol=3).dump(function)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.ModuleType):
            return importlib.import_module, (thing.__name__,)
        if isinstance(thing, Inlinable) and hasattr(thing, "py_func"):
            return reduced("NumPy function", thing.definition)
        if isinstance(thing, Inlinable) and isinstance(thing.definition, types.FunctionType):
            return reduced("inlined kernel", thing.definition)  # It may name itself.
        if isinstance(thing, Tensor):
            return reduced("Tensor", thing.shape, thing.dtype)
        if isinstance(thing, Scalar):
            return reduced("Scalar", thing.dtype)
        if id(thing) in _NAMES and not isinstance(thing, DType):
            return reduced("name", _NAMES[id(thing)])
        if not isinstance(thing, types.FunctionType) or thing is unpickle:
            return NotImplemented
        if found := found_by_name(thing):
            return NotImplemented if found is thing else reduced("definition", thing.__module__, thing.__qualname__)
        source = source_of(thing)
        text = source.name, source.text, source.first_line
        fields = thing.__name__, thing.__doc__, text, signature_of(thing), known_backwards.get(thing)
        # The globals are its state, which is set afterwards, since they may lead back to the function.
        return *reduced("function", *fields), _named_values(thing), None, None, _SET_GLOBALS


def found_by_name(function: types.FunctionType) -> Any:
    """The function or its kernel, if another process can import that. Its `__main__` may be another."""
    if function.__module__ == "__main__" or function.__module__ not in sys.modules:
        return None
    try:
        found = look_up(function.__module__, function.__qualname__)
    except AttributeError:
        return None
    return found if function is found or function is getattr(found, "definition", None) else None


def look_up(module: str, qualified_name: str) -> Any:
    found = functools.reduce(getattr, qualified_name.split("."), importlib.import_module(module))
    return getattr(found, "__func__", found)


@restores("definition")
def _definition(module: str, qualified_name: str) -> Any:
    return look_up(module, qualified_name).definition


def _named_values(function: types.FunctionType) -> dict[str, Any]:
    outside = function.__globals__
    names = _global_names(function.__code__)
    return {name: outside[name] for name in names if name in outside} | closure_of(function)


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


@restores("function")
def _from_text(
    name: str, doc: str | None, source: tuple[str, str, int], signature: inspect.Signature, backward: Any
) -> types.FunctionType:
    # Any lambdas of its decorators and defaults come before it. What was its closure is now among its globals.
    *_, code = (each for each in compile(source[1], source[0], "exec").co_consts if isinstance(each, types.CodeType))
    defaults = [parameter for parameter in signature.parameters.values() if parameter.default is not parameter.empty]
    function = types.FunctionType(
        code, {}, name, tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY) or None
    )
    function.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY} or None
    function.__doc__, function.__qualname__ = doc, name
    known_sources[function], known_signatures[function] = Source(*source), signature
    known_backwards[function] = backward
    return function


@restores("globals")
def _set_globals(function: types.FunctionType, values: dict[str, Any]) -> None:
    function.__globals__.update(values)
