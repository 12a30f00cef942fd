"""Finds the maxima that only keep an `exp` in range. They cancel, so their gradient is zero and need not be computed.

Move each element of such a maximum by its own amount d. What is computed from it then changes by k * d, or by a factor
of exp(k * d). If every k has become 0 before the value is stored, tested or mixed across rows, nothing depends on d.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from tilec.ir import tile
from tilec.ir.attributes import ArrangeAttrs, ConstantAttrs, GatherAttrs, MatmulAttrs, ReduceAttrs
from tilec.ir.tile import Block, Statement, Value
from tilec.ops.movement.indexing import GATHER
from tilec.ops.primitives import CONSTANT, REARRANGE
from tilec.ops.products.matrix import MATMUL
from tilec.ops.reductions import REDUCE


class _DependsError(Exception):
    pass


@dataclass(frozen=True)
class _Change:
    """A value's k: `count` times the numbers in `scales`. `axes` says where the maximum's axes lie in the value."""

    is_factor: bool
    count: int
    axes: tuple[int | None, ...]
    scales: tuple[Value, ...] = ()

    def __neg__(self) -> _Change:
        return replace(self, count=-self.count)

    def moved(self, places: dict[int, int | None]) -> _Change:
        _require(all(axis in places for axis in self.axes if axis is not None))
        return replace(self, axes=tuple(None if axis is None else places[axis] for axis in self.axes))


def cancelling_maxima(body: Block) -> set[Value]:
    order = {statement: place for place, statement in enumerate(tile.walk(body))}
    users: dict[Value, list[Statement]] = defaultdict(list)
    for statement in order:
        for operand in tile.operands_of(statement):
            users[operand].append(statement)

    def cancels(maximum: Value) -> bool:
        changes, pending = {maximum: _Change(False, 1, tuple(range(maximum.rank)))}, set(users[maximum])
        while pending:
            pending.remove(user := min(pending, key=order.__getitem__))
            if not isinstance(user, Value):
                return False
            try:
                change = _change_of(user, [changes.get(operand) for operand in user.operands])
            except _DependsError:
                return False
            if change and change.count:
                changes[user] = change
                pending.update(users[user])
        return True

    reductions = (statement for statement in order if isinstance(statement, Value) and statement.op is REDUCE)
    return {value for value in reductions if value.attrs(ReduceAttrs).combine == "maximum" and cancels(value)}


def _require(holds: object) -> None:
    if not holds:
        raise _DependsError


def _change_of(value: Value, changes: list[_Change | None]) -> _Change | None:
    if value.op.kind == "elementwise":
        return _elementwise(value, changes)
    first, *others = changes
    if first is None or any(others):
        raise _DependsError
    if value.op is REARRANGE or value.op is GATHER:
        places = enumerate(value.attrs(ArrangeAttrs).axes if value.op is REARRANGE else value.attrs(GatherAttrs).axes)
        return first.moved({axis: place for axis, place in places if place is not None or value.op is REARRANGE})
    _require(first.is_factor)
    if value.op is MATMUL:
        return first.moved({axis: axis for axis in range(value.rank - value.attrs(MatmulAttrs).groups[1])})
    _require(value.op is REDUCE and value.attrs(ReduceAttrs).combine == "add")
    kept = [axis for axis in range(value.operands[0].rank) if axis not in value.attrs(ReduceAttrs).axes]
    return first.moved({axis: place for place, axis in enumerate(kept)})


def _elementwise(value: Value, changes: list[_Change | None]) -> _Change | None:
    name, change = value.op.name, next(filter(None, changes))
    match name, change.is_factor, changes:
        case ("cast" | "saved", _, _) | ("neg", True, _) if value.dtype.kind == "float":
            return change
        case ("neg", False, _) | ("reciprocal", True, _):
            return -change
        case ("exp", False, _) | ("log", True, _):
            return replace(change, is_factor=not change.is_factor)
        case ("add" | "sub", False, [a, b]) | ("mul" | "div", True, [a, b]):
            b = -b if b and name in ("sub", "div") else b
            _require(not (a and b) or a == replace(b, count=a.count))
            return replace(change, count=sum(each.count for each in (a, b) if each))
        case ("add" | "sub", True, [a, b]) if a == b:
            return change
        case ("mul" | "div", False, [_, None]) if not value.operands[1].rank:
            return replace(change, scales=(*change.scales, value.operands[1], *[value] * (name == "div")))
        case ("where", _, [None, a, b]):
            fixed = (operand for operand, each in zip(value.operands[1:], (a, b), strict=True) if not each)
            unmoved = (0,) if change.is_factor else (-math.inf, math.inf)
            _require(all(each.op is CONSTANT and each.attrs(ConstantAttrs).number in unmoved for each in fixed))
            _require(not (a and b) or a == b)
            return change
    raise _DependsError
