"""Calls a kernel on arguments of its own, and collects all that the call produced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec.formats.arrays import Array, copy_with_strides, describe, same_bits
from tilec.ir.dtypes import DType
from tilec.ir.signature import ungrouped
from tilec.jit.binding.arguments import is_array
from tilec.jit.binding.containers import mapped
from tilec.jit.numpy.kernel import NumPyKernel
from tilec_runtime.errors import ArgumentError

if TYPE_CHECKING:
    from tilec.jit.kernel import Kernel

Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    """What one call produced, whether of a kernel or of its golden."""

    results: tuple[Any, ...]
    written: Mapping[str, Array] = field(default_factory=dict)
    """The parameters that it wrote, with their contents afterwards."""
    unwritten: Mapping[str, Array] = field(default_factory=dict)
    """The other tensor parameters, likewise."""

    def result_names(self) -> list[str]:
        names = ["result"] if len(self.results) == 1 else [f"result{i}" for i in range(len(self.results))]
        return [f"{name}.returned" if name in self.written else name for name in names]

    def by_name(self) -> dict[str, Any]:
        return {**dict(zip(self.result_names(), self.results, strict=True)), **self.written}


def bind(kernel: Kernel, given: Arguments) -> dict[str, Any]:
    """Every argument of the kernel in its own order, with defaults filled in."""
    parameters = kernel.signature.parameters
    if unknown := [name for name in given if name not in parameters]:
        raise ArgumentError(f"{signature_text(kernel)} has no parameter {unknown[0]!r}")
    arguments = {name: given.get(name, parameter.default) for name, parameter in parameters.items()}
    if missing := [name for name, value in arguments.items() if value is inspect.Parameter.empty]:
        raise ArgumentError(f"{signature_text(kernel)} needs a value for {', '.join(missing)}")
    for name, value in arguments.items():
        # Any bare word is a string on the command line, so a misspelt False would count as true.
        if isinstance(value, str) and isinstance(default := parameters[name].default, int | float):
            raise ArgumentError(f"{name}: expected a value like {default!r}, not the string {value!r}")
    return {name: value.numpy if isinstance(value, DType) else value for name, value in arguments.items()}


def signature_text(kernel: Kernel) -> str:
    """As in `rms_norm(x, gamma, eps=1e-06)`."""
    parameters = (
        name if parameter.default is parameter.empty else f"{name}={describe(parameter.default)}"
        for name, parameter in kernel.signature.parameters.items()
    )
    return f"{kernel.name}({', '.join(parameters)})"


def describe_arguments(arguments: Arguments) -> str:
    def described(name: str, value: Any) -> str:
        count = 0 if isinstance(value, np.ndarray) else len(tensors_of({name: value}))
        return f"a {type(value).__name__} of {count} tensor{'s' * (count > 1)}" if count else describe(value)

    return ", ".join(f"{name}={described(name, value)}" for name, value in arguments.items())


def with_arrays(arguments: Arguments, change: Callable[[Any, str], Any]) -> dict[str, Any]:
    """With each tensor changed, also inside containers. `change` is told its path, such as `w['q']`."""
    return {
        name: mapped(value, name, is_array, lambda tensor, path, _: change(tensor, path))
        for name, value in arguments.items()
    }


def tensors_of(arguments: Arguments) -> dict[str, Array]:
    found: dict[str, Array] = {}
    with_arrays(arguments, lambda array, path: found.setdefault(path, array))
    return found


def fresh_copy(arguments: Arguments) -> dict[str, Any]:
    """Arguments that share nothing writable with these."""
    return with_arrays({name: _copy(value) for name, value in arguments.items()}, lambda x, _: copy_with_strides(x))


def _copy(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    return {key: _copy(item) for key, item in value.items()} if isinstance(value, dict) else value


def flattened(returned: Any) -> tuple[Any, ...]:
    """The arrays and numbers in what a NumPy function returns."""
    if isinstance(returned, list | tuple | dict):
        return tuple(
            leaf for item in (returned.values() if isinstance(returned, dict) else returned) for leaf in flattened(item)
        )
    return (returned,) if isinstance(returned, np.ndarray | np.number | np.bool_ | complex | float | int) else ()


def call(kernel: Kernel, arguments: Arguments) -> Outcome:
    """Runs the kernel on a copy of `arguments`."""
    own = fresh_copy(arguments)
    results = (flattened if isinstance(kernel, NumPyKernel) else ungrouped)(kernel(**own))
    declared = kernel.written_parameters(**own)
    tensors, before = tensors_of(own), tensors_of(arguments)
    # A stray write is a bug of ours, so the compiler's word alone is not enough.
    written = {
        name: array for name, array in tensors.items() if name in declared or not same_bits(array, before[name]).all()
    }
    return Outcome(results, written, {name: array for name, array in tensors.items() if name not in written})
