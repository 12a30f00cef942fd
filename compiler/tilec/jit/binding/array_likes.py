"""Arrays of other libraries: whatever has `__dlpack__`, `__array__` or the buffer protocol."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec_runtime.errors import ArgumentError

_CONSTANTS = (int, float, str, bytes, list, tuple, dict, type, enum.Enum, np.generic)
_NUMPY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
_HOST_DEVICES = (1, 3, 11)  # DLPack's CPU, and the pinned host memory of CUDA and ROCm


def is_array_like(thing: object) -> bool:
    return not isinstance(thing, _CONSTANTS) and (hasattr(type(thing), "__dlpack__") or _numpy_takes(thing))


def _numpy_takes(thing: Any) -> bool:
    if any(hasattr(type(thing), name) or name in getattr(thing, "__dict__", ()) for name in _NUMPY_PROTOCOLS):
        return True
    try:
        memoryview(thing).release()
    except TypeError:
        return False
    except (ValueError, BufferError):  # It is closed, which `as_array` reports.
        pass
    return True


def as_array(name: str, thing: Any) -> NDArray[Any]:
    """A view of its memory, if it hands one out."""
    try:
        device = thing.__dlpack_device__()[0] if hasattr(thing, "__dlpack_device__") else 1
    except Exception:  # Arrow raises for all that DLPack cannot describe.
        device = 1
    if device not in _HOST_DEVICES:
        raise ArgumentError(f"`{name}` is on another device (DLPack's {device!r}), but kernels run on the CPU")
    try:
        return _view(thing)
    except Exception as error:  # another library's, so of any type
        raise ArgumentError(f"`{name}`, of type {type(thing).__name__}, cannot be read as an array: {error}") from error


def _view(thing: Any) -> NDArray[Any]:
    if hasattr(thing, "__dlpack__"):
        try:
            return np.from_dlpack(thing)
        except Exception:  # NumPy takes no bf16 this way.
            if not _numpy_takes(thing):
                raise
    # NumPy would wrap a closed buffer as an object.
    return np.asanyarray(thing if any(hasattr(thing, name) for name in _NUMPY_PROTOCOLS) else memoryview(thing))
