"""How a packed matrix is encoded, and where its parts lie. routines/packed.h is the other half."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tilec.ir.dtypes import FP32, DType

STRIP, CHUNK, BLOCK, LINE = 16, 32, 256, 64
WINOGRAD_PLANES = 38
WIDEST_TILE = 32  # in rows of the matrix

ScaleType = Literal["f16", "f32", "steps"]
"""The type of scales and offsets. One in "steps" is an int8, times an fp16 factor that a block's elements share."""
SCALE_BYTES: dict[ScaleType, int] = {"f16": 2, "f32": 4, "steps": 1}


@dataclass(frozen=True)
class Encoding:
    """Floats of `dtype`, or codes of `bits` that stand for code * scale + offset. A `group` of 0 is a whole row."""

    dtype: DType = FP32
    bits: int = 0
    is_signed: bool = False
    group: int = 0
    scale_type: ScaleType = "f32"
    has_offsets: bool = False
    has_winograd_planes: bool = False
    """Whether the rows are 3x3 filters of fp32, with the channels last, and each strip also holds their transforms."""

    def __str__(self) -> str:
        if not self.bits:
            return self.dtype.name + ", with Winograd's transforms" * self.has_winograd_planes
        scales = "a scale and an offset" if self.has_offsets else "a scale"
        return f"{self.bits}-bit codes with {scales} for each {self.group or 'row'}"

    @property
    def name(self) -> str:
        """The encoding's part of a library's name, from which the runtime's routines.py generates the library."""
        if not self.bits:
            return self.dtype.short
        sign = "i" if self.is_signed else "u"
        return f"{sign}{self.bits}_g{self.group}_{self.scale_type}{'_offsets' * self.has_offsets}"


@dataclass(frozen=True)
class Packing:
    """The layout of a packed matrix, in strips of STRIP rows. Each `_at` counts bytes from the start of a strip.

    Rows are padded to whole tiles, and columns to whole chunks.
    """

    encoding: Encoding
    rows: int
    columns: int

    @property
    def strips(self) -> int:
        return round_up(self.rows, WIDEST_TILE) // STRIP

    @property
    def padded_columns(self) -> int:
        return round_up(self.columns, CHUNK)

    @property
    def groups(self) -> int:
        group = self.encoding.group
        return round_up(self.padded_columns, group) // group if group else int(self.encoding.bits > 0)

    @property
    def block_scales_at(self) -> int:
        """Where the fp16 factors lie, counted from the start of the scales or of the offsets."""
        return round_up(self.groups * STRIP * SCALE_BYTES[self.encoding.scale_type], 2 * STRIP)

    @property
    def offsets_at(self) -> int:
        blocks = round_up(self.columns, BLOCK) // BLOCK * (self.encoding.scale_type == "steps")
        return self.block_scales_at + blocks * STRIP * 2

    @property
    def elements_at(self) -> int:
        return round_up(self.offsets_at * (1 + self.encoding.has_offsets), LINE)

    @property
    def strip_bytes(self) -> int:
        bits = self.encoding.bits or 8 * self.encoding.dtype.size
        planes = (WINOGRAD_PLANES * (self.columns // 9) + 1) * self.encoding.has_winograd_planes
        return self.elements_at + (self.padded_columns // CHUNK * bits + planes) * LINE

    @property
    def size(self) -> int:
        return self.strips * self.strip_bytes


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
