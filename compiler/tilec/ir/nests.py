"""Nests, which say what to compute and leave the loop order open, and the parts of a schedule, which fix it.

A nest stands among the statements of loop IR until it is scheduled. The positions of its loads and stores are its
access maps. Scheduling makes each axis a loop, with a `LoopSchedule` that says how to run it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar, get_args

from tilec.diagnostics import Span
from tilec.ir.dtypes import DType, Number
from tilec.ir.index import ONE, Index, Shape, Symbol, product
from tilec.ir.memory import Buffer
from tilec.ir.packing import Packing

_Body = TypeVar("_Body")
Role = Literal["row", "column", "depth"]


@dataclass(frozen=True, eq=False)
class Axis:
    """An axis of a nest. Points along a parallel one are independent; along a reduction they combine in any order.

    `size` bounds the extent, and is known at launch. `tile` is the author's. A loop around the nest takes
    `block_size` points at a time, and None keeps the axis inside. A product's non-batch axes have a `role`.
    """

    variable: Symbol
    start: Index
    stop: Index
    size: Index
    kind: Literal["parallel", "reduction", "ordered"] = "parallel"
    tile: int | None = None
    block_size: Index | None = ONE
    role: Role | None = None
    full_extents: Shape = ()
    """For an axis of a block: indices that equal its extent, unless all earlier axes of its group have one point."""

    @property
    def extent(self) -> Index:
        return self.stop - self.start


Group = tuple[Axis, ...]
"""The axes that have one role. Together they count along one dimension of a matrix, the last of them fastest."""


def extent_of(group: Group) -> Index:
    return product(axis.extent for axis in group)


def size_of(group: Group) -> Index:
    return product(axis.size for axis in group)


@dataclass(frozen=True)
class Accumulation:
    """Makes a nest a reduction: the values of its last store are combined, from `start`, along the non-parallel axes.

    What is stored is their total, each running total, or the position of the first term that equals the total.
    With `fused`, a term that is a multiplication need not be rounded.
    """

    combine: str
    start: Number
    dtype: DType
    stores: Literal["total", "running", "position"] = "total"
    fused: bool = False


@dataclass(frozen=True)
class PackedMatrix:
    """A right operand that the author packed. Only a routine can read it, so its element is a byte of its strip."""

    data: Buffer
    packing: Packing
    routine: Literal["floats", "transposing", "quantised"]


@dataclass(frozen=True)
class Product:
    """Marks a nest as a matrix product of left[rows, depth] and right[depth, columns]; each is a group of axes."""

    operand_dtype: DType
    cube: tuple[int, int, int] | None
    in_routine: bool = False  # the runtime's GEMM routine multiplies its blocks
    packed: bool = False  # the right operand is packed already
    algorithm: Literal["direct", "winograd", "grouped"] = "direct"
    """The last two are for convolutions, whose filters are then packed in a form of their own."""
    group_size: int = 0
    """For "grouped": the columns are all the outputs, and the depth has all the inputs, of which each takes so many."""
    inputs_axis: int = 0
    """For "grouped": which axis of the depth counts the inputs, the first or the last."""
    in_bands: bool = False  # blocks have so few rows that nests which need whole rows may fuse with them
    matrix: PackedMatrix | None = None


@dataclass(frozen=True, eq=False)
class Nest(Generic[_Body]):
    axes: tuple[Axis, ...]
    body: _Body
    span: Span
    accumulation: Accumulation | None = None
    product: Product | None = None
    epilogue: _Body | None = None
    """Runs at each parallel point of a product, once its total is stored. Nothing else reads that total."""

    @property
    def in_routine(self) -> bool:
        return self.product is not None and self.product.in_routine

    @property
    def has_groups(self) -> bool:
        """Whether it is a product with several axes in some role."""
        return self.product is not None and any(len(group) > 1 for group in self.groups)

    @property
    def groups(self) -> tuple[Group, Group, Group]:
        """A product's rows, columns and depth."""
        rows, columns, depth = (tuple(axis for axis in self.axes if axis.role == role) for role in get_args(Role))
        return rows, columns, depth


@dataclass(frozen=True)
class LoopSchedule:
    """How a loop is tiled, vectorised and unrolled. By default it runs one iteration after the other."""

    tile: int | None = None  # iterations in a block
    vectors: int = 0  # if any, each step is this many vectors of iterations
    vectors_unjammed: int = 0  # if any, those of an iteration that a jammed loop around it leaves over
    narrow: bool = False  # the lanes are as narrow as the integers in them
    jam: int = 1  # the unroll-and-jam factor
    unrolled: bool = False  # the C compiler is asked to unroll it a few times
    skips_from: int = 24  # the least work of a branch that is skipped when no lane takes it
