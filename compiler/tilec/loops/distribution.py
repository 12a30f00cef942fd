"""Loop distribution: the part of a loop that needs nothing from other iterations runs first, in lanes, for a strip.

    for i in range(n):                  for each strip:
        v = f(x[i])                         for i in strip, in lanes: append f(x[i]) to queue if f(x[i]) > 0
        if v > 0:               ->          for k in range(queued):
            y[count] = v                        y[count + k] = queue[k]
            count += 1                      count += queued

If all the rest is one branch, only the iterations that take it are queued. That is stream compaction: the branch is
never mispredicted, and its work fills whole vectors.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.definitions import definitions
from tilec.analysis.dependence import buffers_changed, jumps_out_of
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT32, INT64
from tilec.ir.index import ONE, ZERO, Symbol, counter, index
from tilec.ir.loop_traversal import (
    buffers_declared,
    buffers_used,
    cloned,
    places_of,
    symbols_defined,
    symbols_mentioned,
    walk,
)
from tilec.ir.loops import Alloc, Block, Check, Expression, For, If, IndexValue, Let, Load, Statement, Store
from tilec.ir.memory import Buffer
from tilec.lower.axes import strip_mine
from tilec_runtime.targets import MOST_LANES

STRIP = 1024
_MOST_QUEUES = 8


@dataclass(frozen=True)
class Parts:
    """A loop's body in two. With a `mask`, the `rest` runs only in the iterations for which that holds."""

    independent: Block
    rest: Block
    mask: Expression | None

    @property
    def passed(self) -> list[Buffer | Symbol]:
        """What the first part computes for the second."""
        used = {thing for s in walk(self.rest) for thing in (*buffers_used(s), *symbols_mentioned(s))}
        made = (s.buffer if isinstance(s, Alloc) else s.symbol for s in self.independent if isinstance(s, Alloc | Let))
        return [thing for thing in made if thing in used]


def parts_of(loop: For) -> Parts | None:
    """None if nothing can run ahead. A failing check may then stop the kernel sooner, as it may in any vector loop."""
    is_ordered = any(
        isinstance(s, loops.Print | loops.Collective | loops.Alias | loops.Append) for s in walk(loop.body)
    )
    if loop.step != ONE or is_ordered or jumps_out_of(loop.body):
        return None
    defined, is_guarded = definitions(loop.body), False
    waiting: set[Buffer | Symbol] = {*buffers_changed(loop), *buffers_declared(loop.body), *symbols_defined(loop.body)}
    first: list[Statement] = []
    for statement in loop.body:
        made = statement.symbol if isinstance(statement, Let) else getattr(statement, "buffer", None)
        is_pure = isinstance(statement, Let | Check) or (isinstance(statement, Store) and made in defined)
        inputs = {*buffers_used(statement), *symbols_mentioned(statement)} - {made}
        if is_pure and waiting.isdisjoint(inputs) and not (is_guarded and _may_need_a_check(statement)):
            first += [*([Alloc(made, statement.span)] if isinstance(made, Buffer) else []), statement]
            waiting -= {made}
        else:
            is_guarded |= any(isinstance(inner, Check) for inner in walk([statement]))
    rest = tuple(s for s in loop.body if s not in first and not (isinstance(s, Alloc) and s.buffer not in waiting))
    parts = Parts(tuple(first), rest, None)
    if rest and isinstance(branch := rest[-1], If) and not branch.otherwise and not branch.is_guard:
        test = loops.use_of(branch.condition, branch.span)
        only_name = all(isinstance(s, Alloc | Let) or (isinstance(s, Store) and s.buffer in defined) for s in rest[:-1])
        if only_name and waiting.isdisjoint([*buffers_used(test), *symbols_mentioned(test)]):
            parts = Parts(tuple(first), rest[:-1] + branch.body, branch.condition)
    return parts if first and rest and len(parts.passed) <= _MOST_QUEUES else None


def _may_need_a_check(statement: Statement) -> bool:
    if isinstance(statement, Let) and (statement.symbol.lower is not None or statement.symbol.upper is not None):
        return True
    return not all(is_in_bounds(place.buffer, place.position) for place in places_of(statement))


def distributed(loop: For) -> For:
    """The loop over strips, whose body ends in the loop for the second part. The loop must have `parts_of`."""
    strips, within = strip_mine(loop, STRIP)
    parts = parts_of(within)
    assert parts is not None
    span, passed = loop.span, parts.passed
    if parts.mask and any(within.variable in symbols_mentioned(statement) for statement in walk(parts.rest)):
        passed.insert(0, within.variable)
    values = [_queued(IndexValue(index(thing)) if isinstance(thing, Symbol) else Load(thing)) for thing in passed]
    size = (index(STRIP + MOST_LANES),)
    queues = [Buffer(f"{thing.name}_queue", value.dtype, size) for thing, value in zip(passed, values, strict=True)]
    if parts.mask:
        count, queued = Buffer("queued", INT64, ()), Symbol("queued", ZERO, index(STRIP), typical=STRIP // 2)
        first: Block = (
            *loops.defined(count, loops.Const(0, INT64), span),
            replace(
                within, body=(*parts.independent, loops.Append(count, parts.mask, tuple(queues), tuple(values), span))
            ),
            Let(queued, Load(count), span),
        )
        second = replace(within, variable=counter("taken", index(queued)), start=ZERO, stop=index(queued))
    else:
        at = (within.variable - within.start,)
        stores = (Store(queue, at, value, span) for queue, value in zip(queues, values, strict=True))
        first, second = (replace(within, body=(*parts.independent, *stores)),), within
    at, taking = (second.variable - second.start,), list[Statement]()
    for thing, queue in zip(passed, queues, strict=True):
        value: Expression = Load(queue, at)
        if isinstance(thing, Symbol):
            taking.append(Let(thing, value, span))
        else:
            taking += loops.defined(thing, loops.change_lane(value, thing.dtype.lane), span)
    last = cloned((replace(second, body=(*taking, *parts.rest), is_explained=False),))
    return replace(strips, body=(*(Alloc(queue, span) for queue in queues), *first, *last), is_interruptible=True)


def _queued(value: Expression) -> Expression:
    return loops.change_lane(value, INT32) if value.dtype is BOOL else value
