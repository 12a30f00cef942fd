"""Dependence analysis: which memory statements access, and whether two iterations of a loop can access the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from tilec.ir import loops
from tilec.ir.index import ZERO, Index, Shape, Symbol, at_most, index
from tilec.ir.loop_traversal import (
    blocks_of,
    buffers_declared,
    expressions_of,
    nodes,
    regions_of,
    renamed,
    symbols_defined,
    walk,
)
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Jump

_PAIRS_EXAMINED = 4000


@dataclass(frozen=True)
class Access:
    """An access to the box from `first` to `last`. The mode is "read", "write", or the op of a reduction."""

    buffer: Buffer
    first: Shape
    last: Shape
    mode: str

    @staticmethod
    def through(window: Window, extents: Shape, mode: str) -> Access:
        return Access(window.buffer, window.offsets, window.position([extent - 1 for extent in extents]), mode)

    def is_disjoint_from(self, other: Access) -> bool:
        ends_and_starts = (*zip(self.last, other.first, strict=True), *zip(other.last, self.first, strict=True))
        return any(at_most(end + 1, start) for end, start in ends_and_starts)


@lru_cache(maxsize=4096)
def accesses(statement: loops.Statement) -> tuple[Access, ...]:
    """The accesses of the statement and its body, except to buffers that it declares for itself."""
    found = list(_own_accesses(statement))
    for block in blocks_of(statement):
        private = {inner.buffer for inner in block if isinstance(inner, loops.Alloc)}
        found += [access for inner in block for access in accesses(inner) if access.buffer not in private]
    return tuple(dict.fromkeys(found))


def buffers_changed(statement: loops.Statement) -> set[Buffer]:
    return {access.buffer for access in accesses(statement) if access.mode != "read"}


def _own_accesses(statement: loops.Statement) -> Iterator[Access]:
    for node in nodes(expressions_of(statement)):
        if isinstance(node, loops.Load):
            yield Access(node.buffer, node.position, node.position, "read")
    match statement:
        case loops.Store():
            at, mode = statement.position, statement.combine or "write"
            for buffer in (statement.buffer, *([statement.arg_index.buffer] if statement.arg_index else [])):
                yield from (Access(buffer, at, at, how) for how in (("read", "write") if statement.running else [mode]))
        case loops.Append():
            for buffer in (statement.count, *statement.queues):
                first, last = (ZERO,) * buffer.rank, tuple(size - 1 for size in buffer.shape)
                yield from (Access(buffer, first, last, mode) for mode in ("read", "write"))
        case loops.Call():
            for region in regions_of(statement):
                yield Access(region.buffer, region.corner, region.last, region.mode)
        case loops.Alias(first=window):  # stands for all that is done under the other name
            yield Access(window.buffer, window.offsets, tuple(size - 1 for size in window.buffer.shape), "write")
        case loops.Collective():
            for whole, mode in ((statement.source, "read"), (statement.result, "write")):
                if whole:
                    yield Access(whole, (index(0),) * whole.rank, tuple(size - 1 for size in whole.shape), mode)


class Iterations:
    """Compares an iteration of a loop with any later one."""

    def __init__(self, variable: Symbol, step: Index, inner: Iterable[Symbol], own: set[Symbol]) -> None:
        """`inner` has the symbols that the body defines, and `own` those of them that may start anew each time."""
        self._later = {variable: index(Symbol(variable.name, step + variable, variable.upper))}
        self._own = own | {variable}
        for symbol in sorted(inner, key=lambda symbol: symbol.key):
            self._later[symbol] = index(renamed(symbol, self._later))

    @staticmethod
    def of(loop: loops.For) -> Iterations:
        own = {loop.variable}
        for statement in walk(loop.body):
            if isinstance(statement, loops.Let):
                own.add(statement.symbol)
            elif isinstance(statement, loops.For) and statement.start.symbols & own:
                own.add(statement.variable)
        return Iterations(loop.variable, loop.step, symbols_defined(loop.body), own)

    def varies(self, access: Access) -> bool:
        """Whether the access may move between iterations. An inner loop with the same start in each does not count."""
        return any(not at.symbols.isdisjoint(self._own) for at in access.first)

    def never_overlap(self, writes: Iterable[Access], others: Iterable[Access]) -> bool:
        """Whether it is proven that no iteration's `writes` overlap another iteration's `others`."""
        writes, others = list(writes), list(others)
        if not writes or self._disjoint_on_one_axis([*writes, *others]):
            return True
        if len(writes) * len(others) > 2 * _PAIRS_EXAMINED:
            return False
        pairs = {pair for write in writes for other in others for pair in ((write, other), (other, write))}
        return len(pairs) <= _PAIRS_EXAMINED and all(self._disjoint(a, b) for a, b in pairs)

    def no_later_access(self, write: Access, others: Iterable[Access]) -> bool:
        """Whether no later iteration's `others` overlap the write. An earlier one's may."""
        return all(self._disjoint(write, other) for other in others)

    def _disjoint_on_one_axis(self, uses: list[Access]) -> bool:
        """Whether all have one span on an axis that the loop advances along. It spares comparing every pair."""
        for axis in range(len(uses[0].first)):
            (first, last), *others = {(access.first[axis], access.last[axis]) for access in uses}
            if not others and self._spans_disjoint(first, last, first, last):
                return True
        return False

    def _disjoint(self, now: Access, later: Access) -> bool:
        return any(self._spans_disjoint(*spans) for spans in _spans(now, later))

    def _spans_disjoint(self, first: Index, last: Index, start: Index, end: Index) -> bool:
        """Whether [first, last] in one iteration is disjoint from [start, end] in any later one."""
        return at_most(last + 1, start.substitute(self._later)) or at_most(end.substitute(self._later) + 1, first)


def _spans(a: Access, b: Access) -> Iterator[tuple[Index, Index, Index, Index]]:
    """Where both accesses start and end on each axis. Collapsed axes are taken together, by their address."""
    pairs = list(zip(a.first, b.first, strict=True))
    is_zero_dim = a.first == a.last and b.first == b.last
    joined = [k for k, pair in enumerate(pairs) if is_zero_dim and any(map(_divides, pair))]
    if len(joined) > 1:
        strides = [a.buffer.strides[k] for k in joined]
        unit = min(strides, key=lambda stride: (stride.size, stride.key))  # which may be 0, for all the prover knows
        weights = dict(zip(joined, (stride.divide_exactly(unit) or stride for stride in strides), strict=True))
        here, there = (sum((access.first[k] * weights[k] for k in joined), ZERO) for access in (a, b))
        yield here, here, there, there
    yield from zip(a.first, a.last, b.first, b.last, strict=True)


def _divides(at: Index) -> bool:
    return any(atom.kind == "div" for atom in at.compounds)


@dataclass(frozen=True)
class Verdict:
    """The result of `analyse`. With no obstacle, iterations are independent but for reductions into `accumulators`."""

    accumulators: dict[Buffer, str]
    obstacle: str | None = None
    advice: str | None = None


def analyse(loop: loops.For, ignoring: frozenset[Buffer] = frozenset()) -> Verdict:
    """Whether the loop's iterations are independent, if the buffers in `ignoring` are left out."""
    if effect := _ordered_effect(loop):
        return Verdict({}, f"{effect} must happen in order", f"move {effect} out of the loop")
    private = buffers_declared(loop.body) | ignoring
    by_buffer: dict[Buffer, list[Access]] = defaultdict(list)
    for access in accesses(loop):
        if access.buffer not in private and not (access.buffer.rank and loop.independent_work is not None):
            by_buffer[access.buffer].append(access)
    iterations, accumulators = Iterations.of(loop), {}
    for buffer, uses in by_buffer.items():
        modes = {access.mode for access in uses}
        writes = [access for access in uses if access.mode != "read"]
        if iterations.never_overlap(writes, uses):
            continue
        if len(modes) == 1 and modes != {"write"}:
            accumulators[buffer] = modes.pop()
        elif not (
            _is_assumed_parallel(loop, buffer) and modes <= {"read", "write"} and all(map(iterations.varies, writes))
        ):
            return Verdict({}, *_conflict(loop, iterations, uses))
    return Verdict(accumulators)


