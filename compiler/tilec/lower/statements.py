"""Tile IR to loop IR: one loop nest for each stored value and each effect, over the valid extents alone."""

from __future__ import annotations

from dataclasses import replace

from tilec.context import Context
from tilec.ir import loops, tile
from tilec.ir.dtypes import FP32, FP64, identity
from tilec.ir.index import ZERO, Index, Shape, at_most, index, maximum, minimum, product
from tilec.ir.loops import Apply, Const, Expression, Load, change_lane
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Value, Write
from tilec.lower.elements import Nests, name_of
from tilec.lower.lower_matmul import Products
from tilec.lower.sums import TERMS_PER_LANE
from tilec.ops import elementwise as ew
from tilec.ops.indexing import ORDER
from tilec.ops.layout import CONCAT
from tilec.ops.reductions import CUMSUM, REDUCE
from tilec.ops.tiles import OVERLAY
from tilec.schedule.placement import Placement


def lower(function: tile.Function, context: Context) -> loops.Function:
    return loops.Function(function.signature, _Lowering(function.body, context).block(function.body))


class _Lowering:
    def __init__(self, body: tile.Block, context: Context) -> None:
        self._context = context
        self._placement = Placement(body)
        self._nests = Nests(self._placement, context)
        self._products = Products(self._nests)

    def block(self, block: tile.Block) -> loops.Block:
        with self._nests.inside() as statements:
            for statement in block:
                self._statement(statement)
                self._nests.forget_elements()
        return tuple(statements)

    def _statement(self, statement: tile.Statement) -> None:
        nests, span = self._nests, statement.span
        match statement:
            case Value():
                if statement in self._placement.stored:
                    self._materialize(statement)
                elif statement.rank and statement.op.kind in ("elementwise", "gather"):
                    self._context.note(span, "fused", "its elementwise ops run inside the loops that use their results")
                self._products.pack_if_reused(statement)
            case tile.Alloc():
                nests.emit(loops.Alloc(statement.buffer, span))
            case Write() if source := self._placement.reshaped_result(statement):
                result = statement.window
                alias = Buffer(result.buffer.name, result.buffer.dtype, source.shape)
                nests.emit(loops.Alias(alias, ZERO, result, result, span))
                self._write(replace(statement, window=Window.at(alias), value=source, extents=source.shape))
            case Write():
                self._write(statement)
            case tile.Scatter():
                self._scatter(statement)
            case tile.Let():
                nests.emit(loops.Let(statement.symbol, nests.element(statement.value), span))
            case tile.Check(condition, message):
                with nests.over(condition.valid, span) as at:
                    values = tuple(nests.element(value, at if value.rank else ()) for value in message.values)
                    nests.emit(loops.Check(nests.element(condition, at), message.template, values, span))
            case tile.Print(message):
                nests.emit(loops.Print(message.template, tuple(map(nests.element, message.values)), span))
            case tile.Collective(kind, combine, value, result):
                nests.emit(loops.Collective(kind, combine, value.dtype, self._contiguous(value), result, span))
            case tile.Loop(variable, start, stop, step, body, _, promised):
                nests.emit(loops.For(variable, start, stop, step, self.block(body), span, "author", None, promised))
            case tile.If(condition, then, otherwise):
                nests.emit(loops.If(nests.element(condition), self.block(then), span, self.block(otherwise)))
            case tile.Forever():
                nests.emit(loops.Forever(self.block(statement.body), span))
            case tile.Jump():
                nests.emit(statement)

    def _materialize(self, value: Value) -> None:
        buffer = self._nests.allocate(name_of(value), value.dtype.held, value.shape, value.span)
        if value.op is REDUCE:
            self._reduce(value, buffer)
        elif value.op is CUMSUM:
            self._running_sums(value, buffer)
        elif value.op is ORDER:
            self._order(value, buffer)
        else:
            self._write(Write(Window.at(buffer), value, value.valid, value.span, value.tiles))
        if value.rank and value.op.kind != "reduce":
            self._context.note(value.span, "stored", f"{_label(value)} is stored: {self._placement.stored[value]}")
        self._nests.homes[value] = lambda position: Load(buffer, position)

    def _contiguous(self, value: Value) -> Buffer:
        """A buffer that holds just this value: the local tensor that it reads, or else a copy."""
        window = tile.window_read(value) if value not in self._nests.homes else None
        if window and window == Window.at(window.buffer) and not window.buffer.is_argument:
            buffer = window.buffer
            if (buffer.shape, buffer.dtype) == (value.shape, value.dtype.held):
                return buffer
        buffer = self._nests.allocate(name_of(value), value.dtype.held, value.shape, value.span)
        self._write(Write(Window.at(buffer), value, value.shape, value.span, value.tiles))
        return buffer

    def _write(self, write: Write) -> None:
        value, nests = write.value, self._nests
        lazy = value not in nests.homes
        if lazy and value.op is OVERLAY:
            self._overlay(write)
        elif lazy and value.op is CONCAT:
            self._concat(write)
        elif lazy and self._products.is_pending(self._placement.epilogue_of(value)):
            self._products.write(write)
        else:
            self._write_box(write, value, (ZERO,) * value.rank, write.extents)

    def _write_box(self, write: Write, value: Value, corner: Shape, extents: Shape) -> None:
        nests = self._nests
        with nests.over(extents, write.span, write.tiles) as offset:
            at = tuple(start + step for start, step in zip(corner, offset, strict=True))
            own = value in self._placement.stored and value not in nests.homes
            element = nests.compute(value, at) if own else nests.element(value, at)
            nests.store(write.window.buffer, write.window.position(at), element, write.span, write.combine)

    def _overlay(self, write: Write) -> None:
        """The top, and then the ground in one box per axis: past the top on that axis, within it on earlier ones."""
        top, ground = write.value.operands
        covered = tuple(map(minimum, top.valid, write.extents))
        if ground not in self._nests.homes and ground.op in (OVERLAY, CONCAT):
            self._placement.stored[ground] = "it is put together from pieces"
            self._materialize(ground)
        self._write(replace(write, value=top, extents=covered))
        for axis in reversed(range(top.rank)):
            corner = tuple(covered[k] if k == axis else ZERO for k in range(top.rank))
            extents = (*covered[:axis], write.extents[axis] - covered[axis], *write.extents[axis + 1 :])
            self._write_box(write, ground, corner, extents)

    def _concat(self, write: Write) -> None:
        axis, start = write.value.attributes["axis"], ZERO
        for part in write.value.operands:
            corner = [start if k == axis else ZERO for k in range(part.rank)]
            extents = list(write.extents)
            extents[axis] = maximum(0, minimum(part.valid[axis], write.extents[axis] - start))
            window = write.window.last_axes(part.rank, corner)
            self._write(replace(write, window=window, value=part, extents=tuple(extents)))
            start += part.shape[axis]

    def _scatter(self, scatter: tile.Scatter) -> None:
        nests, axis, span = self._nests, scatter.axis, scatter.span
        with (
            nests.over(scatter.extents[:axis], span, axes_after=scatter.buffer.rank - axis) as outer,
            nests.over(scatter.extents[axis : axis + 1], span, None, scatter.buffer.rank - axis - 1, "ordered") as own,
            nests.over(scatter.extents[axis + 1 :], span) as inner,
        ):
            at = (*outer, *own, *inner)
            chosen = nests.checked_index(scatter.positions, at, scatter.buffer.shape[axis], span)
            element = nests.element(scatter.value, at)
            nests.store(scatter.buffer, (*outer, chosen, *inner), element, span, scatter.combine)

    def _reduce(self, value: Value, result: Buffer) -> None:
        """The source is walked in its own order, so the axes kept after the first reduced one index the totals."""
        nests, span, (source,) = self._nests, value.span, value.operands
        axes, combine = value.attributes["axes"], value.attributes["combine"]
        first = axes[0]
        kept = [axis - first for axis in range(first, source.rank) if axis not in axes]
        lanes = self._context.target.lanes if axes == (source.rank - 1,) else 1
        short = at_most(product(source.shape[axis] for axis in axes), TERMS_PER_LANE * lanes)
        wide = value.dtype.lane is FP32 and (combine == "mul" or (combine == "add" and not short))
        lane = FP64 if wide else value.dtype.lane
        start = Const(0 if combine == "add" else identity(combine, value.dtype), lane)
        with nests.over(value.valid[:first], span, value.tiles, source.rank - first) as outer:
            total = nests.allocate(f"running_{name_of(value)}", lane, value.shape[first:], span)
            with nests.over(value.valid[first:], span) as at:
                nests.store(total, at, start, span)
            with nests.over(source.valid[first:], span, value.tiles) as inner:
                term = self._term(source, (*outer, *inner), combine)
                nests.store(total, tuple(inner[k] for k in kept), change_lane(term, lane), span, combine)
            with nests.over(value.valid[first:], span) as at:
                nests.store(result, (*outer, *at), change_lane(Load(total, at), value.dtype.lane), span)

    def _term(self, source: Value, position: Shape, combine: str) -> Expression:
        """A product directly under a sum is marked, as it may be added without being rounded first."""
        fusable = combine == "add" and source.op is ew.MUL.op and source.dtype.kind == "float"
        if not fusable or source in self._nests.homes:
            return self._nests.element(source, position)
        term = self._nests.compute(source, position)
        return replace(term, op="product") if isinstance(term, Apply) else term

    def _running_sums(self, value: Value, result: Buffer) -> None:
        nests, span, axis = self._nests, value.span, value.attributes["axis"]
        lane, rest = FP64 if value.dtype.kind == "float" else value.dtype, value.valid[axis + 1 :]
        with nests.over(value.valid[:axis], span, axes_after=value.rank - axis) as outer:
            total = nests.allocate("total", lane, value.shape[axis + 1 :], span)
            with nests.over(rest, span) as at:
                nests.store(total, at, Const(identity("add", lane), lane), span)
            with (
                nests.over(value.valid[axis : axis + 1], span, None, len(rest), "ordered") as own,
                nests.over(rest, span) as at,
            ):
                term = change_lane(nests.element(value.operands[0], (*outer, *own, *at)), lane)
                nests.store(total, at, loops.apply("add", Load(total, at), term), span)
                nests.store(result, (*outer, *own, *at), change_lane(Load(total, at), value.dtype.lane), span)

    def _order(self, value: Value, result: Buffer) -> None:
        nests, span, (source,) = self._nests, value.span, value.operands
        size, length, count = source.shape[-1], source.valid[-1], value.valid[-1]
        with nests.over(value.valid[:-1], span, axes_after=1) as row:
            keys = nests.allocate("keys", source.dtype.lane, (size,), span)
            spare = nests.allocate("spare", result.dtype, (size * 4,), span)
            with nests.over((length,), span) as at:
                nests.store(keys, at, nests.element(source, (*row, *at)), span)
            arguments: tuple[Index | loops.Region, ...] = (
                loops.Region(keys, (ZERO,), (length,), "read"),
                length,
                count,
                index(int(value.attributes["descending"])),
                loops.Region(result, (*row, ZERO), (*(index(1) for _ in row), count), "write"),
                loops.Region(spare, (ZERO,), spare.shape, "write"),
            )
            nests.emit(loops.Call(f"tc_order_{keys.dtype.short}", arguments, "order", length * 32, span))


def _label(value: Value) -> str:
    return f"`{value.name}`" if value.name else f"the {name_of(value)}"
