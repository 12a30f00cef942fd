"""The memory plan: liveness, and offsets in the arena. Two tensors share bytes only if their live ranges are apart."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tilec.graph.ir import Node
from tilec.graph.plan import Arena, Call, KernelCall, StridedView
from tilec.graph.sizes import estimate, is_dynamic, span
from tilec.ir.index import Index, ceildiv, index, maximum
from tilec_runtime.targets import CACHE_LINE


def live_ranges(calls: list[Call], layouts: Mapping[Node, StridedView]) -> dict[Node, range]:
    """For each base, the calls from the first that makes or reads it to the last that reads it or a view of it."""
    ranges: dict[Node, range] = {}
    for time, call in enumerate(calls):
        for node in (*call.operands, *(call.results if isinstance(call, KernelCall) else [call])):
            base = layouts[node].base if node in layouts else node
            ranges[base] = range(ranges[base].start if base in ranges else time, time + 1)
    return ranges


def plan_arena(tensors: Collection[Node], layouts: Mapping[Node, StridedView], live: Mapping[Node, range]) -> Arena:
    """Places tensors, given in the order in which they are made, on cache lines. The offsets hold for all sizes.

    Those of a static size come first, so that their offsets are static too.
    """
    sizes = {node: span(node.shape, layouts[node].strides) * node.dtype.size for node in tensors}
    static = _first_fit({node: estimate(_aligned(size)) for node, size in sizes.items() if not is_dynamic(size)}, live)
    offsets, top = dict(static.offsets), static.size
    for slot in _shared_slots({node: size for node, size in sizes.items() if is_dynamic(size)}, live):
        offsets |= dict.fromkeys(slot.tensors, top)
        top += _aligned(maximum(0, *{sizes[node] for node in slot.tensors}))
    return Arena(top, offsets)


def _aligned(size: Index) -> Index:
    return ceildiv(size, CACHE_LINE) * CACHE_LINE


def _first_fit(sizes: Mapping[Node, int], live: Mapping[Node, range]) -> Arena:
    """Each tensor takes the lowest gap that is large enough."""
    blocks: list[tuple[int, int, int]] = []  # start, end, and the end of the live range
    offsets, top = {}, 0
    for node, size in sizes.items():
        blocks, start = [block for block in blocks if block[2] > live[node].start], 0
        for other, end, _ in sorted(blocks):
            start = start if start + size <= other else max(start, end)
        blocks.append((start, start + size, live[node].stop))
        offsets[node], top = index(start), max(top, start + size)
    return Arena(index(top), offsets)


@dataclass
class _Slot:
    tensors: list[Node] = field(default_factory=list)
    typical_size: int = 0


def _shared_slots(sizes: Mapping[Node, Index], live: Mapping[Node, range]) -> list[_Slot]:
    """Dynamic sizes cannot be compared, so tensors take turns in slots. Each takes the free one nearest in size."""
    slots: list[_Slot] = []
    for node, size in sizes.items():
        free, typical = [slot for slot in slots if live[slot.tensors[-1]].stop <= live[node].start], estimate(size)
        if (slot := min(free, key=lambda slot: abs(slot.typical_size - typical), default=None)) is None:
            slots.append(slot := _Slot())
        slot.tensors.append(node)
        slot.typical_size = max(slot.typical_size, typical)
    return slots
