"""For each kernel that the benchmarks call: how long it takes to build, and what a search gains over its default."""

import argparse
import secrets
import statistics
import time
from unittest import mock

import numpy_functions
import run
import torch

import tilec
from tilec.ir.schedule import Schedule
from tilec.jit import tuning
from tilec.jit.cache import disk
from tilec.jit.compiled import compile_variant
from tilec.jit.dispatch import Dispatcher
from tilec.tools.call_adapter import adapt_call
from tilec.tools.tune.kernels import tune_kernel

LONGEST_BUILD, LARGEST_MEAN_GAIN = 3.0, 1.15


CALLS, _MISS = [], Dispatcher._miss


def _noting_miss(dispatcher, key, values, out):
    named = zip(dispatcher._signature.parameters, values, strict=True)
    CALLS.append((dispatcher._kernel, {name: x for name, x in named if type(x).__name__ != "Default"}))
    return _MISS(dispatcher, key, values, out)


def calls_of(row):
    """The kernels that a row calls, each with its arguments by name."""
    if (name := row.name.removeprefix("njit ")) != row.name:  # Its peers would take long to build.
        function, make_arguments = numpy_functions.PROGRAMS[name]
        return [adapt_call(tilec.njit(function), tuple(make_arguments(numpy_functions.Inputs())), {})]
    CALLS.clear()
    row.build().ours()
    return [adapt_call(kernel, (), named) for kernel, named in list(CALLS)]


def build_seconds(kernel, arguments):
    """Staging, the passes and the C compiler, with nothing cached but the runtime's routines."""
    kernel.specialiser.clear()
    with mock.patch.object(disk, "load", return_value=None):
        start, lowered, target = time.perf_counter(), kernel.lower(**arguments), kernel.settings.runnable_target
        compiled = compile_variant(lowered.function, lowered.variant, target, Schedule(), overlaps_collectives=False)
    *routines, own = compiled.code.libraries(target)
    passes = time.perf_counter() - start
    for library in routines:
        library.build()
    start = time.perf_counter()
    own._replace(source=f"{own.source}/* {secrets.token_hex(8)} */").build()
    return passes, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only these groups, and the rows whose names contain the others")
    parser.add_argument("--seconds", type=float, default=10, help="for each search; 0 times only the builds")
    options, builds, gains = parser.parse_args(), {}, {}
    torch.set_grad_enabled(False)
    Dispatcher._miss = _noting_miss
    for row in run.ROWS:
        if row is run.ACROSS_RANKS or not run.is_wanted(options.words, row.name, row.groups):
            continue
        for number, (tested, arguments) in enumerate(calls_of(row)):
            name, (passes, c) = row.name + f" ({number + 1})" * bool(number), build_seconds(tested.kernel, arguments)
            builds[name], line = passes + c, f"{name:36}{passes:5.2f} s +{c:5.2f} s in C"
            if options.seconds:
                tuned = tune_kernel(tested.kernel, arguments, options.seconds)
                gains[name] = tuned.record.speedup
                line += f"{gains[name]:6.2f}x of {tuned.search.proposed:2}  {tuning.describe(tuned.record.schedule)}"
                line += "".join(f"; REJECTED {tuning.describe(schedule)}" for schedule in tuned.rejected)
            print(line, flush=True)
    slowest = max(builds, key=builds.get)
    verdict = run.verdict(builds[slowest] <= LONGEST_BUILD, LONGEST_BUILD)
    print(
        f"\nBuilds: median {statistics.median(builds.values()):.2f} s; {builds[slowest]:.2f} s for {slowest}, {verdict}"
    )
    if gains:
        mean = statistics.geometric_mean(gains.values())
        verdict, many = run.verdict(mean <= LARGEST_MEAN_GAIN, LARGEST_MEAN_GAIN), sum(g >= 1.2 for g in gains.values())
        print(f"Searches: geometric mean {mean:.2f}x, {verdict}; {many} of {len(gains)} gain a fifth")


if __name__ == "__main__":
    main()
