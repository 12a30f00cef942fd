"""Looks through the variables that name the steps of a computation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from tilec.ir.loop_traversal import blocks_of, buffers_used, walk
from tilec.ir.loops import Alloc, Append, Apply, Block, Const, Expression, Load, Store
from tilec.ir.memory import Buffer


def definitions(body: Block) -> dict[Buffer, Store]:
    """The variables that are set just once, in the block that declares them."""
    counts: Counter[Buffer] = Counter()
    beside: dict[Buffer, Store] = {}
    for block in [body, *(inner for statement in walk(body) for inner in blocks_of(statement))]:
        declared = {s.buffer for s in block if isinstance(s, Alloc) and not s.buffer.rank}
        counts.update(statement.count for statement in block if isinstance(statement, Append))
        for store in (statement for statement in block if isinstance(statement, Store)):
            counts.update([store.buffer, *([store.arg_index.buffer] if store.arg_index else [])])
            if store.buffer in declared and not store.combine and list(buffers_used(store)).count(store.buffer) == 1:
                beside[store.buffer] = store
    return {buffer: store for buffer, store in beside.items() if counts[buffer] == 1}


def resolved(expression: Expression, defined: dict[Buffer, Store]) -> Expression:
    """What computed the value, if a variable only names it. Any load in that is as of that time."""
    while isinstance(expression, Load) and expression.buffer in defined:
        expression = defined[expression.buffer].value
    return expression


def structure(expression: Expression) -> Hashable:
    """Equal for expressions that are written alike. They have one value only if nothing that they load has changed."""
    match expression:
        case Load(buffer, position):
            return buffer, position
        case Apply(op, operands, dtype, on):
            return op, dtype, on, *map(structure, operands)
        case Const(number, dtype):
            return repr(number), dtype
    return expression.index
