"""Vectorises reductions and scans. Each lane has its own accumulator, and those are combined after the loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from tilec.analysis.divergence import Divergence
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT32, identity
from tilec.ir.loops import Apply, Block, Const, Expression, Load, Statement, Store, apply
from tilec.ir.memory import Buffer


class LaneAccumulators:
    """`lanes` has an accumulator for each vector of a step. A scan has one, which is the same in every lane."""

    def __init__(self, stores: list[Store], divergence: Divergence, vectors: int) -> None:
        self.lanes: dict[Store, list[Buffer]] = {}
        self.positions: dict[Store, list[Buffer]] = {}
        for store in stores:
            is_scan = store.running and store.buffer not in divergence.private and not store.position
            if is_scan or divergence.is_reduction(store):
                self.lanes[store] = [_vector(store.buffer) for _ in range(1 if is_scan else vectors)]
                if store.arg_index:
                    self.positions[store] = [_vector(store.arg_index.buffer) for _ in range(vectors)]

    def prologue(self) -> Iterator[Statement]:
        for store, vectors in self.lanes.items():
            neutral = Const(identity(store.combine or "", store.buffer.dtype), vectors[0].dtype)
            start = Load(store.buffer) if store.running else neutral
            for vector in vectors:
                yield from loops.defined(vector, _splat(start), store.span)
            for vector in self.positions.get(store, ()):
                yield from loops.defined(vector, _splat(Const(0, vector.dtype)), store.span)

    def epilogue(self) -> Iterator[Statement]:
        for store, vectors in self.lanes.items():
            if store.running:
                dtype = vectors[0].dtype
                first = Apply("lane", (Load(vectors[0]), Const(0, INT32)), dtype, dtype, vector=True)
                yield Store(store.buffer, (), first, store.span)
                continue
            total = _across(store.combine or "", [Load(vector) for vector in vectors])
            if not store.arg_index:
                yield replace(store, value=total, fused=False)
                continue
            best = Buffer("extreme", total.dtype, ())
            yield from loops.defined(best, total, store.span)
            pairs = zip(vectors, self.positions[store], strict=True)
            first_position = _across("minimum", [_position_if_best(*pair, best) for pair in pairs])
            arg_index = replace(store.arg_index, value=first_position)
            yield from expand_arg_index(replace(store, value=Load(best), arg_index=arg_index))


def expand_arg_index(store: Store, mask: Expression | None = None) -> Block:
    """An argmax or argmin step as selects. A term wins if it is better, or equal and earlier; NaN is best."""
    assert store.arg_index is not None
    vector, span = store.buffer.vector or store.lanes is not None, store.span
    term, wins = Buffer("term", store.value.dtype, (), vector=vector), Buffer("wins", BOOL, (), vector=vector)
    total, place = (Load(buffer, store.position, store.lanes) for buffer in (store.buffer, store.arg_index.buffer))

    def reaches(a: Expression, b: Expression) -> Expression:
        is_as_far = _compared("ge" if store.combine == "maximum" else "le", a, b, vector)
        is_nan = _compared("ne", a, a, vector)
        return apply("or", is_as_far, is_nan, vector=vector) if term.dtype.kind == "float" else is_as_far

    beats = apply("not", reaches(total, Load(term)), vector=vector)
    if not store.arg_index.in_order:
        is_earlier = _compared("lt", store.arg_index.value, place, vector)
        beats = apply("or", beats, apply("and", is_earlier, reaches(Load(term), total), vector=vector), vector=vector)
    return (
        *loops.defined(term, store.value, span),
        *loops.defined(wins, apply("and", mask, beats, vector=vector) if mask else beats, span),
        *(
            Store(
                old.buffer, store.position, apply("where", Load(wins), new, old, vector=vector), span, lanes=store.lanes
            )
            for old, new in ((total, Load(term)), (place, store.arg_index.value))
        ),
    )


def _position_if_best(totals: Buffer, positions: Buffer, best: Buffer) -> Expression:
    is_best = _compared("eq", Load(totals), _splat(Load(best)), True)
    if totals.dtype.kind == "float":  # if any lane holds a NaN, that is the extreme
        is_best = apply("or", is_best, _compared("ne", Load(totals), Load(totals), True), vector=True)
    last = _splat(Const(positions.dtype.highest, positions.dtype))
    return apply("where", is_best, Load(positions), last, vector=True)


def _across(combine: str, vectors: list[Expression]) -> Apply:
    merge = partial(apply, combine, vector=True)
    halves = [reduce(merge, half) for half in (vectors[::2], vectors[1::2]) if half]
    return apply(f"reduce_{combine}", reduce(merge, halves), vector=True)


def _compared(op: str, a: Expression, b: Expression, vector: bool) -> Apply:
    return replace(loops.compare(op, a, b), vector=vector)


def _vector(scalar: Buffer) -> Buffer:
    return Buffer(f"{scalar.name}_lanes", scalar.dtype.lane, (), vector=True)


def _splat(scalar: Expression) -> Apply:
    return apply("splat", scalar, vector=True)
