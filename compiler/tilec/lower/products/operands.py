"""The two operands of a matrix product, and how the runtime's routine gets at a block of each.

An operand is read in place, if strides can describe it. Otherwise it is first computed into a block of its own.
An element that several windows hold is computed once: a convolution stages a piece of its image, and no im2col matrix.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tilec.analysis.divergence import Divergence
from tilec.analysis.estimates import typical
from tilec.analysis.locality import in_memory_order
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import BF16, FP16, FP32, INT8, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, at_most, counter, index, maximum
from tilec.ir.loop_traversal import cloned, indices_mentioned, walk
from tilec.ir.loops import AnyNest, Apply, Block, Convert, Expression, Load, Region, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Group, Nest, size_of
from tilec.lower.axes import in_given_order

_READ_AS_FP32 = (FP16, BF16, INT8)
_CACHE_LINE = 64


@dataclass(frozen=True)
class SlidingWindow:
    """Two axes that are only ever used together, as `tap + ratio * window`."""

    tap: Axis
    window: Axis
    ratio: int

    def swept(self) -> Axis:
        tap, window, ratio = self.tap, self.window, self.ratio
        start, stop = tap.start + window.start * ratio, tap.stop + (window.stop - 1) * ratio
        return Axis(counter("source", stop, start), start, stop, maximum(0, tap.size + (window.size - 1) * ratio))


@dataclass(frozen=True)
class Operand:
    """An operand of a product: the statements that compute an element, and the axes of its matrix."""

    prelude: Block
    element: Expression
    row_axes: Group
    column_axes: Group
    dtype: DType
    span: Span

    @property
    def statements(self) -> Block:
        """The prelude and a use of the element, for the analyses."""
        return (*self.prelude, loops.use_of(self.element, self.span))

    @property
    def loaded(self) -> Load | None:
        """The element, if it is in memory as the routine can read it, with at most a widening."""
        element, compute = self.element, self.dtype.compute
        definitions = {s.buffer: s.value for s in self.prelude if isinstance(s, Store)}
        while isinstance(element, Convert) or (isinstance(element, Load) and element.buffer in definitions):
            if isinstance(element, Convert) and element.dtype is not FP32:
                return None
            element = element.operands[0] if isinstance(element, Convert) else definitions[element.buffer]
        if not isinstance(element, Load) or not all(isinstance(s, loops.Alloc | Store) for s in self.prelude):
            return None
        is_readable = element.buffer.dtype is compute or (compute is FP32 and element.buffer.dtype in _READ_AS_FP32)
        return element if is_readable and moves_forwards(element, self.row_axes + self.column_axes) else None

    @property
    def in_memory(self) -> Region | None:
        return self.matrix(element) if (element := self.loaded) else None

    def matrix(self, element: Load) -> Region | None:
        return matrix_of(element, self.row_axes, self.column_axes, "read")

    @property
    def is_transposed(self) -> bool:
        """Whether its columns, rather than its rows, are contiguous where it comes from."""
        return in_memory_order([*self.row_axes, *self.column_axes], self.statements)[-1] in self.row_axes

    @property
    def sliding_windows(self) -> list[SlidingWindow]:
        """The pairs of axes that count windows and run through them, where the windows leave no gaps."""
        found: list[SlidingWindow] = []
        indices = [at for statement in walk(self.statements) for at in indices_mentioned(statement)]
        for pair in ((a, b) for a in self.row_axes for b in self.column_axes):
            if not any(axis in (sliding.tap, sliding.window) for sliding in found for axis in pair):
                found += list(filter(None, (_sliding_window(a, b, indices) for a, b in (pair[::-1], pair))))[:1]
        return found

    def materialised(self, innermost: Axis | None = None) -> tuple[Block, Load]:
        """Statements that compute the block, and an element of it. It lies as its source does, but for `innermost`."""
        axes, places = [*self.row_axes, *self.column_axes], {}
        values: dict[Symbol, Index] = {}
        for sliding in (each for each in self.sliding_windows if innermost not in (each.tap, each.window)):
            swept = sliding.swept()
            axes = [swept if axis is sliding.tap else axis for axis in axes if axis is not sliding.window]
            values |= {sliding.tap.variable: index(swept.variable), sliding.window.variable: ZERO}
            places[swept.variable] = sliding.tap.variable + index(sliding.window.variable) * sliding.ratio
        axes = in_memory_order(axes, cloned(self.statements, values))
        laid_out = sorted(axes, key=lambda axis: axis is innermost)
        element = block_for("operand", self.dtype.compute, [(axis,) for axis in laid_out])
        if innermost is not None:
            element = replace(element, buffer=_spread_over_cache_sets(element.buffer))
        position = tuple(at.substitute(places) for at in element.position)
        return self._computed_into(element, axes, values), replace(element, position=position)

    def with_contiguous(self, axis: Axis) -> tuple[Block, Load]:
        """An element in memory of its own dtype, contiguous along the axis, after any statements that copy it there."""
        element = self.loaded
        is_ready = element and element.buffer.dtype is self.dtype.compute
        if element and is_ready and element.buffer.address(element.position).slope(axis.variable) == ONE:
            return (), element
        return self.materialised(innermost=axis)

    def region(self) -> tuple[Block, Region]:
        """The statements that put the operand in memory as a matrix, if it is not there yet, and that matrix."""
        if region := self.in_memory:
            return (), region
        statements, element = self.materialised()
        if (region := self.matrix(element)) is None:
            return self._copied(self.column_axes, self.row_axes) if self.is_transposed else self.row_by_row()
        return statements, region

    def row_by_row(self) -> tuple[Block, Region]:
        return self._copied(self.row_axes, self.column_axes)

    def _copied(self, outer: Group, inner: Group) -> tuple[Block, Region]:
        element = block_for("operand", self.dtype.compute, (outer, inner))
        region = self.matrix(element)
        assert region is not None
        return self._computed_into(element, [*outer, *inner], {}), region

    def _computed_into(self, element: Load, axes: list[Axis], values: dict[Symbol, Index]) -> Block:
        body = cloned((*self.prelude, Store(element.buffer, element.position, self.element, self.span)), values)
        return (loops.Alloc(element.buffer, self.span), *in_given_order((Nest(tuple(axes), body, self.span),)))


def product_operands(nest: AnyNest) -> tuple[Operand, Operand]:
    """A product's left operand, which does not depend on the columns, and its right, which does not on the rows."""
    (rows, columns, depth), (*prelude, store) = nest.groups, nest.body
    assert nest.product is not None and isinstance(store, Store) and isinstance(store.value, Apply)
    (left, right), dtype, span = store.value.operands, nest.product.operand_dtype, nest.span

    def needed(others: Group) -> Block:
        divergences = [Divergence(axis.variable, tuple(prelude)) for axis in others]
        return tuple(s for s in prelude if not any(v.of_statement(inner) for v in divergences for inner in walk([s])))

    first = Operand(needed(columns), left, rows, depth, dtype, span)
    return first, Operand(needed(rows), right, depth, columns, dtype, span)


