"""Checks the rules of the graph IR."""

from __future__ import annotations

from tilec.graph.ir import Graph, Input, InvalidGraphError, Node, check, nodes_in
from tilec.graph.ops import Convolution, Matmul, Recurrent, Update
from tilec.graph.sizes import may_equal


def verify(graph: Graph) -> None:
    """Raises `InvalidGraphError`, which names the first node at fault. Dynamic sizes are checked at typical values."""
    defined: dict[str, Node] = {}
    for place, node in enumerate((*graph.inputs, *graph.nodes)):
        try:
            check(node.name not in defined, "another node has its name")
            check(isinstance(node.op, Input) == (place < len(graph.inputs)), "only the inputs have the op `input`")
            for operand in node.operands:
                check(defined.get(operand.name) is operand, f"{operand} is not defined before it")
                _verify_use(node, operand)
            verify_type(node)
        except InvalidGraphError as error:
            raise InvalidGraphError(f"{node} = {node.op.name}: {error}") from None
        defined[node.name] = node
    for node in nodes_in(graph.outputs):
        check(defined.get(node.name) is node, f"{node} is returned, but not defined")


def verify_type(node: Node) -> None:
    """Raises `InvalidGraphError` unless the node's type is the one that its op's shape rule gives."""
    check(node.type is None or len(node.strides) == node.rank, "it does not have a stride for each axis")
    if (inferred := node.op.infer()) is not None:
        agrees = (inferred.dtype, inferred.is_packed) == (node.dtype, node.is_packed)
        check(agrees and may_equal(inferred.shape, node.shape), f"its type is {node.type}, but its op gives {inferred}")


def _verify_use(node: Node, operand: Node) -> None:
    op = node.op
    weights: tuple[Node, ...] = (op.b,) if isinstance(op, Matmul) else (op.w,) if isinstance(op, Convolution) else ()
    weights = op.weights if isinstance(op, Recurrent) else weights
    check(not operand.is_packed or operand in weights, f"{operand} is packed, and not the weight of a product")
    check(not (isinstance(operand.op, Update) and operand.op.in_place), f"{operand} runs in place, and has no value")
