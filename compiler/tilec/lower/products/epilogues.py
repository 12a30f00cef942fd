"""Outlines the epilogue of a block of a product, as a function of a row and a column that the routine can call."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.work import cost_of
from tilec.ir import loops
from tilec.ir.dtypes import FP32
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, index
from tilec.ir.loop_traversal import buffers_declared, cloned, last_store, map_expressions
from tilec.ir.loops import AnyNest, Apply, Epilogue, Expression, IndexValue, Load, Region, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import size_of
from tilec.ir.packing import STRIP
from tilec.lower.products.operands import matrix_of, moves_forwards
from tilec_runtime.targets import Target

# A microkernel of its own takes a kernel time to build. Past these it would save too little beside the arithmetic.
_COSTLIEST_IN_REGISTERS = 12
_DEEPEST_IN_REGISTERS = 160
_ROWS_AHEAD = 6  # The tile below is prefetched.

Closure = tuple[Epilogue, tuple[Region | Expression, ...]]
"""An epilogue, and what its parameters stand for."""


class _NotAMatrixError(Exception):
    """The epilogue uses something that a row and a column do not address by two strides."""


def outlined(nest: AnyNest, target: Target, *, has_microkernel: bool) -> Closure | None:
    """None if it needs loops of its own. Only a routine whose words are plain fp32 `has_microkernel` to lend."""
    assert nest.epilogue and nest.accumulation
    outliner = _Outliner(nest)
    try:
        body = tuple(outliner.statement(statement) for statement in cloned(nest.epilogue))
    except _NotAMatrixError:
        return None
    is_shallow = not at_most(_DEEPEST_IN_REGISTERS + 1, size_of(nest.groups[2]))
    pays = is_shallow and cost_of(body) <= _COSTLIEST_IN_REGISTERS and nest.accumulation.dtype is FP32
    vectors = _tile_vectors(size_of(nest.groups[1]), target) if has_microkernel and pays else 0
    ahead = index(outliner.row) + _ROWS_AHEAD, index(outliner.column)
    streamed = (
        each for each in outliner.parameters if isinstance(each, Buffer) and each.rank and ZERO not in each.strides
    )
    body += tuple(loops.Prefetch(matrix, ahead, matrix.role == "result", nest.span) for matrix in streamed)
    parameters, captured = zip(*outliner.parameters.items(), strict=True)
    return Epilogue(parameters, outliner.row, outliner.column, outliner.total, body, vectors), captured


def _tile_vectors(columns: Index, target: Target) -> int:
    """The width of tile that leaves the fewest columns to others. Tiles must start where a strip does."""
    usual, widest = (4, 4) if target.registers >= 32 else (2, 3)
    if target.lanes == 1 or columns.constant is None:
        return usual
    count, rest = divmod(columns.constant, target.lanes)
    if count <= widest:
        return 0 if rest else count
    widths = (width for width in range(usual, 1, -1) if width * target.lanes % STRIP == 0)
    return next((width for width in widths if count % width == 0 and count <= 4 * usual), usual)


class _Outliner:
    def __init__(self, nest: AnyNest) -> None:
        self._rows, self._columns, _ = nest.groups
        self._sums = last_store(nest).buffer
        self.row, self.column = Symbol("row", 0), Symbol("column", 0)
        self.total = Buffer("total", self._sums.dtype.lane, ())
        self.parameters: dict[Buffer | Symbol, Region | Expression] = {}
        self._private: set[Buffer] = set()
        self._known: dict[object, Load] = {}
        self._symbols: dict[Index, Symbol] = {}

    def statement(self, statement: Statement) -> Statement:
        self._private |= buffers_declared([statement])
        statement = map_expressions(statement, self._expression)
        if isinstance(statement, Store) and statement.buffer not in self._private:
            element = self._element(Load(statement.buffer, statement.position), "write")
            if statement.combine or element.buffer.strides[1] != ONE:
                raise _NotAMatrixError
            return replace(statement, buffer=element.buffer, position=element.position)
        return statement

    def _expression(self, expression: Expression) -> Expression:
        match expression:
            case Apply():
                return expression.of(tuple(map(self._expression, expression.operands)))
            case IndexValue():
                return IndexValue(self._index(expression.index))
            case Load(buffer) if buffer is self._sums:
                return Load(self.total)
            case Load(buffer) if buffer.rank:
                return self._element(expression, "read")
            case Load(buffer) if buffer not in self._private:
                if buffer not in self._known:
                    self._known[buffer] = Load(Buffer(buffer.name, buffer.dtype.lane, ()))
                    self.parameters[self._known[buffer].buffer] = expression
                return self._known[buffer]
        return expression

    def _index(self, at: Index) -> Index:
        values = {}
        for group, variable in ((self._rows, self.row), (self._columns, self.column)):
            if not at.symbols.isdisjoint(axis.variable for axis in group):
                if len(group) > 1:
                    raise _NotAMatrixError
                values[group[0].variable] = self._captured(group[0].start, "first") + variable
        outer = sorted(at.symbols - values.keys(), key=lambda symbol: symbol.key)
        return at.substitute(values | {symbol: self._captured(index(symbol), symbol.name) for symbol in outer})

    def _captured(self, value: Index, name: str) -> Index:
        if value.constant is None and value not in self._symbols:
            self._symbols[value] = Symbol(name)
            self.parameters[self._symbols[value]] = IndexValue(value)
        return index(self._symbols.get(value, value))

    def _element(self, element: Load, mode: loops.Mode) -> Load:
        """An element of a new parameter: the block of a matrix."""
        if (key := (element.buffer, element.position, mode)) in self._known:
            return self._known[key]
        is_affine = moves_forwards(element, self._rows + self._columns)
        region = matrix_of(element, self._rows, self._columns, mode) if is_affine else None
        if region is None or region.strides[1] not in (ZERO, ONE):
            raise _NotAMatrixError
        source, (down, across) = element.buffer, region.strides
        strides = self._captured(down, f"{source.name}_stride"), across
        shape = size_of(self._rows), size_of(self._columns)
        matrix = Buffer(source.name, source.dtype, shape, "parameter" if mode == "read" else "result", strides)
        self.parameters[matrix] = replace(region, steps=())
        self._known[key] = Load(matrix, (index(self.row) * int(down != 0), index(self.column) * across))
        return self._known[key]
