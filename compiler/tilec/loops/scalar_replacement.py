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
from tilec.ir.loop_traversal import Relocation, Rewriter, map_blocks, needs_an_address, symbols_defined
from tilec.ir.loops import Block, For, Load, Statement, Store
from tilec.ir.memory import Buffer


def replace_scalars(block: Block, context: Context) -> Block:
    return tuple(new for statement in block for new in _carried(statement, context))


def _carried(loop: Statement, context: Context) -> Block:
    within = partial(replace_scalars, context=context)
    if (
        isinstance(loop, For) and loop.assumed_parallel
    ):  # an element that an empty loop leaves alone may be another thread's
        return (loop,)
    elements = dict(_rewritten_elements(loop)) if isinstance(loop, For) else {}
    if not elements:
        return (map_blocks(loop, within),)
    span, scalars = loop.span, {buffer: Buffer(f"{buffer.name}_scalar", buffer.dtype, ()) for buffer in elements}
    for buffer in elements:
        context.note(span, "stored", f"`{buffer.name}`: the element that this loop rewrites is held in a variable")
    (rewritten,) = Rewriter(moves={buffer: _into(variable) for buffer, variable in scalars.items()}).block([loop])
    return (
        *(loops.Alloc(variable, span) for variable in scalars.values()),
        *(Store(scalars[buffer], (), Load(buffer, at), span) for buffer, at in elements.items()),
        map_blocks(rewritten, within),
        *(Store(buffer, at, Load(scalars[buffer]), span) for buffer, at in elements.items()),
    )


def _rewritten_elements(loop: For) -> Iterator[tuple[Buffer, Shape]]:
    """The elements that are all that the loop accesses of their tensors. Reductions stay, for threads and lanes."""
    uses: dict[Buffer, list[Access]] = defaultdict(list)
    for access in accesses(loop):
        uses[access.buffer].append(access)
    written = dict.fromkeys(s.buffer for s in loop.body if isinstance(s, Store) and s.position and not s.combine)
    inner = set(symbols_defined([loop]))
    for buffer in (buffer for buffer in written if buffer in uses and buffer.dtype.lane is buffer.dtype):
        at = uses[buffer][0].first
        is_the_only_one = all(access.first == access.last == at for access in uses[buffer])
        is_fixed = all(inner.isdisjoint(position.symbols) for position in at)
        if is_the_only_one and is_fixed and is_in_bounds(buffer, at) and not needs_an_address(buffer, loop.body):
            yield buffer, at


def _into(variable: Buffer) -> Relocation:
    return lambda _: (variable, ())
