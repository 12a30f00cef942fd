"""The arguments and calls of the runtime's routines on packed matrices."""

from __future__ import annotations

from dataclasses import replace

from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import FP32
from tilec.ir.index import ONE, ZERO, Index, Shape, ceildiv, index
from tilec.ir.loops import Region
from tilec.ir.memory import Buffer
from tilec.ir.nests import PackedMatrix
from tilec.ir.packing import CHUNK, Encoding, Packing
from tilec.lower.products.operands import Operand
from tilec_runtime.routines import QUANTISED_CHUNK_BYTES


def matrix_arguments(data: Buffer, packing: Packing) -> tuple[Index | Region, ...]:
    places = (packing.strip_bytes, packing.offsets_at, packing.block_scales_at, packing.elements_at)
    return Region(data, (ZERO,), data.shape, "read"), *map(index, places)


def row_call(data: Buffer, packing: Packing, row: Index, line: Buffer, count: Index, span: Span) -> loops.Call:
    library = f"row_{packing.encoding.name}"
    arguments = (*matrix_arguments(data, packing), row, count, Region(line, (ZERO,), line.shape, "write"))
    return loops.Call(f"tc_{library}", arguments, library, count * 16, span)


def quantised_shape(shape: Shape) -> Shape:
    return *shape[:-1], ceildiv(shape[-1], CHUNK) * QUANTISED_CHUNK_BYTES


def quantise_call(line: Buffer, count: Index, result: Buffer, row: Shape, encoding: Encoding, span: Span) -> loops.Call:
    written = Region(result, (*row, ZERO), (*(ONE for _ in row), result.shape[-1]), "write")
    arguments = (Region(line, (ZERO,), (count,), "read"), count, written)
    return loops.Call(f"tc_quantise_{encoding.name}", arguments, f"quantised_{encoding.name}", count * 8, span)


def is_in_strips(matrix: PackedMatrix) -> bool:
    """Whether the product reads it just as `tc_pack` would lay it out, so that nothing is decoded."""
    encoding = matrix.packing.encoding
    return matrix.routine == "floats" and not encoding.bits and encoding.dtype is FP32


def quantised_rows(left: Operand) -> Region:
    region = left.in_memory
    assert region is not None
    return replace(region, extents=(*region.extents[:-1], region.buffer.shape[-1]))
