"""Reads of Python's mutable state: globals, closure cells, attributes, and the contents of lists and dicts.

Staging and guards both read through `look_up`, so a guard tests exactly what was compiled in.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import itertools
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tilec.frontend.files import TileFileFunction


class Inlinable:
    """The base of `Kernel`, as the front end sees it: a callable whose `definition` another kernel inlines."""

    is_derived = False  # whether it is the gradient of its definition

    def __init__(self, definition: TileFileFunction | types.FunctionType) -> None:
        self.definition = definition


class BoundInlinable:
    """An `Inlinable` and its first argument, under the names that Python's methods use."""

    def __init__(self, function: Any, receiver: Any) -> None:
        self.__func__, self.__self__ = function, receiver


METHODS = (types.MethodType, BoundInlinable)
ABSENT = object()
"""The value of a name that is not bound."""


class Part(enum.Enum):
    """What can be read of an object, besides its attributes."""

    ITSELF = enum.auto()
    CONTENTS = enum.auto()


Find = Callable[[str], Any]
"""Gives the value of a name in one object or scope, or raises KeyError."""
Read = Callable[[Any, str | Part, str], Any]
"""Takes an owner, what is read of it, and the author's name for that. Returns what `look_up` does."""


def _compared_by(thing: Any) -> tuple[Any, ...] | bool:
    """The values that `==` compares an object by. False if it goes by identity, and True if by code of its own."""
    method: Any = type(thing).__eq__
    if method is object.__eq__:
        return False
    if method is types.SimpleNamespace.__eq__:
        return tuple(itertools.chain(*sorted(vars(thing).items())))
    owner = next(kind for kind in type(thing).__mro__ if "__eq__" in vars(kind))
    if dataclasses.is_dataclass(owner) and inspect.isfunction(method) and method.__code__.co_filename == "<string>":
        return type(thing), *(getattr(thing, field.name) for field in dataclasses.fields(owner) if field.compare)
    return True


PROTOCOLS: dict[str | Part, Callable[[Any], Any]] = {"__bool__": bool, "__eq__": _compared_by, "is": id}
"""What Python's operators ask of an object. Staging reads the answers as if they were attributes."""

RecordedReads = dict[tuple[int, str | Part], tuple[Any, Any]]
"""By an owner's id and a name: the owner, which keeps that id its own, and the value."""
active_snapshot: ContextVar[RecordedReads | None] = ContextVar("active_snapshot", default=None)


def look_up(owner: Any, name: str | Part) -> Any:
    """The `present_value`. While a snapshot is active, that records each first read, and answers the later ones."""
    if (reads := active_snapshot.get()) is None:
        return present_value(owner, name)
    return (reads.get(place := (id(owner), name)) or reads.setdefault(place, (owner, present_value(owner, name))))[1]


def present_value(owner: Any, name: str | Part) -> Any:
    """The value of a global, a closure's cell, an attribute or a `Part`, or ABSENT.

    The contents of a dict are its keys and values in turn.
    """
    if name is Part.CONTENTS:
        return list(itertools.chain(*owner.items()) if isinstance(owner, dict) else owner)
    if name is Part.ITSELF:
        return owner
    if isinstance(owner, types.CellType):
        return _contents(owner)
    if isinstance(owner, dict):
        return owner.get(name, ABSENT)
    return PROTOCOLS[name](owner) if name in PROTOCOLS else getattr(owner, name, ABSENT)


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    return {name: value for name, cell in cells_of(function).items() if (value := _contents(cell)) is not ABSENT}


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT
