"""The file of a saved model: a prefix, a header in JSON, the native code, and then the weights, which are mapped."""

from __future__ import annotations

import json
import mmap
import os
import struct
import sys
import zlib
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tilec.graph.sizes import Requirement
from tilec.jit.cache.disk import TILEC_DIGEST
from tilec.models.encoding import Decoder, Encoder
from tilec.models.module import CHECKSUM_BLOCK, Bytes, Module, checksum
from tilec.models.recognition import MAGIC
from tilec_runtime.build import sanitizers
from tilec_runtime.driver import Binaries, optional_flags
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import available_targets

VERSION = 1
_PREFIX = struct.Struct("<8sIIQQQQ")
"""The magic, the version, a CRC of what lies between it and the weights, the sizes of the header, of the code and of
the weights, and the weights' checksum."""
_CHECKED_FROM = 16


class Native(NamedTuple):
    """A module's code for one target."""

    binaries: Binaries
    sites: list[str]
    requirements: tuple[Requirement, ...]
    """Those of its kernels."""

    @property
    def is_best(self) -> bool:
        """Whether a build for its target would use the same instructions on this CPU."""
        return self.binaries.flags == optional_flags(self.binaries.target, self.binaries.routines)


def _builder() -> list[Any]:
    """Native code is run only by what has built it: its interface with the runtime changes freely."""
    return [TILEC_DIGEST, sys.platform, os.uname().machine, sanitizers.are_on()]


def write(stream: IO[bytes], module: Module, weights: Bytes, native: Native) -> None:
    encoder, binaries = Encoder(module.sizes), native.binaries
    parts = binaries.declarations, binaries.driver, *binaries.shared, *binaries.kernels
    images = [image for image in parts if isinstance(image, bytes)]
    about = {
        "builder": _builder(),
        "target": binaries.target.name,
        "flags": binaries.flags,
        "routines": binaries.routines,
        "libraries": list(map(len, images)),
        "sites": native.sites,
        "requirements": encoder.requirements(native.requirements),
    }
    header = json.dumps({"module": encoder.module(module), "native": about}, separators=(",", ":")).encode()
    code = b"".join(images)
    code += bytes(-(_PREFIX.size + len(header) + len(code)) % CHECKSUM_BLOCK)
    sizes = len(header), len(code), len(weights), checksum(weights)
    crc = zlib.crc32(_PREFIX.pack(MAGIC, VERSION, 0, *sizes)[_CHECKED_FROM:] + header + code)
    stream.writelines([_PREFIX.pack(MAGIC, VERSION, crc, *sizes), header, code, weights.data])


def mapped(path: Path) -> Bytes:
    try:
        with path.open("rb") as file:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot read {path}: {getattr(error, 'strerror', 'it is empty')}") from None


def read(file: Bytes, name: str) -> tuple[Module, Bytes, Native | None]:
    """The native code is left out unless this tilec can run it on this CPU."""
    if file[: len(MAGIC)].tobytes() != MAGIC[: len(file)]:
        raise ArgumentError(f"{name} is not a model that tilec has saved")
    if len(file) < _PREFIX.size:
        raise ArgumentError(f"{name} is truncated: it has only {len(file)} bytes")
    _, version, crc, *sizes, expected = _PREFIX.unpack_from(file.data)
    if version != VERSION:
        raise ArgumentError(
            f"{name} is in version {version} of the format, and this tilec reads version {VERSION}; upgrade tilec"
        )
    header_at, code_at, weights_at, end = accumulate(sizes, initial=_PREFIX.size)
    if end != len(file):
        fault = "truncated" if end > len(file) else "damaged"
        raise ArgumentError(f"{name} is {fault}: it has {len(file)} bytes, and should have {end}")
    if zlib.crc32(file[_CHECKED_FROM:weights_at].data) != crc or checksum(file[weights_at:]) != expected:
        raise ArgumentError(f"{name} is damaged: its contents do not match their checksum")
    header = json.loads(file[header_at:code_at].tobytes())
    decoder = Decoder(header["module"])
    return decoder.module, file[weights_at:], _native(header["native"], file[code_at:weights_at], decoder)


def _native(about: dict[str, Any], code: Bytes, decoder: Decoder) -> Native | None:
    if about["builder"] != _builder():
        return None
    target = next((each for each in available_targets() if each.name == about["target"]), None)
    routines, flags = tuple(about["routines"]), tuple(about["flags"])
    if not target or not set(flags) <= set(optional_flags(target, routines)):
        return None
    bounds = pairwise(accumulate(about["libraries"], initial=0))
    declarations, driver, *others = (code[start:stop].tobytes() for start, stop in bounds)
    shared, kernels = others[: 1 + len(routines)], others[1 + len(routines) :]
    binaries = Binaries(target, flags, routines, [*shared], [*kernels], driver, declarations)
    return Native(binaries, about["sites"], decoder.requirements(about["requirements"]))
