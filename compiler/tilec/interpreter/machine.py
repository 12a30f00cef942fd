"""Runs tile IR statement by statement. A value is a NumPy array of its valid box, in its compute dtype."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilec.diagnostics import InternalError
from tilec.interpreter import finite
from tilec.interpreter.races import RaceDetector, covered_accesses
from tilec.interpreter.unwritten import Unwritten, box
from tilec.ir import tile
from tilec.ir.attributes import GatherAttrs, PackedRowsAttrs
from tilec.ir.index import Index, Shape, Symbol, wrap
from tilec.ir.memory import Buffer, Window
from tilec.ops.checks import OUT_OF_RANGE
from tilec.ops.primitives import Array, Extents, Key, window_key

Exchange = Callable[[tile.Collective, Array, Array], None]
_COMBINES: dict[str, np.ufunc] = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}


def run(
    function: tile.Function,
    arrays: Mapping[Buffer, Array],
    symbols: Mapping[Symbol, int],
    exchange: Exchange | None = None,
    *,
    stop_at_nan: bool = False,
) -> None:
    """Runs a kernel. `arrays` holds every parameter and result, and `symbols` every symbol known at launch.

    `exchange(statement, source, destination)` performs a collective.
    """
    with np.errstate(all="ignore"):
        _Machine(arrays, symbols, exchange, stop_at_nan).run(function)


class _Machine:
    def __init__(
        self,
        arrays: Mapping[Buffer, Array],
        symbols: Mapping[Symbol, int],
        exchange: Exchange | None,
        stop_at_nan: bool,
    ) -> None:
        self._arrays = dict(arrays)
        self._symbols = dict(symbols)
        self._exchange, self._stops_at_nan = exchange, stop_at_nan
        self._values: dict[tile.Value, Array] = {}
        self._unwritten = Unwritten(self._arrays, self._values)
        self._detectors: list[RaceDetector] = []
        self._covered: dict[tile.Statement, tile.Statement] = {}

    def run(self, function: tile.Function) -> None:
        self._covered = covered_accesses(function.body)
        for result in function.signature.results:
            if result.buffer.may_stay_unwritten:
                self._arrays[result.buffer][...] = 0
            elif result.made_at:
                self._unwritten.allocate(result.buffer, result.made_at)
        self._block(function.body)
        for buffer in self._arrays:
            if buffer.is_argument:
                self._unwritten.check_delivered(buffer)

    def _index(self, index: Index) -> int:
        return wrap(index.evaluate(self._symbols))

    def _indices(self, indices: Shape) -> Extents:
        return tuple(map(self._index, indices))

    def _block(self, block: tile.Block) -> str | None:
        """Runs a block, and returns the kind of the jump that ended it, if one did."""
        for statement in block:
            if jump := self._statement(statement):
                return jump
        return None

    def _statement(self, statement: tile.Statement) -> str | None:
        match statement:
            case tile.Value():
                self._evaluate(statement)
            case tile.Alloc():
                self._allocate(statement)
            case tile.Write():
                self._write(statement)
            case tile.Scatter():
                self._scatter(statement)
            case tile.Let(symbol, value, span):
                self._unwritten.check_used(value, span)
                self._symbols[symbol] = int(self._values[value])
            case tile.Check():
                self._check(statement)
            case tile.Print(message, span):
                for value in message.values:
                    self._unwritten.check_used(value, span)
                print(self._text(message, ()), end="", flush=True)
            case tile.Collective():
                self._collective(statement)
            case tile.Loop():
                self._loop(statement)
            case tile.If(condition, then, otherwise, span):
                self._unwritten.check_used(condition, span)
                return self._block(then if self._values[condition] else otherwise)
            case tile.Forever(body):
                while self._block(body) != "break":
                    pass
            case tile.Jump(kind):
                return kind
        return None

    def _loop(self, loop: tile.Loop) -> None:
        outer, detector = self._detectors, RaceDetector(loop, self._arrays)
        self._detectors = [*outer, detector] if loop.assumed_parallel else outer
        for iteration, position in enumerate(range(*self._indices((loop.start, loop.stop, loop.step)))):
            self._symbols[loop.variable], detector.iteration = position, iteration
            if self._block(loop.body) == "break":
                break
        self._detectors = outer

    def _attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, tuple):
            return tuple(map(self._attribute, attribute))
        return self._index(attribute) if isinstance(attribute, Index) else attribute

    def _evaluate(self, value: tile.Value) -> None:
        valid, compute = self._indices(value.valid), value.dtype.compute.numpy
        if 0 in valid:
            self._values[value] = np.empty(valid, compute)
            self._unwritten.clear(value)
            return
        operands = [self._values[operand] for operand in value.operands]
        attributes = {name: self._attribute(attribute) for name, attribute in vars(value.attributes).items()}
        if window := tile.window_read(value):
            key = self._key(window, valid, value)
            self._touch(window.buffer, key, "read", value)
            attributes["window"] = self._arrays[window.buffer][key]
            self._unwritten.read(value, window.buffer, key)
        else:
            if value.op.kind == "elementwise":
                operands = [box(operand, valid) for operand in operands]
            elif value.op.kind == "gather":
                gather = value.attrs(GatherAttrs)
                limits = (size for size, axis in zip(operands[0].shape, gather.axes, strict=True) if axis is None)
                for positions, limit in zip(value.operands[1:], limits, strict=True):
                    self._positions(positions, valid, limit, value, from_end=gather.from_end)
            elif value.op.kind == "unpack":
                rows = value.attrs(PackedRowsAttrs)
                self._positions(value.operands[1], valid[:-1], rows.packing.rows, value, from_end=rows.from_end)
            self._unwritten.compute(value, valid, attributes)
        result = np.asarray(value.op.reference(valid, value.dtype, *operands, **attributes))
        if result.shape != valid and result.ndim:
            raise InternalError(value.span.describe(f"`{value.op.name}` gives {result.shape}, not {valid}"))
        self._values[value] = np.broadcast_to(result.astype(compute, copy=False), valid)
        if self._stops_at_nan and operands and value.dtype.is_inexact:
            name = f"`{value.name}`" if value.name else f"`{value.op.name}`"
            by_element = value.op.kind == "elementwise"
            finite.check_made(name, self._values[value], operands, value.span, by_element=by_element)

    def _positions(
        self,
        positions: tile.Value,
        extents: Extents,
        limit: int,
        user: tile.Statement,
        *,
        from_end: bool = False,
    ) -> Array:
        self._unwritten.check_used(positions, user.span, extents)
        array = box(self._values[positions], extents).astype(np.int64)
        outside = array[(array < -limit * from_end) | (array >= limit)]
        if outside.size:
            raise user.span.failure(OUT_OF_RANGE.format(outside[0], limit))
        return array

    def _key(self, window: Window, extents: Extents, statement: tile.Statement) -> Key:
        offsets = self._indices(window.offsets)
        key = window_key(extents, offsets, window.axes, window.steps)
        array = self._arrays[window.buffer]
        starts_inside = all(0 <= at < size for at, size in zip(offsets, array.shape, strict=True))
        if not starts_inside or array[key].shape != extents:
            raise InternalError(statement.span.describe(f"{extents} at {offsets} lies outside {array.shape}"))
        return key

    def _touch(self, buffer: Buffer, key: Key, kind: str, statement: tile.Statement) -> None:
        if statement in self._covered:
            for detector in self._detectors:
                detector.touch(buffer, key, kind, statement.span)

    def _allocate(self, alloc: tile.Alloc) -> None:
        buffer = alloc.buffer
        self._arrays[buffer] = np.zeros(self._indices(buffer.shape), buffer.dtype.numpy)
        is_reported = buffer.role == "local" and not buffer.may_stay_unwritten
        self._unwritten.allocate(buffer, alloc.span if is_reported else None)
        for detector in self._detectors:
            detector.private.add(buffer)

    def _write(self, write: tile.Write) -> None:
        extents, buffer = self._indices(write.extents), write.window.buffer
        if 0 in extents:
            return
        meant = self._covered.get(write)
        if isinstance(meant, tile.Write) and 0 not in (changed := self._indices(meant.extents)):
            self._touch(buffer, self._key(write.window, changed, write), meant.combine or "write", write)
        key = self._key(write.window, extents, write)
        array, new = self._arrays[buffer], box(self._values[write.value], extents)
        operands = [array[key].astype(new.dtype), new] if write.combine else [new]
        array[key] = _COMBINES[write.combine](*operands) if write.combine else new
        if self._stops_at_nan and buffer.dtype.is_inexact:
            what = f"the write to `{buffer.name}`"
            finite.check_made(what, array[key].astype(new.dtype), operands, write.span, by_element=True)
        self._unwritten.write(buffer, key, write.value, extents, combines=bool(write.combine))

    def _scatter(self, scatter: tile.Scatter) -> None:
        extents, array = self._indices(scatter.extents), self._arrays[scatter.buffer]
        coordinates = list(np.indices(extents))
        coordinates[scatter.axis] = self._positions(scatter.positions, extents, array.shape[scatter.axis], scatter)
        key = tuple(along.ravel() for along in coordinates)  # flat, so that NumPy goes through it in order
        self._touch(scatter.buffer, key, scatter.combine or "write", scatter)
        new = box(self._values[scatter.value], extents).ravel()
        old = array[key] if self._stops_at_nan and scatter.buffer.dtype.is_inexact else None
        if scatter.combine:
            _COMBINES[scatter.combine].at(array, key, new)
        else:
            array[key] = new
        if old is not None:
            what = f"the write to `{scatter.buffer.name}`"
            finite.check_made(what, array[key].reshape(extents), [old, new], scatter.span, by_element=False)
        self._unwritten.write(scatter.buffer, key, scatter.value, extents, combines=bool(scatter.combine))

    def _collective(self, collective: tile.Collective) -> None:
        if self._exchange is None:
            raise InternalError(collective.span.describe("a collective runs without a communicator"))
        self._unwritten.check_used(collective.value, collective.span)
        self._exchange(collective, self._values[collective.value].copy(order="C"), self._arrays[collective.result])

    def _check(self, check: tile.Check) -> None:
        self._unwritten.check_used(check.condition, check.span)
        holds = self._values[check.condition]
        if not holds.all():
            first = np.unravel_index(holds.argmin(), holds.shape)
            raise check.span.failure(self._text(check.message, first))

    def _text(self, message: tile.Message, element: tuple[Any, ...]) -> str:
        fields = (self._values[value][element if value.rank else ()].item() for value in message.values)
        return message.template.format(*fields)
