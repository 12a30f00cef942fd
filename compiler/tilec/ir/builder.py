"""The tile IR under construction. Ops find it through `current()`, so they read like the functions authors call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from tilec import limits
from tilec.diagnostics import CompileError, LimitError, Span
from tilec.ir.attributes import NO_ATTRS, Attrs, IndexAttrs
from tilec.ir.dtypes import INT64, DType
from tilec.ir.index import Atom, Index, Shape, Symbol, at_most, index
from tilec.ir.memory import Buffer
from tilec.ir.provenance import Provenance
from tilec.ir.tile import INDEX, Let, Op, Requirement, Statement, Tiles, Value

_LONGEST_SIZE = 60
_current: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    """The builder of the kernel that is being staged."""
    builder = _current.get(None)
    if builder is None:
        hint = "call it in a function that has @tilec.jit; for arrays outside one, use NumPy's or PyTorch's"
        raise CompileError("tile operations work only inside a kernel", hint)
    return builder


class Builder:
    """Collects the statements of a kernel while it is staged, with what staging has learnt about sizes and values."""

    def __init__(self, span: Span, world_size: Callable[[], int], parameters: Collection[Buffer] = ()) -> None:
        self.span = span
        self.parameters = parameters
        self.axes = {size.atom for buffer in parameters for size in buffer.shape if isinstance(size.atom, Symbol)}
        self.assumed_no_overflow: dict[Index, None] | None = None  # None if the build must suit any sizes
        self.ranges: dict[Atom, tuple[Index | None, Index | None]] = {}
        self.checked_sizes: set[Index] = set()  # sizes that each call checks for overflow
        self.sizes: set[Index] = set()  # sizes that each call checks to be non-negative
        self.derived: dict[Symbol, Index] = {}
        self.provenance = Provenance()
        self.rebound: set[Value] = set()  # the copies that names stand for after run-time control flow
        self.zero_dim_tensors: set[Value] = set()  # as opposed to numbers, which also have rank 0
        self.nested_tensors: dict[str, Any] = {}  # those inside other arguments, by their paths
        self.sizes_of_call: dict[Symbol, int] = {}
        self.specialised: dict[Index, int] = {}
        self.world_size = world_size  # asked only when needed, as the answer may start MPI
        self.rank_symbol: Symbol | None = None
        self.tiles = Tiles()
        self.block: list[Statement] = []
        self.requirements: list[Requirement] = []
        self.outer_blocks: list[list[Statement]] = []  # those around `block`, which are still open
        self.loop_ends: dict[Index, tuple[Index, Index, Index, Index]] = {}  # by index: variable, start, stop, step
        self.tile_indices: dict[Symbol, bool] = {}  # of the loops over run-time bounds; whether it is a `loop()`
        self.emitted = 0
        self.differentiating = 0  # how many derivatives will be taken of what is emitted
        self.gradient_rules: dict[Value, tuple[list[Value], Callable[..., Any]]] = {}  # the library's, with operands

    @property
    def depth(self) -> int:
        return len(self.outer_blocks)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def inside(self, block: list[Statement]) -> Iterator[None]:
        """Emits into the body of a run-time loop or branch."""
        if self.depth >= limits.RUN_TIME_NESTING:
            raise CompileError(f"run-time control flow nests deeper than the limit of {limits.RUN_TIME_NESTING}")
        self.outer_blocks.append(self.block)
        self.block = block
        try:
            yield
        finally:
            self.block = self.outer_blocks.pop()

    def rank(self) -> Symbol:
        self.rank_symbol = self.rank_symbol or Symbol("rank", 0, self.world_size() - 1, at_launch=True)
        return self.rank_symbol

    def emit(self, statement: Statement) -> None:
        self.emitted += 1
        if self.emitted > limits.OPERATIONS:
            raise LimitError(
                f"the kernel unrolls past the limit of {limits.OPERATIONS} operations",
                "`for` over a list, or one that needs a constant index, is unrolled; loop(...) never is",
            )
        self.block.append(statement)

    def value(
        self,
        op: Op,
        operands: tuple[Value, ...],
        dtype: DType,
        shape: Shape,
        valid: Shape,
        attributes: Attrs = NO_ATTRS,
    ) -> Value:
        """Emits an op, and returns its result."""
        shape = tuple(self.compact(size) for size in shape)
        extents = tuple(self.compact(extent, size) for extent, size in zip(valid, shape, strict=True))
        value = Value(op, operands, attributes, dtype, shape, extents, self.span, self.tiles)
        self.provenance.derive(value, valid)
        self.emit(value)
        return value

    def compact(self, extent: Index, size: Index | None = None, longest: int = _LONGEST_SIZE) -> Index:
        """The extent, or a new symbol for a long one: each slice, concat or reshape of a chain would double it."""
        if extent.size <= longest or extent == size:
            return extent
        if size is None or (extent.at_launch and extent.size > _LONGEST_SIZE):
            known = (symbol for symbol, named in self.derived.items() if named == extent)
            symbol = next(known, None) or Symbol("size", 0, size, at_launch=True)
            self.derived[symbol] = extent
        else:
            symbol = Symbol("extent", 0, size)
            self.emit(Let(symbol, self.value(INDEX, (), INT64, (), (), IndexAttrs(extent)), self.span))
        return index(symbol)

    def named(self, value: Index) -> Index:
        """A symbol for an integer that is known at launch, so that proofs stay short."""
        known = next((symbol for symbol, named in self.derived.items() if named == value), None)
        symbol = known or Symbol("size", 0 if at_most(0, value) else None, at_launch=True)
        self.derived[symbol] = value
        return index(symbol)

    def specialise_on(self, count: Index, reason: str) -> int:
        """The value of `count` in this call, which is compiled in. A call where it differs gets another build."""
        if count.constant is not None:
            return count.constant
        known = dict(self.sizes_of_call)
        for symbol, size in self.derived.items():
            known |= {symbol: size.evaluate(known)} if size.symbols <= known.keys() else {}
        if not count.symbols <= known.keys():
            raise CompileError(f"{reason} must follow from the arguments' sizes, but it is {count}")
        self.specialised[count] = number = count.evaluate(known)
        self.require(count, "==", index(number), f"{reason} is {number} in this build")
        return number

    def require(self, left: Index, relation: Literal["==", ">="], right: Index, reason: str, hint: str = "") -> None:
        """Proves a fact about shapes now, refutes it now, or leaves it to be checked at each call."""
        if left == right or (relation == ">=" and at_most(right, left)):
            return
        if at_most(left + 1, right) or (relation == "==" and at_most(right + 1, left)):
            raise CompileError(reason, hint or None)
        self.requirements.append(Requirement(left, relation, right, reason, self.span, hint))
        symbol = left.atom
        if relation == ">=" and isinstance(symbol, Symbol) and symbol.lower is None and right.constant is not None:
            symbol.lower = right  # checked before the kernel starts, so it holds everywhere in it
