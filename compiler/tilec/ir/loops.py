"""Loop IR: loops over single elements, or over vectors of them, that load from and store to buffers.

Expressions are pure and have a lane type: fp32, fp64, int32, int64 or bool. A buffer of rank 0 is a variable.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tilec.diagnostics import Span
from tilec.ir.dtypes import BOOL, INT64, DType, Number
from tilec.ir.index import ONE, Index, Shape, Symbol, ceildiv, maximum
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Jump, Signature


@dataclass(frozen=True, eq=False)
class Const:
    number: Number
    dtype: DType


@dataclass(frozen=True, eq=False)
class IndexValue:
    index: Index
    dtype: DType = INT64


@dataclass(frozen=True, eq=False)
class Lanes:
    """Makes an access a vector one. Lane k is k * `stride` elements on, or `offsets[k]` if there are any."""

    stride: Index = ONE
    count: Index | None = None  # None is all of them
    offsets: Expression | None = None


@dataclass(frozen=True, eq=False)
class Load:
    buffer: Buffer
    position: Shape = ()
    lanes: Lanes | None = None

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype.lane


@dataclass(frozen=True, eq=False)
class Apply:
    """The vocabulary's function `<on>_<op>`, or `v<on>_<op>` on vectors."""

    op: str
    operands: tuple[Expression, ...]
    dtype: DType
    on: DType
    cost: int = 1
    vector: bool = False


Expression = Const | IndexValue | Load | Apply


def apply(op: str, *operands: Expression, vector: bool = False) -> Apply:
    """An op whose result has the type of its last operand."""
    return Apply(op, operands, operands[-1].dtype, operands[-1].dtype, vector=vector)


def folded(combine: str, total: Expression, term: Expression, *, vector: bool = False) -> Apply:
    """A term whose op is "product" is a multiplication that may be added without being rounded first."""
    if isinstance(term, Apply) and term.op == "product":
        return apply("fma", *term.operands, total, vector=vector)
    return apply(combine, total, term, vector=vector)


def compare(op: str, a: Expression, b: Expression) -> Apply:
    return Apply(op, (a, b), BOOL, a.dtype)


def less(a: Index, b: Index) -> Apply:
    return compare("lt", IndexValue(a), IndexValue(b))


def change_lane(operand: Expression, lane: DType) -> Expression:
    return operand if operand.dtype is lane else Apply(f"from_{operand.dtype.short}", (operand,), lane, lane)


@dataclass(frozen=True, eq=False)
class Alloc:
    """Memory planning gives one that is not a variable its `offset` in the scratch block."""

    buffer: Buffer
    span: Span
    offset: Symbol | None = None


@dataclass(frozen=True, eq=False)
class Alias:
    """Declares `buffer` as another name for `first` if `choice` is 0, and for `rest` otherwise."""

    buffer: Buffer
    choice: Index
    first: Window
    rest: Window
    span: Span


@dataclass(frozen=True, eq=False)
class Store:
    """With `combine`, folds the value into what is there. The order of such folds is the compiler's to choose."""

    buffer: Buffer
    position: Shape
    value: Expression
    span: Span
    combine: str | None = None
    lanes: Lanes | None = None


@dataclass(frozen=True, eq=False)
class Prefetch:
    buffer: Buffer
    position: Shape
    for_writing: bool
    span: Span


@dataclass(frozen=True, eq=False)
class Let:
    symbol: Symbol
    value: Expression
    span: Span


@dataclass(frozen=True, eq=False)
class Check:
    condition: Expression
    template: str
    values: tuple[Expression, ...]
    span: Span


@dataclass(frozen=True, eq=False)
class Print:
    template: str
    values: tuple[Expression, ...]
    span: Span


Mode = Literal["read", "write", "add"]


@dataclass(frozen=True, eq=False)
class Region:
    """A box that a routine touches. It is passed as a pointer, or as a `tc_matrix` if it has `steps`.

    The steps are the changes of position from row to row, and from column to column.
    """

    buffer: Buffer
    corner: Shape
    extents: Shape
    mode: Mode
    steps: tuple[Shape, ...] = ()
    packed_depth: Index | None = None

    @property
    def strides(self) -> Shape:
        """The fields of the `tc_matrix`."""
        return (*map(self.buffer.address, self.steps), *([self.packed_depth] if self.packed_depth is not None else []))

    @property
    def last(self) -> Shape:
        return tuple(start + extent - 1 for start, extent in zip(self.corner, self.extents, strict=True))


def matrix_box(down: Shape, across: Shape, extents: Shape) -> Shape:
    """What a matrix spans of its buffer, given its steps from row to row and from column to column."""
    return tuple(d * (extents[0] - 1) + a * (extents[1] - 1) + 1 for d, a in zip(down, across, strict=True))


@dataclass(frozen=True, eq=False)
class Call:
    """A routine of the runtime's `library`. `work` counts cheap operations on elements."""

    routine: str
    arguments: tuple[Index | Region, ...]
    library: str
    work: Index
    span: Span


@dataclass(frozen=True, eq=False)
class Collective:
    kind: str
    combine: str
    dtype: DType
    source: Buffer
    result: Buffer
    span: Span


@dataclass(frozen=True, eq=False)
class For:
    """`origin` says who made the loop: the author, an op for an axis or for an ordered walk, or a blocking."""

    variable: Symbol
    start: Index
    stop: Index
    step: Index
    body: Block
    span: Span
    origin: Literal["author", "axis", "ordered", "blocks", "vector"] = "axis"
    tile: int | None = None
    promised: bool = False

    @property
    def trips(self) -> Index:
        return maximum(0, ceildiv(self.stop - self.start, self.step))


@dataclass(frozen=True, eq=False)
class Parallel:
    """Runs the body once for each point of a grid, in any order and on any thread."""

    variables: tuple[Symbol, ...]
    counts: Shape
    work: Index
    body: Block
    span: Span


@dataclass(frozen=True, eq=False)
class If:
    condition: Expression
    body: Block
    span: Span
    otherwise: Block = ()


@dataclass(frozen=True, eq=False)
class Forever:
    body: Block
    span: Span


Statement = (
    Alloc | Alias | Store | Prefetch | Let | Check | Print | Call | Collective | For | Parallel | If | Forever | Jump
)
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Slot:
    """A stretch of the scratch block that buffers take turns in."""

    offset: Symbol
    tenants: tuple[Buffer, ...]


@dataclass(frozen=True)
class Function:
    signature: Signature
    body: Block
    in_place: frozenset[tuple[Buffer, Buffer]] = frozenset()
    shared_slots: tuple[Slot, ...] = ()
    thread_slots: tuple[Slot, ...] = ()
