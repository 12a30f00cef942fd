"""Decides whether a matrix product calls the runtime's routine, and in what blocks. Threads never affect that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.dependence import accesses, buffers_changed
from tilec.analysis.estimates import typical
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import INT8
from tilec.ir.index import ONE, Index, Symbol, at_most, ceildiv, constant_bound, index, maximum, minimum
from tilec.ir.loop_traversal import buffers_declared, indices_used, symbols_defined
from tilec.ir.loops import AnyNest, Statement
from tilec.ir.nests import Group, extent_of, size_of
from tilec.lower.products.operands import product_operands
from tilec.schedule.products.algorithms import with_groups_side_by_side
from tilec.schedule.products.operand_order import interleaved_batch
from tilec_runtime.routines import PANEL

_TALLEST_BLOCK = 512
_SHORTEST_BLOCK = 96
_WIDEST_BLOCK = 4 * PANEL
_FEW_ROWS, _MANY_ROWS = 4, 32 * _TALLEST_BLOCK
_TASKS_WANTED = 8
_MANY_REGISTERS = 32
_SMALL, _THIN = 32, 16
_SHORT = 128
_SPLIT_K_DEPTH, _STREAMED_DEPTH = 1024, 256
_TALLEST_FOR_PACKED, _SHORTEST_FOR_PACKED = 264, 24
_TALLEST_INTERLEAVED = 240
_WINOGRAD_TILES, _FEWEST_WINOGRAD_TILES = 48, 12
_ALGORITHMS = {
    "direct": "the runtime's routine",
    "winograd": "Winograd's algorithm, where that is safe",
    "grouped": "the runtime's routine, with its groups side by side in the lanes",
}


def suits_the_routine(nest: AnyNest, context: Context) -> bool:
    """Whether to call the GEMM routine. A small product is cheaper as loops, which can be vectorised on any axis."""
    assert nest.product is not None
    if nest.product.matrix:
        return True
    if nest.product.operand_dtype.kind == "int" and nest.product.operand_dtype is not INT8:
        return False
    rows, columns, depth = map(size_of, nest.groups)
    is_small = all(at_most(size, _SMALL) for size in (rows, columns, depth))
    is_thin = at_most(depth, _THIN) and (at_most(rows, _FEW_ROWS) or at_most(columns, _THIN))
    is_thin |= (
        nest.has_groups and at_most(columns, _FEW_ROWS) and not with_groups_side_by_side(nest, context.target.lanes)
    )
    is_worthwhile = context.target.lanes == 1 or not (is_small or is_thin)
    return nest.product.cube is not None or context.decide(nest.span, "routine", is_worthwhile)


def _is_shallow(nest: AnyNest) -> bool:
    """Whether its result costs more to keep than its right operand does to pack again for each band of rows."""
    assert nest.product is not None
    rows, _, depth = map(size_of, nest.groups)
    return at_most(depth, _SHORT) and not at_most(rows, _SHORT) and nest.product.cube is None


class Sizes:
    """Names the sizes of blocks. Those that size memory must be known at launch, and are `derived` there."""

    def __init__(self) -> None:
        self.lets: list[Statement] = []
        self.derived: list[tuple[Symbol, Index]] = []

    def at_launch(self, name: str, value: Index, least: int = 1, most: int | None = None) -> Index:
        """A constant or a symbol for the value, clamped to that range."""
        value = maximum(least, value if most is None else minimum(value, most))
        if value.constant is not None:
            return value
        self.derived.append((symbol := Symbol(name, least, most, at_launch=True, typical=typical(value)), value))
        return index(symbol)

    def named(self, name: str, size: Index, largest: int | None, nest: AnyNest) -> Index:
        size = maximum(1, size if largest is None else minimum(size, largest))
        if size.constant is not None or nest.has_groups:
            return self.at_launch(name, size, 1, largest)
        self.lets.append(loops.Let(symbol := Symbol(name, 1, largest), loops.IndexValue(size), nest.span))
        return index(symbol)


def in_blocks(nest: AnyNest, sizes: Sizes, context: Context, *, in_loop: bool) -> list[Statement]:
    """The statements that name the sizes of its blocks, and then the nest."""
    assert nest.product is not None
    (rows, columns, depth), batch = nest.groups, [axis for axis in nest.axes if not axis.role]
    (tall, wide, deep), split_k = map(size_of, nest.groups), None
    interleaved = interleaved_batch(nest)
    if cube := nest.product.cube:
        height, width = index(cube[0]), ceildiv(cube[2], PANEL) * PANEL
    elif nest.product.algorithm == "winograd":
        height, width = _block_sizes_for_winograd(nest, sizes)
    elif nest.product.algorithm == "grouped":
        height, width = sizes.named("block_rows", maximum(48, tall // _TASKS_WANTED), _TALLEST_INTERLEAVED, nest), wide
    elif interleaved:
        height, width = index(_TALLEST_INTERLEAVED), wide
    elif nest.product.matrix or (nest.product.packed and not in_loop):
        height, width = _block_sizes_for_packed(nest, sizes, context)
    elif in_loop and at_most(tall, _TALLEST_BLOCK) and at_most(wide, 2 * _WIDEST_BLOCK):
        height, width = tall, wide
    elif at_most(tall, _SHORT) and at_most(wide, _SHORT) and not at_most(deep, _SHORT):
        height, width = tall, wide
        split_k = None if batch or nest.product.packed or nest.has_groups else index(_SPLIT_K_DEPTH)
    elif _streams_by_rows(nest) and not (in_loop or batch):
        height, width, split_k = tall, wide, index(_STREAMED_DEPTH)
    else:
        height, width = _block_sizes(nest, sizes, context)
        is_computed = not (nest.has_groups or nest.product.packed or all(o.loaded for o in product_operands(nest)))
        if is_computed and not at_most(deep, _SPLIT_K_DEPTH):  # What is computed should stay in the cache.
            split_k = index(_SPLIT_K_DEPTH)
    cut_rows = _cut_into_tiles if nest.product.algorithm == "winograd" else _cut
    cut = [*cut_rows(rows, height, sizes, nest), *_cut(columns, width, sizes, nest)]
    in_pieces = "in blocks of rows and columns" if any(axis.block_size for axis in cut) else "whole"
    how = "cut along its depth" if split_k else in_pieces
    context.note(nest.span, "tiled", f"the product is multiplied by {_ALGORITHMS[nest.product.algorithm]}, {how}")
    split_depth = (replace(axis, block_size=split_k) for axis in depth)
    outer, inner = [axis for axis in batch if axis not in interleaved], [axis for axis in batch if axis in interleaved]
    axes = (*outer, *sorted(cut, key=lambda axis: bool(axis.role)), *inner, *split_depth)
    lets, sizes.lets = sizes.lets, []
    return [*lets, replace(nest, axes=axes, product=replace(nest.product, in_bands=_is_shallow(nest)))]


def _streams_by_rows(nest: AnyNest) -> bool:
    """Whether a row or two meet a deep matrix that is stored by rows. Threads read it best by dividing its depth."""
    assert nest.product is not None
    (rows, _, depth), (_, right) = map(size_of, nest.groups), product_operands(nest)
    is_by_rows = right.in_memory is not None and not (right.is_transposed or nest.has_groups or nest.product.packed)
    return is_by_rows and at_most(rows, 2) and not at_most(depth, _SPLIT_K_DEPTH)


def _cut(group: Group, points: Index, sizes: Sizes, nest: AnyNest) -> Group:
    """Blocks a group into boxes of at most so many points. An axis gives several only if later ones are whole."""
    *outer, axis = group
    if points == size_of(group) or (not outer and at_most(axis.extent, points)):
        return tuple(replace(axis, block_size=None) for axis in group)
    if len(group) == 1 and sum(other.role == axis.role for other in nest.axes) == 1:
        return (replace(axis, block_size=points),)
    block_size = None
    if not at_most(axis.size, points):
        blocks = sizes.named("blocks", ceildiv(axis.size, points), None, nest)
        name = f"block_{axis.variable.name}s"
        block_size = sizes.named(name, ceildiv(axis.size, blocks), constant_bound(points), nest)
    if not outer:
        return (replace(axis, block_size=block_size),)
    left_over = sizes.named("block_points", points // maximum(1, axis.size), constant_bound(points), nest)
    singly = tuple(replace(other, role=None) for other in outer)
    blocked = singly if left_over == ONE else _cut(tuple(outer), left_over, sizes, nest)
    return (*blocked, replace(axis, block_size=block_size))


def _block_sizes(nest: AnyNest, sizes: Sizes, context: Context) -> tuple[Index, Index]:
    assert nest.product is not None
    (rows, columns, _), (_, right) = map(size_of if nest.has_groups else extent_of, nest.groups), product_operands(nest)
    panels = sizes.named("panels", ceildiv(columns, PANEL), None, nest)
    tallest = context.size(nest.span, "rows of a block", _SHORTEST_BLOCK if _is_shallow(nest) else _TALLEST_BLOCK)
    batch = maximum(1, size_of(tuple(axis for axis in nest.axes if not axis.role and nest.has_groups)))
    for_tasks = minimum((rows + _SHORTEST_BLOCK // 2) // _SHORTEST_BLOCK, index(_TASKS_WANTED) // (batch * panels))
    row_blocks = sizes.named("row_blocks", maximum(ceildiv(rows, tallest), for_tasks), None, nest)
    even = ceildiv(rows, row_blocks)
    height = index(tallest) if _is_shallow(nest) else sizes.named("block_rows", even, tallest, nest)
    # Narrow blocks take less cache, but each packs the left operand again, which is costly with few registers.
    packs_cheaply = nest.product.operand_dtype.kind == "float" and context.target.registers >= _MANY_REGISTERS
    widest, tasks = _WIDEST_BLOCK, _TASKS_WANTED * (2 if packs_cheaply else 1)
    if not nest.product.packed and right.in_memory is None:
        widest = PANEL  # what is computed for a block should stay in the cache
    elif at_most(size_of(nest.groups[0]), _FEW_ROWS) and not right.is_transposed:
        widest, tasks = 16 * PANEL, _TASKS_WANTED // 2  # long pieces of each row stream best
    most, tasks = context.size(nest.span, "panels of a block", widest // PANEL), context.size(nest.span, "tasks", tasks)
    return height, sizes.named("block_panels", batch * panels * row_blocks // tasks, most, nest) * PANEL


def _block_sizes_for_packed(nest: AnyNest, sizes: Sizes, context: Context) -> tuple[Index, Index]:
    """The block sizes for a packed matrix. Little is copied for a block, so blocks can be narrow, and tasks many.

    With few rows only the columns are divided, as each task then reads its own weights.
    """
    (rows, columns, _), (left, _) = map(size_of if nest.has_groups else extent_of, nest.groups), product_operands(nest)
    panels = sizes.named("panels", ceildiv(columns, PANEL), None, nest)
    # Blocks of rows come in pairs where they can, so that a thread's rows stay its own from one layer to the next.
    for_tasks = minimum(rows // (2 * _SHORTEST_FOR_PACKED), ceildiv(_TASKS_WANTED // 2, panels)) * 2
    for_tasks = minimum(for_tasks, maximum(rows // (2 * _SHORTEST_FOR_PACKED), 2 * (_TASKS_WANTED - panels)))
    tallest = context.size(nest.span, "rows of a block", _TALLEST_FOR_PACKED)
    row_blocks = sizes.named("row_blocks", maximum(ceildiv(rows, tallest), for_tasks), None, nest)
    tasks = context.size(nest.span, "tasks", 2 * _TASKS_WANTED if left.loaded else _TASKS_WANTED)
    width = sizes.named("block_panels", panels * row_blocks // tasks, _WIDEST_BLOCK // PANEL, nest) * PANEL
    return sizes.named("block_rows", ceildiv(rows, row_blocks), tallest, nest), width


def _block_sizes_for_winograd(nest: AnyNest, sizes: Sizes) -> tuple[Index, Index]:
    """In tiles of 4x4 pixels, and columns. Each block of rows reads the filters, and each of columns the image."""
    (*images, down, across), (columns,), _ = nest.groups
    tiles = sizes.named("tiles", size_of(tuple(images)) * ceildiv(down.size, 4) * ceildiv(across.size, 4), None, nest)
    # Where the filters are small, they cost less to read again than the image does to transform again.
    fewest = minimum(_WINOGRAD_TILES, maximum(_FEWEST_WINOGRAD_TILES, columns.size // 8))
    height = sizes.named("block_tiles", maximum(fewest, tiles // _TASKS_WANTED), _WINOGRAD_TILES, nest)
    parts = sizes.named("column_blocks", ceildiv(_TASKS_WANTED // 2, ceildiv(tiles, height)), None, nest)
    return height, sizes.named("block_panels", ceildiv(columns.size, parts * PANEL), None, nest) * PANEL


def _cut_into_tiles(group: Group, tiles: Index, sizes: Sizes, nest: AnyNest) -> Group:
    """Blocks the pixels of images into whole rows of Winograd's tiles, about so many tiles to a block."""
    *images, down, across = group
    bands = sizes.named("bands", ceildiv(down.size, 4), None, nest)
    wanted = sizes.named("wanted_bands", tiles // maximum(1, ceildiv(across.size, 4)), _WINOGRAD_TILES, nest)
    blocks = sizes.named("blocks", ceildiv(bands, wanted), None, nest)
    height = None if blocks == ONE else sizes.named("block_bands", ceildiv(bands, blocks), _WINOGRAD_TILES, nest) * 4
    together = sizes.named("block_images", wanted // bands, _WINOGRAD_TILES, nest)
    outer = (replace(axis, block_size=None if at_most(axis.size, together) else together) for axis in images)
    return (*outer, replace(down, block_size=height), replace(across, block_size=None))


def packs_for_all_blocks(nest: AnyNest, context: Context) -> bool:
    """Whether its right operand would be packed so often that a packed copy of it all is worth a trip to memory."""
    rows, columns, _ = nest.groups
    if not nest.has_groups or len(columns) > 1 or not all(axis.role for axis in nest.axes):
        return False
    _, right = product_operands(nest)
    is_safe = right.loaded is not None and is_in_bounds(right.loaded.buffer, right.loaded.position)
    is_reused = _is_shallow(nest) or typical(size_of(rows)) >= _MANY_ROWS
    return is_safe and context.decide(nest.span, "pack once", is_reused)


def loop_that_reuses(nest: AnyNest, around: Sequence[loops.For | loops.Forever]) -> Statement | None:
    """The outermost loop that multiplies by the same right operand each time, if that can be read before it starts."""
    if not around or at_most(size_of(nest.groups[0]), _FEW_ROWS):
        return None
    _, right = product_operands(nest)
    statements, axes = right.statements, right.row_axes + right.column_axes
    if not all(isinstance(statement, loops.Alloc | loops.Store) for statement in right.prelude):
        return None
    own = buffers_declared(statements)
    reads = [access for statement in statements for access in accesses(statement) if access.buffer not in own]
    indices = [*(axis.stop for axis in axes), *(at for statement in statements for at in indices_used(statement))]
    symbols = {symbol for at in indices for symbol in at.symbols} - {axis.variable for axis in axes}
    for loop in around:
        changing = buffers_declared([loop]) | buffers_changed(loop)
        if symbols.isdisjoint(symbols_defined([loop])) and changing.isdisjoint(access.buffer for access in reads):
            return loop if all(is_in_bounds(access.buffer, access.first) for access in reads) else None
    return None
