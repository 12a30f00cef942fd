"""Finds the C compiler, runs it, and explains its failures."""

import contextlib
import functools
import importlib.util
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilec_runtime.build import cache, processes
from tilec_runtime.errors import ToolchainError
from tilec_runtime.platform import system

_ADVICE = "install GCC or Clang, or get one with pip install 'tilec[cc]', or set CC to a C compiler"
_SANITIZER_RUNTIME = re.compile(r"[^ :]*/lib(clang_rt\.)?asan[^ :]*")
_MAX_REPORTED_LINES = 30


class NoCompilerError(ToolchainError):
    """The machine has no C compiler at all, so a wrong CC is not the cause."""


@dataclass(frozen=True)
class CCompiler:
    command: tuple[str, ...]
    version: str
    """All that `--version` prints."""

    @property
    def identity(self) -> tuple[str, ...]:
        return *self.command, self.version

    def compile(self, source: Path, output: Path, flags: Sequence[str], language: str = "c") -> None:
        # Flags come last, as the linker drops a library that precedes its users.
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            command = [*self.command, "-x", language, str(source), "-o", str(output), *flags, *self._own_flags]
            status, log = _run(command, Path(scratch))
        if status != 0 or not output.exists():
            raise ToolchainError(self._explain(status, log.replace(f"{output.parent}/", "")))

    @property
    def _own_flags(self) -> tuple[str, ...]:
        """Flags for this compiler alone. Zig would spend seconds on a runtime library that hides the system's maths."""
        return ("-rtlib=none",) if Path(self.command[0]).name == "zig" else ()

    def sanitizer_runtime(self) -> Path:
        """The shared library of AddressSanitizer. Clang also finds GCC's, which its code cannot use."""
        for name in system.clang_sanitizers() if "clang" in self.version else [system.GCC_SANITIZER]:
            path = Path(_run([*self.command, f"-print-file-name={name}"])[1].strip())
            if path.is_absolute():  # A name that is not found is printed as it is.
                return path
        advice = "install it (libasan for GCC, libclang-rt-dev for Clang), or set CC to a compiler that has it"
        raise ToolchainError(f"{shlex.join(self.command)} lacks AddressSanitizer; {advice}")

    def _explain(self, status: int, log: str) -> str:
        name = shlex.join(self.command)
        if "No space left on device" in log or "Disk quota exceeded" in log:
            summary = f"the cache in {cache.directory()} is out of space; {cache.ADVICE}"
        else:
            summary = f"{name} built nothing (exit status {status}); if the compiler is at fault, set CC to another"
        return "\n".join([summary, *log.splitlines()[:_MAX_REPORTED_LINES]])


def find() -> CCompiler:
    """The compiler that CC names, which may include arguments. Else the system's, or that of the `cc` extra."""
    if setting := os.environ.get("CC", "").strip():
        return _named(setting)
    if compiler := _usual():
        return compiler
    raise NoCompilerError(f"no C compiler was found; {_ADVICE}")


def _usual() -> CCompiler | None:
    for command in _usual_commands():
        with contextlib.suppress(ToolchainError):  # Without Xcode's tools, a Mac's `cc` only asks for them.
            return _identified(*command)
    return None


def _usual_commands() -> Iterator[tuple[str, ...]]:
    yield from ((executable,) for name in ("cc", "gcc", "clang") if (executable := shutil.which(name)))
    if (wheel := importlib.util.find_spec("ziglang")) and wheel.origin:
        yield str(Path(wheel.origin).with_name("zig")), "cc"


def _named(setting: str) -> CCompiler:
    try:
        name, *arguments = [setting] if shutil.which(setting) else shlex.split(setting)
    except ValueError as error:
        raise ToolchainError(f"cannot read CC={setting}: {error}") from error
    executable = shutil.which(name)
    if executable is None:
        # An image that was stripped of its compiler may have kept the variable.
        raise (ToolchainError if _usual() else NoCompilerError)(f"the C compiler {name!r} was not found; {_ADVICE}")
    return _identified(executable, *arguments)


def _identified(*command: str) -> CCompiler:
    return _identify(command, Path(command[0]).stat().st_mtime_ns)


@functools.cache
def _identify(command: tuple[str, ...], _modified: int) -> CCompiler:
    """The compiler with its version. `_modified` is in the cache key, so that a running process notices an upgrade."""
    status, log = _run([*command, "--version", "-E"])  # Without -E, Zig leaves an a.o in the user's folder.
    if status != 0:
        raise ToolchainError(f"`{shlex.join(command)} --version` failed; {_ADVICE}\n{log}".strip())
    return CCompiler(command, log.strip())


@functools.cache
def accepts(compiler: CCompiler, flag: str, instruction: str = "") -> bool:
    """Whether the compiler knows the flag, and its assembler the instruction."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.s")
        source.write_text(instruction + "\n")
        command = [*compiler.command, flag, "-c", "-x", "assembler", str(source), "-o", f"{folder}/trial.o"]
        status, _ = _run(command, Path(folder))
    return status == 0


def jump_padding(compiler: CCompiler) -> tuple[str, ...]:
    """The flag that keeps jumps off 32-byte boundaries. Assemblers from before 2020 have none."""
    flag = f"{'' if 'clang' in compiler.version else '-Wa,'}-mbranches-within-32B-boundaries"
    return (flag,) if accepts(compiler, flag) else ()


def _run(command: Sequence[str], scratch: Path | None = None) -> tuple[int, str]:
    environment = os.environ | {"LC_ALL": "C"}
    # A sanitizer's runtime is for the kernels, and would slow the compiler down.
    environment[system.PRELOAD] = _SANITIZER_RUNTIME.sub("", environment.get(system.PRELOAD, ""))
    if scratch:  # Zig would keep a copy of all that it ever builds.
        environment |= {"TMPDIR": str(scratch), "ZIG_LOCAL_CACHE_DIR": str(scratch)}
        environment.setdefault("ZIG_GLOBAL_CACHE_DIR", str(cache.folder_for("zig")))
    try:
        return processes.run(command, environment)
    except OSError as error:
        raise ToolchainError(f"cannot run the C compiler {command[0]}: {error.strerror}; {_ADVICE}") from error
