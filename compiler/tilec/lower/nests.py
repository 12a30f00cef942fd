"""Tile IR to nests: one for each stored value and each effect, over the valid extents alone.

    y[0:] = exp(x) * 2      ->      nest row < M, column < N:
                                        y[row, column] = exp(x[row, column]) * 2

Nothing is decided here. The axes are in the tensor's order, which the schedule is free to change.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Final, Literal

from tilec import limits
from tilec.context import Context
from tilec.diagnostics import Span
from tilec.ir import loops, tile
from tilec.ir.attributes import (
    AxisAttrs,
    MatmulAttrs,
    PackedProductAttrs,
    PackedRowsAttrs,
    QuantiseAttrs,
    ReduceAttrs,
    SortAttrs,
)
from tilec.ir.dtypes import FP32, FP64, INT8, identity
from tilec.ir.index import ONE, ZERO, Index, Shape, at_most, counter, index, maximum, minimum, product
from tilec.ir.loops import Store, apply
from tilec.ir.memory import Buffer, Window
from tilec.ir.nests import Accumulation, Axis, Nest, PackedMatrix, Product, Role
from tilec.ir.packing import STRIP
from tilec.ir.placement import Placement
from tilec.ir.tile import Tiles, Value, Write
from tilec.lower.blocked_sums import TERMS_PER_LANE
from tilec.lower.elements import Elements, name_of
from tilec.lower.fourier import LinesBlock
from tilec.lower.products.packed import quantise_call, quantised_shape, row_call
from tilec.ops import elementwise as ew
from tilec.ops.movement.layout import CONCAT
from tilec.ops.movement.packed_rows import is_whole
from tilec.ops.products.matrix import depth_of
from tilec.ops.products.packed import PACKED_PRODUCT, QUANTISED, depth_of_packed
from tilec.ops.tiles import INSERT_SLICE

_AXIS_NAMES = ("column", "row", "plane", *(f"axis{k}" for k in range(3, limits.RANK)))
_Kind = Literal["reduction", "ordered"]


def to_nests(function: tile.Function, placement: Placement, context: Context) -> loops.Function:
    return loops.Function(function.signature, _Lowering(placement, context).block(function.body))


class _Lowering:
    def __init__(self, placement: Placement, context: Context) -> None:
        self._placement, self._context = placement, context
        self._elements = Elements(placement)
        self._loops = 0  # how many of the author's are open

    def block(self, block: tile.Block) -> loops.Block:
        with self._elements.inside() as statements:
            for statement in block:
                self._statement(statement)
        return tuple(statements)

    def _statement(self, statement: tile.Statement) -> None:
        emit, element, span = self._elements.emit, self._elements.element, statement.span
        match statement:
            case Value() if statement in self._placement.stored:
                self._elements.buffers_of[statement] = self._copy_of(statement)
                if statement.rank and statement.op.kind not in ("reduce", "arg_reduce"):
                    label = f"`{statement.name}`" if statement.name else f"the {name_of(statement)}"
                    self._context.note(span, "stored", f"{label} is stored: {self._placement.stored[statement]}")
            case Value() if statement.rank and statement.op.kind in ("elementwise", "gather"):
                self._context.note(span, "fused", "its elementwise ops run inside the loops that use their results")
            case tile.Alloc():
                emit(loops.Alloc(statement.buffer, span))
            case Write() if source := self._placement.reshaped.get(statement):
                result = statement.window
                alias = Buffer(result.buffer.name, result.buffer.dtype, source.shape)
                emit(loops.Alias(alias, ZERO, result, result, span))
                self._write(replace(statement, window=Window.at(alias), value=source, extents=source.shape))
            case Write():
                self._write(statement)
            case tile.Scatter():
                self._scatter(statement)
            case tile.Let():
                emit(loops.Let(statement.symbol, element(statement.value), span))
            case tile.Check(condition, message):
                with self._nest(self._axes(condition.valid, condition.shape), span) as at:
                    values = tuple(element(value, at if value.rank else ()) for value in message.values)
                    emit(loops.Check(element(condition, at), message.template, values, span))
            case tile.Print(message):
                emit(loops.Print(message.template, tuple(map(element, message.values)), span))
            case tile.Collective(kind, combine, value, result):
                emit(loops.Collective(kind, combine, value.dtype, self._contiguous(value), result, span))
            case tile.Send(kind, combine, value, channel):
                emit(loops.Collective(kind, combine, value.dtype, self._contiguous(value), None, span, channel))
            case tile.Receive(result, channel):
                emit(loops.Collective("receive", "", result.dtype, None, result, span, channel))
            case tile.Loop(variable, start, stop, step, body, _, assumed_parallel):
                self._loops += 1
                loop = loops.For(variable, start, stop, step, self.block(body), span, assumed_parallel=assumed_parallel)
                self._loops -= 1
                emit(replace(loop, keeps_structure=True, is_interruptible=True, is_explained=True, may_prefetch=False))
            case tile.If(condition, then, otherwise):
                emit(loops.If(element(condition), self.block(then), span, self.block(otherwise)))
            case tile.Forever():
                emit(loops.Forever(self.block(statement.body), span))
            case tile.Jump():
                emit(statement)

    def _axes(
        self,
        extents: Shape,
        shape: Shape,
        tiles: Tiles | None = None,
        reduced: Collection[int] = (),
        kind: _Kind = "ordered",
    ) -> list[Axis]:
        """A nest's axes, of which those in `reduced` have the `kind`. Tile shapes are matched to the last axes."""
        sizes, axes = self._context.tiles_for(tiles).vector if tiles else (), []
        for k, (extent, size) in enumerate(zip(extents, shape, strict=True)):
            from_end = len(extents) - 1 - k
            cut = sizes[-1 - from_end] if from_end < len(sizes) else None
            variable = counter(_AXIS_NAMES[from_end], extent)
            axes.append(Axis(variable, ZERO, extent, size, kind if k in reduced else "parallel", cut))
        return axes

    @contextmanager
    def _nest(
        self, axes: list[Axis], span: Span, accumulation: Accumulation | None = None, factors: Product | None = None
    ) -> Iterator[Shape]:
        """Emits a nest around the block, and yields its position. Axes of one point go, unless a product needs them."""
        filled = {None, *(axis.role for axis in axes if axis.stop != ONE)}
        needed = {axis.role: axis for axis in axes if axis.role not in filled}.values()
        kept = tuple(axis for axis in axes if axis.stop != ONE or axis in needed)
        with self._elements.inside() as body:
            yield tuple(index(axis.variable) if axis in kept else ZERO for axis in axes)
        if not (kept or accumulation):
            self._elements.block += body
        elif all(axis.stop != ZERO for axis in axes if axis.kind == "parallel"):
            self._elements.emit(Nest(kept, tuple(body), span, accumulation, factors))

    def _store(self, write: Write, position: Shape, element: loops.Expression) -> None:
        window = write.window
        self._elements.emit(Store(window.buffer, window.position(position), element, write.span, write.combine))

    def _copy_of(self, value: Value) -> Buffer:
        if value.op is QUANTISED:
            return self._quantised(value)
        buffer = self._elements.allocate(name_of(value), value.dtype.compute, value.shape, value.span)
        self._write(Write(Window.at(buffer), value, value.valid, value.span, value.tiles))
        return buffer

    def _contiguous(self, value: Value) -> Buffer:
        """A buffer that holds just this value: the local tensor that it reads, or else a copy."""
        window = tile.window_read(value) if value not in self._elements.buffers_of else None
        if window and window == Window.at(window.buffer) and not window.buffer.is_argument:
            buffer = window.buffer
            if (buffer.shape, buffer.dtype) == (value.shape, value.dtype.compute):
                return buffer
        return self._copy_of(value)

    def _write(self, write: Write) -> None:
        value = write.value
        match "stored" if value in self._elements.buffers_of else value.op.kind:
            case "pieces":
                {INSERT_SLICE: self._overlay, CONCAT: self._concat}[value.op](write)
            case "reduce" | "arg_reduce":
                self._reduce(write)
            case "scan":
                self._scan(write)
            case "product" if value.op is PACKED_PRODUCT:
                self._multiply_packed(write)
            case "unpack":
                self._look_up(write)
            case "product":
                self._multiply(write)
            case "sort":
                self._sort(write)
            case "fourier":
                self._transform(write)
            case _:
                self._write_box(write, value, (ZERO,) * value.rank, write.extents)

    def _write_box(self, write: Write, value: Value, corner: Shape, extents: Shape) -> None:
        is_being_stored = value in self._placement.stored and value not in self._elements.buffers_of
        with self._nest(self._axes(extents, value.shape, write.tiles), write.span) as offset:
            at = tuple(start + step for start, step in zip(corner, offset, strict=True))
            self._store(write, at, (self._elements.compute if is_being_stored else self._elements.element)(value, at))

    def _overlay(self, write: Write) -> None:
        """Writes the top, then a box of background per axis: past the top on that axis, within it on earlier ones."""
        top, background = write.value.operands
        covered = tuple(map(minimum, top.valid, write.extents))
        self._write(replace(write, value=top, extents=covered))
        for axis in reversed(range(top.rank)):
            corner = tuple(covered[k] if k == axis else ZERO for k in range(top.rank))
            extents = (*covered[:axis], write.extents[axis] - covered[axis], *write.extents[axis + 1 :])
            self._write_box(write, background, corner, extents)

    def _concat(self, write: Write) -> None:
        axis, start = write.value.attrs(AxisAttrs).axis, ZERO
        for part in write.value.operands:
            corner = [start if k == axis else ZERO for k in range(part.rank)]
            extents = list(write.extents)
            extents[axis] = maximum(0, minimum(part.valid[axis], write.extents[axis] - start))
            window = write.window.last_axes(part.rank, corner)
            self._write(replace(write, window=window, value=part, extents=tuple(extents)))
            start += part.shape[axis]

    def _scatter(self, scatter: tile.Scatter) -> None:
        axis, span = scatter.axis, scatter.span
        with self._nest(self._axes(scatter.extents, scatter.positions.shape, None, [axis]), span) as at:
            chosen = self._elements.checked_index(scatter.positions, at, scatter.buffer.shape[axis], span)
            position, element = (*at[:axis], chosen, *at[axis + 1 :]), self._elements.element(scatter.value, at)
            self._elements.emit(Store(scatter.buffer, position, element, span, scatter.combine))

    def _reduce(self, write: Write) -> None:
        value, (source,) = write.value, write.value.operands
        reduced, combine = value.attrs(ReduceAttrs).axes, value.attrs(ReduceAttrs).combine
        kept, lane = iter(write.extents), source.dtype.lane
        extents = tuple(extent if k in reduced else next(kept) for k, extent in enumerate(source.valid))
        is_short = at_most(product(source.shape[k] for k in reduced), TERMS_PER_LANE)
        accumulation = Accumulation(
            combine,
            0 if combine == "add" else identity(combine, source.dtype),
            FP64 if lane is FP32 and (combine == "mul" or (combine == "add" and not is_short)) else lane,
            "position" if value.op.kind == "arg_reduce" else "total",
            combine == "add"
            and source.op is ew.MUL.op
            and lane.kind == "float"
            and source not in self._elements.buffers_of,
        )
        axes = self._axes(extents, source.shape, value.tiles, reduced, "reduction")
        with self._nest(axes, value.span, accumulation) as at:
            term = (self._elements.compute if accumulation.fused else self._elements.element)(source, at)
            self._store(write, tuple(at[k] for k in range(source.rank) if k not in reduced), term)

    def _scan(self, write: Write) -> None:
        value, combine = write.value, write.value.attrs(ReduceAttrs).combine
        lane = FP64 if value.dtype.kind == "float" and combine in ("add", "mul") else value.dtype.lane
        axes = self._axes(write.extents, value.shape, None, value.attrs(ReduceAttrs).axes)
        with self._nest(axes, value.span, Accumulation(combine, identity(combine, lane), lane, "running")) as at:
            self._store(write, at, self._elements.element(value.operands[0], at))

    def _multiply(self, write: Write) -> None:
        value, (left, right) = write.value, write.value.operands
        rows, columns, deep = value.attrs(MatmulAttrs).groups
        batch = value.rank - rows - columns
        counts: dict[Role | None, int] = {None: batch, "row": rows, "column": columns}
        roles = [role for role, count in counts.items() for _ in range(count)]
        plain = self._axes(write.extents, value.shape)
        axes = [replace(axis, role=role) for axis, role in zip(plain, roles, strict=True)]
        for extent, size in zip(depth_of(value), left.shape[-deep:], strict=True):
            axes.append(Axis(counter("depth", extent), ZERO, extent, size, "reduction", role="depth"))
        accumulation = Accumulation("add", 0, value.dtype.lane, fused=value.dtype.kind == "float")
        factors = Product(right.dtype, self._context.tiles_for(value.tiles).cube)
        with self._nest(axes, value.span, accumulation, factors) as at:
            place, inner = at[:-deep], at[-deep:]
            a = self._elements.element(left, (*place[:-columns], *inner))
            with self._elements.inside() as statements:  # apart, as the two may be one value
                b = self._elements.element(right, (*place[:batch], *inner, *place[-columns:]))
            self._elements.block += statements
            self._store(write, place, apply("mul", a, b))

    def _bytes_of(self, data: Value) -> Buffer:
        element = self._elements.element(data, (ZERO,))
        assert isinstance(element, loops.Load)
        return element.buffer

    def _multiply_packed(self, write: Write) -> None:
        value, (left, data), attrs = write.value, write.value.operands, write.value.attrs(PackedProductAttrs)
        *rows, column = self._axes(write.extents, value.shape)
        pairs = zip(depth_of_packed(value), left.shape[len(rows) :], strict=True)
        depth = [Axis(counter("depth", stop), ZERO, stop, size, "reduction", role="depth") for stop, size in pairs]
        # Quantised rows are read in place, so a block that is cut short on an inner axis has no one stride.
        batch = len(rows) - 1 if left.op is QUANTISED and write.extents[1:-1] != left.shape[1:-1] else 0
        axes = [*rows[:batch], *(replace(axis, role="row") for axis in rows[batch:]), replace(column, role="column")]
        packing, down_columns = attrs.packing, attrs.down_columns
        routine: Final = "quantised" if left.op is QUANTISED else "transposing" if down_columns else "floats"
        matrix = PackedMatrix(self._bytes_of(data), packing, routine)
        factors = Product(FP32, self._context.tiles_for(value.tiles).cube, packed=True, matrix=matrix)
        with self._nest([*axes, *depth], value.span, Accumulation("add", 0, FP32, fused=True), factors) as at:
            a = self._elements.element(left, (*at[: len(rows)], *at[value.rank :]))
            b = loops.Load(matrix.data, (at[-1 if down_columns else len(rows)] // STRIP * packing.strip_bytes,))
            self._store(write, at[: value.rank], apply("mul", loops.change_lane(a, FP32), loops.change_lane(b, FP32)))

    def _look_up(self, write: Write) -> None:
        value, (data, positions), span = write.value, write.value.operands, write.value.span
        (*rows, along), attrs = self._axes(write.extents, value.shape), value.attrs(PackedRowsAttrs)
        if is_whole(value):
            advice = "matmul and subscripts of its rows use a packed matrix as it is"
            self._context.note(span, "stored", "a packed matrix is unpacked whole", advice)
        with self._nest(rows, span) as row:
            chosen = self._elements.checked_index(positions, row, index(attrs.packing.rows), span, attrs.from_end)
            line = self._elements.allocate("line", FP32, value.shape[-1:], span)
            self._elements.emit(row_call(self._bytes_of(data), attrs.packing, chosen, line, along.extent, span))
            with self._nest([along], span) as at:
                self._store(write, (*row, *at), loops.Load(line, at))

    def _quantised(self, value: Value) -> Buffer:
        (source,), span = value.operands, value.span
        *rows, along = self._axes(source.valid, source.shape)
        buffer = self._elements.allocate("quantised", INT8, quantised_shape(source.shape), span)
        with self._nest(rows, span) as row:
            line = self._elements.allocate("line", FP32, source.shape[-1:], span)
            with self._nest([along], span) as at:
                self._elements.emit(Store(line, at, self._elements.element(source, (*row, *at)), span))
            encoding = value.attrs(QuantiseAttrs).encoding
            self._elements.emit(quantise_call(line, along.extent, buffer, row, encoding, span))
        return buffer

    def _transform(self, write: Write) -> None:
        """Computes a block of lines into scratch, and has the routine transform those."""
        source, span = write.value.operands[0], write.span
        block = LinesBlock(write.value, self._context.target.lanes)
        axes = self._axes(source.valid, source.shape)
        with self._nest([axes[k] for k in block.outer_axes], span) as outer:
            with self._elements.inside() as body:
                staged = self._elements.allocate("lines", source.dtype, block.staged_shape, span)
                with self._nest(block.staged_axes, span) as within:
                    elements = [self._elements.element(x, block.position(outer, within)) for x in write.value.operands]
                    for part, element in enumerate(elements):
                        self._elements.emit(Store(staged, (index(part), *within), element, span))
                spare = self._elements.allocate("spare", source.dtype, (block.spare_size,), span)
                self._elements.emit(block.call(outer, staged, write.window.buffer, spare, is_alone=not self._loops))
            self._elements.block += block.in_loop(tuple(body))

    def _sort(self, write: Write) -> None:
        value, (source,), span = write.value, write.value.operands, write.span
        size, length, count, result = source.shape[-1], source.valid[-1], value.valid[-1], write.window.buffer
        *rows, along = self._axes(source.valid, source.shape)
        with self._nest(rows, span) as row:
            keys = self._elements.allocate("keys", source.dtype.lane, (size,), span)
            spare = self._elements.allocate("spare", result.dtype, (size * 4,), span)
            with self._nest([along], span) as at:
                self._elements.emit(Store(keys, at, self._elements.element(source, (*row, *at)), span))
            arguments: tuple[Index | loops.Region, ...] = (
                loops.Region(keys, (ZERO,), (length,), "read"),
                length,
                count,
                index(int(value.attrs(SortAttrs).descending)),
                loops.Region(result, (*row, ZERO), (*(ONE for _ in row), count), "write"),
                loops.Region(spare, (ZERO,), spare.shape, "write"),
            )
            self._elements.emit(loops.Call(f"tc_order_{keys.dtype.short}", arguments, "order", length * 32, span))
