"""Induction variables: a counter that each iteration advances alike becomes an index, so nothing is carried.

for i in range(n):                  first = k
    y[k] = x[i]             ->      for i in range(n): y[first + i] = x[i]
    k += 1                          k += n
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.bounds import as_index
from tilec.analysis.definitions import definitions, resolved
from tilec.analysis.dependence import accesses, jumps_out_of
from tilec.context import Context
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, Symbol, index
from tilec.ir.loop_traversal import Rewriter, map_loops, walk
from tilec.ir.loops import Block, For, IndexValue, Let, Load, Store
from tilec.loops.clean_up import without_unused


def with_inductions(block: Block, context: Context) -> Block:
    return map_loops(block, lambda loop: _substituted(loop, context))


def _substituted(loop: For, context: Context) -> Block:
    if loop.step != ONE or loop.may_be_endless or jumps_out_of(loop.body):
        return (loop,)
    for update in (s for s in loop.body if isinstance(s, Store) and s.combine == "add" and s.buffer.dtype is INT64):
        if not update.position and (found := _without_counter(loop, update)):
            context.note(loop.span, "stored", f"`{update.buffer.name}` is worked out from {loop.variable.name}")
            first, rest, last = found
            return first, *_substituted(rest, context), last
    return (loop,)


def _without_counter(loop: For, update: Store) -> tuple[Let, For, Store] | None:
    """The counter must be read only as one symbol. Two, from either side of the update, could wrap apart."""
    counter, stride, defined = update.buffer, as_index(update.value), definitions(loop.body)
    lets = [s for s in loop.body if isinstance(s, Let)]
    reads = [s for s in lets if isinstance(x := resolved(s.value, defined), Load) and x.buffer is counter]
    if stride is None or not 0 < (stride.constant or 0) < 1 << 16 or len(reads) != 1:
        return None
    touching = [s for s in loop.body if s is not update and any(each.buffer is counter for each in accesses(s))]
    (read,), lower = reads, reads[0].symbol.lower
    if len(touching) != 1 or read.symbol.upper is not None or not (lower is None or lower.constant is not None):
        return None
    is_after = loop.body.index(touching[0]) > loop.body.index(update)
    first = Symbol(f"first_{counter.name}", None if is_after else lower)
    value = index(first) + (loop.variable - loop.start + int(is_after)) * stride
    body = without_unused(Rewriter({read.symbol: value}).block(s for s in loop.body if s not in (read, update)))
    rest = replace(loop, body=body)
    if any(each.buffer is counter for s in walk([rest]) for each in accesses(s)):
        return None
    return Let(first, Load(counter), loop.span), rest, replace(update, value=IndexValue(loop.trips * stride))
