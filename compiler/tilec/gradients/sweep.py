"""The reverse sweep over the statements of the forward code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tilec.gradients import fourier_rules, indexing_rules, layout_rules, product_rules, reduction_rules, tapes
from tilec.gradients.activity import active_in
from tilec.gradients.adjoints import Adjoint, Adjoints
from tilec.gradients.dependence import Dependences, Loop
from tilec.gradients.jumps import without_jumps
from tilec.gradients.replay import CUSTOM, SAVED, CustomAttrs, Replay
from tilec.ir import tile
from tilec.ir.attributes import ReduceAttrs
from tilec.ir.builder import current
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Statement, Value
from tilec.ops import elementwise as ew
from tilec.ops.elementwise.parts import COMPLEX, CONJ
from tilec.ops.elementwise.terms import Term, terms
from tilec.ops.emitting import is_whole, widened
from tilec.ops.operands import as_tensor
from tilec.ops.primitives import CAST, converted, crop, read_whole
from tilec.ops.products.matrix import MATMUL
from tilec.ops.reductions import reduce

RULES = layout_rules.RULES | indexing_rules.RULES | product_rules.RULES | reduction_rules.RULES | fourier_rules.RULES
_LINEAR_OVER_REALS = (COMPLEX, CONJ, ew.ADD.op, ew.SUB.op, ew.NEG.op, ew.WHERE.op)
Seed = Callable[[], Value] | Buffer
"""The gradient of an output: in memory, or as what emits it."""


def reverse(
    body: Block, inputs: list[Buffer], seeds: Mapping[Buffer, Seed], kept: Collection[Buffer] = ()
) -> tuple[list[Adjoint], Replay]:
    """Emits what computes the gradients of parameters, which the body only reads, from those of its own buffers.

    The replay has a copy of each buffer that is `kept`, with its final contents.
    """
    sweep, replay = _Sweep(body, inputs, seeds, kept), Replay()
    sweep.block(body, replay)
    return [sweep.adjoints[buffer] for buffer in inputs], replay


class _Sweep:
    def __init__(
        self, body: Block, inputs: list[Buffer], seeds: Mapping[Buffer, Seed], kept: Collection[Buffer]
    ) -> None:
        self._active, self._seeds = active_in(body, inputs, seeds), seeds
        self._read = {window.buffer for statement in tile.walk(body) if (window := tile.window_read(statement))}
        self._read.update(kept)
        self._dependences = Dependences(body, self._active)
        self._has_branches = any(
            isinstance(statement, tile.If) and (self._has_active(statement) or tile.jumps_out_of((statement,)))
            for statement in tile.walk(body)
        )
        self.adjoints: Adjoints = {buffer: Adjoint(buffer) for buffer in inputs}

    def block(self, block: Block, replay: Replay) -> None:
        block, builder = without_jumps(block), current()
        last_writes = {buffer: place for place, s in enumerate(block) for buffer in tile.buffers_written((s,))}
        steps = []
        for place, statement in enumerate(block):
            builder.span = statement.span
            if tile.blocks_of(statement) and self._has_active(statement):
                written_later = {buffer for buffer, last in last_writes.items() if last > place}
                steps.append((statement, self._enter(statement, replay, written_later)))
            else:
                replay.copy(statement)
                self._make_adjoint(statement, replay)
                if self._is_active(statement):
                    steps.append((statement, partial(self._reverse, statement, replay)))
        for statement, step in reversed(steps):
            builder.span = statement.span
            builder.tiles = tile.Tiles(statement.tiles.vector if isinstance(statement, Value | tile.Write) else ())
            step()

    def _is_active(self, statement: Statement) -> bool:
        return (statement if isinstance(statement, Value) else tile.buffer_written(statement)) in self._active

    def _has_active(self, statement: Statement) -> bool:
        return any(map(self._is_active, tile.walk((statement,))))

    def _make_adjoint(self, statement: Statement, replay: Replay) -> None:
        if isinstance(statement, Value) and statement in self._active:
            value = replay.values[statement]
            self.adjoints[value] = self._of_parameter(statement) or Adjoint(value)
        elif isinstance(statement, tile.Alloc) and (buffer := statement.buffer) in self._active:
            self.adjoints[buffer] = adjoint = Adjoint(buffer)
            if isinstance(seed := self._seeds.get(buffer), Buffer):
                is_constant = self._dependences.is_passed_straight_on(buffer)
                adjoint.lies_in(seed) if is_constant else adjoint.add(_in_type_of(buffer, read_whole(seed)))
            elif seed:
                adjoint.add(_in_type_of(buffer, seed()))

    def _of_parameter(self, value: Value) -> Adjoint | None:
        """The parameter's adjoint, if the value reads all of a parameter and so can use the same one."""
        window = tile.window_read(value)
        is_all = window and is_whole(window, value.shape) and value.valid == value.shape
        if window and is_all and window.buffer.role == "parameter":
            return self.adjoints[window.buffer]
        return None

    def _enter(self, statement: Statement, replay: Replay, written_later: set[Buffer]) -> Callable[[], None]:
        """Replays a loop or a branch, and returns what emits its reverse."""
        is_needed = not self._read.isdisjoint(tapes.written_by(statement))
        if isinstance(statement, Loop):
            has_order = not self._dependences.has_no_order(statement)
            recording = tapes.Recording(statement, replay, written_later, is_needed=is_needed, has_order=has_order)
            return partial(recording.play_back, partial(self.block, statement.body))
        assert isinstance(statement, tile.If)
        past = tapes.before(statement, replay, written_later)
        if is_needed:
            replay.copy(statement)
        return partial(self._branch, statement, past)

    def _branch(self, branch: tile.If, past: Replay) -> None:
        sides: tuple[list[Statement], ...] = ([], [])
        for side, block in zip(sides, tile.blocks_of(branch), strict=True):
            with current().inside(side):
                self.block(block, past.child())
        current().emit(tile.If(past.values[branch.condition], tuple(sides[0]), tuple(sides[1]), branch.span))

    def _reverse(self, old: Statement, replay: Replay) -> None:
        match old:
            case Value():
                self._value(old, replay)
            case tile.Write() | tile.Scatter() | tile.Collective():
                value = replay.values[old.value]
                if (g := self._of_stored(old, replay)) and value in self.adjoints:
                    self.adjoints[value].add(g)

    def _value(self, old: Value, replay: Replay) -> None:
        value = replay.values[old]
        if self._of_parameter(old) or (g := self.adjoints[value].total()) is None:
            return
        g.name = g.name or (value.name and f"d_{value.name}")
        if window := tile.window_read(old):
            adjoint, offsets = self.adjoints[window.buffer], replay.shape(window.offsets)
            if is_whole(window, value.shape):
                adjoint.add(g)
            else:
                adjoint.add_later(partial(layout_rules.add_to_window, g, offsets, window.axes, window.steps))
        elif old.op is SAVED:
            self.adjoints[replay.values[old.operands[0]]].add(g)
        elif old.op is CUSTOM:
            self._by_library(
                old.attrs(CustomAttrs).rule, [replay.values[x] for x in old.operands[1:]], widened(g, value.valid)
            )
        elif old.op.kind == "elementwise":
            self._elementwise(value, g)
        else:
            self._by_rule(replay.computed(old) if old in replay.played else value, g)

    def _by_library(self, rule: Callable[..., Any], operands: list[Value], g: Value) -> None:
        given = [converted(operand, g.dtype.compute) for operand in operands]
        for place, operand in enumerate(operands):
            if operand in self.adjoints:
                part = as_tensor(rule(g, place, *given), "a gradient")
                self.adjoints[operand].add(_in_type_of(operand, crop(part, operand.shape, operand.shape)))

    def _by_rule(self, value: Value, g: Value) -> None:
        """Applies the op's rule. One that multiplies by forward values must keep a zero, as `_kept_zero` does."""
        multiplies = value.op is MATMUL or getattr(value.attributes, "combine", None) == "mul"
        if multiplies and value.dtype.kind == "complex":
            value = replace(value, operands=tuple(map(self._conjugated, value.operands)))
        if self._has_branches and value.op is MATMUL:
            product_rules.product(value, g, self.adjoints, keeps_zeros=True)
            return
        if self._has_branches and value.op.kind in ("reduce", "scan") and value.attrs(ReduceAttrs).combine != "add":
            value = reduction_rules.with_unused_lines_finite(value, g, self.adjoints)
        RULES[value.op](value, g, self.adjoints)

    def _conjugated(self, operand: Value) -> Value:
        """A complex gradient is the derivative's conjugate. For a product that is its derivative at the conjugates."""
        conjugate = Term(operand, operand.dtype).conj().value
        self.adjoints |= {conjugate: self.adjoints[operand]} if operand in self.adjoints else {}
        return conjugate

    def _elementwise(self, value: Value, g: Value) -> None:
        if value.op is CAST:
            parts: list[Value | None] = [_in_type_of(value.operands[0], g)]
        else:
            assert value.op.derivative
            seed, *forward = terms(g, value, *value.operands)
            conjugates = value.dtype.kind == "complex" and value.op not in _LINEAR_OVER_REALS
            given = value.op.derivative(seed.conj() if conjugates else seed, *forward)
            slopes = [given] if isinstance(given, Term) else given
            slopes = [term.conj() if conjugates and term is not None else term for term in slopes]
            parts = [None if term is None else self._kept_zero(seed, term) for term in slopes]
        for operand, part in zip(value.operands, parts, strict=True):
            if part and operand in self.adjoints:
                axes = () if operand.rank else tuple(range(part.rank))
                self.adjoints[operand].add(reduce(part, "add", axes) if axes else part)

    def _kept_zero(self, g: Term, part: Term) -> Value:
        """The part, but zero where `g` is: an infinite slope must not make NaN of what only an untaken branch uses."""
        if not self._has_branches or part is g:
            return part.value
        return (g.eq(0) & part.isnan()).where(0, part).value

    def _of_stored(self, store: tile.Write | tile.Scatter | tile.Collective, replay: Replay) -> Value | None:
        buffer, value = tile.buffer_written(store), replay.values[store.value]
        assert buffer
        adjoint, clears = self.adjoints[buffer], self._dependences.may_replace(store, buffer)
        if adjoint.is_zero or not (clears or value in self.adjoints):
            return None
        if isinstance(store, tile.Write):
            window = replace(store.window, offsets=replay.shape(store.window.offsets))
            g = adjoint.taken(window, value.shape, replay.shape(store.extents), clears=clears)
        elif isinstance(store, tile.Scatter):
            places = replay.values[store.positions]
            places = crop(places, places.shape, replay.shape(store.extents))
            total, last_wins = adjoint.memory(), not store.combine
            g = indexing_rules.scattered(store.axis, places, total, last_wins=last_wins, clears=clears)
            g = crop(g, value.shape, g.valid)
        elif g := adjoint.taken(Window.at(buffer), buffer.shape, buffer.shape, clears=clears):
            g = reduction_rules.exchanged(store.kind, store.combine, value, g)
        return g and _in_type_of(value, g)


def _in_type_of(primal: Value | Buffer, g: Value) -> Value:
    if g.dtype.kind == "complex" and primal.dtype.kind != "complex":
        g = Term(g, g.dtype).real.value
    return g if g.dtype.compute is primal.dtype.compute else converted(g, primal.dtype.compute)
