"""Recognises a subscript that counts from the end when it is negative, as Python's do."""

from __future__ import annotations

from tilec.analysis.definitions import resolved
from tilec.ir.index import Index
from tilec.ir.loops import Apply, Const, Expression, IndexValue, Store
from tilec.ir.memory import Buffer


def wrapping_position(value: Expression, defined: dict[Buffer, Store]) -> Index | None:
    """The `at` of `where(at < 0, ..., at)`."""
    match resolved(value, defined):
        case Apply("where", (Apply("lt", (IndexValue(tested), Const(0))), _, IndexValue(at))):
            return at if tested.modulo_64_bits() == at.modulo_64_bits() else None
    return None
