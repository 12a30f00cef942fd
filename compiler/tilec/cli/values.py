"""The `name=VALUE` arguments of the command line."""

import ast
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tilec.formats import data_files
from tilec.formats.arrays import DTYPE_NAMES, Array, is_float, normal, parse_dtype, parse_shape
from tilec_runtime.errors import ArgumentError
from tilec_runtime.ranks import group_of

_GENERATED = re.compile(r"(random|zeros|ones):(.*)")
_ARCHIVE = re.compile(r"(.+\.(?:npz|safetensors))(?::(.+))?")
_RAW = re.compile(r"(.+):([^:]*):([^:]*)")

_NAMED_VALUES: dict[str, Any] = {
    "inf": math.inf,
    "nan": math.nan,
    "true": True,
    "false": False,
    "none": None,
    **{name: dtype for dtype, name in DTYPE_NAMES.items()},
    **{f"DT_{name.upper()}": dtype for dtype, name in DTYPE_NAMES.items()},
}


def parse_assignments(assignments: Iterable[str], *, any_names: bool = False) -> dict[str, Any]:
    """`any_names` is for a model, whose inputs may have names such as `input.1`."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or not (name.isidentifier() or (name and any_names)):
            raise ArgumentError(f"expected name=VALUE, not {assignment!r}")
        if name in values:
            raise ArgumentError(f"{name} is given twice")
        try:
            values[name] = parse_value(with_mpi_rank(text), seed=name + " " * group_of().rank)
        except ArgumentError as error:
            raise ArgumentError(f"{name}: {error}") from error
    return values


def with_mpi_rank(text: str) -> str:
    return text.replace("{rank}", str(group_of().rank))


def parse_value(text: str, seed: str = "") -> Any:
    """A literal, the contents of a file, or a generated array. Random data depends only on `text` and `seed`."""
    try:
        return ast.literal_eval(_ReplaceNames().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        pass
    if text.isidentifier():
        return text  # The shell has taken the quotes from a string.
    array = _parse_array(text, seed)
    return array if array.ndim else array.item()


class _ReplaceNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_NAMED_VALUES[node.id]) if node.id in _NAMED_VALUES else node


def _parse_array(text: str, seed: str) -> Array:
    if text.endswith(".npy"):
        return data_files.read_npy(_path(text))
    if match := _ARCHIVE.fullmatch(text):
        read = data_files.read_npz if match[1].endswith(".npz") else data_files.read_safetensors
        return read(_path(match[1]), match[2])
    if match := _GENERATED.fullmatch(text):
        shape, colon, dtype = match[2].partition(":")
        if not colon:
            raise ArgumentError(f"{text!r} lacks a shape or a dtype; write it like {match[1]}:32x64:fp32")
        return _generate(match[1], parse_shape(shape), parse_dtype(dtype), seed)
    match = _RAW.fullmatch(text)
    # A bare word that names no file is more likely a misspelt generator.
    if match and not match[1].endswith(".npy") and (not match[1].isalpha() or _path(match[1]).exists()):
        return data_files.read_raw(_path(match[1]), parse_shape(match[2]), parse_dtype(match[3]))
    raise ArgumentError(
        f"cannot understand {text!r}; a value is a literal (2.0, [20,24], None), a file (x.npy, data.npz:KEY, "
        "model.safetensors:KEY, x.bin:32x32:fp32) or generated (random:32x64:fp32, zeros:8:int32)"
    )


def _path(text: str) -> Path:
    # Not every shell expands the tilde in name=~/file.
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def _generate(kind: str, shape: tuple[int, ...], dtype: np.dtype[Any], seed: str) -> Array:
    generator = np.random.default_rng(list(seed.encode()))
    try:
        if kind != "random":
            return np.full(shape, kind == "ones", dtype)
        if dtype.kind == "c":
            return normal(generator, shape, dtype).astype(dtype)
        if is_float(dtype):
            drawn = generator.standard_normal(shape) if dtype.itemsize == 8 else generator.standard_normal(shape, "f4")
            return drawn.astype(dtype, copy=False)
        return generator.integers(2 if dtype.kind == "b" else 100, size=shape, dtype=dtype)
    except (MemoryError, ValueError) as error:
        raise ArgumentError(f"the array is too large: {error}") from error
