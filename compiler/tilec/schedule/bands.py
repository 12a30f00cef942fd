"""Fuses a chain of layers over bands of rows, so that what passes between them stays in the cache.

    product: a[h, w, :] = x[h, w, :] @ u              for first in range(0, H, 4):
    nest: b[h, w, c] = sum a[h + i, w + j, c] ...  ->     6 rows of a; 4 rows of b; 4 rows of y
    product: y[h, w, :] = b[h, w, :] @ v

The rows that a producer must compute are inferred from what its readers access, as Halide infers bounds. Those that two
bands both need are computed twice. Each temporary shrinks to one band.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilec.analysis.dependence import accesses, buffers_changed, jumps_out_of
from tilec.analysis.estimates import typical
from tilec.analysis.locality import in_memory_order
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, at_most, ceildiv, counter, index, maximum, minimum, product
from tilec.ir.loop_traversal import Relocation, Rewriter, last_store, walk
from tilec.ir.loops import AnyNest, Block, For, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Axis, Nest, size_of
from tilec.schedule import caches
from tilec.schedule.products.blocks import Sizes

_FEWEST_BANDS = 8
_ROWS_PER_EXTRA_ROW = 4
_LARGEST_WINDOW, _CHANNELS = 128, 32
_SHALLOW = 64  # a product of this depth waits for memory, so that computing some rows twice costs little


class _Range(NamedTuple):
    """Of an axis, for a band of r rows of the consumer from row f on: scale * f + low to scale * (f + r - 1) + high."""

    scale: int = 1
    low: int = 0
    high: int = 0

    def size(self, rows: Index) -> Index:
        return (rows - 1) * self.scale + self.high - self.low + 1


@dataclass(frozen=True)
class _Layer:
    """A nest of the chain. Its `axes` follow the banded axes of the consumer, and are those `dims` of its `result`."""

    nest: AnyNest
    axes: tuple[Axis, ...]
    ranges: tuple[_Range, ...]
    result: Buffer | None = None
    dims: tuple[int, ...] = ()

    @property
    def row_bytes(self) -> Index:
        """Of its result, for one position of all the banded axes."""
        assert self.result is not None
        return product(n for k, n in enumerate(self.result.shape) if k not in self.dims) * self.result.dtype.size


def in_bands(block: Block, sizes: Sizes, context: Context) -> Block:
    for consumer in reversed(block):
        if not isinstance(consumer, Nest) or consumer not in block or not _may_be_banded(consumer):
            continue
        for axes in _choices_of_axes(consumer):
            chain = _worthwhile_part(_chain(block, _Layer(consumer, axes, (_Range(),) * len(axes))), context)
            if chain and (len(axes) > 1 or _suits_first_axis(chain) or len(_parallel_axes(consumer)) == 1):
                block = _replaced(block, chain, _band_rows(chain, sizes, context), context)
                break
    return block


def _replaced(block: Block, chain: list[_Layer], rows: Index, context: Context) -> Block:
    """The block, with a loop over bands of so many rows in place of the chain."""
    gone = {layer.nest for layer in chain[1:]} | {layer.result for layer in chain[1:]}
    kept = (s for s in block if (s.buffer if isinstance(s, loops.Alloc) else s) not in gone)
    return tuple(_banded(chain, rows, context) if s is chain[0].nest else s for s in kept)


def _in_blocks_of_channels(band: Block, count: int, context: Context) -> Block:
    """Cuts a band of `count` layers again, along its lanes, so that a wide window's rows stay in the L1 cache."""
    consumer = band[-1]
    assert isinstance(consumer, Nest)
    lanes = [axis for axis in in_memory_order(consumer.axes, consumer.body) if axis.kind == "parallel"][-1]
    chain = _chain(band, _Layer(consumer, (lanes,), (_Range(),)))
    is_channels = len(chain) == count and all(layer.ranges == (_Range(),) for layer in chain)
    is_wide = typical(lanes.size) > 2 * _CHANNELS
    if not is_channels or not context.decide(consumer.span, "blocks of channels", is_wide):
        return band
    return _replaced(band, chain, index(_CHANNELS), context)


