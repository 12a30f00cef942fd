"""Tensors inside lists, tuples, dicts and dataclasses. Each is passed by itself, under a path such as `w["q"]`."""

from __future__ import annotations

import copy
import dataclasses
import operator
import types
from collections.abc import Callable
from typing import Any

Route = tuple[Callable[[Any], Any], ...]
"""The steps from an argument to something inside it."""


def mapped(thing: Any, path: str, is_leaf: Callable[[Any], bool], change: Callable[[Any, str, Route], Any]) -> Any:
    """With each leaf changed. What holds no leaf stays the same object. May raise RecursionError."""

    def within(part: Any, path: str, route: Route) -> Any:
        if is_leaf(part):
            return change(part, path, route)
        if isinstance(part, list | tuple | dict):
            old = dict(part.items() if isinstance(part, dict) else enumerate(part))
            new = {k: within(item, f"{path}[{k!r}]", (*route, operator.itemgetter(k))) for k, item in old.items()}
        else:
            old = attributes_of(part)
            new = {k: within(item, f"{path}.{k}", (*route, operator.attrgetter(k))) for k, item in old.items()}
        return part if all(map(operator.is_, old.values(), new.values())) else rebuilt(part, new)

    return within(thing, path, ())


def attributes_of(thing: Any) -> dict[Any, Any]:
    if isinstance(thing, types.SimpleNamespace):
        return dict(vars(thing))
    if isinstance(thing, type) or not dataclasses.is_dataclass(thing):
        return {}
    return dict(getattr(thing, "__dict__", None) or {f.name: getattr(thing, f.name) for f in dataclasses.fields(thing)})


def rebuilt(model: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(model, dict):
        return parts
    if isinstance(model, list | tuple):
        return list(parts.values()) if isinstance(model, list) else getattr(model, "_make", tuple)(parts.values())
    twin = copy.copy(model)
    for name, part in parts.items():
        object.__setattr__(twin, name, part)  # also if it is frozen
    return twin
