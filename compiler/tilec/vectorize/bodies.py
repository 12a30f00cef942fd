"""Vectorises the body of a loop, for one or more vectors of iterations. Control flow is the same in all lanes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from tilec.analysis.divergence import Divergence
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT32, INT64, identity
from tilec.ir.index import ONE, ZERO, Atom, Index, Shape, Symbol, constant_bound, index
from tilec.ir.loop_traversal import Rewriter, blocks_of, map_blocks, nodes
from tilec.ir.loops import Apply, ArgIndex, Block, Const, Convert, Expression, IndexValue, Lanes, Load, Statement, Store
from tilec.ir.memory import Buffer
from tilec.vectorize.reductions import LaneAccumulators, expand_arg_index
from tilec_runtime.targets import CACHE_LINE

_INDEX_OPS = {"min": "minimum", "max": "maximum", "div": "floor_div"}
_apply = partial(loops.apply, vector=True)


class VectorBody:
    """Vectorises for the vectors that start at `firsts`. With a `count`, the last is masked to that many lanes."""

    def __init__(
        self,
        divergence: Divergence,
        firsts: list[Index],
        count: Index | None,
        lanes: int,
        totals: LaneAccumulators,
        splats: dict[Expression, Buffer] | None,
    ) -> None:
        self._divergence, self._lanes = divergence, lanes
        self._vectors = [
            _Vector(divergence, first, count if k == len(firsts) - 1 else None, k, totals, splats)
            for k, first in enumerate(firsts)
        ]

    def block(self, block: Block, *, interleaved: bool = True) -> Block:
        """The vector statements. Unless `interleaved`, one vector follows the other, which needs fewer registers."""
        groups = [self._vectors] if interleaved else [[vector] for vector in self._vectors]
        return tuple(new for group in groups for statement in block for new in self._statement(statement, group))

    def _statement(self, statement: Statement, vectors: list[_Vector]) -> Iterator[Statement]:
        if isinstance(statement, loops.If) and statement.in_any_lane:
            masks = (vector.live(vector.of(statement.condition)) for vector in vectors)
            in_any = _apply("any", reduce(partial(_apply, "or"), masks))
            statement = replace(statement, condition=in_any, in_any_lane=False)
        if blocks_of(statement):
            yield map_blocks(statement, self.block)
        elif not self._divergence.of_statement(statement):
            yield from (
                expand_arg_index(statement) if isinstance(statement, Store) and statement.arg_index else [statement]
            )
        else:
            for vector in vectors:
                yield from () if self._is_repeat(statement, vector) else vector.statement(statement)

    def _is_repeat(self, hint: Statement, vector: _Vector) -> bool:
        """Whether it prefetches a cache line that an earlier vector has prefetched."""
        if not isinstance(hint, loops.Prefetch) or self._divergence.stride(hint.buffer, hint.position) != ONE:
            return False
        return vector.number * self._lanes * hint.buffer.dtype.size % CACHE_LINE > 0


class _Vector:
    def __init__(
        self,
        divergence: Divergence,
        first: Index,
        count: Index | None,
        number: int,
        totals: LaneAccumulators,
        splats: dict[Expression, Buffer] | None,
    ) -> None:
        self.number = number
        self._divergence, self._totals, self._splats = divergence, totals, splats
        self._first, self._count = first, count
        self._vectors: dict[Buffer | Symbol, Buffer] = {}

    def _at(self, position: Shape) -> Shape:
        return tuple(at.substitute({self._divergence.variable: self._first}) for at in position)

    def _declare(self, scalar: Buffer | Symbol) -> Buffer:
        if isinstance(scalar, Symbol):
            self._vectors[scalar] = Buffer(scalar.name, INT64, (), vector=True)
        else:
            shape = tuple(index(constant_bound(size) or size) for size in scalar.shape)
            self._vectors[scalar] = Buffer(scalar.name, scalar.dtype.lane, shape, vector=True)
        return self._vectors[scalar]

    def live(self, mask: Expression) -> Expression:
        return mask if (used := self._used()) is None else _apply("and", used, mask)

    def _used(self) -> Expression | None:
        return None if self._count is None else Apply("first", (IndexValue(self._count),), BOOL, BOOL, vector=True)

    def statement(self, statement: Statement) -> Iterator[Statement]:
        span = statement.span
        match statement:
            case loops.Alloc():
                yield loops.Alloc(self._declare(statement.buffer), span)
            case loops.Let():
                value = self.of(statement.value)
                yield from loops.defined(self._declare(statement.symbol), value, span)
            case loops.Prefetch(buffer, position) if self._divergence.stride(buffer, position) is not None:
                spread = self._spread(buffer, position)
                yield replace(statement, position=self._at(position), lanes=None if spread.stride == ONE else spread)
            case loops.Check():
                yield from self._check(statement)
            case loops.Append(mask=mask, values=values):
                yield replace(statement, mask=self.live(self.of(mask)), values=tuple(map(self.of, values)), vector=True)
            case loops.Transpose(columns, buffer, position):
                lanes = self._spread(buffer, position)
                yield replace(statement, columns=self._vectors[columns], position=self._at(position), lanes=lanes)
            case Store() if statement in self._totals.lanes:
                yield from self._scan(statement) if statement.running else self._accumulate(statement)
            case Store():
                yield from self._store(statement)

    def _spread(self, buffer: Buffer, position: Shape) -> Lanes:
        return Lanes(self._divergence.stride(buffer, position) or ZERO, self._count)

    def _store(self, store: Store) -> Block:
        lanes = None if store.buffer in self._vectors else self._spread(store.buffer, store.position)
        buffer, value, arg_index = self._vectors.get(store.buffer, store.buffer), self.of(store.value), store.arg_index
        dtype = store.buffer.dtype
        store = replace(store, buffer=buffer, position=self._at(store.position), value=value, lanes=lanes)
        if store.combine in ("add", "mul") and buffer.dtype is not dtype:  # its lanes are wider, and would not wrap
            total = loops.combined(store, Load(buffer, store.position), vector=True)
            return (Store(buffer, store.position, loops.narrowed(total, dtype, vector=True), store.span),)
        if arg_index is None:
            return (store,)
        indices = self._vectors.get(arg_index.buffer, arg_index.buffer)
        arg_index = replace(arg_index, buffer=indices, value=self.of(arg_index.value))
        return expand_arg_index(replace(store, arg_index=arg_index))

    def _accumulate(self, store: Store) -> Block:
        own = replace(store, buffer=self._totals.lanes[store][self.number], position=(), value=self.of(store.value))
        if store.arg_index:
            # A lane's own terms differ in this loop alone.
            indices = self._totals.positions[store][self.number]
            arg_index = ArgIndex(indices, self.of(store.arg_index.value), in_order=True)
            return expand_arg_index(replace(own, arg_index=arg_index), self._used())
        if (used := self._used()) is None:
            return (own,)
        total = loops.combined(own, Load(own.buffer), vector=True)
        return (Store(own.buffer, (), _apply("where", used, total, Load(own.buffer)), store.span),)

    def _scan(self, store: Store) -> Iterator[Statement]:
        """One vector of a scan. The carry is combined last, so that one vector waits for the last by a single op."""
        (carried,), span, terms, combine = self._totals.lanes[store], store.span, self.of(store.value), store.combine
        assert combine is not None
        if used := self._used():
            terms = _apply("where", used, terms, _apply("splat", Const(identity(combine, terms.dtype), terms.dtype)))
        within, running = Buffer("within", terms.dtype, (), vector=True), self._declare(store.buffer)
        yield from loops.defined(within, _apply(f"running_{combine}", terms), span)
        yield from loops.defined(running, _apply(combine, Load(carried), Load(within)), span)
        yield Store(carried, (), _apply("splat_last", Load(within)), span, combine)

    def _check(self, check: loops.Check) -> Iterator[Statement]:
        failing = Buffer("failing", BOOL, (), vector=True)
        yield loops.Alloc(failing, check.span)
        yield Store(failing, (), self.live(_apply("not", self.of(check.condition))), check.span)
        lane = Apply("find", (Load(failing),), INT32, BOOL, vector=True)
        values = tuple(Apply("lane", (self.of(v), lane), v.dtype, v.dtype, vector=True) for v in check.values)
        yield replace(check, condition=loops.apply("not", _apply("any", Load(failing))), values=values)

    def of(self, expression: Expression) -> Expression:
        if not self._divergence.of(expression):
            if self._splats is None or not any(isinstance(n, Load) and n.buffer.rank for n in nodes([expression])):
                return _apply("splat", expression)
            name = f"{expression.buffer.name}_lanes" if isinstance(expression, Load) else "uniform"
            return Load(self._splats.setdefault(expression, Buffer(name, expression.dtype, (), vector=True)))
        match expression:
            case Convert(operands=(IndexValue(at),)) if expression.dtype is INT32 and self._counts_up(at):
                # Positions are often cast to int32, and then never need wide lanes.
                first = Rewriter({self._divergence.variable: self._first}).expression(expression)
                return _apply("add", _apply("splat", first), Apply("iota", (), INT32, INT32, vector=True))
            case Apply():
                return replace(expression, operands=tuple(map(self.of, expression.operands)), vector=True)
            case IndexValue():
                return self._index(expression.index)
            case Load():
                return self._load(expression)
        return expression

    def _counts_up(self, at: Index) -> bool:
        variable = self._divergence.variable
        return at.symbols & self._divergence.symbols == {variable} and at.slope(variable) == ONE

    def _load(self, load: Load) -> Expression:
        if load.buffer in self._vectors:
            return Load(self._vectors[load.buffer], load.position)
        if self._divergence.stride(load.buffer, load.position) is not None:
            return Load(load.buffer, self._at(load.position), self._spread(load.buffer, load.position))
        offsets = self._index(load.buffer.address(load.position))
        return Load(load.buffer, (ZERO,) * load.buffer.rank, Lanes(count=self._count, offsets=offsets))

    def _index(self, polynomial: Index) -> Expression:
        varying = self._divergence.symbols
        for atom in polynomial.compounds:
            dividend, divisor = atom.args[0], atom.args[-1]
            is_remainder = atom.kind == "div" and polynomial == dividend - divisor * Index({(atom,): 1})
            if is_remainder and _exponent(divisor) and not atom.symbols.isdisjoint(varying):
                return _apply("and", self._index(dividend), self._index(divisor - 1))
        terms: list[Expression] = []
        uniform = ZERO
        scales: dict[tuple[Atom, ...], Index] = {}  # so that each product of vectors is computed once
        for monomial, coefficient in polynomial.terms.items():
            scale = Index({tuple(atom for atom in monomial if atom.symbols.isdisjoint(varying)): coefficient})
            moving = tuple(atom for atom in monomial if not atom.symbols.isdisjoint(varying))
            scales[moving] = scales.get(moving, ZERO) + scale
        uniform += scales.pop((), ZERO)
        for moving, scale in scales.items():
            terms.append(self._scaled(reduce(partial(_apply, "mul"), map(self._atom, moving)), scale))
        if uniform != ZERO or not terms:
            terms.append(_apply("splat", IndexValue(uniform)))
        return reduce(partial(_apply, "add"), terms)

    def _scaled(self, vector: Expression, scale: Index) -> Expression:
        """The vector times `scale`, by shifts where possible: most targets cannot multiply 64-bit lanes."""
        if (bits := _exponent(scale)) is not None:
            return _apply("shl", vector, self._index(index(bits))) if bits else vector
        if (scale.constant or 0) < 0 and _exponent(-scale) is not None:
            return _apply("neg", self._scaled(vector, -scale))
        if _exponent(scale - 1) is not None:
            return _apply("add", vector, self._scaled(vector, scale - 1))
        return _apply("mul", vector, self._index(scale))

    def _atom(self, atom: Atom) -> Expression:
        if atom is self._divergence.variable:
            return _apply("add", _apply("splat", IndexValue(self._first)), Apply("iota", (), INT64, INT64, vector=True))
        if isinstance(atom, Symbol):
            return Load(self._vectors[atom])
        if atom.kind == "div" and (bits := _exponent(atom.args[1])) is not None:
            return _apply("shr", self._index(atom.args[0]), self._index(index(bits)))
        return reduce(lambda a, b: _apply(_INDEX_OPS[atom.kind], a, b), map(self._index, atom.args))


def _exponent(number: Index) -> int | None:
    """The base-2 logarithm of a constant power of two, or None for anything else."""
    value = number.constant or 0
    return value.bit_length() - 1 if 0 < value < 1 << 63 and value.bit_count() == 1 else None
