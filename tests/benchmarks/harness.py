"""Times tilec beside its peers: one process, the same inputs and threads, results checked, rounds interleaved."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import torch

ROUNDS = 7
SECONDS_PER_TURN = 0.03
# Longer than OpenMP's and OpenBLAS's idle workers spin, so that no library is timed beside another's.
SETTLE_SECONDS = 0.08
# A peer that takes this many times as long as the fastest one gets no rounds.
HOPELESS = 2


@dataclass
class Race:
    """`limits` are things to time that bound the speed but compute something else, such as a copy.

    Floats must agree within `tolerance` of the largest value, and integers exactly. The share `outliers` of the
    elements may differ by more, up to `largest_error`. The inputs in `written` count as results.
    """

    ours: Callable
    peers: dict[str, Callable]
    limits: dict[str, Callable] = field(default_factory=dict)
    flops: float = 0
    tolerance: float = 1e-4
    outliers: float = 0
    largest_error: float = math.inf
    written: list[np.ndarray] = field(default_factory=list)


@dataclass
class Row:
    name: str
    build: Callable[[], Race]
    must: float | None = None
    aim: float | None = None
    groups: tuple[str, ...] = ("bundled",)


def normal(*shape, dtype=np.float32, seed=0):
    """In memory from PyTorch, so that every library sees the same alignment."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(dtype)
    return aligned(values)


def aligned(values):
    array = torch.empty(values.nbytes, dtype=torch.uint8).numpy().view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def as_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _copied(result):
    if isinstance(result, torch.Tensor):
        result = (result.float() if result.dtype == torch.bfloat16 else result).numpy()
    return np.array(result)


def _results(function, written):
    """Leaves `written` as it was, so that no contender finds its work already done."""
    before = [array.copy() for array in written]
    returned = function()
    results = [_copied(result) for result in (*(returned if isinstance(returned, tuple) else [returned]), *written)]
    for array, values in zip(written, before, strict=True):
        array[...] = values
    return results


def check(race):
    results = _results(race.ours, race.written)
    for name, peer in race.peers.items():
        for place, (ours, theirs) in enumerate(zip(results, _results(peer, race.written), strict=True)):
            what = f"result {place} of tilec and {name}"
            assert ours.shape == theirs.shape, f"{what}: shapes {ours.shape} and {theirs.shape}"
            wide = np.complex128 if ours.dtype.kind == "c" else np.float64
            errors = np.abs(ours.astype(wide) - theirs.astype(wide))
            bound = 0 if ours.dtype.kind in "iub" else race.tolerance * float(np.abs(theirs).max())
            share, largest = np.mean(errors > bound), errors.max()
            # A NaN fails the second comparison.
            agree = share <= race.outliers and largest <= race.largest_error
            assert agree, f"{what}: {share:.2g} of the elements differ by more than {bound:.2g}, up to {largest:.2g}"


def hopeless(peers):
    """The peers that a few calls show to be far behind the fastest, with their best times."""
    if len(peers) == 1:
        return {}
    times = {}
    for name, function in peers.items():
        time.sleep(SETTLE_SECONDS)
        times[name] = min(_calls(function, at_least=2))
    return {name: seconds for name, seconds in times.items() if seconds > HOPELESS * min(times.values())}


def medians(contenders, rounds=ROUNDS):
    return {name: statistics.median(times) for name, times in _rounds(contenders, rounds).items()}


def relative_time(measured, baseline, rounds=ROUNDS):
    """Compared within each round, as the machine's speed changes from one second to the next."""
    times = _rounds({"measured": measured, "baseline": baseline}, rounds)
    return statistics.median(ours / theirs for ours, theirs in zip(*times.values(), strict=True))


def _rounds(contenders, rounds):
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(SETTLE_SECONDS)
            samples[name].append(_turn(function))
    return samples


def _turn(function):
    """The median of a turn's calls, after as long again of warming up."""
    _calls(function)
    return statistics.median(_calls(function))


def _calls(function, at_least=1):
    times, deadline = [], time.perf_counter() + SECONDS_PER_TURN
    while len(times) < at_least or time.perf_counter() < deadline:
        before = time.perf_counter()
        function()
        times.append(time.perf_counter() - before)
    return times


def compiled(function):
    return torch.compile(function, dynamic=False)
