"""Updates a tensor in place from elements that lie further on, without the temporary that the semantics imply.

    for i: t[i] = v[i] + v[i + 1]
    for i: v[i] = t[i]                  ->      for i: v[i] = v[i] + v[i + 1]

The one loop must run in order, so it is for loops that would get no threads of their own anyway.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.dependence import accesses, analyse, buffers_changed, read_ahead
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, at_most, index
from tilec.ir.loop_traversal import Rewriter, map_blocks
from tilec.ir.loops import Block, For, Statement, Store
from tilec.ir.memory import Buffer
from tilec.schedule.array_contraction import contracted

_TOO_SHORT_FOR_THREADS = 4096


def update_in_place(function: loops.Function, context: Context) -> loops.Function:
    """Merges such pairs of loops. A result is then written sooner, so it cannot be in place over what they read."""
    read_later: set[Buffer] = set()

    def within(block: Block, around: tuple[For, ...]) -> Block:
        done: list[Statement] = []
        for statement in block:
            inside = (*around, statement) if isinstance(statement, For) else around
            done.append(map_blocks(statement, lambda inner: within(inner, inside)))  # noqa: B023
            match done[-2:]:
                case [For() as first, For() as second] if merged := _merged(first, second):
                    has_threads = any(not analyse(outer).obstacle for outer in around)
                    is_serial = has_threads or at_most(first.trips, _TOO_SHORT_FOR_THREADS)
                    if context.decide(second.span, "in place", is_serial):
                        context.note(second.span, "fused", "it updates in place, as it reads only what lies ahead")
                        read_later.update(access.buffer for access in accesses(first))
                        done[-2:] = [merged]
        return tuple(done) if len(done) == len(block) else contracted(tuple(done))

    body = within(function.body, ())
    return replace(function, body=body, in_place=frozenset(p for p in function.in_place if p[0] not in read_later))


def _merged(first: For, second: For) -> For | None:
    are_alike = (first.start, first.stop, first.step, second.step) == (second.start, second.stop, ONE, ONE)
    if first.keeps_structure or not are_alike:
        return None
    if not all(isinstance(statement, loops.Alloc | Store) for statement in first.body + second.body):
        return None
    made, updated = buffers_changed(first), buffers_changed(second)
    if any(buffer.role != "temporary" for buffer in made) or made & updated:
        return None
    merged = replace(first, body=first.body + Rewriter({second.variable: index(first.variable)}).block(second.body))
    is_read_again = any(access.buffer in updated and access.mode == "read" for access in accesses(second))
    if is_read_again or not updated or updated != read_ahead(merged):
        return None
    verdict = analyse(merged, ignoring=frozenset(updated))
    return None if verdict.obstacle or verdict.accumulators else merged
