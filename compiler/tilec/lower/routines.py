"""A block of a product as a call of the runtime's routine.

An operand is read where it lies, if strides can describe it. Otherwise it is first computed into a block of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.locality import in_memory_order
from tilec.analysis.variation import Variation
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import BF16, FP16, FP32, INT8, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, at_most, ceildiv, counter, index, minimum
from tilec.ir.loop_walks import cloned, map_blocks
from tilec.ir.loops import AnyNest, Apply, Block, Convert, Expression, For, Load, Region, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Nest
from tilec.lower.axes import in_given_order, restricted
from tilec_runtime.routines import MATMUL_SCRATCH_BYTES, PANEL, PANEL_EXTRA_DEPTH

_PRODUCTS_PER_CHEAP_OP = 2
_READ_AS_FP32 = (FP16, BF16, INT8)


@dataclass(frozen=True)
class Factor:
    """One side of a product: the statements that compute an element, and the axes of its matrix."""

    prelude: Block
    element: Expression
    down: Axis
    across: Axis
    dtype: DType
    span: Span

    @property
    def in_memory(self) -> Load | None:
        """The element, if it is there for the routine to read, with at most a widening."""
        element, held = self.element, self.dtype.held
        definitions = {s.buffer: s.value for s in self.prelude if isinstance(s, Store)}
        while isinstance(element, Convert) or (isinstance(element, Load) and element.buffer in definitions):
            if isinstance(element, Convert) and element.dtype is not FP32:
                return None
            element = element.operands[0] if isinstance(element, Convert) else definitions[element.buffer]
        if not isinstance(element, Load) or any(isinstance(s, loops.Let) for s in self.prelude):
            return None
        is_readable = element.buffer.dtype is held or (held is FP32 and element.buffer.dtype in _READ_AS_FP32)
        return element if is_readable and _matrix(element, self.down, self.across, "read") else None

    @property
    def is_transposed(self) -> bool:
        """Whether its columns, rather than its rows, are contiguous where it comes from."""
        use = loops.Let(self.down.variable, self.element, self.span)
        return in_memory_order([self.down, self.across], (*self.prelude, use))[-1] is self.down

    def region(self) -> tuple[Block, Region]:
        """Where the routine finds it, after the statements that put it there."""
        statements: Block = ()
        if (element := self.in_memory) is None:
            axes = (self.across, self.down) if self.is_transposed else (self.down, self.across)
            element = _block_for("operand", self.dtype.held, axes)
            body = cloned((*self.prelude, Store(element.buffer, element.position, self.element, self.span)))
            statements = (loops.Alloc(element.buffer, self.span), *in_given_order((Nest(axes, body, self.span),)))
        region = _matrix(element, self.down, self.across, "read")
        assert region is not None
        return statements, region


def factors_of(nest: AnyNest) -> tuple[Factor, Factor]:
    """The left one does not depend on the columns, nor the right one on the rows."""
    (*_, rows, columns, depth), (*prelude, store) = nest.axes, nest.body
    assert nest.product is not None and isinstance(store, Store) and isinstance(store.value, Apply)
    left, right = store.value.operands

    def needed(other: Axis) -> Block:
        variation = Variation(other.variable, tuple(prelude))
        return tuple(statement for statement in prelude if not variation.of_statement(statement))

    dtype, span = nest.product.factors, nest.span
    return Factor(needed(columns), left, rows, depth, dtype, span), Factor(
        needed(rows), right, depth, columns, dtype, span
    )


def packed_once(nest: AnyNest) -> tuple[Block, AnyNest]:
    """Statements that pack all of the right operand, and the product that reads it packed."""
    (left, right), store, span = factors_of(nest), nest.body[-1], nest.span
    assert nest.product is not None and isinstance(store, Store)
    depth, columns = right.down, right.across
    panel_bytes = (depth.size + PANEL_EXTRA_DEPTH) * PANEL * max(2, right.dtype.held.size)
    packed = Buffer("packed", INT8, (ceildiv(columns.size, PANEL), panel_bytes))
    panel = counter("panel", ceildiv(columns.stop, PANEL))
    first = index(panel) * PANEL
    _, part = factors_of(restricted(nest, columns, first, minimum(first + PANEL, columns.stop)))
    statements, source = part.region()
    width, kind = part.across.extent, _routines_for(right.dtype)
    arguments = (depth.stop, width, source, Region(packed, (index(panel), ZERO), (ONE, panel_bytes), "write"))
    call = loops.Call(f"tc_pack_{kind}", arguments, f"matmul_{kind}", depth.stop * width * 2, span)
    packing = For(panel, ZERO, ceildiv(columns.stop, PANEL), ONE, (*statements, call), span)
    ready = Load(packed, (index(columns.variable) // PANEL, ZERO))
    term = Apply("mul", (left.element, ready), left.element.dtype, left.element.dtype)
    body = (*left.prelude, replace(store, value=term))
    return (loops.Alloc(packed, span), packing), replace(nest, body=body, product=replace(nest.product, packed=True))


def with_routines(block: Block) -> Block:
    """The nests that scheduling has left are blocks of products."""
    return tuple(new for s in block for new in (_guarded(s) if isinstance(s, Nest) else [map_blocks(s, with_routines)]))


def _guarded(nest: AnyNest) -> Block:
    """A routine takes no empty block."""
    statements, least = tuple(_calls(nest)), minimum(*(axis.extent for axis in nest.axes[:2]))
    return statements if at_most(1, least) else (loops.If(loops.less(ZERO, least), statements, nest.span),)


def _calls(nest: AnyNest) -> Iterator[Statement]:
    (rows, columns, depth), store, span = nest.axes, nest.body[-1], nest.span
    assert nest.product and nest.accumulation and isinstance(store, Store)
    result, dtype = Load(store.buffer, store.position), nest.accumulation.dtype
    is_direct = store.buffer.dtype is dtype and store.combine in (None, "add")
    is_direct &= store.buffer.address(store.position).slope(columns.variable) == ONE
    # Threads may sum into copies of the tensor, in which only the last axis is contiguous.
    is_direct &= bool(store.position) and store.position[-1].slope(columns.variable) == ONE
    is_direct &= _matrix(result, rows, columns, "write") is not None
    sums = result if is_direct else _block_for("block", dtype, (rows, columns))
    adds = is_direct and store.combine is not None
    if not is_direct:
        yield loops.Alloc(sums.buffer, span)
    if depth.grain is None:
        yield from _multiplied(nest, sums, adds)
    else:  # stretches of the depth fold into the sums, so threads can share them
        if not adds:
            clearing = Store(sums.buffer, sums.position, loops.Const(0, dtype), span)
            yield from in_given_order((Nest((rows, columns), (clearing,), span),))
        first = counter("first_depth", depth.stop)
        stretch = restricted(nest, depth, index(first), first + minimum(depth.grain, depth.stop - first))
        yield For(first, ZERO, depth.stop, depth.grain, tuple(_multiplied(stretch, sums, True)), span)
    if not is_direct:
        yield from in_given_order((Nest((rows, columns), (replace(store, value=sums),), span),))


def _multiplied(nest: AnyNest, sums: Load, adds: bool) -> Iterator[Statement]:
    (rows, columns, depth), (left, right), span = nest.axes, factors_of(nest), nest.span
    assert nest.product is not None
    statements, a = left.region()
    yield from statements
    if nest.product.packed and isinstance(right.element, Load):
        b = Region(right.element.buffer, (columns.start // PANEL, ZERO), (ONE, ONE), "read", ((ONE, ZERO),), depth.stop)
    else:
        statements, b = right.region()
        yield from statements
    c = _matrix(sums, rows, columns, "add" if adds else "write")
    assert c is not None
    scratch, cube = Buffer("packing_room", INT8, (index(MATMUL_SCRATCH_BYTES),)), nest.product.cube
    options = (index(int(adds)), index(cube[1] if cube else 0), Region(scratch, (ZERO,), (ONE,), "write"))
    work = (rows.extent + 2 * _PRODUCTS_PER_CHEAP_OP) * columns.extent * (depth.extent // _PRODUCTS_PER_CHEAP_OP + 1)
    library = f"matmul_{_routines_for(nest.product.factors)}"
    yield loops.Alloc(scratch, span)
    yield loops.Call(
        f"tc_{library}", (rows.extent, columns.extent, depth.extent, a, b, c, *options), library, work, span
    )


def _routines_for(factors: DType) -> str:
    return (BF16 if factors is BF16 else factors.held).short


def _block_for(name: str, dtype: DType, axes: tuple[Axis, Axis]) -> Load:
    buffer = Buffer(name, dtype, tuple(axis.size for axis in axes))
    return Load(buffer, tuple(axis.variable - axis.start for axis in axes))


def _matrix(element: Load, down: Axis, across: Axis, mode: loops.Mode) -> Region | None:
    """The block that an element sweeps, if it moves through memory by fixed steps."""
    starts = {axis.variable: axis.start for axis in (down, across)}
    slopes = [[at.slope(axis.variable) for at in element.position] for axis in (down, across)]
    steps: list[Shape] = [tuple(s for s in row if s is not None and s.symbols.isdisjoint(starts)) for row in slopes]
    if not element.position or any(len(step) < len(element.position) for step in steps):
        return None
    corner = tuple(at.substitute(starts) for at in element.position)
    extents: tuple[Index, Index] = down.extent, across.extent
    return Region(element.buffer, corner, loops.matrix_box(steps[0], steps[1], extents), mode, tuple(steps))
