"""Writes the text of one kernel. Names depend on nothing but the kernel's structure, so equal layers get equal texts.

A tensor of rank 0 has one axis of size 1 here, since the language would take it for a number.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tilec.backend.graph import Node, Size, is_symbolic
from tilec.frontend.names import NAMES
from tilec.ir.dtypes import DType
from tilec.launch import torch_tensors

_LONGEST_LINE = 120


class UnsupportedError(Exception):
    """The table has the op, but not for these arguments."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def own_dtype(dtype: Any) -> DType:
    if (found := torch_tensors.dtype_of(dtype)) is None:
        raise UnsupportedError(f"the dtype {dtype}")
    return found


class Writer:
    """Calling it spells an operand. One that the kernel has not computed becomes a parameter."""

    def __init__(self) -> None:
        self.node = Node("")
        """The one that is being written."""
        self.tensors: dict[Node, str] = {}
        self.body: list[tuple[str, Node]] = []
        self._computed: dict[Node, str] = {}
        self._sizes: dict[Size, str] = {}
        self._counts: Counter[str] = Counter()

    def __call__(self, thing: Any, dtype: Any = None) -> str:
        """With a `dtype`, a tensor is cast to it, and a number is spelt as one of its kind."""
        if isinstance(thing, Node):
            require(thing.dtype, "an operand that is not a dense CPU tensor of a known size and dtype")
            if thing not in self._computed and thing not in self.tensors:
                self.tensors[thing] = self._name("w" if thing.is_packed else "x")
            name = self._computed.get(thing) or self.tensors[thing]
            return name if dtype in (None, thing.dtype) else self.cast(name, dtype)
        if isinstance(thing, list | tuple):
            return f"[{', '.join(map(self, thing))}]"
        if is_symbolic(thing):
            return self._size_name(thing)
        require(thing is None or isinstance(thing, bool | int | float | str), f"a value of type {type(thing).__name__}")
        if dtype is not None and thing is not None:
            require(own_dtype(dtype).kind == "float" or math.isfinite(thing), "an integer that is not finite")
            thing = {"float": float, "int": int, "bool": bool}[own_dtype(dtype).kind](thing)
        text = (
            f"{'-' * (thing < 0)}math.{abs(thing)}"
            if isinstance(thing, float) and not math.isfinite(thing)
            else repr(thing)
        )
        return f"({text})" if text.startswith("-") else text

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

    def has(self, node: Node) -> bool:
        return node in self._computed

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
        lines += [f"    return {', '.join(map(self, results))}"] * bool(results)
        return "\n".join(lines) + "\n", [*self.tensors, *scalars], [*[None] * len(start), *(n for _, n in self.body)]
