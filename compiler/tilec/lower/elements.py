"""Fusion by index function: the expression for one element of a value, composed back to the nearest memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.attributes import ConstantAttrs, GatherAttrs, IndexAttrs, PadAttrs, ReadAttrs, ReduceAttrs
from tilec.ir.dtypes import BF16, BOOL, FP16, FP32, FP64, INT64, DType
from tilec.ir.index import Index, Shape, Symbol, at_most, index
from tilec.ir.loops import Apply, Const, Expression, IndexValue, Load, apply, change_lane, compare, narrowed
from tilec.ir.memory import Buffer
from tilec.ir.placement import Placement
from tilec.ir.tile import INDEX, Value
from tilec.ops.checks import OUT_OF_RANGE
from tilec.ops.movement.indexing import GATHER
from tilec.ops.movement.windows import PAD
from tilec.ops.primitives import CAST, CONSTANT, IOTA, READ

_DEEPEST_C_EXPRESSION = 4
_NOUNS = {"add": "sum", "sub": "difference", "mul": "product", "div": "quotient", "maximum": "max", "minimum": "min"}
_CANNOT_OVERFLOW = {"maximum", "minimum", "where", "and", "or", "xor", "shr", "remainder", "sign"}


class Elements:
    """Builds the expression for an element of a value, and collects the statements that it needs in `block`."""

    def __init__(self, placement: Placement) -> None:
        self.block: list[loops.Statement] = []
        self.buffers_of: dict[Value, Buffer] = {}  # the stored values that have been computed
        self._placement = placement
        self._computed: dict[tuple[Value, Shape], Expression] = {}

    def emit(self, statement: loops.Statement) -> None:
        """Appends a statement. Memory may change, so the expressions computed so far are forgotten."""
        self.block.append(statement)
        self._computed = {}

    @contextmanager
    def inside(self) -> Iterator[list[loops.Statement]]:
        outer, self.block, self._computed = self.block, [], {}
        yield self.block
        self.block, self._computed = outer, {}

    def allocate(self, name: str, dtype: DType, shape: Shape, span: Span) -> Buffer:
        buffer = Buffer(name, dtype if shape else dtype.lane, shape)
        self.block.append(loops.Alloc(buffer, span))
        return buffer

    def element(self, value: Value, position: Shape = ()) -> Expression:
        if value in self.buffers_of:
            return Load(self.buffers_of[value], position)
        if (value, position) not in self._computed:
            expression = self.compute(value, position)
            is_deep = _depth(expression) > _DEEPEST_C_EXPRESSION
            is_worth_a_name = value.name or value in self._placement.shared or is_deep
            if isinstance(expression, Apply) and is_worth_a_name:
                expression = self._named(name_of(value), expression, value.span)
            self._computed[value, position] = expression
        return self._computed[value, position]

    def compute(self, value: Value, position: Shape) -> Expression:
        """The element from its operands, even if the value is stored."""
        op = value.op
        if op is CONSTANT:
            return Const(value.attrs(ConstantAttrs).number, value.dtype.lane)
        if op is INDEX or op is IOTA:
            return IndexValue(position[0] if position else value.attrs(IndexAttrs).index)
        if op is READ:
            window = value.attrs(ReadAttrs).window
            return Load(window.buffer, window.position(position))
        if op.index_map:
            return self.element(value.operands[0], op.index_map(value, position))
        if op is GATHER:
            return self._gathered(value, position)
        if op is PAD:
            return self._padded(value, position)
        operands = [self.element(operand, position if operand.rank else ()) for operand in value.operands]
        return cast(operands[0], value.dtype) if op is CAST else _elementwise(value, operands)

    def _gathered(self, value: Value, position: Shape) -> Expression:
        (source, *subscripts), from_end = value.operands, value.attrs(GatherAttrs).from_end
        chosen = (
            self.checked_index(subscripts.pop(0), position, extent, value.span, from_end)
            if axis is None
            else position[axis]
            for axis, extent in zip(value.attrs(GatherAttrs).axes, source.valid, strict=True)
        )
        return self.element(source, tuple(chosen))

    def _padded(self, value: Value, position: Shape) -> Expression:
        """An element of a `pad`. Each border has its own guard, so that loops can be split at each."""
        (source, filler), axis, span = value.operands, value.attrs(PadAttrs).axis, value.span
        at, padded = position[axis] - value.attrs(PadAttrs).before, self.allocate("padded", value.dtype, (), span)
        self.block.append(loops.Store(padded, (), self.element(filler), span))
        known = self._computed
        with self.inside() as statements:
            inner = self.element(source, (*position[:axis], at, *position[axis + 1 :]))
            statements.append(loops.Store(padded, (), inner, span))
        guarded = tuple(statements)
        for margin in (source.valid[axis] - 1 - at, at):
            guarded = guarded if at_most(0, margin) else (loops.guard(margin, guarded, span),)
        self.block += guarded
        self._computed = known
        return Load(padded)

    def checked_index(
        self, positions: Value, position: Shape, extent: Index, span: Span, from_end: bool = False
    ) -> Index:
        given, end, zero = change_lane(self.element(positions, position), INT64), IndexValue(extent), Const(0, INT64)
        if from_end:
            given = self._named("subscript", given, span)
        chosen = Symbol("position")
        counted = apply("where", compare("lt", given, zero), apply("add", given, end), given) if from_end else given
        self.block.append(loops.Let(chosen, counted, span))
        at = IndexValue(index(chosen))
        inside = apply("and", compare("le", zero, at), compare("lt", at, end))
        self.block.append(loops.Check(inside, OUT_OF_RANGE, (given if from_end else at, end), span))
        return index(chosen)

    def _named(self, name: str, expression: Expression, span: Span) -> Load:
        variable = self.allocate(name, expression.dtype, (), span)
        self.block.append(loops.Store(variable, (), expression, span))
        return Load(variable)


def name_of(value: Value) -> str:
    """The author's name, or else one that says what it is."""
    noun = value.attrs(ReduceAttrs).combine if value.op.kind == "reduce" else value.op.name
    return value.name or _NOUNS.get(noun, value.op.name)


def _depth(expression: Expression) -> int:
    return 1 + max(map(_depth, expression.operands), default=0) if isinstance(expression, Apply) else 0


def _elementwise(value: Value, operands: Sequence[Expression]) -> Expression:
    result = Apply(value.op.name, tuple(operands), value.dtype.lane, operands[-1].dtype, value.op.cost)
    is_narrow_integer = value.dtype.kind == "int" and value.op.name not in _CANNOT_OVERFLOW
    return narrowed(result, value.dtype) if is_narrow_integer else result


def cast(operand: Expression, dtype: DType) -> Expression:
    if dtype in (FP16, BF16) and operand.dtype not in (FP32, BOOL):
        # Rounding to odd first keeps the two roundings from adding up.
        operand = Apply("from_f64_odd", (change_lane(operand, FP64),), FP32, FP32, 4)
    converted = change_lane(operand, dtype.lane)
    if operand.dtype.kind == "float" and dtype.kind == "int" and dtype.lane is not dtype:
        capped = apply("minimum", converted, Const(dtype.highest, dtype.lane))
        return apply("maximum", capped, Const(dtype.lowest, dtype.lane))
    return narrowed(converted, dtype)
