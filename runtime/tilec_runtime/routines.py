"""What the compiler must know about the routines, read from their headers, and the C that names each library."""

import re

from tilec_runtime.build.toolchain import INCLUDE_DIR

_HEADERS = "".join((INCLUDE_DIR / f"tilec/routines/{name}.h").read_text("utf-8") for name in ("matmul", "packed"))
_CONSTANTS = dict(re.findall(r"\b(TC_\w+) = (\w+)", _HEADERS))

PANEL = int(_CONSTANTS["TC_PANEL"], 0)
"""The columns in one panel of a packed right operand."""
PANEL_EXTRA_DEPTH = int(_CONSTANTS["TC_PANEL_EXTRA_DEPTH"], 0)
"""The rows that a panel needs space for, beyond its depth."""
MATMUL_SCRATCH_BYTES = int(_CONSTANTS["TC_MATMUL_SCRATCH_BYTES"], 0)
"""The scratch that one call of a product's routine needs."""
PACKED_SCRATCH_BYTES = int(_CONSTANTS["TC_PACKED_SCRATCH_BYTES"], 0)
QUANTISED_CHUNK_BYTES = int(_CONSTANTS["TC_QUANTISED_CHUNK_BYTES"], 0)

# A library on packed matrices is named by what it does and by an encoding, as in quantised_i4_g32_f16.
_PACKED_HEADERS = {"row": "decode", "quantised": "quantised"}
_PACKED_HEADERS |= dict.fromkeys(["floats", "indexed", "transposing"], "floats")
_CODES = re.compile(r"([iu])(\d)_g(\d+)_([a-z0-9]+)(_offsets)?")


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
