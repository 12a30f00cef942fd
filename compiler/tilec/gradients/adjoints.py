"""Adjoints: the gradient of a value or a buffer, accumulated from the parts that its users contribute.

A part may have a smaller valid box than what it is the gradient of, and is zero outside that box. Parts are kept in at
least fp32. They are summed as values for as long as they can be, so that they fuse, and otherwise in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from tilec.diagnostics import Span
from tilec.ir.builder import current
from tilec.ir.index import Shape
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import accumulate, filled, is_whole, memory, widened, within
from tilec.ops.operands import valid_of
from tilec.ops.primitives import crop, read, read_whole
from tilec.ops.tiles import write

PartialAdd = Callable[[Buffer], None]
"""Adds a part to some of the elements of a gradient in memory."""


class Adjoint:
    """The gradient of one value or buffer. It belongs to the block that is being emitted when it is made."""

    def __init__(self, primal: Value | Buffer) -> None:
        self._primal, self._valid, self._block = primal, valid_of(primal), current().block
        self._parts: list[Value] = []
        self._pending: list[tuple[PartialAdd, Span]] = []
        self._buffer: Buffer | None = None

    @property
    def is_in_own_block(self) -> bool:
        return current().block is self._block

    @property
    def is_zero(self) -> bool:
        """Whether no part has come. In an inner loop one may have, from statements that are not yet emitted."""
        return self.is_in_own_block and not (self._parts or self._pending or self._buffer)

    @property
    def is_in_memory(self) -> bool:
        return bool(self._pending or self._buffer)

    def lies_in(self, buffer: Buffer) -> None:
        """Takes the gradient from a buffer that the caller gave, and that nothing will change."""
        self._buffer = buffer

    def add(self, part: Value) -> None:
        part = within(part, self._valid)
        if self.is_in_own_block:
            self._parts.append(part)
        else:
            accumulate(Window.at(self.memory()), part)

    def add_later(self, add_later: PartialAdd) -> None:
        """Adds a part to some elements. In its own block that waits, so that whole parts can replace the zero fill."""
        if self.is_in_own_block:
            self._pending.append((add_later, current().span))
        else:
            add_later(self.memory())

    def _sum(self) -> Value | None:
        parts, self._parts = self._parts, []
        if len({part.valid for part in parts}) > 1:
            parts = [widened(part, self._valid) for part in parts]
        return reduce(lambda a, b: ew.ADD.of([a, b], a.dtype.compute), parts) if parts else None

    def memory(self) -> Buffer:
        """A buffer with all the parts so far. It is filled in the adjoint's own block, ahead of the current code."""
        builder, primal = current(), self._primal
        inner, span, builder.block = builder.block, builder.span, self._block
        total = self._sum()
        if self._buffer is None:
            self._buffer = memory(f"d_{primal.name or 'tile'}", primal.dtype.compute, primal.shape)
            zeros = filled(0, primal.dtype, primal.shape, self._valid)
            write(Window.at(self._buffer), zeros if total is None else widened(total, self._valid))
        elif total is not None:
            accumulate(Window.at(self._buffer), total)
        for add_later, place in self._pending:
            builder.span = place
            add_later(self._buffer)
        self._pending, builder.block, builder.span = [], inner, span
        return self._buffer

    def total(self) -> Value | None:
        """The sum of the parts, or None for zero. Call it in the adjoint's own block, once all parts have come."""
        if buffer := self.memory() if self._pending else self._buffer:
            self._parts.append(read_whole(buffer, valid=self._valid))
        total, self._buffer = self._sum(), None
        self._parts = [total] if total else []
        return total

    def taken(self, window: Window, shape: Shape, extents: Shape, *, clears: bool) -> Value | None:
        """The gradient of a value that was written there. `clears` keeps it from what was there before."""
        if self.is_zero:
            return None
        if self.is_in_own_block and is_whole(window, extents) and (clears or not self.is_in_memory):
            total = self.total()
            self._parts = [] if clears else self._parts
            return total and crop(total, shape, total.valid)
        window = Window(self.memory(), window.offsets, window.axes, window.steps)
        part = read(window, shape, extents)
        if clears:
            write(window, filled(0, part.dtype, shape), extents)
        return part


Adjoints = dict[Value | Buffer, Adjoint]
"""The adjoints of the values of a replay, and of the buffers of the forward code, that need a gradient."""
Rule = Callable[[Value, Value, Adjoints], None]
"""Takes a value and its gradient, and gives its operands their parts."""
