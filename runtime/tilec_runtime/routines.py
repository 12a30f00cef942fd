"""What the compiler must know about the routines, read from their headers, and the C that names each library."""

import re
from collections.abc import Iterable

from tilec_runtime.build.toolchain import INCLUDE_DIR

_HEADERS = [INCLUDE_DIR / f"tilec/routines/{name}.h" for name in ("matmul", "packed", "winograd", "fourier")]
_CONSTANTS = dict(re.findall(r"\b(TC_\w+) = (\w+)", "".join(path.read_text("utf-8") for path in _HEADERS)))


def _constant(name: str) -> int:
    return int(_CONSTANTS[f"TC_{name}"], 0)


PANEL = _constant("PANEL")
"""The columns that the widest tile of any target takes."""
STRIP_EXTRA_DEPTH = _constant("STRIP_EXTRA_DEPTH")
"""The rows that a strip needs space for, beyond its depth."""
MATMUL_SCRATCH_BYTES = _constant("MATMUL_SCRATCH_BYTES")
"""The scratch that one call of a product's routine needs."""
QUANTISED_CHUNK_BYTES = _constant("QUANTISED_CHUNK_BYTES")
WINOGRAD_FLOATS_PER_CHANNEL = _constant("WINOGRAD_FLOATS_PER_CHANNEL")
WINOGRAD_OTHER_FLOATS = _constant("WINOGRAD_OTHER_FLOATS")
FOURIER_SHORT = _constant("FOURIER_SHORT")

# A library on packed matrices is named by what it does and by an encoding, as in quantised_i4_g32_f16.
_PACKED_HEADERS = {"row": "decode", "quantised": "quantised", "floats": "floats", "transposing": "floats"}
_CODES = re.compile(r"([iu])(\d)_g(\d+)_([a-z0-9]+)(_offsets)?")


def with_dependencies(libraries: Iterable[str]) -> tuple[str, ...]:
    """These libraries in a fixed order, each after the one whose routines it calls."""
    names = sorted(set(libraries))
    multiplies = any(name.partition("_")[0] in ("floats", "transposing", "winograd") for name in names)
    return tuple(dict.fromkeys(["matmul_f32"] * multiplies + names))


def declarations(library: str) -> list[str]:
    kind, _, encoding = library.partition("_")
    if kind in _PACKED_HEADERS:
        return ['#include "tilec/routines/packed.h"', f"TC_DECLARE_{kind}({encoding})"]
    return [f'#include "tilec/routines/{kind}.h"']


def definitions(library: str) -> list[str]:
    """The lines of C that define a library of routines."""
    kind, _, encoding = library.partition("_")
    if kind not in _PACKED_HEADERS:
        return [f'#include "tilec/routines/{library}.c"']
    fields = f".format = TC_{encoding.upper()}"
    if codes := _CODES.fullmatch(encoding):
        sign, bits, group, scales, offsets = codes.groups()
        fields = f"TC_F32, {bits}, {int(sign == 'i')}, {group}, TC_SCALE_{scales.upper()}, {int(bool(offsets))}"
    header = f'#include "tilec/routines/packed/{_PACKED_HEADERS[kind]}.h"'
    return [header, *declarations(library), f"TC_DEFINE_{kind}({encoding}, {fields})"]
