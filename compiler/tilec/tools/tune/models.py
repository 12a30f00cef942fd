"""Tunes a model's kernels where they run, among the others. Each build tries a candidate for several of them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from tilec.formats.arrays import Array
from tilec.graph.building import kernel_of
from tilec.graph.driver.calls import Call
from tilec.graph.driver.linking import lowered_for
from tilec.ir.schedule import Schedule
from tilec.jit.cache.variants import for_any_sizes
from tilec.jit.tuning import Record
from tilec.models import native
from tilec.models.model import Model
from tilec.tools.models import check
from tilec.tools.tune.search import WORTHWHILE, Search, confirmed_speedups, speedups

_KERNELS_PER_BUILD = 4


def tune_model(
    model: Model, inputs: Sequence[Array], seconds: float, progress: Callable[[float], None]
) -> tuple[dict[Search, Record], float]:
    """The records of the kernels that were searched, and the speed-up of the whole model."""
    start, tuner = time.monotonic(), _Tuner(model, inputs)
    while tuner.try_candidates():
        progress(elapsed := time.monotonic() - start)
        if elapsed >= seconds:
            break
    return tuner.records()


class _Tuner:
    def __init__(self, model: Model, inputs: Sequence[Array]) -> None:
        self._model, self._inputs, self._target = model, inputs, model.settings.runnable_target
        self._calls: dict[native.KernelKey, list[int]] = defaultdict(list)
        for position, call in enumerate(model.module.calls):
            self._calls[native.key_of(call)].append(position)
        self._searches: dict[native.KernelKey, Search] = {}
        self._default = self._fastest = self._built({})
        self._expected = self._default.run(inputs)
        self._priorities = dict(zip(self._calls, self._times(self._default), strict=True))

    def try_candidates(self) -> bool:
        """Tries one for each of the kernels that have had the least attention for their time. False if none is left."""
        proposals: dict[native.KernelKey, Schedule] = {}
        for key in sorted(self._priorities, key=self._priorities.__getitem__, reverse=True):
            if len(proposals) == _KERNELS_PER_BUILD:
                break
            if schedule := self._search(key).propose():
                proposals[key], tries = schedule, self._search(key).proposed
                self._priorities[key] *= tries / (tries + 1)
            else:
                del self._priorities[key]
        candidate = self._built(proposals)
        if proposals and check(candidate, self._inputs, lambda *_: self._expected).comparison.agrees:
            gains = confirmed_speedups(partial(self._times, candidate), partial(self._times, self._fastest))
            for key, gain in zip(self._calls, gains, strict=True):
                if key in proposals and gain > WORTHWHILE:
                    self._searches[key].accept(proposals[key])
            self._fastest = self._built({})
        return bool(proposals)

    def records(self) -> tuple[dict[Search, Record], float]:
        def with_total(model: Model) -> Array:
            return np.append(times := self._times(model), times.sum())

        *gains, whole = speedups(partial(with_total, self._fastest), partial(with_total, self._default))
        found = ((self._searches.get(key), float(gain)) for key, gain in zip(self._calls, gains, strict=True))
        records = {
            each: Record(each.best, gain) if gain > 1 else Record(Schedule(), 1.0) for each, gain in found if each
        }
        return records, float(whole)

    def _search(self, key: native.KernelKey) -> Search:
        if key not in self._searches:
            call: Call = self._model.module.calls[self._calls[key][0]]
            lowered, layouts = lowered_for(kernel_of(call), call)
            variant = for_any_sizes(lowered.function.signature, layouts)
            self._searches[key] = Search(lowered.function, variant, self._target)
        return self._searches[key]

    def _built(self, proposals: Mapping[native.KernelKey, Schedule]) -> Model:
        model, best = self._model, {key: search.best for key, search in self._searches.items()}
        schedules = {key: proposals.get(key) or best.get(key, Schedule()) for key in self._calls}
        return Model(model.module, model.weights, model.settings, native.build(model.module, self._target, schedules))

    def _times(self, model: Model) -> Array:
        """Those of the kernels, each over all its calls."""
        model.run(self._inputs, nanoseconds := np.zeros(len(model.module.calls), np.int64))
        return np.array([nanoseconds[positions].sum() / 1e9 for positions in self._calls.values()])
