"""Runs a loop so that each of its iterations can be replayed later, from the last to the first.

For a buffer that the loop both reads and writes, the tape holds either what each read saw or the whole buffer at the
start of each iteration, whichever is smaller. A recurrence also keeps its products, which cost more to compute than
to read. The tapes that no gradient reads are dropped as dead code.

A tape that could be far larger than all that the loop reads is a *ring*, which holds one lap of iterations. The state
at the start of each lap is a checkpoint, from which that lap runs again when the reverse sweep reaches it. Laps of
about the square root of the length take least memory, and one more forward pass.

Memory is sized before the launch. So a loop whose length is not known by then has one checkpoint, at its start.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator

from tilec import limits
from tilec.analysis.estimates import typical
from tilec.gradients.dependence import Loop
from tilec.gradients.replay import Replay, Tape
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, ZERO, Index, Symbol, at_most, ceildiv, index, maximum, minimum, product
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Statement, Value
from tilec.ops import elementwise as ew
from tilec.ops.emitting import copy_of, counting, let, looping, memory, only_if
from tilec.ops.primitives import constant, from_index, read, read_whole
from tilec.ops.products.matrix import MATMUL
from tilec.ops.tiles import write

_RING_ELEMENTS = 1 << 25
_RING_ITERATIONS = 1 << 16
_WHOLE_TAPE_ELEMENTS = 1 << 23  # A tape up to this size needs no checkpoints.
_SHORT_LOOP = 16
_PRODUCTS_PER_CARRIED = 8  # in elements, so that a tape stays in proportion to the loop's state
_MOST_TRIPS = 1 << 30  # a bound past this comes from the width of an integer, and not from the loop

_Reads = dict[Buffer, list[tuple[Value, tuple[Loop, ...]]]]  # each with the inner loops around it


def before(statement: Statement, replay: Replay, written_later: Container[Buffer]) -> Replay:
    """A replay that finds memory as it is now, and that leaves memory alone. A loop's own changes need a tape."""
    past, written = replay.child(), written_by(statement)
    past.buffers |= dict.fromkeys(written)
    for buffer in _reads(statement, replay):
        if isinstance(statement, tile.If) if buffer in written else buffer in written_later:
            past.buffers[buffer] = copy_of(replay.buffer(buffer))
    return past


