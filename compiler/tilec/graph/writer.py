"""Writes the text of one kernel. Names depend on nothing but the kernel's structure, so equal layers get equal texts.

A tensor of rank 0 has one axis of size 1 here, since the language would take it for a number.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tilec.frontend.names import NAMES
from tilec.graph.ir import Node
from tilec.graph.sizes import FloatSymbol, Scalar, is_dynamic
from tilec.ir.dtypes import BOOL, FP16, FP32, FP64, INT8, INT16, INT32, INT64, UINT8, DType
from tilec.ir.index import Index, IndexLike, wrap

_LONGEST_LINE = 120
_CHECKED_RANGES = {
    UINT8: (-255, 255),  # A negative number may wrap.
    **{dtype: (dtype.lowest, dtype.highest) for dtype in (INT8, INT16, INT32)},
    FP16: (-65504, 65504),
}

Argument = Node | Index | FloatSymbol


class UnsupportedError(Exception):
    """An op cannot be written in the tile language with these arguments. The message says what stands in the way."""


def require(condition: object, reason: str) -> None:
    """Raises `UnsupportedError` unless the condition holds."""
    if not condition:
        raise UnsupportedError(reason)


class Source(NamedTuple):
    text: str
    arguments: list[Argument]
    """What to pass for each parameter."""
    origins: list[Node | None]
    """The node that each line was written for."""


class Writer:
    """Collects a kernel's lines. Calling it gives the text of an operand or an attribute.

    A tensor that the kernel has not computed becomes a parameter, and so does a dynamic scalar.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        """The one that is being written."""
        self._body: list[tuple[str, Node]] = []
        self._parameters: dict[Node, str] = {}
        self._scalars: dict[Index | FloatSymbol, str] = {}
        self._computed: dict[Node, str] = {}
        self._unrounded: set[Node] = set()
        self._counts: Counter[str] = Counter()

    def __call__(self, thing: Any, dtype: DType | None = None) -> str:
        """With a `dtype`, it is converted to that: floats round, and integers wrap."""
        if isinstance(thing, Node):
            return self._converted(self._tensor_name(thing), thing.dtype, dtype)
        if isinstance(thing, list | tuple):
            return f"[{', '.join(map(self, thing))}]"
        if is_dynamic(thing):
            return self._converted(self._scalar_name(thing), INT64 if isinstance(thing, Index) else FP64, dtype)
        thing = thing.constant if isinstance(thing, Index) else thing
        require(thing is None or isinstance(thing, int | float | complex), f"a value of type {type(thing).__name__}")
        if dtype is not None and thing is not None:
            thing = _converted_number(thing, dtype)
        if isinstance(thing, complex):
            return f"complex({self(thing.real)}, {self(thing.imag)})"
        is_special = isinstance(thing, float) and not math.isfinite(thing)
        text = f"{'-' * (thing < 0)}math.{abs(thing)}" if is_special else repr(thing)
        return f"({text})" if text.startswith("-") else text

    def checked(self, value: Node | Scalar, dtype: DType) -> str:
        """Like a call, but the kernel fails if the value is a dynamic scalar that `dtype` cannot hold."""
        if is_dynamic(value) and dtype in _CHECKED_RANGES:
            low, high = _CHECKED_RANGES[dtype]
            self.emit(f'assert {low} <= {self(value)} <= {high}, "a number overflows {dtype.name}"')
        return self(value, dtype)

    def dtype(self, dtype: DType | None = None) -> str:
        """The language's name for a dtype, by default the result's."""
        return f"DT_{(dtype or self.node.dtype).name.upper()}"

    def cast(self, text: str, dtype: DType | None = None) -> str:
        """The expression cast to a dtype, by default the result's."""
        return f"cast({text}, {self.dtype(dtype)})"

    def shape(self, shape: Iterable[IndexLike] | None = None) -> str:
        """The text of a shape, by default the result's."""
        return self(list(self.node.shape if shape is None else shape) or [1])

    def let(self, stem: str, text: str) -> str:
        """Assigns the expression to a new variable, and returns its name."""
        self.emit(f"{(name := self._new_name(stem))} = {text}")
        return name

    def emit(self, line: str) -> None:
        self._body.append((line, self.node))

    def define(self, text: str) -> None:
        """Records the expression as the value of the current node."""
        node = self.node
        self._computed[node] = text if text.isidentifier() else self.let(node.op.name, text)
        if node.dtype.is_half and not node.op.viewed:
            self._unrounded.add(node)

    def has_defined(self, node: Node) -> bool:
        return node in self._computed

    def finish(self, name: str, results: list[Node]) -> Source:
        """The program of one kernel with this name, which returns these nodes."""
        parameters, from_shapes, used = [], dict[object, str](), dict(self._scalars)
        for node, variable in self._parameters.items():
            axes = [f'"{self(size)}"' if is_dynamic(size) else self(size) for size in node.shape or (1,)]
            parameters.append(f"{variable}: Tensor([{', '.join(axes)}], {self.dtype(node.dtype)})")
            for axis, size in enumerate(node.shape):
                if size in used:
                    from_shapes.setdefault(size, f"{used[size]} = {variable}.shape[{axis}]")
        scalars = [scalar for scalar in used if scalar not in from_shapes]
        parameters += [f"{used[scalar]}: Scalar()" for scalar in scalars]
        heading = [f"def {name}({', '.join(parameters)}):"]
        if len(heading[0]) > _LONGEST_LINE:
            heading = [f"def {name}(", *(f"    {parameter}," for parameter in parameters), "):"]
        start = [*["import math", ""] * any("math." in line for line, _ in self._body), "@jit", *heading]
        start += [f"    {line}" for line in from_shapes.values()]
        lines = [*start, *(f"    {line}" for line, _ in self._body)]
        lines += [f"    return {', '.join(self._computed[node] for node in results)}"] * bool(results)
        origins = [*[None] * len(start), *(node for _, node in self._body)]
        return Source("\n".join(lines) + "\n", [*self._parameters, *scalars], origins)

    def _tensor_name(self, node: Node) -> str:
        """The language holds 16-bit floats in fp32, but in a graph each op rounds its result, maybe to infinity."""
        if node in self._unrounded:
            self._unrounded.remove(node)
            self._computed[node] = self.let("rounded", self.cast(self._computed[node], node.dtype))
        if node not in self._computed and node not in self._parameters:
            self._parameters[node] = self._new_name("w" if node.is_packed else "x")
        return self._computed.get(node) or self._parameters[node]

    def _scalar_name(self, scalar: Index | FloatSymbol) -> str:
        if scalar not in self._scalars:
            self._scalars[scalar] = self._new_name("n")
        return self._scalars[scalar]

    def _converted(self, text: str, source: DType, dtype: DType | None) -> str:
        if dtype is None or dtype is source:
            return text
        if source.kind == "complex" and dtype.kind in ("int", "float"):
            return self._converted(f"real({text})", source.real, dtype)
        if source.kind == "float" and dtype.kind == "int" and dtype.size < INT64.size:
            text = self.cast(text, INT64)  # A cast straight to it would saturate.
        return self.cast(text, dtype)

    def _new_name(self, stem: str) -> str:
        """The number keeps it from hiding a built-in name."""
        stem = re.sub(r"\W", "", stem).strip("_")
        stem += "_" * stem[-1].isdigit()
        while True:
            self._counts[stem] += 1
            if (name := f"{stem}{self._counts[stem]}") not in NAMES:
                return name


def _converted_number(number: Any, dtype: DType) -> Any:
    if dtype.kind == "complex":
        return complex(number)
    require(not isinstance(number, complex), "a complex number")
    if dtype is BOOL:
        return bool(number)
    if dtype.kind == "int":
        require(-(2**63) <= number <= max(dtype.highest, 2**63 - 1), "a number that no integer holds")
        return int(np.array(wrap(int(number)), np.int64).astype(dtype.numpy))
    if dtype in (FP32, FP64):
        return float(number)
    with np.errstate(all="ignore"):
        return float(np.array(float(number), np.float32).astype(dtype.numpy))
