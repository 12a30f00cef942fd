"""What a call must know of a kernel. It is apart from the rest of tile IR, which a warm start never imports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tilec.diagnostics import Span
from tilec.ir.index import Index, Shape, Symbol
from tilec.ir.memory import Buffer, Layout

LARGEST_AXIS = 1 << 48  # of a tensor that lies in memory
SAFE_MAGNITUDE = 1 << 61  # integers up to this can be added and subtracted without overflow


@dataclass(frozen=True)
class Tiles:
    """The author's tile shapes that are in force. A vector size of None leaves that axis to the compiler."""

    vector: tuple[int | None, ...] = ()
    cube: tuple[int, int, int] | None = None


@dataclass(frozen=True)
class Requirement:
    """What a call must satisfy: left == right, or left >= right."""

    left: Index
    relation: Literal["==", ">="]
    right: Index
    reason: str
    span: Span
    hint: str = ""


@dataclass(frozen=True)
class Parameter:
    """A run-time argument: a tensor, or a scalar in a buffer of rank 0. An integer one also has a symbol.

    `axes` is the shape as declared, which the requirements speak of. In the buffer's, equal sizes share a symbol.
    """

    name: str
    buffer: Buffer
    axes: Shape
    symbol: Symbol | None = None


@dataclass(frozen=True)
class Result:
    """A tensor, or a scalar in a buffer of rank 0. `valid` holds the extents of a tensor that may be cut.

    `made_at` is where the author made it, if it is a local tensor that is built in place. A 0-d tensor lies in a
    buffer of one element.
    """

    buffer: Buffer
    valid: tuple[Buffer, ...] | None = None
    made_at: Span | None = None
    is_zero_dim: bool = False


@dataclass(frozen=True)
class Signature:
    """What a caller must know of a kernel. `derived` defines the symbols that stand for long sizes, in order.

    A call needs another build if an index in `assumed_no_overflow` exceeds SAFE_MAGNITUDE for its sizes, or one in
    `specialised` has another value. `interface` says how a NumPy function's results and failures become Python's.
    `constants` has the simple ones among the arguments that were compiled in, as text.
    """

    name: str
    span: Span
    parameters: tuple[Parameter, ...]
    results: tuple[Result, ...]
    returns_tuple: bool
    requirements: tuple[Requirement, ...]
    written: frozenset[Buffer]
    rank: Symbol | None = None
    derived: tuple[tuple[Symbol, Index], ...] = ()
    assumed_no_overflow: tuple[Index, ...] = ()
    specialised: tuple[tuple[Index, int], ...] = ()
    interface: Any = None
    constants: tuple[str, ...] = ()
    groups: tuple[tuple[int, bool], ...] = ()
    """If the results come in groups, as a value and its gradients do: how many each has, and whether it is a tuple."""

    @property
    def result_buffers(self) -> list[Buffer]:
        """Each result's own, followed by those of its valid extents."""
        return [buffer for result in self.results for buffer in (result.buffer, *(result.valid or ()))]

    def as_returned(self, results: Sequence[object]) -> object:
        rest = iter(results)
        groups = [_packed([next(rest) for _ in range(count)], is_tuple) for count, is_tuple in self.groups]
        return _packed(groups or results, self.returns_tuple)


def _packed(results: Sequence[object], is_tuple: bool) -> object:
    return tuple(results) if is_tuple else results[0] if results else None


def ungrouped(returned: Any) -> tuple[Any, ...]:
    """The results in what a kernel has returned."""
    if isinstance(returned, tuple):
        return tuple(result for group in returned for result in ungrouped(group))
    return () if returned is None else (returned,)


@dataclass(frozen=True)
class Size:
    """What a variant knows of a size: at most `most`, or exactly that, and a positive multiple of any `factor`."""

    most: int
    is_exact: bool = False
    factor: int = 1


@dataclass(frozen=True)
class Variant:
    """What a build may assume of its arguments."""

    sizes: tuple[tuple[Symbol, Size], ...] = ()
    layouts: tuple[tuple[Buffer, Layout], ...] = ()