class Recording:
    """The tapes of one loop. Making one emits the loop, unless nothing needs what it writes or how long it runs."""

    def __init__(
        self, loop: Loop, replay: Replay, written_later: Container[Buffer], *, is_needed: bool, has_order: bool
    ) -> None:
        self._loop, self._past, self._has_order = loop, before(loop, replay, written_later), has_order
        self._iteration = Symbol("iteration", 0)
        written = written_by(loop)
        carried = {buffer: reads for buffer, reads in _reads(loop, replay).items() if buffer in written}
        self._of_values: dict[Value, Tape] = {}
        self._of_buffers: dict[Buffer, Tape] = {}
        self._ring: Index | None = None
        self._first: dict[Buffer, Buffer] = {}
        self._checkpoints: dict[Buffer, Buffer] = {}
        if carried:
            self._make_tapes(carried)
        if self._ring and not self._checkpoints:
            self._first = {buffer: copy_of(replay.buffer(buffer)) for buffer in carried}
        if isinstance(loop, tile.Loop) and not self._first and "break" not in tile.jumps_out_of(loop.body):
            self._count = replay.index(_trips(loop))
            if self._checkpoints:
                self._each_in_order(loop, replay, self._record_last_lap)
            elif is_needed:
                is_parallel = loop.assumed_parallel and not self._of_buffers
                self._each_in_order(loop, replay, self._record, assumed_parallel=is_parallel)
        else:
            self._count = self._run_counting(replay)

    def _make_tapes(self, carried: _Reads) -> None:
        shapes = {buffer: _shapes_of_reads(reads, buffer) for buffer, reads in carried.items()}
        length = most_trips(self._loop)
        sizes = [size for buffer, own in shapes.items() for size in map(product, own.values() or [buffer.shape])]
        products = _products(self._loop, _PRODUCTS_PER_CARRIED * sum(map(typical, sizes))) if self._has_order else []
        each = maximum(1, sum([*sizes, *(product(value.shape) for value in products)], ZERO))
        if length is None:
            length = self._ring = current().compact(
                maximum(1, minimum(_RING_ITERATIONS, index(_RING_ELEMENTS) // each))
            )
        elif self._has_order and self._needs_checkpoints(length, each, carried):
            lap = maximum(index(_WHOLE_TAPE_ELEMENTS) // each, _about_square_root(length))
            self._ring = _named("lap", minimum(length, lap))
            laps = _named("checkpoints", ceildiv(length, self._ring) - 1, least=0)
            self._checkpoints = {b: memory(f"{b.name}_checkpoints", b.dtype, (laps, *b.shape)) for b in carried}
            length = self._ring
        own = (index(self._iteration),)
        for value in products:
            self._of_values[value] = Tape(memory("product_tape", value.dtype, (length, *value.shape)), own)
        for buffer, reads in carried.items():
            name = f"{buffer.name}_tape"
            if not shapes[buffer]:
                self._of_buffers[buffer] = Tape(memory(name, buffer.dtype, (length, *buffer.shape)), own)
            for value, loops in reads if shapes[buffer] else ():
                inner = ((index(s.variable) - s.start) // s.step for s in loops if isinstance(s, tile.Loop))
                tape = memory(name, buffer.dtype, (length, *shapes[buffer][value]))
                self._of_values[value] = Tape(tape, (*own, *inner))

    def _needs_checkpoints(self, length: Index, each: Index, carried: _Reads) -> bool:
        """Whether each iteration tapes about all of the state, and the tape may far outgrow what the loop is given."""
        state = sum(typical(buffer.size) for buffer in carried)
        given = max((typical(buffer.size) for buffer in current().parameters), default=0)
        is_long = not at_most(length, _SHORT_LOOP) and not at_most(length * each, _WHOLE_TAPE_ELEMENTS)
        fits_rank = all(buffer.rank < limits.RANK for buffer in carried)
        return is_long and fits_rank and 2 * typical(each) >= state and typical(length * each) > _SHORT_LOOP * given

    def _record_last_lap(self, replay: Replay) -> None:
        """Earlier laps leave a checkpoint, and write all their iterations to one slot, which stays in the cache."""
        assert self._ring is not None
        iteration, ring = replay.symbols[self._iteration], self._ring
        last_lap = (self._count - 1) // ring * ring
        with only_if(_less(maximum(iteration % ring, iteration - last_lap + 1), ONE)):
            for buffer, checkpoints in self._checkpoints.items():
                write(_checkpoint(checkpoints, iteration // ring), read_whole(replay.buffer(buffer)))
        self._bind_iteration(replay, maximum(0, iteration - last_lap))
        self._record(replay)

    def _record(self, replay: Replay) -> None:
        replay.recorded |= self._of_values
        for buffer, tape in self._of_buffers.items():
            write(replay.place_on(tape), read_whole(replay.buffer(buffer)))
        replay.run(self._loop.body)

    def _each_in_order(
        self, loop: tile.Loop, outer: Replay, body: Callable[[Replay], None], *, assumed_parallel: bool = False
    ) -> None:
        replay = outer.child()
        start, stop, step = replay.shape((loop.start, loop.stop, loop.step))
        with looping(replay.define(loop.variable), start, stop, step, assumed_parallel=assumed_parallel) as position:
            replay.symbols[self._iteration] = (position - start) // step
            body(replay)

    def _run_counting(self, outer: Replay) -> Index:
        loop, counter = self._loop, memory("iterations", INT64, ())
        write(Window.at(counter), constant(0, INT64))

        def step(replay: Replay) -> None:
            iteration = let(Symbol("iteration", 0), read_whole(counter))
            write(Window.at(counter), from_index(iteration + 1))
            self._bind_iteration(replay, iteration)
            self._record(replay)

        if isinstance(loop, tile.Loop):
            self._each_in_order(loop, outer, step)
        else:
            body: list[Statement] = []
            with current().inside(body):
                step(outer.child())
            current().emit(tile.Forever(tuple(body), loop.span))
        return let(Symbol("iterations", 0), read_whole(counter))

    def _bind_iteration(self, replay: Replay, iteration: Index) -> None:
        ring = self._ring
        slot = let(Symbol("slot", 0, ring - 1), from_index(iteration % ring)) if ring else iteration
        replay.symbols[self._iteration] = slot

    def _at(self, outer: Replay, iteration: Index) -> Replay:
        replay, loop = outer.child(), self._loop
        self._bind_iteration(replay, iteration)
        if isinstance(loop, tile.Loop):
            position = from_index(replay.index(loop.start) + replay.index(loop.step) * iteration)
            let(replay.define(loop.variable), position)
        return replay

    def play_back(self, visit: Callable[[Replay], None]) -> None:
        """Emits loops that visit each iteration, with a replay that finds memory as that iteration did."""

        def restored(replay: Replay) -> None:
            replay.played |= self._of_values
            for buffer, tape in self._of_buffers.items():
                replay.buffers[buffer] = copy = memory(buffer.name, buffer.dtype, buffer.shape)
                write(Window.at(copy), read(replay.place_on(tape), buffer.shape, buffer.shape))
            visit(replay)

        def backwards(end: Index, count: Index) -> None:
            with counting("back", count) as back:
                restored(self._at(self._past, end - 1 - back))

        loop, ring = self._loop, self._ring
        if ring and self._checkpoints:
            laps = ceildiv(self._count, ring)
            with counting("lap", laps) as back:
                lap = let(Symbol("lap", 0), from_index(laps - 1 - back))
                with only_if(_less(ZERO, back)):
                    self._run_lap(lap, ring)
                end = let(Symbol("end", 1), from_index(minimum(self._count, (lap + 1) * ring)))
                backwards(end, minimum(ring, end - lap * ring))
        elif ring:
            with counting("lap", ceildiv(self._count, ring)) as lap:
                end = let(Symbol("end", 1), from_index(self._count - lap * ring))
                with only_if(_less(ZERO, lap)):
                    self._run_again(end)
                backwards(end, minimum(end, ring))
        elif not self._has_order and isinstance(loop, tile.Loop) and "break" not in tile.jumps_out_of(loop.body):
            self._each_in_order(loop, self._past, restored)
        else:
            backwards(self._count, self._count)

    def _run_lap(self, lap: Index, ring: Index) -> None:
        replay = self._past.child()
        for buffer, checkpoints in self._checkpoints.items():
            replay.buffers[buffer] = copy = memory(buffer.name, buffer.dtype, buffer.shape)
            write(Window.at(copy), read(_checkpoint(checkpoints, lap), buffer.shape, buffer.shape))
        with counting("iteration", ring) as iteration:
            self._record(self._at(replay, lap * ring + iteration))

    def _run_again(self, count: Index) -> None:
        replay = self._past.child()
        replay.buffers |= {buffer: copy_of(first) for buffer, first in self._first.items()}
        with counting("iteration", count) as iteration:
            self._record(self._at(replay, iteration))


def _less(a: Index, b: Index) -> Value:
    return ew.LT.of([from_index(a), from_index(b)], INT64)


def _checkpoint(checkpoints: Buffer, lap: Index) -> Window:
    return Replay().place_on(Tape(checkpoints, (let(Symbol("lap", 0, checkpoints.shape[0] - 1), from_index(lap)),)))


def _about_square_root(length: Index) -> Index:
    """One step of Newton's method from the best of a few guesses. It is at most a quarter too large."""
    return minimum(*((length // guess + guess) // 2 for guess in (4, 16, 64, 256, 1024, 4096)))


def _named(name: str, size: Index, least: int = 1) -> Index:
    """A symbol for a size that is known at launch. Proofs about it stay short."""
    size = maximum(least, size)
    known = next((symbol for symbol, value in current().derived.items() if value == size), None)
    symbol = known or Symbol(name, least, at_launch=True, typical=typical(size))
    current().derived[symbol] = size
    return index(symbol)


def _own_buffers(statement: Statement) -> set[Buffer]:
    return {inner.buffer for inner in tile.walk((statement,)) if isinstance(inner, tile.Alloc)}


def written_by(statement: Statement) -> set[Buffer]:
    return tile.buffers_written((statement,)) - _own_buffers(statement)


def _reads(statement: Statement, replay: Replay) -> _Reads:
    """The statement's reads of buffers from outside it, except those that a tape answers already."""

    def found(block: Block, loops: tuple[Loop, ...]) -> Iterator[tuple[Buffer, Value, tuple[Loop, ...]]]:
        for inner in block:
            if isinstance(inner, Value) and (window := tile.window_read(inner)) and inner not in replay.played:
                yield window.buffer, inner, loops
            for nested in tile.blocks_of(inner):
                yield from found(nested, (*loops, inner) if isinstance(inner, Loop) else loops)

    own = _own_buffers(statement)
    reads: _Reads = defaultdict(list)
    for buffer, value, loops in (each for block in tile.blocks_of(statement) for each in found(block, ())):
        if buffer not in own:
            reads[buffer].append((value, loops))
    return reads


def _shapes_of_reads(reads: list[tuple[Value, tuple[Loop, ...]]], buffer: Buffer) -> dict[Value, tuple[Index, ...]]:
    """The shape that each read needs on a tape for one iteration. Empty if the whole buffer needs less."""
    shapes = {}
    for value, loops in reads:
        lengths = [length for loop in loops if (length := most_trips(loop))]
        if len(lengths) < len(loops) or len(loops) + value.rank >= limits.RANK:
            return {}
        shapes[value] = (*lengths, *value.shape)
    # Tapes of reads leave independent iterations independent, which is worth some memory.
    return shapes if sum(typical(product(shape)) for shape in shapes.values()) <= 1.5 * typical(buffer.size) else {}


def _products(loop: Loop, budget: int) -> list[Value]:
    """The matrix products in the loop's own body that fit in `budget` elements of tape."""
    kept = []
    for value in loop.body:
        if isinstance(value, Value) and value.op is MATMUL and value.dtype is value.dtype.compute:
            size = typical(product(value.shape))
            if size <= budget and value.rank < limits.RANK:
                kept.append(value)
                budget -= size
    return kept


def _trips(loop: tile.Loop) -> Index:
    return maximum(0, ceildiv(loop.stop - loop.start, loop.step))


def most_trips(loop: Loop) -> Index | None:
    """A bound on the trip count that is known at launch. None for a loop that may break, whose bound is often huge."""
    if isinstance(loop, tile.Forever) or "break" in tile.jumps_out_of(loop.body):
        return None
    length = _bound(loop.stop - loop.start, 1)
    if length is None or typical(length) > _MOST_TRIPS:
        return None
    return current().compact(maximum(0, ceildiv(length, maximum(1, loop.step) if loop.step.at_launch else ONE)))


def _bound(value: Index, side: int) -> Index | None:
    """An upper bound on the value for a `side` of 1, or a lower for -1, in symbols that are known at launch."""
    moving = [atom for atom in value.atoms if not index(atom).at_launch]
    if not moving:
        return value
    atom = max(moving, key=lambda atom: atom.key)
    factor, rest = value.split(atom)
    if not (at_most(0, factor) or at_most(factor, 0)):
        return None
    towards = side if at_most(0, factor) else -side
    if isinstance(atom, Symbol):
        limit = atom.upper if towards > 0 else atom.lower
    elif atom.kind == "div":
        numerator, divisor = _bound(atom.args[0], towards), atom.args[1]
        limit = numerator // divisor if numerator and divisor.at_launch and at_most(0, divisor) else None
    elif atom.kind == "wrap":
        return None
    else:
        cases = [bound for arg in atom.args if (bound := _bound(factor * arg + rest, side))]
        needs_all = (atom.kind == "max") == (towards > 0)
        if len(cases) < (len(atom.args) if needs_all else 1):
            return None
        return maximum(*cases) if needs_all == (side > 0) else minimum(*cases)
    return limit and _bound(factor * limit + rest, side)
