"""Prints each kernel's time beside its peers'. A whole run also redraws the README's chart."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import across_ranks
import chart
import data_dependent
import language_model
import overheads
import products
import rowwise
import torch
from harness import Row, check, medians, relative_time

from tilec_runtime.platform.cpu import default_threads, model_name
from tilec_runtime.targets import resolve_target

ROWS = [*rowwise.ROWS, *products.ROWS, *data_dependent.ROWS, *language_model.ROWS]
COSTS = [*rowwise.COSTS, *products.COSTS, *data_dependent.COSTS, *overheads.COSTS]
CHART = Path(__file__).parents[2] / "docs" / "ratios.svg"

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


def verdict(met, target):
    return "" if target is None else f"{'meets' if met else 'MISSES'} {target}"


def race(row):
    contest = row.build()
    check(contest)
    times = medians({"tilec": contest.ours, **contest.peers, **contest.limits})
    return report(row, times, contest.limits, contest.flops)


def report(row, times, limits, flops=0):
    ours, peers = times["tilec"], [name for name in times if name not in ("tilec", *limits)]
    fastest = min(peers, key=times.get)
    ratio = times[fastest] / ours
    notes = [f"{name} {times[name] * 1e3:.2f}" for name in peers]
    notes += [f"{times[name] / ours:.0%} of {name}" for name in limits]
    notes += [f"{flops / ours / 1e9:.0f} GFLOP/s"] * bool(flops)
    outcome = verdict(ratio >= (row.must or 0), row.must)
    print(f"{row.name:26}{ours * 1e3:8.2f}{ratio:7.2f}x  {outcome:12}{row.aim or '':<5}{', '.join(notes)}", flush=True)
    return ratio, fastest


def cost(name, build, most):
    measured, baseline, relative_size = build()
    ratio = relative_time(measured, baseline) / relative_size
    print(f"{name:45}{ratio:6.2f}x  {verdict(ratio <= most, most)}", flush=True)


def first_call():
    times = overheads.first_calls()
    ratio = times["torch.compile"] / times["tilec"]
    listed = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in times.items())
    print(f"\nFirst call of a new formula: {listed}; {ratio:.2f}x, {verdict(ratio >= 1, 1.0)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose names contain one of these")
    parser.add_argument("--held-to-avx2", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()

    def wanted(name):
        return not options.words or any(word in name for word in options.words)

    torch.set_num_threads(default_threads())
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit = 64
    machine = f"{model_name()}, {resolve_target(None).name}, {default_threads()} threads"
    print(f"{machine}, PyTorch {torch.__version__}\n")
    print(f"{'':26}{'ms':>8}{'ratio':>8}  {'must':12}{'aim':5}peers in ms, and limits")
    if options.held_to_avx2:
        for row in ROWS:
            if row.name in AVX2_ROWS:
                race(Row(row.name, row.build, AVX2_MUST))
        return
    ratios = {row.name: race(row) for row in ROWS if wanted(row.name)}
    if wanted(name := "matmul_reduce_scatter"):
        ratios[name] = report(Row(name, None, 1.0), across_ranks.times(), ["the local product"])
    print("\nCosts, relative to the ordinary case")
    for name, build, most in COSTS:
        if wanted(name):
            cost(name, build, most)
    if wanted("first call"):
        first_call()
    if wanted("avx2") and resolve_target(None).name == "avx512":
        print("\nWith every library held to AVX2", flush=True)
        # torch.compile would take its AVX-512 loops from the cache, and run them with half the lanes.
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | HELD_TO_AVX2 | {"TORCHINDUCTOR_CACHE_DIR": cache}
            subprocess.run([sys.executable, __file__, "--held-to-avx2"], env=environment, check=True)
    if not options.words:
        chart.draw({name: result for name, result in ratios.items() if "tilec" not in result[1]}, machine, CHART)


if __name__ == "__main__":
    main()