def read_ahead(loop: loops.For) -> frozenset[Buffer]:
    """The tensors whose only dependence is an anti-dependence: the loop reads ahead of where it writes.

    Their iterations are not independent, but any run of them may do all its reads before its writes, as lanes do.
    """
    iterations, shifted = Iterations.of(loop), _shifted_updates(loop)
    return frozenset(write.buffer for write, uses in shifted if iterations.no_later_access(write, uses))


def read_distances(loop: loops.For) -> dict[Buffer, list[Index]]:
    """For each tensor that the loop updates from itself, by how many iterations each read lies ahead of the write."""
    found = {}
    for write, uses in _shifted_updates(loop):
        written = write.buffer.address(write.first)
        direction = written.slope(loop.variable) or ZERO
        found[write.buffer] = [(write.buffer.address(use.first) - written) * direction for use in uses]
    return found


def _shifted_updates(loop: loops.For) -> Iterator[tuple[Access, list[Access]]]:
    """Each write that is its tensor's last access, with all of those, if they move together by one element."""
    if any(map(blocks_of, loop.body)):
        return
    iterations, inner = Iterations.of(loop), set(symbols_defined(loop.body))
    for place, store in enumerate(loop.body):
        if not isinstance(store, loops.Store) or not store.position or store.arg_index or store.running:
            continue
        before, (*own, write), after = (
            [access for statement in part for access in accesses(statement) if access.buffer is store.buffer]
            for part in (loop.body[:place], [store], loop.body[place + 1 :])
        )
        uses = [*before, *own, write]
        addresses = [store.buffer.address(access.first) for access in uses]
        slopes = {at.slope(loop.variable) if inner.isdisjoint(at.symbols) else None for at in addresses}
        is_last = not after and all(access.mode == "read" for access in uses[:-1])
        if slopes in ({index(1)}, {index(-1)}) and is_last and not iterations.never_overlap([write], uses):
            yield write, uses


