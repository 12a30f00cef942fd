"""Turns a fusion group into a call of a kernel in the tile language."""

from __future__ import annotations

from collections.abc import Callable

from tilec.graph.ir import Node
from tilec.graph.partition import tile_op
from tilec.graph.plan import KernelCall
from tilec.graph.writer import Writer


def write_kernel(nodes: list[Node], results: list[Node], is_inlined: Callable[[Node], bool]) -> KernelCall:
    """A kernel that computes the nodes, and any operand that `is_inlined`. Other operands become its parameters."""
    writer = Writer(nodes[0])

    def write(node: Node) -> None:
        for operand in node.operands:
            if not writer.has_defined(operand) and is_inlined(operand):
                write(operand)
        writer.node = node
        writer.define(tile_op(node).write(writer))

    for node in nodes:
        write(node)
    costly = [node for node in nodes if tile_op(node).fusion in ("product", "loop")]
    name = "_".join(dict.fromkeys(["fused", *(node.op.name for node in (*costly[:2], nodes[-1]))]))
    text, arguments, origins = writer.finish(name, results)
    return KernelCall(name, text, arguments, results, origins)
