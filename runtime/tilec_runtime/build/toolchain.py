"""From C text to a loaded library, through the cache."""

import contextlib
import ctypes
import functools
import hashlib
import io
import os
import re
from pathlib import Path
from typing import Any

from tilec_runtime.build import c_compiler, cache
from tilec_runtime.build.c_compiler import CCompiler
from tilec_runtime.errors import ToolchainError
from tilec_runtime.platform import cpu, openmp
from tilec_runtime.targets import INSTRUCTION_OF_FLAG, Target

INCLUDE_DIR = Path(__file__).absolute().parents[1] / "include"

_CODE_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-pipe",
    "-fPIC",
    "-fopenmp",
    "-ffp-contract=off",  # A fused multiply-add rounds differently, so only the program may ask for one.
    "-fwrapv",
    "-fno-math-errno",
    "-fno-strict-aliasing",
)
_SANITIZE_FLAGS = ("-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DTC_SANITIZE")
_LINK_FLAGS = ("-shared", "-lm")

_KERNEL_HEADER = "tilec/kernel.h"
_INCLUDE_KERNEL_HEADER = f'#include "{_KERNEL_HEADER}"'
_LEADING_COMMENTS = re.compile(r"(?:\s|//[^\n]*|/\*.*?\*/)*", re.DOTALL)


def flags(target: Target, sanitize: bool = False) -> list[str]:
    """The compiler's arguments for a shared object. They go after the source file."""
    checks = _SANITIZE_FLAGS if sanitize else ()
    return [*_CODE_FLAGS, f"-I{INCLUDE_DIR}", *target.flags, f"-D{target.macro}", *checks, *_LINK_FLAGS]


def build(
    source: str,
    target: Target,
    *,
    sanitize: bool = False,
    extra_flags: tuple[str, ...] = (),
    optional_flags: tuple[str, ...] = (),
) -> Path:
    """The shared object for `source`, compiled unless the cache holds it.

    Optional flags are left out if the compiler is too old for them. It is asked only when there is something to build.
    """
    compiler = c_compiler.find()
    needed = [*flags(target, sanitize), *extra_flags]
    setting = [*compiler.command, compiler.version, *needed, _headers_digest(), *sorted(cpu.features())]

    def compile_library(library: Path) -> None:
        file = library.with_suffix(".c")
        file.write_text(source, encoding="utf-8")
        accepted = [flag for flag in optional_flags if c_compiler.accepts(compiler, flag, INSTRUCTION_OF_FLAG[flag])]
        all_flags = [*needed, *accepted]
        # Without it, a tight loop takes up to twice as long, depending on where it happens to lie.
        padding = c_compiler.jump_padding(compiler) if cpu.has_jump_erratum() else ()
        if _LEADING_COMMENTS.sub("", source, count=1).startswith(_INCLUDE_KERNEL_HEADER):
            # A precompiled header can be evicted or outdated at any moment, so only a plain build may fail.
            with contextlib.suppress(ToolchainError):
                header = _precompiled_header(compiler, all_flags, [*setting, *accepted])
                compiler.compile(file, library, ["-include", str(header), *padding, *all_flags])
                return
        compiler.compile(file, library, [*padding, *all_flags])

    return cache.fetch("library", [*setting, *optional_flags, source], "kernel.so", compile_library)


def load(
    source: str,
    declarations: str,
    target: Target,
    *,
    sanitize: bool = False,
    extra_flags: tuple[str, ...] = (),
    optional_flags: tuple[str, ...] = (),
    shared_symbols: bool = False,
) -> Any:
    """Builds `source` and opens it as a cffi library with the given `cdef` declarations.

    The library is unmapped with its last reference, and its functions do not count: keep it for as long as you keep
    them. With `shared_symbols` it stays for good instead, and libraries loaded later may use its symbols.
    """
    if sanitize and not hasattr(ctypes.CDLL(None), "__asan_init"):
        # AddressSanitizer ends a process that loads it late.
        raise ToolchainError("a sanitized build needs Python started with LD_PRELOAD=$(cc -print-file-name=libasan.so)")
    path = build(source, target, sanitize=sanitize, extra_flags=extra_flags, optional_flags=optional_flags)
    mode = os.RTLD_NOW | (os.RTLD_GLOBAL | os.RTLD_NODELETE if shared_symbols else os.RTLD_LOCAL)
    try:
        library = ffi_for(declarations).dlopen(str(path), mode)
    except OSError as error:
        if "failed to map segment" in str(error):
            raise ToolchainError(f"cannot execute code from {cache.directory()}; {cache.ADVICE}") from error
        raise ToolchainError(str(error)) from error
    openmp.keep_loaded()
    return library


@functools.lru_cache(maxsize=256)
def ffi_for(declarations: str) -> Any:
    """The FFI that knows the types in `declarations`.

    It is of cffi's out-of-line kind, because the in-line kind holds on to every library that it has opened.
    """
    import cffi.recompiler  # Slow to import, and not every command loads a library.

    builder = cffi.FFI()
    builder.cdef(declarations)
    module = io.StringIO()
    cffi.recompiler.make_py_source(builder, "declarations", module)
    namespace: dict[str, Any] = {}
    exec(module.getvalue(), namespace)
    return namespace["ffi"]


def _headers() -> list[Path]:
    return sorted(path for path in INCLUDE_DIR.rglob("*") if path.is_file())


def _headers_digest() -> str:
    digest = hashlib.sha256()
    for header in _headers():
        digest.update(bytes(header) + b"\0" + header.read_bytes() + b"\0")
    return digest.hexdigest()


def _precompiled_header(compiler: CCompiler, all_flags: list[str], setting: list[str]) -> Path:
    """A header for `-include`. GCC and Clang both replace it with the `.gch` file beside it."""

    def precompile(output: Path) -> None:
        output.with_suffix("").write_text(_INCLUDE_KERNEL_HEADER + "\n")
        code_flags = [flag for flag in all_flags if flag not in _LINK_FLAGS]
        compiler.compile(INCLUDE_DIR / _KERNEL_HEADER, output, ["-c", *code_flags])

    # Clang rejects a precompiled header whose sources were merely touched.
    times = [str(header.stat().st_mtime_ns) for header in _headers()]
    return cache.fetch("header", [*setting, *times], "prefix.h.gch", precompile).with_suffix("")
