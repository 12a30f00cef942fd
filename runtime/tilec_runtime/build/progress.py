"""Tells a listener, such as the command line, what is being built, once the wait is long enough to wonder."""

import contextlib
import threading
from collections.abc import Callable, Iterator

PATIENCE = 1.5  # in seconds

listeners: list[Callable[[str], None]] = []
counters: list[Callable[[str, int, int], None]] = []
"""They are told of a long task's stage, how many of its steps are done, and how many there are."""


def count(stage: str, done: int, total: int) -> None:
    for counter in counters:
        counter(stage, done, total)


@contextlib.contextmanager
def building(what: str) -> Iterator[None]:
    timers = [threading.Timer(PATIENCE, listener, [what]) for listener in listeners]
    try:
        for timer in timers:
            timer.start()
        yield
    finally:
        for timer in timers:
            timer.cancel()
