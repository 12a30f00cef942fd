"""What staging knows of where values come from. The language's rules depend on it, and the IR does not record it."""

from __future__ import annotations

import enum
from collections.abc import Iterable

from tilec.ir.dtypes import FP64
from tilec.ir.index import Index, Shape
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value, window_read


class Slice(enum.IntEnum):
    """An axis that is as long as its valid extent, as a slice is in PyTorch. A tile's axis is as long as its shape."""

    CLIPPED = 1
    """Its shape is the length as written, as for `t[:k]`, but the tensor may end first."""
    VARIABLE = 2
    """Its length depends on a loop index or on data, as that of `t[:i]` does, and its shape is only a bound."""


class Provenance:
    """Facts about the values of one kernel, for the front end's checks and errors."""

    def __init__(self) -> None:
        self.slices: dict[Value, dict[int, Slice]] = {}
        """The axes of each value that are slices, with their kinds."""
        self.bounds: dict[Index, Index] = {}
        """For each variable length that `.shape` has given the author, the size that bounds it."""
        self.fp64_scalars: set[Value] = set()
        """The numbers that are fp64 by their origin. Other floats only fill its width, as Python's do."""
        self.default_dtype: set[Buffer] = set()
        """The local tensors that are fp32 because no dtype was stated."""
        self.aliases: dict[Value, frozenset[Value | Buffer]] = {}
        """What else an update in place of each value would change in PyTorch."""
        self.tiles: set[Value] = set()
        """The values from `view`, which `+=` rebinds."""
        self.elements: set[Value | Index] = set()
        """The numbers that are one element of a tensor, and in PyTorch would be a view of it."""

    def slice_of(self, tensor: Value | Buffer, axis: int) -> Slice | None:
        return self.slices.get(tensor, {}).get(axis % tensor.rank) if isinstance(tensor, Value) else None

    def mark_slices(self, value: Value, kinds: Iterable[tuple[int, Slice | None]]) -> None:
        """Sets which axes of the value are slices, in place of what `derive` inferred."""
        self.slices[value] = {axis: kind for axis, kind in kinds if kind and value.valid[axis] != value.shape[axis]}

    def aliases_of(self, tensor: Value | Buffer) -> frozenset[Value | Buffer]:
        """The tensor, and all that would share its memory in PyTorch."""
        return self.aliases.get(tensor, frozenset()) | {tensor} if isinstance(tensor, Value) else frozenset([tensor])

    def derive(self, value: Value, valid: Shape) -> None:
        """Infers a new value's facts from its operands'. `valid` is its valid shape before long extents got names."""
        if not value.rank and value.dtype.real is FP64 and self._is_from_fp64(value):
            self.fp64_scalars.add(value)
        sliced = [(each, axis, kind) for each in value.operands for axis, kind in self.slices.get(each, {}).items()]
        if not sliced:
            return
        if value.op.kind in ("elementwise", "pieces"):
            tensors = [each for each in value.operands if each.rank]
            tiles = {k for t in tensors for k in range(t.rank) if t.valid[k] != t.shape[k] and not self.slice_of(t, k)}
            self.mark_slices(value, sorted((axis, kind) for _, axis, kind in sliced if axis not in tiles))
            return
        # An op that moves axes keeps their extents. One that changes an extent makes the new one from the old.
        known = {each.valid[axis]: kind for each, axis, kind in sliced}
        others = {extent for each in value.operands for extent in each.valid}
        symbols = {symbol for extent in others for symbol in extent.symbols}
        changed = {extent: kind for extent, kind in known.items() if extent not in valid}

        def kind_of(extent: Index) -> Slice | None:
            if extent in others:
                return known.get(extent)
            is_named = not extent.symbols <= symbols  # A long extent has become one new symbol.
            kinds = (kind for old, kind in changed.items() if is_named or old.symbols & extent.symbols)
            return max(kinds, default=None)

        self.mark_slices(value, enumerate(map(kind_of, valid)))

    def _is_from_fp64(self, value: Value) -> bool:
        if window := window_read(value):
            return bool(window.buffer.rank)
        return any(each in self.fp64_scalars or (each.rank and each.dtype.real is FP64) for each in value.operands)
