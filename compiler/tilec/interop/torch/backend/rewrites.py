"""Changes to a graph that keep its meaning, and let more of it fuse or be worked out ahead."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from tilec.formats.packing import pack
from tilec.interop.torch.backend.graph import (
    RESHAPES,
    Graph,
    Node,
    aten,
    constant,
    dense_strides,
    is_symbolic,
    leaves,
    with_values,
)
from tilec.interop.torch.backend.table.windows import padded_convolution
from tilec_runtime.targets import resolve_target

_FACTORS = {aten.mm.default: 0, aten.bmm.default: 0, aten.addmm.default: 1}  # where the left one stands
_SCATTERS = (aten.slice_scatter.default, aten.scatter.src, aten.scatter.value, aten.scatter_add.default)
_PACKED_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_FEWEST_OUTPUTS_TO_PACK = 8


def with_results_apart(graph: Graph, ops: Collection[Node]) -> None:
    """Each result of these ops becomes a node of its own, so one that is not used is never computed."""
    for node in graph.nodes:
        if node.op is operator.getitem and (whole := node.args[0]) in ops:
            node.op, node.args, node.kwargs, node.index = whole.op, whole.args, whole.kwargs, node.args[1]
    graph.nodes = [node for node in graph.nodes if node not in ops]


def with_results_in_written_inputs(graph: Graph) -> None:
    """A result that views a written input arrives as a view of its new value, which may lie at another offset.

    AOTAutograd takes that offset when it makes the view of the input again.
    """
    moved = {node.args[1]: node.args[0] for node in graph.nodes if node.op is aten.copy_.default and node.args[1].op}
    for node in list(graph.nodes):
        if (node.is_view or node.op is operator.getitem) and node.args[0] in moved and node not in moved:
            moved[node] = replace(node, name=f"{node.name}_of_input", args=(moved[node.args[0]], *node.args[1:]))
    graph.outputs = with_values(graph.outputs, lambda node: moved.get(node, node))
    wanted = graph.returned
    for node in (view for view in reversed(moved.values()) if view.op and view in wanted):
        wanted.add(node.args[0])
    graph.nodes += [view for view in moved.values() if view.op and view in wanted]


def without_dead_nodes(graph: Graph, kept: Collection[Node]) -> None:
    live = graph.returned | set(kept) | {node for node in graph.nodes if node.is_in_place}
    for node in reversed(graph.nodes):
        live.update(node.operands if node in live else ())
    graph.nodes = [node for node in graph.nodes if node in live]


def without_copies(graph: Graph, own: Collection[Node], exposed: Collection[Node]) -> None:
    """A kernel reads any layout, so a copy is needed only where PyTorch will see it."""
    originals: dict[Node, Node] = {}
    for node in graph.nodes:
        node.redirect(originals)
        if node.op is aten.clone.default and node in own and node not in exposed:
            originals[node] = node.args[0]


def without_repeats(graph: Graph, own: Collection[Node], exposed: Collection[Node]) -> None:
    """Such as the mask that each layer converts for itself."""
    firsts, originals = dict[Any, Node](), dict[Node, Node]()
    for node in graph.nodes:
        node.redirect(originals)
        if node in own and node not in exposed:
            key = node.op, node.index, node.dtype, repr((node.args, node.kwargs))
            originals[node] = firsts.setdefault(key, node)


def with_updates_in_place(graph: Graph, own: set[Node], escaping: Collection[Node]) -> None:
    """A write to part of an input, such as a decoder's cache, arrives as a changed copy that is then copied back."""
    users, returned = graph.users(), graph.returned
    for copy in [node for node in graph.nodes if node.op is aten.copy_.default and node not in returned]:
        old, new = copy.args[:2]
        if not (new in own and _writes_a_part(new) and new.args[0] is old and users[old] == [new, copy]):
            continue
        if new in escaping or old in returned or users[copy] or old in leaves(new.args[1:]):
            continue
        graph.nodes.remove(copy)
        own.add(update := replace(new, is_in_place=True))
        graph.nodes.insert(graph.nodes.index(new), update)
        new.op, new.args, new.kwargs = aten.alias.default, (old,), {}


def _writes_a_part(node: Node) -> bool:
    if node.op is aten.index_put.default:
        return [index.dtype for index in node.args[1] if index] in ([torch.int32], [torch.int64])
    return node.op in _SCATTERS and node.rank > 0 and getattr(node.args[1], "shape", ()) != node.shape


def with_batched_products(graph: Graph, own: Collection[Node]) -> None:
    """PyTorch merges the leading axes of a product's operands, and splits those of its result again."""
    users, returned = graph.users(), graph.returned
    for node in graph.nodes:
        if not (node.op in RESHAPES and node in own):
            continue
        product = node.args[0]
        if not (product in own and product.op in _FACTORS and users[product] == [node] and product not in returned):
            continue
        place, is_batched = _FACTORS[product.op], product.op is aten.bmm.default
        merged = product.args[place : place + 1 + is_batched]
        lead, kept = node.shape[: -1 - is_batched], product.shape[1:]
        wanted = [lead + factor.shape[1:] for factor in merged]
        sources = [factor.args[0] if factor.op in RESHAPES else factor for factor in merged]
        takes_any_rows = place == 0 or product.args[0].rank == 1
        is_dense = node.strides == dense_strides(node.shape) or 1 in node.shape
        if lead and lead + kept == node.shape and wanted == [x.shape for x in sources] and takes_any_rows and is_dense:
            args = (*product.args[:place], *sources, *product.args[place + len(sources) :])
            node.op, node.args, node.kwargs = product.op, args, product.kwargs


