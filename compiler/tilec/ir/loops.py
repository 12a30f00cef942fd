"""Loop IR: loops over single elements, or over vectors of them, that load from and store to buffers.

Expressions are pure and have a lane type: fp32, fp64, int32, int64 or bool. A buffer of rank 0 is a variable.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from tilec.diagnostics import Span
from tilec.ir.dtypes import BOOL, INT64, DType, Number, identity
from tilec.ir.index import ONE, Index, Shape, Symbol, at_most, ceildiv, maximum
from tilec.ir.memory import Buffer, Window
from tilec.ir.nests import LoopSchedule, Nest
from tilec.ir.signature import LARGEST_AXIS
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
    """Makes an access a vector access. Lane k is k * `stride` elements further on, or `offsets[k]` for a gather."""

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
    """A call of the SIMD API's function `<on>_<op>`, or of `v<on>_<op>` on vectors."""

    op: str
    operands: tuple[Expression, ...]
    dtype: DType
    on: DType
    cost: int = 1
    vector: bool = False

    def of(self, operands: tuple[Expression, ...]) -> Apply:
        """The same op on other operands."""
        return self if operands == self.operands else replace(self, operands=operands)


@dataclass(frozen=True, eq=False)
class Convert(Apply):
    """Converts from one lane type to another."""


@dataclass(frozen=True, eq=False)
class Widen(Convert):
    """Converts an fp32 term for an fp64 accumulator that the compiler chose. Terms may be added in fp32 first."""


@dataclass(frozen=True, eq=False)
class Narrow(Apply):
    """Rounds or wraps to the dtype `to`, and stays in the wider lane type."""

    to: DType = BOOL


@dataclass(frozen=True, eq=False)
class Select(Apply):
    """A `where` that stands for a branch on data. In scalar code too it must not become a jump."""


Expression = Const | IndexValue | Load | Apply


def apply(op: str, *operands: Expression, vector: bool = False) -> Apply:
    """An op whose result has the type of its last operand."""
    return Apply(op, operands, operands[-1].dtype, operands[-1].dtype, vector=vector)


def combined(store: Store, total: Expression, *, vector: bool = False) -> Apply:
    """The expression that combines `total` with the value of a reduction store."""
    if store.fused and isinstance(store.value, Apply) and store.value.op == "mul":
        return apply("fma", *store.value.operands, total, vector=vector)
    return apply(store.combine or "", total, store.value, vector=vector)


def harmless(store: Store) -> Expression:
    """The value with which the store would change nothing."""
    if store.combine:
        return Const(identity(store.combine, store.buffer.dtype), store.buffer.dtype.lane)
    return Load(store.buffer, store.position)


def compare(op: str, a: Expression, b: Expression) -> Apply:
    return Apply(op, (a, b), BOOL, a.dtype)


def negation(test: Expression) -> Expression:
    return test.operands[0] if isinstance(test, Apply) and test.op == "not" else apply("not", test)


def less(a: Index, b: Index) -> Apply:
    return compare("lt", IndexValue(a), IndexValue(b))


def change_lane(operand: Expression, lane: DType) -> Expression:
    return operand if operand.dtype is lane else Convert(f"from_{operand.dtype.short}", (operand,), lane, lane)


def narrowed(operand: Expression, dtype: DType, *, vector: bool = False) -> Expression:
    """The operand rounded or wrapped to `dtype`, in that dtype's lane type."""
    op = f"{'round' if dtype.kind == 'float' else 'wrap'}_{dtype.short}"
    return operand if dtype.lane is dtype else Narrow(op, (operand,), dtype.lane, dtype.lane, vector=vector, to=dtype)


@dataclass(frozen=True, eq=False)
class Alloc:
    """Declares a buffer. Memory planning gives one that is not a variable its `offset` in the scratch block."""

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
class ArgIndex:
    """Makes a max or min reduction an argmax or argmin: `buffer` gets the least `value` of the winning terms.

    If the terms come `in_order` of their values, the first winner stays, and ties need no test.
    """

    buffer: Buffer
    value: Expression
    in_order: bool = False


@dataclass(frozen=True, eq=False)
class Store:
    """Writes a value. With `combine` it is a reduction: `buffer[position] op= value`, in any order.

    With `fused`, a value that is a multiplication need not be rounded first. With `running` it is a scan: the
    statements that follow read the total so far.
    """

    buffer: Buffer
    position: Shape
    value: Expression
    span: Span
    combine: str | None = None
    lanes: Lanes | None = None
    fused: bool = False
    running: bool = False
    arg_index: ArgIndex | None = None


@dataclass(frozen=True, eq=False)
class Transpose:
    """Loads `count` adjacent elements from `position` into `columns`, a vector for each, or `stores` them back."""

    columns: Buffer
    buffer: Buffer
    position: Shape
    count: Index
    stores: bool
    span: Span
    lanes: Lanes | None = None


@dataclass(frozen=True, eq=False)
class Append:
    """If `mask` holds, stores each value at `count` in its queue, and adds 1 to that variable.

    It may overwrite a vector's worth of what follows in the queues.
    """

    count: Buffer
    mask: Expression
    queues: tuple[Buffer, ...]
    values: tuple[Expression, ...]
    span: Span
    vector: bool = False


