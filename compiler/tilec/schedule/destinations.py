"""Multiplies straight into the tensor that a product ends up in, where an elementwise nest then finishes each block.

    product: t[i, j] += a[i, k] * b[k, j]           product: y[i, j] += a[i, k] * b[k, j]
    nest: y[i, j] = relu(t[i, j] + bias[j])   ->    nest: y[i, j] = relu(y[i, j] + bias[j])

The lines of `y` are then fetched while the routine multiplies, rather than in a pass that has nothing else to do.
"""

from __future__ import annotations

from tilec.analysis.dependence import accesses, jumps_out_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, Symbol, index
from tilec.ir.loop_traversal import Relocation, Rewriter, last_store, symbols_defined
from tilec.ir.loops import AnyNest, Load, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Nest
from tilec.lower.product_operands import matrix_of, moves_forwards


def into_destinations(block: list[Statement], context: Context) -> list[Statement]:
    for product in [statement for statement in block if isinstance(statement, Nest) and statement.in_routine]:
        temporary = last_store(product).buffer
        alloc = next((s for s in block if isinstance(s, loops.Alloc) and s.buffer is temporary), None)
        if not alloc or temporary.role != "temporary":
            continue
        reader, *others = [s for s in block if s is not product and _touches(s, temporary)] or [product]
        if others or not isinstance(reader, Nest) or not (move := _move(product, reader)):
            continue
        between = tuple(block[block.index(product) + 1 : block.index(reader)])
        target = last_store(reader).buffer
        is_clear = not any(isinstance(s, loops.Let | loops.Alias) or _touches(s, target) for s in between)
        new_product, new_reader = Rewriter(moves={temporary: move}).block([product, reader])
        if is_clear and not jumps_out_of(between) and _is_contiguous(new_product) and context.is_profitable(True):
            block = [new_product if s is product else new_reader if s is reader else s for s in block if s is not alloc]
    return block


def _touches(statement: Statement, buffer: Buffer) -> bool:
    return any(access.buffer is buffer for access in accesses(statement))


def _move(product: AnyNest, reader: AnyNest) -> Relocation | None:
    """Maps each element of the product to where the reader stores its result, if it reads the element only for that."""
    made, store = last_store(product), reader.body[-1]
    if reader.accumulation or not isinstance(store, Store) or store.combine or not store.buffer.is_argument:
        return None
    earlier = (product, *reader.body[:-1], loops.use_of(store.value, store.span))
    touches = [access for statement in earlier for access in accesses(statement)]
    reads = {access.first for access in accesses(reader) if access.buffer is made.buffer}
    if store.buffer.dtype is not made.buffer.dtype or len(reads) != 1 or any(a.buffer is store.buffer for a in touches):
        return None
    (read,), own = reads, {index(axis.variable): axis for axis in reader.axes}
    extents = {index(axis.variable): (axis.start, axis.stop) for axis in product.axes}
    positions = zip(read, made.position, strict=True)
    pairs = [(own.pop(at, None), extents.get(where)) for at, where in positions if at != 0 or where != 0]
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
    element = Load(store.buffer, store.position)
    region = matrix_of(element, rows, columns, "write")
    return region is not None and moves_forwards(element, rows + columns) and region.strides[-1] == ONE
