"""Decides which values get memory. Every other one is computed inside the nests of whatever consumes it."""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass

from tilec.analysis.dependence import Access
from tilec.analysis.estimates import typical
from tilec.context import Context
from tilec.ir import tile
from tilec.ir.attributes import ArrangeAttrs, AxisAttrs, PadAttrs, ReadAttrs, ViewAttrs
from tilec.ir.index import at_most, product
from tilec.ir.memory import Buffer
from tilec.ir.placement import Placement
from tilec.ir.tile import INDEX, Statement, Value, Write
from tilec.ops.movement.indexing import GATHER
from tilec.ops.movement.layout import MERGE
from tilec.ops.movement.reshapes import is_reshape, reads_dense, reshaped_source
from tilec.ops.movement.windows import PAD, PAD_BY_MODE
from tilec.ops.primitives import CAST, CONSTANT, READ, REARRANGE, VIEW, has_windows, repeats_elements
from tilec.ops.tiles import INSERT_SLICE

_COST_OF_STORED_USE = 2  # what each use of a stored value costs, with its share of the store
_MAX_USES = 64
_DEEPEST_EXPRESSION = 48
_MOST_MERGES = 3
_MOST_BORDERS = 1
_WRITES_EXAMINED = 8
_WIDEST_UNROLLED_WINDOW = 4


@dataclass(frozen=True)
class _Recipe:
    """What computing one element of a value takes, back to the nearest memory."""

    cost: int = 1
    depth: int = 0
    merges: int = 0  # reshapes that collapse axes; each doubles the index expression
    borders: tuple[
        int, ...
    ] = ()  # by axis, the pads and rolls; each triples the index expression, or the cases of a loop
    dense: bool = True  # whether all that it reads is dense memory, in its own order
    reads: frozenset[tuple[Value, bool]] = frozenset()  # each read, and whether it is at the element's own index
    bordered: bool = False  # whether it is padded along the axis that would be vectorised


def place(body: tile.Block, context: Context) -> Placement:
    """Decides which of the body's values are stored."""
    placer = _Placer(body, context)
    shared = frozenset(value for value, users in placer.users.items() if len(users) > 1)
    writes = (statement for statement in tile.walk(body) if isinstance(statement, Write))
    reshaped = {write: source for write in writes if (source := placer.reshaped_result(write))}
    return Placement(placer.stored, shared, reshaped)


