"""Runs collectives in the background. MPI moves a message only while it is being called, so a thread calls it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from tilec_runtime.workers import Workers

Array = np.ndarray[Any, Any]
Exchange = Callable[[Array, Array], object]
"""Runs a collective, from a source to a destination."""

_SECONDS_OF_SPINNING, _SECONDS_PER_NAP = 0.05, 0.0002
_SECONDS_BETWEEN_POLLS = 0.001
_SPARES_KEPT, _BYTES_KEPT = 16, 64 << 20  # for the next call


class _Transfer(NamedTuple):
    channel: int
    done: Future[Any]
    sources: list[Array]
    result: Array


class ProgressThread:
    """Runs collectives on a thread of its own, in the order in which they were started."""

    def __init__(self) -> None:
        self._thread = Workers(1, "tilec-exchange")
        self._transfers: list[_Transfer] = []
        self._spares: list[Array] = []  # Fresh memory would be faulted in for every piece.
        self._is_awaited = threading.Event()
        self.reset()

    def start(self, channel: int, exchange: Exchange, source: Array, count: int) -> None:
        """Starts a collective whose result has `count` elements. The caller may overwrite the source at once."""
        copy, result = self._copy_of(source), self._borrow((count,), source.dtype)
        self._is_awaited.clear()
        self._transfers.append(_Transfer(channel, self._thread.submit(partial(exchange, copy, result)), [copy], result))

    def add(self, shard: Array) -> None:
        """Gives the newest collective the next shard of its source, through `later_shards`."""
        self._transfers[-1].sources.append(copy := self._copy_of(shard))
        self._shards.put(copy)

    def end_shards(self) -> None:
        self._shards.put(None)

    def _copy_of(self, array: Array) -> Array:
        copy = self._borrow(array.shape, array.dtype)
        copy[...] = array
        return copy

    def _borrow(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        fitting = (k for k, spare in enumerate(self._spares) if (spare.shape, spare.dtype) == (shape, dtype))
        return np.empty(shape, dtype) if (place := next(fitting, None)) is None else self._spares.pop(place)

    @contextmanager
    def finished(self, channel: int) -> Iterator[Array]:
        """Waits for the channel's oldest collective, and lends its result."""
        place = next(place for place, transfer in enumerate(self._transfers) if transfer.channel == channel)
        self._await(self._transfers[: place + 1])
        transfer = self._transfers.pop(place)
        yield transfer.result
        self._spares += [*transfer.sources, transfer.result]

    def wait_all(self) -> None:
        """Waits until nothing is in flight, and raises the first error that a collective met."""
        self._await(self._transfers)

    def reset(self) -> None:
        """Drops what a call that failed has left, and spare memory beyond the limit."""
        self._is_awaited.set()
        while self._transfers:
            self._transfers.pop().done.exception()
        while len(self._spares) > _SPARES_KEPT or sum(spare.nbytes for spare in self._spares) > _BYTES_KEPT:
            del self._spares[0]
        self._shards: SimpleQueue[Array | None] = SimpleQueue()
        self.later_shards = _until_none(self._shards)

    def _await(self, transfers: list[_Transfer]) -> None:
        self._is_awaited.set()
        for transfer in transfers:
            transfer.done.result()
        if not all(transfer.done.done() for transfer in self._transfers):
            self._is_awaited.clear()

    def complete(self, requests: Sequence[Any]) -> None:
        """Waits for MPI requests. It only polls now and then until the kernel waits too, to leave it the core."""
        while not self._is_awaited.is_set():
            # MPI may take one test to read a message, and the next to answer it.
            if _are_done(requests) or _are_done(requests):
                return
            self._is_awaited.wait(_SECONDS_BETWEEN_POLLS)
        wait(requests)


def _until_none(queue: SimpleQueue[Array | None]) -> Iterator[Array]:
    while (array := queue.get()) is not None:
        yield array


def _are_done(requests: Sequence[Any]) -> bool:
    return not requests or bool(type(requests[0]).Testall(list(requests)))


def wait(requests: Sequence[Any]) -> None:
    """Waits for MPI requests. MPI's own wait spins, which starves a rank on the same core, and ignores Ctrl-C."""
    spin_deadline = time.monotonic() + _SECONDS_OF_SPINNING
    while not _are_done(requests):
        if time.monotonic() < spin_deadline:
            os.sched_yield()
        else:
            time.sleep(_SECONDS_PER_NAP)