def with_padded_convolutions(graph: Graph, own: Collection[Node]) -> None:
    """A convolution takes in the zeros that are put around its input."""
    for node in graph.nodes:
        if node.op is aten.convolution.default and node in own:
            x, w, bias, stride, padding, dilation, _, _, groups = node.arguments
            pads = [size for size in reversed(list(padding) * ((w.rank - 2) // len(padding))) for _ in range(2)]
            if x.op is aten.constant_pad_nd.default and x in own and x.arguments[2] == 0:
                more = [*x.args[1], *[0] * (len(pads) - len(x.args[1]))]
                if len(more) == len(pads) and all(type(size) is int and size >= 0 for size in more):
                    x, pads = x.args[0], list(map(operator.add, pads, more))
            node.op, node.kwargs = padded_convolution, {}
            node.args = x, w, bias, w.shape[2:], stride, pads, dilation, groups


def constants_in(
    graph: Graph, frozen: Collection[Node], pure: Collection[Node], exposed: Collection[Node]
) -> set[Node]:
    """What the weights alone decide. A result must be new in each call."""
    found = set(frozen)
    for node in graph.nodes:
        is_fixed = not any(map(is_symbolic, leaves((node.args, node.kwargs, node.shape))))
        if node.op is constant or (is_fixed and node in pure and node not in exposed and found >= set(node.operands)):
            found.add(node)
    return found


class Freezing:
    """Prepares the constant operands of products. The nodes that it adds are constants too, which Python computes."""

    def __init__(self, graph: Graph, own: Collection[Node], constants: set[Node]) -> None:
        self._graph, self._own, self._constants = graph, own, constants
        self._added: list[Node] = []
        self._packed: dict[Node, Node] = {}

    def run(self) -> None:
        users, returned = self._graph.users(), self._graph.returned
        for node in self._graph.nodes:
            if node.op is aten._native_batch_norm_legit_no_training.default and node in self._own:
                x, *parameters = node.arguments
                is_alone = x.op is padded_convolution and users[x] == [node] and x not in returned
                if is_alone and self._are_constant([x.args[1:3], parameters]) and x.dtype is torch.float32:
                    self._fold_batch_norm(node, x, parameters)
        for node in (node for node in self._graph.nodes if node in self._own and node not in self._constants):
            if node.op is padded_convolution and self._are_constant(node.args[1]):
                node.args = node.args[0], self._filter(node.args[1], node.args[-1]), *node.args[2:]
            elif node.op in (aten.mm.default, aten.addmm.default) and self._are_constant(node.args[-1]):
                node.args = *node.args[:-1], self._matrix(node.args[-1])
        first = [node for node in self._graph.nodes if node in self._constants]
        self._graph.nodes = [*first, *self._added, *(node for node in self._graph.nodes if node not in self._constants)]

    def _are_constant(self, things: Any) -> bool:
        return all(thing in self._constants for thing in leaves(things) if isinstance(thing, Node))

    def _add(self, like: Node, op: Any, *args: Any, **changes: Any) -> Node:
        node = replace(
            like, name=f"{like.name}_{op.__name__.strip('_')}", op=op, args=args, kwargs={}, index=None, **changes
        )
        self._added.append(node)
        self._constants.add(node)
        return node

    def _fold_batch_norm(self, node: Node, convolution: Node, parameters: list[Any]) -> None:
        (x, w, bias, *geometry), (gain, shift, mean, variance, _, eps) = convolution.args, parameters
        scale = self._add(variance, _scale, gain, variance, eps)
        folded = self._add(w, _scaled, w, scale), self._add(mean, _shifted, bias, scale, mean, shift, dtype=w.dtype)
        node.op, node.args, node.kwargs, node.index = padded_convolution, (x, *folded, *geometry), {}, None

    def _matrix(self, w: Node) -> Node:
        if not _is_worth_packing(w, w.shape[1]):
            return w
        if w not in self._packed:
            self._packed[w] = self._add(w, _packed, w, shape=w.shape[::-1], is_packed=True)
        return self._packed[w]

    def _filter(self, w: Node, groups: int) -> Node:
        if groups == 1 and _is_worth_packing(w, w.shape[0]):
            return self._add(w, _packed_filter, w, shape=(w.shape[0], math.prod(w.shape[1:])), is_packed=True)
        return self._add(w, _outputs_last, w, strides=dense_strides(w.shape, [*range(2, w.rank), 1, 0]))


def _is_worth_packing(w: Node, outputs: int) -> bool:
    """A packed matrix is multiplied in fp32, which would pass over a CPU's own product of bf16."""
    has_own_product = w.dtype is torch.bfloat16 and resolve_target(None).library_flags("matmul_bf16")
    return w.dtype in _PACKED_DTYPES and outputs >= _FEWEST_OUTPUTS_TO_PACK and 0 not in w.shape and not has_own_product


def _scale(gain: Any, variance: Any, eps: float) -> Any:
    return (variance.double() + eps).rsqrt() * (1 if gain is None else gain)


def _scaled(w: Any, scale: Any) -> Any:
    return w * scale.to(w.dtype).reshape(-1, *[1] * (w.ndim - 1))


def _shifted(bias: Any, scale: Any, mean: Any, shift: Any) -> Any:
    return (((0 if bias is None else bias) - mean.double()) * scale + (0 if shift is None else shift)).float()


def _packed(w: Any) -> Any:
    return pack(w.T)


def _packed_filter(w: Any) -> Any:
    return pack(w.movedim(1, -1).flatten(1))


def _outputs_last(w: Any) -> Any:
    order = [*range(2, w.ndim), 1, 0]
    return w.permute(order).clone(memory_format=torch.contiguous_format).permute(*map(order.index, range(w.ndim)))
