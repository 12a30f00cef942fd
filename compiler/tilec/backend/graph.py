"""An ATen graph, with only what planning needs. A size is an integer, or a SymPy expression in the inputs' sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch.fx.node import map_aggregate

from tilec import limits
from tilec.launch import torch_tensors

aten = torch.ops.aten
Size = Any
RESHAPES = (aten.view.default, aten._unsafe_view.default)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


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


def from_fx(module: Any) -> Graph:
    graph, known = Graph([], [], [], {}, {}), dict[Any, Any]()
    placeholders = module.graph.find_nodes(op="placeholder")
    for place, fx in enumerate(placeholders):
        _note_symbols(graph, place, fx.meta.get("val"))

    def translated(thing: Any) -> Any:
        return with_values(map_aggregate(thing, lambda x: known[x] if isinstance(x, torch.fx.Node) else x), constant)

    for fx in module.graph.nodes:
        example = fx.meta.get("val")
        if fx.op == "output":
            graph.outputs = list(translated(fx.args[0]))
        elif fx.op == "placeholder":
            graph.inputs.append(node := _described(graph, Node(fx.name), example))
            known[fx] = _size(example) if _is_known(graph, example) else node
        elif _is_known(graph, example):
            known[fx] = _size(example)
        elif fx.op == "get_attr":
            value = operator.attrgetter(fx.target)(module)
            known[fx] = _described(graph, Node(fx.name, constant, (value,)), value)
            graph.nodes.append(known[fx])
        elif fx.target is not aten._assert_tensor_metadata.default:
            known[fx] = _described(graph, Node(fx.name, fx.target, *translated((fx.args, fx.kwargs))), example)
            graph.nodes.append(known[fx])
    return graph


def _note_symbols(graph: Graph, place: int, example: Any) -> None:
    ways: list[tuple[Any, Callable[[list[Any]], Any]]] = [(example, operator.itemgetter(place))]
    for axis in range(example.ndim if _is_dense(example) else 0):
        ways.append((example.size(axis), lambda inputs, axis=axis: inputs[place].size(axis)))  # type: ignore[misc]
        ways.append((example.stride(axis), lambda inputs, axis=axis: inputs[place].stride(axis)))  # type: ignore[misc]
    for size, source in ways:
        if isinstance(size, _SYMBOLIC) and size.node.expr.is_Symbol and size.node.hint is not None:
            graph.sources.setdefault(size.node.expr, source)
            graph.hints[size.node.expr] = sympy.sympify(size.node.hint)


def _is_known(graph: Graph, size: Any) -> bool:
    """Whether it is a symbolic number that the inputs decide. Others depend on data."""
    return isinstance(size, _SYMBOLIC) and size.node.expr.free_symbols <= graph.sources.keys()


def _size(size: Any) -> Size:
    if not isinstance(size, _SYMBOLIC):
        return size
    return size.node.expr if size.node.expr.free_symbols else size.node.pytype(size.node.expr)


def _is_dense(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.layout == torch.strided and not example.is_nested


def _described(graph: Graph, node: Node, example: Any) -> Node:
    node.is_tensor = isinstance(example, torch.Tensor)
    if not (_is_dense(example) and example.device.type == "cpu" and not example.is_neg()):
        return node
    sizes = (*example.shape, *example.stride())
    is_sized = all(type(size) is int or _is_known(graph, size) for size in sizes)
    if is_sized and example.ndim <= limits.RANK and torch_tensors.dtype_of(example.dtype):
        node.dtype = example.dtype
        node.shape, node.strides = tuple(map(_size, example.shape)), tuple(map(_size, example.stride()))
    return node
