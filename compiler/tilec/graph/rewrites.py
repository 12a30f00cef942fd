"""Rewrites that keep a graph's meaning, and let more of it fuse. Each changes the graph in place.

Those that take `constants` leave these nodes alone, since they are computed only once.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from tilec.graph.builder import Builder
from tilec.graph.ir import External, Graph, Node, nodes_in, substitute
from tilec.graph.ops import Convolution, Copy, Pad, Reshape, TileOp, Update
from tilec.ir.index import ZERO, Shape


def escaping_nodes(graph: Graph, ignored: Collection[Node] = ()) -> set[Node]:
    """What the framework sees, or sees a view of: the outputs, and the operands of external calls but the `ignored`.

    Such a tensor keeps its declared strides, and is not in the arena.
    """
    calls = [node for node in graph.nodes if isinstance(node.op, External) and node not in ignored]
    return graph.with_viewed([*graph.returned, *(operand for call in calls for operand in call.operands)])


def save_without_aliases(graph: Graph) -> None:
    """A saved view would hold what it views to its declared strides."""
    for place in range(len(graph.outputs))[graph.first_saved :] if graph.first_saved is not None else ():
        while isinstance(op := getattr(graph.outputs[place], "op", None), Reshape) and op.shape == op.x.shape:
            graph.outputs[place] = op.x


def pinned_nodes(graph: Graph) -> set[Node]:
    """Those that must have their declared strides: all that escape, but for the saved ones that are not views."""
    seen = graph.outputs[: graph.first_saved]
    saved = nodes_in(graph.outputs[len(seen) :])
    return escaping_nodes(
        replace(graph, outputs=[*seen, *(node for node in saved if node.op.viewed or not node.type or node.rank < 4)])
    )


def with_input_strides(graph: Graph, strides: Mapping[Node, Shape]) -> Graph:
    """The graph for inputs that have other strides than they declare. Each is copied, if the framework will see it."""
    graph, given = graph.copy(), {old: replace(old, strides=strides[old]) for old in strides}
    builder = Builder(graph)
    copies = {
        old: Node(builder.new_name("copy"), Copy(old.dtype, new), old.type, old.strides) for old, new in given.items()
    }
    for node in graph.nodes:
        node.replace_operands(copies)
    inputs, outputs = substitute(graph.inputs, given), substitute(graph.outputs, copies)
    return replace(graph, inputs=inputs, nodes=[*copies.values(), *graph.nodes], outputs=outputs)


def remove_dead_nodes(graph: Graph) -> None:
    live = graph.returned
    for node in reversed(graph.nodes):
        if node in live or node.op.has_effect:
            live.update((node, *node.operands))
    graph.nodes = [node for node in graph.nodes if node in live]


def merge_common_subexpressions(graph: Graph) -> None:
    """Such as the mask that each layer converts for itself."""
    escaping, firsts, replacements = escaping_nodes(graph), dict[str, Node](), dict[Node, Node]()
    for node in graph.nodes:
        node.replace_operands(replacements)
        if isinstance(node.op, TileOp) and node not in escaping:
            key = repr((type(node.op), node.op.arguments, node.strides))  # As text, 0.0 and -0.0 differ.
            if (first := firsts.setdefault(key, node)) is not node:
                replacements[node] = first


def remove_copies(graph: Graph, constants: Collection[Node]) -> None:
    """A kernel reads any layout, so a plain copy is needed only where the framework will see it."""
    escaping, replacements = escaping_nodes(graph), dict[Node, Node]()
    for node in graph.nodes:
        node.replace_operands(replacements)
        if isinstance(node.op, Copy) and node.type == node.op.x.type and node not in escaping and node not in constants:
            replacements[node] = node.op.x


def update_inputs_in_place(graph: Graph) -> None:
    """A write to part of an input, such as a decoder's cache, needs no copy of the rest.

    %new = update(%input, ...); write_back(%input, %new)  ->  update(%input, ..., in_place); %new = view of %input
    """
    write_backs = {node: op for node in graph.nodes if isinstance(op := node.op, External) and op.role == "write_back"}
    users, returned, escaping = graph.users(), graph.returned, escaping_nodes(graph, write_backs)
    builder = Builder(graph)
    for write_back, call in write_backs.items():
        old, new = call.args[:2]
        if not (isinstance(update := new.op, Update) and update.can_run_in_place and update.x is old):
            continue
        is_only_reader = users[old] == [new, write_back] and list(nodes_in(update.arguments)).count(old) == 1
        if is_only_reader and not (new in escaping or users[write_back] or returned & {old, write_back}):
            graph.nodes.remove(write_back)
            in_place = Node(new.name, update.replace(in_place=True), new.type, new.strides)
            graph.nodes.insert(graph.nodes.index(new), in_place)
            new.name, new.op, new.strides = builder.new_name("updated"), Reshape(old, old.shape), old.strides


def fuse_padding(graph: Graph, constants: Collection[Node]) -> None:
    """A convolution takes in the zeros that are put around its input."""
    for node in graph.nodes:
        if not (isinstance(op := node.op, Convolution) and isinstance(pad := op.x.op, Pad)) or op.x in constants:
            continue
        extra = ((ZERO, ZERO),) * (len(op.padding) - len(pad.padding)) + pad.padding
        only_adds = all(amount.constant is not None and amount.constant >= 0 for pair in extra for amount in pair)
        if (pad.mode, pad.value) == ("constant", 0) and len(extra) == len(op.padding) and only_adds:
            padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.padding, extra, strict=True))
            node.op = op.replace(x=pad.x, padding=padding)
