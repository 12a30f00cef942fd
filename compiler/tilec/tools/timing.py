"""Times repeated calls, and counts the bytes that one moves."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilec.tools.calls import Arguments, Outcome, tensors_of
from tilec_runtime.ranks import group_of


@dataclass(frozen=True)
class Timing:
    median: float
    """In seconds, as is `fastest`."""
    fastest: float
    calls: int


def measure(function: Callable[[], object], *, seconds: float, max_calls: int = 100_000) -> Timing:
    """Calls `function` at least once, until the time or the calls run out. The caller has warmed it up."""
    samples: list[float] = []
    world = group_of()
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        function()
        end = time.perf_counter()
        samples.append(end - start)
        # Ranks must make the same number of calls.
        if any(world.gather_objects(end >= deadline)) or len(samples) == max_calls:
            return Timing(statistics.median(samples), min(samples), len(samples))


def bytes_moved(arguments: Arguments, outcome: Outcome) -> int:
    """Counts each tensor argument and result once: the traffic of a kernel that touches everything, and only once."""
    tensors = [*tensors_of(arguments).values(), *outcome.results]
    return sum(tensor.nbytes for tensor in tensors if isinstance(tensor, np.ndarray))
