"""From C text to a loaded library, through the cache."""

import contextlib
import ctypes
import functools
import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import _cffi_backend

from tilec_runtime.build import c_compiler, cache, sanitizers
from tilec_runtime.build.c_compiler import CCompiler, NoCompilerError
from tilec_runtime.build.digests import digest_of, files_in
from tilec_runtime.errors import ToolchainError
from tilec_runtime.platform import cpu, system
from tilec_runtime.targets import INSTRUCTION_OF_FLAG, Target

INCLUDE_DIR = Path(__file__).absolute().parents[1] / "include"
Image = Path | bytes
"""A shared object, as a file or as the bytes of one."""

_CODE_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-pipe",
    "-fPIC",
    "-pthread",
    "-fopenmp-simd",  # It needs no OpenMP runtime.
    "-DTC_OPENMP_SIMD",
    "-g0",  # Zig's default is -g.
    "-ffp-contract=off",  # A fused multiply-add rounds differently, so only the program may ask for one.
    "-fwrapv",
    "-fno-math-errno",
    "-fno-strict-aliasing",
)
# A torch tensor of floats is read where it lies, aligned or not.
_SANITIZE_FLAGS = (
    "-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize=alignment", "-fno-sanitize-recover=all",
    "-DTC_SANITIZE",
)  # fmt: skip
_FEW_INTRINSICS = ("-DTC_FEW_INTRINSICS", "-Werror=implicit-function-declaration")  # see simd/x86.h

