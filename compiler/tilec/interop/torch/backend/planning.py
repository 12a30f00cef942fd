"""From a graph to its steps: calls of kernels, and what PyTorch does between them."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tilec.interop.torch.backend import rewrites
from tilec.interop.torch.backend.clusters import Cluster, Clusters, kind_of
from tilec.interop.torch.backend.graph import STRIDED_VIEWS, Graph, Node, Size, aten, constant, leaves
from tilec.interop.torch.backend.layouts import Layouts
from tilec.interop.torch.backend.table import TABLE
from tilec.interop.torch.backend.writer import UnsupportedError, Writer, require

_KEEP_STORAGE = (aten.slice_scatter.default, aten.copy.default)


@dataclass(eq=False)
class Launch:
    name: str
    text: str
    arguments: list[Any]
    results: list[Node]
    lines: list[Node | None]
    """The node that each line of the text is of."""

    @property
    def operands(self) -> list[Node]:
        return [argument for argument in self.arguments if isinstance(argument, Node)]

    @property
    def file_name(self) -> str:
        return f"{self.name}_{hashlib.sha256(self.text.encode()).hexdigest()[:8]}.tile"


@dataclass
class Plan:
    graph: Graph
    folded: list[Node]
    """What is computed ahead, from constants and frozen inputs."""
    steps: list[Launch | Node]
    strides: dict[Node, tuple[Size, ...]]
    exposed: set[Node]
    """What PyTorch sees, or sees a view of. It has eager's strides, and memory of its own in each call."""
    left_over: dict[Node, str]
    """The ops that run in PyTorch, and why."""


def plan(traced: Graph, frozen: Collection[Node], refused: Mapping[str, str]) -> Plan:
    """`refused` gives reasons for the nodes, by name, whose text the compiler did not take."""
    graph = traced.copy()
    rewrites.with_results_in_written_inputs(graph)
    own, reasons = _sorted_out(graph, refused)
    rewrites.without_repeats(graph, own, _exposed(graph, own))
    rewrites.without_dead_nodes(graph, reasons)
    pure = own | {node for node in graph.nodes if node.is_view}
    constants = rewrites.constants_in(graph, frozen, pure, _seen_through_views(graph, graph.returned))
    constants -= {node for node in own if _is_plain(node)}  # as a kernel needs no memory for those
    constants |= {operand for node in reversed(graph.nodes) if node in constants for operand in _plain_under(node)}
    own -= constants
    rewrites.with_batched_products(graph, own)
    rewrites.without_copies(graph, own, _exposed(graph, own | constants))
    rewrites.without_dead_nodes(graph, reasons)
    rewrites.with_updates_in_place(graph, own, _exposed(graph, own | _copies_back(graph)))
    rewrites.with_padded_convolutions(graph, own)
    rewrites.Freezing(graph, own, constants).run()
    rewrites.without_dead_nodes(graph, reasons)
    own &= set(graph.nodes)
    folded = [node for node in graph.nodes if node in constants]
    constants -= _views_of_weights(folded, frozen)
    exposed = _exposed(graph, own | constants)
    layouts = Layouts(graph, own, exposed)
    views = {node for node in own if node.is_view and node not in layouts.copies}
    inlined = {node for node in own if (node in views or kind_of(node) == "source") and not _trial(node)}
    clusters = Clusters(graph, own - views, inlined)
    launches = {each.place: _launch(each, clusters, own) for each in dict.fromkeys(clusters.of.values())}
    steps = [launches.get(place, node) for place, node in enumerate(graph.nodes) if node not in constants]
    steps = [step for step in steps if isinstance(step, Launch) or step not in own or step in views]
    return Plan(graph, folded, _needed(steps, graph), layouts.strides, exposed, _worth_telling(reasons))


def _views_of_weights(folded: list[Node], frozen: Collection[Node]) -> set[Node]:
    """Or of what is made from them. Each call takes these anew, as one that was kept would keep its base alive."""
    from_weights = set(frozen)
    for node in folded:
        if not from_weights.isdisjoint(node.operands):
            from_weights.add(node)
    return {node for node in from_weights if node.is_view}


def _copies_back(graph: Graph) -> set[Node]:
    return {node for node in graph.nodes if node.op is aten.copy_.default}


def _is_plain(node: Node) -> bool:
    """Whether it is a source, or a view of one."""
    return _is_plain(node.args[0]) if node.is_view else node.op in TABLE and TABLE[node.op].kind == "source"


def _plain_under(node: Node) -> list[Node]:
    return [each for operand in node.operands if _is_plain(operand) for each in (operand, *_plain_under(operand))]


def _trial(node: Node) -> str:
    """Why the table cannot write it, if it cannot."""
    writer = Writer()
    writer.node = node
    try:
        require(node.op in TABLE, "it is not in the table")
        require(all(each.dtype for each in (node, *node.operands)), "a dtype, a device or a size that kernels lack")
        TABLE[node.op].write(writer, *node.arguments)
    except UnsupportedError as error:
        return str(error)
    return ""


