"""Tells the file of a model from a tile program, at little cost to those who have a program."""

from __future__ import annotations

import contextlib
from pathlib import Path

MAGIC = b"\x89tilec\r\n"  # As in PNG, it is not text, and shows whether line ends have been converted.
SAVED_SUFFIX, ONNX_SUFFIX, PROGRAM_SUFFIX = ".tilec", ".onnx", ".pt2"


def is_saved(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        if path.suffix != SAVED_SUFFIX and path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return path.suffix == SAVED_SUFFIX


def is_model(path: Path) -> bool:
    """Whether it is a saved model, or the source of one."""
    return path.suffix.lower() in (ONNX_SUFFIX, PROGRAM_SUFFIX) or is_saved(path)
