"""NumPy arrays in the language's terms: its dtype names, and shapes written as `32x64`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tilec.ir.dtypes import DTYPES
from tilec_runtime.errors import ArgumentError

Array = NDArray[Any]

DTYPE_NAMES: dict[np.dtype[Any], str] = {dtype.numpy: name for name, dtype in DTYPES.items()}
BF16 = DTYPES["bf16"].numpy


def is_float(dtype: np.dtype[Any]) -> bool:
    return bool(dtype.kind == "f" or dtype == BF16)


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "c" or is_float(dtype)


def in_parts(array: Array) -> Array:
    """A complex array as a real one with a last axis of 2. Any other stays as it is."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def normal(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """In double precision, and complex if the dtype is."""
    real = random.standard_normal(shape)
    return np.asarray(real + 1j * random.standard_normal(shape) if dtype.kind == "c" else real)


def dtype_name(dtype: np.dtype[Any]) -> str:
    return DTYPE_NAMES.get(dtype, str(dtype))


def parse_dtype(name: str) -> np.dtype[Any]:
    if name not in DTYPES:
        raise ArgumentError(f"unknown dtype {name!r}; the dtypes are {', '.join(DTYPES)}")
    return DTYPES[name].numpy


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def parse_shape(text: str) -> tuple[int, ...]:
    sizes = text.split("x")
    if not all(size.isdecimal() for size in sizes):
        raise ArgumentError(f"{text!r} is not a shape; write one like 4096 or 32x64")
    return tuple(map(int, sizes))


def describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{shape_text(value.shape)} {dtype_name(value.dtype)}"
    return dtype_name(value) if isinstance(value, np.dtype) else repr(value)


def summarise(value: object) -> str:
    """The description, with the elements of a small array or the range of a large one."""
    if not isinstance(value, np.ndarray) or value.size == 0:
        return describe(value)
    numbers = value.astype(np.float32) if is_float(value.dtype) and value.itemsize < 4 else value
    if value.size <= 16:
        return f"{describe(value)}  {' '.join(np.array2string(numbers, separator=', ').split())}"

    if value.dtype.kind == "c":
        return f"{describe(value)}  magnitudes: {summarise(abs(value)).partition('  ')[2]}"
    finite = numbers[np.isfinite(numbers)]
    nans = np.count_nonzero(np.isnan(numbers))
    figures = []
    if finite.size:
        with np.errstate(over="ignore"):
            figures += [f"min {finite.min()!s}", f"mean {finite.mean(dtype=np.float64):.6g}", f"max {finite.max()!s}"]
    if nans:
        figures.append(f"{nans} NaN")
    if infinities := value.size - finite.size - nans:
        figures.append(f"{infinities} infinite")
    return f"{describe(value)}  {', '.join(figures)}"


def same_bits(first: Array, second: Array) -> NDArray[np.bool_]:
    if first.dtype.kind == "c":
        return same_bits(first.real, second.real) & same_bits(first.imag, second.imag)
    bits = f"u{first.itemsize}"
    return np.asarray(first.view(bits) == second.view(bits))


def copy_with_strides(array: Array) -> Array:
    """A copy laid out like the original, so that a test of strided input stays one."""
    if array.flags.forc:
        return array.copy(order="K")
    low, high = byte_bounds(array)
    copy: Array = np.ndarray(
        array.shape, array.dtype, np.zeros(high - low, np.uint8), array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return copy
