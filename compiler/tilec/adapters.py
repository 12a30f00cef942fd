"""The interface through which kernels take and return the tensors of a framework such as PyTorch.

The compiler knows only NumPy arrays. An adapter gives it views of a framework's tensors, allocates results of that
type, and takes over the calls that the framework tracks: those that its autograd, a tracer or a transform must see.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilec.ir.dtypes import DType

TrackedCall = Callable[[dict[str, Any], Any], Any]
"""Runs a kernel on its arguments, by name, and its `out`."""


class FastPathCheck(NamedTuple):
    """Python source that sets `fits`, and `NAME_address` for each tensor, with the values of its free names."""

    lines: list[str]
    names: dict[str, Any]


class Adapter(abc.ABC):
    """It never imports its framework: whoever has one of the framework's tensors has done so."""

    package: str
    is_tracing_source: str
    """An expression for the dispatch function, true while the framework's compiler traces that. `$` marks a builtin."""

    @abc.abstractmethod
    def is_tensor(self, thing: object) -> bool: ...

    @abc.abstractmethod
    def dtype_of(self, thing: object) -> DType | None:
        """Ours, if `thing` is one of the framework's dtypes."""

    @abc.abstractmethod
    def key_function(self, kind: type) -> Callable[[Any], Hashable] | None:
        """What gives the dispatch key of tensors of this type. None keeps them off the fast path."""

    @abc.abstractmethod
    def refuse_symbolic(self, name: str, thing: object) -> None:
        """Raises ArgumentError for a tracer's stand-in that has no shape."""

    @abc.abstractmethod
    def as_array(self, name: str, tensor: Any) -> NDArray[Any]:
        """A view of the tensor's memory. Raises ArgumentError if there can be none."""

    @abc.abstractmethod
    def from_array(self, array: NDArray[Any]) -> Any:
        """A tensor on the array's memory."""

    @abc.abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        """What makes a contiguous, uninitialised tensor."""

    @abc.abstractmethod
    def permuted(self, tensor: Any, axes: tuple[int, ...]) -> Any: ...

    @abc.abstractmethod
    def write_notifier(self) -> Callable[[Any], None]:
        """What tells the framework that a kernel writes to a tensor."""

    @abc.abstractmethod
    def fast_path_check(self, views: Mapping[str, NDArray[Any]]) -> FastPathCheck:
        """What `as_array` checks and no key holds, for the variables named, whose tensors are laid out like `views`."""

    @abc.abstractmethod
    def address_source(self, variable: str) -> str:
        """An expression for the address of a tensor that `allocator` made."""

    @abc.abstractmethod
    def is_tracked(self, thing: object) -> bool: ...

    @abc.abstractmethod
    def needs_gradient(self, tensor: Any) -> bool: ...

    @abc.abstractmethod
    def without_gradients(self) -> contextlib.AbstractContextManager[Any]: ...

    @abc.abstractmethod
    def tracked_call(self, kernel: Any) -> TrackedCall:
        """What serves the tracked calls of a kernel whose arguments have one dispatch key."""

    @abc.abstractmethod
    def traced_call(self) -> Callable[[Any, tuple[str, ...], tuple[Any, ...]], Any]:
        """What is traced in a call's place. It takes the kernel, and the names and values of its arguments."""

    @abc.abstractmethod
    def hide_from_tracing(self, function: Callable[..., Any], *, inlinable: bool) -> None:
        """Keeps the framework's compiler from compiling the function's frames, and those that it calls."""


ADAPTERS: list[Adapter] = []


def adapter_of(thing: object) -> Adapter | None:
    """That of the framework whose tensor this is."""
    for adapter in ADAPTERS:
        if adapter.is_tensor(thing):
            return adapter
    return None


def framework_dtype(thing: object) -> DType | None:
    for adapter in ADAPTERS:
        if dtype := adapter.dtype_of(thing):
            return dtype
    return None


@contextlib.contextmanager
def without_gradients() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for adapter in ADAPTERS:
            stack.enter_context(adapter.without_gradients())
        yield
