"""The passes, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tilec.analysis.in_place import harmless_overlaps
from tilec.context import Context
from tilec.ir import loops, tile
from tilec.ir.verifier import verify
from tilec.loops.branches import remove_branches
from tilec.loops.memory import plan_memory
from tilec.loops.prefetch import prefetch
from tilec.loops.threads import parallelize
from tilec.lower.contract import contract
from tilec.lower.flatten import flatten
from tilec.lower.jam import jam
from tilec.lower.merge_loops import merge_loops
from tilec.lower.statements import lower
from tilec.lower.tiling import tile_loops
from tilec.lower.unroll import unroll
from tilec.transforms.simplify import simplify
from tilec.vectorize.walks import vectorize


def _fuse(function: tile.Function, context: Context) -> loops.Function:
    fused = contract(merge_loops(lower(function, context), context), context)
    return replace(fused, in_place=harmless_overlaps(fused))


_LOOP_PASSES: dict[str, Callable[[loops.Function, Context], loops.Function]] = {
    "branches": remove_branches,
    "unroll": unroll,
    "prefetch": prefetch,
    "flatten": flatten,
    "tiling": tile_loops,
    "parallelize": parallelize,
    "jam": jam,
    "memory": plan_memory,
    "vectorize": vectorize,
}

STAGES = ("tile", "simplify", "fuse", *_LOOP_PASSES, "c")


def run_passes(function: tile.Function, context: Context) -> Iterator[tuple[str, tile.Function | loops.Function]]:
    """Yields each stage but the last, with the function after it."""
    yield "tile", function
    function = simplify(function)
    verify(function)
    yield "simplify", function
    lowered = _fuse(function, context)
    yield "fuse", lowered
    for name, run in _LOOP_PASSES.items():
        lowered = run(lowered, context)
        yield name, lowered


def lower_fully(function: tile.Function, context: Context) -> loops.Function:
    *_, (_, lowered) = run_passes(function, context)
    assert isinstance(lowered, loops.Function)
    return lowered