_LARGE_SOURCE = 200_000  # in characters
_KERNEL_HEADER = "tilec/kernel.h"
_INCLUDE_KERNEL_HEADER = f'#include "{_KERNEL_HEADER}"'
_LEADING_COMMENTS = re.compile(r"(?:\s|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_declaration_modules: dict[str, bytes] = {}
_checked_headers: dict[tuple[str, ...], Path] = {}


def flags(target: Target, sanitize: bool = False) -> list[str]:
    """The compiler's arguments for a shared object. They go after the source file."""
    checks = _SANITIZE_FLAGS if sanitize else ()
    return [*_CODE_FLAGS, f"-I{INCLUDE_DIR}", *target.flags, f"-D{target.macro}", *checks, *system.LINK_FLAGS]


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
    A machine with no compiler gets what any compiler has built for these CPU features.
    """
    needed = [*flags(target, sanitize), *extra_flags]
    # The headers count by their contents, so that tilec may be moved.
    setting = [digest_of(INCLUDE_DIR) if flag == f"-I{INCLUDE_DIR}" else flag for flag in needed]
    key, product = [*setting, *sorted(cpu.features()), *optional_flags, source], f"kernel{system.LIBRARY_SUFFIX}"
    try:
        compiler = c_compiler.find()
    except NoCompilerError as error:
        if found := cache.built_by_any_tool("library", key, product):
            return found
        raise ToolchainError(f"the cache in {cache.directory()} has no such build for this CPU, and {error}") from None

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
                header = _precompiled_header(compiler, [*all_flags, *_FEW_INTRINSICS])
                ways = ["-include", str(header), *_FEW_INTRINSICS, *_in_parallel(compiler, source)]
                compiler.compile(file, library, [*ways, *padding, *all_flags])
                return
        compiler.compile(file, library, [*padding, *all_flags])

    return cache.fetch("library", key, product, compile_library, compiler.identity)


def load(
    source: str,
    declarations: str,
    target: Target,
    *,
    sanitize: bool = False,
    extra_flags: tuple[str, ...] = (),
    optional_flags: tuple[str, ...] = (),
    shared_symbols: bool = False,
    before_opening: Callable[[], object] = lambda: None,
) -> Any:
    """Builds `source`, and opens it as `open_library` does."""
    _check_sanitizer(sanitize)
    path = build(source, target, sanitize=sanitize, extra_flags=extra_flags, optional_flags=optional_flags)
    before_opening()
    return open_library(path, declarations, shared_symbols=shared_symbols)


def open_library(image: Image, declarations: str, *, shared_symbols: bool = False) -> Any:
    """A cffi library with the given `cdef` declarations.

    The library is unmapped with its last reference, and its functions do not count: keep it for as long as you keep
    them. With `shared_symbols` it stays for good instead, and libraries loaded later may use its symbols.
    """
    _check_sanitizer(sanitizers.are_on())
    mode = os.RTLD_NOW | (os.RTLD_GLOBAL | os.RTLD_NODELETE if shared_symbols else os.RTLD_LOCAL)
    try:
        with contextlib.nullcontext(str(image)) if isinstance(image, Path) else system.as_file(image) as path:
            return ffi_for(declarations).dlopen(path, mode)
    except OSError as error:
        if "failed to map segment" in str(error) and isinstance(image, Path):
            raise ToolchainError(f"cannot execute code from {cache.directory()}; {cache.ADVICE}") from error
        raise ToolchainError(str(error)) from error


def _check_sanitizer(sanitize: bool) -> None:
    """AddressSanitizer ends a process that loads it late."""
    if sanitize and not hasattr(ctypes.CDLL(None), "__asan_init"):
        runtime = f"$(cc -print-file-name={system.GCC_SANITIZER})"
        raise ToolchainError(f"a sanitized build needs Python started with {system.PRELOAD}={runtime}")


@functools.lru_cache(maxsize=256)
def ffi_for(declarations: str) -> Any:
    """The FFI that knows the types in `declarations`.

    It is of cffi's out-of-line kind, because the in-line kind holds on to every library that it has opened.
    """
    namespace: dict[str, Any] = {}
    exec(declarations_module(declarations), namespace)
    return namespace["ffi"]


def declarations_module(declarations: str, known: bytes | None = None) -> bytes:
    """The Python that `ffi_for` runs. It takes long to make, so whoever has it from another process may pass it in."""
    if declarations not in _declaration_modules:
        key = [declarations, _cffi_backend.__version__]
        if (module := known or cache.recall("declarations", key)) is None:
            cache.remember("declarations", key, module := _compiled_declarations(declarations))
        _declaration_modules[declarations] = module
    return _declaration_modules[declarations]


def _compiled_declarations(declarations: str) -> bytes:
    import cffi.recompiler  # With its parser of C, it takes longer to import than a warm start does.

    builder, module = cffi.FFI(), io.StringIO()
    builder.cdef(declarations)
    cffi.recompiler.make_py_source(builder, "declarations", module)
    return module.getvalue().encode()


def _in_parallel(compiler: CCompiler, source: str) -> list[str]:
    """The flag, if any, that has GCC's link-time optimiser compile a large file's functions on several cores."""
    cores = cpu.default_threads() if len(source) > _LARGE_SOURCE and "Free Software" in compiler.version else 1
    return [f"-flto={cores}"] if cores > 1 else []


def _precompiled_header(compiler: CCompiler, all_flags: list[str]) -> Path:
    """A header for `-include`. GCC and Clang both replace it with the `.gch` file beside it."""

    def precompile(output: Path) -> None:
        output.with_suffix("").write_text(_INCLUDE_KERNEL_HEADER + "\n")
        code_flags = [flag for flag in all_flags if flag not in system.LINK_FLAGS]
        compiler.compile(INCLUDE_DIR / _KERNEL_HEADER, output, code_flags, "c-header")

    setting = [*compiler.identity, *all_flags, digest_of(INCLUDE_DIR), *sorted(cpu.features())]
    # Clang rejects a precompiled header whose sources were merely touched.
    key = (str(cache.directory()), *setting, *(str(file.stat().st_mtime_ns) for file in files_in(INCLUDE_DIR)))
    # Checking its many megabytes once is enough, as it is never written again.
    if key not in _checked_headers or not _checked_headers[key].exists():
        _checked_headers[key] = cache.fetch("header", key[1:], "prefix.h.gch", precompile)
    return _checked_headers[key].with_suffix("")
