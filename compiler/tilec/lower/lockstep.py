"""Decides whether a loop can be vectorised, and rewrites it into scalar code that all lanes can run in lockstep."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.dependence import analyse, jumps_out_of, read_ahead, read_distances
from tilec.analysis.divergence import Divergence
from tilec.ir import loops
from tilec.ir.index import ONE, at_most
from tilec.ir.loop_traversal import blocks_of, is_innermost, places_of, symbols_defined, walk
from tilec.ir.loops import Expression, For, Store
from tilec.lower.masks import masked
from tilec.lower.transposes import with_transposes


@dataclass(frozen=True)
class Refusal:
    """Why a loop cannot be vectorised, for `explain`."""

    reason: str
    advice: str


@dataclass(frozen=True)
class Lockstep:
    """A `loop` whose branches and inner loops go the same way in all lanes. It is valid only if the `tests` hold."""

    loop: For
    tests: tuple[Expression, ...]
    divergence: Divergence
    is_masked: bool
    writes_back: bool


def in_lockstep(loop: For) -> Lockstep | Refusal:
    """If-converts the loop and transposes its strided accesses. It assumes what `dependence` checks."""
    if loop.step != ONE:
        return Refusal("its step is not 1", "write it with slices, which can have a step")
    if any(isinstance(s, loops.Call | loops.Print | loops.Collective | loops.Alias) for s in walk(loop.body)):
        return Refusal("it prints, or calls a routine", "move that out of the loop")
    if (masking := masked(loop)) is None or jumps_out_of(masking.loop.body):
        return Refusal("it jumps, or has a branch whose sides cannot both run", "choose with where()")
    transposed = with_transposes(masking.loop)
    divergence = Divergence(transposed.variable, transposed.body)
    for statement in walk(transposed.body):
        if refusal := _refusal(statement, divergence):
            return refusal
    # The lanes' totals are stored after the loop, at one position, even if their reduction has never run.
    inner = set(symbols_defined(transposed.body))
    for store in (s for s in walk(transposed.body) if isinstance(s, Store) and divergence.is_reduction(s)):
        if any(at.symbols & inner for at in store.position):
            return Refusal(f"its updates of `{store.buffer.name}` may overlap", "update it in separate loops")
    idle = [s for s in _stores_that_may_not_run(transposed.body) if s.position and divergence.is_reduction(s)]
    if unsafe := [store.buffer.name for store in idle if not is_in_bounds(store.buffer, store.position)]:
        return Refusal(f"its update of `{unsafe[0]}` may not run", "sum into a variable, and store that after the loop")
    is_masked = masking.loop is not loop
    # A transpose also stores the columns that were only read, which the program may never have touched.
    transposes_back = is_masked and any(isinstance(s, loops.Transpose) and s.stores for s in walk(transposed.body))
    writes_back = masking.writes_back or bool(idle) or transposes_back
    return Lockstep(transposed, masking.tests, divergence, is_masked, writes_back)


def _stores_that_may_not_run(block: loops.Block) -> Iterator[Store]:
    for statement in block:
        if isinstance(statement, For) and at_most(1, statement.trips) and not jumps_out_of(statement.body):
            yield from _stores_that_may_not_run(statement.body)
        else:
            yield from (s for inner in blocks_of(statement) for s in walk(inner) if isinstance(s, Store))


def _refusal(statement: loops.Statement, divergence: Divergence) -> Refusal | None:
    if isinstance(statement, For) and divergence.mentions((statement.start, statement.stop, statement.step)):
        return Refusal("the bounds of a loop in it differ between iterations", "give that loop a fixed length")
    if isinstance(statement, loops.Alloc) and statement.buffer.dtype.is_half:
        return Refusal(f"it makes a tensor of {statement.buffer.dtype}", "make it in fp32")
    for node in places_of(statement):
        if node.buffer in divergence.private and divergence.mentions(node.position):
            return Refusal(f"`{node.buffer.name}` is used at computed positions", "make the tensor outside the loop")
        if node is statement and divergence.stride(node.buffer, node.position) is None:
            return Refusal("it stores to computed positions", "scatter whole rows, if there are any")
    return None


def dependence(loop: For, divergence: Divergence) -> Refusal | None:
    """The dependence that forbids vectorising the loop, if any. `parallel=True` is ignored: it may rest on a branch."""
    scans = [s.buffer for s in loop.body if isinstance(s, Store) and s.running and not s.position]
    if any(isinstance(s, Store) and s.buffer in scans and s.combine == "mul" for s in loop.body):
        return Refusal("a running product could overflow in another order", "scan along an axis that is not the last")
    in_order = [buffer for s in loop.body if isinstance(s, loops.Append) for buffer in (s.count, *s.queues)]
    in_order += read_ahead(loop) | (loop.tested_updates and loop.tested_updates.intersection(read_distances(loop)))
    verdict = analyse(replace(loop, assumed_parallel=False), ignoring=frozenset([*scans, *in_order]))
    if verdict.obstacle:
        return Refusal(verdict.obstacle, "only +=, maximum and minimum carry across lanes")
    reductions = [s for s in walk(loop.body) if isinstance(s, Store) and s.buffer in verdict.accumulators]
    for store in reductions:
        if not divergence.is_reduction(store):
            return Refusal(f"its updates of `{store.buffer.name}` may overlap", "update it in separate loops")
        if store.arg_index and store not in loop.body:
            return Refusal("it looks for the first of several extremes, along several axes", "reshape them into one")
        if store.buffer.dtype.is_half:
            return Refusal(f"`{store.buffer.name}` is rounded after each update", "accumulate in fp32")
    return None


def is_one_step(loop: For, vectors: int, lanes: int) -> bool:
    """Whether an outer loop has so few iterations that its vectors, the last under a mask, should run together."""
    return not is_innermost(loop) and vectors * lanes // 2 < ((loop.stop - loop.start).constant or 0) < vectors * lanes
