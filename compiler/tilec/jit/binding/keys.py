"""Dispatch keys. Arguments with equal keys are alike in all that a specialisation or a fast path depends on."""

from __future__ import annotations

import dataclasses
import enum
import operator
import struct
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.adapters import adapter_of, framework_dtype
from tilec.frontend.objects import Function, Namespace
from tilec.frontend.python.lookups import Inlinable
from tilec.ir.dtypes import DType
from tilec.jit.binding.packed import Packed

Key = Any


class Default:
    """Stands for an argument that was left out."""


DEFAULT = Default()
OWN_KEYS = frozenset({int, str, type(None), DType, Default})
"""The types whose values equal none of another type. True and 1.0 equal 1, and -0.0 equals 0.0."""

BY_IDENTITY = (
    type, enum.Enum, types.FunctionType, types.BuiltinFunctionType, types.EllipsisType, Function, Namespace, Inlinable,
)  # fmt: skip
_PLAIN = (float, complex, int, str, range, np.generic, np.dtype)
_float_bits = struct.Struct("d").pack


class NoKeyError(Exception):
    """A value that may change without its key changing."""


def key(thing: Any) -> Key:
    return (_functions.get(type(thing)) or _learn(thing))(thing)


def is_plain(thing: Any) -> bool:
    """Whether it is a constant that cannot change."""
    return isinstance(thing, _PLAIN) or framework_dtype(thing) is not None


def is_masked(array: Any) -> bool:
    """NumPy imports `ma` when it is first asked for, which takes long."""
    return type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)


def _sequence_key(items: Any) -> Key:
    return (type(items), *[item if type(item) in OWN_KEYS else key(item) for item in items])


_functions: dict[type, Callable[[Any], Key]] = {
    **dict.fromkeys(OWN_KEYS, lambda thing: thing),
    bool: lambda truth: (bool, truth),
    float: lambda number: (float, _float_bits(number)),
    complex: lambda number: (complex, _float_bits(number.real), _float_bits(number.imag)),
    Packed: operator.attrgetter("_key"),
    list: _sequence_key,
    tuple: _sequence_key,
}


def _learn(thing: Any) -> Callable[[Any], Key]:
    function = _function_for(thing)
    if function is None:
        raise NoKeyError(type(thing).__name__)
    if len(_functions) < 256:  # classes can be made without end
        _functions[type(thing)] = function
    return function


def _function_for(thing: Any) -> Callable[[Any], Key] | None:
    kind = type(thing)
    if adapter := adapter_of(thing):
        return adapter.key_function(kind)
    if isinstance(thing, np.ndarray):
        return None if is_masked(thing) else lambda array: (array.dtype, array.shape, array.strides)
    if isinstance(thing, np.generic):
        return lambda number: (kind, key(number.item()))
    if isinstance(thing, float):
        return _functions[float]
    if isinstance(thing, BY_IDENTITY) or is_plain(thing):
        return lambda same: (kind, same)
    if isinstance(thing, list | tuple):
        return _sequence_key
    if isinstance(thing, dict):
        return lambda entries: (dict, _sequence_key(entries.items()))
    if isinstance(thing, types.SimpleNamespace):
        return lambda config: (kind, key(vars(config)))
    if dataclasses.is_dataclass(thing):
        names = [field.name for field in dataclasses.fields(thing)]
        return lambda config: (kind, key(getattr(config, "__dict__", None) or [getattr(config, n) for n in names]))
    return None
