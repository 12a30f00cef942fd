"""A graph is a list of nodes in execution order. Each node is one value: the result of an op on earlier nodes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, dataclass_transform

from numpy.typing import NDArray

from tilec.graph.sizes import as_shape
from tilec.ir.dtypes import BY_NUMPY_NAME, DType
from tilec.ir.index import IndexLike, Shape
from tilec.ir.memory import dense_strides
from tilec.ir.packing import Packing
from tilec_runtime.caching import cached_property


class InvalidGraphError(Exception):
    """A graph breaks a rule of the IR. The fault is its importer's, or a rewrite's."""


def check(condition: object, message: str) -> None:
    """Raises `InvalidGraphError` unless the condition holds."""
    if not condition:
        raise InvalidGraphError(message)


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape
    packing: Packing | None = None
    """If it is a matrix as `tilec.pack` lays it out, which has no strides and which only products read."""

    @property
    def is_packed(self) -> bool:
        return self.packing is not None

    def __repr__(self) -> str:
        return f"{'packed ' * self.is_packed}{self.dtype}{list(self.shape)}"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Op:
    """An operation with its arguments. Each subclass is a frozen dataclass.

    The nodes in its fields are its operands, and the rest are its attributes.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def infer(self) -> TensorType | None:
        """The shape rule: the type of the result, or None if only the importer knows it. It checks the operands."""
        return None

    @property
    def name(self) -> str:
        """What the printer calls it, and what kernels and their variables are named after."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def viewed(self) -> Node | None:
        """The operand whose memory the result shares, if the op is a view."""
        return None

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if its result is unused."""
        return False

    @property
    def arguments(self) -> dict[str, Any]:
        """Its fields, by name."""
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]

    @cached_property
    def operands(self) -> list[Node]:
        """The nodes that it reads, each once."""
        return list(dict.fromkeys(nodes_in(self.arguments)))

    def replace(self, **changes: Any) -> Self:
        """A copy with other values in these fields."""
        return type(self)(**self.arguments | changes)


class Input(Op):
    """A value that the caller passes."""


class Constant(Op):
    """A tensor that the graph holds."""

    value: NDArray[Any]

    def infer(self) -> TensorType:
        return TensorType(BY_NUMPY_NAME[self.value.dtype.name], as_shape(self.value.shape))


class External(Op):
    """A call that the IR cannot express, and leaves to the framework. `target` means something only to that.

    Its `role` says what a pass may assume:
    - "call": nothing, so it is neither removed nor moved;
    - "pure": it has no effect;
    - "view": it has no effect, and its result shares the memory of `args[0]`;
    - "write_back": it copies `args[1]` into the input `args[0]`.
    """

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    role: Literal["call", "pure", "view", "write_back"] = "call"
    reason: str = ""
    """Why no kernel computes it, if a user would want to know."""

    @property
    def viewed(self) -> Node | None:
        return self.args[0] if self.role == "view" else None

    @property
    def has_effect(self) -> bool:
        return self.role in ("call", "write_back")


@dataclass(eq=False, repr=False)
class Node:
    """A value, with a name that is unique in its graph. A rewrite gives it another `op` that computes the same."""

    name: str
    op: Op
    type: TensorType | None = None
    """None for an opaque value, which only external calls can take: a tuple, say, or a sparse tensor."""
    strides: Shape = ()
    """The declared strides, in elements. The value has these wherever the framework can see it."""
    layer: str = ""
    """What the model's author would call the op that it is a part of, if the importer knows."""

    def __repr__(self) -> str:
        return f"%{self.name}"

    @property
    def dtype(self) -> DType:
        return self._tensor_type().dtype

    @property
    def shape(self) -> Shape:
        return self._tensor_type().shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def packing(self) -> Packing | None:
        return self.type.packing if self.type else None

    @property
    def is_packed(self) -> bool:
        return self.packing is not None

    @property
    def label(self) -> str:
        """What errors and profiles call it."""
        return self.layer or self.name

    @property
    def operands(self) -> list[Node]:
        return self.op.operands

    def replace_operands(self, replacements: Mapping[Node, Node]) -> None:
        if any(operand in replacements for operand in self.operands):
            self.op = self.op.replace(**substitute(self.op.arguments, replacements))

    def _tensor_type(self) -> TensorType:
        if self.type is None:
            raise InvalidGraphError(f"{self} is opaque, where a tensor is needed")
        return self.type


@dataclass
class Graph:
    inputs: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    """Nodes, scalars or None."""
    first_saved: int | None = None
    """The outputs from here on are only kept for a backward graph, which takes them in any layout."""
    trains: bool = False
    """Whether it is such a forward or backward graph."""

    def add_input(self, name: str, dtype: DType, shape: Iterable[IndexLike]) -> Node:
        """Appends an input with row-major strides."""
        sizes = as_shape(shape)
        self.inputs.append(node := Node(name, Input(), TensorType(dtype, sizes), dense_strides(sizes)))
        return node

    def copy(self) -> Graph:
        """A graph that can be rewritten without changing this one. The two share their inputs."""
        copies = {node: replace(node) for node in self.nodes}
        for node in copies.values():
            node.replace_operands(copies)
        return replace(self, nodes=list(copies.values()), outputs=substitute(self.outputs, copies))

    def users(self) -> dict[Node, list[Node]]:
        """For each node and input, the nodes that read it, in order."""
        found: dict[Node, list[Node]] = {node: [] for node in (*self.inputs, *self.nodes)}
        for node in self.nodes:
            for operand in node.operands:
                found[operand].append(node)
        return found

    @property
    def returned(self) -> set[Node]:
        return set(nodes_in(self.outputs))

    def with_viewed(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes, and all that they are views of, directly or not."""
        found = set(nodes)
        for node in reversed(self.nodes):
            if node in found and node.op.viewed:
                found.add(node.op.viewed)
        return found


def leaves(tree: Any) -> Iterator[Any]:
    """What nested lists, tuples and dicts hold."""
    if isinstance(tree, list | tuple | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nest of lists, tuples and dicts, with the function applied to what they hold."""
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)([map_leaves(function, item) for item in tree])
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return function(tree)


def nodes_in(tree: Any) -> Iterator[Node]:
    return (leaf for leaf in leaves(tree) if isinstance(leaf, Node))


def substitute(tree: Any, replacements: Mapping[Node, Any]) -> Any:
    """The tree with these nodes replaced."""
    return map_leaves(lambda leaf: replacements.get(leaf, leaf) if isinstance(leaf, Node) else leaf, tree)
