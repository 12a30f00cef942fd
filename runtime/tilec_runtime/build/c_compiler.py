"""Finds the C compiler, runs it, and explains its failures."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilec_runtime.build import cache
from tilec_runtime.errors import ToolchainError

_ADVICE = "install GCC or Clang, or set CC to a C compiler with OpenMP"
_MISSING_OPENMP = re.compile(r"(error|cannot find|unable to find).*(\bomp\.h|-lg?omp|libg?omp|-fopenmp)")
_SANITIZER_RUNTIME = re.compile(r"[^ :]*/lib(clang_rt\.)?asan[^ :]*")
_MAX_REPORTED_LINES = 30
_SIGACTION_BYTES = 256  # more than any `struct sigaction` takes


@dataclass(frozen=True)
class CCompiler:
    command: tuple[str, ...]
    version: str
    """All that `--version` prints."""

    def compile(self, source: Path, output: Path, flags: Sequence[str]) -> None:
        # Flags come last, as the linker drops a library that precedes its users.
        status, log = _run([*self.command, str(source), "-o", str(output), *flags], scratch=output.parent)
        if status != 0 or not output.exists():
            raise ToolchainError(self._explain(status, log.replace(f"{output.parent}/", "")))

    def sanitizer_runtime(self) -> Path:
        """The shared library of AddressSanitizer. Clang also finds GCC's, which its code cannot use."""
        clangs = ["libclang_rt.asan.so", f"libclang_rt.asan-{platform.machine()}.so"]
        for name in clangs if "clang" in self.version else ["libasan.so"]:
            path = Path(_run([*self.command, f"-print-file-name={name}"])[1].strip())
            if path.is_absolute():  # A name that is not found is printed as it is.
                return path
        advice = "install it (libasan for GCC, libclang-rt-dev for Clang), or set CC to a compiler that has it"
        raise ToolchainError(f"{shlex.join(self.command)} lacks AddressSanitizer; {advice}")

    def _explain(self, status: int, log: str) -> str:
        name = shlex.join(self.command)
        if "No space left on device" in log or "Disk quota exceeded" in log:
            summary = f"the cache in {cache.directory()} is out of space; {cache.ADVICE}"
        elif _MISSING_OPENMP.search(log):
            summary = f"{name} lacks OpenMP; install it (libomp-dev for Clang), or set CC to a compiler that has it"
        else:
            summary = f"{name} built nothing (exit status {status}); if the compiler is at fault, set CC to another"
        return "\n".join([summary, *log.splitlines()[:_MAX_REPORTED_LINES]])


def find() -> CCompiler:
    """The compiler that CC names, which may include arguments; by default `cc`."""
    setting = os.environ.get("CC", "").strip() or "cc"
    try:
        name, *arguments = [setting] if shutil.which(setting) else shlex.split(setting)
    except ValueError as error:
        raise ToolchainError(f"cannot read CC={setting}: {error}") from error
    executable = shutil.which(name)
    if executable is None:
        raise ToolchainError(f"the C compiler {name!r} was not found; {_ADVICE}")
    return _identify((executable, *arguments), Path(executable).stat().st_mtime_ns)


@functools.cache
def _identify(command: tuple[str, ...], _modified: int) -> CCompiler:
    """The time of modification is there so that an upgrade is noticed by a running process."""
    status, log = _run([*command, "--version"])
    if status != 0:
        raise ToolchainError(f"`{shlex.join(command)} --version` failed; {_ADVICE}\n{log}".strip())
    return CCompiler(command, log.strip())


@functools.cache
def accepts(compiler: CCompiler, flag: str, instruction: str = "") -> bool:
    """Whether the compiler knows the flag, and its assembler the instruction."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.s")
        source.write_text(instruction + "\n")
        status, _ = _run([*compiler.command, flag, "-c", "-x", "assembler", str(source), "-o", f"{folder}/trial.o"])
    return status == 0


def jump_padding(compiler: CCompiler) -> tuple[str, ...]:
    """The flag that keeps jumps off 32-byte boundaries. Assemblers from before 2020 have none."""
    flag = f"{'' if 'clang' in compiler.version else '-Wa,'}-mbranches-within-32B-boundaries"
    return (flag,) if accepts(compiler, flag) else ()


def _run(command: Sequence[str], scratch: Path | None = None) -> tuple[int, str]:
    with contextlib.ExitStack() as cleanup:
        with _interrupt_deferred():  # Until there is a process to kill.
            process = cleanup.enter_context(_start(command, scratch))
            cleanup.callback(_kill_if_running, process)
        log, _ = process.communicate()
    return process.returncode, log


def _start(command: Sequence[str], scratch: Path | None) -> subprocess.Popen[str]:
    environment = os.environ | {"LC_ALL": "C"} | ({"TMPDIR": str(scratch)} if scratch else {})
    # A sanitizer's runtime is for the kernels, and would slow the compiler down.
    environment["LD_PRELOAD"] = _SANITIZER_RUNTIME.sub("", environment.get("LD_PRELOAD", ""))
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        raise ToolchainError(f"cannot run the C compiler {command[0]}: {error.strerror}; {_ADVICE}") from error


def _kill_if_running(process: subprocess.Popen[str]) -> None:
    """The driver's children do the work, so the whole group has to go."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Blocking SIGINT would not do: another thread would receive it, and Python would still raise it in this one."""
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
