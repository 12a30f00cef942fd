"""The stages from tile IR to C, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tilec.codegen.module import Emitted, emit
from tilec.context import Context
from tilec.ir import loops, tile
from tilec.ir.loop_printer import print_loops
from tilec.ir.loop_verifier import verify_loops
from tilec.ir.printer import print_function
from tilec.ir.verifier import verify
from tilec.loops.canonical import canonicalize
from tilec.loops.clean_up import clean_up
from tilec.loops.hoist import hoist
from tilec.loops.memory import plan_memory
from tilec.loops.partial_lanes import with_partial_lanes
from tilec.loops.prefetch import prefetch
from tilec.loops.scalar_loops import tune_scalar_loops
from tilec.loops.scalar_replacement import replace_scalars
from tilec.loops.threads import parallelize
from tilec.loops.time_tiles import with_time_tiles
from tilec.loops.wavefronts import with_wavefronts
from tilec.lower.axes import in_given_order
from tilec.lower.blocked_sums import block_long_sums
from tilec.lower.nests import to_nests
from tilec.lower.registers import tile_registers
from tilec.schedule.fusion import fuse
from tilec.schedule.in_place import update_in_place
from tilec.schedule.interchange import interchange
from tilec.schedule.loop_schedules import schedule_loops
from tilec.schedule.placement import place
from tilec.transforms.legalise.statements import legalise
from tilec.transforms.overlap import overlap_exchanges
from tilec.transforms.simplify import simplify
from tilec.transforms.zero_fill import zero_fill
from tilec.vectorize.vector_loops import vectorize, without_lanes


def _fuse(function: loops.Function, context: Context) -> loops.Function:
    fused = fuse(function, context)
    ordered = interchange(replace(fused, body=hoist(clean_up(fused.body))), context)
    shifted = update_in_place(ordered, context)
    return replace(shifted, body=replace_scalars(shifted.body, context))


def _skew(function: loops.Function, context: Context) -> loops.Function:
    return with_wavefronts(with_time_tiles(function, context), context)


_LOOP_STAGES: dict[str, Callable[[loops.Function, Context], loops.Function]] = {
    "fuse": _fuse,
    "canonicalize": canonicalize,
    "schedule": schedule_loops,  # on fused loops, as lanes and register tiles span nests
    "distribute": with_partial_lanes,  # once it is known which loops have no lanes
    "runs": block_long_sums,  # once it is known which sums are vectorised
    "skew": _skew,
    "parallelize": parallelize,  # while each loop is still one loop
    "registers": tile_registers,
    "scalars": tune_scalar_loops,
    "prefetch": prefetch,
    "vectorize": vectorize,  # late, so that the others see only scalar code
    "memory": plan_memory,  # once it is known what is per thread, and what is per lane
}
STAGES = ("tile", "simplify", "nests", *_LOOP_STAGES, "c")


def run_stages(function: tile.Function, context: Context) -> Iterator[tuple[str, tile.Function | loops.Function]]:
    """Yields each stage but the last, with the function after it."""
    yield "tile", function
    function = legalise(zero_fill(simplify(function), context))
    verify(function)
    yield "simplify", function
    function = overlap_exchanges(function, context)
    nests = to_nests(function, place(function.body, context), context)
    lowered = replace(nests, body=hoist(clean_up(nests.body)))
    for name, run in {"nests": lambda function, _: function, **_LOOP_STAGES}.items():
        lowered = run(lowered, context)
        if context.verifies:
            verify_loops(lowered, name)
        yield name, lowered


def lower_fully(function: tile.Function, context: Context) -> loops.Function:
    """Runs the stages up to C. With `context.last_stage`, the result runs the IR of that stage as it stands."""
    last = context.last_stage or "memory"
    lowered = next(result for name, result in run_stages(function, context) if name == last)
    assert isinstance(lowered, loops.Function)
    if last == "memory":
        return lowered
    return plan_memory(replace(lowered, body=without_lanes(in_given_order(lowered.body))), context)


def generate(function: tile.Function, context: Context, *, fenced: bool = False, quotes_again: bool = False) -> Emitted:
    return emit(lower_fully(function, context), context, fenced=fenced, quotes_again=quotes_again)


def text_after(function: tile.Function, stage: str, context: Context) -> str:
    if stage == "c":
        return generate(function, context).text
    after = next(result for name, result in run_stages(function, context) if name == stage)
    return print_function(after) if isinstance(after, tile.Function) else print_loops(after)
