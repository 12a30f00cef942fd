"""Adapts a call in Python, with positional arguments and any framework's tensors, to the tools' named NumPy arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tilec.adapters import Adapter, adapter_of, without_gradients
from tilec.frontend.files import TileFileFunction
from tilec.jit.binding.arguments import receiver_of, view_of
from tilec.jit.kernel import BoundKernel, Kernel
from tilec.jit.numpy.kernel import NumPyKernel
from tilec.tools.calls import Arguments, flattened, tensors_of, with_arrays
from tilec.tools.check.golden import Golden
from tilec.tools.check.kernel_under_test import KernelUnderTest
from tilec_runtime.errors import ArgumentError


@dataclass(frozen=True)
class _GoldenFunction(Golden):
    """A golden that was passed from Python. It is called as the kernel was, with tensors of the same types."""

    function: Callable[..., Any]
    positional: tuple[str, ...]
    named: tuple[str, ...]
    adapters: Mapping[str, Adapter]
    """By path, for the arguments that were a framework's tensors."""

    @property
    def has_function(self) -> bool:
        return True

    @contextlib.contextmanager
    def prepared(self, arguments: Arguments) -> Iterator[Callable[[], Any]]:
        own = with_arrays(arguments, lambda x, path: self.adapters[path].from_array(x) if path in self.adapters else x)
        positional, named = [own[name] for name in self.positional], {name: own[name] for name in self.named}
        with without_gradients():
            yield lambda: self.function(*positional, **named)

    def _numeric(self, value: Any) -> Any:
        return super()._numeric(view_of("the golden's result", value) if adapter_of(value) else value)

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(message)


def _flattening(function: Callable[..., Any], /, *positional: Any, **named: Any) -> tuple[Any, ...]:
    return flattened(function(*positional, **named))


def adapt_call(
    kernel: Any, positional: tuple[Any, ...], named: Mapping[str, Any], golden: Callable[..., Any] | None = None
) -> tuple[KernelUnderTest, Arguments]:
    """Without a `golden`, a kernel from a file has the one that lies beside it, and a NumPy function has itself."""
    if isinstance(kernel, BoundKernel):
        kernel, positional = kernel.__func__, (kernel.__self__, *positional)
    if not isinstance(kernel, Kernel):
        raise ArgumentError(
            f"expected a kernel, made by @tilec.jit or @tilec.njit, or found in a program, not {type(kernel).__name__}"
        )
    if not (golden is None or callable(golden)):
        raise ArgumentError(f"golden must be a function of the kernel's arguments, not {type(golden).__name__}")
    values = kernel.bind(*positional, **named)
    receiver = {name: values.pop(name) for name in [receiver_of(kernel.signature)] if name}
    path = (
        Path(kernel.definition.declaration.source_name)
        if isinstance(kernel.definition, TileFileFunction) and not kernel.is_derived
        else None
    )
    tested = KernelUnderTest(kernel, path if path and path.is_file() else None)
    if isinstance(kernel, NumPyKernel) and not kernel.is_derived:
        golden = partial(_flattening, golden or partial(kernel.py_func, *receiver.values()))
    if golden:
        names = tuple(kernel.signature.parameters)[len(receiver) : len(positional)]
        adapters = {path: adapter for path, x in tensors_of(values).items() if (adapter := adapter_of(x))}
        tested = replace(
            tested, given_golden=_GoldenFunction(Path(), kernel.name, {}, golden, names, tuple(named), adapters)
        )
    with without_gradients():
        return tested, receiver | with_arrays(values, lambda tensor, path: view_of(path, tensor))
