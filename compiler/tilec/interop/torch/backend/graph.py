"""An ATen graph, with only what planning needs. A size is an integer, or a SymPy expression in the inputs' sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch

aten = torch.ops.aten
Size = Any
RESHAPES = (aten.view.default, aten._unsafe_view.default)
STRIDED_VIEWS = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(eq=False, repr=False)
class Node:
    """An input has no `op`. Only a tensor that a kernel can take has a `dtype`; its `strides` are eager's."""

    name: str
    op: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    dtype: Any = None
    shape: tuple[Size, ...] = ()
    strides: tuple[Size, ...] = ()
    index: int | None = None
    """Which of its op's several results it is."""
    is_tensor: bool = True
    is_packed: bool = False
    is_in_place: bool = False
    """It has no result, and writes its first operand."""
    fills_its_storage: bool = True
    refusal: str = ""
    """What eager mode says, if it does not take these arguments."""

    def __repr__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def operands(self) -> list[Node]:
        return list(dict.fromkeys(thing for thing in leaves((self.args, self.kwargs)) if isinstance(thing, Node)))

    @property
    def is_view(self) -> bool:
        return self.op is aten._unsafe_view.default or bool(getattr(self.op, "is_view", False))

    @property
    def arguments(self) -> list[Any]:
        """All that its schema has, in order."""
        if not hasattr(self.op, "_schema"):
            return list(self.args)
        rest = self.op._schema.arguments[len(self.args) :]
        return [*self.args, *(self.kwargs.get(each.name, each.default_value) for each in rest)]

    def redirect(self, replacements: dict[Node, Node]) -> None:
        self.args, self.kwargs = with_values((self.args, self.kwargs), lambda node: replacements.get(node, node))


def leaves(thing: Any) -> Iterator[Any]:
    if isinstance(thing, list | tuple | dict):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from leaves(item)
    else:
        yield thing


def with_values(thing: Any, of_node: Callable[[Node], Any], of_size: Callable[[Any], Any] = lambda size: size) -> Any:
    if isinstance(thing, list | tuple):
        return (list if isinstance(thing, list) else tuple)(with_values(item, of_node, of_size) for item in thing)
    if isinstance(thing, dict):
        return {key: with_values(item, of_node, of_size) for key, item in thing.items()}
    return of_node(thing) if isinstance(thing, Node) else of_size(thing) if is_symbolic(thing) else thing


def is_symbolic(size: Any) -> bool:
    return isinstance(size, sympy.Basic)


def dense_strides(shape: tuple[Size, ...], order: Iterable[int] | None = None) -> tuple[Size, ...]:
    """`order` lists the axes from the outermost."""
    strides, step = [1] * len(shape), 1
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def reach_of(shape: Sequence[Size], strides: Sequence[Size]) -> Size:
    """The elements from a tensor's first to its last, with the gaps."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_dense(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.layout == torch.strided and not example.is_nested


def fills_its_storage(x: Any) -> bool:
    """For a traced tensor, in the call that was traced."""
    count, size = (n.node.hint if isinstance(n, SYMBOLIC) else n for n in (x.numel(), x.untyped_storage().nbytes()))
    return count is None or size is None or bool(size <= count * x.itemsize)


@dataclass
class Graph:
    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Any]
    sources: dict[sympy.Symbol, Callable[[list[Any]], Any]]
    """For each symbol, how to read it off the inputs."""
    hints: dict[sympy.Symbol, Any]
    """Its value in the call that was traced."""

    def copy(self) -> Graph:
        new = {node: replace(node) for node in self.nodes}
        for node in new.values():
            node.redirect(new)
        return replace(self, nodes=list(new.values()), outputs=with_values(self.outputs, lambda n: new.get(n, n)))

    def hinted(self, sizes: Any) -> Any:
        return with_values(sizes, lambda node: node, lambda size: int(size.xreplace(self.hints)))

    def users(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {node: [] for node in (*self.inputs, *self.nodes)}
        for node in self.nodes:
            for operand in node.operands:
                found[operand].append(node)
        return found

    @property
    def returned(self) -> set[Node]:
        return {thing for thing in leaves(self.outputs) if isinstance(thing, Node)}


def constant(value: Any) -> Any:
    """The op of what a graph holds besides its inputs."""
    return value
