"""Runs one program on the interpreter and compiled, and says where they differ."""

import re
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from random import Random
from unittest import mock

import ml_dtypes
import numpy as np

import tilec
from fuzz.hazards import is_misfit, is_owned_up_to
from fuzz.inputs import draw_call
from snippets import is_float
from tilec.context import Context
from tilec.formats.arrays import in_parts
from tilec.interpreter.machine import _Machine
from tilec.ir.attributes import MatmulAttrs, ReduceAttrs
from tilec.jit.cache import disk
from tilec.jit.cache.variants import describe
from tilec.pipeline import STAGES
from tilec.transforms.specialise import specialise
from tilec_runtime.build import cache, toolchain

THREADS = (5, 2, 1)
CALLS = 3
_QUICK_FLAGS = ("-O0", "-Dalways_inline=unused")
_MATHS_ULPS = 4.5  # half of one is the interpreter's own rounding

# How `explain` tells of each.
_MECHANISMS = {
    "axes reordered": "from the outside in",
    "axes joined": "as one long row",
    "shared loops": "shares its",
    "halos": "and a halo",
    "outer lanes": "of lanes for the loops inside it",
    "narrow lanes": "lanes of 8 or 16 bits",
    "rows outside time": "as it is independent",
    "masks": "where lanes disagree",
    "shuffles": "shuffles",
    "borders split": "split from its interior",
    "operands repacked": "is copied, to lie along",
    "vector scans": "a scan",
    "unroll-and-jam": "at a time",
    "routines": "the runtime's routine",
    "epilogues": "is the epilogue",
    "Winograd's algorithm": "Winograd",
    "groups side by side": "side by side",
    "bands": "in each band",
    "split depths": "cut along its depth",
    "packed matrices": "read as it was packed",
    "packing once": "packed once",
    "updates in place": "it updates in place",
    "held elements": "held in a variable",
    "layouts compiled in": "with its axes in the order",
    "even divisions": "is a multiple of",
    "skipped branches": "skipped when no lane",
    "selects": "with no jump",
    "induction variables": "is worked out from",
    "bounds tested once": "positions are in bounds",
    "distances tested": "each other's results",
    "pivots": "what it keeps reading",
    "extremes": "keeps an extreme",
    "compaction": "are packed together",
    "distribution": "the rest of its body follows",
    "speculation": "lanes look ahead",
    "wavefronts": "as a wavefront",
    "wavefronts of tiles": "anti-diagonal",
    "time tiles": "several steps of",
}
# With these, small inputs are threaded, chunked, blocked and summed in blocks as large ones are.
_LOW_THRESHOLDS = {
    "loops.threads._WORTH_THREADS": 0,
    "loops.threads._ELEMENTS_PER_TASK": 20,
    "loops.chunks._WORK_PER_CHUNK": 8,
    "loops.chunks._WORK_PER_PARTIAL_ELEMENT": 0,
    "lower.nests.TERMS_PER_LANE": 2,
    "lower.blocked_sums.TERMS_PER_LANE": 2,
    "schedule.products.blocks._TALLEST_BLOCK": 12,
    "schedule.products.blocks._TALLEST_FOR_PACKED": 12,
    "schedule.products.blocks._SHORTEST_BLOCK": 3,
    "schedule.products.blocks._SPLIT_K_DEPTH": 7,
    "analysis.work._FILTER_TRANSFORM": 0,
    "analysis.work._TILES_TO_HIDE_MEMORY": 1,
    "schedule.caches.tile_bytes": lambda: 32 << 10,
    "jit.cache.variants._WORTH_A_BUILD": 0,
    "limits.VARIANTS": 1,
    "gradients.tapes._WHOLE_TAPE_ELEMENTS": 0,
    "gradients.tapes._SHORT_LOOP": 0,
    "gradients.residuals._SHALLOWEST": 0,
    "loops.distribution.STRIP": 40,
    "loops.wavefronts._TILE_ROWS": 5,
    "loops.wavefronts._TILE_COLUMNS": 7,
    "loops.wavefronts._WORTH_TILES": 0,
    "loops.time_tiles._FEWEST_ROWS": 0,
    "loops.time_tiles._FEWEST_TILES": 2,
    "schedule.caches.front_bytes": lambda: 200,
}
# Fresh memory is zero, which would hide a read of scratch that nothing wrote. These bytes are NaN, or -1.
_POISONED_SCRATCH = """
static inline char *poisoned_scratch(tc_context *tc, int64_t shared_bytes, int64_t bytes_per_thread) {
    char *scratch = tc_scratch(tc, shared_bytes, bytes_per_thread);
#ifndef TC_SANITIZE
    if (scratch) __builtin_memset(scratch, 0xff, tc->scratch->bytes);
#endif
    return scratch;
}
#define tc_scratch poisoned_scratch
"""
# On a short job one thread would do every task, in order, before the others woke. So five start from the far end.
_EAGER_THREADS = """
static inline bool take_mirrored(tc_team *team, int worker, int64_t *task, int64_t *end) {
    if (!tc_take(team, worker, task, end)) return false;
    int64_t tasks = team->ranges[team->size - 1].end, first = *task;
    if (team->tc->threads > 2) *task = tasks - *end, *end = tasks - first;
    return true;
}
#define tc_take take_mirrored
#define tc_spread(tc, tasks, work, ...) tc_parallel(tc, tasks, TC_WORK_FOR_THREADS, __VA_ARGS__)
"""

