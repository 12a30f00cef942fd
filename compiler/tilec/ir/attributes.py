"""The compile-time parameters of tile IR's ops: one frozen class for each family of ops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from tilec.ir.index import ZERO, Index, Shape
from tilec.ir.memory import Window
from tilec.ir.packing import Encoding, Packing


@dataclass(frozen=True)
class Attrs:
    """The base class, and by itself the attributes of an op that has none."""


@dataclass(frozen=True)
class ConstantAttrs(Attrs):
    number: Any  # a complex number too, until that is split


@dataclass(frozen=True)
class IndexAttrs(Attrs):
    index: Index


@dataclass(frozen=True)
class ReadAttrs(Attrs):
    window: Window


@dataclass(frozen=True)
class ViewAttrs(Attrs):
    """From `offsets` on, axis k of the result runs along the operand's `axes[k]`, in steps of `steps[k]`."""

    offsets: Shape
    axes: tuple[int, ...]
    steps: tuple[int, ...]

    @staticmethod
    def whole(rank: int) -> ViewAttrs:
        return ViewAttrs((ZERO,) * rank, tuple(range(rank)), (1,) * rank)


@dataclass(frozen=True)
class ArrangeAttrs(Attrs):
    axes: tuple[int | None, ...]  # the result's axis for each of the operand's; None drops an axis of size 1


@dataclass(frozen=True)
class AxisAttrs(Attrs):
    axis: int  # the one that is split, concatenated along, or merged with the next


@dataclass(frozen=True)
class PadAttrs(Attrs):
    axis: int
    before: Index
    mode: str = "constant"


@dataclass(frozen=True)
class GatherAttrs(Attrs):
    axes: tuple[int | None, ...]  # the result's axis for each of the source's; None takes the next index operand
    from_end: bool  # whether negative indices count from the end


@dataclass(frozen=True)
class SortAttrs(Attrs):
    descending: bool


@dataclass(frozen=True)
class FourierAttrs(Attrs):
    """A discrete Fourier transform with no scaling. Those from and to real numbers have half of the spectrum."""

    axis: int
    form: Literal["forward", "inverse", "from_real", "to_real"]


@dataclass(frozen=True)
class ReduceAttrs(Attrs):
    """The attributes of a reduction, an argmax or argmin, or a scan. A scan has exactly one axis."""

    combine: str
    axes: tuple[int, ...]


@dataclass(frozen=True)
class MatmulAttrs(Attrs):
    groups: tuple[int, int, int]  # how many axes are rows, columns and depth


@dataclass(frozen=True)
class PackedRowsAttrs(Attrs):
    packing: Packing
    from_end: bool


@dataclass(frozen=True)
class QuantiseAttrs(Attrs):
    encoding: Encoding  # of the matrix that the quantised activations are laid out for


@dataclass(frozen=True)
class PackedProductAttrs(Attrs):
    packing: Packing
    down_columns: bool  # whether it is x @ w, and not x @ w.T
    depth: int  # how many axes of the left operand are summed over


NO_ATTRS = Attrs()
