"""The cost model: about how many instructions a piece of loop IR takes, or could have taken while it waits."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilec.analysis.divergence import Divergence
from tilec.analysis.estimates import typical
from tilec.ir import loops
from tilec.ir.index import Index, Shape
from tilec.ir.loop_traversal import buffers_declared, expressions_of, nodes, places_of, walk
from tilec.ir.loops import Block, Expression, For, Forever, Load, Store
from tilec.ir.memory import Buffer
from tilec.lower.blocked_sums import widened_term
from tilec.lower.lockstep import is_one_step
from tilec.schedule import caches

LOOP_STEP = 2.5
TRIPS_OF_A_WHILE = 16
_LATENCY = 11  # of one operation on floats
_LONGEST_CHAIN = 6
_MISPREDICTION = 8
_ACROSS_LANES = 8
_SHUFFLED, _TRANSPOSED = 3, 5  # for each column: from whole vectors, and from a row for each lane
_GATHERED = 2  # for each lane: a load of its offset, and one of its element
_GATHER_STALL = 128  # before the first one arrives
_UNFORWARDED = 48  # for a load of part of a vector, which cannot take its elements from recent stores
_MASKED_EXIT = 88  # the latency from one test of whether any lane goes on to the next
_CROWDED = 2.5  # for more rows than the cache can follow
_MISS = 16
_FAR_BYTES = 256
_PER_LANE = {"floor_div", "remainder"}


@dataclass(frozen=True)
class CostModel:
    """Estimates costs in instructions: of scalar code, or with a `divergence`, of `vectors` vectors of iterations."""

    divergence: Divergence | None = None
    lanes: int = 1
    vectors: int = 1

    def loop(self, loop: For) -> float:
        """The cost of the whole vectorised loop, with its tail."""
        assert self.divergence is not None
        trips, width = max(typical(loop.trips), 0), self.lanes * self.vectors
        step = max(self.block(loop.body) + LOOP_STEP, latency(loop.body))
        reductions = [s for s in walk(loop.body) if isinstance(s, Store) and self.divergence.is_reduction(s)]
        ending: float = sum((_ACROSS_LANES + self.vectors) * (2 if store.arg_index else 1) for store in reductions)
        places = [place for statement in loop.body for place in places_of(statement)]
        shared = {place.buffer for place in places} - self.divergence.private
        ending += _UNFORWARDED * any(map(_would_be_registers, shared))
        ending += _GATHER_STALL * any(self.divergence.stride(each.buffer, each.position) is None for each in places)
        if (loop.trips.constant or 0) % self.lanes:  # A partial vector is transposed by a general routine.
            transposes = (s for s in loop.body if isinstance(s, loops.Transpose) and not self._is_shuffled(s))
            ending += sum(map(self.statement, transposes)) / self.vectors
        if self.vectors > 1 and is_one_step(loop, self.vectors, self.lanes):
            return step + ending
        single = step / self.vectors + 2 * LOOP_STEP
        rest = math.ceil(trips % width / self.lanes) if loop.trips.constant is not None else (self.vectors + 1) / 4
        return (trips // width if loop.trips.constant is not None else trips / width) * step + rest * single + ending

    def block(self, block: Block, inner_loop: For | None = None) -> float:
        """The cost of a block, which is the body of any `inner_loop` inside the vectorised one."""
        places = {(n.buffer, n.position) for s in block for n in nodes(expressions_of(s)) if isinstance(n, Load)}
        total = sum(self._access(buffer, position, inner_loop) for buffer, position in places)
        return total + sum(self.statement(statement, inner_loop) for statement in block)

    def statement(self, statement: loops.Statement, inner_loop: For | None = None) -> float:
        """The cost of a statement without its loads, which `block` counts once for all statements."""
        term = widened_term(statement) if isinstance(statement, Store) else None
        total = sum(map(self._arithmetic, [term] if term else expressions_of(statement)))
        match statement:
            case Store(buffer, position):
                total += self._access(buffer, position, inner_loop) * (2 if statement.combine else 1)
                total += self.vectors * (bool(statement.combine) - statement.fused + 3 * bool(statement.arg_index))
                total += self.vectors * _ACROSS_LANES * (statement.running and self.divergence is not None)
            case loops.Transpose(columns):
                count, is_dense = typical(columns.size), self._is_shuffled(statement)
                each = _SHUFFLED * count if is_dense else _TRANSPOSED * max(count, 4)
                crowds_cache = not is_dense and 2 * self.vectors * self.lanes > caches.streams() // 2
                total += each * self.vectors * _registers(columns) * (_CROWDED if crowds_cache else 1)
            case loops.Check():
                total += self.vectors
            case loops.If(condition, then, _, otherwise):
                is_on_data = any(isinstance(node, Load) for node in nodes([condition])) and not statement.in_any_lane
                total += self.block(then) + self.block(otherwise) + _MISPREDICTION * is_on_data
            case For() | Forever():
                trips = max(typical(statement.trips), 0) if isinstance(statement, For) else TRIPS_OF_A_WHILE
                body = self.block(statement.body, statement if isinstance(statement, For) else None)
                is_masked = self.divergence is not None and isinstance(statement, Forever)
                total += trips * max(body + LOOP_STEP, latency(statement.body), _MASKED_EXIT * is_masked)
            case loops.Call():
                total += typical(statement.work) / 4
        return total

    def _is_shuffled(self, transpose: loops.Transpose) -> bool:
        """Whether its rows lie so close together that whole vectors hold them."""
        stride = self.divergence.stride(transpose.buffer, transpose.position) if self.divergence else None
        return stride is not None and 0 < (stride.constant or 0) <= 4

    def _arithmetic(self, expression: Expression) -> float:
        if not isinstance(expression, loops.Apply):
            return self._index(expression.index) if isinstance(expression, loops.IndexValue) else 0
        cost: float = expression.cost
        if self.divergence and self.divergence.of(expression):
            is_wide = 8 in (expression.dtype.size, expression.on.size)
            is_per_lane = expression.op in _PER_LANE and (is_wide or expression.on.kind == "float")
            cost *= self.vectors * (self.lanes if is_per_lane else 2 if is_wide else 1)
        return cost + sum(map(self._arithmetic, expression.operands))

    def _index(self, at: Index) -> float:
        varies = self.divergence is not None and self.divergence.mentions((at,))
        cost = float(len(at.terms) - 1 + sum(abs(factor) != 1 for monomial, factor in at.terms.items() if monomial))
        for atom in at.compounds:
            is_division = atom.kind == "div" and (atom.args[1].constant or 0).bit_count() != 1
            cost += (12 * (self.lanes / 2 if varies else 1) if is_division else 1) + self._index(atom.args[0]) / 2
        return max(cost, 0) * (2 * self.vectors if varies else 1)

    def _access(self, buffer: Buffer, position: Shape, inner_loop: For | None) -> float:
        if not position:
            return 0
        if self.divergence is None or buffer in self.divergence.private:
            return self.vectors if self.divergence and buffer in self.divergence.buffers else 1
        stride, address = self.divergence.stride(buffer, position), buffer.address(position)
        if stride is None:
            return self.vectors * self.lanes * _GATHERED + self._index(address)
        if stride == 0:
            return 1
        if stride != 1:
            return self.vectors * (_SHUFFLED + 1 if -1 <= (stride.constant or 5) <= 4 else self.lanes * 1.5)
        is_long = inner_loop and typical(inner_loop.trips) > caches.lines()
        down = address.slope(inner_loop.variable) if inner_loop and is_long else None
        misses = down is not None and abs(typical(down)) * buffer.dtype.size >= _FAR_BYTES
        return self.vectors * _registers(buffer) + _MISS * misses


def _would_be_registers(buffer: Buffer) -> bool:
    """Whether scalar code would not even keep it in memory."""
    return not buffer.is_argument and 1 < (buffer.size.constant or 0) <= 4


def _registers(buffer: Buffer) -> int:
    return 2 if buffer.dtype.lane.size == 8 else 1


def latency(body: Block) -> float:
    """The latency of the longest loop-carried chain of operations in a loop's body."""
    own, stores = buffers_declared(body), [statement for statement in body if isinstance(statement, Store)]
    depths = {store.buffer: 0 for store in stores if store.buffer not in own and not store.position}
    carried = set(depths)

    def depth(expression: Expression) -> int | None:
        if isinstance(expression, loops.Apply):
            known = [found for found in map(depth, expression.operands) if found is not None]
            return max(known) + 1 if known else None
        return depths.get(expression.buffer) if isinstance(expression, Load) else None

    for store in stores if carried else ():
        if store.combine and store.buffer in carried:
            depths[store.buffer] += 2 if store.arg_index else 1
        elif not store.position and (found := depth(store.value)) is not None:
            depths[store.buffer] = found
    slow = (depths[buffer] * (1 if buffer.dtype.kind == "float" else 0.3) for buffer in carried)
    return _LATENCY * min(max(slow, default=0), _LONGEST_CHAIN)
