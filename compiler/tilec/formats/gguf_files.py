"""GGUF files, through the `gguf` package. Their matrices are packed with the codes and scales that they have."""

from __future__ import annotations

import mmap
import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from tilec.formats.packing import Part, laid_out
from tilec.ir.dtypes import BF16, FP16, FP32
from tilec.ir.packing import Encoding, Packing
from tilec.jit.binding.packed import Array, Packed, zeroed_memory
from tilec_runtime import weight_packing
from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import cpu
from tilec_runtime.workers import map_on_threads

_FLOATS = {"F32": FP32, "F16": FP16, "BF16": BF16}
_LENGTH = struct.Struct("<Q")
_SHARD_NAME = re.compile(r"(.*)-\d{5}-of-\d{5}\.gguf", re.DOTALL)
_Scales = tuple[tuple[Array, ...], ...]


class _Type(NamedTuple):
    """A field of the codes is its start in a block, its bits, the width of its runs, and its place in a code."""

    encoding: Encoding
    fields: tuple[tuple[int, int, int, int], ...]
    scales: Callable[[Array], _Scales]


def _half(blocks: Array, at: int) -> Array:
    return blocks[..., at : at + 2].view(np.float16)[..., 0]


def _scale(blocks: Array) -> _Scales:
    return ((_half(blocks, 0),),)


def _scale_and_minimum(blocks: Array) -> _Scales:
    return (_half(blocks, 0),), (_half(blocks, 2),)


def _six_bit_steps(blocks: Array) -> _Scales:
    """Four scales and four minima have a byte each, whose top bits belong to the other four. Minima are subtracted."""
    scales, minima, shared = (blocks[..., at : at + 4].view(np.uint32) for at in (4, 8, 12))

    def steps(own: Array, shift: int) -> Array:
        later = shared >> shift & 0x0F0F0F0F | own >> 2 & 0x30303030
        return np.concatenate([own & 0x3F3F3F3F, later], -1).view(np.int8).reshape(len(blocks), -1)

    return (steps(scales, 0), _half(blocks, 0)), (steps(minima, 4), -_half(blocks, 2))


def _byte_steps(blocks: Array) -> _Scales:
    return ((blocks[..., 192:208].reshape(len(blocks), -1), _half(blocks, 208)),)


_TYPES = {
    "Q8_0": _Type(Encoding(FP32, 8, True, 32, "f16"), ((2, 8, 32, 0),), _scale),
    "Q4_0": _Type(Encoding(FP32, 4, True, 32, "f16"), ((2, 4, 16, 0),), _scale),
    "Q4_1": _Type(Encoding(FP32, 4, False, 32, "f16", True), ((4, 4, 16, 0),), _scale_and_minimum),
    "Q5_0": _Type(Encoding(FP32, 5, True, 32, "f16"), ((6, 4, 16, 0), (2, 1, 1, 4)), _scale),
    "Q5_1": _Type(Encoding(FP32, 5, False, 32, "f16", True), ((8, 4, 16, 0), (4, 1, 1, 4)), _scale_and_minimum),
    "Q4_K": _Type(Encoding(FP32, 4, False, 32, "steps", True), ((16, 4, 32, 0),), _six_bit_steps),
    "Q5_K": _Type(Encoding(FP32, 5, False, 32, "steps", True), ((48, 4, 32, 0), (16, 1, 32, 4)), _six_bit_steps),
    "Q6_K": _Type(Encoding(FP32, 6, True, 16, "steps"), ((0, 4, 64, 0), (128, 2, 32, 4)), _byte_steps),
}


