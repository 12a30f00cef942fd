"""Guards: the globals, closures and attributes that staging has compiled in, and the test that they still hold."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from tilec.frontend.python.lookups import ABSENT, METHODS, PROTOCOLS, Part, look_up
from tilec.jit.binding import keys


class _Guard(NamedTuple):
    owner: Any
    name: str | Part
    label: str  # as the author wrote it
    value: Any


class Guards:
    """All that one staging read of Python's objects, other than through its arguments."""

    def __init__(self) -> None:
        self._guards: dict[tuple[int, str | Part], _Guard] = {}
        self.arrays: dict[str, tuple[Any, Callable[[], Any]]] = {}
        """Those among them that a NumPy function takes in each call: what staging knew of each, and its getter."""

    def read(self, owner: Any, name: str | Part, label: str) -> Any:
        """Looks a value up and guards it. A second read gives the same value."""
        place = id(owner), name
        if place not in self._guards:
            self._guards[place] = _Guard(owner, name, label, look_up(owner, name))
        return self._guards[place].value

    def changed(self) -> str | None:
        """The name of something that no longer has the value that was compiled in, if there is one."""
        for owner, name, label, value in self._guards.values():
            if not is_same(value, look_up(owner, name)):
                return label
        return None

    def failure_test(self) -> tuple[str, dict[str, Any]] | None:
        """A Python expression that is true if a guard fails, and the names that it uses. None if there is no guard.

        It compares identities inline, and values only where those differ.
        """
        names: dict[str, Any] = {"changed": self.changed, "look_up": look_up, "ABSENT": ABSENT, "is_": operator.is_}
        tests = []
        for number, (owner, name, _, value) in enumerate(self._guards.values()):
            o, n, v = (f"guard{number}_{part}" for part in ("owner", "name", "value"))
            names |= {o: owner, n: name, v: value}
            if name is Part.CONTENTS and isinstance(owner, list):
                tests.append(f"len({o}) == {len(value)} and all(map(is_, {o}, {v}))")
            elif name is Part.CONTENTS:
                tests.append(f"len({o}) == {len(value) // 2} and all(map(is_, look_up({o}, {n}), {v}))")
            elif isinstance(owner, dict):
                tests.append(f"{n} not in {o}" if value is ABSENT else f"{o}.get({n}, ABSENT) is {v}")
            elif isinstance(owner, types.CellType) or name in PROTOCOLS:
                tests.append(f"look_up({o}, {n}) is {v}")
            elif name is not Part.ITSELF:
                tests.append(f"getattr({o}, {n}, ABSENT) is {v}")
        return (f"not ({' and '.join(tests)}) and changed()", names) if tests else None


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, METHODS) and isinstance(b, METHODS):
        return a.__func__ is b.__func__ and a.__self__ is b.__self__
    try:
        return bool(keys.key(a) == keys.key(b))
    except (keys.NoKeyError, RecursionError):
        return False
