"""Scalar replacement: keeps an element that a loop rewrites in a variable, so a recurrence does not wait for memory.

for t in range(n):                      z_scalar = z[i]
    z[i] = z[i] * a + x[t, i]   ->      for t in range(n): z_scalar = z_scalar * a + x[t, i]
                                        z[i] = z_scalar
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.dependence import Access, accesses
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import Shape
from tilec.ir.loop_traversal import (
    Relocation,
    Rewriter,
    is_innermost,
    map_blocks,
    needs_an_address,
    places_of,
    symbols_defined,
    walk,
)
from tilec.ir.loops import Block, For, Load, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.tile import Jump


def replace_scalars(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _carried(statement, context))


def _carried(loop: Statement, context: Context) -> Block:
    within = partial(replace_scalars, context=context)
    # An element that an empty loop leaves alone may be another thread's.
    if isinstance(loop, For) and loop.assumed_parallel:
        return (loop,)
    elements = dict(_rewritten_elements(loop)) if isinstance(loop, For) else {}
    if not isinstance(loop, For) or not elements:
        return (map_blocks(loop, within),)
    span, scalars = loop.span, {buffer: Buffer(f"{buffer.name}_scalar", buffer.dtype, ()) for buffer in elements}
    for buffer in elements:
        context.note(span, "stored", f"`{buffer.name}`: the element that this loop rewrites is held in a variable")
    moves = {buffer: _into(scalars[buffer], buffer, at) for buffer, at in elements.items()}
    (rewritten,) = Rewriter(moves=moves).block([loop])
    statements = (
        *(loops.Alloc(variable, span) for variable in scalars.values()),
        *(Store(scalars[buffer], (), Load(buffer, at), span) for buffer, at in elements.items()),
        map_blocks(rewritten, within),
        *(Store(buffer, at, Load(scalars[buffer]), span) for buffer, at in elements.items()),
    )
    if all(is_in_bounds(*element) for element in elements.items()):
        return statements
    return (loops.If(loops.less(loop.start, loop.stop), statements, span),)


def _rewritten_elements(loop: For) -> Iterator[tuple[Buffer, Shape]]:
    """The elements that the loop keeps writing, and that its other accesses never reach.

    A reduction that is all that it does to a tensor stays, for threads and lanes.
    """
    uses: dict[Buffer, list[Access]] = defaultdict(list)
    for access in accesses(loop):
        uses[access.buffer].append(access)
    is_plain = loop.keeps_structure and is_innermost(loop)
    stores = [s for s in (walk(loop.body) if is_plain else loop.body) if isinstance(s, Store) and s.position]
    inner = set(symbols_defined([loop]))
    # Without those, the first iteration makes all its accesses, so they are in bounds if the loop runs.
    may_stop = any(isinstance(statement, loops.Check | Jump) for statement in walk(loop.body))
    certain = [] if may_stop else [(place.buffer, place.position) for s in loop.body for place in places_of(s)]
    for store in stores:
        buffer, at = store.buffer, store.position
        if buffer not in uses or buffer.dtype.lane is not buffer.dtype or any(inner & each.symbols for each in at):
            continue
        others = [access for access in uses[buffer] if not access.first == access.last == at]
        is_reduction = len({access.mode for access in uses[buffer]}) == 1 and store.combine
        if is_reduction or store.arg_index or store.running or (others and not is_plain):
            continue
        is_safe = is_in_bounds(buffer, at) or (is_plain and (buffer, at) in certain)
        is_alone = all(Access(buffer, at, at, "write").is_disjoint_from(other) for other in others)
        if is_safe and is_alone and not needs_an_address(buffer, loop.body):
            yield buffer, at


def _into(variable: Buffer, buffer: Buffer, at: Shape) -> Relocation:
    return lambda position: (variable, ()) if position == at else (buffer, position)
