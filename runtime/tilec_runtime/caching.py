"""A `cached_property` that is safe across a fork."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


class cached_property(functools.cached_property[_T]):  # noqa: N801
    """Without Python 3.11's lock, which a child would find held for good if another thread had it at the fork."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()
