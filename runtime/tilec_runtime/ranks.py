"""The ranks of an MPI job, kept in lockstep so that a failure on one becomes an error on all, and never a hang.

Before each exchange, and on leaving a kernel, every rank announces what it is about to do. They go on only if all
announce the same.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator
from types import TracebackType
from typing import Any

import numpy as np

from tilec_runtime.caching import cached_property
from tilec_runtime.errors import ArgumentError, Error, KernelError, ToolchainError
from tilec_runtime.progress_thread import Array, Exchange, ProgressThread, wait

INSTALL_ADVICE = "several ranks need MPI: install it with pip install 'tilec[mpi]'"
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_ANNOUNCEMENT_BYTES = 512
_FINISHED, _EXITED, _FAILED, _REFUSED = "has finished the kernel", "has exited", "failed: ", "refused the call: "


class Group:
    """The ranks of a communicator. Without one, a world of one."""

    def __init__(self, comm: Any = None) -> None:
        self.rank: int = comm.Get_rank() if comm else 0
        self.size: int = comm.Get_size() if comm else 1
        self._given = comm
        self._stopped_together = False
        self._has_lost_a_rank = False
        self._caller = threading.RLock()
        self.progress = ProgressThread()

    @cached_property
    def _connection(self) -> tuple[Any, int]:
        """A duplicate of the communicator, so that our messages never meet the program's, and its number of hosts."""
        comm, request = self._given.Idup()
        wait([request])
        _open_groups().append(self)
        hosts = np.empty(self.size, "S256")
        own = np.array([_mpi().Get_processor_name().encode()], hosts.dtype)
        wait([comm.Iallgather(own.view(np.uint8), hosts.view(np.uint8))])
        return comm, len(set(hosts))

    @property
    def comm(self) -> Any:
        return self._connection[0]

    @cached_property
    def overlaps(self) -> bool:
        """Whether collectives run in the background. Within one host that would only take the kernel's cores."""
        return bool(self._connection[1] > 1 and _mpi().Query_thread() == _mpi().THREAD_MULTIPLE)

    def start(self, channel: int, exchange: Exchange, source: Array, count: int) -> None:
        def unless_stopped(source: Array, destination: Array) -> None:
            if not self._stopped_together:
                exchange(source, destination)

        self.progress.start(channel, unless_stopped, source, count)

    def _start_announcing(self, text: str) -> tuple[Any, Array, Array]:
        mine = np.array([text.encode(errors="replace")], f"S{_ANNOUNCEMENT_BYTES}")
        everyones = np.empty(self.size, mine.dtype)
        return self.comm.Iallgather(mine.view(np.uint8), everyones.view(np.uint8)), mine, everyones

    def _announce(self, text: str) -> list[str]:
        if self._has_lost_a_rank:
            raise KernelError("another rank has exited")
        request, _, everyones = self._start_announcing(text)
        self.progress.complete([request])
        heard = [bytes(announcement).decode(errors="replace") for announcement in everyones]
        self._has_lost_a_rank = _EXITED in heard
        return heard

    def agree(self, intention: str) -> None:
        """Raises on every rank, unless all have the same intention."""
        heard = self._announce(intention)
        if len(set(heard)) == 1:
            return
        self._stopped_together = True
        for rank, text in enumerate(heard):
            if text.startswith((_FAILED, _REFUSED)):
                raise (KernelError if text.startswith(_FAILED) else ArgumentError)(f"rank {rank} {text}")
        other = next(rank for rank, text in enumerate(heard) if text != heard[0])
        raise KernelError(f"the ranks disagree: rank 0 {heard[0]}, but rank {other} {heard[other]}")

    @contextlib.contextmanager
    def lockstep(self) -> Iterator[None]:
        """All ranks leave the block together: normally, or with an error that names the rank at fault."""
        if self.size == 1:
            yield
            return
        if not self._caller.acquire(blocking=False):  # Another rank might pair the two threads' exchanges crosswise.
            raise ArgumentError(
                "another thread is running a kernel on this communicator; give each thread its own, with "
                "kernel.options(comm=comm.Dup())"
            )
        try:
            yield from self._lockstep()
        finally:
            self._caller.release()

    def _lockstep(self) -> Iterator[None]:
        self.progress.reset()
        self._stopped_together = False
        try:
            yield
        except BaseException as error:
            self.progress.end_shards()
            if not isinstance(error, Exception):
                raise
            self.progress.wait_all()
            if not self._stopped_together:
                is_refusal = isinstance(error, Error) and not isinstance(error, KernelError)
                self._announce(f"{_REFUSED if is_refusal else _FAILED}{error}")
                self._stopped_together = True  # for a block around this one
            raise
        self.agree(_FINISHED)
        self.progress.reset()

    def gather_objects(self, thing: Any) -> list[Any]:
        """An all-gather of Python objects: every rank's `thing`, in rank order."""
        if self.size == 1:
            return [thing]
        self.agree("is sharing a value")
        from mpi4py.util import pkl5  # whose messages may pass 2 GiB

        return list(pkl5.Intracomm(self.comm).allgather(thing))


@functools.cache
def _open_groups() -> list[Group]:
    groups: list[Group] = []

    def announce_exit() -> None:
        if not sys.modules["mpi4py.MPI"].Is_finalized():
            pending = [group._start_announcing(_EXITED) for group in groups if not group._has_lost_a_rank]
            wait([request for request, _, _ in pending])

    atexit.register(announce_exit)
    return groups


def abort(status: int) -> None:
    time.sleep(0.3)  # A launcher drops the output that it has not yet passed on.
    _mpi().COMM_WORLD.Abort(status)


def was_launched_as_rank() -> bool:
    return any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES) or "PMIX_RANK" in os.environ


def group_of(comm: Any = None) -> Group:
    """The group of a communicator, or of the world for None. MPI starts only if a launcher made this one of several."""
    if comm is None:
        if "mpi4py.MPI" not in sys.modules and not was_launched_as_rank():
            return Group()
        comm = _mpi().COMM_WORLD
    _check_thread_level()
    # As an attribute it goes when the communicator is freed, whose handle MPI then reuses.
    if (group := comm.Get_attr(_attribute_key())) is None:
        comm.Set_attr(_attribute_key(), group := Group(comm))
    assert isinstance(group, Group)
    return group


def _check_thread_level() -> None:
    """Raises if this thread may not call MPI, and so cannot even tell the other ranks. Workers never call it."""
    mpi = _mpi()
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED and not mpi.Is_thread_main():
        raise ArgumentError(
            "MPI's thread level allows calls only from the thread that started it; "
            'call kernels from that one, or start MPI with mpi4py.rc.thread_level = "multiple"'
        )


@functools.cache
def _attribute_key() -> int:
    return int(_mpi().Comm.Create_keyval())


def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if mpi4py finds no MPI library
        raise ToolchainError(INSTALL_ADVICE) from error
    return MPI


@functools.cache
def end_job_on_uncaught_exception() -> None:
    """Makes an uncaught exception abort the job. The ranks would otherwise wait for each other for ever."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        previous(kind, error, traceback)
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            text = f"rank {mpi.COMM_WORLD.Get_rank()} raised {kind.__name__}; ending the job"
            print(text, file=sys.stderr, flush=True)
            abort(1)

    if was_launched_as_rank():
        sys.excepthook = hook