@dataclass(frozen=True, eq=False)
class Prefetch:
    buffer: Buffer
    position: Shape
    for_writing: bool
    span: Span
    lanes: Lanes | None = None  # if each has a cache line of its own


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
    """A box of memory that a routine accesses. It is passed as a pointer, or as a `tc_matrix` if it has `steps`.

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


@dataclass(frozen=True, eq=False)
class Epilogue:
    """A function that a product's routine calls in place of storing the `total` at (`row`, `column`) of its block.

    Its `body` uses nothing else from outside but its `parameters`. If `vectors` is not 0, the kernel has its own
    microkernel, of that width, which runs the body in registers. Once vectorised, the body is for a whole vector of
    columns, and the `tail` for `count` of them.
    """

    parameters: tuple[Buffer | Symbol, ...]
    row: Symbol
    column: Symbol
    total: Buffer
    body: Block
    vectors: int
    count: Symbol | None = None
    tail: Block = ()


@dataclass(frozen=True, eq=False)
class Call:
    """A call of a routine in the runtime's `library`. `work` counts cheap operations on elements.

    A routine for products takes an epilogue last, or None. `captured` has a value for each parameter of that.
    """

    routine: str
    arguments: tuple[Index | Region | Epilogue | None, ...]
    library: str
    work: Index
    span: Span
    captured: tuple[Region | Expression, ...] = ()
    may_fail: bool = False  # if so, it takes the context first, and returns its status

    @property
    def epilogue(self) -> Epilogue | None:
        return last if isinstance(last := self.arguments[-1], Epilogue) else None


@dataclass(frozen=True, eq=False)
class Collective:
    """A collective. With no `result` it only starts; with no `source` it completes the oldest on its `channel`."""

    kind: str
    combine: str
    dtype: DType
    source: Buffer | None
    result: Buffer | None
    span: Span
    channel: int = 0


@dataclass(frozen=True, eq=False)
class For:
    """A counted loop. `assumed_parallel` is the author's `parallel=True`."""

    variable: Symbol
    start: Index
    stop: Index
    step: Index
    body: Block
    span: Span
    schedule: LoopSchedule = field(default_factory=LoopSchedule)
    assumed_parallel: bool = False
    keeps_structure: bool = False  # it is never collapsed, tiled, merged or moved outwards
    is_interruptible: bool = False  # it polls for Ctrl-C, if it may run long
    is_explained: bool = False  # `explain` gives the reason whenever it is not threaded or not vectorised
    may_prefetch: bool = True
    is_cold: bool = False  # it does little of the work, so short code matters more than fast code
    is_fallback: bool = False  # it runs only if a test for its faster copy fails, and is left as it is
    tested_updates: frozenset[Buffer] = frozenset()  # a test before it shows that no lane reads what another writes
    independent_work: Index | None = None  # if set, its iterations are proven to share no tensor's element

    @property
    def may_be_endless(self) -> bool:
        """Whether the trip count may be far larger than any tensor's size."""
        is_unbounded = any(symbol.lower is None for symbol in self.stop.symbols | self.start.symbols)
        is_huge = is_unbounded or any(factor >> 32 > 0 for factor in self.stop.terms.values())
        return is_huge and not at_most(self.stop - self.start, 2 * LARGEST_AXIS)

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
    """A branch. In a vectorised loop, all lanes take one that is marked `in_any_lane` if any lane's condition holds.

    A guard protects a padded read: it is taken when its `margin` is not negative, and may read out of bounds otherwise.
    """

    condition: Expression
    body: Block
    span: Span
    otherwise: Block = ()
    in_any_lane: bool = False
    is_guard: bool = False

    @property
    def margin(self) -> Index | None:
        match self.condition:
            case Apply("le", (Const(0), IndexValue(margin))) if self.is_guard:
                return margin
        return None


@dataclass(frozen=True, eq=False)
class Forever:
    """A loop that only `break` ends."""

    body: Block
    span: Span


AnyNest = Nest["Block"]
Simple = Alloc | Alias | Store | Append | Transpose | Prefetch | Let | Check | Print | Call | Collective | Jump
Statement = Simple | For | Parallel | If | Forever | AnyNest
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class ScratchSlot:
    """A range of the scratch block, for buffers whose live ranges do not overlap."""

    offset: Symbol
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Function:
    signature: Signature
    body: Block
    in_place: frozenset[tuple[Buffer, Buffer]] = frozenset()
    shared_slots: tuple[ScratchSlot, ...] = ()
    thread_slots: tuple[ScratchSlot, ...] = ()


def defined(variable: Buffer, value: Expression, span: Span) -> Block:
    """The statements that declare a variable and give it its first value."""
    return Alloc(variable, span), Store(variable, (), value, span)


def guard(margin: Index, body: Block, span: Span) -> If:
    return If(compare("le", Const(0, INT64), IndexValue(margin)), body, span, is_guard=True)


def use_of(expression: Expression, span: Span) -> Statement:
    """A dummy statement that uses the expression, for the analyses, which take statements."""
    return Let(Symbol("use"), expression, span)
