"""Jacobians, for solvers such as SciPy's: a row or a column from each call of a derived kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilec.diagnostics import without_own_frames
from tilec.gradients.request import SEEDS, in_gradient
from tilec.jit.binding.containers import mapped
from tilec.jit.kernel import BoundKernel, Kernel, grad
from tilec_runtime.errors import ArgumentError

_ROWS_PER_COLUMN = 2  # A column takes the gradient of a gradient, which costs about this many rows.


def jacobian(kernel: Kernel | BoundKernel, wrt: str) -> Callable[..., Any]:
    """A function of the kernel's arguments. It gives the derivatives of the kernel's one result by the argument `wrt`.

    They come as a NumPy array, with the result's axes and then the argument's. It writes no argument.
    """
    if not isinstance(wrt, str):
        raise ArgumentError(f"jacobian() takes the name of one parameter, not {wrt!r}")
    grad(kernel, wrt)  # It refuses what is no kernel, or no parameter.
    plain, first = (kernel.__func__, [kernel.__self__]) if isinstance(kernel, BoundKernel) else (kernel, [])
    if wrt not in plain.signature.parameters:
        raise ArgumentError(f"jacobian() takes a whole parameter, and `{wrt}` is a part of one")

    @without_own_frames
    def derivatives(*arguments: Any, **keywords: Any) -> Any:
        return _derivatives(plain, wrt, plain.bind(*first, *arguments, **keywords))

    return derivatives


def _derivatives(kernel: Kernel, wrt: str, values: dict[str, Any]) -> Any:
    copies = {name: mapped(x, name, _is_array, lambda array, *_: array.copy("K")) for name, x in values.items()}
    returned = kernel(**copies)
    result, argument = _real(f"what {kernel.name}() returns", returned), _real(f"`{wrt}`", values[wrt])
    backward, named = grad(kernel, wrt), {in_gradient(name): value for name, value in values.items()}
    if not (result.ndim and argument.size) or result.size <= _ROWS_PER_COLUMN * argument.size:
        lines = np.array([backward(**named, **{SEEDS: seed}) for seed in _units(result)], argument.dtype)
    else:
        # A gradient is linear in its seed, so its own gradient by that seed is a product with the Jacobian.
        forward, named = grad(backward, SEEDS), named | {SEEDS: np.zeros_like(result)}
        named = {in_gradient(name): value for name, value in named.items()}
        lines = np.stack([forward(**named, **{SEEDS: seed}) for seed in _units(argument)], -1)
    return lines.reshape(result.shape + argument.shape).astype(argument.dtype, copy=False)


def _is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray)


def _real(what: str, thing: Any) -> Any:
    if not isinstance(thing, np.ndarray | np.floating | float) or np.asarray(thing).dtype.kind != "f":
        found = getattr(thing, "dtype", None) if isinstance(thing, np.ndarray) else type(thing).__name__
        raise ArgumentError(f"for jacobian(), {what} must be one NumPy array of real floats, or one float, not {found}")
    return np.asarray(thing)


def _units(like: Any) -> Iterator[Any]:
    """For each element, an array that is 1 there and 0 elsewhere."""
    for position in np.ndindex(like.shape):
        (unit := np.zeros(like.shape, like.dtype))[position] = 1
        yield unit if like.ndim else 1.0
