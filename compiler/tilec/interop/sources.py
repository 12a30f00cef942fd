"""Makes a model from whatever it is given, by way of the importer for that."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from tilec.graph.freezing import checked_bits
from tilec.jit.options import Options
from tilec.models import recognition
from tilec.models.assembly import Imported, assemble
from tilec.models.model import Model
from tilec_runtime.build import progress
from tilec_runtime.errors import ArgumentError, ToolchainError


def model_from(
    source: Any,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    bits: Any = None,
    settings: Options | None = None,
) -> Model:
    """Its native code is not yet built."""
    bits = checked_bits(bits)
    progress.count("importing", 0, 1)
    imported = _imported(source, example_inputs, dynamic_shapes)
    return Model(*assemble(imported, bits), settings, reference=imported.reference)


def _imported(source: Any, example_inputs: Any, dynamic_shapes: Any) -> Imported:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and recognition.is_saved(path):
        raise ArgumentError(f"{path} is compiled already; open it with tilec.load")
    try:
        if path and path.suffix != recognition.PROGRAM_SUFFIX:
            from tilec.interop.onnx.importer import import_file

            return import_file(path, example_inputs, dynamic_shapes)
        torch = sys.modules.get("torch")
        if path or (torch and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)):
            from tilec.interop.torch.exported import import_source

            return import_source(path or source, example_inputs, dynamic_shapes)
    except ModuleNotFoundError as error:
        if error.name not in ("onnx", "torch"):
            raise
        advice = "'tilec[onnx]'" if error.name == "onnx" else "torch"
        raise ToolchainError(f"reading {path} needs the package {error.name}; pip install {advice}") from None
    raise ArgumentError(
        "a model's source is a torch.nn.Module, an ExportedProgram or the path of an .onnx file, "
        f"not a value of type {type(source).__name__}"
    )
