"""The modules whose functions a NumPy function may name."""

from __future__ import annotations

import sys
import types
from typing import Any

import numpy as np

MODULES = (
    "builtins", "numpy", "numpy.linalg", "numpy.fft", "numpy.lib", "numpy.lib.stride_tricks", "numpy.exceptions",
    "math", "cmath", "operator", "itertools", "functools",
)  # fmt: skip
_UNNAMED = {id(getattr(np, name)): f"numpy.{name}" for name in ("mgrid", "ogrid", "r_", "c_", "s_", "index_exp")}


def public_name(thing: Any) -> str | None:
    """As in "numpy.linalg.norm", for one of those modules and for what they define."""
    if isinstance(thing, types.ModuleType):
        return thing.__name__ if thing.__name__ in MODULES else None
    if id(thing) in _UNNAMED or not callable(thing) or not isinstance(name := getattr(thing, "__name__", None), str):
        return _UNNAMED.get(id(thing))
    owners = (module for module in MODULES if module in sys.modules and vars(sys.modules[module]).get(name) is thing)
    return next((f"{module}.{name}" for module in owners), None)
