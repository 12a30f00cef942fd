"""Partitions a graph into fusion groups, each of which becomes a kernel.

Going backwards, each node joins the group of its first user, if that can take it. A product's operands are in
memory, so a group is mostly one product and its epilogue, which is the same in every layer of a model, and short enough
to build quickly. But a few layers with small weights share a group where what passes between them would not stay in the
cache. The compiler can then run them over bands of rows. So do the two products of an attention that is written out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tilec.graph.ir import Graph, Node
from tilec.graph.ops import Convolution, Matmul, Reshape, SoftmaxProduct, TileOp
from tilec.graph.ops.base import why_unsupported
from tilec.graph.sizes import estimate, is_dynamic
from tilec.ir.index import product

_MOST_NODES, _MOST_LOOPS, _MOST_LAYERS = 32, 6, 3
_LARGE_ACTIVATION, _SMALL_WEIGHTS = 200_000, 100_000  # in elements


@dataclass(eq=False)
class FusionGroup:
    position: int
    """That of its last node in the graph, which is when it runs."""
    nodes: list[Node] = field(default_factory=list)
    """In the graph's order, and without the views and sources that it inlines."""
    results: list[Node] = field(default_factory=list)
    """Those of its nodes that are used outside it."""


class _Use(NamedTuple):
    user: Node | None
    """None stands for the graph's caller."""
    views: tuple[Node, ...]
    """Those that it reads the value through."""


def tile_op(node: Node) -> TileOp:
    assert isinstance(node.op, TileOp)
    return node.op


def partition(graph: Graph, computed: Collection[Node], views: Collection[Node]) -> dict[Node, FusionGroup]:
    """The group of each `computed` node, but for the sources that are inlined in all their users.

    `views` are the nodes that need no kernel, as they lie in their operands' memory.
    """
    return _Partitioner(graph, computed, views).groups


class _Partitioner:
    def __init__(self, graph: Graph, computed: Collection[Node], views: Collection[Node]) -> None:
        self.groups: dict[Node, FusionGroup] = {}
        self._views, self._users, self._returned = views, graph.users(), graph.returned
        self._computed, self._chained = computed, set[Node]()
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        sources = [node for node in computed if tile_op(node).fusion == "source"]
        self._inlinable = {node for node in (*views, *sources) if not why_unsupported(node)}
        for node in (node for node in reversed(graph.nodes) if node in computed):
            self._place(node)

    def _uses(self, node: Node, views: tuple[Node, ...] = ()) -> Iterator[_Use]:
        if node in self._returned:
            yield _Use(None, views)
        for user in self._users[node]:
            if user in self._views:
                yield from self._uses(user, (*views, user))
            else:
                yield _Use(user, views)

    def _time(self, user: Node | None) -> int:
        if user is None:
            return len(self._positions)
        return self.groups[user].position if user in self.groups else self._positions[user]

    def _place(self, node: Node) -> None:
        uses = list(self._uses(node))
        if node in self._inlinable and all(use.user in self.groups and self._can_inline(use) for use in uses):
            return
        first = min((use.user for use in uses), key=self._time, default=None)
        group = self.groups.get(first) if first else None
        inside = [use for use in uses if use.user and self.groups.get(use.user) is group]
        if not (group and node not in self._inlinable and self._can_join(node, group, inside)):
            group, inside = self._sibling_group(node, first) or FusionGroup(self._positions[node]), []
        self.groups[node] = group
        group.nodes.insert(0, node)
        if len(inside) < len(uses):
            group.results.insert(0, node)

    def _can_inline(self, use: _Use) -> bool:
        return bool(use.user and tile_op(use.user).fusion != "product" and self._inlinable.issuperset(use.views))

    def _can_join(self, node: Node, group: FusionGroup, uses: list[_Use]) -> bool:
        kinds = [tile_op(each).fusion for each in (node, *group.nodes)]
        if len(kinds) > _MOST_NODES or kinds.count("loop") > _MOST_LOOPS:
            return False
        if any(use.user and tile_op(use.user).fusion == "product" for use in uses):
            return self._can_chain(node, group, uses)
        if kinds[0] == "product" and "product" in kinds[1:] and node not in self._chained:
            return False
        if kinds[0] == "product" and (tile_op(node).shared_work or any(use.views for use in uses)):
            return False
        return all(self._can_inline(use) and not any(map(_merges_axes, use.views)) for use in uses)

    def _can_chain(self, node: Node, group: FusionGroup, uses: list[_Use]) -> bool:
        """Whether the node is a layer's result, or its epilogue, that is best passed to the next within a kernel."""
        (user, views), *others = uses
        if others or views or len(list(self._uses(node))) > 1 or not user or node is not user.operands[0]:
            return False
        if isinstance(user.op, SoftmaxProduct):
            self._chain_scores(node)
            return node is not user.op.values
        source = node
        while tile_op(source).fusion == "elementwise":
            operands = [x for x in source.operands if x.shape == node.shape and isinstance(x.op, TileOp)]
            if not operands or operands[0] not in self._computed:
                return False
            source = operands[0]
        layers = [source, *(each for each in group.nodes if tile_op(each).fusion == "product")]
        if len(layers) > _MOST_LAYERS or not all(map(_is_band_layer, layers)):
            return False
        is_large = max(_elements(each.operands[0]) for each in layers[1:]) >= _LARGE_ACTIVATION
        if not is_large or sum(_elements(each.operands[1]) for each in layers) > _SMALL_WEIGHTS:
            return False
        self._chained.add(source)
        return True

    def _chain_scores(self, scores: Node) -> None:
        """The product that they are made from, element by element, may join the one that they go into."""
        if isinstance(scores.op, Matmul):
            self._chained.add(scores)
        elif tile_op(scores).fusion == "elementwise":
            for operand in (x for x in scores.operands if x in self._computed and x.shape == scores.shape):
                if len(self._users[operand]) == 1:
                    self._chain_scores(operand)

    def _sibling_group(self, node: Node, first_user: Node | None) -> FusionGroup | None:
        """The group of a node that shares most of this one's work, if it runs early enough."""
        if (work := tile_op(node).shared_work) is None:
            return None
        placed = (other for other in self._users[node.operands[0]] if other in self.groups)
        groups = (self.groups[other] for other in placed if tile_op(other).shared_work == work)
        return next((group for group in groups if group.position < self._time(first_user)), None)


def _is_band_layer(node: Node) -> bool:
    """A product with one matrix, or a convolution that is one or is depthwise."""
    if isinstance(op := node.op, Convolution):
        return product(op.window) == 1 == op.groups or op.groups == op.x.shape[1] == node.shape[1]
    return isinstance(op, Matmul) and op.b.rank == 2 and op.a is not op.b


def _elements(node: Node) -> int:
    return estimate(product(node.shape))


def _merges_axes(view: Node) -> bool:
    """In a kernel that takes divisions, and in memory nothing."""
    if not isinstance(view.op, Reshape):
        return False
    before, after = ([size for size in node.shape if size != 1] for node in (view.op.x, view))
    return before != after and (len(after) <= len(before) or any(map(is_dynamic, before)))
