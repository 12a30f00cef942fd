"""Whether an access is safe without its checks, and where a check in a loop would fail first."""

from __future__ import annotations

from tilec.ir.index import Index, Shape, at_most, maximum, minimum, wrapped
from tilec.ir.loops import Apply, Check, Const, Expression, For, IndexValue
from tilec.ir.memory import Buffer


def is_in_bounds(buffer: Buffer, position: Shape) -> bool:
    return all(at_most(0, at) and at_most(at + 1, size) for at, size in zip(position, buffer.shape, strict=True))


def worst_iterations(check: Check, loop: For) -> list[Index]:
    """Iterations of a loop that is not empty, in order. If the check passes at these, it passes at all.

    There are some if it compares indices that move by steps of 1. The last is among them, as an index may wrap.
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
        return []
    slack = (high - low).substitute({loop.variable: loop.start})
    if slopes in [(0, 1), (-1, 0)]:
        return [loop.start, last]
    return [loop.start + maximum(0, minimum(wrapped(slack + 1), last - loop.start)), last]


def _as_index(side: Expression) -> Index | None:
    if isinstance(side, Const) and side.dtype.kind == "int":
        return Index({(): int(side.number)})
    return side.index if isinstance(side, IndexValue) else None