# Iterations that share memory go wrong only if they really overlap. So workers start together, and yield to each other.
_INTERLEAVING = """
#include <sched.h>
#define START_TOGETHER static unsigned arrived; int yields = 0; __atomic_add_fetch(&arrived, 1, __ATOMIC_RELAXED); \\
    for (int k = 0; k < 2000 && __atomic_load_n(&arrived, __ATOMIC_RELAXED) % team->size; k++) sched_yield();
#define YIELD_CORE if (tc->threads > 2 && yields++ < 12) sched_yield();
"""


@dataclass(frozen=True)
class Build:
    target: str
    low_thresholds: bool = True
    optimise: bool = True
    schedule_seed: int | None = None
    """Seeds a random legal schedule."""
    last_stage: str | None = None


def _interleaved(worker):
    yielding = re.sub(r"(?m)(?<!TC_NARROW_LANES\n)^(?= {12,}(for|if) \()", "YIELD_CORE", worker[0])
    return yielding.replace("{\n", "{ START_TOGETHER\n", 1)


@contextmanager
def building(build, has_parallel_loops):
    """Yields a list that is filled with what `explain` would say of the builds."""
    load, header = toolchain.load, '#include "tilec/kernel.h"\n'

    def altered(source, *arguments, **keywords):
        if keywords.get("shared_symbols"):
            return load(source, *arguments, **keywords)
        source = source.replace(header, header + _POISONED_SCRATCH, 1)
        if build.low_thresholds:
            source = source.replace(header, header + _EAGER_THREADS + _INTERLEAVING * has_parallel_loops, 1)
        if build.low_thresholds and has_parallel_loops:
            source = re.sub(r"(?ms)^static int \w+_worker\d+\(.*?^}", _interleaved, source)
        return load(source, *arguments, **keywords, extra_flags=() if build.optimise else _QUICK_FLAGS)

    def context(*arguments):
        rng = None if build.schedule_seed is None else Random(build.schedule_seed)
        contexts.append(Context(*arguments, last_stage=build.last_stage, rng=rng))
        return contexts[-1]

    def specialised(function, variant):
        told.extend(describe(variant))
        return specialise(function, variant)

    contexts, told = [], []
    with ExitStack() as stack:
        stack.enter_context(mock.patch("tilec.transforms.specialise.specialise", specialised))
        stack.enter_context(mock.patch("tilec.context.Context", context))
        stack.enter_context(mock.patch.multiple(disk, load=mock.Mock(return_value=None), store=mock.Mock()))
        stack.enter_context(mock.patch.object(Context, "verifies", True))
        stack.enter_context(mock.patch.object(toolchain, "load", altered))
        stack.enter_context(mock.patch.object(cache, "_tidy"))  # it would look at every entry after every build
        for name, value in _LOW_THRESHOLDS.items() if build.low_thresholds else ():
            module, constant = name.rsplit(".", 1)
            stack.enter_context(mock.patch.object(import_module(f"tilec.{module}"), constant, value))
        yield told
    told.extend(f"{note.topic} {note.text}" for context in contexts for note in context.notes)


@contextmanager
def watching_sums():
    """Yields a list of the sums that the interpreter met which were so large that their order may matter."""
    evaluate, scatter, inexact = _Machine._evaluate, _Machine._scatter, []

    def magnitudes(array):
        return np.abs(np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0))

    def record(value, bound):
        if bound > 2 / np.finfo(value.dtype.compute.numpy).eps:
            inexact.append(value)

    def watched_scatter(machine, statement):
        if statement.combine == "add" and statement.value.dtype.kind == "float":
            before, terms = machine._arrays[statement.buffer], machine._values[statement.value]
            added = magnitudes(terms).max(initial=0) * machine._indices(statement.extents)[statement.axis]
            record(statement.value, magnitudes(before).max(initial=0) + added)
        scatter(machine, statement)

    def watched(machine, value):
        evaluate(machine, value)
        if value.dtype.kind != "float":
            return
        arrays, name = [machine._values[operand] for operand in value.operands], value.op.name
        if name in ("add", "sub"):  # may be one step of an accumulation
            bound = 8 * max(magnitudes(array).max(initial=0) for array in arrays)
        elif name == "matmul":
            depth = tuple(range(-value.attrs(MatmulAttrs).groups[2], 0))
            bound = magnitudes(arrays[0]).sum(depth).max(initial=0) * magnitudes(arrays[1]).max(initial=0)
        elif name == "packed_product":
            bound = magnitudes(arrays[0]).sum(-1).max(initial=0) * 6
        elif isinstance(value.attributes, ReduceAttrs) and value.attributes.combine == "add":
            bound = magnitudes(arrays[0]).sum(value.attributes.axes).max(initial=0)
        else:
            return
        record(value, bound)

    with mock.patch.multiple(_Machine, _evaluate=watched, _scatter=watched_scatter):
        yield inexact


