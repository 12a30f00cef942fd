"""The attributes and methods of arrays, numbers and collections. Most methods are in the library."""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import iteration, library, messages, numbers, reductions, shapes
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.builtins import as_pythons
from tilec.frontend.numpy.conversion import as_array, as_index, describe, unboxed
from tilec.frontend.numpy.errors import as_at_run_time, check, fail
from tilec.frontend.numpy.indexing import set_item, ufunc_at
from tilec.frontend.numpy.iteration import Flat, as_key
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.names import public_name
from tilec.frontend.numpy.numbers import Number, integer, is_number
from tilec.frontend.numpy.operators import is_constant
from tilec.frontend.numpy.staging import staging
from tilec.frontend.objects import Method, Namespace
from tilec.ir.index import product

_OF_NUMBERS = ("bit_length", "conjugate", "is_integer")
_PLAIN = (types.NoneType, bool, int, float, complex, str, tuple, np.dtype, np.generic)


@dataclass(frozen=True)
class Flags:
    array: Array


PROPERTIES: dict[str, Callable[[Array], Any]] = {
    "shape": lambda a: tuple(map(integer, a.shape)),
    "ndim": lambda a: a.rank,
    "size": lambda a: integer(product(a.shape)),
    "dtype": lambda a: a.dtype.numpy,
    "itemsize": lambda a: a.dtype.size,
    "nbytes": lambda a: integer(product(a.shape) * a.dtype.size),
    "T": shapes.transpose,
    "mT": lambda a: staging().evaluator.call(np.matrix_transpose, [a], {}),
    "real": lambda a: shapes.part(a, "real"),
    "imag": lambda a: shapes.part(a, "imag"),
    "flat": lambda a: Flat(shapes.flat(a)),
    "flags": Flags,
}
_FLAGS: dict[str, Callable[[Array], bool]] = {
    "c_contiguous": lambda a: shapes.is_contiguous(a, "C"),
    "f_contiguous": lambda a: shapes.is_contiguous(a, "F"),
    "writeable": lambda a: a.is_writeable,
}
_UFUNC_METHODS: dict[str, Callable[..., Any]] = {
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
    "at": ufunc_at,
    "outer": lambda *arguments: staging().evaluator.call_library("_outer", *arguments),
    "reduceat": lambda *arguments, **named: staging().evaluator.call_library("_reduceat", *arguments, **named),
}


def _changing(change: Callable[..., Any]) -> Callable[..., Any]:
    def call(container: Any, *arguments: Any) -> Any:
        staging().evaluator.before_change(container)
        with as_at_run_time():
            return change(container, *arguments)

    return call


def _position(items: list[Any], at: Any) -> Any:
    if not as_index(at).at_launch:
        staging().evaluator.make_run_time(items)
    return as_key(at)


def _extend(items: Any, more: Any) -> None:
    if isinstance(items, list) and not iteration.is_run_time(more):
        _changing(list.extend)(items, iteration.elements(more))
        return
    if isinstance(items, list):
        staging().evaluator.make_run_time(items)
    staging().evaluator.call_library("_append_each", items, more)


def _of_list(name: str, items: Any, /, *arguments: Any, **keywords: Any) -> Any:
    evaluator = staging().evaluator
    if isinstance(items, list) and name not in ("count", "index"):
        evaluator.before_change(items)
        evaluator.make_run_time(items) if name == "remove" and not is_constant([items, arguments]) else None
    return evaluator.call_library(f"_list_{name}", items, *arguments, **keywords)


_WRITTEN_FOR_LISTS = ("count", "index", "remove", "sort")
_COLLECTION_METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    (list, "append"): _changing(list.append),
    (list, "insert"): _changing(lambda items, at, item: items.insert(_position(items, at), item)),
    (list, "pop"): _changing(lambda items, at=-1: items.pop(_position(items, at))),
    (list, "reverse"): _changing(list.reverse),
    (list, "extend"): _extend,
    (list, "copy"): list,
    (dict, "get"): lambda entries, key, default=None: entries.get(as_key(key), default),
    (dict, "copy"): dict,
    (dict, "keys"): lambda entries: iteration.lazily(entries.keys),
    (dict, "values"): lambda entries: iteration.lazily(entries.values),
    (dict, "items"): lambda entries: iteration.lazily(entries.items),
    (RunTimeList, "append"): lambda items, item: items.append(item),
    (dict, "pop"): _changing(lambda entries, key, *default: entries.pop(as_key(key), *default)),
    (RunTimeList, "pop"): partial(_of_list, "pop"),
    (RunTimeList, "insert"): partial(_of_list, "insert"),
    (RunTimeList, "reverse"): partial(_of_list, "reverse"),
    **{(kind, name): partial(_of_list, name) for kind in (list, RunTimeList) for name in _WRITTEN_FOR_LISTS},
    (RunTimeList, "extend"): _extend,
    (RunTimeList, "copy"): iteration.listed,
}


