"""The order of each tensor's axes in memory. Images go channels-last, and other results follow their operands."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection
from typing import Any

import torch

from tilec.interop.torch.backend.graph import Graph, Node, Size, aten, dense_strides, with_values
from tilec.interop.torch.backend.table import TABLE
from tilec.interop.torch.backend.table.windows import padded_convolution

_AS_IN_EAGER = (aten._scaled_dot_product_flash_attention_for_cpu.default,)  # whose heads are merged next
_FOLLOWERS = (aten.cat.default, aten.constant_pad_nd.default, aten.max_pool2d_with_indices.default,
              aten.avg_pool2d.default, aten._adaptive_avg_pool2d.default)  # fmt: skip


class Layouts:
    """`copies` are the views that these layouts do not allow, which a kernel then has to compute."""

    def __init__(self, graph: Graph, own: Collection[Node], exposed: Collection[Node]) -> None:
        self.strides: dict[Node, tuple[Size, ...]] = {}
        self.copies: set[Node] = set()
        self._graph, self._examples = graph, dict[Node, Any]()
        for node in (node for node in (*graph.inputs, *graph.nodes) if node.dtype):
            if node.is_view and node in own and node not in exposed:
                with contextlib.suppress(RuntimeError):
                    self._examples[node] = self._viewed(node)
                    continue
                self.copies.add(node)
            is_free = node in own and node not in exposed and node.op not in _AS_IN_EAGER
            self.strides[node] = dense_strides(node.shape, self._order(node)) if is_free else node.strides
            if not node.is_packed:
                self._examples[node] = torch.empty_strided(
                    *graph.hinted((node.shape, self.strides[node])), device="meta"
                )

    def _viewed(self, node: Node) -> Any:
        args, kwargs = with_values(self._graph.hinted((node.args, node.kwargs)), self._examples.__getitem__)
        return node.op(*args, **kwargs)

    def _order(self, node: Node) -> list[int]:
        axes = list(range(node.rank))
        if node.op is padded_convolution:
            return [0, *axes[2:], 1]
        if node in self.copies or not (TABLE[node.op].kind == "elementwise" or node.op in _FOLLOWERS):
            return axes
        alike = [self._examples[x] for x in node.operands if x.rank == node.rank]
        model = max(alike, key=_elements_held, default=None)
        if model is None or _elements_held(model) < model.numel() or model.is_contiguous():
            return axes
        return sorted(axes, key=lambda axis: (model.shape[axis] > 1, -model.stride(axis)))


def _elements_held(example: Any) -> int:
    return math.prod(size for size, stride in zip(example.shape, example.stride(), strict=True) if stride)
