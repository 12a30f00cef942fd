"""Writes the text of one kernel. Names depend on nothing but the kernel's structure, so equal layers get equal texts.

A tensor of rank 0 has one axis of size 1 here, since the language would take it for a number.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

from tilec.frontend.names import NAMES
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.graph import Node, Size, is_symbolic
from tilec.ir.dtypes import DType

HALVES = (torch.float16, torch.bfloat16)
_LONGEST_LINE = 120
_CHECKED_RANGES = {
    torch.uint8: (-255, 255),  # PyTorch lets a negative number wrap.
    **{dtype: (torch.iinfo(dtype).min, torch.iinfo(dtype).max) for dtype in (torch.int8, torch.int16, torch.int32)},
    torch.float16: (-65504, 65504),
}


class UnsupportedError(Exception):
    """The table has the op, but not for these arguments."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def own_dtype(dtype: Any) -> DType:
    if (found := torch_tensors.dtype_of(dtype)) is None:
        raise UnsupportedError(f"the dtype {dtype}")
    return found


def _converted_number(number: float, dtype: Any) -> Any:
    if dtype in (torch.float32, torch.float64):
        return float(number)
    require(own_dtype(dtype).kind != "int" or -(2**63) <= number < 2**63, "a number that no integer holds")
    is_whole = isinstance(number, int) and not dtype.is_floating_point
    return torch.tensor(number, dtype=torch.int64 if is_whole else torch.float64, device="cpu").to(dtype).item()


class Writer:
    """Calling it spells an operand. One that the kernel has not computed becomes a parameter."""

    def __init__(self) -> None:
        self.node = Node("")
        """The one that is being written."""
        self.tensors: dict[Node, str] = {}
        self.body: list[tuple[str, Node]] = []
        self._computed: dict[Node, str] = {}
        self._unrounded: set[Node] = set()
        self._sizes: dict[Size, str] = {}
        self._counts: Counter[str] = Counter()

    def __call__(self, thing: Any, dtype: Any = None) -> str:
        """With a `dtype`, it is converted as PyTorch converts an operand: floats round, and integers wrap."""
        if isinstance(thing, Node):
            require(thing.dtype, "an operand that is not a dense CPU tensor of a known size and dtype")
            return self._converted(self._tensor_name(thing), thing.dtype, dtype)
        if isinstance(thing, list | tuple):
            return f"[{', '.join(map(self, thing))}]"
        if is_symbolic(thing):
            return self._converted(self._size_name(thing), torch.int64 if thing.is_integer else torch.float64, dtype)
        require(thing is None or isinstance(thing, bool | int | float | str), f"a value of type {type(thing).__name__}")
        if dtype is not None and thing is not None:
            thing = _converted_number(thing, dtype)
        text = (
            f"{'-' * (thing < 0)}math.{abs(thing)}"
            if isinstance(thing, float) and not math.isfinite(thing)
            else repr(thing)
        )
        return f"({text})" if text.startswith("-") else text

    def checked(self, number: Any, dtype: Any) -> str:
        """A number that PyTorch refuses if `dtype` cannot hold it. Constants are for `refusals` to find."""
        if is_symbolic(number) and dtype in _CHECKED_RANGES:
            low, high = _CHECKED_RANGES[dtype]
            self.emit(f'assert {low} <= {self(number)} <= {high}, "a number overflows {own_dtype(dtype).name}"')
        return self(number, dtype)

    def dtype(self, dtype: Any = None) -> str:
        return f"DT_{own_dtype(dtype or self.node.dtype).name.upper()}"

    def cast(self, text: str, dtype: Any = None) -> str:
        return f"cast({text}, {self.dtype(dtype)})"

    def shape(self, shape: Iterable[Size] | None = None) -> str:
        return self(list(self.node.shape if shape is None else shape) or [1])

    def let(self, stem: str, text: str) -> str:
        self.emit(f"{(name := self._name(stem))} = {text}")
        return name

    def emit(self, line: str) -> None:
        self.body.append((line, self.node))

    def define(self, node: Node, stem: str, text: str) -> None:
        self._computed[node] = text if text.isidentifier() else self.let(stem, text)
        if node.dtype in HALVES and not node.is_view:
            self._unrounded.add(node)

    def has(self, node: Node) -> bool:
        return node in self._computed

    def _tensor_name(self, node: Node) -> str:
        """The language holds 16-bit floats in fp32. Eager rounds each op's result, which may make it infinite."""
        if node in self._unrounded:
            self._unrounded.remove(node)
            self._computed[node] = self.let("rounded", self.cast(self._computed[node], node.dtype))
        if node not in self._computed and node not in self.tensors:
            self.tensors[node] = self._name("w" if node.is_packed else "x")
        return self._computed.get(node) or self.tensors[node]

    def _converted(self, text: str, source: Any, dtype: Any) -> str:
        if dtype in (None, source):
            return text
        if source.is_floating_point and own_dtype(dtype).kind == "int" and dtype is not torch.int64:
            text = self.cast(text, torch.int64)  # A cast straight to it would saturate.
        return self.cast(text, dtype)

    def _name(self, stem: str) -> str:
        """The number keeps it from hiding a built-in name."""
        stem = re.sub(r"\W", "", stem).strip("_")
        stem += "_" * stem[-1].isdigit()
        while True:
            self._counts[stem] += 1
            if (name := f"{stem}{self._counts[stem]}") not in NAMES:
                return name

    def _size_name(self, size: Size) -> str:
        if size not in self._sizes:
            self._sizes[size] = self._name("n")
        return self._sizes[size]

    def program(self, name: str, results: list[Node]) -> tuple[str, list[Any], list[Node | None]]:
        """The text, what to pass for each parameter, and the node that each line is of."""
        parameters, opening, used = [], dict[Size, str](), dict(self._sizes)
        for node, variable in self.tensors.items():
            axes = [self._size_name(size) if is_symbolic(size) else size for size in node.shape or (1,)]
            parameters.append(f"{variable}: Tensor({axes}, {self.dtype(node.dtype)})".replace("'", '"'))
            for axis, size in enumerate(node.shape):
                if is_symbolic(size) and size in used:
                    opening.setdefault(size, f"{used[size]} = {variable}.shape[{axis}]")
        scalars = [size for size in used if size not in opening]
        parameters += [f"{used[size]}: Scalar()" for size in scalars]
        heading = [f"def {name}({', '.join(parameters)}):"]
        if len(heading[0]) > _LONGEST_LINE:
            heading = [f"def {name}(", *(f"    {parameter}," for parameter in parameters), "):"]
        start = [*["import math", ""] * any("math." in line for line, _ in self.body), "@jit", *heading]
        start += [f"    {line}" for line in opening.values()]
        lines = [*start, *(f"    {line}" for line, _ in self.body)]
        lines += [f"    return {', '.join(self._computed[node] for node in results)}"] * bool(results)
        return "\n".join(lines) + "\n", [*self.tensors, *scalars], [*[None] * len(start), *(n for _, n in self.body)]