def _with_inner_parts(at: Index) -> Iterator[Index]:
    yield at
    for atom in at.compounds:
        yield from (part for argument in atom.args for part in _with_inner_parts(argument))


def _sliding_window(tap: Axis, window: Axis, indices: list[Index]) -> SlidingWindow | None:
    if not all(at_most(1, axis.extent) or axis.role != "depth" for axis in (tap, window)):
        return None
    for part in (part for at in indices for part in _with_inner_parts(at)):
        small, large = (slope and slope.constant for slope in (part.slope(tap.variable), part.slope(window.variable)))
        if isinstance(small, int) and isinstance(large, int) and small and large % small == 0:
            ratio = large // small
            traded = {tap.variable: tap.variable + index(ratio), window.variable: index(window.variable) - 1}
            if 0 < ratio <= typical(tap.size) and all(at.substitute(traded) == at for at in indices):
                return SlidingWindow(tap, window, ratio)
    return None


def _spread_over_cache_sets(buffer: Buffer) -> Buffer:
    """With rows an odd number of cache lines apart. At a power of two, a column of vectors would evict itself."""
    *outer, size = buffer.shape
    line = _CACHE_LINE // buffer.dtype.size
    return replace(buffer, shape=(*outer, size + line)) if size.divide_exactly(index(4 * line)) else buffer


def block_for(name: str, dtype: DType, groups: Sequence[Group]) -> Load:
    """An element of a new buffer, which has an axis for each group."""
    position = [ZERO] * len(groups)
    for k, axis in ((k, axis) for k, group in enumerate(groups) for axis in group):
        position[k] = position[k] * axis.extent + (axis.variable - axis.start)
    return Load(Buffer(name, dtype, tuple(map(size_of, groups))), tuple(position))


def steps_of(element: Load, axes: Group) -> dict[Axis, Shape] | None:
    """How the element's position moves along each axis, or None unless it moves by fixed steps."""
    variables, steps = {axis.variable for axis in axes}, {}
    for axis in axes:
        slopes = (at.slope(axis.variable) for at in element.position)
        steps[axis] = tuple(s for s in slopes if s is not None and s.symbols.isdisjoint(variables))
    return steps if element.position and all(len(step) == len(element.position) for step in steps.values()) else None


def moves_forwards(element: Load, axes: Group) -> bool:
    """Whether the element moves by fixed, non-negative steps, so that a box describes what it covers."""
    steps = steps_of(element, axes)
    return steps is not None and all(at_most(0, slope) for step in steps.values() for slope in step)


def box_of(element: Load, steps: dict[Axis, Shape], mode: loops.Mode) -> Region:
    corner = tuple(at.substitute({axis.variable: axis.start for axis in steps}) for at in element.position)
    spans = (sum((step[k] * (axis.extent - 1) for axis, step in steps.items()), ZERO) for k in range(len(corner)))
    return Region(element.buffer, corner, tuple(span + 1 for span in spans), mode)


def matrix_of(element: Load, row_axes: Group, column_axes: Group, mode: loops.Mode) -> Region | None:
    """The block that an element covers, as a strided matrix. None unless each group of axes has a single stride."""
    if (steps := steps_of(element, (*row_axes, *column_axes))) is None:
        return None
    strides = {axis: element.buffer.address(step) for axis, step in steps.items()}
    for outer, inner in (*pairwise(row_axes), *pairwise(column_axes)):
        if all(strides[outer] != strides[inner] * whole for whole in (inner.extent, *inner.full_extents)):
            return None
    return replace(box_of(element, steps, mode), steps=(steps[row_axes[-1]], steps[column_axes[-1]]))
