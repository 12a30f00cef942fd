"""Checks the arguments of a model, and finds the values that they give to its dynamic sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilec.adapters import adapter_of
from tilec.graph.sizes import Requirement
from tilec.ir.dtypes import BY_NUMPY_NAME
from tilec.ir.index import ZERO, Symbol, index
from tilec.jit.binding.arguments import Array, view_of
from tilec.models.module import Module, Port
from tilec_runtime.errors import ArgumentError

_FARTHEST_ADVICE = 1024


def in_order(module: Module, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """An argument for each input. A list or a tuple among the positional ones stands for its items."""
    given, names = list(_flattened(positional)), [port.name for port in module.inputs]
    if not named and len(given) == len(names):
        return given
    if len(given) > len(names):
        problem = f"takes {len(names)} input{'s' * (len(names) != 1)}, but got {len(given)}"
    elif unknown := [name for name in named if name not in names[len(given) :]]:
        problem = f"got two values for `{unknown[0]}`" if unknown[0] in names else f"has no input `{unknown[0]}`"
    elif missing := [name for name in names[len(given) :] if name not in named]:
        problem = f"needs a value for {', '.join(f'`{name}`' for name in missing)}"
    else:
        return [*given, *(named[name] for name in names[len(given) :])]
    raise ArgumentError(f"{module.name}({', '.join(names)}) {problem}")


def _flattened(things: Iterable[Any]) -> Iterator[Any]:
    for thing in things:
        is_nested = isinstance(thing, list | tuple) and not any(isinstance(item, int | float) for item in thing)
        yield from _flattened(thing) if is_nested else [thing]


def contiguous(port: Port, given: Any) -> Array:
    """The argument's elements in row-major order. They are copied only if they lie otherwise."""
    if type(given) is not np.ndarray:
        is_number = isinstance(given, np.generic) or (type(given) in (bool, int, float) and not port.shape)
        given = _as_array(port, given) if is_number else view_of(port.name, given)
    array: Array = given
    if array.dtype != port.dtype.numpy and array.dtype.name != port.dtype.numpy_name:
        found = BY_NUMPY_NAME.get(array.dtype.name, array.dtype)
        raise ArgumentError(f"`{port.name}` must have the dtype {port.dtype}, not {found}")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, port.dtype.numpy, order="C")


def _as_array(port: Port, number: Any) -> Array:
    """Python's own numbers take the input's dtype, if that is of their kind and holds them."""
    kind = {bool: "bool", int: "int", float: "float"}.get(type(number))
    fits = kind == port.dtype.kind and (kind == "float" or port.dtype.lowest <= number <= port.dtype.highest)
    return np.array(number, port.dtype.numpy if fits else None)


def adapter_among(arguments: Iterable[Any]) -> Any:
    return next((adapter for each in arguments if type(each) is not np.ndarray and (adapter := adapter_of(each))), None)


def bind_sizes(module: Module, shapes: Sequence[tuple[int, ...]], more: Iterable[Requirement]) -> dict[Symbol, int]:
    """Raises ArgumentError unless the model can run on these shapes. `more` are the requirements of its kernels."""
    for port, shape in zip(module.inputs, shapes, strict=True):
        if len(shape) != len(port.shape):
            raise ArgumentError(f"`{port.name}` must have the shape {list(port.shape)}, not {list(shape)}")
    values: dict[Symbol, int] = {}
    owners: dict[Symbol, str] = {}
    axes = [
        (port, shape, *pair)
        for port, shape in zip(module.inputs, shapes, strict=True)
        for pair in zip(port.shape, shape, strict=True)
    ]
    for port, shape, size, actual in sorted(
        axes, key=lambda axis: (axis[2].size, axis[2].atom is None)
    ):  # The plainest decide.
        for symbol in size.symbols - values.keys():
            step = (size.slope(symbol) or size).constant or 1
            rest = size.evaluate(dict.fromkeys(size.symbols, 0) | values)
            values[symbol], owners[symbol] = (actual - rest) // step, port.name
        if size.evaluate(values) != actual:
            known = "".join(f", and {each} is {values[each]} in `{owners[each]}`" for each in size.symbols)
            raise ArgumentError(
                f"`{port.name}` must have the shape {list(port.shape)}{known}, but it has {list(shape)}"
            )
    for requirement in (requirements := (*bounds(module), *module.requirements, *more)):
        if not requirement.holds(values):
            left, relation, right, reason = requirement
            involved = " and ".join(
                f"{each} is {values[each]}" for each in module.sizes if each in left.symbols | right.symbols
            )
            when = f" when {involved}" * bool(involved)
            advice = _nearest(requirement, requirements, values) or f"{left} {relation} {right} is required"
            raise ArgumentError(f"{module.name} cannot run{when}: {reason} ({advice})")
    return values


def _nearest(unmet: Requirement, requirements: Sequence[Requirement], values: dict[Symbol, int]) -> str | None:
    """Names a size that would do, which says more than the formula of a requirement on one size."""
    if len(symbols := unmet.left.symbols | unmet.right.symbols) != 1:
        return None
    (symbol,) = symbols
    own = [unmet, *(each for each in requirements if each.left.symbols | each.right.symbols == symbols)]
    for size in (values[symbol] + way * distance for distance in range(1, _FARTHEST_ADVICE) for way in (1, -1)):
        if all(each.holds({symbol: size}) for each in own):
            return f"the nearest that it takes is {size}"
    return None


def bounds(module: Module) -> Iterator[Requirement]:
    """The range of each dynamic size. Everything else about the model was derived assuming these."""
    for symbol in module.sizes:
        size = index(symbol)
        yield Requirement(size, ">=", symbol.lower or ZERO, "that is too small")
        if symbol.upper is not None:
            yield Requirement(symbol.upper, ">=", size, "that is more than it is made for")
