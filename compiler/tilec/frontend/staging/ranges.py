"""Decides whether a `for` over a constant range stays a loop, or is unrolled.

A long one is first staged as a run-time loop. That is kept only if it means what the unrolled loop would. Otherwise
staging starts over with the first iteration peeled off, which binds names and settles their types, and then with all
of it unrolled.
"""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilec.analysis.liveness import Thing, reached
from tilec.diagnostics import CompileError, LimitError
from tilec.frontend.objects import Unavailable
from tilec.frontend.staging.operators import leaves
from tilec.frontend.staging.returns import EarlyReturnError
from tilec.frontend.staging.state import OpenLoop
from tilec.ir import tile
from tilec.ir.attributes import IndexAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.index import Index, Symbol
from tilec.ir.memory import Buffer
from tilec.ir.provenance import Slice
from tilec.ir.tile import INDEX, Value
from tilec.ops.checks import NEGATIVE_STOP
from tilec.ops.operands import is_zero_dim
from tilec.ops.overflow import cannot_overflow
from tilec.ops.primitives import REARRANGE

_LONGEST_UNROLLED = 32
_UNROLLED = 2  # the number of failures after which a loop is: one as a whole, and one with an iteration peeled off


class UnrollError(Exception):
    """A loop would not mean the same at run time, so staging must start over."""


class Ranges:
    """Lasts through all attempts to stage one kernel."""

    def __init__(self) -> None:
        self.first_error: CompileError | None = None
        self._failures: Counter[ast.For] = Counter()
        self.start_attempt()

    def start_attempt(self) -> None:
        self._indices: set[Symbol] = set()
        self._blamed: dict[BaseException, ast.For] = {}
        self._unavailable: dict[int, tuple[Unavailable, ast.For]] = {}  # by id, as equal ones may come from other loops
        self._suspects: list[ast.For] = []  # those that left a name less than it would be if they were unrolled

    def peeled(self, node: ast.For, items: range) -> int | None:
        """How many iterations to unroll before the rest become a loop. None if all are unrolled."""
        is_long = len(items[: _LONGEST_UNROLLED + 1]) > _LONGEST_UNROLLED
        fits = all(INT64.lowest <= bound <= INT64.highest for bound in (items.start, items.stop, items.step))
        return self._failures[node] if is_long and fits and self._failures[node] < _UNROLLED else None

    @contextmanager
    def staging(self, node: ast.For) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            self._blamed.setdefault(error, node)
            raise
        except EarlyReturnError:  # Unrolled, the `return` may be certain, and its value a constant.
            self._suspects.append(node)
            raise

    def note_use(self, name: Unavailable, error: CompileError) -> None:
        """`error` is for the use of a name that ended with a loop."""
        if id(name) in self._unavailable:
            self._blamed[error] = self._unavailable[id(name)][1]

    def unrolls_more(self, error: CompileError) -> bool:
        """Whether a loop may have caused the error. The next attempt then unrolls more of it."""
        culprit = self._blamed.get(error) or next(reversed(self._suspects), None)
        if culprit is None or isinstance(error, LimitError):
            return False
        self.first_error = self.first_error or error
        self._failures[culprit] += 1
        return True

    def accept(
        self, node: ast.For, loop: OpenLoop, emitted: tile.Block, names: dict[str, Any], constrains: bool
    ) -> None:
        """Raises UnrollError unless what was `emitted` for a loop means what the unrolled loop would.

        `names` are as it left them. It `constrains` if it added requirements on sizes.
        """
        self._indices.add(next(each for each in emitted if isinstance(each, tile.Loop)).variable)
        if _carries_badly(loop, emitted) or self._needs_constants(emitted, constrains):
            self._failures[node] += 1
            raise UnrollError
        for thing in names.values():
            if isinstance(thing, Unavailable):
                self._unavailable.setdefault(id(thing), (thing, node))
        if loop.swaps or any(isinstance(each, int | float | Buffer) for each in leaves(loop.initial + loop.carried)):
            self._suspects.append(node)

    def _needs_constants(self, block: tile.Block, constrains: bool) -> bool:
        statements, dynamic = list(tile.walk(block)), self._run_time_things(block)
        if not any(each in dynamic for each in statements):  # It only computes constants.
            return True

        def has_variable_length(value: Value) -> bool:
            axes = current().provenance.slices.get(value, {}).items()
            return any(kind is Slice.VARIABLE and value.valid[k].symbols & self._indices for k, kind in axes)

        for statement in statements:
            match statement:
                # A check of constants is one for Python to make, and it counts a negative index from the end.
                case tile.Check(condition, message):
                    tested = message.values[0] if message.template == NEGATIVE_STOP else condition
                    if tested not in dynamic:
                        return True
                case Value() if statement not in dynamic and _may_pass_64_bits(statement):
                    return True
                # With a constant index, such a slice would have a shape of its own.
                case Value() if constrains and has_variable_length(statement):
                    return True
                case Value() if _depends_on_shapes(statement) and any(map(has_variable_length, statement.operands)):
                    return True
        return False

    def _run_time_things(self, block: tile.Block) -> set[Thing]:
        """All that would not be a constant in the unrolled loop."""
        users: dict[Thing, list[Thing]] = defaultdict(list)
        own: set[Thing] = set()
        starts: list[Thing] = []
        for statement in tile.walk(block):
            own |= {statement, tile.defined_by(statement) or statement}
            for thing in tile.inputs_of(statement):
                users[thing].append(statement)
            users[statement] += filter(None, [tile.defined_by(statement), tile.buffer_written(statement)])
            users[statement] += [each for each in tile.walk((statement,)) if isinstance(each, tile.Write)]
            is_loop = isinstance(statement, tile.Loop) and statement.variable not in self._indices
            if is_loop or isinstance(statement, tile.Print) or (isinstance(statement, Value) and statement.rank):
                starts.append(statement)
            written = tile.buffer_written(statement)
            starts += [written, statement] if written and written.rank else []
        return reached([*starts, *(thing for thing in users if thing not in own)], users)


def _carries_badly(loop: OpenLoop, emitted: tile.Block) -> bool:
    """Whether a variable cannot stand for a name: it holds a copy, of one valid shape, and of rank 0 only a number."""
    written, made = tile.buffers_written(emitted), set(map(tile.defined_by, tile.walk(emitted)))
    return (
        loop.varies_in_extent
        or any(map(is_zero_dim, leaves(loop.initial + loop.carried)))
        or any(isinstance(each, Buffer) and each in written for each in leaves(loop.initial))
        or any(isinstance(each, Buffer) and each not in made for each in leaves(loop.carried))
    )


def _may_pass_64_bits(value: Value) -> bool:
    """Python's integers do not wrap. A counter, which moves by a small step each time, never gets that far."""
    if value.op is not INDEX:
        return value.dtype.kind == "int" and value.op.name in ("pow", "shl")
    terms = (Index({monomial: factor}) for monomial, factor in value.attrs(IndexAttrs).index.terms.items())
    unbounded = [term for term in terms if not cannot_overflow(term)]
    return len(unbounded) > 1 or any(not isinstance(term.atom or (-term).atom, Symbol) for term in unbounded)


def _depends_on_shapes(value: Value) -> bool:
    """Whether its operands' padding has a say in what it does."""
    return value.op is not REARRANGE and value.op.kind not in ("elementwise", "reduce", "arg_reduce", "scan", "product")
