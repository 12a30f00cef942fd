"""Builds the calls of the runtime's routines on packed matrices."""

from __future__ import annotations

from dataclasses import replace

from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import FP32, INT8
from tilec.ir.index import ONE, ZERO, Index, Shape, ceildiv, index
from tilec.ir.loops import AnyNest, Block, Region
from tilec.ir.memory import Buffer
from tilec.ir.nests import extent_of
from tilec.ir.packing import CHUNK, Encoding, Packing
from tilec.lower.offset_tables import tables_for
from tilec.lower.product_operands import Operand, product_operands
from tilec_runtime.routines import PACKED_SCRATCH_BYTES, QUANTISED_CHUNK_BYTES

_CHEAP_OPS_PER_FETCH = 2  # for each element that a product with few rows has to wait for


def _matrix(data: Buffer, packing: Packing) -> tuple[Index | Region, ...]:
    places = (packing.strip_bytes, packing.offsets_at, packing.block_scales_at, packing.elements_at)
    return Region(data, (ZERO,), data.shape, "read"), *map(index, places)


def row_call(data: Buffer, packing: Packing, row: Index, line: Buffer, count: Index, span: Span) -> loops.Call:
    library = f"row_{packing.encoding.name}"
    arguments = (*_matrix(data, packing), row, count, Region(line, (ZERO,), line.shape, "write"))
    return loops.Call(f"tc_{library}", arguments, library, count * 16, span)


def quantised_shape(shape: Shape) -> Shape:
    return *shape[:-1], ceildiv(shape[-1], CHUNK) * QUANTISED_CHUNK_BYTES


def quantise_call(line: Buffer, count: Index, result: Buffer, row: Shape, encoding: Encoding, span: Span) -> loops.Call:
    written = Region(result, (*row, ZERO), (*(ONE for _ in row), result.shape[-1]), "write")
    arguments = (Region(line, (ZERO,), (count,), "read"), count, written)
    return loops.Call(f"tc_quantise_{encoding.name}", arguments, f"quantised_{encoding.name}", count * 8, span)


def product_call(nest: AnyNest, c: Region, adds: bool) -> Block:
    """The statements that multiply one block of a product with a packed matrix into `c`."""
    (rows, columns, depth), (left, right), span = map(extent_of, nest.groups), product_operands(nest), nest.span
    assert nest.product and nest.product.matrix
    data, packing, routine = nest.product.matrix.data, nest.product.matrix.packing, nest.product.matrix.routine
    statements, a = ((), (_quantised_rows(left),)) if routine == "quantised" else _float_rows(left, packing, routine)
    kind = routine if len(a) == 1 else "indexed"
    scratch = Buffer("routine_scratch", INT8, (index(PACKED_SCRATCH_BYTES),))
    library = f"{kind}_{packing.encoding.name}"
    matrix = (*_matrix(data, packing), right.column_axes[0].start)
    arguments = (rows, columns, depth, *a, *matrix, c, index(int(adds)), Region(scratch, (ZERO,), (ONE,), "write"))
    work = (rows // 2 + _CHEAP_OPS_PER_FETCH) * columns * (depth + 1)
    return *statements, loops.Alloc(scratch, span), loops.Call(f"tc_{library}", arguments, library, work, span)


def _float_rows(left: Operand, packing: Packing, routine: str) -> tuple[Block, tuple[Region, ...]]:
    """The left operand as a matrix with contiguous rows, or else, for sliding windows, as memory and offset tables."""
    element = left.loaded if left.loaded and left.loaded.buffer.dtype is FP32 else None
    if element and (region := left.matrix(element)) and region.strides[1] == ONE:
        return (), (region,)
    if routine == "floats" and (left.sliding_windows or (element and not left.is_transposed)):
        statements, element = ((), element) if element else left.materialised()
        more, tables = tables_for(left, element, f"indexed_{packing.encoding.name}")
        return statements + more, tables
    statements, region = left.row_by_row()
    return statements, (region,)


def _quantised_rows(left: Operand) -> Region:
    region = left.in_memory
    assert region is not None
    return replace(region, extents=(*region.extents[:-1], region.buffer.shape[-1]))