def _may_be_banded(nest: AnyNest) -> bool:
    """Whether it is a product with no batch, a reduction over a small window, or elementwise."""
    if any(isinstance(s, loops.Check | loops.Call | Nest) for s in walk([nest]) if s is not nest):
        return False
    if not isinstance(nest.body[-1], Store) or any(a.start != ZERO or a.kind == "ordered" or a.tile for a in nest.axes):
        return False
    if nest.in_routine:
        return all(axis.role for axis in nest.axes) and not (nest.product and nest.product.cube)
    return 0 < (size_of(tuple(a for a in nest.axes if a.kind != "parallel")).constant or 0) <= _LARGEST_WINDOW


def _parallel_axes(nest: AnyNest) -> list[Axis]:
    """Those that may be banded, from the outermost: a product's rows, or all but the contiguous one."""
    if nest.in_routine:
        return list(nest.groups[0])
    return [axis for axis in in_memory_order(nest.axes, nest.body) if axis.kind == "parallel"][:-1]


def _choices_of_axes(nest: AnyNest) -> Iterator[tuple[Axis, ...]]:
    """Bands of the first axis, or else of the second, for each position of the first."""
    axes = _parallel_axes(nest)
    return (tuple(axes[:count]) for count in (1, 2) if count <= len(axes))


def _suits_first_axis(chain: list[_Layer]) -> bool:
    largest = max(typical(layer.row_bytes) for layer in chain[1:])
    return largest <= caches.band_bytes() or any(layer.ranges[-1] != _Range() for layer in chain)


def _chain(block: Block, consumer: _Layer) -> list[_Layer]:
    """The consumer, and then each earlier nest whose result only the chain reads."""
    chain, changed = [consumer], buffers_changed(consumer.nest)
    own = {s.buffer for s in block if isinstance(s, loops.Alloc) and s.buffer.role == "temporary"}
    needed = _read_by(consumer.nest) & own
    for statement in reversed(block[: block.index(consumer.nest)]):
        if not needed or jumps_out_of((statement,)):
            break
        if isinstance(statement, Nest) and _may_be_banded(statement) and (store := _only_store(statement)):
            if store.buffer in needed and changed.isdisjoint(_read_by(statement)):
                users = {s for s in block if s is not statement and any(a.buffer is store.buffer for a in accesses(s))}
                readers = [layer for layer in chain if layer.nest in users]
                if len(readers) == len(users) and (layer := _producer(statement, store, readers)):
                    chain.append(layer)
                    needed |= _read_by(statement) & own
            needed.discard(store.buffer)
        changed |= buffers_changed(statement)
    return chain


def _read_by(nest: AnyNest) -> set[Buffer]:
    return {access.buffer for access in accesses(nest) if access.mode == "read"} - buffers_changed(nest)


def _only_store(nest: AnyNest) -> Store | None:
    last = nest.epilogue[-1] if nest.epilogue else last_store(nest)
    is_alone = isinstance(last, Store) and buffers_changed(nest) == {last.buffer, last_store(nest).buffer}
    return last if isinstance(last, Store) and is_alone and not last.combine else None


def _producer(nest: AnyNest, store: Store, readers: list[_Layer]) -> _Layer | None:
    """The layer, if its readers all step through the same axes of its result, at the same pace."""
    reads = [(reader, a.first) for reader in readers for a in accesses(reader.nest) if a.buffer is store.buffer]
    own = {index(axis.variable): axis for axis in (nest.groups[0] if nest.in_routine else nest.axes)}
    axes, ranges, dims = [], [], []
    for level in range(len(readers[0].axes)):
        found = [_range_read(reader, level, position) for reader, position in reads]
        needs = [each for each in found if each]
        if len(needs) < len(found) or len({(dim, needed.scale) for dim, needed in needs}) != 1:
            return None
        dim, scale = needs[0][0], needs[0][1].scale
        if not (axis := own.get(store.position[dim])) or axis.kind != "parallel" or dim in dims:
            return None
        axes.append(axis)
        dims.append(dim)
        ranges.append(_Range(scale, min(needed.low for _, needed in needs), max(needed.high for _, needed in needs)))
    # Only the last axis is clamped to the producer's extent, which a reader's padding may exceed.
    outer = zip(ranges[:-1], axes, readers[0].axes, strict=False)
    is_outer_exact = all(read == _Range() and at_most(theirs.stop, made.stop) for read, made, theirs in outer)
    return _Layer(nest, tuple(axes), tuple(ranges), store.buffer, tuple(dims)) if is_outer_exact else None


