"""Finds the products that another algorithm suits: Winograd's for 3x3 convolutions, and one for narrow groups."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.work import winograd_saving
from tilec.ir.dtypes import FP32
from tilec.ir.index import ONE, ZERO, Index, counter, index, maximum, minimum
from tilec.ir.loop_traversal import Rewriter, indices_mentioned, last_store, walk
from tilec.ir.loops import AnyNest, Apply, Block
from tilec.ir.nests import Axis, Role
from tilec.lower.products.calls import packed_once
from tilec.lower.products.operands import product_operands
from tilec.lower.products.winograd import convolution_in, filter_steps


def winograd_choice(nest: AnyNest) -> Index | None:
    """An index that is 1 for the sizes at which Winograd's algorithm is cheaper, else 0. None if it cannot be used."""
    assert nest.product is not None
    (left, right), (_, columns, _), matrix = product_operands(nest), nest.groups, nest.product.matrix
    is_plain = left.dtype is FP32 and len(columns) == 1 and all(axis.role for axis in nest.axes)
    if not is_plain or nest.product.cube or not (found := convolution_in(left)):
        return None
    channels = found.channels.extent
    if matrix:
        has_planes = matrix.routine == "floats" and matrix.packing.encoding.has_winograd_planes
        fits = filter_steps(nest) == (ONE, 3 * channels, channels) and 9 * channels == matrix.packing.columns
        if not (has_planes and fits):
            return None
    elif right.loaded is None or not is_in_bounds(right.loaded.buffer, right.loaded.position):
        return None
    if channels != found.channels.size:
        return None
    images = found.images.size if found.images else ONE
    saving = winograd_saving(images, found.down.size, found.across.size, channels, columns[0].size, frozen=bool(matrix))
    return minimum(1, maximum(ZERO, saving), channels)


def with_groups_side_by_side(nest: AnyNest, lanes: int) -> tuple[Block, AnyNest] | None:
    """If its batch counts groups that fit a vector: statements that pack the filters, and one product for all."""
    assert nest.product is not None
    (left, right), (_, columns, _) = product_operands(nest), nest.groups
    sliding, depth = {axis for each in left.sliding_windows for axis in (each.tap, each.window)}, left.column_axes
    batch, others = [axis for axis in nest.axes if not axis.role], [axis for axis in depth if axis not in sliding]
    if not sliding or others not in ([depth[0]], [depth[-1]]):
        return None
    if len(batch) != 1 or len(columns) != 1 or left.dtype is not FP32 or nest.product.cube:
        return None
    (group,), (output,), inputs, size = batch, columns, others[0], others[0].extent.constant or 0
    is_safe = right.loaded is not None and is_in_bounds(right.loaded.buffer, right.loaded.position)
    if not is_safe or output.extent != size or size.bit_count() != 1 or not 1 < size <= lanes:
        return None

    def all_channels(name: str, role: Role) -> Axis:
        axis = inputs if role == "depth" else output
        return replace(axis, variable=counter(name, group.stop * size), stop=group.stop * size, size=group.size * size)

    def is_merged(statements: Block, within: Axis) -> bool:
        traded = {within.variable: index(within.variable) + size, group.variable: index(group.variable) - 1}
        indices = [at for statement in walk(statements) for at in indices_mentioned(statement)]
        return all(at.substitute(traded) == at for at in indices)

    if not (is_merged(left.statements, inputs) and is_merged(right.statements, output)):
        return None
    outputs, channels = all_channels("output", "column"), all_channels("channel", "depth")
    values = {group.variable: index(outputs.variable) // size, output.variable: index(outputs.variable) % size}
    by_output, first_group = Rewriter(values), Rewriter({group.variable: ZERO})
    store = last_store(nest)
    assert isinstance(store.value, Apply)
    term = store.value.of((first_group.expression(left.element), by_output.expression(right.element)))
    body = (*first_group.block(left.prelude), *by_output.block(right.prelude))
    body += (replace(store, position=tuple(at.substitute(values) for at in store.position), value=term),)
    axes = tuple(outputs if axis is output else axis for axis in nest.axes if axis is not group)
    factors = replace(nest.product, algorithm="grouped", group_size=size, inputs_axis=depth.index(inputs))
    epilogue = nest.epilogue and by_output.block(nest.epilogue)
    packing, nest = packed_once(replace(nest, axes=axes, body=body, product=factors, epilogue=epilogue))
    body = Rewriter({inputs.variable: index(channels.variable)}).block(nest.body)
    return packing, replace(nest, axes=tuple(channels if axis is inputs else axis for axis in nest.axes), body=body)
