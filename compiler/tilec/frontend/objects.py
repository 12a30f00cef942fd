"""Compile-time values other than Python's own numbers, strings and collections."""

from __future__ import annotations

import ast
import enum
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tilec import limits
from tilec.diagnostics import CompileError, Source
from tilec.ir.dtypes import DType
from tilec.ir.index import Index
from tilec.ir.packing import Packing


class Axis(enum.Enum):
    STATIC = "STATIC"
    DYNAMIC = "DYNAMIC"


class Tensor:
    """Annotates a tensor parameter.

    Each axis is a size that it must have, `STATIC` (compiled in), `DYNAMIC`, or a name that stands for one dynamic
    size wherever it appears. One `...` stands for any number of undeclared axes.
    """

    def __init__(self, shape: Any = None, dtype: Any = None) -> None:
        axes = [...] if shape is None else shape
        if not isinstance(axes, list | tuple):
            raise CompileError(f"the shape of a Tensor is a list, not {_describe(shape)}")
        self._dots = next((place for place, axis in enumerate(axes) if axis is ...), len(axes))
        self.open_ended = self._dots < len(axes)
        self.axes = (*axes[: self._dots], *axes[self._dots + 1 :])
        self.dtype: DType | None = _as_dtype(dtype)
        if any(axis is ... for axis in self.axes):
            raise CompileError("`...` can stand only once in the shape of a Tensor")
        for axis in self.axes:
            if not isinstance(axis, str | Axis) and not (type(axis) is int and 0 <= axis < 1 << 62):
                raise CompileError(f"{_describe(axis)} is not an axis", 'write a size, STATIC, DYNAMIC or a name: "M"')
        if len(self.axes) > limits.RANK:
            raise CompileError(f"a Tensor has at most {limits.RANK} axes")

    def __or__(self, other: None) -> Tensor:
        return self

    @property
    def shape(self) -> list[Any]:
        """As it was written."""
        return [*self.axes[: self._dots], *[...] * self.open_ended, *self.axes[self._dots :]]

    def accepts_rank(self, rank: int) -> bool:
        return rank == len(self.axes) or (self.open_ended and rank > len(self.axes))

    def declared(self, rank: int) -> tuple[int | str | Axis | None, ...]:
        """For each axis of a tensor whose rank it accepts."""
        return (*self.axes[: self._dots], *[None] * (rank - len(self.axes)), *self.axes[self._dots :])


class Scalar:
    """Annotates a number that is passed at run time, so another value needs no other build."""

    def __init__(self, dtype: Any = None) -> None:
        self.dtype: DType | None = _as_dtype(dtype)

    def __or__(self, other: None) -> Scalar:
        return self


def _as_dtype(thing: Any) -> DType | None:
    if thing is None or isinstance(thing, DType):
        return thing
    from tilec.ops.operands import as_dtype  # Only a mistake needs the ops, and a warm start does without.

    return as_dtype(thing)


def _describe(thing: Any) -> str:
    from tilec.ops.operands import describe

    return describe(thing)


def annotation_from(thing: Any) -> Tensor | Scalar | None:
    return thing() if thing is Tensor or thing is Scalar else thing if isinstance(thing, Tensor | Scalar) else None


@dataclass(frozen=True)
class TensorKind:
    """An axis is a size that is compiled in, the name of a dynamic size, or None for a dynamic size of its own."""

    dtype: DType
    axes: tuple[int | str | None, ...]
    unit_stride: bool
    is_vast: bool = False  # past LARGEST_AXIS, as only a broadcast or an empty tensor can be
    packing: Packing | None = None  # if it is the bytes of a packed matrix


@dataclass(frozen=True)
class ScalarKind:
    dtype: DType
    magnitude: int | None = None  # a bound on an integer, which spares arithmetic on it any doubt of overflow


class Sizes(tuple[Any, ...]):
    """A shape. Authors write shapes as lists and as tuples, so it joins and compares with either."""


@dataclass(frozen=True)
class Unavailable:
    """Stands for a name that has no single value after a run-time loop or branch.

    If `unless_equal` is given, it would have one were those sizes equal, which a call can be made to ensure.
    """

    reason: str
    hint: str
    unless_equal: tuple[tuple[Index, Index], ...] = ()


@dataclass(frozen=True)
class Placeholder:
    """Where a tensor was in a list, a dict or a dataclass that a kernel is given. It is passed under its `path`."""

    path: str


class Scope:
    def __init__(
        self, parent: Scope | None = None, outside: Callable[[str], Any] | None = None, own: Collection[str] = ()
    ) -> None:
        self.names: dict[str, Any] = {}
        self.own = own  # the names that a function binds anywhere; as in Python, they are local all through it
        self.parent = parent
        self.outside = outside  # a Python function's globals; raises KeyError

    def __getitem__(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if name in self.own:
            raise KeyError(name)
        if self.parent is not None:
            return self.parent[name]
        if self.outside is None:
            raise KeyError(name)
        return self.outside(name)

    def hides(self, name: str) -> bool:
        """Whether the name is a local of this function or of one around it, bound yet or not."""
        return name in self.own or (self.parent is not None and self.parent.hides(name))

    def __iter__(self) -> Iterator[str]:
        yield from self.names
        yield from self.parent or ()


@dataclass(eq=False)
class Function:
    """A helper or a kernel. The defaults and annotations in its signature are already evaluated."""

    name: str
    node: ast.FunctionDef | ast.Lambda
    source: Source
    scope: Scope
    signature: inspect.Signature
    is_kernel: bool = False
    backward: Function | None = None  # the author's own gradient
    identity: str = ""  # that of its TileFileFunction, if Python has been given one


@dataclass(frozen=True)
class Namespace:
    """A module or a configuration object: attributes, and nothing else. `find` raises KeyError."""

    name: str = field(compare=False)
    find: Callable[[str], Any] = field(compare=False)
    identity: Any = None
    members: Mapping[str, Any] = field(default_factory=dict, compare=False)
    starred: Collection[str] | None = field(default=None, compare=False)  # what `import *` takes, if not all

    def is_same(self, other: Namespace) -> bool:
        """What `is` gives."""
        return bool(self.identity == other.identity)

    @staticmethod
    def of(name: str, members: Mapping[str, Any]) -> Namespace:
        return Namespace(name, members.__getitem__, id(members), members)


@dataclass(frozen=True, eq=False)
class Method:
    function: Any
    receiver: Any
    mutates: bool = False


@dataclass(frozen=True, eq=False)
class LoopRange:
    start: Index
    stop: Index
    step: Index
    assumed_parallel: bool = False
    spelling: Literal["loop", "range", "constant range"] = "loop"
    item: Callable[[Any], Any] | None = None  # what the loop gives for an index, if not that itself
    item_has_effects: bool = False  # taking an item calls a function of the user's
