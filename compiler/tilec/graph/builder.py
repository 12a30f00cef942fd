"""Adds nodes to a graph, with the types and strides that their ops imply."""

from __future__ import annotations

from itertools import count

from tilec.graph.ir import Constant, Graph, InvalidGraphError, Node, Op
from tilec.graph.ops import Copy, View
from tilec.graph.sizes import as_shape
from tilec.ir.memory import dense_strides


class Builder:
    """Calling it with an op appends a node to the graph, and returns that."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = {node.name for node in (*graph.inputs, *graph.nodes)}
        self._numbers = count()
        self.layer = ""
        """That of the nodes to come."""

    def __call__(self, op: Op) -> Node:
        """A view that the strides of its operand do not allow becomes a view of a copy."""
        if (inferred := op.infer()) is None:
            raise InvalidGraphError(f"{op.name} has no shape rule, so its importer must make its node")
        strides = dense_strides(inferred.shape)
        if isinstance(op, View):
            if (viewed := op.strides(op.x.strides)) is None:
                return self(op.replace(x=self(Copy(op.x.dtype, op.x))))
            strides = viewed
        elif isinstance(op, Constant):
            strides = as_shape(stride // op.value.itemsize for stride in op.value.strides)
        self._graph.nodes.append(node := Node(self.new_name(op.name), op, inferred, strides, self.layer))
        return node

    def new_name(self, stem: str) -> str:
        """A name that no node has."""
        self._names.add(name := next(each for n in self._numbers if (each := f"{stem}{n}") not in self._names))
        return name
