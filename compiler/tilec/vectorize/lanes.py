"""The body of a loop, for a vector of iterations at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce

from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT32, INT64
from tilec.ir.index import ONE, ZERO, Atom, Index, Shape, Symbol, index
from tilec.ir.loop_walks import Rewriter, expressions_of, indices_used, nodes
from tilec.ir.loops import Apply, Expression, For, IndexValue, Lanes, Load, Statement, Store, apply
from tilec.ir.memory import Buffer

_INDEX_OPS = {"min": "minimum", "max": "maximum", "div": "floor_div"}


class Variation:
    """What differs between the iterations of a loop whose body is straight-line code."""

    def __init__(self, loop: For) -> None:
        self.loop = loop
        self.symbols = {loop.variable}
        self.private = {statement.buffer for statement in loop.body if isinstance(statement, loops.Alloc)}
        self.variables: set[Buffer] = set()
        stores = [statement.buffer for statement in loop.body if isinstance(statement, Store)]
        self.variables |= {buffer for buffer in self.private if stores.count(buffer) > 1}
        for statement in loop.body:
            if isinstance(statement, loops.Let) and self.of(statement.value):
                self.symbols.add(statement.symbol)
            if isinstance(statement, Store) and statement.buffer in self.private and self.of(statement.value):
                self.variables.add(statement.buffer)

    def of(self, expression: Expression) -> bool:
        for node in nodes([expression]):
            if isinstance(node, Load) and (node.buffer in self.variables or self._mentions(node.position)):
                return True
            if isinstance(node, IndexValue) and self._mentions((node.index,)):
                return True
        return False

    def _mentions(self, indices: Shape) -> bool:
        return any(not at.symbols.isdisjoint(self.symbols) for at in indices)

    def of_statement(self, statement: Statement) -> bool:
        if isinstance(statement, loops.Alloc | Store):
            return statement.buffer in self.variables or statement.buffer not in self.private
        return self._mentions(tuple(indices_used(statement))) or any(map(self.of, expressions_of(statement)))

    def stride(self, buffer: Buffer, position: Shape) -> Index | None:
        """The distance between the elements of neighbouring lanes, if it is the same for all."""
        address = buffer.address(position)
        return None if address.symbols & self.symbols - {self.loop.variable} else address.slope(self.loop.variable)

    def is_reduction(self, store: Store) -> bool:
        return store.buffer not in self.private and store.combine is not None and not self._mentions(store.position)

    def strided_buffer(self) -> Buffer | None:
        for statement in self.loop.body:
            for node in (statement, *nodes(expressions_of(statement))):
                if isinstance(node, Load | Store) and self.stride(node.buffer, node.position) not in (ZERO, ONE, None):
                    return node.buffer
        return None


class VectorStep:
    """The iterations from `first` on: a whole vector of them, or just `count`."""

    def __init__(
        self,
        variation: Variation,
        first: Index,
        count: Index | None,
        accumulators: Mapping[Store, Buffer],
        splats: dict[Expression, Buffer],
    ) -> None:
        self._splats = splats  # made before the loop, as C cannot know that its stores leave their memory alone
        self._variation, self._first, self._count, self._accumulators = variation, first, count, accumulators
        self._scalar = Rewriter({variation.loop.variable: first})
        self._vectors: dict[Buffer | Symbol, Buffer] = {}

    def _at(self, position: Shape) -> Shape:
        return tuple(at.substitute({self._variation.loop.variable: self._first}) for at in position)

    def _declare(self, scalar: Buffer | Symbol) -> Buffer:
        dtype = scalar.dtype.lane if isinstance(scalar, Buffer) else INT64
        self._vectors[scalar] = Buffer(scalar.name, dtype, (), vector=True)
        return self._vectors[scalar]

    def _live(self, mask: Expression) -> Expression:
        return mask if self._count is None else apply("and", self._mask(), mask, vector=True)

    def _mask(self) -> Expression:
        return Apply("first", (IndexValue(self._count or ZERO),), BOOL, BOOL, vector=True)

    def statement(self, statement: Statement) -> Iterator[Statement]:
        span = statement.span
        match statement:
            case loops.Alloc():
                yield loops.Alloc(self._declare(statement.buffer), span)
            case loops.Let():
                yield loops.Alloc(vector := self._declare(statement.symbol), span)
                yield Store(vector, (), self._vector(statement.value), span)
            case loops.Prefetch():
                yield replace(statement, position=self._at(statement.position))
            case loops.Check():
                yield from self._check(statement)
            case Store() if statement in self._accumulators:
                yield self._accumulate(statement)
            case Store() if statement.buffer in self._vectors:
                yield replace(statement, buffer=self._vectors[statement.buffer], value=self._vector(statement.value))
            case Store():
                lanes = Lanes(self._variation.stride(statement.buffer, statement.position) or ZERO, self._count)
                value = self._vector(statement.value)
                yield replace(statement, position=self._at(statement.position), value=value, lanes=lanes)

    def _accumulate(self, fold: Store) -> Store:
        lanes = self._accumulators[fold]
        if self._count is None:
            return Store(lanes, (), self._vector(fold.value), fold.span, fold.combine)
        folded = loops.folded(fold.combine or "", Load(lanes), self._vector(fold.value), vector=True)
        return Store(lanes, (), apply("where", self._mask(), folded, Load(lanes), vector=True), fold.span)

    def _check(self, check: loops.Check) -> Iterator[Statement]:
        failing = Buffer("failing", BOOL, (), vector=True)
        yield loops.Alloc(failing, check.span)
        yield Store(failing, (), self._live(apply("not", self._vector(check.condition), vector=True)), check.span)
        lane = Apply("find", (Load(failing),), INT32, BOOL, vector=True)
        values = tuple(Apply("lane", (self._vector(v), lane), v.dtype, v.dtype, vector=True) for v in check.values)
        yield replace(check, condition=apply("not", apply("any", Load(failing), vector=True)), values=values)

    def _vector(self, expression: Expression) -> Expression:
        if not self._variation.of(expression):
            if not any(isinstance(node, Load) and node.buffer.rank for node in nodes([expression])):
                return apply("splat", expression, vector=True)
            name = f"{expression.buffer.name}_lanes" if isinstance(expression, Load) else "uniform"
            return Load(self._splats.setdefault(expression, Buffer(name, expression.dtype, (), vector=True)))
        match expression:
            case Apply("from_i64", (IndexValue(at),)) if expression.dtype is INT32 and self._counts_up(at):
                # Positions are often cast to int32, and then never need wide lanes.
                first = apply("splat", self._scalar.expression(expression), vector=True)
                return apply("add", first, Apply("iota", (), INT32, INT32, vector=True), vector=True)
            case Apply():
                return replace(expression, operands=tuple(map(self._vector, expression.operands)), vector=True)
            case IndexValue():
                return self._index(expression.index)
            case Load():
                return self._load(expression)
        return expression

    def _counts_up(self, at: Index) -> bool:
        variable = self._variation.loop.variable
        return at.symbols & self._variation.symbols == {variable} and at.slope(variable) == ONE

    def _load(self, load: Load) -> Load:
        if load.buffer in self._vectors:
            return Load(self._vectors[load.buffer])
        if (stride := self._variation.stride(load.buffer, load.position)) is not None:
            return Load(load.buffer, self._at(load.position), Lanes(stride, self._count))
        offsets = self._index(load.buffer.address(load.position))
        return Load(load.buffer, (ZERO,) * load.buffer.rank, Lanes(count=self._count, offsets=offsets))

    def _index(self, polynomial: Index) -> Expression:
        varying = self._variation.symbols
        terms: list[Expression] = []
        uniform = ZERO
        for monomial, coefficient in polynomial.terms.items():
            scale = Index({tuple(atom for atom in monomial if atom.symbols.isdisjoint(varying)): coefficient})
            factors = [self._atom(atom) for atom in monomial if not atom.symbols.isdisjoint(varying)]
            if factors:
                factors += [self._index(scale)] if scale != ONE else []
                terms.append(reduce(lambda a, b: apply("mul", a, b, vector=True), factors))
            else:
                uniform += scale
        if uniform != ZERO or not terms:
            terms.append(apply("splat", IndexValue(uniform), vector=True))
        return reduce(lambda a, b: apply("add", a, b, vector=True), terms)

    def _atom(self, atom: Atom) -> Expression:
        if atom is self._variation.loop.variable:
            first = apply("splat", IndexValue(index(self._first)), vector=True)
            return apply("add", first, Apply("iota", (), INT64, INT64, vector=True), vector=True)
        if isinstance(atom, Symbol):
            return Load(self._vectors[atom])
        return reduce(lambda a, b: apply(_INDEX_OPS[atom.kind], a, b, vector=True), map(self._index, atom.args))
