"""Tracks the Python objects that a kernel compiles in as constants.

What comes through an argument, such as `self.gain`, is part of the key, so another value is another specialisation.
What comes from outside, such as a global, is guarded: a specialisation serves a call only while its guards hold.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from tilec.frontend.objects import Function, Placeholder, Scalar, Tensor
from tilec.frontend.python.lookups import ABSENT, METHODS, Find, Part, look_up
from tilec.frontend.python.translator import Translator
from tilec.jit.binding import keys
from tilec.jit.cache.guards import Guards

_BY_IDENTITY = (*keys.BY_IDENTITY, types.ModuleType, Tensor, Scalar)


class Constants:
    """Shared by all the specialisations of a kernel."""

    def __init__(self) -> None:
        self._outside: dict[int, Any] = {}  # by id, the objects that staging has found other than in their arguments
        self._attributes: dict[type, tuple[str, ...]] = {}  # those that staging has read through an argument

    @property
    def reads_attributes(self) -> bool:
        return bool(self._attributes)

    @property
    def generation(self) -> tuple[int, int]:
        """A key that was made at an earlier generation may leave something out."""
        return len(self._outside), sum(map(len, tuple(self._attributes.values())))

    def translators(
        self, guards: Guards, recording: Callable[[Find], Find], kind: type[Translator]
    ) -> tuple[Translator, Translator]:
        """The translators of one staging: for globals, whose reads go to `guards`, and for arguments."""

        def guarded(owner: Any, name: str | Part, label: str) -> Any:
            if name is Part.ITSELF:
                self._outside[id(owner)] = owner
            return guards.read(owner, name, label)

        functions: dict[types.FunctionType, Function] = {}
        outside = kind(guarded, functions, recording)
        return outside, kind(self._keyed, functions, recording, outside)

    def _keyed(self, owner: Any, name: str | Part, _label: str) -> Any:
        if isinstance(name, str) and name not in (names := self._attributes.get(type(owner), ())):
            self._attributes[type(owner)] = (*names, name)
        return look_up(owner, name)

    def key(self, thing: Any, seen: dict[int, tuple[int, Any]] | None = None) -> keys.Key:
        """Takes any object, and covers as much of it as staging has read."""
        kind = type(thing)
        if kind in keys.OWN_KEYS or kind is Placeholder:
            return thing
        if keys.is_plain(thing):
            return keys.key(thing)
        seen = {} if seen is None else seen
        if id(thing) in seen:
            return "seen", seen[id(thing)][0]
        seen[id(thing)] = len(seen), thing
        if isinstance(thing, list | tuple | dict):
            items = thing if isinstance(thing, tuple) else look_up(thing, Part.CONTENTS)
            return kind, *[self.key(item, seen) for item in items]
        if isinstance(thing, METHODS):
            return thing.__func__, self.key(thing.__self__, seen)
        # `is` can tell an object from others only if the kernel also finds it outside.
        is_known = thing is ABSENT or id(thing) in self._outside
        identity = thing if isinstance(thing, _BY_IDENTITY) else id(thing) if is_known else None
        return kind, identity, *[self.key(look_up(thing, n), seen) for n in self._attributes.get(kind, ())]
