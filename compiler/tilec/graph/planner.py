"""The passes from a graph to its plan, in their order."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial

from tilec.graph import product_rewrites, rewrites
from tilec.graph.freezing import find_constants, prepare_weights
from tilec.graph.ir import External, Graph, Input, Node
from tilec.graph.kernels import write_kernel
from tilec.graph.layouts import assign_layouts
from tilec.graph.memory import live_ranges, plan_arena
from tilec.graph.ops import Permute, TileOp, View
from tilec.graph.partition import FusionGroup, partition
from tilec.graph.plan import Call, KernelCall, Plan, StridedView
from tilec.graph.verifier import verify


def make_plan(graph: Graph, frozen: Collection[Node] = (), bits: int | None = None) -> Plan:
    """Plans a graph, and leaves it as it is. The `frozen` inputs are weights, which are taken to be constant.

    With `bits`, the constant weights of its products are quantised.
    """
    verify(graph)
    graph = graph.copy()
    constants = _optimise(graph, frozen, bits or 0)
    verify(graph)

    escaping = rewrites.escaping_nodes(graph)
    layouts = assign_layouts(graph, pinned=rewrites.pinned_nodes(graph) | constants)
    calls = _calls(graph, constants, layouts)
    live = live_ranges(calls, layouts)
    results = [node for call in calls if isinstance(call, KernelCall) for node in call.results]
    # In training, an arena would still be held at the peak of memory, when most of what it served has long been dead.
    arena = plan_arena([node for node in results if node not in escaping and not graph.trains], layouts, live)
    last_uses: dict[Call, list[Node]] = {call: [] for call in calls}
    returned = graph.with_viewed(graph.returned)
    for base in (base for base in live if base not in returned):
        last_uses[calls[live[base][-1]]].append(base)
    return Plan(graph, [node for node in graph.nodes if node in constants], calls, layouts, arena, last_uses)


def _optimise(graph: Graph, frozen: Collection[Node], bits: int) -> set[Node]:
    """Rewrites the graph, and returns its constants. Dead nodes go before each rewrite that counts users."""
    rewrites.save_without_aliases(graph)
    rewrites.remove_dead_nodes(graph)
    rewrites.merge_common_subexpressions(graph)
    rewrites.remove_dead_nodes(graph)
    constants = find_constants(graph, frozen)
    product_rewrites.batch_products(graph, constants)  # before the copies go, which give its operands their shapes
    rewrites.remove_copies(graph, constants)
    rewrites.remove_dead_nodes(graph)
    rewrites.update_inputs_in_place(graph)  # after they have gone, so that it sees every reader of an input
    rewrites.fuse_padding(graph, constants)
    product_rewrites.absorb_into_products(graph, constants)
    product_rewrites.absorb_softmaxes(graph, constants)
    rewrites.remove_dead_nodes(graph)
    prepare_weights(graph, constants, bits)
    rewrites.remove_dead_nodes(graph)
    return constants


def _calls(graph: Graph, constants: Collection[Node], layouts: Mapping[Node, StridedView]) -> list[Call]:
    """A kernel for each fusion group, between the external calls."""
    ours = {node for node in graph.nodes if isinstance(node.op, TileOp) and node not in constants}
    views = {node for node in ours if layouts[node].base is not node}
    groups = partition(graph, ours - views, views)

    def is_inside(group: FusionGroup, node: Node) -> bool:
        if node in groups or node not in ours:
            return groups.get(node) is group
        return is_inside(group, node.op.x) if isinstance(node.op, View) else True

    def is_inlined(group: FusionGroup, node: Node) -> bool:
        # The framework would otherwise have to transpose each weight in each call.
        is_transposed_input = node in views and isinstance(node.op, Permute) and isinstance(node.op.x.op, Input)
        return is_transposed_input or is_inside(group, node)

    calls: dict[int, Call] = {at: node for at, node in enumerate(graph.nodes) if isinstance(node.op, External)}
    for group in dict.fromkeys(groups.values()):
        calls[group.position] = write_kernel(group.nodes, group.results, partial(is_inlined, group))
    return [calls[position] for position in sorted(calls)]
