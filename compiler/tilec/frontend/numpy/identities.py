"""Keeps a copy of a list or a dict from showing.

A variable holds a copy of a collection, where Python would have the thing itself. Nothing can tell the two apart
unless one of them is changed, so such a change is refused.
"""

from __future__ import annotations

import ast
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.numpy.staging import Place, now, staging

FROM_OUTSIDE = "only a list or a dict that the function has made itself can be changed"


class Identity:
    """What is known of the object that a collection stands for."""

    def __init__(self) -> None:
        self.makers: set[ast.expr] = set()
        """The expressions that may have made it."""
        self.gone_through_in: list[Place] = []
        self.is_shared = False
        self._birth, self._changed_at = now(), 0

    def note_change(self) -> None:
        if self.is_shared:
            raise _copy_shows()
        staging().state.set(self, "_changed_at", now())

    def share(self, *, counts_past_changes: bool) -> None:
        """From here on it has a copy. Past changes to a variable's list may come again, in the next iteration."""
        if self._changed_at and (counts_past_changes or staging().recurs(self._changed_at, self._birth)):
            raise _copy_shows()
        staging().state.set(self, "is_shared", True)


def _copy_shows() -> CompileError:
    return CompileError(
        "this list or dict is changed, but is also an item of a list, or has a second name on some paths only",
        "make all changes before you store it, or store a .copy()",
    )


def identity_of(collection: Any) -> Identity:
    if not isinstance(collection, list | dict):
        own: Identity = collection.identity
        return own
    # The entry keeps the collection alive, so that no other gets its id.
    found: Identity = staging().identities.setdefault(id(collection), (collection, Identity()))[1]
    return found
