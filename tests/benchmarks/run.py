"""Prints each kernel's time beside its peers'. Running all of a group that has a chart also redraws it."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import across_ranks
import backward
import chart
import data_dependent
import everyday_rows
import language_model
import numba
import numpy_functions
import overheads
import products
import rowwise
import torch
import waits
import windows
from harness import ROUNDS, Row, check, hopeless, medians, relative_time

import transforms
from tilec_runtime.platform.cpu import default_threads, model_name
from tilec_runtime.targets import resolve_target

BUNDLED = [*rowwise.ROWS, *products.ROWS, *data_dependent.ROWS, *windows.ROWS, *language_model.ROWS]
ACROSS_RANKS = Row("matmul_reduce_scatter", None, 1.0)
ROWS = [*BUNDLED, ACROSS_RANKS, *everyday_rows.ROWS, *backward.ROWS, *products.SIZE_ROWS, *windows.LAYER_ROWS]
ROWS += [*transforms.ROWS, *numpy_functions.ROWS]
COSTS = [*rowwise.COSTS, *products.COSTS, *data_dependent.COSTS, *language_model.COSTS, *overheads.COSTS]
GROUPS = [*dict.fromkeys(group for row in ROWS for group in row.groups), "costs"]
DOCS = Path(__file__).parents[2] / "docs"
CHARTS = {group: DOCS / f"{group}.svg" for group in ("bundled", "everyday", "numpy", "loops")}
# These would keep OpenBLAS from choosing its best kernels for this CPU.
HANDICAPS = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}

AVX2_ROWS = ["subs", "softmax", "rms_norm", "layer_norm", "swiglu", "matmul", "attention", "attention causal"]
AVX2_MUST = 0.9
HELD_TO_AVX2 = {
    "TILEC_TARGET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


@dataclass
class Result:
    """Times in ms. Those of the peers in `screened` come from a few calls, not from the rounds."""

    tilec: float
    peers: dict[str, float]
    screened: list[str]

    @property
    def fastest(self):
        return min(self.peers, key=self.peers.get)

    @property
    def ratio(self):
        return self.peers[self.fastest] / self.tilec


def verdict(met, target):
    return "" if target is None else f"{'meets' if met else 'MISSES'} {target}"


def race(row, rounds):
    if row is ACROSS_RANKS:
        return report(row, across_ranks.times(), ["the local product", "the exchange"])
    contest = row.build()
    check(contest)
    screened = hopeless(contest.peers)
    close = {name: peer for name, peer in contest.peers.items() if name not in screened}
    times = medians({"tilec": contest.ours, **close, **contest.limits}, rounds)
    return report(row, times | screened, contest.limits, contest.flops, screened)


def report(row, times, limits, flops=0, screened=()):
    ours = times["tilec"]
    peers = {name: seconds * 1e3 for name, seconds in times.items() if name not in ("tilec", *limits)}
    result = Result(ours * 1e3, peers, list(screened))
    notes = [f"{name} {'~' * (name in screened)}{ms:.2f}" for name, ms in peers.items()]
    notes += [f"{times[name] / ours:.0%} of {name}" for name in limits]
    notes += [f"{flops / ours / 1e9:.0f} GFLOP/s"] * bool(flops)
    print_line(row.name, f"{result.tilec:.2f}", result.ratio, row.must, row.aim, ", ".join(notes))
    return result


def print_line(name, ms, ratio, must, aim, notes):
    print(f"{name:26}{ms:>8}{ratio:7.2f}x  {verdict(ratio >= (must or 0), must):12}{aim or '':<5}{notes}", flush=True)


def whole_group(group, results):
    """The results of a group's rows if all of them ran, since a part could flatter."""
    names = [row.name for row in ROWS if group in row.groups]
    return {name: results[name] for name in names} if results.keys() >= set(names) else {}


