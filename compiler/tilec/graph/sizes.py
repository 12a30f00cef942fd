"""Sizes, strides and scalars that may be dynamic: known only when a graph is called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tilec.ir.dtypes import Number
from tilec.ir.index import ONE, ZERO, Index, IndexLike, Shape, Symbol, at_most, index, maximum, minimum

FINEST_FRACTION = 1024  # A size times a float of this denominator is exact.
_DEFAULT_ESTIMATE = 64


@dataclass(frozen=True, eq=False)
class FloatSymbol:
    """A float that each call of the graph supplies, as it supplies an integer for each `Symbol`."""

    name: str

    def __repr__(self) -> str:
        return self.name


Scalar = Number | Index | FloatSymbol
Bindings = Mapping[Any, Any]
"""The value of each `Symbol` and `FloatSymbol` in one call."""


class Requirement(NamedTuple):
    """What the dynamic sizes of a call must satisfy."""

    left: Index
    relation: Literal["==", "!=", ">="]
    right: Index
    reason: str
    """What is wrong if they do not."""

    @property
    def is_proven(self) -> bool:
        if self.relation == "!=":
            return at_most(self.left + 1, self.right) or at_most(self.right + 1, self.left)
        return at_most(self.right, self.left) and (self.relation == ">=" or at_most(self.left, self.right))

    def holds(self, bindings: Bindings) -> bool:
        left, right = self.left.evaluate(bindings), self.right.evaluate(bindings)
        return left >= right if self.relation == ">=" else (left == right) == (self.relation == "==")


def as_shape(sizes: Iterable[IndexLike]) -> Shape:
    return tuple(map(index, sizes))


def is_dynamic(thing: object) -> bool:
    """Whether it is a scalar that may differ from call to call."""
    return isinstance(thing, FloatSymbol) or (isinstance(thing, Index) and thing.constant is None)


def evaluate(thing: Any, bindings: Bindings) -> Any:
    """The value of a size or a scalar in one call. Anything else is returned as it is."""
    if isinstance(thing, Index):
        return thing.evaluate(bindings)
    return bindings[thing] if isinstance(thing, FloatSymbol) else thing


def evaluate_all(sizes: Shape, bindings: Bindings) -> tuple[int, ...]:
    return tuple([size.evaluate(bindings) for size in sizes])


def estimate(size: Index) -> int:
    """Its value when every symbol has its typical one. Heuristics and checks may use it, but no result may."""
    return size.evaluate({symbol: _typical(symbol) for symbol in size.symbols})


def _typical(symbol: Symbol) -> int:
    return _DEFAULT_ESTIMATE if symbol.typical is None else estimate(symbol.typical)


def may_equal(first: Sequence[Index], second: Sequence[Index]) -> bool:
    """Whether two shapes agree at the typical sizes. A framework may know of equalities that `Index` cannot prove."""
    return list(map(estimate, first)) == list(map(estimate, second))


def from_start(position: Index, size: Index) -> Index:
    """A position along an axis, where a negative one counts from the end, as one that counts from the start."""
    return position + size * minimum(1, maximum(0, -position))


def span(shape: Shape, strides: Shape) -> Index:
    """The number of elements from a tensor's first to its last, gaps included."""
    return ZERO if 0 in shape else sum(((size - 1) * step for size, step in zip(shape, strides, strict=True)), ONE)


def same_strides(shape: Sequence[IndexLike], first: Sequence[IndexLike], second: Sequence[IndexLike]) -> bool:
    """Whether both put each element of that shape in the same place."""
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True))
