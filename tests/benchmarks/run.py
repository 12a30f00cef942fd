"""Prints each kernel's time beside its peers'. Give words to run only the rows whose names contain one."""

import argparse

import across_ranks
import data_dependent
import language_model
import overheads
import products
import rowwise
import torch
from harness import Row, check, medians

from tilec_runtime.cpu import default_threads, model_name
from tilec_runtime.targets import resolve_target

ROWS = [*rowwise.ROWS, *products.ROWS, *data_dependent.ROWS, *language_model.ROWS]
COSTS = [*rowwise.COSTS, *products.COSTS, *data_dependent.COSTS, *overheads.COSTS]


def verdict(met, target):
    return "" if target is None else f"{'meets' if met else 'MISSES'} {target}"


def race(row):
    contest = row.build()
    check(contest)
    return report(
        row, medians({"tilec": contest.ours, **contest.peers, **contest.limits}), contest.limits, contest.flops
    )


def report(row, times, limits, flops=0):
    ours, peers = times["tilec"], [name for name in times if name not in ("tilec", *limits)]
    ratio = min(times[name] for name in peers) / ours
    notes = [f"{name} {times[name] * 1e3:.2f}" for name in peers]
    notes += [f"{times[name] / ours:.0%} of {name}" for name in limits]
    notes += [f"{flops / ours / 1e9:.0f} GFLOP/s"] * bool(flops)
    outcome = verdict(ratio >= (row.must or 0), row.must)
    print(f"{row.name:30}{ours * 1e3:8.2f}{ratio:7.2f}x  {outcome:12}{', '.join(notes)}")
    return ratio


def cost(name, build, most):
    measured, baseline, relative_size = build()
    times = medians({"measured": measured, "baseline": baseline})
    ratio = times["measured"] / times["baseline"] / relative_size
    print(f"{name:45}{ratio:6.2f}x  {verdict(ratio <= most, most)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words

    def wanted(name):
        return not words or any(word in name for word in words)

    torch.set_num_threads(default_threads())
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit = 64
    print(f"{model_name()}, {resolve_target(None).name}, {default_threads()} threads, PyTorch {torch.__version__}\n")
    print(f"{'':30}{'ms':>8}{'ratio':>8}  {'target':12}peers in ms, and limits")
    for row in ROWS:
        if wanted(row.name):
            race(row)
    if wanted("matmul_reduce_scatter"):
        report(Row("matmul_reduce_scatter", None, 1.0), across_ranks.times(), ["the local product"])
    print("\nCosts, relative to the ordinary case")
    for name, build, most in COSTS:
        if wanted(name):
            cost(name, build, most)
    if wanted("first call"):
        times = overheads.first_calls()
        ratio = times["torch.compile"] / times["tilec"]
        listed = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in times.items())
        print(f"\nFirst call of a new formula: {listed}; {ratio:.2f}x, {verdict(ratio >= 1, 1.0)}")


if __name__ == "__main__":
    main()