def summarise(results, machine):
    usual, fourier = (
        (everyday_rows.MEAN_MUST, everyday_rows.MEAN_AIM),
        (transforms.FOURIER_MEAN_MUST, transforms.FOURIER_MEAN_AIM),
    )
    njit = dict.fromkeys(["numpy-first", "numpy-more"], (numpy_functions.MEAN_MUST, numpy_functions.MEAN_AIM))
    njit |= dict.fromkeys(["loops-first", "loops"], (numpy_functions.LOOPS_MEAN_MUST, numpy_functions.LOOPS_MEAN_AIM))
    for group, targets in {"core": usual, "everyday": usual, "fourier": fourier, **njit}.items():
        if ratios := [result.ratio for result in whole_group(group, results).values()]:
            notes = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} rows lose"
            mean = statistics.geometric_mean(ratios)
            print_line(f"geometric mean, {group}", "", mean, *targets, notes)
    for group, path in CHARTS.items():
        if drawn := whole_group(group, results):
            chart.draw(
                {name.removeprefix("njit "): (result.ratio, result.fastest) for name, result in drawn.items()},
                machine,
                path,
            )


def cost(name, build, most, rounds):
    measured, baseline, relative_size = build()
    ratio = relative_time(measured, baseline, rounds) / relative_size
    print(f"{name:45}{ratio:6.2f}x  {verdict(ratio <= most, most)}", flush=True)


def first_call():
    times = overheads.first_calls()
    ratio = times["torch.compile"] / times["tilec"]
    listed = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in times.items())
    print(f"\nFirst call of a new formula: {listed}; {ratio:.2f}x, {verdict(ratio >= 1, 1.0)}", flush=True)


def held_to_avx2(rounds):
    print("\nWith every library held to AVX2", flush=True)
    # torch.compile would take its AVX-512 loops from the cache, and run them with half the lanes.
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | HELD_TO_AVX2 | {"TORCHINDUCTOR_CACHE_DIR": cache}
        subprocess.run([sys.executable, __file__, "--held-to-avx2", f"--rounds={rounds}"], env=environment, check=True)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The groups are {', '.join(GROUPS)}.")
    parser.add_argument("words", nargs="*", help="run only these groups, and the rows whose names contain the others")
    parser.add_argument("--rounds", type=int, default=ROUNDS, metavar="N", help="turns for each contender")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write each row's times there, in ms")
    parser.add_argument("--held-to-avx2", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def is_wanted(words, name, groups=()):
    return not words or any(word in (groups if word in GROUPS else name) for word in words)


def main():
    options = parse_options()
    if HANDICAPS & os.environ.keys() and not options.held_to_avx2:
        # OpenBLAS read them when it was loaded, so only a new process is rid of them.
        os.execve(sys.executable, sys.orig_argv, {name: os.environ[name] for name in os.environ.keys() - HANDICAPS})

    wanted = partial(is_wanted, options.words)
    numba.set_num_threads(min(default_threads(), numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(default_threads())
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit = 64
    machine = f"{model_name()}, {resolve_target(None).name}, {default_threads()} threads"
    print(f"{machine}, PyTorch {torch.__version__}\n")
    print(f"{'':26}{'ms':>8}{'ratio':>8}  {'must':12}{'aim':5}peers in ms (~ from a few calls), and limits")
    if options.held_to_avx2:
        for row in BUNDLED:
            if row.name in AVX2_ROWS:
                race(replace(row, must=AVX2_MUST, aim=None), options.rounds)
        return
    results = {}
    for row in ROWS:
        if wanted(row.name, row.groups):
            results[row.name] = race(row, options.rounds)
            if options.json:  # after each row, so that an interrupted run keeps what it had
                options.json.write_text(json.dumps(results, default=vars, indent=1) + "\n")
    summarise(results, machine)
    if numpy_functions.FIRST_CALLS:
        numpy_functions.report_first_calls()
    if costs := [entry for entry in COSTS if wanted(entry[0], ["costs"])]:
        print("\nCosts, relative to the ordinary case")
    for entry in costs:
        cost(*entry, options.rounds)
    if wanted("first call", ["costs"]):
        first_call()
    if wanted("waits", ["costs"]):
        waits.main()
    if wanted("avx2") and resolve_target(None).name == "avx512":
        held_to_avx2(options.rounds)


if __name__ == "__main__":
    main()
