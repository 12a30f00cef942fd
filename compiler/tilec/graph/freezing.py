"""Finds what can be computed ahead of a graph's calls, and prepares the constant weights of its products."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable

from tilec.analysis.work import winograd_saving
from tilec.graph.builder import Builder
from tilec.graph.ir import Constant, Graph, Node, Op, leaves
from tilec.graph.ops import (
    BatchNorm,
    Convolution,
    FoldedBias,
    FoldedFilter,
    Join,
    Matmul,
    Pack,
    Permute,
    Recurrent,
    Relayout,
    Slice,
    TileOp,
    View,
)
from tilec.graph.rewrites import escaping_nodes
from tilec.graph.sizes import estimate, is_dynamic
from tilec.ir.dtypes import BF16, FP16, FP32
from tilec.ir.index import ONE, ZERO, Index, index, product
from tilec.ir.memory import dense_strides
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import resolve_target

_FEWEST_OUTPUTS_TO_PACK = 8
_SHORTEST_ROW_TO_ROUND = 64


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


def checked_bits(bits: object) -> int | None:
    if bits is not None and not (type(bits) is int and bits in (4, 8)):
        raise ArgumentError(f"bits must be 8, 4 or None, not {bits!r}")
    return bits


def prepare_weights(graph: Graph, constants: set[Node], bits: int = 0) -> None:
    """Folds batch norms, joins projections and packs constant weights. The new nodes are added to `constants`."""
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

    computed = _with_projections_joined(graph, computed, constants, add)
    packed: dict[Node, Node] = {}
    for node in computed:
        if isinstance(op := node.op, Convolution) and op.w in constants:
            window_axes = range(2, op.w.rank)
            if op.groups == 1 and _is_worth_packing(op.w, op.w.shape[0]):
                filters, rounded = add(Permute(op.w, (0, *window_axes, 1))), _bits_for(op.w, op.w.shape[0], bits)
                w = add(Pack(filters, not rounded and _suits_winograd(op, node), rounded))
            else:
                w = add(Relayout(op.w))
                w.strides = dense_strides(w.shape, [*window_axes, 1, 0])
            node.op = op.replace(w=w)
        elif isinstance(op, Matmul) and op.b in constants and op.b.rank == 2 and _is_worth_packing(op.b, op.b.shape[1]):
            packed[op.b] = packed.get(op.b) or add(
                Pack(add(Permute(op.b, (1, 0))), bits=_bits_for(op.b, op.b.shape[1], bits))
            )
            node.op = op.replace(b=packed[op.b])
        elif isinstance(op, Recurrent) and all(w in constants and _is_worth_packing(w, w.shape[0]) for w in op.weights):
            node.op = op.replace(weights=tuple(add(Pack(w, bits=_bits_for(w, w.shape[0], bits))) for w in op.weights))
    graph.nodes.sort(key=lambda node: node not in constants)


def _with_projections_joined(
    graph: Graph, computed: list[Node], constants: set[Node], add: Callable[[Op], Node]
) -> list[Node]:
    """Products of one tensor, such as attention's queries, keys and values, become slices of a single one.

    Only those that are next reshaped do, since they have no epilogue to lose. Returns the nodes that are then computed.
    """
    users, escaping, siblings = graph.users(), escaping_nodes(graph), defaultdict[Hashable, list[Node]](list)
    for node in computed:
        if isinstance(op := node.op, Matmul) and op.b.rank == 2 and constants.issuperset(node.operands[1:]):
            is_plain = (
                op.alpha == op.beta == 1
                and not op.widens
                and (not op.bias or op.bias.shape == op.b.shape[1:])
                and op.a is not op.b
            )
            if is_plain and node not in escaping and all(isinstance(user.op, View) for user in users[node]):
                siblings[op.a, bool(op.bias)].append(node)
    builder, joined = Builder(graph), []
    for nodes in (nodes for nodes in siblings.values() if len(nodes) > 1):
        ops = [node.op for node in nodes if isinstance(node.op, Matmul)]
        bias = add(Join(tuple(op.bias for op in ops if op.bias))) if ops[0].bias else None
        builder.layer = " and ".join(node.label for node in nodes)
        whole, start = builder(Matmul(ops[0].a, add(Join(tuple(op.b for op in ops))), bias)), ZERO
        graph.nodes.insert(graph.nodes.index(nodes[0]), graph.nodes.pop())
        for node in nodes:
            node.op, start = Slice(whole, whole.rank - 1, start, node.shape[-1]), start + node.shape[-1]
        joined.append(whole)
    return computed + joined


def _suits_winograd(op: Convolution, result: Node) -> bool:
    if op.window != (index(3),) * 2 or {*op.stride, *op.dilation} != {ONE} or result.dtype is not FP32:
        return False
    images, outputs, height, width = (index(estimate(size)) for size in result.shape)
    return estimate(winograd_saving(images, height, width, op.w.shape[1], outputs, frozen=True)) > 0


def _bits_for(w: Node, outputs: Index, bits: int) -> int:
    """Short rows, such as those of an image's first layer, would save little and lose the most."""
    return bits if w.dtype is FP32 and estimate(product(w.shape)) >= _SHORTEST_ROW_TO_ROUND * estimate(outputs) else 0


def _is_worth_packing(w: Node, outputs: Index) -> bool:
    """A packed matrix is multiplied in fp32, which would pass over a CPU's own product of bf16."""
    has_own_product = w.dtype is BF16 and resolve_target(None).library_flags("matmul_bf16")
    is_large = estimate(outputs) >= _FEWEST_OUTPUTS_TO_PACK and 0 not in w.shape
    return w.dtype in (FP32, FP16, BF16) and is_large and not has_own_product