def _is_assumed_parallel(loop: loops.For, buffer: Buffer) -> bool:
    """`parallel=True` covers the author's own tensors, but not the memory in which the compiler keeps values."""
    return loop.assumed_parallel and buffer.role in ("parameter", "result", "local")


def _conflict(loop: loops.For, iterations: Iterations, uses: list[Access]) -> tuple[str, str]:
    """Describes the dependence, with advice. `parallel=True` is suggested only where the prover cannot see."""
    buffer, writes = uses[0].buffer, [access for access in uses if access.mode != "read"]
    name = f"`{buffer.name}`" if buffer.name else "a temporary"
    if buffer.role == "variable" or not buffer.rank:
        return f"{name} is carried from one iteration to the next", "only +=, maximum and minimum carry across threads"
    verb = "read what another writes" if len(writes) < len(uses) else "write the same elements"
    loaded = {statement.symbol for statement in walk(loop.body) if isinstance(statement, loops.Let)}

    def is_affine(access: Access) -> bool:
        slopes = (at.slope(loop.variable) for at in access.first)
        is_linear = all(slope is not None and slope.constant is not None for slope in slopes)
        return is_linear and all(loaded.isdisjoint(at.symbols) for at in access.first)

    if not all(map(iterations.varies, writes)):
        advice = "if that tensor is scratch, make it inside the loop"
    elif iterations.never_overlap(filter(is_affine, writes), filter(is_affine, uses)):
        advice = "if iterations never overlap, say loop(..., parallel=True)"
    else:
        advice = "this is a recurrence, so only a loop around it or inside it can run in parallel"
    return f"iterations may {verb} in {name}", advice


def _ordered_effect(loop: loops.For) -> str | None:
    for statement in walk(loop.body):
        if isinstance(statement, loops.Print):
            return "`print`"
        if isinstance(statement, loops.Collective):
            return f"`{statement.kind}`"
    return "`break`" if "break" in jumps_out_of(loop.body) else None


def jumps_out_of(block: loops.Block) -> set[str]:
    kinds: set[str] = set()
    for statement in block:
        if isinstance(statement, Jump):
            kinds.add(statement.kind)
        elif isinstance(statement, loops.If):
            kinds |= jumps_out_of(statement.body + statement.otherwise)
    return kinds
