"""Lowers a block of a matrix product to a call of the runtime's GEMM routine."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.ir import loops
from tilec.ir.dtypes import BF16, FP32, INT8, DType
from tilec.ir.index import ONE, ZERO, at_most, ceildiv, counter, index, minimum
from tilec.ir.loop_traversal import map_blocks
from tilec.ir.loops import AnyNest, Apply, Block, For, Load, Region, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Nest, extent_of, size_of
from tilec.lower.axes import in_given_order, restricted
from tilec.lower.offset_tables import tables_for
from tilec.lower.packed import product_call
from tilec.lower.product_operands import Operand, block_for, matrix_of, moves_forwards, product_operands
from tilec_runtime.routines import MATMUL_SCRATCH_BYTES, PANEL, PANEL_EXTRA_DEPTH

_PRODUCTS_PER_CHEAP_OP = 2


def packed_once(nest: AnyNest) -> tuple[Block, AnyNest]:
    """Statements that pack all of the right operand, and the product that reads it packed."""
    (left, right), store, span = product_operands(nest), nest.body[-1], nest.span
    assert nest.product is not None and isinstance(store, Store)
    depth, (columns,) = extent_of(right.row_axes), right.column_axes
    panel_bytes = (size_of(right.row_axes) + PANEL_EXTRA_DEPTH) * PANEL * max(2, right.dtype.compute.size)
    packed = Buffer("packed", INT8, (ceildiv(columns.size, PANEL), panel_bytes))
    panel = counter("panel", ceildiv(columns.stop, PANEL))
    first = index(panel) * PANEL
    _, part = product_operands(restricted(nest, columns, first, minimum(first + PANEL, columns.stop)))
    statements, source = part.region()
    width, kind = extent_of(part.column_axes), _routines_for(right.dtype, source)
    arguments = (depth, width, source, Region(packed, (index(panel), ZERO), (ONE, panel_bytes), "write"))
    call = loops.Call(f"tc_pack_{kind}", arguments, f"matmul_{kind}", depth * width * 2, span)
    packing = For(panel, ZERO, ceildiv(columns.stop, PANEL), ONE, (*statements, call), span)
    packed_element = Load(packed, (index(columns.variable) // PANEL, ZERO))
    term = Apply("mul", (left.element, packed_element), left.element.dtype, left.element.dtype)
    body = (*left.prelude, replace(store, value=term))
    return (loops.Alloc(packed, span), packing), replace(nest, body=body, product=replace(nest.product, packed=True))


def with_routines(block: Block) -> Block:
    """Replaces the nests that scheduling has left, which are all blocks of products, with calls."""
    return tuple(new for s in block for new in (_guarded(s) if isinstance(s, Nest) else [map_blocks(s, with_routines)]))


def _guarded(nest: AnyNest) -> Block:
    """The calls for a block, under a test that it is not empty, which the routine requires."""
    statements, least = tuple(_calls(nest)), minimum(*(axis.extent for axis in nest.axes if axis.role != "depth"))
    return statements if at_most(1, least) else (loops.If(loops.less(ZERO, least), statements, nest.span),)


def _calls(nest: AnyNest) -> Iterator[Statement]:
    (rows, columns, (depth, *_)), store, span = nest.groups, nest.body[-1], nest.span
    assert nest.product and nest.accumulation and isinstance(store, Store)
    result, dtype, lanes = Load(store.buffer, store.position), nest.accumulation.dtype, columns[-1].variable
    is_direct = store.buffer.dtype is dtype and store.combine in (None, "add")
    is_direct &= store.buffer.address(store.position).slope(lanes) == ONE
    if store.combine or depth.block_size:  # threads may sum into copies of the tensor, whose strides differ
        is_direct &= len(rows + columns) == 2 and bool(store.position) and store.position[-1].slope(lanes) == ONE
    is_direct &= moves_forwards(result, rows + columns) and matrix_of(result, rows, columns, "write") is not None
    sums = result if is_direct else block_for("block", dtype, (rows, columns))
    adds = is_direct and store.combine is not None
    if not is_direct:
        yield loops.Alloc(sums.buffer, span)
    if depth.block_size is None:
        yield from _multiplied(nest, sums, adds)
    else:  # split-K: the parts of the depth are a reduction, which threads can divide
        if not adds:
            clearing = Store(sums.buffer, sums.position, loops.Const(0, dtype), span)
            yield from in_given_order((Nest(rows + columns, (clearing,), span),))
        first = counter("first_depth", depth.stop)
        part = restricted(nest, depth, index(first), first + minimum(depth.block_size, depth.stop - first))
        yield For(first, ZERO, depth.stop, depth.block_size, tuple(_multiplied(part, sums, True)), span)
    if not is_direct:
        yield from in_given_order((Nest(rows + columns, (replace(store, value=sums),), span),))


def _multiplied(nest: AnyNest, sums: Load, adds: bool) -> Iterator[Statement]:
    (rows, columns, depth), (left, right), span = map(extent_of, nest.groups), product_operands(nest), nest.span
    assert nest.product is not None
    c = matrix_of(sums, left.row_axes, right.column_axes, "add" if adds else "write")
    assert c is not None
    if nest.product.matrix:
        yield from product_call(nest, c, adds)
        return
    statements, a = _left_operand(left)
    yield from statements
    if nest.product.packed and isinstance(right.element, Load):
        corner = (right.column_axes[0].start // PANEL, ZERO)
        b = Region(right.element.buffer, corner, (ONE, ONE), "read", ((ONE, ZERO),), depth)
    else:
        statements, b = right.region()
        yield from statements
    scratch, cube = Buffer("packing_scratch", INT8, (index(MATMUL_SCRATCH_BYTES),)), nest.product.cube
    options = (index(int(adds)), index(cube[1] if cube else 0), Region(scratch, (ZERO,), (ONE,), "write"))
    work = (rows + 2 * _PRODUCTS_PER_CHEAP_OP) * columns * (depth // _PRODUCTS_PER_CHEAP_OP + 1)
    kind = _routines_for(left.dtype, a[0], *[b] * (not nest.product.packed))
    routine = f"tc_matmul_{kind}" if len(a) == 1 else f"tc_matmul_indexed_{kind}"
    yield loops.Alloc(scratch, span)
    yield loops.Call(routine, (rows, columns, depth, *a, b, c, *options), f"matmul_{kind}", work, span)


def _left_operand(left: Operand) -> tuple[Block, tuple[Region, ...]]:
    """The left operand as a strided matrix, or else as memory with tables of row and column offsets."""
    element = left.loaded
    if left.in_memory or _routines_for(left.dtype) not in ("f32", "f64"):
        statements, region = left.region()
        return statements, (region,)
    is_in_place = element and element.buffer.dtype is left.dtype.compute
    statements, element = ((), element) if element and is_in_place else left.materialised()
    if matrix := left.matrix(element):
        return statements, (matrix,)
    more, tables = tables_for(left, element, f"matmul_{element.buffer.dtype.short}")
    return statements + more, tables


def _routines_for(factors: DType, *operands: Region) -> str:
    if factors is not BF16 and factors.compute is FP32 and any(each.buffer.dtype is not FP32 for each in operands):
        return "mixed"
    return (BF16 if factors is BF16 else factors.compute).short
