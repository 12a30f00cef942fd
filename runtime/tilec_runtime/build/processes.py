"""Runs a compiler so that Ctrl-C leaves none of its processes behind, on whichever thread it was started."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tilec_runtime.errors import Error

_SIGACTION_BYTES = 256  # more than any `struct sigaction` takes


class _CancelledError(Error):
    pass


class _Background(threading.Thread):
    def __init__(self, job: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self._job, self._lock, self._is_cancelled = job, threading.Lock(), False
        self._process: subprocess.Popen[str] | None = None

    def run(self) -> None:
        with contextlib.suppress(Error):
            self._job()

    def adopt(self, process: subprocess.Popen[str]) -> None:
        with self._lock:
            if self._is_cancelled:
                raise _CancelledError
            self._process = process

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            if self._process:
                _kill_group(self._process)


@contextlib.contextmanager
def in_background(jobs: Iterable[Callable[[], object]]) -> Iterator[Callable[[], None]]:
    """Runs jobs on threads, and yields a function that waits for them. They only fill the cache, so they may fail."""
    threads = list(map(_Background, jobs))

    def wait() -> None:
        for thread in filter(_Background.is_alive, threads):
            thread.join()

    try:
        for thread in threads:
            with contextlib.suppress(RuntimeError):  # From Python 3.12 on, none starts at exit.
                thread.start()
        yield wait
    finally:
        for thread in threads:
            thread.cancel()
        wait()


def run(command: Sequence[str], environment: Mapping[str, str]) -> tuple[int, str]:
    """Runs a command, and returns its exit status and all that it printed. May raise OSError."""
    with contextlib.ExitStack() as cleanup:
        with _interrupt_deferred():  # Until there is a process to kill.
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                errors="replace",
                process_group=0,
            )
            cleanup.enter_context(process)
            cleanup.callback(process.wait)
            cleanup.callback(_kill_group, process)
        if isinstance(thread := threading.current_thread(), _Background):
            thread.adopt(process)
        log, _ = process.communicate()
    return process.returncode, log


def _kill_group(process: subprocess.Popen[str]) -> None:
    """Kills a compiler's whole process group, since the driver's children do the work."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Delays Ctrl-C to the end of the block. Blocking SIGINT would not do, as another thread would receive it."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    # Python knows nothing of a handler or flags that were set from C, so it cannot put them back.
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(signal.SIGINT, None, action)
    arrived = []
    handler = signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        sigaction(signal.SIGINT, action, None)
        if arrived:
            signal.raise_signal(signal.SIGINT)
