"""Gives each loop its schedule: which loop of a nest is vectorised, by how many vectors, and which is jammed.

Choices are made from the inside out. An outer loop is vectorised in place of those inside it, if that is cheaper.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.dependence import analyse, jumps_out_of
from tilec.analysis.divergence import Divergence
from tilec.analysis.estimates import typical
from tilec.analysis.work import cost_of
from tilec.context import Context, Note
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, at_most
from tilec.ir.loop_traversal import (
    blocks_of,
    buffers_declared,
    expressions_of,
    is_innermost,
    map_blocks,
    nodes,
    places_of,
    walk,
)
from tilec.ir.loops import Block, For, Load, Statement, Store
from tilec.ir.nests import LoopSchedule
from tilec.lower.lockstep import Lockstep, Refusal, dependence, in_lockstep, is_one_step
from tilec.lower.registers import unrolled_inside
from tilec.schedule.cost import LOOP_STEP, TRIPS_OF_A_WHILE, CostModel, latency
from tilec.schedule.narrow_lanes import has_narrow_lanes

_LONG_ENOUGH = 256
_LARGEST_STEP = 96  # in operations; more code only takes longer to build
_LONGEST_FREE_ADDRESS = 48  # in atoms; a longer one counts towards the size of a step, as each vector repeats it
_LARGEST_OUTER_LOOP = 600
_COSTLIEST_COPY = 32  # beyond this the arithmetic hides the loads and stores
_JAM_FACTOR = 4
_SHARE_OF_LOADS = 1 / 3  # of the work on a window. Overlapping windows save no arithmetic.
_FOR_MORE_CODE = 1.1
_FOR_OUTER_LANES = 1.15
_SKIPS = {"every branch": 0, "no branch": 1 << 30}  # when no lane takes it


@dataclass(frozen=True)
class _Candidate:
    """A scheduled block with its cost. It `wastes_lanes` if some loop in it is scalar, short or strided."""

    block: Block
    cost: float
    wastes_lanes: bool
    notes: tuple[Note, ...] = ()
    label: str = "scalar"


def schedule_loops(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=scheduled(function.body, context))


def scheduled(block: Block, context: Context) -> Block:
    candidate = _Scheduler(context).block(block, assumed_parallel=False)
    context.notes += candidate.notes
    return candidate.block


class _Scheduler:
    def __init__(self, context: Context) -> None:
        self._context, self._lanes = context, context.target.lanes

    def block(self, block: Block, assumed_parallel: bool) -> _Candidate:
        candidates = [self._statement(statement, assumed_parallel) for statement in block if blocks_of(statement)]
        chosen = iter(candidate.block[0] for candidate in candidates)
        return _Candidate(
            tuple(next(chosen) if blocks_of(statement) else statement for statement in block),
            sum(candidate.cost for candidate in candidates)
            + CostModel().block(tuple(s for s in block if not blocks_of(s))),
            any(candidate.wastes_lanes for candidate in candidates),
            tuple(note for candidate in candidates for note in candidate.notes),
        )

    def _statement(self, statement: Statement, assumed_parallel: bool) -> _Candidate:
        if isinstance(statement, For):
            return self._loop(statement, assumed_parallel or statement.assumed_parallel)
        sides = [self.block(side, assumed_parallel) for side in blocks_of(statement)]
        chosen, cost = iter(sides), sum(side.cost for side in sides)
        if isinstance(statement, loops.Forever):
            cost = TRIPS_OF_A_WHILE * max(cost, latency(statement.body))
        else:
            cost += CostModel().block((map_blocks(statement, lambda _: ()),))
        wastes_lanes = isinstance(statement, loops.Forever) or any(side.wastes_lanes for side in sides)
        notes = tuple(note for side in sides for note in side.notes)
        return _Candidate((map_blocks(statement, lambda _: next(chosen).block),), cost, wastes_lanes, notes)

    def _loop(self, loop: For, assumed_parallel: bool) -> _Candidate:
        inside, is_last = self.block(loop.body, assumed_parallel), is_innermost(loop)
        cost = max(typical(loop.trips), 0) * max(inside.cost + LOOP_STEP, latency(loop.body))
        serial = _Candidate((replace(loop, body=inside.block),), cost, inside.wastes_lanes or is_last, inside.notes)
        candidates = [serial, *self._unroll_and_jam(serial)]
        name = loop.variable.name
        if loop.is_fallback:
            return replace(serial, cost=0, wastes_lanes=False)
        if self._lanes > 1 and (
            is_last or self._context.decide(loop.span, f"try lanes of {name}", inside.wastes_lanes)
        ):
            if not isinstance(lockstep := self._lockstep(loop, assumed_parallel), Refusal):
                candidates[:0] = self._vectorised(loop, lockstep, cost)
            elif is_last and loop.step.constant is not None and (loop.is_explained or loop.step == ONE):
                text = f"not over {name}: {lockstep.reason}"
                note = Note(loop.span, "vectorised", text, lockstep.advice)
                candidates[0] = replace(serial, notes=(*serial.notes, note))
        by_cost = sorted(candidates, key=lambda candidate: candidate.cost)
        return self._context.choose(loop.span, f"loop {name}", {candidate.label: candidate for candidate in by_cost})

    def _lockstep(self, loop: For, assumed_parallel: bool) -> Lockstep | Refusal:
        if cost_of(walk(loop.body)) > _LARGEST_OUTER_LOOP and not is_innermost(loop):
            return Refusal("its body is very long", "split it")
        unrolled = unrolled_inside(loop)
        lockstep = in_lockstep(unrolled)
        if isinstance(lockstep, Refusal):
            return lockstep
        if assumed_parallel and lockstep.writes_back:  # the element may be another thread's to write
            reason = "it would write what a branch leaves alone, in a loop with parallel=True"
            return Refusal(reason, "choose with where()")
        return dependence(unrolled, Divergence(loop.variable, unrolled.body)) or lockstep

    def _vectorised(self, loop: For, lockstep: Lockstep, serial_cost: float) -> Iterator[_Candidate]:
        size, is_last, name = cost_of(walk(lockstep.loop.body)), is_innermost(loop), loop.variable.name
        size += sum(typical(s.columns.size) for s in walk(lockstep.loop.body) if isinstance(s, loops.Transpose)) // 4
        places = (place for statement in walk(lockstep.loop.body) for place in places_of(statement))
        size += sum(max(0, place.buffer.address(place.position).size - _LONGEST_FREE_ADDRESS) for place in places)
        strided = next(_strided(lockstep), None)
        transposes = any(isinstance(s, loops.Transpose) for s in lockstep.loop.body)
        wastes_lanes = strided is not None or typical(loop.trips) < _LONG_ENOUGH or transposes
        if is_last and has_narrow_lanes(lockstep):
            note = Note(loop.span, "vectorised", f"over {name}, in lanes of 8 or 16 bits")
            cost = CostModel(lockstep.divergence, self._lanes).loop(lockstep.loop)
            cost *= 0.5 if typical(loop.trips) >= _LONG_ENOUGH else 2
            yield _Candidate((replace(loop, schedule=LoopSchedule(narrow=True)),), cost, False, (note,), "narrow lanes")
        # An inner loop's sums wait for each other, unless there are enough of them.
        for doublings, vectors in enumerate((1, 2, 4) if is_last else (1, 2, 4, 8)):
            spills = _carried(lockstep) * vectors > self._context.target.registers // 2
            is_too_much = size * vectors > _LARGEST_STEP or spills
            is_whole = is_one_step(lockstep.loop, vectors, self._lanes)
            is_too_wide = not is_whole and at_most(loop.trips, self._lanes * vectors - 1)
            if doublings and (loop.is_cold or is_too_much or is_too_wide):
                break
            cost = CostModel(lockstep.divergence, self._lanes, vectors).loop(lockstep.loop)
            text = f"over {name}, {self._lanes} lanes" + f" by {vectors}" * (vectors > 1)
            if not is_last:
                text += f", which costs about {cost / max(serial_cost, 1):.0%} of lanes for the loops inside it"
            text += "".join(f"; {remark}" for remark in _remarks(loop, lockstep))
            advice = "loop along the tensor's last axis, or pass it contiguous" if strided else None
            text += f", but `{strided}` is not contiguous there" * bool(strided)
            note = Note(loop.span, "vectorised", text, advice)
            cost *= _FOR_MORE_CODE**doublings * (0.9 if is_last else _FOR_OUTER_LANES)
            vectorised = replace(loop, schedule=LoopSchedule(vectors=vectors))
            yield _Candidate((vectorised,), cost, wastes_lanes, (note,), f"{vectors} x lanes")
            for label, work in _SKIPS.items() if lockstep.is_masked and is_last and not doublings else ():
                other = replace(loop, schedule=LoopSchedule(vectors=1, skips_from=work))
                yield _Candidate((other,), cost * _FOR_MORE_CODE, wastes_lanes, (note,), f"lanes that skip {label}")

    def _unroll_and_jam(self, serial: _Candidate) -> Iterator[_Candidate]:
        """The loop unrolled and jammed, if that is legal, and its iterations have loads or accumulators in common."""
        (loop,) = serial.block
        assert isinstance(loop, For)
        inside = list(walk(loop.body))
        inner = [statement for statement in inside if isinstance(statement, For)]
        if loop.step != ONE or loop.is_cold or at_most(loop.trips, 1) or not any(s.schedule.vectors for s in inner):
            return
        if not all(map(_is_simple, inside)) or any(other.schedule.narrow for other in inner):  # Those might overlap.
            return
        jammed, overlap = [other for other in inner if other.schedule.jam > 1], _overlap_fraction(loop)
        if any(loop.variable in other.trips.symbols for other in inner) or jumps_out_of(loop.body):
            return
        # Windows that slide along two loops share most in a square. One tile takes no more registers than a row does.
        is_square = bool(jammed) and overlap > 0 and jammed == [loop.body[-1]] and not _has_rolled_loops(jammed[0])
        factor = 2 if is_square else _JAM_FACTOR
        if (jammed and not is_square) or at_most(loop.trips, factor - 1):
            return
        saved = max(_invariant_fraction(loop), overlap * _SHARE_OF_LOADS) * (1 - 1 / factor)
        if cost_of(inside) > _COSTLIEST_COPY * (3 if overlap else 1):
            return
        verdict = analyse(replace(loop, assumed_parallel=False))
        reductions = [s for s in inside if isinstance(s, Store) and s.buffer in verdict.accumulators]
        if verdict.obstacle or any(store.arg_index or store.buffer.dtype.is_half for store in reductions):
            return
        notes, body = serial.notes, _narrower(loop.body)
        if is_square:
            notes = tuple(note for note in notes if note != _jam_note(jammed[0], jammed[0].schedule.jam))
            notes += (_jam_note(jammed[0], 2),)
            body = (*body[:-1], replace(jammed[0], body=_narrower(jammed[0].body, 1), schedule=LoopSchedule(jam=2)))
        tiled = replace(loop, body=body, schedule=LoopSchedule(jam=factor))
        cost = serial.cost * (1 - saved) * _FOR_MORE_CODE
        yield _Candidate((tiled,), cost, serial.wastes_lanes, (*notes, _jam_note(loop, factor)), "unroll and jam")


def _jam_note(loop: For, factor: int) -> Note:
    return Note(loop.span, "tiled", f"{loop.variable.name} is unrolled and jammed, {factor} at a time")


def _is_simple(statement: Statement) -> bool:
    if isinstance(statement, loops.Alloc):
        return not statement.buffer.rank
    return isinstance(statement, Store | For) or (isinstance(statement, loops.If) and statement.is_guard)


def _has_rolled_loops(loop: For) -> bool:
    """Whether loops will be left inside those of its loops that are vectorised."""
    return not all(
        is_innermost(unrolled_inside(s)) for s in walk(loop.body) if isinstance(s, For) and s.schedule.vectors
    )


def _overlap_fraction(loop: For) -> float:
    """How much of their windows neighbouring iterations share, inside a loop that is vectorised across them."""
    fractions = [0.0]
    for lanes in (s for s in walk(loop.body) if isinstance(s, For) and s.schedule.vectors):
        taps = [s for s in walk(lanes.body) if isinstance(s, For) and s.trips.constant]
        loads = (place for s in walk(lanes.body) for place in places_of(s) if isinstance(place, Load))
        for at in (at for load in loads for at in load.position if loop.variable in at.symbols):
            stride = (at.slope(loop.variable) or ZERO).constant or 0
            fractions += [1 - stride / typical(tap.trips) for tap in taps if stride > 0 and at.slope(tap.variable) == 1]
    return min(max(fractions), 0.8)


def _remarks(loop: For, lockstep: Lockstep) -> Iterator[str]:
    if lockstep.is_masked:
        yield "where lanes disagree, both sides of a branch run, and a loop runs until all have left it"
    if any(isinstance(s, loops.If) and s.in_any_lane and s.body for s in walk(lockstep.loop.body)):
        yield "a costly branch is skipped when no lane takes it"
    transposes = (s for s in walk(lockstep.loop.body) if isinstance(s, loops.Transpose))
    if transposed := dict.fromkeys(f"`{transpose.buffer.name}`" for transpose in transposes):
        yield f"neighbouring elements of {' and '.join(transposed)} move together, by shuffles"
    scans = (s for s in loop.body if isinstance(s, Store) and s.running and not s.position)
    if any(scan.buffer not in lockstep.divergence.private for scan in scans):
        yield "a scan runs across the lanes"


def _strided(lockstep: Lockstep) -> Iterator[str]:
    for place in (place for statement in walk(lockstep.loop.body) for place in places_of(statement)):
        if lockstep.divergence.stride(place.buffer, place.position) not in (0, 1, None):
            yield place.buffer.name


def _carried(lockstep: Lockstep) -> int:
    """The registers that one vector of iterations holds on to, from one iteration of a loop to the next."""
    bodies = [lockstep.loop.body, *(s.body for s in walk(lockstep.loop.body) if isinstance(s, For | loops.Forever))]

    def compute(body: Block) -> int:
        own = buffers_declared(body)
        stores = (s for s in walk(body) if isinstance(s, Store) and s.buffer not in own)
        kept = {(s.buffer, s.position): s for s in stores if not s.position or lockstep.divergence.is_reduction(s)}
        is_wide = (s.buffer.dtype.size == 8 and not isinstance(s.value, loops.Convert) for s in kept.values())
        return len(kept) + sum(is_wide)

    return max(map(compute, bodies))


def _invariant_fraction(loop: For) -> float:
    """The fraction of the work in the loop's innermost loops that is the same in each of its iterations."""
    shared = total = 0
    for inner in (s for s in walk(loop.body) if isinstance(s, For) and is_innermost(s)):
        total += cost_of(inner.body)
        if reductions := [s for s in inner.body if isinstance(s, Store) and s.combine]:
            loads = [node for s in inner.body for node in nodes(expressions_of(s)) if isinstance(node, Load)]
            places: list[Load | Store] = [*loads, *reductions, *reductions]
            for place in places:
                shared += bool(place.position) and all(loop.variable not in at.symbols for at in place.position)
    return min(shared / max(total, 1), 0.8)


def _narrower(block: Block, most: int = 2) -> Block:
    """The block with fewer vectors to a step, as jammed iterations already hide each other's latency."""

    def narrow(statement: Statement) -> Statement:
        if isinstance(statement, For) and statement.schedule.vectors > 1:
            if is_innermost(statement):
                return replace(statement, schedule=LoopSchedule(vectors=1))
            return replace(statement, schedule=LoopSchedule(vectors=most, vectors_unjammed=statement.schedule.vectors))
        return map_blocks(statement, lambda inner: _narrower(inner, most))

    return tuple(map(narrow, block))
