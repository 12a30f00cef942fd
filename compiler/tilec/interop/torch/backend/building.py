"""Makes the kernels of a plan, and builds them side by side before any of them runs."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from tilec.api import explain
from tilec.diagnostics import CompileError
from tilec.formats.whole_files import write_into
from tilec.interop.torch.backend.graph import Node, is_symbolic, with_values
from tilec.interop.torch.backend.planning import Launch, Plan
from tilec.interop.torch.backend.steps import Sizes, evaluator, for_kernel, run_in_torch
from tilec.jit.kernel import Kernel
from tilec.jit.program import load, loads
from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import cpu

_kernels: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()


class RefusedError(Exception):
    """The compiler does not take the text of these nodes, for these reasons."""

    def __init__(self, reasons: dict[str, str]) -> None:
        self.reasons = reasons


def built_kernels(
    plan: Plan, constants: Mapping[Node, Any], sizes: Sizes, folder: Path | None, *, explains: bool
) -> dict[str, Kernel]:
    """By their texts. While one kernel's C is being compiled, the next one's is generated."""
    kernels: dict[str, Kernel] = {}
    refused: dict[str, str] = {}
    seen: set[Any] = set()
    with ThreadPoolExecutor(cpu.default_threads()) as pool:
        for launch, arguments, results in _examples(plan, constants, sizes):
            if (key := (launch.text, *(getattr(x, "strides", None) for x in (*arguments, *results)))) in seen:
                continue
            seen.add(key)
            kernel = kernels[launch.text] = kernels.get(launch.text) or _kernel(launch, folder)
            try:
                for job in kernel.lower(*arguments).libraries(tuple(results) or None):
                    if job not in seen:
                        seen.add(job)
                        pool.submit(job.build)  # If it fails, so will the call.
            except (CompileError, ArgumentError) as error:
                if folder and (folder / launch.file_name).read_text(encoding="utf-8-sig") != launch.text:
                    raise
                refused |= _culprits(plan, launch, error)
                continue
            if explains:
                explain(kernel, *arguments)
    if refused:
        raise RefusedError(refused)
    return kernels


def _kernel(launch: Launch, folder: Path | None) -> Kernel:
    """A file that is already there is used as it is, so that it can be edited."""
    if folder:
        if not (path := folder / launch.file_name).exists():
            write_into(folder, {path.name: launch.text})
        edited: Kernel = getattr(load(os.fspath(path)), launch.name)
        return edited.with_settings(any_sizes=True)
    if (kernel := _kernels.get(launch.text)) is None:
        kernel = _kernels[launch.text] = getattr(loads(launch.text), launch.name).with_settings(any_sizes=True)
    return kernel


def _culprits(plan: Plan, failed: Launch, error: Exception) -> dict[str, str]:
    """The node whose line is at fault, in every kernel that has this text. If that is not known, all of their nodes."""
    spans = [error.span, *error.callers] if isinstance(error, CompileError) else []
    lines = [span.line - 1 for span in spans if span and not span.source.name.startswith("<library>")]
    reason = f"the compiler refuses it: {getattr(error, 'message', str(error)).partition(chr(10))[0]}"
    culprits: dict[str, str] = {}
    for launch in (step for step in plan.steps if isinstance(step, Launch) and step.text == failed.text):
        at_fault = [launch.lines[line] for line in lines[:1] if line < len(launch.lines)]
        nodes = [node for node in at_fault if node and not node.is_view] or [
            *filter(None, launch.lines),
            *launch.results,
        ]
        culprits |= {node.name: reason for node in nodes}
    return culprits


def _examples(plan: Plan, constants: Mapping[Node, Any], sizes: Sizes) -> Any:
    """Each launch, with arguments and results that are laid out as its own will be. Their memory is never touched."""
    of_size, known = evaluator(sizes), dict(constants)

    def example(node: Any) -> Any:
        if is_symbolic(node):
            return of_size(node)
        if node not in known:
            if node in plan.strides:
                shape, strides = with_values((node.shape, plan.strides[node]), id, of_size)
                known[node] = torch.empty_strided(shape, strides, dtype=node.dtype, device="cpu")
            else:
                known[node] = run_in_torch(node, {node.args[0]: example(node.args[0])}, of_size)
        return known[node]

    for launch in (step for step in plan.steps if isinstance(step, Launch)):
        yield launch, *([for_kernel(example(x)) for x in things] for things in (launch.arguments, launch.results))
        known = dict(constants)
