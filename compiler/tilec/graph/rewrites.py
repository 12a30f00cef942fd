"""Rewrites that keep a graph's meaning, and let more of it fuse. Each changes the graph in place.

Those that take `constants` leave these nodes alone, since they are computed only once.
"""

from __future__ import annotations

from collections.abc import Collection

from tilec.graph.builder import Builder
from tilec.graph.ir import External, Graph, Node, TensorType, nodes_in
from tilec.graph.ops import Add, Convolution, Copy, Divide, Matmul, Multiply, Pad, Reshape, TileOp, Update, View
from tilec.graph.sizes import is_dynamic
from tilec.ir.dtypes import FP32
from tilec.ir.index import ZERO
from tilec.ir.memory import dense_strides


def escaping_nodes(graph: Graph, ignored: Collection[Node] = ()) -> set[Node]:
    """What the framework sees, or sees a view of: the outputs, and the operands of external calls but the `ignored`.

    Such a tensor keeps its declared strides, and is not in the arena.
    """
    calls = [node for node in graph.nodes if isinstance(node.op, External) and node not in ignored]
    return graph.with_viewed([*graph.returned, *(operand for call in calls for operand in call.operands)])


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


def batch_products(graph: Graph, constants: Collection[Node]) -> None:
    """Frameworks merge the leading axes of a product's operands and split those of its result, which hinders fusion.

    reshape(matmul(reshape(%a), %b))  ->  matmul(%a, %b)
    """
    users, returned = graph.users(), graph.returned
    for node in graph.nodes:
        if not isinstance(node.op, Reshape) or node in constants:
            continue
        product = node.op.x
        if not isinstance(op := product.op, Matmul) or product in constants or product in returned:
            continue
        if (
            users[product] != [node]
            or (op.a.rank, op.b.rank) not in ((2, 2), (3, 3))
            or (op.bias and op.bias.rank != 1)
        ):
            continue
        merged = {"a": op.a, "b": op.b} if product.rank == 3 else {"a": op.a}
        leading = node.shape[: -len(merged)]
        sources = {name: x.op.x if isinstance(x.op, Reshape) else x for name, x in merged.items()}
        fits = all(
            x.shape[0] == product.shape[0] and sources[name].shape == leading + x.shape[1:]
            for name, x in merged.items()
        )
        is_dense = node.strides == dense_strides(node.shape) or 1 in node.shape
        if leading and leading + product.shape[1:] == node.shape and fits and is_dense:
            node.op = op.replace(**sources)
            node.name, product.name = product.name, node.name  # An error in the product names it as its importer did.
            node.layer = product.layer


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


def absorb_into_products(graph: Graph, constants: Collection[Node]) -> None:
    """A product takes in a constant bias after it, and a number that scales an operand, which would cost a kernel.

    add(matmul(%a, %b), %bias)  ->  matmul(%a, %b, %bias)
    matmul(multiply(%a, 0.5), %b)  ->  matmul(%a, %b, alpha=0.5)
    """
    users, returned = graph.users(), graph.returned

    def is_private(node: Node) -> bool:
        return len(users[node]) == 1 and node not in returned and node not in constants and node.dtype is FP32

    for node in graph.nodes:
        if isinstance(op := node.op, Add) and op.alpha == 1 and not op.subtracts and node not in constants:
            for x, bias in ((op.a, op.b), (op.b, op.a)):
                if (
                    isinstance(x, Node)
                    and isinstance(x.op, Matmul)
                    and is_private(x)
                    and not x.op.bias
                    and x.type == node.type
                ):
                    if isinstance(bias, Node) and bias in constants and bias.type == TensorType(FP32, x.shape[-1:]):
                        node.op, node.layer = x.op.replace(bias=bias, beta=1), x.layer
        elif isinstance(op, Matmul) and op.a is not op.b and node not in constants:
            for operand in (op.a, op.b):
                user = node
                while isinstance(operand.op, View) and is_private(operand):
                    user, operand = operand, operand.op.x
                if is_private(operand) and (scaled := _scaled(operand)) and not is_dynamic(op.alpha):
                    user.replace_operands({operand: scaled[0]})
                    users[scaled[0]] = [*(each for each in users[scaled[0]] if each is not operand), user]
                    node.op = node.op.replace(alpha=node.op.arguments["alpha"] * scaled[1])


def _scaled(node: Node) -> tuple[Node, float] | None:
    """The tensor and the factor, if it is one times a number so near 1 that moving that risks no overflow."""
    if not isinstance(op := node.op, Multiply | Divide) or getattr(op, "rounding", None):
        return None
    x, number = (op.b, op.a) if isinstance(op, Multiply) and isinstance(op.b, Node) else (op.a, op.b)
    if isinstance(x, Node) and x.type == node.type and isinstance(number, int | float) and 2**-8 <= abs(number) <= 2**8:
        return x, number if isinstance(op, Multiply) else 1 / number
    return None
