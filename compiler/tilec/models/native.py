"""Builds a module's driver and kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path

from tilec.diagnostics import CompileError
from tilec.graph.building import kernel_of
from tilec.graph.driver.binaries import Builds
from tilec.graph.driver.calls import Call
from tilec.graph.driver.linking import Linked, Linker, NeedsPythonError, layouts_of
from tilec.graph.driver.source import DriverSource, Segment
from tilec.graph.sizes import Requirement
from tilec.ir.schedule import Schedule
from tilec.jit.compiled import CompiledKernel
from tilec.jit.kernel import Kernel
from tilec.models.assembly import unsupported
from tilec.models.files import Native
from tilec.models.module import Module
from tilec_runtime.build import progress
from tilec_runtime.build.toolchain import Image
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import Target

KernelKey = tuple[Hashable, ...]


def key_of(call: Call) -> KernelKey:
    """The same for calls that share a schedule."""
    return call.text, *layouts_of(call)


def build(module: Module, target: Target, schedules: Mapping[KernelKey, Schedule] | None = None) -> Native:
    """Without `schedules`, each kernel has its tuned one, or the default."""
    with Builds(target) as builds:
        source, requirements = link(module, target, Linker(), builds.start, schedules)
        built = builds.finish(source)
    # The cache may lose the files before the model is saved.
    shared, kernels = ([*map(_held, images)] for images in (built.shared, built.kernels))
    return Native(
        built._replace(shared=shared, kernels=kernels, driver=_held(built.driver)), source.sites, requirements
    )


def _held(image: Image) -> Image:
    return image.read_bytes() if isinstance(image, Path) else image


def link(
    module: Module,
    target: Target,
    linker: Linker,
    on_compiled: Callable[[CompiledKernel], object] = lambda _: None,
    schedules: Mapping[KernelKey, Schedule] | None = None,
) -> tuple[DriverSource, tuple[Requirement, ...]]:
    """The driver's C, and what its kernels require of the sizes."""
    kernels: dict[str, Kernel] = {}
    linked: list[Linked] = []
    problems = []
    for done, call in enumerate(module.calls):
        progress.count("generating C", done, len(module.calls))
        if call.text not in kernels:
            kernels[call.text] = kernel_of(call).options(target=target.name, interpret=False)
        kernel = kernels[call.text]
        try:
            linked.append(linker.link(kernel.with_schedule(schedules[key_of(call)]) if schedules else kernel, call))
        except (CompileError, ArgumentError, NeedsPythonError) as error:
            problems.append((call.name, getattr(error, "message", str(error)).partition("\n")[0], call.label))
        else:
            on_compiled(linked[-1].compiled)
    if problems:
        raise unsupported(module.name, problems)
    operands = ["arena", "weights", *(port.name for port in (*module.inputs, *module.outputs))]
    source = DriverSource([Segment(list(zip(module.calls, linked, strict=True)), operands)], module.sizes)
    firsts: dict[object, Requirement] = {}
    for requirement in (each for call in linked for each in call.requirements):
        firsts.setdefault(requirement[:3], requirement)
    return source, tuple(firsts.values())
