"""Compares generated programs, compiled, with the interpreter.

    python tests/fuzz/differential.py COUNT [FIRST] [--grad] [--networks | --loops]

A program and its build depend on its number alone, so `differential.py 1 NUMBER` tries that one again.
"""

import argparse
import faulthandler
import gc
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz.generator import generate
from fuzz.gradients import check_gradient, generate_differentiable
from fuzz.networks import check_network, generate_network
from fuzz.plain_loops import check_loops, generate_loops
from fuzz.trial import Build, check
from tilec_runtime.build import sanitizers
from tilec_runtime.platform import cpu
from tilec_runtime.targets import available_targets

_ROUND = 100
# Where each kind of build lies in a round. A release build is just what a user gets. The others have low thresholds.
_BATCHES = {"quick": range(46), "release": range(46, 98), "sanitized": range(98, _ROUND)}
_PATIENCE_SECONDS = 120


def build_for(number):
    targets, kind = available_targets(), _kind_of(number)
    target = targets[0] if number % 3 else targets[number // 3 % len(targets)]
    schedule_seed = number if kind != "release" and number % 5 > 1 else None
    return Build(target.name, low_thresholds=kind != "release", optimise=kind == "release", schedule_seed=schedule_seed)


def _kind_of(number):
    return next(kind for kind, batch in _BATCHES.items() if number % _ROUND in batch)


def _program(number, options):
    if options.loops:
        return generate_loops(random.Random(number))
    if options.networks:
        return generate_network(random.Random(number), options.grad)
    return (generate_differentiable if options.grad else generate)(random.Random(number), packed=number % 7 == 0)


def _work(numbers, options):
    """Prints a line for each program, so that a crash can be traced to the one that is missing."""
    gc.set_threshold(500_000)
    checker = partial(check_network, grad=options.grad) if options.networks else [check, check_gradient][options.grad]
    checker = check_loops if options.loops else checker
    for number in numbers:
        faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
        try:
            verdicts = checker(_program(number, options), build_for(number))
        except Exception:
            print(f"program {number}: {traceback.format_exc(limit=-3)}", file=sys.stderr)
            verdicts = {"FAILED": 1}
        print(json.dumps(verdicts), flush=True)
    gc.freeze()  # Collecting everything at exit would take a fifth as long again.


def _supervise(numbers, options):
    """Runs programs of one kind in a process of their own, and goes on after any that ends it."""
    kind, counts = _kind_of(numbers[0]), Counter()
    environment = sanitizers.environment() if kind == "sanitized" else os.environ.copy()
    environment |= {"CC": options.quick_cc} if kind == "quick" and options.quick_cc else {}
    counts.update(f"{kind} builds for {build_for(number).target}" for number in numbers)
    while numbers:
        command = [sys.executable, __file__, str(len(numbers)), str(numbers[0]), "--worker"]
        command += ["--grad"] * options.grad + ["--networks"] * options.networks + ["--loops"] * options.loops
        lines = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        for line in lines:
            counts.update(json.loads(line))
        if len(lines) < len(numbers):
            number = numbers[len(lines)]
            print(f"program {number} ended its process:\n{_program(number, options).source}", file=sys.stderr)
            counts["FAILED"] += 1
        numbers = numbers[len(lines) + 1 :]
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--jobs", type=int, default=cpu.default_threads())
    parser.add_argument("--quick-cc", help="the compiler for unoptimised builds; clang makes them three times as fast")
    parser.add_argument("--grad", action="store_true", help="compare their gradients with finite differences too")
    parser.add_argument("--networks", action="store_true", help="generate chains of convolutions and other layers")
    parser.add_argument("--loops", action="store_true", help="generate plain loops, for njit")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    numbers = range(options.first, options.first + options.count)
    if options.worker:
        return _work(numbers, options)
    batches = [list(batch) for _, batch in itertools.groupby(numbers, _kind_of)]
    total, done = Counter(), 0
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
        os.environ |= {"TILEC_CACHE_DIR": cache, "OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
        for batch, counts in zip(batches, pool.map(lambda b: _supervise(b, options), batches), strict=True):
            total, done = total + counts, done + len(batch)
            print(f"{done} programs: {', '.join(f'{n} {what}' for what, n in sorted(total.items()))}", flush=True)
    return bool(total["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