def is_known(name: str) -> bool:
    """Whether anything has an attribute of this name here."""
    return name in PROPERTIES or name in _FLAGS or is_method(name)


def is_method(name: str) -> bool:
    return name in (
        *library.METHODS,
        *_OF_NUMBERS,
        "format",
        *_UFUNC_METHODS,
        *(method for _, method in _COLLECTION_METHODS),
    )


def _of_array(array: Array, name: str) -> Any:
    if name in PROPERTIES:
        return PROPERTIES[name](array)
    if (method := library.method(name)) is None:
        verdict = "is not supported" if hasattr(np.ndarray, name) else "does not exist"
        raise CompileError(f"`{name}` of an array {verdict}")
    return Method(method, array)


def _of_number(thing: Any, name: str) -> Any:
    if not all(hasattr(kind, name) for kind in numbers.types_of(thing)):
        if numbers.is_mixed(thing):
            raise numbers.NeedsSplitError(thing)
        raise fail(AttributeError, f"'{numbers.types_of(thing)[0].__name__}' object has no attribute '{name}'")
    if name in ("real", "imag"):

        def part(one: Any) -> Any:
            made = unboxed(shapes.part(as_array(one), name))
            return as_pythons(made) if numbers.is_pythons(one) else made

        return numbers.for_each_type(part, thing)
    if name in _OF_NUMBERS:
        return Method(library.function(f"_{name}"), thing)
    found = _of_array(as_array(thing), name)
    if isinstance(found, Method):
        return Method(
            lambda array, *given, **named: unboxed(staging().evaluator.call(found, list(given), named)), thing
        )
    return unboxed(found)


def _on_constants(function: Callable[..., Any], _: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if not is_constant([arguments, keywords]):
        raise CompileError(f"{function.__name__}() takes only constants")
    with as_at_run_time():
        return function(*arguments, **keywords)


def _of_module(module: types.ModuleType, name: str) -> Any:
    member = getattr(module, name, None) if not name.startswith("_") else None
    if (member is None and name != "newaxis") or not (isinstance(member, _PLAIN) or public_name(member)):
        hint = "draw the numbers outside, and pass them in" if name == "random" else None
        verdict = "is not supported" if hasattr(module, name) else "does not exist"
        raise CompileError(f"{module.__name__}.{name} {verdict}", hint)
    return member


def set_part(thing: Any, name: str, value: Any) -> None:
    """`thing.real = value`, or `imag`."""
    if not isinstance(thing, Array):
        raise CompileError("assignment to an attribute is not supported")
    check(name == "real" or thing.dtype.kind == "complex", TypeError, "array does not have imaginary part to set")
    set_item(shapes.part(thing, name), ..., value)


def attribute(thing: Any, name: str) -> Any:
    kind = RunTimeList if isinstance(thing, RunTimeList) else type(thing)
    if isinstance(thing, Array):
        return _of_array(thing, name)
    if isinstance(thing, types.ModuleType):
        return _of_module(thing, name)
    if isinstance(thing, Number) or (is_number(thing) and callable(getattr(thing, name, None))):
        return _of_number(thing, name)
    if isinstance(thing, Namespace):
        try:
            return thing.find(name)
        except KeyError:
            raise CompileError(f"{thing.name} has no `{name}`") from None
    if isinstance(thing, np.ufunc) and name in _UFUNC_METHODS:
        return Method(_UFUNC_METHODS[name], thing)
    if isinstance(thing, Flags) and name in _FLAGS:
        return _FLAGS[name](thing.array)
    if (kind, name) in _COLLECTION_METHODS:
        return Method(_COLLECTION_METHODS[kind, name], thing, mutates=name == "append")
    if isinstance(thing, str) and name == "format":
        return Method(messages.formatted, thing)
    if name in getattr(thing, "_fields", ()) or (isinstance(thing, slice) and name in ("start", "stop", "step")):
        return getattr(thing, name)
    is_constant_data = isinstance(thing, (*_PLAIN, range, np.finfo, np.iinfo, np.ufunc)) and is_constant(thing)
    if (
        not is_constant_data
        or name.startswith("_")
        or (isinstance(thing, np.generic) and name in ("flat", "flags", "data"))
    ):
        raise CompileError(f"`{name}` of {describe(thing)} is not supported")
    with as_at_run_time():
        member = getattr(thing, name)
    return (
        Method(partial(_on_constants, member), thing) if callable(member) and not isinstance(member, type) else member
    )
