"""Cuts a matrix product into blocks for the runtime's routine, and runs what follows it on each block while hot."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import BF16, FP16, FP32, INT8, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, at_most, ceildiv, counter, index, maximum, minimum
from tilec.ir.loops import IndexValue, Load, Region
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value, Write
from tilec.lower.elements import Nests
from tilec.ops.matrix import MATMUL, depth_of
from tilec.ops.primitives import ARRANGE, CAST, READ

# These three mirror matmul.h.
_PANEL = 64
_PANEL_EXTRA_DEPTH = 8
_SCRATCH_BYTES = 1 << 20

_TALLEST_BLOCK = 512
_SHORTEST_BLOCK = 96
_WIDEST_BLOCK = 4 * _PANEL
_FEW_ROWS = 4
_TASKS_WANTED = 8
_PRODUCTS_PER_CHEAP_OP = 2
_READ_AS_FP32 = (FP16, BF16, INT8)

# Stand for any row and column of a block.
_DOWN, _ACROSS = Symbol("down", 0), Symbol("across", 0)
_ELEMENT: Shape = (index(_DOWN), index(_ACROSS))


class Products:
    def __init__(self, nests: Nests) -> None:
        self._nests = nests
        self._packed: dict[Value, Buffer] = {}

    def is_pending(self, product: Value | None) -> bool:
        return product is not None and product not in self._nests.homes

    def pack_if_reused(self, value: Value) -> None:
        """A right operand that a loop multiplies by again and again is packed once, before that loop."""
        nests, placement, span = self._nests, self._nests.placement, value.span
        products = [u for u in placement.users[value] if isinstance(u, Value) and u.op is MATMUL]
        reusing = [u for u in products if placement.loops_around[u] != placement.loops_around[value]]
        if value.rank != 2 or not any(
            u.operands[1] is value and _reads_packed(u) and not _has_few_rows(u) for u in reusing
        ):
            return
        (depth, columns), dtype = value.valid, value.dtype.held
        shape = (ceildiv(value.shape[1], _PANEL), (value.shape[0] + _PANEL_EXTRA_DEPTH) * _PANEL * max(2, dtype.size))
        packed = self._packed[value] = nests.allocate(f"{value.name}_packed".lstrip("_"), INT8, shape, span)
        with self._blocks("panel", ceildiv(columns, _PANEL), ONE, span) as (panel, _):
            width = minimum(_PANEL, columns - panel * _PANEL)
            source = self._operand(value, (ZERO, panel * _PANEL), (depth, width), (value.shape[0], index(_PANEL)))
            arguments = (depth, width, source, Region(packed, (panel, ZERO), (ONE, shape[1]), "write"))
            kind = _routines_for(value)
            nests.emit(loops.Call(f"tc_pack_{kind}", arguments, f"matmul_{kind}", depth * width * 2, span))
        nests.context.note(span, "fused", "the right operand is packed once, outside the loop")

    def write(self, write: Write) -> None:
        nests, window = self._nests, write.window
        product = nests.placement.epilogue_of(write.value)
        assert product is not None
        span, (left, right), depth = product.span, product.operands, depth_of(product)
        *batch, rows, columns = write.extents
        (height, tallest), (width, widest) = self._block_sizes(product, rows, columns)
        cube = nests.context.tiles_for(product.tiles).cube
        direct = write.value is product and window.buffer.dtype is product.dtype.held
        direct = direct and write.combine in (None, "add") and window.strides[-1] == ONE
        with (
            nests.over(tuple(batch), span, axes_after=2) as outer,
            self._blocks("first_row", rows, height, span) as (row, block_rows),
            self._blocks("first_column", columns, width, span) as (column, block_columns),
        ):
            a = self._operand(left, (*outer, row, ZERO), (block_rows, depth), (tallest, left.shape[-1]))
            if (packed := self._packed.get(right)) and _reads_packed(product):
                corner = (column // _PANEL, ZERO)
                b = Region(packed, corner, (ONE, ONE), "read", ((ONE, ZERO),), right.valid[0])
            else:
                b = self._operand(right, (*outer, ZERO, column), (depth, block_columns), (right.shape[-2], widest))
            if direct:
                place = window.position((*outer, row + _DOWN, column + _ACROSS))
                c = _matrix(window.buffer, place, (block_rows, block_columns), "add" if write.combine else "write")
            else:
                block = nests.allocate(product.name or "block", product.dtype.held, (tallest, widest), span)
                c = _matrix(block, _ELEMENT, (block_rows, block_columns), "write")
            scratch = nests.allocate("packing_room", INT8, (index(_SCRATCH_BYTES),), span)
            options = (index(int(c.mode == "add")), index(cube[1] if cube else 0))
            arguments = (block_rows, block_columns, depth, a, b, c, *options, Region(scratch, (ZERO,), (ONE,), "write"))
            work = (block_rows + 2 * _PRODUCTS_PER_CHEAP_OP) * block_columns * (depth // _PRODUCTS_PER_CHEAP_OP + 1)
            library = f"matmul_{_routines_for(right)}"
            nests.emit(loops.Call(f"tc_{library}", arguments, library, work, span))
            if not direct:
                self._epilogue(write, product, block, (*outer, row, column), (block_rows, block_columns))
        how = "accumulates in place" if c.mode == "add" else "writes straight to memory" if direct else None
        nests.context.note(span, "fused", f"the product {how or 'is finished block by block, while in the cache'}")
        nests.context.note(span, "tiled", f"the product in blocks of at most {tallest} x {widest}")

    def _epilogue(self, write: Write, product: Value, block: Buffer, corner: Shape, extents: Shape) -> None:
        nests, (*outer, row, column) = self._nests, corner
        nests.homes[product] = lambda at: Load(block, (at[-2] - row, at[-1] - column))
        with nests.over(extents, write.span) as (down, across):
            at = (*outer, row + down, column + across)
            own = write.value in nests.placement.stored and write.value is not product
            element = nests.compute(write.value, at) if own else nests.element(write.value, at)
            nests.store(write.window.buffer, write.window.position(at), element, write.span, write.combine)
        del nests.homes[product]

    def _block_sizes(self, product: Value, rows: Index, columns: Index) -> tuple[tuple[Index, Index], ...]:
        """For rows and for columns, the size of a block and a bound on it. Neither depends on the threads."""
        right, (all_rows, all_columns) = product.operands[1], product.shape[-2:]
        if cube := self._nests.context.tiles_for(product.tiles).cube:
            height, width = index(cube[0]), ceildiv(cube[2], _PANEL) * _PANEL
            return (height, minimum(height, all_rows)), (width, minimum(width, all_columns))
        in_loop = bool(self._nests.placement.loops_around[product])
        if in_loop and at_most(all_rows, _TALLEST_BLOCK) and at_most(all_columns, 2 * _WIDEST_BLOCK):
            return (all_rows, all_rows), (all_columns, all_columns)
        panels = self._named("panels", ceildiv(columns, _PANEL), None, product.span)
        for_tasks = minimum(rows // _SHORTEST_BLOCK, index(_TASKS_WANTED) // panels)
        row_blocks = self._named("row_blocks", maximum(ceildiv(rows, _TALLEST_BLOCK), for_tasks), None, product.span)
        height = self._named("block_rows", ceildiv(rows, row_blocks), _TALLEST_BLOCK, product.span)
        widest, tasks = _WIDEST_BLOCK, _TASKS_WANTED
        if right not in self._packed and self._in_memory(right, (ZERO,) * right.rank) is None:
            widest = _PANEL  # what is computed for a block should stay in the cache
        elif _has_few_rows(product) and not _is_transposed(right):
            widest, tasks = 16 * _PANEL, _TASKS_WANTED // 2  # long stretches of each row stream best
        count = self._named("block_panels", panels * row_blocks // tasks, widest // _PANEL, product.span)
        return (height, minimum(_TALLEST_BLOCK, all_rows)), (count * _PANEL, minimum(widest, all_columns))

    def _named(self, name: str, size: Index, largest: int | None, span: Span) -> Index:
        size = maximum(1, size if largest is None else minimum(size, largest))
        if size.constant is not None:
            return size
        symbol = Symbol(name, 1, largest)
        self._nests.emit(loops.Let(symbol, IndexValue(size), span))
        return index(symbol)

    @contextmanager
    def _blocks(self, name: str, extent: Index, size: Index, span: Span) -> Iterator[tuple[Index, Index]]:
        """Yields where a block starts and its extent, which is not 0."""
        single = at_most(extent, size)
        first = counter(name, extent)
        with self._nests.inside() as body:
            yield (ZERO, extent) if single else (index(first), minimum(size, extent - first))
        if not single:
            self._nests.emit(loops.For(first, ZERO, extent, size, tuple(body), span, "blocks"))
        elif at_most(1, extent):
            self._nests.block += body
        else:
            self._nests.emit(loops.If(loops.less(ZERO, extent), tuple(body), span))

    def _in_memory(self, value: Value, position: Shape) -> Load | None:
        """The element, if it is there for the routine to read, with at most a widening."""
        held = value.dtype.held
        while value not in self._nests.homes and value.op is not READ:
            operand = value.operands[0] if value.operands else value
            if value.op.source:
                position = value.op.source(value, position)
            elif not (value.op is CAST and value.dtype is FP32 and operand.dtype in _READ_AS_FP32):
                return None
            value = operand
        load = self._nests.element(value, position)
        return load if isinstance(load, Load) and load.buffer.rank and _is_format_of(load.buffer.dtype, held) else None

    def _operand(self, value: Value, corner: Shape, extents: Shape, largest: Shape) -> Region:
        """A block of an operand: where it lies, or else computed into a temporary."""
        nests, (*outer, row, column) = self._nests, corner
        load = self._in_memory(value, (*outer, row + _DOWN, column + _ACROSS))
        if load and all(_is_linear(at) for at in load.position):
            return _matrix(load.buffer, load.position, extents, "read")
        order = slice(None, None, -1 if _is_transposed(value) else 1)
        block = nests.allocate(value.name or "operand", value.dtype.held, largest[order], value.span)
        with nests.over(extents[order], value.span) as at:
            offset = at[order]
            nests.store(block, at, nests.element(value, (*outer, row + offset[0], column + offset[1])), value.span)
        return _matrix(block, _ELEMENT[order], extents, "read")


def _routines_for(operand: Value) -> str:
    return (BF16 if operand.dtype is BF16 else operand.dtype.held).short


def _reads_packed(product: Value) -> bool:
    """bf16 may be packed in pairs along the depth, and a product that stopped short would still meet half a pair."""
    right = product.operands[1]
    return right.dtype is not BF16 or depth_of(product) == right.valid[-2]


def _is_format_of(stored: DType, held: DType) -> bool:
    return stored is held or (held is FP32 and stored in _READ_AS_FP32)


def _is_linear(at: Index) -> bool:
    slopes = at.slope(_DOWN), at.slope(_ACROSS)
    return all(slope is not None and slope.symbols.isdisjoint((_DOWN, _ACROSS)) for slope in slopes)


def _matrix(buffer: Buffer, element: Shape, extents: Shape, mode: loops.Mode) -> Region:
    """The block whose element (_DOWN, _ACROSS) lies at `element`."""
    corner = tuple(at.substitute({_DOWN: ZERO, _ACROSS: ZERO}) for at in element)
    down, across = (tuple(at.slope(symbol) or ZERO for at in element) for symbol in (_DOWN, _ACROSS))
    box = loops.matrix_box(down, across, extents)
    return Region(buffer, corner, box, mode, (down, across))


def _has_few_rows(product: Value) -> bool:
    return at_most(product.shape[-2], _FEW_ROWS)


def _is_transposed(value: Value) -> bool:
    """Whether its columns, rather than its rows, are likely to be contiguous where it comes from."""
    while value.rank and value.op.kind == "elementwise":
        value = next(operand for operand in value.operands if operand.rank)
    if value.op is not ARRANGE:
        return False
    swaps: bool = value.attributes["axes"][-1:] == (value.rank - 2,)
    return swaps != _is_transposed(value.operands[0])
