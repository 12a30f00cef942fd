"""Layout assignment: the strides of each tensor. Images go channels-last, and other results follow their operands."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from tilec.graph.ir import Graph, Node
from tilec.graph.ops import Permute, Reshape, TileOp, View
from tilec.graph.plan import StridedView
from tilec.graph.sizes import estimate
from tilec.ir.index import ZERO, Shape
from tilec.ir.memory import dense_strides


def assign_layouts(graph: Graph, pinned: Collection[Node]) -> dict[Node, StridedView]:
    """The layout of each tensor that is not packed. The `pinned` ones keep their declared strides.

    A view that the strides of its operand do not allow is its own base, so a kernel has to compute it.
    """
    layouts: dict[Node, StridedView] = {}
    users = graph.users()
    for node in (node for node in (*graph.inputs, *graph.nodes) if node.type and not node.is_packed):
        op = node.op
        if isinstance(op, View):
            base, offset, of_operand = layouts[op.x]
            if (strides := node.strides if node in pinned else op.strides(of_operand)) is not None:
                layouts[node] = StridedView(base, offset + op.offset(of_operand), strides)
                continue
        if isinstance(op, TileOp) and op.layout != "declared" and node not in pinned:
            order = _order_for_merging(node, op, users) or _axis_order(node, op, layouts)
            layouts[node] = StridedView(node, ZERO, dense_strides(node.shape, order))
        else:
            layouts[node] = StridedView(node, ZERO, node.strides)
    return layouts


def _order_for_merging(node: Node, op: TileOp, users: Mapping[Node, list[Node]]) -> list[int] | None:
    """A result that is permuted and then reshaped, as attention's heads are, lies so that this takes no copy."""
    if op.layout == "channels_last" or len(users[node]) != 1 or not isinstance(permute := users[node][0].op, Permute):
        return None
    is_reshaped = any(isinstance(user.op, Reshape) and user.rank < node.rank for user in users[users[node][0]])
    return list(permute.axes) if is_reshaped and permute.axes[-1] == node.rank - 1 else None


def _axis_order(node: Node, op: TileOp, layouts: Mapping[Node, StridedView]) -> list[int]:
    """From the outermost."""
    axes = list(range(node.rank))
    if op.layout == "channels_last":
        return [0, *axes[2:], 1]
    alike = [x for x in node.operands if op.layout == "like_operand" and x.rank == node.rank]
    if not alike:
        return axes
    largest = max(alike, key=lambda x: _distinct_elements(x.shape, layouts[x].strides))
    sizes, strides = ([estimate(each) for each in shape] for shape in (largest.shape, layouts[largest].strides))
    long_axes = [axis for axis in axes if sizes[axis] > 1]
    row_major = dense_strides(largest.shape)
    if 0 in sizes or any(strides[axis] == 0 for axis in long_axes):
        return axes
    if all(strides[axis] == estimate(row_major[axis]) for axis in long_axes):
        return axes
    return sorted(axes, key=lambda axis: (axis in long_axes, -strides[axis]))


def _distinct_elements(shape: Shape, strides: Shape) -> int:
    return math.prod(estimate(size) for size, stride in zip(shape, strides, strict=True) if stride != 0)
