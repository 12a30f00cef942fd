"""The dynamic sizes of an ONNX graph. A file says little of them, so their ranges and relations are inferred."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilec.graph.sizes import Requirement, estimate
from tilec.graph.writer import UnsupportedError
from tilec.ir.index import Compound, Index, IndexLike, Shape, Symbol, at_most, index
from tilec.ir.signature import LARGEST_AXIS
from tilec_runtime.errors import ArgumentError

_BATCH, _IMAGE_SIDE, _SAMPLES, _TOKENS = 2, 224, 16000, 128


class RestartError(Exception):
    """A symbol has turned out to be something more exact. The graph is to be imported again, with that in its place."""

    def __init__(self, symbol: Symbol, value: Index) -> None:
        self.symbol, self.value = symbol, value


class Requirements:
    """What the ops so far need of the sizes."""

    def __init__(self) -> None:
        self.found: list[Requirement] = []
        self.layer = ""

    def equal(self, a: Index, b: IndexLike, what: str) -> None:
        b = index(b)
        if a == b:
            return
        for whole, part in ((a, b), (b, a)):
            if isinstance(atom := whole.atom, Compound) and atom.kind in ("min", "max") and part in atom.args:
                for other in atom.args:
                    self.at_least(*((other, part) if atom.kind == "min" else (part, other)), what)
                return
        gap = a - b
        for symbol in sorted(gap.symbols, key=lambda each: each.key, reverse=True):
            step = gap.slope(symbol)
            if step is None or not step.constant or not (index(symbol) in (a, b) or len(gap.symbols) == 1):
                continue
            value = (step * symbol - gap).divide_exactly(step)
            if value is not None and (value.symbols or _range(symbol)[0] <= estimate(value) <= _range(symbol)[1]):
                raise RestartError(symbol, value)
        self.add(Requirement(a, "==", b, what))

    def at_least(self, a: Index, b: IndexLike, what: str) -> None:
        if at_most(b, a):
            return
        gap = a - b
        if len(gap.symbols) == 1 and (slope := gap.slope(symbol := min(gap.symbols, key=id))) and slope.constant:
            rest, step = gap.evaluate({symbol: 0}), slope.constant
            low, high = (-(rest // step), _range(symbol)[1]) if step > 0 else (_range(symbol)[0], rest // -step)
            if low <= high:
                typical = max(low, min(high, estimate(index(symbol))))
                narrower = Symbol(symbol.name, low, high if high < LARGEST_AXIS else None, typical=typical)
                raise RestartError(symbol, index(low if low == high else narrower))
        self.add(Requirement(a, ">=", index(b), what))

    def add(self, requirement: Requirement) -> None:
        left, relation, right, what = requirement
        typical = {symbol: estimate(index(symbol)) for symbol in left.symbols | right.symbols}
        if not requirement.holds(typical):
            sizes = " and ".join(f"{symbol} is {size}" for symbol, size in typical.items())
            advice = f" when {sizes}; give example_inputs of sizes that the model takes" * bool(typical)
            raise UnsupportedError(f"shapes that do not fit: {what}, as {left} {relation} {right} is false{advice}")
        self.found.append(requirement._replace(reason=f"in {self.layer}, {what}"))


def _range(symbol: Symbol) -> tuple[int, int]:
    return estimate(symbol.lower or index(0)), LARGEST_AXIS if symbol.upper is None else estimate(symbol.upper)


def input_shapes(
    graph: Any, inputs: Sequence[Any], examples: Mapping[str, Any], fixed: Mapping[str, int]
) -> list[Shape]:
    """Axes of one name share a symbol. One along which an input is concatenated, as a cache is, may be empty."""
    joined = {
        (name, attribute.i)
        for node in graph.node
        for name in node.input
        for attribute in node.attribute
        if node.op_type == "Concat" and attribute.name == "axis"
    }
    axes = [list(_axes(each, examples.get(each.name), joined)) for each in inputs]
    named = [axis for of_input in axes for axis in of_input if not isinstance(axis, int)]
    if unknown := fixed.keys() - {name for name, _, _ in named}:
        known = ", ".join(dict.fromkeys(name for name, _, _ in named)) or "none"
        raise ArgumentError(f"the model has no dynamic size {min(unknown)!r}; it has {known}")
    sizes: dict[str, Index] = {name: index(int(size)) for name, size in fixed.items()}
    for name, _, typical in named:
        lowest = min(low for other, low, _ in named if other == name)
        sizes.setdefault(name, index(Symbol(name, lowest, typical=max(typical, 2))))
    return [tuple(index(axis) if isinstance(axis, int) else sizes[axis[0]] for axis in of_input) for of_input in axes]


def _axes(value: Any, example: Any, joined: set[tuple[str, int]]) -> Iterable[int | tuple[str, int, int]]:
    """Each is a size, or the name, the least value and the typical value of a dynamic one."""
    tensor, given = value.type.tensor_type, None if example is None else np.shape(example)
    if not tensor.HasField("shape") and given is None:
        raise ArgumentError(f"the model does not give the rank of its input `{value.name}`; pass example_inputs")
    dims = tensor.shape.dim if tensor.HasField("shape") else [None] * len(given or ())
    if given is not None and len(given) != len(dims):
        raise ArgumentError(f"`{value.name}` has {len(dims)} axes, but its example has the shape {list(given)}")
    for axis, dim in enumerate(dims):
        if dim and dim.HasField("dim_value") and dim.dim_value >= 0:
            yield int(dim.dim_value)
            continue
        may_be_empty = bool(joined & {(value.name, axis), (value.name, axis - len(dims))})
        is_signal = axis == len(dims) - 1 and tensor.elem_type == 1  # 1 is ONNX's code for fp32.
        guess = (
            _BATCH
            if axis == 0 < len(dims) - 1
            else _IMAGE_SIDE
            if len(dims) == 4
            else _SAMPLES
            if is_signal
            else _TOKENS
        )
        name = dim.dim_param if dim and dim.dim_param not in ("", "?") else f"{value.name}_{axis}"
        yield name, int(not may_be_empty), given[axis] if given else guess
