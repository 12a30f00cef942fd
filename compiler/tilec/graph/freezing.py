"""Finds what can be computed ahead of a graph's calls, and prepares the constant weights of its products."""

from __future__ import annotations

from collections.abc import Collection

from tilec.graph.builder import Builder
from tilec.graph.ir import Constant, Graph, Node, Op, leaves
from tilec.graph.ops import (
    BatchNorm,
    Convolution,
    FoldedBias,
    FoldedFilter,
    Matmul,
    Pack,
    Permute,
    Relayout,
    TileOp,
    View,
)
from tilec.graph.sizes import estimate, is_dynamic
from tilec.ir.dtypes import BF16, FP16, FP32
from tilec.ir.index import Index
from tilec.ir.memory import dense_strides
from tilec_runtime.targets import resolve_target

_FEWEST_OUTPUTS_TO_PACK = 8


def find_constants(graph: Graph, frozen: Collection[Node]) -> set[Node]:
    """The frozen inputs, and the nodes that only they and literals decide. An output must be new in each call."""
    returned = graph.with_viewed(graph.returned)
    found = {node for node in frozen if _is_static(node)}
    for node in graph.nodes:
        can_fold = isinstance(node.op, TileOp) and node not in returned and found.issuperset(node.operands)
        if isinstance(node.op, Constant) or (can_fold and _is_static(node)):
            found.add(node)
    # A kernel computes a source with no memory, so one is a constant only if another constant needs it.
    found = {node for node in found if not _is_source(node)}
    for node in reversed(graph.nodes):
        found.update(node.operands if node in found else ())
    return found


def _is_static(node: Node) -> bool:
    return not any(map(is_dynamic, leaves((node.op.arguments, node.shape, node.strides))))


def _is_source(node: Node) -> bool:
    """Or a view of one."""
    return _is_source(node.op.x) if isinstance(node.op, View) else getattr(node.op, "fusion", None) == "source"


def prepare_weights(graph: Graph, constants: set[Node]) -> None:
    """Folds batch norms into convolutions, and packs constant weights. The new nodes are added to `constants`."""
    builder = Builder(graph)

    def add(op: Op) -> Node:
        constants.add(node := builder(op))
        return node

    users, returned = graph.users(), graph.returned
    computed = [node for node in graph.nodes if node not in constants]
    for node in computed:
        if isinstance(norm := node.op, BatchNorm) and isinstance(conv := norm.x.op, Convolution):
            weights = filter(None, (conv.w, conv.bias, norm.gain, norm.bias, norm.mean, norm.variance))
            is_only_user = users[norm.x] == [node] and norm.x not in returned
            if is_only_user and constants.issuperset(weights) and node.dtype is FP32 and isinstance(norm.eps, float):
                scale = norm.gain, norm.variance, norm.eps
                w, bias = add(FoldedFilter(*scale, conv.w)), add(FoldedBias(*scale, conv.bias, norm.mean, norm.bias))
                node.op = conv.replace(w=w, bias=bias)

    packed: dict[Node, Node] = {}
    for node in computed:
        if isinstance(op := node.op, Convolution) and op.w in constants:
            window_axes = range(2, op.w.rank)
            if op.groups == 1 and _is_worth_packing(op.w, op.w.shape[0]):
                w = add(Pack(add(Permute(op.w, (0, *window_axes, 1)))))
            else:
                w = add(Relayout(op.w))
                w.strides = dense_strides(w.shape, [*window_axes, 1, 0])
            node.op = op.replace(w=w)
        elif isinstance(op, Matmul) and op.b in constants and op.b.rank == 2 and _is_worth_packing(op.b, op.b.shape[1]):
            packed[op.b] = packed.get(op.b) or add(Pack(add(Permute(op.b, (1, 0)))))
            node.op = op.replace(b=packed[op.b])
    graph.nodes.sort(key=lambda node: node not in constants)


def _is_worth_packing(w: Node, outputs: Index) -> bool:
    """A packed matrix is multiplied in fp32, which would pass over a CPU's own product of bf16."""
    has_own_product = w.dtype is BF16 and resolve_target(None).library_flags("matmul_bf16")
    is_large = estimate(outputs) >= _FEWEST_OUTPUTS_TO_PACK and 0 not in w.shape
    return w.dtype in (FP32, FP16, BF16) and is_large and not has_own_product
