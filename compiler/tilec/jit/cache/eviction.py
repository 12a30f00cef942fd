"""The capacities of the caches in memory, and their one eviction policy: first in, first out."""

from __future__ import annotations

from itertools import islice
from typing import TypeVar

OPTION_SETS = 64  # kernels that `options` has made from one kernel
FAST_PATHS = 2048  # for each of those
SPECIALISATION_KEYS = 256
SPECIALISATIONS_PER_KEY = 32  # They differ in their guards.
VARIANT_CHOICES = 64
MODEL_SIZES = 512  # sets of input shapes, for each model

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def insert(cache: dict[_Key, _Value], key: _Key, value: _Value, capacity: int) -> _Value:
    """Returns the value. A cache is a plain dict, whose look-up is the fastest, and threads may share it."""
    if key not in cache and len(cache) >= capacity:
        for oldest in list(islice(cache, 1)):
            cache.pop(oldest, None)
    cache[key] = value
    return value
