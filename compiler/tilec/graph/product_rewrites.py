"""Rewrites that let a matrix product take in what stands around it. They follow the rules of `rewrites`."""

from __future__ import annotations

from collections.abc import Collection

from tilec.graph.ir import Graph, Node, TensorType
from tilec.graph.ops import Add, AlongAxis, Divide, Matmul, Multiply, Predicate, Reshape, SoftmaxProduct, View, Where
from tilec.graph.sizes import is_dynamic
from tilec.ir.dtypes import FP32
from tilec.ir.memory import dense_strides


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


def absorb_into_products(graph: Graph, constants: Collection[Node]) -> None:
    """A product takes in a constant bias after it, and a number that scales an operand, which would cost a kernel.

    add(matmul(%a, %b), %bias)  ->  matmul(%a, %b, %bias)
    matmul(multiply(%a, 0.5), %b)  ->  matmul(%a, %b, alpha=0.5)
    """
    users, returned = graph.users(), graph.returned

    def is_private(node: Node) -> bool:
        return len(users[node]) == 1 and node not in returned and node not in constants and node.dtype is FP32

    def takes_bias(x: object, bias: object) -> bool:
        if not (isinstance(x, Node) and isinstance(x.op, Matmul) and isinstance(bias, Node) and bias in constants):
            return False
        return is_private(x) and not x.op.bias and bias.type == TensorType(FP32, x.shape[-1:])

    for node in graph.nodes:
        if isinstance(op := node.op, Add) and op.alpha == 1 and not op.subtracts and op.dtype is FP32:
            for x, bias in ((op.a, op.b), (op.b, op.a)):
                if takes_bias(x, bias) and isinstance(x, Node):
                    node.op, node.layer = x.op.replace(bias=bias, beta=1), x.layer
        elif isinstance(op, Matmul) and op.a is not op.b and node not in constants:
            for operand in (factor for factor in (op.a, op.b) if factor is not op.bias):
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


def absorb_softmaxes(graph: Graph, constants: Collection[Node]) -> None:
    """matmul(softmax(%scores), %values)  ->  softmax_product(%scores, %values)

    Exporters may put `where(isnan(%weights), 0, %weights)` between the two, for queries that see no key.
    """
    users, returned = graph.users(), graph.returned
    for node in graph.nodes:
        if not isinstance(op := node.op, Matmul) or op.bias or op.alpha != 1 or op.b in constants or op.a is op.b:
            continue
        weights, between = op.a, set[Node]()
        match op.a.op:
            case Where(condition=Node(op=Predicate(function="isnan", args=(tested,))) as test, a=0, b=kept) if (
                tested is kept
            ):
                weights, between = tested, {op.a, test}
        if isinstance(softmax := weights.op, AlongAxis) and (softmax.function, softmax.axis) == (
            "softmax",
            weights.rank - 1,
        ):
            inside = {weights, *between}
            is_private = all(each not in returned and {node, *inside}.issuperset(users[each]) for each in inside)
            if is_private and weights not in constants and softmax.x.dtype is node.dtype is FP32:
                node.op = SoftmaxProduct(softmax.x, op.b, bool(between))
