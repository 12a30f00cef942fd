"""Decides which values get memory. Every other one is computed inside the loops of whatever consumes it."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from tilec.ir import tile
from tilec.ir.index import at_most
from tilec.ir.memory import Buffer
from tilec.ir.tile import INDEX, Statement, Value, Write
from tilec.ops.indexing import GATHER
from tilec.ops.layout import CONCAT, MERGE
from tilec.ops.matrix import MATMUL
from tilec.ops.primitives import CAST, CONSTANT, READ, repeats_elements
from tilec.ops.reshapes import is_reshape, reads_dense, reshaped_source
from tilec.ops.tiles import OVERLAY

_WORTH_RECOMPUTING = 4  # about what a store and a load cost
_DEEPEST_EXPRESSION = 48
_MOST_MERGES = 3
_WRITES_EXAMINED = 8
_TWICE, _REPEATEDLY = "twice", "repeatedly"
_PIECEWISE = (OVERLAY, CONCAT)


@dataclass(frozen=True)
class _Recipe:
    """What computing one element of a value takes, back to the nearest memory."""

    cost: int = 1
    depth: int = 0
    merges: int = 0  # each doubles the size of the position
    dense: bool = True  # whether all that it reads is dense memory, in its own order
    reads: frozenset[tuple[Value, bool]] = frozenset()  # each read, and whether it is at the element's own position
    product: Value | None = None  # the matmul that it is an epilogue of


class Placement:
    """`stored` says why each value is. `epilogue_of` gives the matmul whose blocks a value is computed on."""

    def __init__(self, body: tile.Block) -> None:
        self.stored: dict[Value, str] = {}
        self.users: dict[Value, list[Statement]] = defaultdict(list)
        self.loops_around: dict[Statement, tuple[Statement, ...]] = {}
        self._times: dict[Statement, int] = {}
        self._ends: dict[Statement, int] = {}
        self._writes: dict[Buffer, list[Statement]] = defaultdict(list)
        self._read: set[Buffer] = set()
        self._recipes: dict[Value, _Recipe] = {}
        self._number(body, ())
        values = [statement for statement in self._times if isinstance(statement, Value)]
        self._sites: dict[Value, Hashable] = {}
        for value in reversed(values):
            self._sites[value] = self._site_of(value)
        for value in values:
            self._place(value)

    def epilogue_of(self, value: Value) -> Value | None:
        return self._recipes[value].product

    def time_of(self, statement: Statement) -> int:
        return self._times[statement]

    def _number(self, block: tile.Block, loops: tuple[Statement, ...]) -> None:
        for statement in block:
            self._times[statement], self.loops_around[statement] = len(self._times), loops
            for operand in tile.operands_of(statement):
                self.users[operand].append(statement)
            if window := tile.window_read(statement):
                self._read.add(window.buffer)
            if written := tile.buffer_written(statement):
                self._writes[written].append(statement)
            for inner in tile.blocks_of(statement):
                self._number(inner, loops if isinstance(statement, tile.If) else (*loops, statement))
            self._ends[statement] = len(self._times)

    def _site_of(self, value: Value) -> Hashable:
        """Names the one loop nest and position at which each element is needed, if there is just one."""
        sites = {self._site_for(value, user) for user in self.users[value]}
        return _REPEATEDLY if _REPEATEDLY in sites else sites.pop() if len(sites) == 1 else _TWICE

    def _site_for(self, value: Value, user: Statement) -> Hashable:
        if self.loops_around[user] != self.loops_around[value]:
            return _REPEATEDLY
        if not isinstance(user, Value):
            return user
        if repeats_elements(user) or (user.op is GATHER and value is user.operands[0]):
            return _REPEATEDLY
        site = self._sites[user]
        if user.op.kind == "layout":
            return site if site in (_TWICE, _REPEATEDLY) else user
        if user.op is MATMUL:  # the right operand serves hundreds of rows each time that it is computed
            return _TWICE if value is user.operands[0] else user
        return user if user.op.kind != "elementwise" or site in (_TWICE, _REPEATEDLY) else site

    def _place(self, value: Value) -> None:
        recipe = self._recipe(value)
        if reason := self._reason_to_store(value, recipe):
            self.stored[value] = reason
        self._recipes[value] = recipe

    def _recipe(self, value: Value) -> _Recipe:
        if value.op is READ:
            return _Recipe(dense=reads_dense(value), reads=frozenset([(value, True)]))
        tensors = [operand for operand in dict.fromkeys(value.operands) if operand.rank]
        if value.op is MERGE and value.attributes["axis"] == value.rank - 1 and not self._is_result_reshaped(value):
            self._make_dense(tensors[0])
        parts = [_Recipe() if operand in self.stored else self._recipes[operand] for operand in tensors]
        aligned = value.op.kind == "elementwise" or value.op is OVERLAY
        products = list(dict.fromkeys(part.product for part in parts if part.product))
        for extra in products[1:]:  # a loop nest follows the blocks of one product only
            self.stored.setdefault(extra, "it meets another matrix product")
        return _Recipe(
            cost=0 if repeats_elements(value) else value.op.cost + sum(part.cost for part in parts),
            depth=1 + max((part.depth for part in parts), default=0),
            merges=(value.op is MERGE) + max((part.merges for part in parts), default=0),
            dense=bool(parts) and (value.op.kind == "elementwise" or is_reshape(value)) and all(p.dense for p in parts),
            reads=frozenset((read, here and aligned) for part in parts for read, here in part.reads),
            product=value if value.op is MATMUL else next((p for p in products if p not in self.stored), None),
        )

    def _make_dense(self, value: Value) -> None:
        """Stores what a chain of reshapes starts from, unless that is dense already. Else each lane would divide."""
        chain = [value]
        while is_reshape(chain[-1]) and chain[-1] not in self.stored:
            chain.append(chain[-1].operands[0])
        if chain[-1] not in self.stored and not self._recipes[chain[-1]].dense:
            self.stored[chain[-1]] = "it is reshaped, and does not lie in dense memory"
            for link in reversed(chain[:-1]):
                self._recipes[link] = self._recipe(link)

    def _is_result_reshaped(self, value: Value) -> bool:
        while len(self.users[value]) == 1 and isinstance(user := self.users[value][0], Value) and is_reshape(user):
            value = user
        write, *others = self.users[value]
        return not others and isinstance(write, Write) and self.reshaped_result(write) is not None

    def reshaped_result(self, write: Write) -> Value | None:
        """The value to write, in its own shape, to the memory of a dense result that nothing else touches."""
        buffer = write.window.buffer
        alone = self._writes[buffer] == [write] and buffer not in self._read and not self.loops_around[write]
        return reshaped_source(write, self.stored) if alone and buffer.given_strides is None else None

    def _reason_to_store(self, value: Value, recipe: _Recipe) -> str | None:
        users, site = self.users[value], self._sites[value]
        if value.op in (CONSTANT, INDEX):
            return None
        if not value.rank:
            return "it is a scalar"
        if recipe.product:
            followed = all(isinstance(u, Write) or (isinstance(u, Value) and u.op.kind == "elementwise") for u in users)
            if site in (_TWICE, _REPEATEDLY) or not followed:
                return "it follows a matrix product, and is not used just once, element by element"
        elif value.op in _PIECEWISE:
            into_memory = isinstance(users[0], Write) or getattr(users[0], "op", None) in _PIECEWISE
            if len(users) > 1 or site == _REPEATEDLY or not into_memory:
                return "it is put together from pieces"
        elif value.op.kind in ("reduce", "scan", "sort"):
            return f"it is the result of a {value.op.name}"
        if value.op.kind != "layout" and not _is_widening(value):
            if site == _TWICE and recipe.cost > _WORTH_RECOMPUTING:
                return "it is costly and used twice"
            if site == _REPEATEDLY and recipe.cost > 2:
                return "it is used many times over"
        if (
            max(recipe.depth, len(recipe.reads)) > _DEEPEST_EXPRESSION
            or recipe.merges > _MOST_MERGES + recipe.dense * 2
        ):
            return "its expression is very long"
        if any(self._is_overwritten(read, here, value, user) for read, here in recipe.reads for user in users):
            return "what it reads is overwritten before its last use"
        return None

    def _is_overwritten(self, read: Value, aligned: bool, value: Value, user: Statement) -> bool:
        window = read.attributes["window"]
        inner_loops = self.loops_around[user][len(self.loops_around[value]) :]
        until = self._ends[inner_loops[0] if inner_loops else user]
        writes = self._writes[window.buffer]
        first, last = (bisect.bisect_left(writes, time, key=self.time_of) for time in (self._times[read], until))
        if last - first > _WRITES_EXAMINED:
            return True
        for write in writes[first:last]:
            if not isinstance(write, Write):
                return True
            in_place = write is user and not inner_loops and aligned and write.window == window
            if not in_place and not _apart(read, write):
                return True
        return False


def _is_widening(value: Value) -> bool:
    """A cast that a load does on its way, so storing the result would only take more memory."""
    return value.op is CAST and value.operands[0].op is READ and value.dtype.size >= value.operands[0].dtype.size


def _apart(read: Value, write: Write) -> bool:
    window = read.attributes["window"]
    read_last = window.position([extent - 1 for extent in read.valid])
    write_last = write.window.position([extent - 1 for extent in write.extents])
    return any(
        at_most(read_last[axis] + 1, write.window.offsets[axis]) or at_most(write_last[axis] + 1, window.offsets[axis])
        for axis in range(window.buffer.rank)
    )
