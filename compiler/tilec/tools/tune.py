"""Searches for the tile shapes that make a kernel fastest. Every call is on copies of the arguments."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from tilec.ir import tile
from tilec.ir.tile import Tiles
from tilec.jit.kernel import Kernel
from tilec.jit.tuning import Record
from tilec.tools import calls
from tilec.tools.check.compare import DEFAULT, Tolerance, compare

_VECTOR_TILES = ((4, 1024), (1, 4096), (16, 256), (64, 64), (32, 32))
_CUBE_START = (512, 512, 256)
_CUBE_SIZES = ((96, 252, 1026), (128, 256), (64, 128, 512))
_WORTHWHILE = 1.03  # a smaller gain is as likely to be noise
_ROUNDS, _SECONDS_PER_COMPARISON = 5, 0.15


@dataclass
class Search:
    """A greedy search that times each candidate against the best so far, once their results are seen to agree."""

    kernel: Kernel
    arguments: calls.Arguments
    tolerance: Tolerance = DEFAULT
    best: Tiles | None = None
    tried: int = 0
    rejected: list[Tiles] = field(default_factory=list)
    """Those whose results differ from the author's by more than the tolerance."""
    caveat: str | None = None
    """Why a wrong candidate could pass, if it could."""

    def run(self, seconds: float, progress: Callable[[float], None]) -> Record:
        start, authors = time.monotonic(), self.kernel.with_settings(tuned=False)
        expected, fastest = calls.call(authors, self.arguments), authors
        self.caveat = compare(expected, expected, self.arguments).caveat
        for tiles in self._candidates():
            candidate = authors.options(tiles=tiles)
            self.tried += 1
            if not compare(calls.call(candidate, self.arguments), expected, self.arguments, self.tolerance).agrees:
                self.rejected.append(tiles)
            elif self._speedup(candidate, fastest) > _WORTHWHILE:
                self.best, fastest = tiles, candidate
            progress(elapsed := time.monotonic() - start)
            if elapsed >= seconds:
                break
        return Record(self.best, self._speedup(fastest, authors) if self.best else 1.0)

    def _candidates(self) -> Iterator[Tiles]:
        """The compiler's own choice, and then one size at a time, each from the best so far."""
        yield Tiles()
        function = self.kernel.lower(**self.arguments).function
        if any(isinstance(s, tile.Value) and s.op.kind == "product" for s in tile.walk(function.body)):
            for axis, sizes in enumerate(_CUBE_SIZES):
                for size in sizes:
                    base = self.best or Tiles()
                    m, k, n = (size if at == axis else old for at, old in enumerate(base.cube or _CUBE_START))
                    yield replace(base, cube=(m, k, n))
        for vector in _VECTOR_TILES:
            yield replace(self.best or Tiles(), vector=vector)

    def _speedup(self, candidate: Kernel, baseline: Kernel) -> float:
        """Their calls alternate, so that a change in the machine's load falls on both."""
        writes = self.kernel.written_parameters(**self.arguments)
        written = {k: value for k, value in self.arguments.items() if writes & calls.tensors_of({k: value}).keys()}
        own, deadline = calls.fresh_copy(self.arguments), time.monotonic() + _SECONDS_PER_COMPARISON
        ratios: list[float] = []
        while len(ratios) < _ROUNDS or time.monotonic() < deadline:
            times = []
            for kernel in (baseline, candidate):
                own |= calls.fresh_copy(written)
                start = time.perf_counter()
                kernel(**own)
                times.append(time.perf_counter() - start)
            ratios.append(times[0] / times[1])
        return statistics.median(ratios)
