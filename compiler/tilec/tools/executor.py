"""The executor: the target and threads that a tool runs its kernels on, or else the interpreter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilec_runtime.build import sanitizers
from tilec_runtime.platform.cpu import default_threads
from tilec_runtime.ranks import group_of
from tilec_runtime.targets import resolve_target

if TYPE_CHECKING:
    from tilec.jit.kernel import Kernel


@dataclass(frozen=True)
class Executor:
    target: str | None = None
    threads: int | None = None
    interpret: bool = False

    def __post_init__(self) -> None:
        """Reports a bad target once, before any kernel is tried on it."""
        resolve_target(self.target, runnable=not self.interpret)

    def apply(self, kernel: Kernel) -> Kernel:
        return kernel.options(target=self.target, threads=self.threads, interpret=self.interpret)

    def __str__(self) -> str:
        ranks = f", on each of {size} ranks" if (size := group_of().size) > 1 else ""
        if self.interpret:
            return f"the interpreter{ranks}"
        threads = self.threads or default_threads()
        sanitized = ", sanitized" * sanitizers.are_on()
        return f"{resolve_target(self.target).name}, {threads} thread{'s' * (threads != 1)}{sanitized}{ranks}"