def _sorted_out(graph: Graph, refused: Mapping[str, str]) -> tuple[set[Node], dict[Node, str]]:
    """The nodes that are ours, and the reasons for the other ops. A view is ours even if no kernel can hold it."""
    users, reasons, several = graph.users(), {}, set()
    refused = {**refused, **dict.fromkeys(_seen_with_their_storage(graph), "its result is a part of a larger storage")}
    for node in graph.nodes:
        parts = [user for user in users[node] if user.op is operator.getitem and not node.is_tensor]
        if node.op is operator.getitem or node.op is constant:
            continue
        if node.is_view:
            if not (node.op in TABLE and node.dtype and node.args[0].dtype and not node.operands[1:]):
                reasons[node] = ""
            continue
        trials = [_as_result(node, part) for part in parts] or [node]
        if node.refusal:
            reasons[node] = f"eager mode refuses it: {node.refusal}"
        elif reason := next(filter(None, (refused.get(each.name) or _trial(each) for each in trials)), ""):
            reasons[node] = reason
        elif parts:
            several.add(node)
    rewrites.with_results_apart(graph, several)
    return {node for node in graph.nodes if node not in reasons and node.op in TABLE}, reasons


def _seen_with_their_storage(graph: Graph) -> list[str]:
    """A scatter into a view copies all of the view's storage, and `as_strided`, here or in the caller, can read it."""
    parts = {node for node in (*graph.inputs, *graph.nodes) if not node.fills_its_storage}
    for node in graph.nodes:
        if (node.is_view or node.op in _KEEP_STORAGE) and node.args[0] in parts:
            parts.add(node)
    seen = {node.args[0] for node in graph.nodes if node.op in STRIDED_VIEWS} | graph.returned
    for node in reversed(graph.nodes):
        if node in seen and (node.is_view or node.op in _KEEP_STORAGE):
            seen.add(node.args[0])
    return [node.name for node in seen if node.op in _KEEP_STORAGE and node.args[0] in parts]


def _as_result(whole: Node, part: Node) -> Node:
    return Node(part.name, whole.op, whole.args, whole.kwargs, part.dtype, part.shape, part.strides, part.args[1])


def _worth_telling(reasons: dict[Node, str]) -> dict[Node, str]:
    """Not views, nor Python's arithmetic on sizes, nor the copies into the inputs that a graph changes."""
    told = {node: reason for node, reason in reasons.items() if reason and hasattr(node.op, "namespace")}
    return {node: reason for node, reason in told.items() if node.op is not aten.copy_.default}


def _exposed(graph: Graph, own: Collection[Node]) -> set[Node]:
    theirs = {operand for node in graph.nodes if node not in own for operand in node.operands}
    return _seen_through_views(graph, graph.returned | theirs)


def _seen_through_views(graph: Graph, seen: set[Node]) -> set[Node]:
    for node in reversed(graph.nodes):
        if node in seen and (node.is_view or node.op is operator.getitem):
            seen.add(node.args[0])
    return seen


def _launch(cluster: Cluster, clusters: Clusters, own: Collection[Node]) -> Launch:
    writer = Writer()

    def is_inside(node: Node) -> bool:
        if node in clusters.of or node not in own:
            return clusters.of.get(node) is cluster
        return is_inside(node.args[0]) if node.is_view else True

    def write(node: Node) -> None:
        for operand in node.operands if kind_of(node) != "source" else ():
            # PyTorch would otherwise have to transpose each weight in each call.
            is_transposed_input = operand in own and operand.op is aten.permute.default and not operand.args[0].op
            if (is_transposed_input or is_inside(operand)) and not writer.has(operand):
                write(operand)
        writer.node = node
        writer.define(node, _stem(node), TABLE[node.op].write(writer, *node.arguments))

    for node in cluster.nodes:
        write(node)
    telling = [node for node in cluster.nodes if kind_of(node) in ("product", "other")][:2]
    name = "_".join(dict.fromkeys(["fused", *map(_stem, (*telling, cluster.nodes[-1]))]))
    text, arguments, lines = writer.program(name, cluster.results)
    return Launch(name, text, arguments, cluster.results, lines)


def _stem(node: Node) -> str:
    name: str = node.op.__name__.partition(".")[0].strip("_").removeprefix("native_")
    return (
        "attention" if "attention" in name else "batch_norm" if "batch_norm" in name else name.removeprefix("padded_")
    )


def _needed(steps: list[Launch | Node], graph: Graph) -> list[Launch | Node]:
    """Without the views that only kernels take, each for itself. A view stands just before its first use."""
    waiting = {step for step in steps if isinstance(step, Node) and step.is_view}
    ordered: list[Launch | Node] = []

    def add(step: Launch | Node) -> None:
        waiting.discard(step)
        for operand in step.operands:
            if operand in waiting:
                add(operand)
        ordered.append(step)

    for step in [step for step in steps if step not in waiting]:
        add(step)
    for node in leaves(graph.outputs):
        if isinstance(node, Node) and node in waiting:
            add(node)
    return ordered
