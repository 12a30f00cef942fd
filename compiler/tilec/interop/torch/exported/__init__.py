"""Imports a whole model from PyTorch, by way of `torch.export` and the converters of the backend.

tracing      exports a module, and tries whether its trace holds where a dynamic size is 1.
program      turns an `ExportedProgram` into a graph.
assumptions  finds what the trace assumed of the dynamic sizes.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from tilec.interop.torch.exported.program import import_program
from tilec.interop.torch.exported.tracing import import_module
from tilec.models.assembly import Imported
from tilec_runtime.errors import ArgumentError


def import_source(source: Any, example_inputs: Any, dynamic_shapes: Any) -> Imported:
    """Imports a module, an `ExportedProgram`, or the file of one."""
    if isinstance(source, torch.nn.Module):
        return import_module(source, example_inputs, dynamic_shapes)
    if dynamic_shapes is not None:
        raise ArgumentError("an ExportedProgram has its dynamic shapes already; give them to torch.export.export")
    if not isinstance(source, Path):
        return import_program(source, "model")
    try:
        program = torch.export.load(source)
    except Exception as error:  # Its archive, its JSON and its tensors each have exceptions of their own.
        raise ArgumentError(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from None
    return import_program(program, source.stem, keeps_program=True)
