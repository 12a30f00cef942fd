"""Tunes a kernel or a NumPy function. Every call is on copies of the arguments."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import ml_dtypes
import numpy as np

from tilec.formats.arrays import Array, is_inexact
from tilec.ir.schedule import Schedule
from tilec.jit.kernel import Kernel
from tilec.jit.tuning import Record
from tilec.tools import calls
from tilec.tools.check.compare import DEFAULT, Tolerance, compare
from tilec.tools.tune.search import WORTHWHILE, Search, confirmed_speedups, speedups

_ULPS = 64


@dataclass
class Tuned:
    search: Search
    record: Record
    rejected: list[Schedule] = field(default_factory=list)
    """Those whose results differ from the default's by more than the tolerance."""
    caveat: str | None = None
    """Why a wrong candidate could pass, if it could."""


def tune_kernel(
    kernel: Kernel,
    arguments: calls.Arguments,
    seconds: float,
    tolerance: Tolerance = DEFAULT,
    progress: Callable[[float], None] = lambda _: None,
) -> Tuned:
    """Times each candidate against the best so far, once their results are seen to agree."""
    start, default, lowered = time.monotonic(), kernel.with_schedule(Schedule()), kernel.lower(**arguments)
    expected, timer = calls.call(default, arguments), _Timer(kernel, arguments)
    search, rejected = Search(lowered.function, lowered.variant, kernel.settings.runnable_target), []
    fastest, tolerance = default, _for_other_orders(expected) if tolerance is DEFAULT else tolerance
    while schedule := search.propose():
        candidate = kernel.with_schedule(schedule)
        if not compare(calls.call(candidate, arguments), expected, arguments, tolerance).agrees:
            rejected.append(schedule)
        elif confirmed_speedups(partial(timer, candidate), partial(timer, fastest))[0] > WORTHWHILE:
            search.accept(schedule)
            fastest = candidate
        progress(elapsed := time.monotonic() - start)
        if elapsed >= seconds:
            break
    gain = 1.0 if fastest is default else float(speedups(partial(timer, fastest), partial(timer, default))[0])
    record = Record(search.best, gain) if gain > 1 else Record(Schedule(), 1.0)
    return Tuned(search, record, rejected, compare(expected, expected, arguments).caveat)


def _for_other_orders(expected: calls.Outcome) -> Tolerance:
    """A sum that cancels moves, in another order, by a share of its terms. The largest result stands for those."""
    floats = [x for x in map(np.asarray, expected.by_name().values()) if is_inexact(x.dtype)]
    sizes = [(abs(x).astype(np.float64), float(ml_dtypes.finfo(x.real.dtype).eps)) for x in floats]
    shares = [min(_ULPS * eps, 1e-2) * float(size.max(where=np.isfinite(size), initial=0)) for size, eps in sizes]
    return Tolerance(None, min(shares)) if any(shares) else DEFAULT


class _Timer:
    def __init__(self, kernel: Kernel, arguments: calls.Arguments) -> None:
        self._own, writes = calls.fresh_copy(arguments), kernel.written_parameters(**arguments)
        originals, copies = calls.tensors_of(arguments), calls.tensors_of(self._own)
        self._written = [(copies[path], originals[path]) for path in writes & copies.keys()]

    def __call__(self, kernel: Kernel) -> Array:
        for copy, original in self._written:
            copy[...] = original
        start = time.perf_counter()
        kernel(**self._own)
        return np.array([time.perf_counter() - start])
