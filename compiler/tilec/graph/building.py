"""Makes the kernels of a plan, and compiles them side by side before any of them runs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tilec.diagnostics import CompileError
from tilec.graph.arrays import Strided, allocate, kernel_argument, view_of
from tilec.graph.ir import Node
from tilec.graph.plan import KernelCall, Plan
from tilec.graph.sizes import Bindings, evaluate
from tilec.jit.binding.packed import zeroed_memory as zeroed_memory
from tilec.jit.kernel import Kernel as Kernel
from tilec.jit.program import Program, load, loads
from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import cpu
from tilec_runtime.workers import in_background

_kernels: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()


class RefusedError(Exception):
    """The compiler does not take the text of some nodes. An importer can make those external, and plan again."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"%{name}: {reason}" for name, reason in reasons.items()))
        self.reasons = reasons
        """By the names of the nodes."""


def kernel_of(call: KernelCall) -> Kernel:
    """The kernel that its text defines. All who hold a kernel for that text share it."""
    if (kernel := _kernels.get(call.text)) is None:
        kernel = _kernels[call.text] = _kernel_in(loads(call.text), call)
    return kernel


def _kernel_in(program: Program, call: KernelCall) -> Kernel:
    kernel: Kernel = getattr(program, call.name)
    return kernel.with_settings(any_sizes=True)


def build_kernels(
    plan: Plan,
    constants: Mapping[Node, Any],
    bindings: Bindings,
    folder: Path | None = None,
    inspect: Callable[..., object] | None = None,
) -> dict[str, Kernel]:
    """The plan's kernels by their texts, compiled for a call with these bindings. It may raise `RefusedError`.

    With a `folder`, each kernel is read from its `file_name` there, which a user may have edited. `inspect` is called
    with each kernel and example arguments. While one kernel's C is being compiled, the next one's is generated.
    """
    kernels: dict[str, Kernel] = {}
    refused: dict[str, str] = {}
    seen: set[Any] = set()
    with in_background(cpu.default_threads()) as start:
        for call in plan.kernel_calls:
            arguments, results = example_arguments(plan, call, constants, bindings)
            if (key := (call.text, *(getattr(x, "strides", None) for x in (*arguments, *results)))) in seen:
                continue
            seen.add(key)
            path = folder and folder / call.file_name
            if call.text not in kernels:
                kernels[call.text] = _kernel_in(load(path), call) if path else kernel_of(call)
            try:
                for library in kernels[call.text].lower(*arguments).libraries(tuple(results) or None):
                    if library not in seen:
                        seen.add(library)
                        start(library.build)  # If it fails, so will the call.
            except (CompileError, ArgumentError) as error:
                if path and path.read_text(encoding="utf-8-sig") != call.text:
                    raise
                for alike in (each for each in plan.kernel_calls if each.text == call.text):
                    refused |= blame(alike, error)
                continue
            if inspect:
                inspect(kernels[call.text], *arguments)
    if refused:
        raise RefusedError(refused)
    return kernels


def blame(call: KernelCall, error: Exception) -> dict[str, str]:
    """The reason for the node whose line the compiler refused, by its name. If that is not known, for all of them."""
    spans = [error.span, *error.callers] if isinstance(error, CompileError) else []
    lines = [span.line - 1 for span in spans if span and not span.source.name.startswith("<library>")]
    at_fault = [call.origins[line] for line in lines[:1] if line < len(call.origins)]
    nodes = [node for node in at_fault if node and not node.op.viewed] or [*filter(None, call.origins), *call.results]
    reason = f"the compiler refuses it: {getattr(error, 'message', str(error)).partition(chr(10))[0]}"
    return {node.name: reason for node in nodes}


def example_arguments(
    plan: Plan, call: KernelCall, constants: Mapping[Node, Any], bindings: Bindings
) -> tuple[list[Any], list[Any]]:
    """Arguments and results that are laid out as the call's own will be. Their memory is never touched."""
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

    return list(map(example, call.arguments)), list(map(example, call.results))
