"""Finds lanes for a part of each author's loop that the schedule left scalar, or whose lanes a branch would waste."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.bounds import fits
from tilec.analysis.dependence import analyse
from tilec.analysis.divergence import Divergence
from tilec.analysis.estimates import typical
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ZERO
from tilec.ir.loop_traversal import is_innermost, map_blocks, places_of, walk
from tilec.ir.loops import Block, For, Statement
from tilec.ir.nests import LoopSchedule
from tilec.loops import distribution, speculation
from tilec.loops.canonical import canonical
from tilec.lower.lockstep import Refusal, dependence, in_lockstep
from tilec.schedule.loop_schedules import scheduled

_COSTLY_BRANCH = 48  # for which it pays to pack the lanes that take it
_WORK_PER_QUEUE = 5
_SHORTEST = 48


def with_partial_lanes(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=_block(function.body, context)) if context.target.lanes > 1 else function


def _block(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _statement(statement, context))


def _statement(statement: Statement, context: Context) -> Block:
    if isinstance(statement, For) and statement.assumed_parallel:  # What a branch leaves alone may be another thread's.
        return (statement,)
    if isinstance(statement, For) and _is_open(statement) and (new := _distributed(statement, context)):
        return new
    if isinstance(statement, For) and statement.schedule != LoopSchedule():
        return (statement,)
    inside = map_blocks(statement, lambda inner: _block(inner, context))
    return (_speculated(inside, context) if isinstance(inside, For) and _is_open(inside) else None) or (inside,)


def _is_open(loop: For) -> bool:
    is_plain = loop.keeps_structure and not (loop.is_cold or loop.is_fallback or loop.schedule.jam > 1)
    return is_plain and fits(loop.start) and fits(loop.stop)


def _distributed(loop: For, context: Context) -> Block | None:
    if not is_innermost(loop) or (parts := distribution.parts_of(loop)) is None:
        return None
    if loop.schedule != LoopSchedule():
        if not parts.mask:
            return None
        pays = cost_of(walk(parts.rest)) >= _COSTLY_BRANCH
    else:
        loads = sum(bool(place.position) for statement in parts.independent for place in places_of(statement))
        pays = bool(parts.mask) or cost_of(parts.independent) - loads >= _WORK_PER_QUEUE * (len(parts.passed) + 1)
    strips = distribution.distributed(replace(loop, schedule=LoopSchedule()))
    *leading, second = strips.body
    (first,) = (statement for statement in leading if isinstance(statement, For))
    if not _has_good_lanes(first) or (not parts.mask and cost_of(parts.independent) < _WORK_PER_QUEUE):
        return None
    if not context.decide(loop.span, f"distribute {loop.variable.name}", pays and typical(loop.trips) >= _SHORTEST):
        return None
    what = "the iterations that take the branch are packed together" if parts.mask else "the rest of its body follows"
    context.note(loop.span, "vectorised", f"over {loop.variable.name}, {distribution.STRIP} at a time, and {what}")
    leading[leading.index(first)] = replace(first, schedule=LoopSchedule(vectors=1), may_prefetch=False)
    rest = scheduled(canonical((second,), context), context)
    return (replace(strips, body=(*leading, *(_block(rest, context) if parts.mask else rest))),)


def _speculated(loop: For, context: Context) -> Block | None:
    if not analyse(loop).obstacle or (found := speculation.speculated(loop)) is None or not _has_good_lanes(found[1]):
        return None
    if not context.decide(loop.span, f"speculate {loop.variable.name}", typical(loop.trips) >= _SHORTEST):
        return None
    context.note(loop.span, "vectorised", f"lanes look ahead in {loop.variable.name}, and skip what takes no branch")
    statements, probe = found

    def marked(block: Block) -> Block:
        vectorised = replace(probe, schedule=LoopSchedule(vectors=2))
        return tuple(vectorised if statement is probe else map_blocks(statement, marked) for statement in block)

    return marked(statements)


def _has_good_lanes(loop: For) -> bool:
    """Whether it can be vectorised, and reads something contiguous."""
    if isinstance(lockstep := in_lockstep(loop), Refusal) or dependence(loop, Divergence(loop.variable, loop.body)):
        return False
    places = [place for statement in walk(loop.body) for place in places_of(statement) if isinstance(place, loops.Load)]
    strides = [lockstep.divergence.stride(place.buffer, place.position) for place in places if place.position]
    scattered = [stride for stride in strides if stride is None or stride.constant not in range(-1, 5)]
    return 2 * len(scattered) < len([stride for stride in strides if stride != ZERO])