def _range_read(reader: _Layer, level: int, position: Shape) -> tuple[int, _Range] | None:
    """The one axis of a tensor that follows a banded axis of its reader, and the range of it that is read."""
    variable, own = reader.axes[level].variable, reader.ranges[level]
    dims = [k for k, at in enumerate(position) if variable in at.symbols]
    if len(dims) != 1 or (scale := (position[dims[0]].slope(variable) or ZERO).constant or 0) <= 0:
        return None
    low = high = position[dims[0]].substitute({variable: ZERO})
    for tap in (axis for axis in reader.nest.axes if axis.kind == "reduction"):
        ends = (ZERO, tap.stop - 1) if at_most(0, low.slope(tap.variable) or ZERO) else (tap.stop - 1, ZERO)
        if low.slope(tap.variable) is not None:
            low, high = (at.substitute({tap.variable: end}) for at, end in zip((low, high), ends, strict=True))
    if low.constant is None or high.constant is None or low.constant > high.constant:
        return None
    return dims[0], _Range(scale * own.scale, scale * own.low + low.constant, scale * own.high + high.constant)


def _worthwhile_part(chain: list[_Layer], context: Context) -> list[_Layer]:
    """The longest start of the chain that ends in what ordinary fusion would leave in memory, and that pays."""
    for end in range(len(chain), 1, -1):
        *readers, source = part = chain[:end]
        is_padding = not source.nest.accumulation and any(
            layer.nest.accumulation and not layer.nest.in_routine and source.result in _read_by(layer.nest)
            for layer in readers
        )
        is_padding &= source.ranges[-1].low < source.ranges[-1].high and not any(each.nest.in_routine for each in part)
        feeds_a_layer = source.nest.in_routine and any(layer.nest.accumulation for layer in readers)
        if (is_padding or feeds_a_layer) and context.decide(source.nest.span, "bands", is_padding or _pays(part)):
            return part
    return []


def _pays(chain: list[_Layer]) -> bool:
    """Whether there are bands enough for the threads, and each reads less of the weights than it saves of the rest."""
    consumer, *producers = chain
    products = [layer for layer in chain if layer.nest.in_routine]
    weights = sum(4 * typical(size_of(layer.nest.groups[1] + layer.nest.groups[2])) for layer in products)
    whole = max(typical(layer.row_bytes * size_of(layer.axes)) for layer in producers)
    with_halos = (layer for layer in products if layer.ranges[-1].size(ONE) != layer.ranges[-1].scale)
    is_cheap_twice = all(typical(size_of(layer.nest.groups[2])) <= _SHALLOW for layer in with_halos)
    has_rows = typical(size_of(consumer.axes)) >= _FEWEST_BANDS * _fewest_rows(chain) // 2
    return whole >= 4 * caches.band_bytes() and weights <= 2 * caches.band_bytes() and is_cheap_twice and has_rows


def _fewest_rows(chain: list[_Layer]) -> int:
    """So that little is computed twice. A copy is cheaper than a product."""
    ranges = [(layer.ranges[-1], _ROWS_PER_EXTRA_ROW if layer.nest.accumulation else 2) for layer in chain]
    return max(
        1, *(math.ceil((each.high - each.low + 1 - each.scale) * factor / each.scale) for each, factor in ranges)
    )


