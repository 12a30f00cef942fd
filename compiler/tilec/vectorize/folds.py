"""Folds that all lanes share. Each lane keeps a total of its own, and the totals meet after the loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from tilec.analysis.variation import Variation
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT32, identity
from tilec.ir.loops import Apply, Block, Const, Expression, Load, Statement, Store, apply
from tilec.ir.memory import Buffer


class Totals:
    """`lanes` has a vector for each of a step's vectors. A running total has one, which is the same in every lane."""

    def __init__(self, stores: list[Store], variation: Variation, vectors: int) -> None:
        self.lanes: dict[Store, list[Buffer]] = {}
        self.positions: dict[Store, list[Buffer]] = {}
        for store in stores:
            is_scan = store.running and store.buffer not in variation.private and not store.position
            if is_scan or variation.is_reduction(store):
                self.lanes[store] = [_vector(store.buffer) for _ in range(1 if is_scan else vectors)]
                if store.witness:
                    self.positions[store] = [_vector(store.witness.buffer) for _ in range(vectors)]

    def opening(self) -> Iterator[Statement]:
        for fold, vectors in self.lanes.items():
            start = (
                Load(fold.buffer)
                if fold.running
                else Const(identity(fold.combine or "", fold.buffer.dtype), vectors[0].dtype)
            )
            for vector in vectors:
                yield from loops.defined(vector, _splat(start), fold.span)
            for vector in self.positions.get(fold, ()):
                yield from loops.defined(vector, _splat(Const(0, vector.dtype)), fold.span)

    def closing(self) -> Iterator[Statement]:
        for fold, vectors in self.lanes.items():
            if fold.running:
                first = Apply(
                    "lane", (Load(vectors[0]), Const(0, INT32)), vectors[0].dtype, vectors[0].dtype, vector=True
                )
                yield Store(fold.buffer, (), first, fold.span)
                continue
            total = _across(fold.combine or "", [Load(vector) for vector in vectors])
            if not fold.witness:
                yield replace(fold, value=total, fused=False)
                continue
            best = Buffer("extreme", total.dtype, ())
            yield from loops.defined(best, total, fold.span)
            pairs = zip(vectors, self.positions[fold], strict=True)
            first_position = _across("minimum", [_position_if_best(*pair, best) for pair in pairs])
            yield from with_witness_spelt_out(
                replace(fold, value=Load(best), witness=replace(fold.witness, value=first_position))
            )


def with_witness_spelt_out(fold: Store, mask: Expression | None = None) -> Block:
    """A term wins if it is further out than the total, or level with it and earlier. A NaN is furthest of all."""
    assert fold.witness is not None
    vector, span = fold.buffer.vector or fold.lanes is not None, fold.span
    term, wins = Buffer("term", fold.value.dtype, (), vector=vector), Buffer("wins", BOOL, (), vector=vector)
    total, place = (Load(buffer, fold.position, fold.lanes) for buffer in (fold.buffer, fold.witness.buffer))

    def reaches(a: Expression, b: Expression) -> Expression:
        is_as_far = _compared("ge" if fold.combine == "maximum" else "le", a, b, vector)
        is_nan = _compared("ne", a, a, vector)
        return apply("or", is_as_far, is_nan, vector=vector) if term.dtype.kind == "float" else is_as_far

    beats = apply("not", reaches(total, Load(term)), vector=vector)
    if not fold.witness.in_order:
        is_earlier = _compared("lt", fold.witness.value, place, vector)
        beats = apply("or", beats, apply("and", is_earlier, reaches(Load(term), total), vector=vector), vector=vector)
    return (
        *loops.defined(term, fold.value, span),
        *loops.defined(wins, apply("and", mask, beats, vector=vector) if mask else beats, span),
        *(
            Store(
                old.buffer, fold.position, apply("where", Load(wins), new, old, vector=vector), span, lanes=fold.lanes
            )
            for old, new in ((total, Load(term)), (place, fold.witness.value))
        ),
    )


def _position_if_best(totals: Buffer, positions: Buffer, best: Buffer) -> Expression:
    is_best = _compared("eq", Load(totals), _splat(Load(best)), True)
    if totals.dtype.kind == "float":  # if any lane holds a NaN, that is the extreme
        is_best = apply("or", is_best, _compared("ne", Load(totals), Load(totals), True), vector=True)
    return apply(
        "where", is_best, Load(positions), _splat(Const(positions.dtype.highest, positions.dtype)), vector=True
    )


def _across(combine: str, vectors: list[Expression]) -> Apply:
    fold = partial(apply, combine, vector=True)
    halves = [reduce(fold, half) for half in (vectors[::2], vectors[1::2]) if half]
    return apply(f"reduce_{combine}", reduce(fold, halves), vector=True)


def _compared(op: str, a: Expression, b: Expression, vector: bool) -> Apply:
    return replace(loops.compare(op, a, b), vector=vector)


def _vector(scalar: Buffer) -> Buffer:
    return Buffer(f"{scalar.name}_lanes", scalar.dtype.lane, (), vector=True)


def _splat(scalar: Expression) -> Apply:
    return apply("splat", scalar, vector=True)