class _Reader(gguf.GGUFReader):
    """The package makes several arrays for each item of a list, and so takes seconds over a vocabulary."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Any], list[int], list[Any]]:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        memory = self.data.data
        number, count = struct.unpack_from("<IQ", memory, orig_offs)
        kind, start = gguf.GGUFValueType(number), orig_offs + 12
        if kind == gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        if kind == gguf.GGUFValueType.STRING:
            end, length_at = start, _LENGTH.unpack_from
            for _ in range(count):
                end += 8 + length_at(memory, end)[0]
        else:
            end = start + count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        return end - orig_offs, [np.array(self.data[start:end])], [], [gguf.GGUFValueType.ARRAY, kind]


class Metadata(Mapping[str, Any]):
    """A list is decoded each time that it is asked for."""

    def __init__(self, fields: Mapping[str, gguf.ReaderField]) -> None:
        self._lists = {name: (f.types[1], f.parts[-1]) for name, f in fields.items() if f.types[1:] and not f.data}
        self._others = {name: field.contents() for name, field in fields.items() if name not in self._lists}

    def __iter__(self) -> Iterator[str]:
        return iter([*self._others, *self._lists])

    def __len__(self) -> int:
        return len(self._others) + len(self._lists)

    def __getitem__(self, name: str) -> Any:
        if name in self._others:
            return self._others[name]
        kind, data = self._lists[name]
        if kind != gguf.GGUFValueType.STRING:
            return data.view(_Reader.gguf_scalar_to_np[kind]).tolist()
        raw, at, texts = data.tobytes(), 0, []
        while at < len(raw):
            start, at = at + 8, at + 8 + _LENGTH.unpack_from(raw, at)[0]
            texts.append(raw[start:at].decode(errors="replace"))
        return texts


class _File(NamedTuple):
    path: Path
    reader: _Reader
    metadata: Metadata


def read(
    path: str | os.PathLike[str], architecture: str | None, rows: Callable[[Metadata, str, int], slice] | None
) -> tuple[Metadata, dict[str, Any]]:
    files = _all_shards(_opened(Path(path)))
    metadata = files[0].metadata
    if architecture not in (None, found := metadata.get("general.architecture")):
        raise ArgumentError(f"{path} holds a model of the architecture {found!r}, not {architecture!r}")
    homes = _homes_of_tensors(files)
    tensors = [
        _part(t, rows(metadata, t.name, len(t.data))) if rows and len(t.shape) == 2 else t
        for file in files
        for t in file.reader.tensors
    ]
    packings = {t.name: _packing(t) for t in tensors if len(t.shape) == 2}
    starts = dict(zip(packings, accumulate((each.size for each in packings.values()), initial=0), strict=False))
    memory = zeroed_memory(sum(each.size for each in packings.values()))  # in one piece, so that its pages are huge

    def loaded(tensor: gguf.ReaderTensor) -> Any:
        if (packing := packings.get(tensor.name)) is None:
            return np.array(gguf.dequantize(tensor.data, tensor.tensor_type))
        return _packed(homes[tensor.name].reader, tensor, packing, memory[starts[tensor.name] :][: packing.size])

    weight_packing.prepare()
    return metadata, dict(zip(homes, map_on_threads(loaded, tensors, cpu.default_threads()), strict=True))


def _opened(path: Path) -> _File:
    try:
        with path.open("rb") as file:
            magic, version = file.read(4), file.read(4)
        if magic != b"GGUF":
            raise ArgumentError(f"{path} is not a GGUF file")
        if version.startswith(b"\0\0") and any(version):  # Only its small version number shows a file's byte order.
            raise ArgumentError(f"{path} is big-endian; convert it with `gguf-convert-endian FILE little`")
        reader = _Reader(path)
        return _File(path, reader, Metadata(reader.fields))
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise ArgumentError(f"{path} is truncated or damaged, or has a type that is too new: {error}") from None


def _all_shards(given: _File) -> list[_File]:
    """The files of a split model, in order. Only the first has the model's metadata."""
    if (count := given.metadata.get("split.count", 1)) <= 1:
        return [given]
    if not (named := _SHARD_NAME.fullmatch(given.path.name)):
        raise ArgumentError(
            f"{given.path} is one of {count} shards, so its name must end like -00001-of-{count:05}.gguf"
        )
    files = []
    for number in range(count):
        path = given.path.with_name(f"{named[1]}-{number + 1:05}-of-{count:05}.gguf")
        if not path.exists():
            raise ArgumentError(f"{given.path} is one of {count} shards, and {path.name} is missing")
        files.append(given if path == given.path else _opened(path))
        if [files[-1].metadata.get(name) for name in ("split.no", "split.count")] != [number, count]:
            raise ArgumentError(f"{path} is not shard {number + 1} of {count}, though its name says so")
    return files


def _homes_of_tensors(files: list[_File]) -> dict[str, _File]:
    """By each tensor's name. It refuses a model that cannot be read whole."""
    homes: dict[str, _File] = {}
    for file in files:
        for tensor in file.reader.tensors:
            if (kind := tensor.tensor_type.name) not in (*_FLOATS, *_TYPES):
                known = ", ".join([*_FLOATS, *_TYPES])
                raise ArgumentError(f"{tensor.name} in {file.path} is of the type {kind}; tilec reads {known}")
            if (home := homes.setdefault(tensor.name, file)) is not file:
                raise ArgumentError(f"{tensor.name} is in both {home.path} and {file.path}")
    if len(files) > 1 and (count := files[0].metadata.get("split.tensors.count", len(homes))) != len(homes):
        raise ArgumentError(f"{files[0].path} lists {count} tensors, but its shards hold {len(homes)}")
    return homes


def _part(tensor: gguf.ReaderTensor, rows: slice) -> gguf.ReaderTensor:
    if (chosen := range(len(tensor.data))[rows]).step != 1:
        raise ArgumentError(f"the rows of {tensor.name} must be neighbours, not {rows}")
    offset = tensor.data_offset + chosen.start * tensor.data.strides[0]
    return tensor._replace(data=tensor.data[rows], shape=np.array([tensor.shape[0], len(chosen)]), data_offset=offset)


def _packing(tensor: gguf.ReaderTensor) -> Packing:
    kind, (columns, rows) = tensor.tensor_type.name, map(int, tensor.shape)
    return Packing(Encoding(_FLOATS[kind]) if kind in _FLOATS else _TYPES[kind].encoding, rows, columns)


def _packed(reader: _Reader, tensor: gguf.ReaderTensor, packing: Packing, memory: Array) -> Packed:
    rows, kind = np.asarray(tensor.data).view(np.uint8), _TYPES.get(tensor.tensor_type.name)
    block, block_bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]

    def forget(end: int) -> None:
        """The file's pages would otherwise count as this process's memory."""
        start = tensor.data_offset - tensor.data_offset % mmap.PAGESIZE
        reader.data.base.madvise(mmap.MADV_DONTNEED, start, tensor.data_offset + end - start)  # type: ignore[union-attr]

    def part_of(some: slice) -> Part:
        if some.start and some.start // (some.stop - some.start) % 16 == 0:
            forget(some.start * rows.shape[1])
        if kind is None:
            return Part(rows[some].view(f"u{block_bytes}"))
        blocks = rows[some].reshape(-1, packing.columns // block, block_bytes)
        codes = weight_packing.codes_in(blocks, block, kind.fields).reshape(len(blocks), packing.columns)
        # Q8_0 holds its codes with their signs. The others hold them as they are packed, plus half their range.
        return Part(codes.view(np.int8) if kind.encoding.bits == 8 else codes, *kind.scales(blocks))

    packed = laid_out(packing, part_of, memory)
    if rows.size:
        forget(rows.size)
    return packed
