"""Makes the kernels of a plan, and compiles them and their driver before any of them runs."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilec.diagnostics import CompileError
from tilec.frontend.files import compile_lock
from tilec.graph.arrays import Strided, allocate, kernel_argument, view_of
from tilec.graph.driver import calls
from tilec.graph.driver.binaries import Builds
from tilec.graph.driver.calls import describe
from tilec.graph.driver.linking import Linked, Linker, NeedsPythonError, stand_in
from tilec.graph.driver.source import DriverSource
from tilec.graph.ir import Node
from tilec.graph.plan import KernelCall, Plan
from tilec.graph.segments import Segment, segments
from tilec.graph.sizes import Bindings, evaluate
from tilec.jit.kernel import Kernel as Kernel
from tilec.jit.options import Options
from tilec.jit.program import Program, load, loads
from tilec_runtime.driver import Driver
from tilec_runtime.errors import ArgumentError

_kernels: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()


class RefusedError(Exception):
    """The compiler does not take the text of some nodes. An importer can make those external, and plan again."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"%{name}: {reason}" for name, reason in reasons.items()))
        self.reasons = reasons
        """By the names of the nodes."""


def kernel_of(call: KernelCall | calls.Call) -> Kernel:
    """The kernel that its text defines. All who hold a kernel for that text share it."""
    if (kernel := _kernels.get(call.text)) is None:
        kernel = _kernels[call.text] = _kernel_in(loads(call.text), call)
    return kernel


def _kernel_in(program: Program, call: KernelCall | calls.Call) -> Kernel:
    kernel: Kernel = getattr(program, call.name)
    return kernel.with_settings(any_sizes=True)


class Built(NamedTuple):
    """A plan's code."""

    kernels: dict[str, Kernel]
    """By their texts."""
    segments: list[Segment]
    driver: Driver | None
    """It has a function for each segment that has operands."""
    scalars: list[Any]
    sites: list[str]


def build(
    plan: Plan,
    scalars: Iterable[Any] = (),
    folder: Path | None = None,
    inspect: Callable[[Kernel, KernelCall], object] | None = None,
) -> Built:
    """Compiles a plan whose symbols are the `scalars`, for any values of them. It may raise `RefusedError`.

    With a `folder`, each kernel is read from its `file_name` there, which a user may have edited. `inspect` is shown
    each kernel with its first call.
    """
    kernels: dict[str, Kernel] = {}
    refused: dict[str, str] = {}
    linker, linked, options = Linker(), dict[KernelCall, Linked](), Options()
    with Builds(options.runnable_target) as builds:
        for call in plan.kernel_calls:
            path, is_new = folder and folder / call.file_name, call.text not in kernels
            if is_new:
                kernels[call.text] = _kernel_in(load(path), call) if path else kernel_of(call)
            try:
                if options.interprets:
                    kernels[call.text].lower(*map(stand_in, describe(plan, call).arguments)).function  # noqa: B018
                else:
                    with contextlib.suppress(NeedsPythonError):
                        linked[call] = linker.link(kernels[call.text], describe(plan, call))
                        builds.start(linked[call].compiled)
            except (CompileError, ArgumentError) as error:
                if path and path.read_text(encoding="utf-8-sig") != call.text:
                    raise
                refused |= blame(call, error)
                continue
            if inspect and is_new:
                inspect(kernels[call.text], call)
        if refused:
            raise RefusedError(refused)
        parts, scalars = list(segments(plan, linked)), list(scalars)
        if not linked:
            return Built(kernels, parts, None, scalars, [])
        source = DriverSource([part.for_driver(plan, linked) for part in parts if part.number is not None], scalars)
        binaries = builds.finish(source)
    with compile_lock:
        return Built(kernels, parts, Driver(binaries), scalars, source.sites)


def blame(call: KernelCall, error: Exception) -> dict[str, str]:
    """The reason for the node whose line the compiler refused, by its name. If that is not known, for all of them."""
    spans = [error.span, *error.callers] if isinstance(error, CompileError) else []
    lines = [span.line - 1 for span in spans if span and not span.source.name.startswith("<library>")]
    at_fault = [call.origins[line] for line in lines[:1] if line < len(call.origins)]
    nodes = [node for node in at_fault if node and not node.op.viewed] or [*filter(None, call.origins), *call.results]
    reason = f"the compiler refuses it: {getattr(error, 'message', str(error)).partition(chr(10))[0]}"
    return {node.name: reason for node in nodes}


def example_arguments(plan: Plan, call: KernelCall, constants: Mapping[Node, Any], bindings: Bindings) -> list[Any]:
    """Arguments that are laid out as the call's own will be. Their memory is never touched."""
    bases: dict[Node, Any] = {}

    def example(thing: Any) -> Any:
        if not isinstance(thing, Node):
            return evaluate(thing, bindings)
        if thing.is_packed:
            return constants[thing]
        whole = Strided.of(base := plan.base(thing), plan, bindings)
        if base not in bases:
            bases[base] = allocate(whole)
        return kernel_argument(view_of(bases[base], whole, Strided.of(thing, plan, bindings)))

    return list(map(example, call.arguments))
