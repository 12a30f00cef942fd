"""Makes the elementwise nest that alone reads a product into its epilogue, which finishes each tile as it is summed.

    product: t[i, j] += a[i, k] * b[k, j]           product: t[i, j] += a[i, k] * b[k, j]
    nest: y[i, j] = relu(t[i, j] + bias[j])   ->        then y[i, j] = relu(t[i, j] + bias[j])

Lowering then gives `t` no more than a block, and seldom touches that.
"""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.dependence import accesses, buffers_changed, jumps_out_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ZERO, Index, Shape, Symbol, index
from tilec.ir.loop_traversal import Rewriter, last_store, walk
from tilec.ir.loops import AnyNest, Block, Statement, Store
from tilec.ir.nests import Axis, Nest


def with_epilogues(block: Block, context: Context) -> Block:
    changes: dict[Statement, Statement | None] = {}
    declared = {s.buffer for s in block if isinstance(s, loops.Alloc) and s.buffer.role == "temporary"}
    for at, product in reversed(list(enumerate(block))):
        if not isinstance(product, Nest) or not product.in_routine or last_store(product).buffer not in declared:
            continue
        total = last_store(product)
        reader, *others = [s for s in block if s is not product and _touches(s, total)] or [product]
        if (
            others
            or not isinstance(reader, Nest)
            or reader.product
            or reader in changes
            or reader not in block[at + 1 :]
            or total.combine
        ):
            continue
        # The product moves down to its reader, and then runs in step with it.
        passed, reads = block[at + 1 : block.index(reader) + 1], {access.buffer for access in accesses(product)}
        is_clear = not jumps_out_of(passed) and all(reads.isdisjoint(buffers_changed(s)) for s in passed)
        is_clear &= not any(isinstance(s, loops.Alias | loops.Print | loops.Collective) for s in walk(passed))
        if is_clear and (epilogue := _as_epilogue(product, reader)) and context.decide(reader.span, "epilogue", True):
            changes |= {product: None, reader: replace(product, epilogue=epilogue)}
            context.note(reader.span, "fused", f"is the epilogue of the product on line {product.span.line}")
    return tuple(filter(None, (changes.get(statement, statement) for statement in block)))


def _touches(statement: Statement, store: Store) -> bool:
    return any(access.buffer is store.buffer for access in accesses(statement))


def _as_epilogue(product: AnyNest, reader: AnyNest) -> Block | None:
    """The reader's body in terms of the product's axes, if it reads each total at just one of its points."""
    total = last_store(product)
    is_elementwise = not reader.accumulation and all(axis.kind == "parallel" for axis in reader.axes)
    is_straight = all(isinstance(s, Store) or (isinstance(s, loops.Alloc) and not s.buffer.rank) for s in reader.body)
    reads = {access.first for access in accesses(reader) if access.buffer is total.buffer}
    if not (is_elementwise and is_straight and len(reads) == 1) or not (values := _solved(product, reader, *reads)):
        return None
    return Rewriter(values, {total.buffer: lambda _: (total.buffer, total.position)}).block(reader.body)


def _solved(product: AnyNest, reader: AnyNest, read: Shape) -> dict[Symbol, Index] | None:
    """Each of the reader's variables, as one of the product's, or as two that a reshape has merged."""
    axes = {index(axis.variable): axis for axis in product.axes}
    pairs = zip(read, last_store(product).position, strict=True)
    unsolved: list[tuple[Index, Axis | None]] = [
        (at, axes.get(made)) for at, made in pairs if (at, made) != (ZERO, ZERO)
    ]
    values: dict[Symbol, Index] = {}
    for own in reader.axes:
        variable = index(own.variable)
        found = [(at, axis) for at, axis in unsolved if own.variable in at.symbols and axis and axis.start == ZERO]
        match sorted(found, key=lambda pair: pair[0].size):
            case [(at, Axis() as axis)] if at == variable and (own.start, own.stop) == (ZERO, axis.stop):
                values[own.variable] = index(axis.variable)
            case [(quotient, Axis() as outer), (remainder, Axis() as inner)]:
                is_merged = (quotient, remainder) == (variable // inner.stop, variable % inner.stop)
                if not is_merged or (own.start, own.stop) != (ZERO, outer.stop * inner.stop):
                    return None
                values[own.variable] = inner.stop * outer.variable + inner.variable
            case _:
                return None
        unsolved = [pair for pair in unsolved if pair not in found]
    return None if unsolved else values
