"""From the FX graph that AOTAutograd traced to ours."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.fx.node import map_aggregate, map_arg

from tilec import limits
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.graph import (
    SYMBOLIC,
    Graph,
    Node,
    Size,
    aten,
    constant,
    fills_its_storage,
    is_dense,
    with_values,
)
from tilec.interop.torch.backend.refusals import refusal
from tilec.interop.torch.backend.table import TABLE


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
            if fx.target in TABLE and all("val" in operand.meta for operand in fx.all_input_nodes):
                known[fx].refusal = refusal(fx.target, *map_arg((fx.args, fx.kwargs), lambda x: x.meta["val"]))
    return graph


def _note_symbols(graph: Graph, place: int, example: Any) -> None:
    ways: list[tuple[Any, Callable[[list[Any]], Any]]] = [(example, operator.itemgetter(place))]
    for axis in range(example.ndim if is_dense(example) else 0):
        ways.append((example.size(axis), lambda inputs, axis=axis: inputs[place].size(axis)))  # type: ignore[misc]
        ways.append((example.stride(axis), lambda inputs, axis=axis: inputs[place].stride(axis)))  # type: ignore[misc]
    for size, source in ways:
        if isinstance(size, SYMBOLIC) and size.node.expr.is_Symbol and size.node.hint is not None:
            graph.sources.setdefault(size.node.expr, source)
            graph.hints[size.node.expr] = sympy.sympify(size.node.hint)


def _is_known(graph: Graph, size: Any) -> bool:
    """Whether it is a symbolic number that the inputs decide. Others depend on data."""
    return isinstance(size, SYMBOLIC) and size.node.expr.free_symbols <= graph.sources.keys()


def _size(size: Any) -> Size:
    if not isinstance(size, SYMBOLIC):
        return size
    return size.node.expr if size.node.expr.free_symbols else size.node.pytype(size.node.expr)


def _described(graph: Graph, node: Node, example: Any) -> Node:
    node.is_tensor = isinstance(example, torch.Tensor)
    if not (is_dense(example) and example.device.type == "cpu" and not example.is_neg()):
        return node
    sizes = (*example.shape, *example.stride())
    is_sized = all(type(size) is int or _is_known(graph, size) for size in sizes)
    if is_sized and example.ndim <= limits.RANK and torch_tensors.dtype_of(example.dtype):
        node.dtype, node.fills_its_storage = example.dtype, fills_its_storage(example)
        node.shape, node.strides = tuple(map(_size, example.shape)), tuple(map(_size, example.stride()))
    return node