class _Placer:
    def __init__(self, body: tile.Block, context: Context) -> None:
        self._context = context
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
        # For each value, the nests and positions at which an element is needed, and how often at each.
        self._uses: dict[Value, dict[Statement, int]] = {}
        for value in reversed(values):
            self._uses[value] = {site: n for user in self.users[value] for site, n in self._sites(value, user).items()}
        self._flattened = {_start_of_reshapes(value) for value in values if self._merges_lanes(value)}
        for value in values:
            self._recipes[value] = recipe = self._recipe(value)
            if reason := self._reason_to_store(value, recipe):
                self.stored[value] = reason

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

    def _count(self, value: Value) -> int:
        return min(sum(self._uses[value].values()), _MAX_USES)

    def _sites(self, value: Value, user: Statement) -> dict[Statement, int]:
        """Where, and how often, a user needs each element. An elementwise user with several sites counts once."""
        if self.loops_around[user] != self.loops_around[value]:
            return {user: _MAX_USES}
        if not isinstance(user, Value):
            return {user: 1}
        if user.op is GATHER and value is user.operands[0]:
            picks_few = typical(product(user.shape)) * _MAX_USES <= typical(product(value.shape))
            return {user: 1 if picks_few else _MAX_USES}
        if repeats_elements(user) or self._overlaps(user):
            return {user: _MAX_USES}
        if user.op.kind == "layout":
            return {user: self._count(user)}
        if user.op.kind == "product":  # the right operand serves hundreds of rows each time that it is computed
            return {user: 2 if value is user.operands[0] else 1}
        return self._uses[user] if user.op.kind == "elementwise" and self._count(user) == 1 else {user: 1}

    def _overlaps(self, value: Statement) -> bool:
        """Whether the value is overlapping sliding windows, other than under a product, which packs them."""
        if not (isinstance(value, Value) and has_windows(value)):
            return False
        steps, axes = value.attrs(ViewAttrs).steps, value.attrs(ViewAttrs).axes
        if at_most(value.shape[-1] * abs(steps[-1]), abs(steps[axes.index(axes[-1])])):
            return False
        while isinstance(value, Value) and value.op.kind in ("layout", "elementwise") and len(self.users[value]) == 1:
            (value,) = self.users[value]
        return not (isinstance(value, Value) and value.op.kind == "product")

    def _recipe(self, value: Value) -> _Recipe:
        if value.op is READ:
            return _Recipe(dense=reads_dense(value), reads=frozenset([(value, True)]))
        operands = [operand for operand in dict.fromkeys(value.operands) if operand.rank]
        parts = [_Recipe() if operand in self.stored else self._recipes[operand] for operand in operands]
        at_same_index = value.op.kind == "elementwise" or value.op is INSERT_SLICE
        return _Recipe(
            cost=0 if repeats_elements(value) else value.op.cost + sum(part.cost for part in parts),
            depth=1 + max((part.depth for part in parts), default=0),
            merges=(value.op is MERGE) + max((part.merges for part in parts), default=0),
            borders=_borders(value, parts),
            dense=bool(parts) and (value.op.kind == "elementwise" or is_reshape(value)) and all(p.dense for p in parts),
            reads=frozenset((read, here and at_same_index) for part in parts for read, here in part.reads),
            bordered=_pads_rows(value, parts) or (not has_windows(value) and any(part.bordered for part in parts)),
        )

    def _merges_lanes(self, value: Value) -> bool:
        merges_last = value.op is MERGE and value.attrs(AxisAttrs).axis == value.rank - 1
        return merges_last and not self._is_result_reshaped(value)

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
        users, uses, kind = self.users[value], self._count(value), value.op.kind
        if value.op in (CONSTANT, INDEX):
            return None
        if not value.rank:
            return "it is a scalar"
        if value in self._flattened and not recipe.dense:  # each lane would divide
            return "it is reshaped, and does not lie in dense memory"
        if recipe.bordered and any(map(self._overlaps, users)):
            return "its borders would split the vectors of every window"
        is_padded = value.op in (PAD, PAD_BY_MODE)
        if is_padded and any(self._overlaps(user) and _is_wide_window(user) for user in users):
            return "its windows are wide, and each would have to test for its borders"
        if kind == "pieces" and not (uses == 1 and len(users) == 1 and _takes_pieces(users[0], value)):
            return "it is put together from pieces"
        is_written = uses == 1 and len(users) == 1 and isinstance(users[0], Write)
        has_own_nest = kind in ("reduce", "arg_reduce", "scan", "product", "unpack")
        if kind in ("sort", "fourier", "quantise") or (has_own_nest and not is_written):
            return f"it is the result of a {value.op.name}"
        if kind != "layout" and not _is_widening(value) and self._is_cheaper_stored(value, recipe, uses):
            return "it is used many times over" if uses == _MAX_USES else f"it is costly, and used {uses} times"
        is_deep = max(recipe.depth, len(recipe.reads)) > _DEEPEST_EXPRESSION
        is_nested = recipe.merges > _MOST_MERGES + recipe.dense * 2 or max(recipe.borders, default=0) > _MOST_BORDERS
        if is_deep or is_nested:
            return "its expression is very long"
        if any(self._is_overwritten(read, here, value, user) for read, here in recipe.reads for user in users):
            return "what it reads is overwritten before its last use"
        return None

    def _is_cheaper_stored(self, value: Value, recipe: _Recipe, uses: int) -> bool:
        is_cheaper = (uses - 1) * recipe.cost > _COST_OF_STORED_USE * uses
        is_open = 1 < uses < _MAX_USES and value.op.kind == "elementwise"
        return (
            self._context.decide(value.span, f"store {value.name or value.op.name}", is_cheaper)
            if is_open
            else is_cheaper
        )

    def _is_overwritten(self, read: Value, at_same_index: bool, value: Value, user: Statement) -> bool:
        window = read.attrs(ReadAttrs).window
        inner_loops = self.loops_around[user][len(self.loops_around[value]) :]
        until = self._ends[inner_loops[0] if inner_loops else user]
        writes = self._writes[window.buffer]
        first, last = (bisect.bisect_left(writes, time, key=self.time_of) for time in (self._times[read], until))
        if last - first > _WRITES_EXAMINED:
            return True
        for write in writes[first:last]:
            if not isinstance(write, Write):
                return True
            in_place = write is user and not inner_loops and at_same_index and write.window == window
            if not in_place and not _apart(read, write):
                return True
        return False


def _borders(value: Value, parts: list[_Recipe]) -> tuple[int, ...]:
    counts = [part.borders for part in parts if part.borders]
    if value.op in (PAD, PAD_BY_MODE):
        before = counts[0] if counts else (0,) * value.rank
        counts = [tuple(count + (axis == value.attrs(PadAttrs).axis) for axis, count in enumerate(before))]
    elif value.op is REARRANGE and counts:
        moved = dict(zip(value.attrs(ArrangeAttrs).axes, counts[0], strict=True))
        counts = [tuple(moved.get(axis, 0) for axis in range(value.rank))]
    elif value.op is VIEW and counts:
        counts = [tuple(counts[0][axis] for axis in value.attrs(ViewAttrs).axes)]
    elif value.op.kind != "elementwise":
        counts = [(max(each),) * value.rank for each in counts]
    return tuple(map(max, zip(*counts, strict=True)))


def _pads_rows(value: Value, parts: list[_Recipe]) -> bool:
    if value.op not in (PAD, PAD_BY_MODE) or value.attrs(PadAttrs).axis != value.rank - 1:
        return False
    return all(read.attrs(ReadAttrs).window.strides[-1] == 1 for part in parts for read, _ in part.reads)


def _is_wide_window(user: Statement) -> bool:
    return isinstance(user, Value) and (user.shape[-1].constant or 0) > _WIDEST_UNROLLED_WINDOW


def _start_of_reshapes(value: Value) -> Value:
    while is_reshape(value):
        value = value.operands[0]
    return value


def _takes_pieces(user: Statement, value: Value) -> bool:
    """Whether the user can give each piece of the value its own part of memory. An overlay's background cannot."""
    if isinstance(user, Value):
        return user.op.kind == "pieces" and not (user.op is INSERT_SLICE and value is user.operands[1])
    return isinstance(user, Write)


def _is_widening(value: Value) -> bool:
    """Whether it is a cast that a load does on its way, so that storing the result would only take more memory."""
    return value.op is CAST and value.operands[0].op is READ and value.dtype.size >= value.operands[0].dtype.size


def _apart(read: Value, write: Write) -> bool:
    written = Access.through(write.window, write.extents, "write")
    return Access.through(read.attrs(ReadAttrs).window, read.valid, "read").is_disjoint_from(written)
