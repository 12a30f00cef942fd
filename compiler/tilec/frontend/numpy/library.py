"""Finds what stands for one of NumPy's or Python's functions: one in `library/`, or else a primitive.

The library is written in the language of NumPy functions itself. A function there stands for its namesake in the module
that its file is named after, or else in `numpy`. Those whose names start with `_` are helpers, which all files see.
"""

from __future__ import annotations

import ast
import builtins
import cmath
import functools
import itertools
import math
import operator
import re
from collections import namedtuple
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError, Source
from tilec.frontend.library import refuse
from tilec.frontend.numpy import conversion, indexing, iteration, numbers, products, reductions, shapes, sizes, ufuncs
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.builtins import FUNCTIONS, MATH, as_pythons, extreme
from tilec.frontend.numpy.errors import NeedsConstantError, check
from tilec.frontend.numpy.formulas import FORMULAS
from tilec.frontend.numpy.lists import GivenList, RunTimeList
from tilec.frontend.numpy.names import MODULES, public_name
from tilec.frontend.numpy.numbers import integer, raw_index
from tilec.frontend.numpy.operators import any_of, truth
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.syntax import parse
from tilec.frontend.objects import Function, Scope
from tilec.frontend.staging import functions
from tilec.frontend.staging.state import Frame

_FILES = sorted(Path(__file__).with_name("library").glob("*.tile"))
_SOURCES = {path.stem: Source(f"<library>/{path.name}", path.read_text(encoding="utf-8")) for path in _FILES}
_OWNERS = {module.rpartition(".")[2]: module for module in (*MODULES, "ndarray")}
WRITTEN = {
    name if name.startswith("_") else f"{_OWNERS.get(stem, 'numpy')}.{name}": source
    for stem, source in _SOURCES.items()
    for name in re.findall(r"^def (\w+)", source.text, re.MULTILINE)
}
"""The file of each function, by its full name."""
_SAME_AS_METHOD = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod", "cumsum", "diagonal",
    "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat", "round", "searchsorted", "squeeze", "std",
    "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip
METHODS = sorted(
    {*_SAME_AS_METHOD, *(name.removeprefix("ndarray.") for name in WRITTEN if name.startswith("ndarray."))}
)
_SYNONYMS = {
    "amax": "max", "amin": "min", "around": "round", "asanyarray": "asarray", "linalg.matmul": "matmul",
    "linalg.outer": "outer", "linalg.matrix_transpose": "matrix_transpose",
}  # fmt: skip
FOLDED = (
    *(f"numpy.{name}" for name in ("can_cast", "dtype", "finfo", "iinfo", "issubdtype", "promote_types")),
    *(f"builtins.{name}" for name in ("chr", "ord", "repr", "str", "format")),
)
"""They take only constants, as do the functions of `math` that have no run-time form."""


def _result_type(*things: Any) -> Any:
    operands = [x if numbers.is_number(x) or isinstance(x, Array) else np.zeros((), x)[()] for x in things]
    return ufuncs.result_dtype(*operands).numpy


def _is_static(thing: Any) -> bool:
    return isinstance(thing, list | tuple | dict | str)


def _stacked(items: RunTimeList) -> Any:
    """The array of a list that the call has passed as one."""
    return items.array if isinstance(items, GivenList) else None


def _kind_of_items(items: RunTimeList) -> tuple[Any, int]:
    """The dtype that holds any of a list's items, and their rank."""
    dtypes, ranks = items.kinds()
    if len(ranks) > 1:
        raise CompileError("the items of this list differ in rank")
    return np.result_type(*dtypes or [float]), min(ranks, default=0)


def _has_dtype(item: Any, dtype: Any) -> Any:
    if isinstance(item, list | tuple):
        return any_of(_has_dtype(part, dtype) for part in item)
    if isinstance(item, RunTimeList):
        is_certain = set(item.kinds()[0]) <= {dtype} and (dtype == np.float64 or sizes.holds(item.length - 1))
        return is_certain or staging().evaluator.call_library("_some_have_dtype", item, dtype)
    if isinstance(item, Array):
        return item.dtype.numpy == dtype
    return numbers.for_each_type(lambda one: np.dtype(numbers.types_of(one)[0]) == dtype, item)


