"""Lowers a block of a matrix product to calls of the runtime's routines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.locality import in_memory_order
from tilec.analysis.work import cost_of
from tilec.ir import loops
from tilec.ir.dtypes import BF16, FP32, INT8, DType
from tilec.ir.index import ONE, ZERO, Index, at_most, ceildiv, counter, index, minimum, product
from tilec.ir.loop_traversal import Rewriter, last_store, map_blocks
from tilec.ir.loops import AnyNest, Apply, Block, For, Load, Region, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Nest, extent_of, size_of
from tilec.ir.packing import STRIP
from tilec.lower.axes import in_given_order, restricted
from tilec.lower.products import grouped, packed, winograd
from tilec.lower.products.epilogues import Closure, outlined
from tilec.lower.products.offset_tables import tables_for
from tilec.lower.products.operands import Operand, block_for, matrix_of, moves_forwards, product_operands
from tilec_runtime.routines import MATMUL_SCRATCH_BYTES, PANEL, STRIP_EXTRA_DEPTH
from tilec_runtime.targets import Target

_PRODUCTS_PER_CHEAP_OP = 2
_LeftOperand = tuple[Region, Region | None, Region | None]
"""The matrix, and for an indirect one its tables of offsets."""


def packed_once(nest: AnyNest, is_needed: Index = ONE) -> tuple[Block, AnyNest]:
    """Statements that pack all of the right operand, and the product that reads it packed.

    `is_needed` is 0 in the calls that take another algorithm, and so need no memory for this.
    """
    (left, right), store, span = product_operands(nest), last_store(nest), nest.span
    assert nest.product is not None
    depth, (columns,), algorithm = extent_of(right.row_axes), right.column_axes, nest.product.algorithm
    strip_rows = winograd.strip_rows(nest) if algorithm == "winograd" else size_of(right.row_axes) + STRIP_EXTRA_DEPTH
    shape = ceildiv(columns.size, STRIP) * is_needed, strip_rows * STRIP * max(2, right.dtype.compute.size)
    strips, width = Buffer("packed", INT8, shape), PANEL if algorithm == "direct" else STRIP
    panel = counter("panel", ceildiv(columns.stop, width))
    first = index(panel) * width
    _, part = product_operands(restricted(nest, columns, first, minimum(first + width, columns.stop)))
    statements, source = part.region()
    count, kind = extent_of(part.column_axes), _routines_for(right.dtype, source)
    written = Region(strips, (first // STRIP, ZERO), (index(width // STRIP), shape[1]), "write")
    arguments = depth, count, source, replace(written, steps=((ONE, ZERO),), packed_depth=depth)
    statements += (loops.Call(f"tc_pack_{kind}", arguments, f"matmul_{kind}", depth * count * 2, span),)
    if algorithm != "direct":
        statements += ((winograd if algorithm == "winograd" else grouped).filters_call(nest, count, written),)
    packing = For(panel, ZERO, ceildiv(columns.stop, width), ONE, statements, span)
    packed_element = Load(strips, (index(columns.variable) // STRIP, ZERO))
    term = Apply("mul", (left.element, packed_element), left.element.dtype, left.element.dtype)
    body = (*left.prelude, replace(store, value=term))
    return (loops.Alloc(strips, span), packing), replace(nest, body=body, product=replace(nest.product, packed=True))


def with_routines(block: Block, target: Target) -> Block:
    """Replaces the nests that scheduling has left, which are all blocks of products, with calls."""

    def lowered(statement: Statement) -> Block:
        if not isinstance(statement, Nest):
            return (map_blocks(statement, lambda inner: with_routines(inner, target)),)
        calls = tuple(_calls(statement, target))
        least = minimum(*(axis.extent for axis in statement.axes if axis.role != "depth"))  # Routines need some.
        return calls if at_most(1, least) else (loops.If(loops.less(ZERO, least), calls, statement.span),)

    return tuple(new for statement in block for new in lowered(statement))


def _calls(nest: AnyNest, target: Target) -> Iterator[Statement]:
    (rows, columns, (depth, *_)), store, span = nest.groups, last_store(nest), nest.span
    assert nest.product and nest.accumulation
    dtype, is_direct = nest.accumulation.dtype, _sums_in_place(nest)
    sums = Load(store.buffer, store.position) if is_direct else block_for("block", dtype, (rows, columns))
    adds, closure = is_direct and store.combine is not None, None
    if not is_direct:
        yield loops.Alloc(sums.buffer, span)
    if depth.block_size is None:
        closure = outlined(nest, target, has_microkernel=_has_microkernel(nest)) if nest.epilogue else None
        yield from _multiplied(nest, sums, adds, closure)
    else:  # split-K: the parts of the depth are a reduction, which threads can divide
        if not adds:
            clearing = Store(sums.buffer, sums.position, loops.Const(0, dtype), span)
            yield from in_given_order((Nest(rows + columns, (clearing,), span),))
        first = counter("first_depth", depth.stop)
        part = restricted(nest, depth, index(first), first + minimum(depth.block_size, depth.stop - first))
        yield For(first, ZERO, depth.stop, depth.block_size, tuple(_multiplied(part, sums, True, None)), span)
    if nest.epilogue and not closure:
        body = Rewriter(moves={store.buffer: lambda _: (sums.buffer, sums.position)}).block(nest.epilogue)
        yield from in_given_order((Nest(tuple(in_memory_order(rows + columns, body)), body, span),))
    elif not (is_direct or closure):
        yield from in_given_order((Nest(rows + columns, (replace(store, value=sums),), span),))


def _sums_in_place(nest: AnyNest) -> bool:
    """Whether the routine can sum straight into the tensor that the nest stores to."""
    (rows, columns, (depth, *_)), store = nest.groups, last_store(nest)
    assert nest.product and nest.accumulation
    result, lanes = Load(store.buffer, store.position), columns[-1].variable
    combines = (None, "add") if nest.product.algorithm == "direct" else (None,)
    if nest.epilogue or store.buffer.dtype is not nest.accumulation.dtype or store.combine not in combines:
        return False
    is_matrix = len(rows + columns) == 2 and bool(store.position) and store.position[-1].slope(lanes) == ONE
    if (store.combine or depth.block_size) and not is_matrix:  # threads may sum into copies, whose strides differ
        return False
    is_contiguous = store.buffer.address(store.position).slope(lanes) == ONE
    return is_contiguous and moves_forwards(result, rows + columns) and bool(matrix_of(result, rows, columns, "write"))


def _has_microkernel(nest: AnyNest) -> bool:
    assert nest.product
    is_quantised = nest.product.matrix is not None and nest.product.matrix.routine == "quantised"
    return (
        _routines_for(nest.product.operand_dtype) == "f32" and nest.product.algorithm == "direct" and not is_quantised
    )


def _multiplied(nest: AnyNest, sums: Load, adds: bool, closure: Closure | None) -> Iterator[Statement]:
    (rows, columns, depth), (left, right), span = map(extent_of, nest.groups), product_operands(nest), nest.span
    assert nest.product is not None
    matrix, c = nest.product.matrix, matrix_of(sums, left.row_axes, right.column_axes, "add" if adds else "write")
    work = (rows + 2 * _PRODUCTS_PER_CHEAP_OP) * columns * (depth // _PRODUCTS_PER_CHEAP_OP + 1)
    scratch_bytes, accumulate = index(MATMUL_SCRATCH_BYTES), index(int(adds))
    arguments: tuple[Index | Region | None, ...]
    if nest.product.algorithm == "winograd":
        statements, images = winograd.image_arguments(left)
        routine, library, scratch_bytes = "tc_winograd", "winograd", scratch_bytes + winograd.scratch_bytes(nest)
        arguments = *images[:4], columns, *images[4:], _packed_right(nest, right), *winograd.filter_steps(nest), c
    elif nest.product.algorithm == "grouped":
        (statements, windows), routine, library = grouped.image_arguments(nest), "tc_grouped", "grouped"
        arguments = rows, columns, *grouped.filter_sizes(nest), *windows, _packed_right(nest, right), c
        work = rows * columns * product(grouped.filter_sizes(nest)[:2]) // _PRODUCTS_PER_CHEAP_OP
    elif matrix and not packed.is_in_strips(matrix):
        statements, a = _left_for_packed(left, matrix.routine)
        library = f"{matrix.routine}_{matrix.packing.encoding.name}"
        routine, b = f"tc_{library}", packed.matrix_arguments(matrix.data, matrix.packing)
        arguments = rows, columns, depth, *a, *b, right.column_axes[0].start, c, accumulate
    else:
        statements, a = _left_operand(left)
        more, strided = ((), None) if nest.product.packed else right.region()
        kind, cube = _routines_for(left.dtype, a[0], *filter(None, [strided])), nest.product.cube
        statements, routine, library = statements + more, f"tc_matmul_{kind}", f"matmul_{kind}"
        depth_block = index(cube[1] if cube else 0)
        arguments = rows, columns, depth, *a, strided or _packed_right(nest, right), c, accumulate, depth_block
    scratch, (epilogue, captured) = Buffer("routine_scratch", INT8, (scratch_bytes,)), closure or (None, ())
    work += rows * columns * cost_of(epilogue.body if epilogue else ())
    yield from (*statements, loops.Alloc(scratch, span))
    last = Region(scratch, (ZERO,), (ONE,), "write"), epilogue
    yield loops.Call(routine, (*arguments, *last), library, work, span, captured)


def _packed_right(nest: AnyNest, right: Operand) -> Region:
    """The strips of the block's columns, which the author packed, or else `packed_once`."""
    assert nest.product
    strip, depth = right.column_axes[0].start // STRIP, extent_of(right.row_axes)
    if matrix := nest.product.matrix:
        step = index(matrix.packing.strip_bytes)
        return Region(matrix.data, (strip * step + matrix.packing.elements_at,), (ONE,), "read", ((step,),), depth)
    assert isinstance(right.element, Load)
    return Region(right.element.buffer, (strip, ZERO), (ONE, ONE), "read", ((ONE, ZERO),), depth)


