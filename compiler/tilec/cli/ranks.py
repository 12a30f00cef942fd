"""`--ranks N`: runs the command again as N ranks on this machine, and sees to it that they end together."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path
from typing import NoReturn

import typer

from tilec.cli.output import Status, say
from tilec_runtime.errors import KernelError, ToolchainError
from tilec_runtime.platform.cpu import default_threads
from tilec_runtime.ranks import INSTALL_ADVICE, abort, group_of

_JOB_FOLDER, _JOB_STREAMS = "TILEC_JOB_FOLDER", "TILEC_JOB_STREAMS"
_STDOUT_AND_STDERR = (1, 2)
# MPICH's usual launcher listens on every interface. This one forks, and these settings keep MPI to shared memory.
_LAUNCHER = "mpiexec.gforker"
_LOCAL_ONLY = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}


def local_launcher(ranks: int) -> list[str]:
    launcher = shutil.which(_LAUNCHER, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if launcher is None or importlib.util.find_spec("mpi4py") is None:
        raise ToolchainError(INSTALL_ADVICE)
    return [launcher, "-n", str(ranks)]


def local_environment(ranks: int) -> dict[str, str]:
    return {"OMP_NUM_THREADS": str(max(1, default_threads() // ranks)), **os.environ, **_LOCAL_ONLY}


def spread(context: typer.Context, ranks: int | None) -> None:
    """Returns in each rank, or if there are to be none. The process that starts them exits with their status."""
    if ranks is None or ranks == 1 or _JOB_FOLDER in os.environ:
        return
    command = [*local_launcher(ranks), sys.executable, "-P", "-m", "tilec", *context.obj]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="tilec-job-") as folder, Path(folder, "alive").open("w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        # The ranks write to these themselves, since what the launcher has yet to pass on is lost when it is killed.
        streams = [os.dup(stream) for stream in _STDOUT_AND_STDERR]
        environment = local_environment(ranks) | {_JOB_FOLDER: folder, _JOB_STREAMS: " ".join(map(str, streams))}
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, pass_fds=streams, start_new_session=True
        ) as job:
            for stream in streams:
                os.close(stream)
            try:
                raise typer.Exit(_supervise(job, [Path(folder, str(rank)) for rank in range(ranks)]))
            finally:
                _kill(job, Path(folder))


def _supervise(job: subprocess.Popen[bytes], records: list[Path]) -> int:
    """The launcher's own status cannot be trusted after a kill, so each rank records its own."""
    while True:
        ended = job.poll() is not None
        failure = max(int(_read(record.with_suffix(".status")) or 0) for record in records)
        # A lost rank comes first: the launcher then interrupts the others, which is not their fault.
        for rank, record in enumerate(records):
            if (ended or _has_gone(record)) and not _read(record.with_suffix(".status")):
                say(("error: ", "bold red"), f"rank {rank} was killed, or crashed", to_stderr=True)
                return Status.FAILED
        if failure or ended:
            return failure
        time.sleep(0.005)


def _read(path: Path) -> str:
    return path.read_text() if path.exists() else ""


def _has_gone(record: Path) -> bool:
    try:
        if pid := _read(record.with_suffix(".pid")):
            os.kill(int(pid), 0)  # It sends nothing.
    except ProcessLookupError:
        return True
    return False


def _kill(job: subprocess.Popen[bytes], folder: Path) -> None:
    """The launcher gives each rank a process group of its own."""
    for group in (job.pid, *(int(pid) for record in folder.glob("*.pid") if (pid := _read(record)))):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def report_for_duty() -> None:
    """In a rank that `spread` started: says who it is, and does not outlive the process that started it."""
    if folder := os.environ.get(_JOB_FOLDER):
        for given, own in zip(os.environ[_JOB_STREAMS].split(), _STDOUT_AND_STDERR, strict=True):
            os.dup2(int(given), own)
        Path(folder, f"{os.environ['PMI_RANK']}.pid").write_text(str(os.getpid()))

        def follow_parent() -> None:
            with Path(folder, "alive").open() as alive:
                fcntl.flock(alive, fcntl.LOCK_SH)
            os._exit(Status.FAILED)

        threading.Thread(target=follow_parent, daemon=True).start()


def hear_out_the_others() -> None:
    """All ranks come to a verdict, but the first prints it, and must be done before any ends the job."""
    if _is_one_of_several():
        sys.stdout.flush()
        with contextlib.suppress(KernelError):
            group_of().agree("has finished the command")


def _is_one_of_several() -> bool:
    return "mpi4py.MPI" in sys.modules and group_of().size > 1


def leave(status: int) -> NoReturn:
    """A rank that fails ends the job, as the others may be waiting for it."""
    sys.stdout.flush()
    if folder := os.environ.get(_JOB_FOLDER):
        Path(folder, f"{os.environ['PMI_RANK']}.status").write_text(str(int(status)))
        if status:
            signal.pause()  # Exiting now would have the launcher add complaints of its own.
    elif status and _is_one_of_several():
        abort(status)
    sys.exit(status)
