"""Cuts a Fourier transform into blocks of lines, as routines/fourier.h takes them.

Along the last axis the lines are rows, and a block is some of those. Along another they are columns, side by side.
"""

from __future__ import annotations

from tilec.ir import loops
from tilec.ir.attributes import FourierAttrs
from tilec.ir.index import ONE, ZERO, Index, Shape, at_most, counter, index, maximum, minimum
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis
from tilec.ir.tile import Value
from tilec_runtime.routines import FOURIER_SHORT

_POINTS_PER_BLOCK = 2048
_LINES = 16  # the most lanes of any target
_WORK_PER_POINT = 24
_SPARE_PER_POINT, _SPARE_PER_LANE = 3, 24  # enough for all but long lines with large prime factors


class LinesBlock:
    def __init__(self, value: Value, lanes: int) -> None:
        source, attributes = value.operands[0], value.attrs(FourierAttrs)
        self._value, self._source, self._axis, self._form = value, source, attributes.axis, attributes.form
        signal = value if self._form == "to_real" else source
        self._length, size = signal.valid[self._axis], maximum(1, signal.shape[self._axis])
        others = [k for k in range(source.rank) if k != self._axis and source.shape[k] != ONE]
        self._across = others[-1] if others else None
        self.outer_axes = [k for k in range(source.rank) if k not in (self._axis, self._across)]
        # Too few columns would leave the lanes empty, and are better transposed to rows.
        self._as_columns = bool(others) and others[-1] > self._axis and not at_most(source.shape[others[-1]], 4)
        short = FOURIER_SHORT * (2 if self._form.endswith("real") else 1)
        if self._as_columns:
            self._step = index(_LINES * 8 // value.dtype.size)
            self.spare_size = (size + 2 * lanes) * _SPARE_PER_LANE * lanes
        else:
            whole_vectors = _LINES * maximum(index(_POINTS_PER_BLOCK // _LINES) // size, minimum(1, short - size))
            self._step = maximum(1, whole_vectors, minimum(_LINES // 2, index(_POINTS_PER_BLOCK) // size))
            self.spare_size = (
                size * _SPARE_PER_POINT + (minimum(size, 4 * FOURIER_SHORT) + 2 * lanes) * _SPARE_PER_LANE * lanes
            )
        self._total, most = (
            (ONE, ONE) if self._across is None else (source.valid[self._across], source.shape[self._across])
        )
        self._first = counter("first_line", self._total)
        self._start = ZERO if self._across is None else index(self._first)
        self._count = ONE if self._across is None else minimum(self._step, self._total - self._start)
        self._most = minimum(self._step, most)
        extents = ("line", self._count, self._most), ("point", source.valid[self._axis], source.shape[self._axis])
        self.staged_axes = [Axis(counter(name, extent), ZERO, extent, bound) for name, extent, bound in extents][
            self._order
        ]
        self.staged_shape = (index(len(value.operands)), *(axis.size for axis in self.staged_axes))

    @property
    def _order(self) -> slice:
        """What turns a line and a point into the order that they have in memory, and back."""
        return slice(None, None, -1 if self._as_columns else 1)

    def position(self, outer: Shape, within: Shape) -> Shape:
        """In the operand or a part of the result, of the element at `within` the block."""
        line, point = within[self._order]
        places = dict(zip(self.outer_axes, outer, strict=True)) | {self._axis: point, self._across: self._start + line}
        return tuple(places[k] for k in range(self._source.rank))

    def in_loop(self, body: loops.Block) -> loops.Block:
        if self._across is None:
            return body
        return (loops.For(self._first, ZERO, self._total, self._step, body, self._value.span),)

    def call(self, outer: Shape, staged: Buffer, result: Buffer, spare: Buffer, *, is_alone: bool) -> loops.Call:
        """`is_alone` says that no loop of the author's is around it. One long line then has the threads to itself."""
        steps = tuple([(ZERO, ONE, ZERO), (ZERO, ZERO, ONE)][self._order])
        extents = tuple(axis.stop for axis in self.staged_axes)
        parts = [loops.Region(staged, (index(k), ZERO, ZERO), (ONE, *extents), "read", steps) for k in (0, 1)]
        given: list[loops.Region] = parts if len(self._value.operands) == 2 else parts[:1] * 2
        rank, corner = self._source.rank, self.position(outer, (ZERO, ZERO))
        sizes = {self._across: self._count, self._axis: self._value.valid[self._axis - rank]}
        box = tuple(sizes.get(k, ONE) for k in range(rank))
        moves = tuple(tuple(index(int(k == axis)) for k in range(rank)) for axis in (self._across, self._axis))
        if self._form == "to_real":
            given += [loops.Region(result, corner, box, "write", moves)] * 2
        else:
            moves = tuple((ZERO, *move) for move in moves)
            given += [loops.Region(result, (index(k), *corner), (ONE, *box), "write", moves) for k in (0, 1)]
        form = ("forward", "inverse", "from_real", "to_real").index(self._form)
        settings: tuple[Index, ...] = tuple(
            map(index, (form, int(self._as_columns), int(is_alone and self._across is None)))
        )
        scratch = loops.Region(spare, (ZERO,), spare.shape, "write")
        kind, work = staged.dtype.short, self._count * self._length * _WORK_PER_POINT
        arguments: tuple[Index | loops.Region, ...] = (
            *settings,
            self._length,
            self._count,
            *given,
            scratch,
            spare.size,
        )
        return loops.Call(f"tc_fourier_{kind}", arguments, f"fourier_{kind}", work, self._value.span, may_fail=True)
