"""Loop versioning: tests before a loop show that its bounds checks pass, and its negative positions never occur.

    for k in range(n):                          if 0 <= first and first + n <= size:
        at = wrapped(first + k, size)   ->          for k in range(n): s += x[first + k]
        check 0 <= at < size                    else:
        s += x[at]                                  the loop as it was

A test can also show that an update in place reads no element that its own vector writes.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from tilec.analysis.bounds import as_index
from tilec.analysis.definitions import definitions, resolved
from tilec.analysis.dependence import read_ahead, read_distances
from tilec.analysis.subscripts import wrapping_position
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Index, at_most, index
from tilec.ir.loop_traversal import Rewriter, cloned, is_innermost, map_loops, nodes, symbols_defined
from tilec.ir.loops import Apply, Block, Check, Expression, For, If, IndexValue, Let, Statement, apply
from tilec.loops.clean_up import without_unused

_WIDEST_STEP = 64  # the iterations that an innermost loop runs at once, on any target
_SMALL = 1 << 31  # so that a product of two cannot wrap


def with_versions(block: Block, context: Context) -> Block:
    return map_loops(block, lambda loop: _versioned(loop, context))


def _versioned(loop: For, context: Context) -> Block:
    if not (loop.keeps_structure and loop.step == ONE and is_innermost(loop)) or loop.is_cold or at_most(loop.trips, 4):
        return (loop,)
    assumptions = _Assumptions(loop)
    fast = replace(loop, body=without_unused(assumptions.block(loop.body)))
    has_bounds_tests, distances = bool(assumptions.tests), _distance_tests(fast)
    tests = [*assumptions.tests.values(), *distances]
    if not tests or not context.decide(loop.span, "test before the loop", True):
        return (loop,)
    what = "its positions are in bounds" if has_bounds_tests else "its lanes do not read each other's results"
    context.note(loop.span, "specialised", f"a test before the loop shows that {what}; otherwise a plain copy runs")
    fallback = cloned((replace(loop, is_fallback=True, is_explained=False),))
    fast = replace(fast, tested_updates=frozenset(read_distances(fast) if distances else ()))
    return (If(reduce(partial(apply, "and"), tests), (fast,), loop.span, fallback),)


class _Assumptions:
    """Rewrites the loop's body as it is when the `tests` hold."""

    def __init__(self, loop: For) -> None:
        self._loop, self._defined = loop, definitions(loop.body)
        self._inner = set(symbols_defined(loop.body))
        self.tests: dict[tuple[Index, Index], Expression] = {}

    def block(self, block: Block) -> Block:
        statements: list[Statement] = []
        pending = list(block)
        while pending:
            statement = pending.pop(0)
            at = wrapping_position(statement.value, self._defined) if isinstance(statement, Let) else None
            if isinstance(statement, Let) and at is not None and self._assume(ZERO, at):
                pending = list(Rewriter({statement.symbol: at}).block(pending))
                self._defined |= definitions(tuple(pending))
                self._inner.update(symbols_defined(pending))
            elif isinstance(statement, If) and self._is_on_data(statement.condition):
                # A branch on the counter may be what keeps a position in bounds, and the test would always fail.
                statements.append(
                    replace(statement, body=self.block(statement.body), otherwise=self.block(statement.otherwise))
                )
            elif not (isinstance(statement, Check) and self._assume_passes(statement)):
                statements.append(statement)
        return tuple(statements)

    def _is_on_data(self, condition: Expression) -> bool:
        leaves = [resolved(node, self._defined) for node in nodes([condition]) if not isinstance(node, Apply)]
        if any(isinstance(leaf, IndexValue) and self._inner.isdisjoint(leaf.index.symbols) for leaf in leaves):
            return False
        return all(leaf.on.kind == "float" or self._is_on_data(leaf) for leaf in leaves if isinstance(leaf, Apply))

    def _assume_passes(self, check: Check) -> bool:
        if not (isinstance(check.condition, Apply) and check.condition.op == "le"):
            return False
        low, high = map(as_index, check.condition.operands)
        return low is not None and high is not None and self._assume(low, high)

    def _assume(self, low: Index, high: Index) -> bool:
        """Adds tests that `low <= high` in every iteration, if one side is fixed and the other moves evenly."""
        loop = self._loop
        slopes = [side.slope(loop.variable) for side in (low, high)]
        if ZERO not in slopes or None in slopes or self._inner & (low.symbols | high.symbols):
            return False
        slope, moving = (slopes[1], high) if slopes[0] == ZERO else (slopes[0], low)
        assert slope is not None
        for end in (loop.start, loop.stop - 1):
            self._require(low.substitute({loop.variable: end}), high.substitute({loop.variable: end}))
        # Positions wrap modulo 2^64, so one that is right at both ends must be seen to go straight between them.
        first, last = (moving.substitute({loop.variable: end}) for end in (loop.start, loop.stop - 1))
        if slope.constant in (1, -1):
            self._require(*((first, last) if slope == ONE else (last, first)))
        elif slope != ZERO:
            for size in (slope, loop.stop - loop.start):
                self._require(size, index(_SMALL))
                self._require(index(-_SMALL), size)
            self._require(first, index(1 << 62))
            self._require(index(-1 << 62), first)
        return True

    def _require(self, low: Index, high: Index) -> None:
        self.tests[low, high] = loops.compare("le", IndexValue(low), IndexValue(high))


def _distance_tests(loop: For) -> list[Expression]:
    """Tests that each read of a tensor that is updated lies ahead of the write, or far behind.

    There are none if that is proven, or if some read is known to be too close.
    """
    safe = read_ahead(loop)
    distances = {d for buffer, each in read_distances(loop).items() if buffer not in safe for d in each if d != ZERO}
    if any(-_WIDEST_STEP < (distance.constant or 0) < 0 for distance in distances):
        return []
    ordered = sorted(distances, key=lambda distance: distance.key)
    return [apply("or", loops.less(index(-1), d), loops.less(d, index(1 - _WIDEST_STEP))) for d in ordered]
