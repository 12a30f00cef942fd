"""`for` over the first axis of tensors, alone or through `zip` and `enumerate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.objects import LoopRange
from tilec.frontend.staging.updates import note_view
from tilec.ir.index import ONE, ZERO, minimum
from tilec.ops.checks import check_equal
from tilec.ops.elementwise import ADD
from tilec.ops.movement.slicing import get_item
from tilec.ops.operands import describe, is_tensor, valid_of


def is_iterated_at_run_time(thing: Any) -> bool:
    return is_tensor(thing) or (isinstance(thing, LoopRange) and thing.item is not None)


def as_loop_range(thing: Any) -> LoopRange:
    if isinstance(thing, LoopRange):
        return thing
    if not (is_tensor(thing) and thing.rank):
        raise CompileError(f"a run-time loop cannot go through {describe(thing)}", "use loop(n), and index with that")
    return LoopRange(
        ZERO, valid_of(thing)[0], ONE, spelling="range", item=lambda i: note_view(get_item(thing, i), thing)
    )


def zipped(things: Sequence[Any], *, strict: bool) -> LoopRange:
    parts = [as_loop_range(thing if is_iterated_at_run_time(thing) else None) for thing in things]
    for part in parts[1:] if strict else ():
        check_equal(parts[0].stop, part.stop, "`zip` pairs {} items with {}")
    items = [part.item for part in parts if part.item]
    return replace(
        parts[0], stop=minimum(*(part.stop for part in parts)), item=lambda i: tuple(item(i) for item in items)
    )


def enumerated(thing: Any, start: Any) -> LoopRange:
    item = (bounds := as_loop_range(thing)).item
    assert item is not None
    return replace(bounds, item=lambda i: (ADD(i, start), item(i)))
