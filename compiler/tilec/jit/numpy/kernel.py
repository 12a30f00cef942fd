"""`njit`, and the kernel that it makes."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable
from typing import Any, overload

from tilec.diagnostics import CompileError
from tilec.frontend.python.sources import source_of
from tilec.jit.kernel import Kernel
from tilec.jit.numpy.dispatch import Dispatcher
from tilec.jit.numpy.specialiser import Specialiser
from tilec.jit.options import Options
from tilec.pickles import restores


class NumPyKernel(Kernel):
    """Call it as you would its function, `py_func`. It gives what that gives, or it refuses."""

    pickled_as = "kernel of NumPy function"
    specialiser_type = Specialiser
    dispatcher_type = Dispatcher

    @property
    def py_func(self) -> Any:
        return self.definition


@restores(NumPyKernel.pickled_as)
def _of_function(pickled: bytes, settings: dict[str, Any]) -> Kernel:
    from tilec.jit import pickled_functions  # noqa: F401  # It registers the kinds that the bytes hold.

    return NumPyKernel(pickle.loads(pickled), Options.from_data(settings))


@overload
def njit(function: Callable[..., Any], /) -> NumPyKernel: ...
@overload
def njit(
    *, cache: bool = ..., fastmath: bool = ..., nogil: bool = ..., parallel: bool = ...
) -> Callable[[Callable[..., Any]], NumPyKernel]: ...
def njit(
    function: Any = None, /, *, cache: bool = True, fastmath: bool = False, nogil: bool = True, parallel: bool = True
) -> Any:
    """Makes a kernel of a Python function that uses NumPy, which keeps its meaning.

    The keywords are Numba's, so that a decorator needs no edit. They only permit what is done anyway, or never.
    """
    if function is None:
        return njit
    if isinstance(function, NumPyKernel):
        return function
    if isinstance(function, staticmethod | classmethod):
        return type(function)(njit(function.__func__))
    if not inspect.isfunction(function := getattr(function, "py_func", function)):
        hint = "leave out the signature, as each call's own types are used" if isinstance(function, str) else None
        raise CompileError(f"@njit decorates a function, not a value of type {type(function).__name__}", hint)
    source_of(function)
    return NumPyKernel(function)