def _outcome(kernel, program, number):
    """The results followed by the arguments, or the error."""
    call = draw_call(program, number)
    try:
        results = [np.array(result) for result in kernel(*call.arguments, **call.keywords)]
    except (tilec.KernelError, tilec.ArgumentError) as error:
        results = error
    assert all(guarded.is_intact() for guarded in call.guarded), "memory around an argument was written"
    return results if isinstance(results, Exception) else results + [guarded.array for guarded in call.guarded]


def _assert_equal(actual, expected, approximate, what):
    """Zeros may differ in sign, as the maximum of 0.0 and -0.0 depends on their order."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{what} differs in shape or dtype"
    actual, expected = in_parts(actual), in_parts(expected)
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    info = ml_dtypes.finfo(expected.dtype)
    relative = float(info.eps) * (_MATHS_ULPS if expected.itemsize > 2 else 1) * approximate
    wide = (array.astype(np.float64) for array in (actual, expected))
    np.testing.assert_allclose(*wide, relative, float(info.smallest_normal) * approximate, err_msg=what)


def bits(array):
    """Of a NaN, only that it is one."""
    array = in_parts(array)
    return (
        np.where(array != array, np.array(np.nan, array.dtype), array) if is_float(array.dtype) else array
    ).tobytes()


def _approximate_outputs(program, number, count):
    """`out=` puts a result among the arguments too."""
    call = draw_call(program, number)
    holders = [array for at, array in enumerate(call.keywords.get("out", ())) if at in program.approximate]
    arguments = enumerate(call.guarded, count - len(call.guarded))
    return program.approximate | {at for at, guarded in arguments if any(guarded.array is h for h in holders)}


def _may_be_unused(error, program):
    """Whether it is about an element of a gather. The error's own quotation of a long line is cut short."""
    found = re.match(r"<string>:(\d+):.*out of range", str(error))
    return found and "% min(max(" in program.plain_source.splitlines()[int(found[1]) - 1]


def _compare(kernel, oracle, program, number, build):
    with watching_sums() as inexact:
        expected = _outcome(oracle, program, number)
    outcomes = [_outcome(kernel.options(target=build.target, threads=count), program, number) for count in THREADS]
    actual = outcomes[-1]
    for other in outcomes[:-1]:
        assert type(other) is type(actual), f"the threads decide whether it fails: {other}, {actual}"
        if isinstance(actual, list):
            assert list(map(bits, other)) == list(map(bits, actual)), "the bits depend on the threads"
    if inexact:
        return "calls too large to be exact"
    if isinstance(expected, Exception):
        assert type(actual) is type(expected) or _may_be_unused(expected, program), f"not raised: {expected}"
        return "calls refused"
    assert isinstance(actual, list), f"only the compiled kernel raised: {actual}"
    approximate = _approximate_outputs(program, number, len(actual)) if program.approximate else ()
    for at, (mine, theirs) in enumerate(zip(actual, expected, strict=True)):
        _assert_equal(mine, theirs, at in approximate, f"output {at}")
    return "calls equal"


def _loses_no_update(kernel, program):
    """False if the front end owns up to an update that it cannot make."""
    try:
        kernel.written_parameters(*draw_call(program, 0).arguments)
    except tilec.CompileError as error:
        if not is_owned_up_to(error):
            raise
        return False
    return True


def first_wrong_stage(program, build):
    """Runs the IR after each stage in turn. `nests` also stands for all that comes before it."""
    for stage in STAGES[STAGES.index("nests") : -1]:
        try:
            _check(program, replace(build, last_stage=stage))
        except Exception:
            return stage
    return None


def check(program, build):
    """Raises if anything is wrong. Otherwise counts the calls by how they agreed, and the mechanisms that were used."""
    try:
        return _check(program, build)
    except tilec.CompileError as error:
        if not (is_misfit(error) or is_owned_up_to(error)):
            raise
        return Counter(["programs refused"])
    except AssertionError as error:
        error.add_note(f"The first stage that is wrong: {first_wrong_stage(program, build)}")
        raise


def _check(program, build):
    verdicts = Counter()
    with building(build, "parallel=True" in program.source) as notes, np.errstate(all="ignore"):
        kernel, plain = (tilec.loads(source).k for source in (program.source, program.plain_source))
        if not _loses_no_update(kernel, program):
            kernel, verdicts["programs told of a lost update"] = plain, 1
        for number in range(CALLS):
            try:
                verdicts[_compare(kernel, plain.options(interpret=True), program, number, build)] += 1
            except Exception as error:
                call = draw_call(program, number)
                others = call.arguments[len(program.parameters) :]
                error.add_note(f"{build}, call {number}: {call.sizes}, {others}\n{program.source}")
                raise
    return verdicts + mechanisms_in(notes)


def mechanisms_in(notes):
    return Counter(f"with {name}" for name, sign in _MECHANISMS.items() if any(sign in note for note in notes))