def _left_operand(left: Operand) -> tuple[Block, _LeftOperand]:
    """The left operand as a strided matrix if it can be one, and else as an indirect one."""
    element = left.loaded
    if left.in_memory or _routines_for(left.dtype) not in ("f32", "f64"):
        statements, region = left.region()
        return statements, (region, None, None)
    is_in_place = element and element.buffer.dtype is left.dtype.compute
    statements, element = ((), element) if element and is_in_place else left.materialised()
    if matrix := left.matrix(element):
        return statements, (matrix, None, None)
    more, tables = tables_for(left, element, left.column_axes)
    return statements + more, tables


def _left_for_packed(left: Operand, routine: str) -> tuple[Block, _LeftOperand]:
    """Routines that decode take only fp32, and contiguous rows unless they are indirect."""
    if routine == "quantised":
        return (), (packed.quantised_rows(left), None, None)
    statements, a = _left_operand(left)
    if a[1] or (a[0].buffer.dtype is FP32 and a[0].strides[1] == ONE):
        return statements, a
    statements, region = left.row_by_row()
    return statements, (region, None, None)


def _routines_for(factors: DType, *operands: Region) -> str:
    if factors is not BF16 and factors.compute is FP32 and any(each.buffer.dtype is not FP32 for each in operands):
        return "mixed"
    return (BF16 if factors is BF16 else factors.compute).short
