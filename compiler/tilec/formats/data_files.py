"""Reads and writes arrays as .npy, .npz, .safetensors and raw little-endian files.

NumPy's formats have no name for bf16: `numpy.save` stores it as two opaque bytes, which are read back as bf16.
"""

import contextlib
import difflib
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.lib import format as npy

from tilec.formats.arrays import BF16, DTYPE_NAMES, Array, dtype_name, shape_text
from tilec.whole_files import whole_file
from tilec_runtime.errors import ArgumentError

_FORMATS_FOR_ONE = (".npy", ".bin")
_FORMATS_FOR_SEVERAL = (".npz", ".safetensors")
_SAFETENSORS_DTYPES = {"F64", "F32", "F16", "BF16", "C64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BOOL"}
_MAX_LISTED_KEYS = 8
_ZIP_ENCRYPTED = 0x1


def read_npy(path: Path) -> Array:
    with _reading(path) as stream:
        return _decode_npy(stream, path.stat().st_size, path)


def read_npz(path: Path, key: str | None) -> Array:
    with _reading(path) as stream, zipfile.ZipFile(stream) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        member = members[_choose_key(path, key, list(members))]
        if member.flag_bits & _ZIP_ENCRYPTED:
            raise ArgumentError(f"{path} is encrypted; unpack it, and give the .npy file")
        try:
            content = archive.open(member)
        except RuntimeError as error:  # Python lacks the method, or was built without its module.
            raise ArgumentError(
                f"{path} uses a compression that Python cannot read (zip method {member.compress_type}); "
                "unpack it, and give the .npy file"
            ) from error
        with content:
            return _decode_npy(content, member.file_size, path)


def read_safetensors(path: Path, key: str | None) -> Array:
    """Reads one tensor and leaves the others on disk."""
    with _reading(path), safetensors.safe_open(path, framework="numpy") as archive:
        key = _choose_key(path, key, archive.keys())
        if (dtype := archive.get_slice(key).get_dtype()) not in _SAFETENSORS_DTYPES:
            raise _unsupported_dtype(path, dtype)
        array: Array = archive.get_tensor(key)
        return array


def read_raw(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    with _reading(path) as stream:
        size, needed = path.stat().st_size, math.prod(shape) * dtype.itemsize
        if size != needed:
            raise ArgumentError(
                f"{path} is {'truncated' if size < needed else 'too long'}: it holds {size} bytes, "
                f"and {shape_text(shape)} {dtype_name(dtype)} takes {needed}"
            )
        return np.fromfile(stream, dtype).reshape(shape)


def check_destination(path: Path) -> None:
    """Reports what would stop `write`, so that it can be known before a long run."""
    formats = (*_FORMATS_FOR_ONE, *_FORMATS_FOR_SEVERAL)
    if path.suffix not in formats:
        raise ArgumentError(f"cannot tell the format of {path}; end its name with one of {', '.join(formats)}")
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no directory {path.parent}")


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes the file whole, or leaves `path` as it was."""
    check_destination(path)
    if not arrays:
        raise ArgumentError(f"there is nothing to save in {path}: the kernel returns and writes nothing")
    if len(arrays) > 1 and path.suffix in _FORMATS_FOR_ONE:
        raise ArgumentError(
            f"{path} can hold one array, but there are {len(arrays)} ({', '.join(arrays)}); "
            f"use {' or '.join(_FORMATS_FOR_SEVERAL)}"
        )
    if path.suffix == ".safetensors" and any(np.asarray(array).dtype == np.complex128 for array in arrays.values()):
        raise ArgumentError(f"{path} cannot hold complex128, which that format lacks; use .npz")
    with whole_file(path) as stream:
        _encode(stream, path.suffix, {name: np.asarray(array, order="C") for name, array in arrays.items()})


def _encode(stream: IO[bytes], suffix: str, arrays: dict[str, Array]) -> None:
    first = next(iter(arrays.values()))
    match suffix:
        case ".npy":
            np.save(stream, first)
        case ".bin":
            stream.write(first.tobytes())
        case ".safetensors":
            stream.write(safetensors.numpy.save(arrays))
        case ".npz":
            # `numpy.savez` takes names as keywords, where they can collide with its own parameters.
            with zipfile.ZipFile(stream, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from error
    except (ArgumentError, MemoryError):
        raise
    except Exception as error:  # Each parser and decompressor has exceptions of its own.
        raise ArgumentError(f"{path} is truncated, damaged or not a {path.suffix} file ({error})") from error


def _decode_npy(stream: IO[bytes], size: int, path: Path) -> Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, stored = read_header(stream)
    dtype = BF16 if stored == np.dtype("V2") else stored.newbyteorder("=")
    if dtype not in DTYPE_NAMES:
        raise _unsupported_dtype(path, stored)
    if (needed := stream.tell() + math.prod(shape) * dtype.itemsize) > size:
        raise ArgumentError(f"{path} is truncated: {shape_text(shape)} {dtype_name(dtype)} takes {needed} bytes")
    stream.seek(0)
    array = npy.read_array(stream, allow_pickle=False)
    return np.asarray(array.view(BF16) if dtype == BF16 else array, dtype, order="C")


def _unsupported_dtype(path: Path, dtype: object) -> ArgumentError:
    return ArgumentError(f"{path} holds {dtype} data; the dtypes are {', '.join(DTYPE_NAMES.values())}")


def _choose_key(path: Path, key: str | None, keys: Sequence[str]) -> str:
    if key is None and len(keys) == 1:
        return keys[0]
    if key is not None and key in keys:
        return key
    nearest_first = sorted(keys, key=lambda known: -difflib.SequenceMatcher(None, key or "", known).ratio())
    listed = ", ".join(nearest_first[:_MAX_LISTED_KEYS]) or "none"
    if len(keys) > _MAX_LISTED_KEYS:
        listed += f" and {len(keys) - _MAX_LISTED_KEYS} more"
    problem = f"name an array, as in {path}:KEY" if key is None else f"{path} has no array {key!r}"
    raise ArgumentError(f"{problem}; its keys are {listed}")
