"""Cuts a graph into kernels. Going backwards, each node joins the first kernel that uses it, if that can take it.

A product's operands are always in memory. So a kernel is at most one product and what follows it, which is the same in
every layer of a model, and short enough to build quickly.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from tilec.interop.torch.backend.graph import RESHAPES, Graph, Node, is_symbolic
from tilec.interop.torch.backend.table import TABLE

_MOST_NODES, _MOST_LOOPS = 32, 6


@dataclass(eq=False)
class Cluster:
    """It runs where its last node stood."""

    place: int
    nodes: list[Node] = field(default_factory=list)
    """In the graph's order, and without views."""
    results: list[Node] = field(default_factory=list)


def kind_of(node: Node) -> str:
    kind = TABLE[node.op].kind
    return "other" if kind == "view" else kind


class Clusters:
    """`computed` are the nodes that kernels compute, and `inlined` the views and sources that any kernel can repeat."""

    def __init__(self, graph: Graph, computed: Collection[Node], inlined: Collection[Node]) -> None:
        self.of: dict[Node, Cluster] = {}
        self._computed, self._inlined, self._users, self._returned = computed, inlined, graph.users(), graph.returned
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        for node in (node for node in reversed(graph.nodes) if node in computed):
            self._place(node)

    def _uses(self, node: Node, views: tuple[Node, ...] = ()) -> Iterator[tuple[Node | None, tuple[Node, ...]]]:
        """Each user, or None for the caller, with the views on the way to it."""
        if node in self._returned:
            yield None, views
        for user in self._users[node]:
            if user.is_view and user not in self._computed:
                yield from self._uses(user, (*views, user))
            else:
                yield user, views

    def _time(self, user: Node | None) -> int:
        return len(self._places) if user is None else self.of[user].place if user in self.of else self._places[user]

    def _place(self, node: Node) -> None:
        uses = list(self._uses(node))
        if node in self._inlined and all(user in self.of and self._can_inline(user, views) for user, views in uses):
            return
        first = min((user for user, _ in uses), key=self._time, default=None)
        cluster = self.of.get(first) if first else None
        inside = [(user, views) for user, views in uses if user and self.of.get(user) is cluster]
        if not (cluster and node not in self._inlined and self._can_join(node, cluster, inside)):
            cluster, inside = self._beside_its_twin(node, first) or Cluster(self._places[node]), []
        self.of[node] = cluster
        cluster.nodes.insert(0, node)
        if len(inside) < len(uses):
            cluster.results.insert(0, node)

    def _can_inline(self, user: Node, views: tuple[Node, ...]) -> bool:
        return kind_of(user) != "product" and all(view in self._inlined for view in views)

    def _can_join(self, node: Node, cluster: Cluster, uses: list[tuple[Node, tuple[Node, ...]]]) -> bool:
        kinds = [kind_of(each) for each in (node, *cluster.nodes)]
        if len(kinds) > _MOST_NODES or kinds.count("other") > _MOST_LOOPS or kinds.count("product") > 1:
            return False
        if kinds[0] == "product" and (node.index is not None or any(views for _, views in uses)):
            return False
        return all(self._can_inline(user, views) and not any(map(_merges_axes, views)) for user, views in uses)

    def _beside_its_twin(self, node: Node, first: Node | None) -> Cluster | None:
        """The results of one op share most of their work."""
        if node.index is None:
            return None
        alike = (other for other in self._users[node.operands[0]] if (other.op, other.args) == (node.op, node.args))
        twins = (self.of[other] for other in alike if other in self.of and other.kwargs == node.kwargs)
        return next((cluster for cluster in twins if cluster.place < self._time(first)), None)


def _merges_axes(view: Node) -> bool:
    """In a kernel that takes divisions, and in memory nothing."""
    before, after = ([size for size in node.shape if size != 1] for node in (view.args[0], view))
    return view.op in RESHAPES and before != after and (len(after) <= len(before) or any(map(is_symbolic, before)))
