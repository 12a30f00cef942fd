"""Keeps a kernel's builds true to the Python objects that they read.

What comes through an argument, such as `self.gain`, is keyed, so another value is another build. What comes from
outside, such as a global, is not looked at by a call, so it keeps the value that the kernel first found.
"""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilec.frontend.objects import Function, Scalar, Slot, Tensor
from tilec.frontend.python import ABSENT, METHODS, Find, Part, Translator
from tilec.launch import keys

_BY_IDENTITY = (*keys.BY_IDENTITY, types.ModuleType, Tensor, Scalar)

Kept = dict[tuple[int, str | Part], tuple[Any, Any]]
"""By an owner's id and a name: the owner, which keeps that id its own, and the value."""


class Constants:
    """Shared by all the builds of a kernel."""

    def __init__(self) -> None:
        self._kept: Kept = {}
        # A function that is passed has its own, as a new lambda over a loop's variable means the new value.
        self._kept_for: weakref.WeakKeyDictionary[types.FunctionType, Kept] = weakref.WeakKeyDictionary()
        self._attributes: dict[type, tuple[str, ...]] = {}  # those that a build has read through an argument

    @property
    def reads_attributes(self) -> bool:
        return bool(self._attributes)

    @property
    def age(self) -> tuple[int, int]:
        """A key that was made at another age may leave something out."""
        return len(self._kept), sum(map(len, tuple(self._attributes.values())))

    @contextmanager
    def translators(
        self, changed: list[str], watched: Callable[[Find], Find]
    ) -> Iterator[tuple[Translator, Translator]]:
        """For one build's definition, and for its arguments. The names of what has changed are added to `changed`.

        A build that fails keeps nothing, so that its cause can be put right.
        """
        functions: dict[types.FunctionType, Function] = {}
        additions: list[tuple[Kept, Kept]] = []

        def keeping(kept: Kept) -> Translator:
            added: Kept = {}
            additions.append((kept, added))

            def read(owner: Any, name: str | Part, label: str, value: Any) -> Any:
                place = id(owner), name
                _, first = kept.get(place) or added.setdefault(place, (owner, value))
                if not _is_same(first, value):
                    changed.append(label)
                return first

            return Translator(read, functions, watched)

        def for_function(function: types.FunctionType, is_method: bool) -> Translator:
            return outside if is_method else keeping(self._kept_for.setdefault(function, {}))

        outside = keeping(self._kept)
        yield outside, Translator(self._note, functions, watched, for_function)
        for kept, added in additions:
            kept.update(added)

    def _note(self, owner: Any, name: str | Part, _label: str, value: Any) -> Any:
        if isinstance(name, str) and name not in (names := self._attributes.get(type(owner), ())):
            self._attributes[type(owner)] = (*names, name)
        return value

    def key(self, thing: Any, seen: dict[int, tuple[int, Any]] | None = None) -> keys.Key:
        """Takes any object, and covers as much of it as builds have read."""
        kind = type(thing)
        if kind in keys.OWN_KEYS or kind is Slot:
            return thing
        if keys.is_plain(thing):
            return keys.key(thing)
        seen = {} if seen is None else seen
        if id(thing) in seen:
            return "seen", seen[id(thing)][0]
        seen[id(thing)] = len(seen), thing
        if isinstance(thing, list | tuple | dict):
            return kind, *[self.key(item, seen) for item in (thing.items() if isinstance(thing, dict) else thing)]
        if isinstance(thing, METHODS):
            return thing.__func__, self.key(thing.__self__, seen)
        # `is` can tell an object from others only if the kernel also finds it outside.
        is_known = thing is ABSENT or (id(thing), Part.ITSELF) in self._kept
        identity = thing if isinstance(thing, _BY_IDENTITY) else id(thing) if is_known else None
        return kind, identity, *[self.key(getattr(thing, n, ABSENT), seen) for n in self._attributes.get(kind, ())]


def _is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, METHODS) and isinstance(b, METHODS):
        return a.__func__ is b.__func__ and a.__self__ is b.__self__
    try:
        return bool(keys.key(a) == keys.key(b))
    except (keys.NoKeyError, RecursionError):
        return False
