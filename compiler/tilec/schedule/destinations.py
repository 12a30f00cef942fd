"""Multiplies straight into the tensor that a product ends up in, where an elementwise nest then finishes each block.

    product: t[i, j] += a[i, k] * b[k, j]           product: y[i, j] += a[i, k] * b[k, j]
    nest: y[i, j] = relu(t[i, j] + bias[j])   ->    nest: y[i, j] = relu(y[i, j] + bias[j])

The lines of `y` are then fetched while the routine multiplies, rather than in a pass that has nothing else to do.
"""

from __future__ import annotations

from tilec.analysis.dependence import accesses
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, Symbol, index
from tilec.ir.loop_walks import Relocation, Rewriter, last_store, symbols_defined
from tilec.ir.loops import AnyNest, Load, Statement, Store
from tilec.ir.nests import Nest
from tilec.lower.factors import matrix_of


def into_destinations(block: list[Statement], context: Context) -> list[Statement]:
    for product in [statement for statement in block if isinstance(statement, Nest) and statement.in_routine]:
        temporary, at = last_store(product).buffer, block.index(product) if product in block else None
        users = [s for s in block if s is not product and any(access.buffer is temporary for access in accesses(s))]
        alloc = next((s for s in block if isinstance(s, loops.Alloc) and s.buffer is temporary), None)
        if at is None or not alloc or temporary.role != "temporary" or len(users) != 1:
            continue
        following = next(s for s in block[at + 1 :] if s is users[0] or not isinstance(s, loops.Alloc))
        if isinstance(following, Nest) and following is users[0] and (move := _move(product, following)):
            moved: dict[Statement, Statement] = {
                s: Rewriter(moves={temporary: move}).block([s])[0] for s in (product, following)
            }
            if _is_contiguous(moved[product]) and context.pays(True):
                block = [moved.get(s, s) for s in block if s is not alloc]
    return block


def _move(product: AnyNest, reader: AnyNest) -> Relocation | None:
    """Where the reader stores what it makes of each element of the product, if it reads each just for that."""
    made, store = last_store(product), reader.body[-1]
    if reader.accumulation or not isinstance(store, Store) or store.combine or not store.buffer.is_argument:
        return None
    touches = [
        access for s in (product, *reader.body[:-1], loops.use_of(store.value, store.span)) for access in accesses(s)
    ]
    reads = {access.first for access in accesses(reader) if access.buffer is made.buffer}
    if store.buffer.dtype is not made.buffer.dtype or len(reads) != 1 or any(a.buffer is store.buffer for a in touches):
        return None
    (read,), own = reads, {index(axis.variable): axis for axis in reader.axes}
    extents = {index(axis.variable): (axis.start, axis.stop) for axis in product.axes}
    pairs = [
        (own.pop(at, None), extents.get(where))
        for at, where in zip(read, made.position, strict=True)
        if at != 0 or where != 0
    ]
    if own or not all(axis and axis.kind == "parallel" and (axis.start, axis.stop) == ends for axis, ends in pairs):
        return None
    if any(at.symbols & set(symbols_defined(reader.body)) for at in store.position):
        return None
    places = {at.atom: k for k, at in enumerate(read) if isinstance(at.atom, Symbol)}
    return lambda position: (
        store.buffer,
        tuple(at.substitute({symbol: position[k] for symbol, k in places.items()}) for at in store.position),
    )


def _is_contiguous(product: Statement) -> bool:
    assert isinstance(product, Nest)
    store, (rows, columns, _) = last_store(product), product.groups
    region = matrix_of(Load(store.buffer, store.position), rows, columns, "write")
    return region is not None and region.strides[-1] == ONE
