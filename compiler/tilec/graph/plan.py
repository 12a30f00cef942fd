"""A plan: all that it takes to run a graph, as data. Its sizes and offsets are in terms of the graph's symbols."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from tilec.graph.ir import External, Graph, Node, nodes_in
from tilec.graph.writer import Argument
from tilec.ir.index import Index, Shape
from tilec_runtime.caching import cached_property


class StridedView(NamedTuple):
    """Where a tensor lies in the memory of its `base`, in elements. A tensor that is no view is its own base."""

    base: Node
    offset: Index
    strides: Shape


class Arena(NamedTuple):
    """One block of memory for the tensors that only kernels see. Its size and their offsets are in bytes."""

    size: Index
    offsets: dict[Node, Index]


@dataclass(frozen=True, eq=False)
class KernelCall:
    """A call of the kernel `name`, which `text` defines in the tile language. Calls with equal texts share a kernel."""

    name: str
    text: str
    arguments: list[Argument]
    results: list[Node]
    origins: list[Node | None]
    """The node that each line of the text was written for."""

    @property
    def operands(self) -> list[Node]:
        return list(nodes_in(self.arguments))

    @property
    def file_name(self) -> str:
        return f"{self.name}_{hashlib.sha256(self.text.encode()).hexdigest()[:8]}.tile"


Call = KernelCall | Node
"""The op of such a node is `External`."""


@dataclass(frozen=True)
class Plan:
    """The base of each tensor is an input, a constant, in the arena, or made anew by a call in each run."""

    graph: Graph
    """After the rewrites."""
    constants: list[Node]
    """What is computed ahead of the calls, from literals and frozen inputs, in order."""
    calls: list[Call]
    layouts: dict[Node, StridedView]
    """Of each tensor that is not packed."""
    arena: Arena
    last_uses: dict[Call, list[Node]]
    """For each call, the bases that no later call reads and that are not returned."""

    def base(self, node: Node) -> Node:
        return self.layouts[node].base if node in self.layouts else node

    @cached_property
    def read_by_runs(self) -> set[Node]:
        """The bases of what the calls read, and of the outputs."""
        return {self.base(node) for node in (*self.graph.returned, *(x for call in self.calls for x in call.operands))}

    @property
    def kernel_calls(self) -> list[KernelCall]:
        return [call for call in self.calls if isinstance(call, KernelCall)]

    @property
    def fallbacks(self) -> list[External]:
        """The external calls that a user would want to know of."""
        return [node.op for node in self.graph.nodes if isinstance(node.op, External) and node.op.reason]