def _decided(test: Any, what: str) -> bool:
    if not isinstance(test, bool):
        raise NeedsConstantError(f"{what} must not depend on a loop or on data")
    return test


PRIMITIVES: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "numpy.argmax": partial(reductions.arg_extreme, "argmax"),
    "numpy.argmin": partial(reductions.arg_extreme, "argmin"),
    "numpy.array": shapes.array,
    "numpy.broadcast_shapes": shapes.broadcast_shapes,
    "numpy.broadcast_to": shapes.broadcast_to,
    "numpy.einsum": products.einsum,
    "numpy.matmul": products.matmul,
    "numpy.nonzero": indexing.nonzero,
    "numpy.result_type": _result_type,
    "numpy.transpose": shapes.transpose,
}
INTRINSICS: dict[str, Callable[..., Any]] = {
    "_refuse": refuse,
    "_stop_unless": lambda test, problem: check(truth(test), None, problem),
    "_constant": lambda number, what: sizes.compiled_in(conversion.as_index(number), what),
    "_axis": conversion.as_axis,
    "_axes": conversion.as_axes,
    "_indices": lambda thing: tuple(map(numbers.integer, conversion.as_indices(thing))),
    "_is_number": numbers.is_number,
    "_is_static": _is_static,
    "_named": lambda **fields: namedtuple("Result", fields)(**fields),
    "_as_pythons": lambda thing: numbers.for_each_type(as_pythons, conversion.unboxed(thing)),
    "_extreme": extreme,
    "_log": MATH["log"],
    "_pow": MATH["pow"],
    "_counted": lambda count, item: iteration.counted_by(
        conversion.as_index(count), lambda at: staging().evaluator.call(item, [numbers.integer(at)], {})
    ),
    "_stacked": _stacked,
    "_kind_of_items": _kind_of_items,
    "_has_dtype": _has_dtype,
    "_decided": _decided,
    "_as_in_numpy": lambda function, count: integer(raw_index(count)) if type(function([1])) is int else count,
    "_pop_last": lambda items: items.pop(),
    "_flat": shapes.flat,
    "_zeros": shapes.zeros,
    "_iota": shapes.iota,
    "_cast": lambda a, dtype, order: ufuncs.cast(a, conversion.as_dtype(dtype), shapes.as_order(order, a, a.rank)),
    "_reshape": shapes.reshape,
    "_ravel": shapes.ravel,
    "_window": shapes.window,
    "_diagonal": shapes.diagonal,
    "_reinterpreted": shapes.reinterpreted,
    "_concatenate": shapes.concatenate,
    "_roll": shapes.roll,
    "_extended": shapes.extended,
    "_select": ufuncs.select,
    "_take_along": indexing.take_along,
    "_order": products.order,
    "_transform": products.transform,
    "_standard": products.standard,
}
"""The names that only the library sees."""
_SEEN = {"np": np, "math": math, "cmath": cmath, "operator": operator, "itertools": itertools, "functools": functools}


def _outside(name: str) -> Any:
    return function(name) if name.startswith("_") and name in WRITTEN else (_SEEN | INTRINSICS)[name]


@cache
def _definitions(source: Source) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in parse(source).body if isinstance(node, ast.FunctionDef)}


@cache
def function(name: str) -> Function:
    def default(node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "<library>", "eval"), {"np": np, "__builtins__": builtins})

    source = WRITTEN[name]
    node = _definitions(source)[name.rpartition(".")[2]]
    return functions.define(node, Frame(source, Scope(outside=_outside), 0), default)


def method(name: str) -> Any:
    """What an array's method is, as a function of the array."""
    return getattr(np, name) if name in _SAME_AS_METHOD else function(f"ndarray.{name}") if name in METHODS else None


def implementation(name: str) -> Function | Callable[..., Any] | None:
    name = f"numpy.{_SYNONYMS[short]}" if (short := name.removeprefix("numpy.")) in _SYNONYMS else name
    return function(name) if name in WRITTEN else PRIMITIVES.get(name)


def is_supported(thing: Any) -> bool:
    """For one of the modules' own functions."""
    name = public_name(thing) or ""
    if isinstance(thing, np.ufunc) and thing.__name__ in FORMULAS:
        return True
    is_type = isinstance(thing, type) and issubclass(thing, np.generic | BaseException | np.errstate)
    return is_type or name in FOLDED or implementation(name) is not None
