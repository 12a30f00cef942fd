"""Imports a whole model from PyTorch, by way of `torch.export` and the converters of the backend.

tracing         exports a module.
program         turns an `ExportedProgram` into a graph, after its `decompositions`.
floats          computes the floats that come of dynamic sizes.
assumptions     finds what the trace assumed of the dynamic sizes, and tries whether it holds where one is 1.
"""

from __future__ import annotations

import weakref
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tilec.interop.torch.exported.program import import_program, run_program
from tilec.interop.torch.exported.tracing import import_module
from tilec.models.assembly import Imported, Reference
from tilec_runtime.errors import ArgumentError

_PROGRAM = "the exported program"


def import_source(source: Any, example_inputs: Any, dynamic_shapes: Any) -> Imported:
    """Imports a module, an `ExportedProgram`, or the file of one."""
    if isinstance(source, torch.nn.Module):
        return import_module(source, example_inputs, dynamic_shapes)
    if dynamic_shapes is not None:
        raise ArgumentError("an ExportedProgram has its dynamic shapes already; give them to torch.export.export")
    if not isinstance(source, Path):
        held = weakref.ref(source)
        return import_program(
            source, "model", Reference(_PROGRAM, lambda: (alive := held()) and partial(run_program, alive))
        )
    try:
        program = torch.export.load(source)
    except Exception as error:  # Its archive, its JSON and its tensors each have exceptions of their own.
        raise ArgumentError(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from None
    return import_program(program, source.stem, Reference(_PROGRAM, lambda: partial(run_program, program)))
