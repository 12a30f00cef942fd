"""Fusion by index function: the expression for one element of a value, composed back to the nearest memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from tilec.context import Context
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import BF16, BOOL, FP16, FP32, FP64, INT64, DType
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, counter, index
from tilec.ir.loops import Apply, Const, Expression, IndexValue, Load, apply, change_lane, compare
from tilec.ir.memory import Buffer
from tilec.ir.tile import INDEX, Tiles, Value
from tilec.ops.checks import OUT_OF_RANGE
from tilec.ops.indexing import GATHER
from tilec.ops.primitives import CAST, CONSTANT, IOTA, READ
from tilec.schedule.placement import Placement

_DEEPEST_C_EXPRESSION = 4
_AXIS_NAMES = ("column", "row", "plane", "axis3", "axis4", "axis5")
_NOUNS = {"add": "sum", "sub": "difference", "mul": "product", "div": "quotient", "maximum": "max", "minimum": "min"}
_CANNOT_OVERFLOW = {"maximum", "minimum", "where", "and", "or", "xor", "shr", "remainder", "sign"}


class Nests:
    """Builds loop nests, and the elements that are computed in them."""

    def __init__(self, placement: Placement, context: Context) -> None:
        self.placement, self.context = placement, context
        self.block: list[loops.Statement] = []
        self.homes: dict[Value, Callable[[Shape], Expression]] = {}  # where stored values are
        self._computed: dict[tuple[Value, Shape], Expression] = {}

    def emit(self, statement: loops.Statement) -> None:
        self.block.append(statement)

    @contextmanager
    def inside(self) -> Iterator[list[loops.Statement]]:
        outer = self.block, self._computed
        self.block, self._computed = [], {}
        yield self.block
        self.block, self._computed = outer

    def forget_elements(self) -> None:
        """Memory may have changed since they were computed."""
        self._computed = {}

    def allocate(self, name: str, dtype: DType, shape: Shape, span: Span) -> Buffer:
        buffer = Buffer(name, dtype if shape else dtype.lane, shape)
        self.emit(loops.Alloc(buffer, span))
        return buffer

    def variable(self, name: str, value: Expression, span: Span) -> Load:
        buffer = self.allocate(name, value.dtype, (), span)
        self.emit(loops.Store(buffer, (), value, span))
        return Load(buffer)

    @contextmanager
    def over(
        self,
        extents: Shape,
        span: Span,
        tiles: Tiles | None = None,
        axes_after: int = 0,
        origin: Literal["axis", "ordered"] = "axis",
    ) -> Iterator[Shape]:
        """Opens a loop for each axis, and yields the position. The tensor has `axes_after` more axes."""
        if not extents:
            self.forget_elements()
            yield ()
            self.forget_elements()
            return
        from_end = len(extents) - 1 + axes_after
        if extents[0] == ONE:
            with self.over(extents[1:], span, tiles, axes_after, origin) as rest:
                yield (ZERO, *rest)
            return
        variable = counter(_AXIS_NAMES[from_end], extents[0])
        with self.inside() as body, self.over(extents[1:], span, tiles, axes_after, origin) as rest:
            yield (index(variable), *rest)
        sizes = self.context.tiles_for(tiles).vector if tiles else ()
        size = sizes[-1 - from_end] if from_end < len(sizes) else None
        if body and extents[0] != ZERO:
            self.emit(loops.For(variable, ZERO, extents[0], ONE, tuple(body), span, origin, size))

    def element(self, value: Value, position: Shape = ()) -> Expression:
        if value in self.homes:
            return self.homes[value](position)
        if (value, position) not in self._computed:
            expression = self.compute(value, position)
            shared = len(self.placement.users[value]) > 1
            if isinstance(expression, Apply) and (value.name or shared or _depth(expression) > _DEEPEST_C_EXPRESSION):
                expression = self.variable(name_of(value), expression, value.span)
            self._computed[value, position] = expression
        return self._computed[value, position]

    def compute(self, value: Value, position: Shape) -> Expression:
        """The element from its operands, even if the value is stored."""
        op = value.op
        if op is CONSTANT:
            return Const(value.attributes["number"], value.dtype.lane)
        if op is INDEX or op is IOTA:
            return IndexValue(position[0] if position else value.attributes["index"])
        if op is READ:
            window = value.attributes["window"]
            return Load(window.buffer, window.position(position))
        if op.source:
            return self.element(value.operands[0], op.source(value, position))
        if op is GATHER:
            (source, positions), axis = value.operands, value.attributes["axis"]
            chosen = self.checked_index(positions, position, source.valid[axis], value.span)
            return self.element(source, (*position[:axis], chosen, *position[axis + 1 :]))
        operands = [self.element(operand, position if operand.rank else ()) for operand in value.operands]
        return cast(operands[0], value.dtype) if op is CAST else _elementwise(value, operands)

    def checked_index(self, positions: Value, position: Shape, extent: Index, span: Span) -> Index:
        chosen = Symbol("position")
        self.emit(loops.Let(chosen, change_lane(self.element(positions, position), INT64), span))
        at, end = IndexValue(index(chosen)), IndexValue(extent)
        inside = apply("and", compare("le", Const(0, INT64), at), compare("lt", at, end))
        self.emit(loops.Check(inside, OUT_OF_RANGE, (at, end), span))
        return index(chosen)

    def store(self, buffer: Buffer, position: Shape, value: Expression, span: Span, combine: str | None = None) -> None:
        if combine is None and isinstance(value, Apply) and value.op == f"round_{buffer.dtype.short}":
            value = value.operands[0]  # the store rounds
        self.emit(loops.Store(buffer, position, value, span, combine))


def name_of(value: Value) -> str:
    """The author's name, or else one that says what it is."""
    return value.name or _NOUNS.get(value.attributes.get("combine") or value.op.name, value.op.name)


def _depth(expression: Expression) -> int:
    return 1 + max(map(_depth, expression.operands), default=0) if isinstance(expression, Apply) else 0


def _elementwise(value: Value, operands: Sequence[Expression]) -> Expression:
    result = Apply(value.op.name, tuple(operands), value.dtype.lane, operands[-1].dtype, value.op.cost)
    return result if value.op.name in _CANNOT_OVERFLOW else _wrapped(result, value.dtype)


def _wrapped(expression: Expression, dtype: DType) -> Expression:
    """Narrow integers travel in wider lanes."""
    return apply(f"wrap_{dtype.short}", expression) if dtype.kind == "int" and dtype.lane is not dtype else expression


def cast(operand: Expression, dtype: DType) -> Expression:
    if dtype in (FP16, BF16):
        if operand.dtype not in (FP32, BOOL):  # rounding to odd first keeps the two roundings from adding up
            operand = Apply("from_f64_odd", (change_lane(operand, FP64),), FP32, FP32, 4)
        return apply(f"round_{dtype.short}", change_lane(operand, FP32))
    converted = change_lane(operand, dtype.lane)
    if operand.dtype.kind == "float" and dtype.kind == "int" and dtype.lane is not dtype:
        capped = apply("minimum", converted, Const(dtype.highest, dtype.lane))
        return apply("maximum", capped, Const(dtype.lowest, dtype.lane))
    return _wrapped(converted, dtype)