def _band_rows(chain: list[_Layer], sizes: Sizes, context: Context) -> Index:
    consumer, *producers = chain
    *outer, banded = consumer.axes
    row_bytes = maximum(1, *(layer.row_bytes * layer.ranges[-1].scale for layer in producers))
    budget = context.size(consumer.nest.span, "bytes of a band", caches.band_bytes())
    fitting = sizes.at_launch("fitting_rows", maximum(_fewest_rows(chain), index(budget) // row_bytes))
    for_threads = minimum(banded.size // _fewest_rows(chain), ceildiv(_FEWEST_BANDS, maximum(1, size_of(tuple(outer)))))
    count = sizes.at_launch("bands", maximum(ceildiv(banded.size, fitting), for_threads))
    heights = {"even": ceildiv(banded.size, count)} | {str(rows): index(rows) for rows in (4, 2, 1)}
    return sizes.at_launch("band_rows", context.choose(consumer.nest.span, "rows of a band", heights))


def _banded(chain: list[_Layer], rows: Index, context: Context) -> For:
    consumer, *producers = chain
    *outer, banded = consumer.axes
    firsts = [counter(axis.variable.name, axis.stop) for axis in outer]
    firsts.append(counter(f"first_{banded.variable.name}", banded.stop))

    band, span = _Band(firsts, rows), consumer.nest.span
    moves = dict(map(band.contracted, producers))
    nests = Rewriter(moves=moves).block([band.restricted(layer) for layer in reversed(chain)])
    body: Block = (*band.statements, *nests)
    if not any(layer.nest.in_routine for layer in chain) and any(layer.ranges[-1] != _Range() for layer in chain):
        body = _in_blocks_of_channels(body, len(chain), context)
    for first, axis in reversed(list(zip(firsts, consumer.axes, strict=True))):
        loop = For(first, ZERO, axis.stop, rows if axis is banded else ONE, body, span, keeps_structure=True)
        body = (loop,)
    for layer in producers:
        context.note(
            layer.nest.span, "fused", f"is computed in each band of {rows} {banded.variable.name}s of line {span.line}"
        )
    return loop


class _Band:
    """Rewrites layers for the band that starts at `firsts`. `statements` must come before them."""

    def __init__(self, firsts: list[Symbol], rows: Index) -> None:
        self._firsts, self._rows = firsts, rows
        self.statements: list[Statement] = []
        self._symbols: dict[Index, Symbol] = {}

    def _origin(self, layer: _Layer) -> Index:
        return index(self._firsts[-1]) * layer.ranges[-1].scale + layer.ranges[-1].low

    def contracted(self, layer: _Layer) -> tuple[Buffer, Relocation]:
        assert layer.result is not None
        *dropped, dim = layer.dims
        shape, origin = layer.result.shape, self._origin(layer)
        kept = [k for k in range(len(shape)) if k not in dropped]
        rows = layer.ranges[-1].size(self._rows)
        small = replace(layer.result, shape=tuple(rows if k == dim else shape[k] for k in kept))
        self.statements.append(loops.Alloc(small, layer.nest.span))
        return layer.result, lambda position: (small, tuple(position[k] - origin * int(k == dim) for k in kept))

    def restricted(self, layer: _Layer) -> AnyNest:
        """Its banded axis counts from 0 again, which is what the choices for a nest expect."""
        (*outer, axis), nest = layer.axes, layer.nest
        origin, size = self._origin(layer), layer.ranges[-1].size(self._rows)
        start = maximum(0, origin)
        if (extent := maximum(0, minimum(axis.stop, origin + size) - start)) not in self._symbols:
            self._symbols[extent] = Symbol("rows", 0, minimum(size, maximum(0, axis.stop - start)), typical=size)
            self.statements.append(loops.Let(self._symbols[extent], loops.IndexValue(extent), nest.span))
        stop = index(self._symbols[extent])
        part = replace(axis, variable=counter(axis.variable.name, stop), stop=stop, size=minimum(size, axis.size))
        values = {each.variable: index(first) for each, first in zip(outer, self._firsts, strict=False)}
        rewriter = Rewriter(values | {axis.variable: start + part.variable})
        axes = tuple(part if each is axis else each for each in nest.axes if each not in outer)
        body, epilogue = rewriter.block(nest.body), nest.epilogue and rewriter.block(nest.epilogue)
        return replace(nest, axes=axes, body=body, epilogue=epilogue)
