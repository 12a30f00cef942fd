"""The format of tilec's pickles. Each object is saved as a call of `tilec.unpickle(VERSION, kind, *fields)`.

The fields are plain data, so a pickle names no class of tilec's, and classes can move or change. A change to the fields
of a kind needs a new version, and a migration in `jit/migration.py`.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

VERSION = 1
_Restore = TypeVar("_Restore", bound=Callable[..., Any])
_restorers: dict[str, Callable[..., Any]] = {}


def unpickle(version: int, kind: str, *fields: Any) -> Any:
    """Rebuilds an object that tilec pickled. Only `pickle` calls it."""
    if version != VERSION:
        raise pickle.UnpicklingError(f"this {kind} was pickled by a later tilec, in version {version} of the format")
    return _restorers[kind](*fields)


unpickle.__module__ = "tilec"


def reduced(kind: str, *fields: Any) -> tuple[Any, ...]:
    """What a `__reduce__` returns."""
    return unpickle, (VERSION, kind, *fields)


def restores(kind: str) -> Callable[[_Restore], _Restore]:
    """Registers the function that rebuilds an object of this kind from its fields."""

    def register(restore: _Restore) -> _Restore:
        _restorers[kind] = restore
        return restore

    return register
