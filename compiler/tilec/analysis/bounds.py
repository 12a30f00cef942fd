"""Whether an access is safe without its checks, and where a check in a loop would fail first."""

from __future__ import annotations

from tilec.ir.index import Compound, Index, Shape, Symbol, at_most, maximum, minimum, wrapped
from tilec.ir.loops import Apply, Check, Const, Expression, For, IndexValue
from tilec.ir.memory import Buffer


def is_in_bounds(buffer: Buffer, position: Shape) -> bool:
    return all(at_most(0, at) and at_most(at + 1, size) for at, size in zip(position, buffer.shape, strict=True))


def worst_iterations(check: Check, loop: For) -> list[Index]:
    """Iterations of a loop that is not empty, in order. If the check passes at these, it passes at all.

    There are some if it compares indices that move by steps of 1, or if it goes on failing once it has failed. The last
    is among them, as an index may wrap.
    """
    if not (isinstance(check.condition, Apply) and check.condition.op == "le"):
        return []
    low, high = map(_as_index, check.condition.operands)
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


def _as_index(side: Expression) -> Index | None:
    if isinstance(side, Const) and side.dtype.kind == "int":
        return Index({(): int(side.number)})
    return side.index if isinstance(side, IndexValue) else None
