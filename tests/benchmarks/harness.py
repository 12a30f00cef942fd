"""Times tilec beside its peers: one process, the same inputs and threads, results checked, rounds interleaved."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import torch

ROUNDS = 15
SECONDS_PER_TURN = 0.04
# Longer than OpenMP's and OpenBLAS's idle workers spin, so that no library is timed beside another's.
SETTLE_SECONDS = 0.08


@dataclass
class Race:
    """`limits` are things to time that bound the speed but compute something else, such as a copy."""

    ours: Callable
    peers: dict[str, Callable]
    limits: dict[str, Callable] = field(default_factory=dict)
    flops: float = 0
    tolerance: float = 1e-4


@dataclass
class Row:
    name: str
    build: Callable[[], Race]
    must: float | None = None
    aim: float | None = None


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


def _as_float64(result):
    first = result[0] if isinstance(result, tuple) else result
    return first.double().numpy() if isinstance(first, torch.Tensor) else np.array(first, np.float64)


def check(race):
    ours = _as_float64(race.ours())
    for name, peer in race.peers.items():
        theirs = _as_float64(peer())
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()
        assert error <= race.tolerance, f"tilec and {name} differ by {error:.2g} of the largest value"


def medians(contenders):
    return {name: statistics.median(times) for name, times in _rounds(contenders).items()}


def relative_time(measured, baseline):
    """Compared within each round, as the machine's speed changes from one second to the next."""
    times = _rounds({"measured": measured, "baseline": baseline})
    return statistics.median(ours / theirs for ours, theirs in zip(*times.values(), strict=True))


def _rounds(contenders):
    samples = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, function in contenders.items():
            time.sleep(SETTLE_SECONDS)
            samples[name].append(_turn(function))
    return samples


def _turn(function):
    """The median of a turn's calls, after as long again of warming up."""
    times, start = [], time.perf_counter()
    function()
    while time.perf_counter() < start + SECONDS_PER_TURN:
        function()
    deadline = time.perf_counter() + SECONDS_PER_TURN
    while not times or time.perf_counter() < deadline:
        before = time.perf_counter()
        function()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def compiled(function):
    return torch.compile(function, dynamic=False)
