"""Blocked summation: long fp32 sums are added in fp32 within short blocks, whose sums are totalled in fp64.

for i in range(n):                  for i_block in range(0, n, 128):
    total += f64(x[i])      ->          part = 0
                                        for i in range(i_block, ...): part += x[i]
                                        total += f64(part)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilec.analysis.dependence import accesses
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import FP32, FP64
from tilec.ir.index import ONE, at_most
from tilec.ir.loop_traversal import buffers_declared, map_blocks, symbols_defined
from tilec.ir.loops import Block, Const, For, Load, Statement, Store, change_lane
from tilec.ir.memory import Buffer
from tilec.lower.axes import strip_mine

TERMS_PER_LANE = 128
_FEW_TERMS = 4  # a loop this short is left to be part of the blocks of the one around it
_Sum = tuple[Store, tuple[For, ...]]  # with the loops around it


def block_long_sums(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=_in_blocks(function.body, context.target.lanes))


def _in_blocks(block: Block, lanes: int) -> Block:
    return tuple(new for statement in block for new in _cut(statement, lanes))


def _cut(loop: Statement, lanes: int) -> Block:
    if not (isinstance(loop, For) and loop.step == ONE and _wide_sums(loop)):
        return (map_blocks(loop, lambda inner: _in_blocks(inner, lanes)),)
    longest = TERMS_PER_LANE * (lanes if loop.schedule.vectors else 1)
    if at_most(loop.trips, longest):
        return _in_blocks(_with_partial_sums(loop), lanes)
    blocks, inner_loop = strip_mine(loop, longest)
    return (replace(blocks, body=_in_blocks(_with_partial_sums(inner_loop), lanes)),)


def widened_term(store: Store) -> loops.Expression | None:
    """The fp32 term that a store adds to a total of the compiler's own in fp64."""
    is_total = store.combine == "add" and not store.running
    return store.value.operands[0] if is_total and isinstance(store.value, loops.Widen) else None


def _wide_sums(loop: For) -> list[_Sum]:
    """The fp64 sums for which this is the innermost loop that adds many terms to one element."""
    candidates = [(store, around) for store, around in _stores(loop.body, ()) if widened_term(store)]
    if not candidates or at_most(loop.trips, _FEW_TERMS):
        return []
    private, inner, found = buffers_declared(loop.body), set(symbols_defined([loop])), []
    for store, around in candidates:
        indexing = {symbol for at in store.position for symbol in at.symbols}
        spanning = tuple(other for other in around if other.variable in indexing)
        needed = indexing.union(*(other.start.symbols | other.stop.symbols for other in spanning))
        is_alone = sum(access.buffer is store.buffer for access in accesses(loop)) == 1
        is_innermost = all(other in spanning or at_most(other.trips, _FEW_TERMS) for other in around)
        is_whole = needed & inner <= {other.variable for other in spanning}
        if store.buffer not in private and is_alone and is_innermost and is_whole:
            found.append((store, spanning))
    return found


def _stores(block: Block, around: tuple[For, ...]) -> Iterator[_Sum]:
    for statement in block:
        if isinstance(statement, Store):
            yield statement, around
        elif isinstance(statement, For):
            yield from _stores(statement.body, (*around, statement))


def _with_partial_sums(inner_loop: For) -> Block:
    before: list[Statement] = []
    after: list[Statement] = []
    narrow: dict[Statement, Store] = {}
    for store, spanning in _wide_sums(inner_loop):
        total, at, span = store.buffer, store.position, store.span
        part = Buffer(f"{total.name}_part", FP32, total.shape)
        narrow[store] = replace(store, buffer=part, value=widened_term(store) or store.value)
        before += [loops.Alloc(part, span), _within(spanning, Store(part, at, Const(0.0, FP32), span))]
        after.append(_within(spanning, _flush(store, part)))

    def narrowed(block: Block) -> Block:
        return tuple(narrow.get(statement) or map_blocks(statement, narrowed) for statement in block)

    return (*before, map_blocks(inner_loop, narrowed), *after)


def _flush(store: Store, part: Buffer) -> Store:
    return Store(store.buffer, store.position, change_lane(Load(part, store.position), FP64), store.span, "add")


def _within(around: tuple[For, ...], statement: Statement) -> Statement:
    for loop in reversed(around):
        statement = replace(loop, body=(statement,), schedule=replace(loop.schedule, jam=1))
    return statement
