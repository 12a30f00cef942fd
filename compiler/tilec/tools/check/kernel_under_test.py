"""Resolves `PROGRAM[:KERNEL]` to kernels, each with its golden."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilec.frontend.syntax.reading import bundled_directory
from tilec.jit.program import kernels_of, load, path_of
from tilec.tools.calls import Arguments, bind, describe_arguments, signature_text
from tilec.tools.check.compare import DEFAULT, Tolerance
from tilec.tools.check.finite_differences import Differences
from tilec.tools.check.golden import Case, Golden, execute_golden_file, golden_path
from tilec_runtime.caching import cached_property
from tilec_runtime.errors import ArgumentError

if TYPE_CHECKING:
    from tilec.jit.kernel import Kernel


@dataclass(frozen=True)
class KernelUnderTest:
    """A kernel that a tool works on, with its golden and its test cases."""

    kernel: Kernel
    path: Path | None
    """None for one that was given from Python."""
    given_golden: Golden | None = None
    given_tolerance: Tolerance | None = None

    @property
    def name(self) -> str:
        name = self.kernel.name
        return f"{self.path.stem}:{name}" if self.path and self.path.stem != name else name

    @cached_property
    def golden(self) -> Golden | None:
        """None without a golden file. The file is Python, so it is run only when something needs it."""
        if self.given_golden or not self.path:
            return self.given_golden
        path = golden_path(self.path)
        return Golden(path, self.kernel.name, execute_golden_file(path)) if path.exists() else None

    def tolerance(self, arguments: Arguments) -> Tolerance:
        return self.given_tolerance or (self.golden.tolerance(arguments) if self.golden else DEFAULT)

    def listed_cases(self) -> list[Case]:
        return self.golden.cases() if self.golden else []

    def cases(self, values: Arguments) -> list[Case]:
        """The one case that `values` make, or without any those of the golden file."""
        if values:
            return [Case(describe_arguments(values), lambda: values)]
        if listed := self.listed_cases():
            return listed
        if all(parameter.default is not parameter.empty for parameter in self.kernel.signature.parameters.values()):
            return [Case("no arguments", dict)]
        assert self.path is not None
        raise ArgumentError(
            f"{signature_text(self.kernel)} needs arguments: give them as name=VALUE, "
            f"or list {self.kernel.name}_cases in {golden_path(self.path)}"
        )

    def first_arguments(self, values: Arguments) -> dict[str, Any]:
        """Those of the first case, with defaults filled in."""
        return bind(self.kernel, self.cases(values)[0].arguments())


def kernel_and_arguments(
    reference: str, values: Arguments, wrt: tuple[str, ...] | None
) -> tuple[KernelUnderTest, Arguments]:
    """Those of the first case. Unless `wrt` is None it is the gradient, with random `grad_outputs`."""
    tested = find_kernel(reference)
    arguments = tested.first_arguments(values)
    if wrt is None:
        return tested, arguments
    differences = Differences(tested.kernel, arguments, wrt)
    return KernelUnderTest(differences.kernel, None), differences.arguments


def bundled_programs() -> list[Path]:
    return programs_in(bundled_directory())


def programs_in(folder: Path) -> list[Path]:
    """The programs at any depth, apart from those in hidden folders such as a virtual environment."""
    paths = sorted(folder.rglob("*.tile"))
    return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def split_reference(reference: str) -> tuple[str, str | None]:
    """The program and the kernel. A colon may also be part of a path."""
    program, _, kernel = reference.rpartition(":")
    return (program, kernel) if program and kernel.isidentifier() else (reference, None)


def kernels_in(program: str | Path) -> list[KernelUnderTest]:
    """Every kernel of a file or a bundled program, in source order."""
    loaded = load(program)
    path = path_of(loaded)
    assert path is not None
    return [KernelUnderTest(kernel, path) for kernel in kernels_of(loaded).values()]


def find_kernel(reference: str) -> KernelUnderTest:
    """The kernel named, else the one named like its file, else the only one."""
    program, name = split_reference(reference)
    kernels = kernels_in(program)
    if not kernels:
        raise ArgumentError(f"{program} has no kernel; mark one with @jit")
    for tested in kernels:
        if (tested.kernel.name == name if name else tested.name == tested.kernel.name) or (
            name is None and len(kernels) == 1
        ):
            return tested
    problem = f"name a kernel, as in {program}:KERNEL" if name is None else f"{program} has no kernel {name!r}"
    raise ArgumentError(f"{problem}; its kernels are {', '.join(tested.kernel.name for tested in kernels)}")
