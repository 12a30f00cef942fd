"""Builds a driver and its kernels. While one kernel's C is being compiled, the next one's is generated."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from tilec.graph.driver.source import DriverSource
from tilec.jit.compiled import CompiledKernel
from tilec_runtime import launch, routines
from tilec_runtime.build import progress, toolchain
from tilec_runtime.driver import Binaries, optional_flags
from tilec_runtime.platform import cpu
from tilec_runtime.targets import TARGETS, Target
from tilec_runtime.workers import Workers


class Builds:
    """Leaving its `with` block drops the builds that have not begun, and waits for the others."""

    def __init__(self, target: Target) -> None:
        self._target, self._workers = target, Workers(cpu.default_threads(), "tilec-worker")
        self._started: dict[launch.Library, Future[Path] | None] = {}

    def __enter__(self) -> Builds:
        return self

    def __exit__(self, *_: object) -> None:
        for future in [future for future in self._started.values() if future and not future.cancel()]:
            future.exception()

    def start(self, kernel: CompiledKernel) -> None:
        for library in kernel.code.libraries(self._target):
            self._start(library)

    def finish(self, source: DriverSource) -> Binaries:
        """Waits for all the builds."""
        self._start(driver := launch.Library(source.library, TARGETS["scalar"]))
        paths = dict(self._results())
        names = routines.with_dependencies(name for kernel in source.kernels for name in kernel.code.routines)
        shared = [paths.get(each) or each.build() for each in launch.shared_libraries(names, self._target)]
        kernels = [paths[kernel.code.libraries(self._target)[-1]] for kernel in source.kernels]
        flags, declarations = optional_flags(self._target, names), toolchain.declarations_module(launch.DECLARATIONS)
        return Binaries(self._target, flags, names, [*shared], [*kernels], paths[driver], declarations)

    def _start(self, library: launch.Library) -> None:
        if library not in self._started:
            self._started[library] = None
            with contextlib.suppress(RuntimeError):  # From Python 3.12 on, no thread starts at exit.
                self._started[library] = self._workers.submit(library.build)

    def _results(self) -> Iterator[tuple[launch.Library, Path]]:
        for done, (library, future) in enumerate(self._started.items()):
            progress.count("compiling C", done, len(self._started))
            yield library, future.result() if future else library.build()
