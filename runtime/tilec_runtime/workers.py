"""Python threads that take jobs from a queue.

`ThreadPoolExecutor` refuses all work once the main thread has ended, though the program's other threads may go on.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
_Job = tuple[Future[Any], Callable[[], Any]]


class Workers:
    """Up to `count` threads, which start as jobs come and end when this is dropped. Jobs start in their order."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name, self._started = count, name, 0
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()

    def submit(self, job: Callable[[], _R]) -> Future[_R]:
        if self._started < self._count:
            threading.Thread(target=_serve, args=[self._jobs], name=self._name, daemon=True).start()
            weakref.finalize(self, self._jobs.put, None).atexit = False
            self._started += 1
        future: Future[_R] = Future()
        self._jobs.put((future, job))
        return future


def map_on_threads(function: Callable[[_T], _R], items: Iterable[_T], count: int) -> list[_R]:
    """`map` on up to `count` threads. No job is still running when this returns or raises."""
    workers, jobs = Workers(count, "tilec-worker"), [partial(function, item) for item in items]
    futures: list[Future[_R]] = []
    try:
        with contextlib.suppress(RuntimeError):  # From Python 3.12 on, no thread starts at exit.
            futures.extend(map(workers.submit, jobs))
        return [future.result() for future in futures] + [job() for job in jobs[len(futures) :]]
    finally:
        for future in [future for future in futures if not future.cancel()]:
            future.exception()


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        _run(*job)
        del job  # An idle thread keeps nothing alive.


def _run(future: Future[Any], job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
