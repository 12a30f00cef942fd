"""Calls into compiled kernels, and serves their callbacks. include/tilec/launch.h is the other half."""

import contextlib
import ctypes
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilec_runtime import routines
from tilec_runtime.build import c_compiler, processes, sanitizers, toolchain
from tilec_runtime.platform import openmp
from tilec_runtime.targets import TARGETS, Target

DECLINED = -1
"""TC_DECLINED: the status of a call that did nothing, because of where its operands lie or because one is read-only."""

_HOST_HEADER = (toolchain.INCLUDE_DIR / "tilec/kernel/host.h").read_text(encoding="utf-8")
DECLARATIONS = re.sub(r"(?m)^#.*", "", _HOST_HEADER) + "void tc_entry(void); extern void *tc_functions[1];"


class ThreadCount(NamedTuple):
    most: int
    inherits_openmp_count: bool
    """Whether `omp_set_num_threads` lowers it, which is how PyTorch and threadpoolctl set theirs."""


class Operand(NamedTuple):
    """A tc_operand: the bytes that a tensor spans, and what a call must check of its address."""

    low: int = 0
    high: int = 0
    alignment: int = 1
    is_ndarray: bool = False
    written: bool = False


class Pair(NamedTuple):
    """A tc_pair: two operands that must not overlap, unless they `may_alias_exactly` and are the same array."""

    first: int
    second: int
    may_alias_exactly: bool


@dataclass
class FailureError(Exception):
    """What a kernel said through TC_FAIL. The site is negative if no one line is at fault."""

    site: int
    message: str


class Library(NamedTuple):
    source: str
    target: Target
    optional_flags: tuple[str, ...] = ()

    def build(self) -> Path:
        source, target, flags = self
        return toolchain.build(source, target, sanitize=sanitizers.are_on(), optional_flags=flags)

    def load(self, **options: Any) -> Any:
        source, target, flags = self
        sanitize = sanitizers.are_on()
        return toolchain.load(source, DECLARATIONS, target, sanitize=sanitize, optional_flags=flags, **options)


class Code(NamedTuple):
    """A kernel's C, and the libraries of `routines` that it calls."""

    text: str
    entry_points: str
    parameter_types: tuple[str, ...]
    """Those of `tc_entry`, after the descriptor."""
    routines: tuple[str, ...]

    def libraries(self, target: Target) -> list[Library]:
        """The libraries whose symbols the kernel uses, and then its own."""
        own = Library(self.text + self.entry_points, target, target.kernel_flags)
        return [*shared_libraries(self.routines, target), own]


class Entry:
    """A loaded kernel. `call(descriptor.pointer, *arguments)` takes those not in the descriptor; it gives a status."""

    def __init__(self, code: Code, target: Target) -> None:
        *shared, own = code.libraries(target)
        with contextlib.suppress(c_compiler.NoCompilerError):  # The cache may hold them all.
            c_compiler.find()  # once, and not on each thread
        missing = [library for library in shared if library not in _opened]
        with processes.in_background(library.build for library in missing) as wait:
            # The library is unmapped with this object.
            self._library = own.load(before_opening=lambda: (wait(), *map(open_shared, missing)))
        types = ", ".join(["const tc_descriptor *", *code.parameter_types])
        self.call: Callable[..., int] = _ffi().cast(f"int (*)({types})", self._library.tc_entry)


class Descriptor:
    """A tc_descriptor, with the memory that it points to: all of a call that does not depend on addresses."""

    def __init__(
        self, threads: ThreadCount, symbols: Sequence[int], operands: Sequence[Operand], pairs: Sequence[Pair] = ()
    ) -> None:
        new = _ffi().new
        self._arrays = new("tc_pair[]", pairs), new("tc_operand[]", operands), new("int64_t[]", symbols)
        self._host = host = _host()
        of_process = host.pointer, host.report, object.__basicsize__
        self.pointer = new("tc_descriptor *", (*of_process, *threads, len(pairs), *self._arrays))


def reason_for_stop() -> BaseException:
    """Why this thread's kernel gave a positive status: a FailureError, or what a signal handler or `print` raised."""
    error: BaseException = vars(_stops).pop("error")
    return error


_LAUNCHER = Library('#include "tilec/launch.c"\n', TARGETS["scalar"])
_opened: dict[Library, Any] = {}


def shared_libraries(names: Iterable[str], target: Target) -> list[Library]:
    """The launcher, and these libraries of routines. A process opens each once, for all its kernels."""
    sources = {name: "\n".join(['#include "tilec/kernel.h"', *routines.definitions(name), ""]) for name in names}
    return [_LAUNCHER, *(Library(source, target, target.library_flags(name)) for name, source in sources.items())]


def open_shared(library: Library, image: toolchain.Image | None = None) -> Any:
    """Opens one of the `shared_libraries`, unless it is open. Without an `image` of it, it is built."""
    if library not in _opened:
        loaded = toolchain.open_library(image or library.build(), DECLARATIONS, shared_symbols=True)
        if library is _LAUNCHER:
            loaded.tc_init_launcher(_ffi().cast("bool *", ctypes.addressof(openmp.pool_is_unusable)))
        _opened[library] = loaded
    return _opened[library]


@functools.cache
def _ffi() -> Any:
    return toolchain.ffi_for(DECLARATIONS)


# Callbacks


_stops = threading.local()
exchanges = threading.local()
"""Its `current` performs the collectives of the kernel that this thread is running."""


class _Host:
    """The callbacks of a tc_host. An exception cannot pass through C, so it is kept for later, and stops the kernel."""

    def __init__(self) -> None:
        ffi = _ffi()
        callback = functools.partial(
            ffi.callback, error=1, onerror=lambda _, error, __: setattr(_stops, "error", error)
        )
        self.report = callback(dict(ffi.typeof("tc_descriptor").fields)["report"].type, _report)
        answers = {"print": _print, "interrupted": _run_signal_handlers, "collective": _collective}
        self._callbacks = {name: callback(field.type, answers[name]) for name, field in ffi.typeof("tc_host").fields}
        self.pointer = ffi.new("tc_host *", self._callbacks)


@functools.cache
def _host() -> _Host:
    return _Host()


class _Omitted:
    """Stands for the values that did not fit in a failure's record."""

    def __format__(self, _: str) -> str:
        return "..."


def _text(message: Any) -> str:
    template: str = _ffi().string(message.format).decode(errors="replace")
    values = [(v.integer, v.real, bool(v.integer))[v.kind] for v in message.values[0 : message.count]]
    return template.format(*values, *[_Omitted()] * template.count("{"))


def _report(failure: Any) -> int:
    raise FailureError(failure.site, _text(failure))


def _print(message: Any) -> int:
    print(_text(message), end="", file=sys.stdout)
    return 0


def _collective(site: int, channel: int, *arguments: Any) -> int:
    *words, source, destination, rank, shape = arguments
    kind, combine, dtype = (_ffi().string(word).decode() for word in words)
    addresses = (int(_ffi().cast("intptr_t", pointer)) for pointer in (source, destination))
    exchanges.current(site, channel, kind, combine, dtype, *addresses, tuple(shape[0:rank]) if rank else ())
    return 0


def _run_signal_handlers() -> int:
    return int(ctypes.pythonapi.PyErr_CheckSignals())
