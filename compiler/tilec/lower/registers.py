"""Register tiling: unroll-and-jam, and the full unrolling of short loops inside a vectorised one.

for i in range(n) jammed by 2:          for i in range(0, whole, 2):
    for j: s[j] += x[i, j]        ->        for j: s[j] += x[i, j] + x[i + 1, j]
                                        for i in range(whole, n): ...
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilec.analysis.dependence import jumps_out_of
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import Symbol, at_most, counter, index
from tilec.ir.loop_traversal import Rewriter, buffers_declared, cloned, is_innermost, map_blocks, places_of, walk
from tilec.ir.loops import Block, For, Statement, Store
from tilec.ir.nests import LoopSchedule
from tilec.lower.padding import with_padding_redirected

_FEW, _WIDEST_WINDOW, _MOST_ACCUMULATORS = 4, 8, 16
_COSTLIEST_UNROLLING = 400


def tile_registers(function: loops.Function, context: Context) -> loops.Function:
    return replace(function, body=with_padding_redirected(_all_jammed(_unrolled(function.body))))


def _unrolled(block: Block) -> Block:
    return tuple(
        unrolled_inside(s) if isinstance(s, For) and s.schedule.vectors else map_blocks(s, _unrolled) for s in block
    )


def _all_jammed(block: Block) -> Block:
    """From the outside in, so that the copies of an inner loop are one loop again before that is cut."""
    jammed = (new for s in block for new in (_unroll_and_jam(s) if isinstance(s, For) and s.schedule.jam > 1 else [s]))
    statements = tuple(jammed)
    if any(isinstance(s, For) and s.schedule.jam > 1 for s in statements):  # in what was left of a loop
        return _all_jammed(statements)
    return tuple(map_blocks(statement, _all_jammed) for statement in statements)


def unrolled_inside(loop: For) -> For:
    """Fully unrolls the inner loops that are very short, and those that index the lanes' accumulators."""
    private, varying = buffers_declared(loop.body), loop.variable

    def indexes_a_total(inner: For) -> bool:
        reductions = (s for s in walk(inner.body) if isinstance(s, Store) and s.combine and s.buffer not in private)
        places = ({symbol for at in store.position for symbol in at.symbols} for store in reductions)
        return any(inner.variable in symbols and varying not in symbols for symbols in places)

    def iterations(inner: Statement) -> Block:
        is_window = isinstance(inner, For) and is_innermost(inner) and _is_window(inner, loop)
        inner = map_blocks(inner, unrolled)
        if not isinstance(inner, For) or (trips := inner.trips.constant) is None or jumps_out_of(inner.body):
            return (inner,)
        is_short = trips <= (_WIDEST_WINDOW if is_window else _FEW) or (
            trips <= _MOST_ACCUMULATORS and indexes_a_total(inner)
        )
        if not is_short or trips * cost_of(walk(inner.body)) > _COSTLIEST_UNROLLING:
            return (inner,)
        points = ({inner.variable: inner.start + inner.step * k} for k in range(trips))
        return tuple(new for point in points for new in cloned(inner.body, point))

    def unrolled(block: Block) -> Block:
        return tuple(new for statement in block for new in iterations(statement))

    return replace(loop, body=unrolled(loop.body))


def _is_window(taps: For, lanes: For) -> bool:
    """Whether a loop runs through a window, on another axis than the lanes', so that jammed copies share loads."""
    loads = (place for s in taps.body for place in places_of(s) if isinstance(place, loops.Load))
    symbols = (at.symbols for load in loads for at in load.position)
    return any(taps.variable in each and len(each) > 1 and lanes.variable not in each for each in symbols)


def _unroll_and_jam(loop: For) -> Block:
    name, span, count = loop.variable.name, loop.span, loop.schedule.jam
    whole = loop.start + (loop.stop - loop.start) // count * count
    rest = Symbol(f"{name}_rest", loop.start, loop.stop)
    end = whole if whole.constant is not None or whole == loop.stop else index(rest)
    first, single = counter(name, end - count + 1, loop.start), counter(name, loop.stop, end)
    copies = [cloned(loop.body, {loop.variable: index(first) + k}) for k in range(count)]
    body = tuple(_jammed(copies))
    if (left := (loop.stop - end).constant) is not None:  # Those that are left are jammed too.
        remainder = tuple(_jammed([cloned(loop.body, {loop.variable: end + k}) for k in range(left)]))
    else:
        each = Rewriter({loop.variable: index(single)}).block(_widened(loop.body))
        remainder = (replace(loop, variable=single, start=end, body=each, schedule=LoopSchedule()),)
    statements: Block = (
        *[loops.Let(rest, loops.IndexValue(whole), span)] * (end is not whole),
        replace(loop, variable=first, stop=end, step=index(count), body=body, schedule=LoopSchedule()),
        *remainder,
    )
    is_not_empty = loops.less(loop.start, loop.stop)
    return statements if at_most(loop.start, loop.stop) else (loops.If(is_not_empty, statements, span),)


def _widened(block: Block) -> Block:
    """For an iteration that runs alone, and so has the registers to itself."""

    def widen(statement: Statement) -> Statement:
        if isinstance(statement, For) and (vectors := statement.schedule.vectors_unjammed):
            return replace(statement, schedule=LoopSchedule(vectors=vectors))
        return (
            statement if isinstance(statement, For) and statement.schedule.jam > 1 else map_blocks(statement, _widened)
        )

    return tuple(map(widen, block))


def _jammed(copies: Sequence[Block]) -> Iterator[Statement]:
    for same in zip(*copies, strict=True):
        first, inner = same[0], [statement for statement in same if isinstance(statement, For)]
        if isinstance(first, For) and _are_alike(inner) and not jumps_out_of(first.body):
            bodies = [Rewriter({loop.variable: index(first.variable)}).block(loop.body) for loop in inner]
            yield replace(first, body=tuple(_jammed(bodies)))
        elif isinstance(first, Store) and _share_a_total(stores := [s for s in same if isinstance(s, Store)]):
            term = first.value
            for store in stores[1:]:
                term = loops.combined(store, term)
            yield replace(first, value=term, fused=False)
        else:
            yield from same


def _are_alike(inner: list[For]) -> bool:
    return len({(loop.start, loop.stop, loop.step) for loop in inner}) == 1


def _share_a_total(stores: list[Store]) -> bool:
    is_reduction = stores[0].combine is not None and not stores[0].running and not stores[0].arg_index
    return is_reduction and len({(store.buffer, store.position) for store in stores}) == 1
