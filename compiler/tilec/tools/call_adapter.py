"""A kernel, its arguments and its golden as a caller in Python has them, in the form that the tools work on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilec.frontend.files import InFile
from tilec.interop.torch import tensors as torch_tensors
from tilec.jit.binding.arguments import receiver_of, view_of
from tilec.jit.kernel import BoundKernel, Kernel, bound_arguments
from tilec.tools.calls import Arguments, tensors_of, with_arrays
from tilec.tools.check.golden import Golden
from tilec.tools.check.kernel_under_test import Subject
from tilec_runtime.errors import ArgumentError


@dataclass(frozen=True)
class _Callable(Golden):
    """It is called as the kernel was, with torch tensors where that had them."""

    function: Callable[..., Any]
    positional: tuple[str, ...]
    named: tuple[str, ...]
    torch_paths: frozenset[str]

    @property
    def has_function(self) -> bool:
        return True

    @contextlib.contextmanager
    def prepared(self, arguments: Arguments) -> Iterator[Callable[[], Any]]:
        own = with_arrays(arguments, lambda x, path: torch_tensors.from_array(x) if path in self.torch_paths else x)
        positional, named = [own[name] for name in self.positional], {name: own[name] for name in self.named}
        with torch_tensors.without_gradients():
            yield lambda: self.function(*positional, **named)

    def _numeric(self, value: Any) -> Any:
        return super()._numeric(view_of("the golden's result", value) if torch_tensors.is_tensor(value) else value)

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(message)


def given(
    kernel: Any, positional: tuple[Any, ...], named: Mapping[str, Any], golden: Callable[..., Any] | None = None
) -> tuple[Subject, Arguments]:
    """Without a `golden`, a kernel from a file has the one that lies beside it."""
    if isinstance(kernel, BoundKernel):
        kernel, positional = kernel.__func__, (kernel.__self__, *positional)
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"expected a kernel, made by @tilec.jit or found in a program, not {type(kernel).__name__}")
    if not (golden is None or callable(golden)):
        raise ArgumentError(f"golden must be a function of the kernel's arguments, not {type(golden).__name__}")
    values = bound_arguments(kernel, positional, named)
    receiver = {name: values.pop(name) for name in [receiver_of(kernel.signature)] if name}
    path = (
        Path(kernel.definition.heading.source_name)
        if isinstance(kernel.definition, InFile) and not kernel.is_derived
        else None
    )
    subject = Subject(kernel, path if path and path.is_file() else None)
    if golden:
        names = tuple(kernel.signature.parameters)[len(receiver) : len(positional)]
        of_torch = frozenset(path for path, tensor in tensors_of(values).items() if torch_tensors.is_tensor(tensor))
        subject = replace(subject, given=_Callable(Path(), kernel.name, {}, golden, names, tuple(named), of_torch))
    with torch_tensors.without_gradients():
        return subject, receiver | with_arrays(values, lambda tensor, path: view_of(path, tensor))
