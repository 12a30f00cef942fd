"""Whether an access is safe without its checks, and where a check in a loop would fail first."""

from __future__ import annotations

from collections.abc import Iterable

from tilec.ir.index import Compound, Index, Shape, Symbol, at_most, maximum, minimum, wrapped
from tilec.ir.loop_traversal import buffers_declared, walk
from tilec.ir.loops import Apply, Block, Check, Const, Expression, For, IndexValue, Load, Store
from tilec.ir.memory import Buffer

_LONGEST_PROVEN = 24  # in atoms; proofs about longer indices seldom succeed


def is_in_bounds(buffer: Buffer, position: Shape) -> bool:
    return all(at_most(0, at) and at_most(at + 1, size) for at, size in zip(position, buffer.shape, strict=True))


def fits(at: Index) -> bool:
    """Whether the index is short, and proven so far from the ends of int64 that sums of a few cannot wrap."""
    return at.size <= _LONGEST_PROVEN and at_most(at, 1 << 58) and at_most(-1 << 58, at)


def is_covered(place: Load | Store, others: Iterable[Load | Store]) -> bool:
    """Whether the access is in bounds, given that the others are."""
    known = [other.position for other in others if other.buffer is place.buffer]
    return all(
        (at_most(0, at) or any(at_most(each[axis], at) for each in known))
        and (at_most(at + 1, size) or any(at_most(at, each[axis]) for each in known))
        for axis, (at, size) in enumerate(zip(place.position, place.buffer.shape, strict=True))
    )


def may_guard_memory(check: Check, body: Block) -> bool:
    """Whether an access in the body may rely on the check. None does on one of floats alone, such as `sqrt`'s."""
    stores = [statement for statement in walk(body) if isinstance(statement, Store)]
    own, seen = buffers_declared(body), set[Buffer]()

    def is_on_floats(test: Expression) -> bool:
        if isinstance(test, Apply):
            return test.on.kind == "float" or (test.on.kind == "bool" and all(map(is_on_floats, test.operands)))
        if not isinstance(test, Load) or test.buffer in seen:
            return isinstance(test, Load)
        seen.add(test.buffer)
        values = [store.value for store in stores if store.buffer is test.buffer]
        return test.buffer in own and len(values) == 1 and is_on_floats(values[0])

    return not is_on_floats(check.condition)


def worst_iterations(check: Check, loop: For) -> list[Index]:
    """Iterations of a loop that is not empty, in order. If the check passes at these, it passes at all.

    There are some if it compares indices that move by steps of 1, or if it goes on failing once it has failed. The last
    is among them, as an index may wrap.
    """
    if not (isinstance(check.condition, Apply) and check.condition.op == "le"):
        return []
    low, high = map(as_index, check.condition.operands)
    if low is None or high is None:
        return []
    slopes = tuple(slope and slope.constant for slope in (low.slope(loop.variable), high.slope(loop.variable)))
    last = loop.stop - 1
    if slopes == (0, 0):
        return [loop.start]
    if loop.step != 1 or slopes not in [(1, 0), (0, 1), (-1, 0), (0, -1)]:
        is_bounded = all(symbol.lower is not None and at_most(0, symbol) for symbol in low.symbols | high.symbols)
        if is_bounded and _stays_false(low, high, loop.variable):
            return [loop.start, loop.start + (last - loop.start) // loop.step * loop.step]
        return []
    slack = (high - low).substitute({loop.variable: loop.start})
    if slopes in [(0, 1), (-1, 0)]:
        return [loop.start, last]
    return [loop.start + maximum(0, minimum(wrapped(slack + 1), last - loop.start)), last]


def _stays_false(low: Index, high: Index, variable: Symbol) -> bool:
    """Whether `low <= high`, once false, is false for all larger values of the variable.

    A min or a max makes it an `and` or an `or` of comparisons, which has that property if each of those does.
    """
    if at_most(low, high) or at_most(high + 1, low):
        return True
    if (slope := (high - low).slope(variable)) is not None:
        return at_most(slope, 0)
    # The `and`s come first, as more of their parts are then always true.
    for side, kind in ((high, "min"), (low, "max"), (high, "max"), (low, "min")):
        if isinstance(atom := side.atom, Compound) and atom.kind == kind:
            pairs = ((low, arg) if side is high else (arg, high) for arg in atom.args)
            return all(_stays_false(*pair, variable) for pair in pairs)
    return False


def as_index(side: Expression) -> Index | None:
    if isinstance(side, Const) and side.dtype.kind == "int":
        return Index({(): int(side.number)})
    return side.index if isinstance(side, IndexValue) else None
