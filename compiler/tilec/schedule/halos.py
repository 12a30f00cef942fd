"""Overlapped tiling: computes a producer inside its consumer's tile, with the halo of rows that a stencil reads.

    nest i < n + 2: h[i] = f(x[i])          for first in range(0, n, 16):
    nest i < n: y[i] = h[i] + h[i + 2]  ->      nest first <= i < first + 18: h[i] = f(x[i])
                                                nest first <= i < first + 16: y[i] = h[i] + h[i + 2]

The rows that two tiles both need are computed twice, and `h` shrinks to what one tile needs.
"""

from __future__ import annotations

import math
from collections import defaultdict

from tilec.analysis.dependence import accesses, buffers_changed
from tilec.analysis.estimates import typical
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import counter, index, minimum
from tilec.ir.loop_traversal import last_store, walk
from tilec.ir.loops import AnyNest, For, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Nest
from tilec.lower.axes import restricted

_FEWEST_ROWS = 16
_ROWS_PER_EXTRA_ROW = 4
_FEWEST_ELEMENTS = 4096
_Halo = tuple[int, int]  # the least and the greatest offset from the consumer's row


def with_halos(block: list[Statement], context: Context) -> list[Statement]:
    if sum(map(_can_be_cut, block)) < 2:
        return block
    own = {s.buffer for s in block if isinstance(s, loops.Alloc) and s.buffer.role == "temporary"}
    users: dict[Buffer, dict[Statement, None]] = defaultdict(dict)
    for statement in block:
        for access in accesses(statement):
            if access.buffer in own:
                users[access.buffer][statement] = None
    for consumer in reversed(block):
        if isinstance(consumer, Nest) and _can_be_cut(consumer) and consumer in block:
            halos = _halos(block[: block.index(consumer) + 1], users)
            if any(low < high for low, high in halos.values()) and context.decide(consumer.span, "halos", True):
                tiled = _tiled(consumer, halos, context)
                block = [tiled if s is consumer else s for s in block if s is consumer or s not in halos]
    return block


def _can_be_cut(nest: Statement) -> bool:
    if not isinstance(nest, Nest) or nest.in_routine or not nest.axes or not isinstance(nest.body[-1], Store):
        return False
    return nest.axes[0].start == 0 and nest.axes[0].kind != "ordered"


def _halos(block: list[Statement], users: dict[Buffer, dict[Statement, None]]) -> dict[AnyNest, _Halo]:
    """The halos of the last nest, and of each earlier one whose result only these read. The latest comes first."""
    *earlier, consumer = block
    assert isinstance(consumer, Nest)
    halos, written = {consumer: (0, 0)}, buffers_changed(consumer)
    needed = {access.buffer for access in accesses(consumer) if access.buffer in users}
    for producer in reversed(earlier):
        if not needed:
            break
        if isinstance(producer, Nest) and _can_be_cut(producer) and (store := last_store(producer)).buffer in needed:
            needed.remove(store.buffer)
            is_pure = store.combine is None and not any(isinstance(s, loops.Check) for s in walk(producer.body))
            reads = {access.buffer for access in accesses(producer) if access.mode == "read"}
            readers = [user for user in users[store.buffer] if user is not producer]
            if is_pure and written.isdisjoint(reads) and (halo := _halo(producer, readers, halos)):
                halos[producer] = halo
                needed |= reads & users.keys()
        written |= buffers_changed(producer)
    return halos


def _halo(producer: AnyNest, readers: list[Statement], halos: dict[AnyNest, _Halo]) -> _Halo | None:
    store, row = last_store(producer), index(producer.axes[0].variable)
    if row not in store.position or producer.axes[0].kind != "parallel":
        return None
    offsets, axis = [], store.position.index(row)
    for reader in readers:
        if not isinstance(reader, Nest) or reader not in halos:
            return None
        for access in (access for access in accesses(reader) if access.buffer is store.buffer):
            offset = (access.first[axis] - reader.axes[0].variable).constant
            if offset is None or offset < 0 or access.mode != "read":
                return None
            offsets += [offset + side for side in halos[reader]]
    return min(offsets), max(offsets)


def _tiled(consumer: AnyNest, halos: dict[AnyNest, _Halo], context: Context) -> For:
    axis, *inner = consumer.axes
    extra, row = max(high - low for low, high in halos.values()), math.prod(typical(other.extent) for other in inner)
    size = max(_FEWEST_ROWS, _ROWS_PER_EXTRA_ROW * extra, _FEWEST_ELEMENTS // max(row, 1))
    size = context.size(consumer.span, "rows of a tile", size)
    first = counter(f"first_{axis.variable.name}", axis.stop)
    end = minimum(axis.stop, index(first) + size)
    body = tuple(
        restricted(nest, nest.axes[0], index(first) + low, minimum(nest.axes[0].stop, end + high))
        for nest, (low, high) in reversed(halos.items())
    )
    for nest in body[:-1]:
        text = f"is computed inside each tile of line {consumer.span.line}: {size} {axis.variable.name}s, and a halo"
        context.note(nest.span, "fused", text)
    return For(first, axis.start, axis.stop, index(size), body, consumer.span)
