"""Ops whose positions come from data. A position out of range makes the kernel fail."""

from __future__ import annotations

from tilec.graph.ir import Node, TensorType, check
from tilec.graph.ops.base import Operand, TileOp, Update, broadcast, check_axes
from tilec.graph.writer import Writer, require
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.index import product, spliced


def _check_positions(*indices: Node) -> None:
    check(indices and all(index.dtype.kind == "int" for index in indices), "positions must be integers")


class Embedding(TileOp):
    """The row of a matrix for each of the ids, none of which may be negative."""

    table: Node
    ids: Node

    def infer(self) -> TensorType:
        _check_positions(self.ids)
        return TensorType(self.table.dtype, self.ids.shape + self.table.shape[1:])

    def write(self, k: Writer) -> str:
        table, ids = k(self.table), k(self.ids)
        k.emit(f'assert all({ids} >= 0), "an index is negative, and so out of range"')
        return f"reshape({table}[{ids}], {k.shape()})"


class IndexSelect(TileOp):
    """x at a vector of positions along an axis."""

    x: Node
    axis: int
    index: Node

    def infer(self) -> TensorType:
        check_axes(self.x, self.axis)
        _check_positions(self.index)
        return TensorType(self.x.dtype, self.x.shape and spliced(self.x.shape, self.axis, product(self.index.shape)))

    def write(self, k: Writer) -> str:
        return f"index_select({k(self.x)}, {self.axis}, {k(self.index)})"


class Gather(TileOp):
    """For each element of the index, x at the same place but for one axis, where the element gives the position."""

    x: Node
    axis: int
    index: Node

    def infer(self) -> TensorType:
        check_axes(self.x, self.axis)
        return TensorType(self.x.dtype, self.index.shape)

    def write(self, k: Writer) -> str:
        return f"gather({k(self.x)}, {self.axis}, {k(self.index)})"


class Take(TileOp):
    """NumPy's x[indices], with None for an axis that is taken whole. A negative position counts from the end."""

    x: Node
    indices: tuple[Node | None, ...]

    def infer(self) -> TensorType:
        given = {axis: index for axis, index in enumerate(self.indices) if index}
        _check_positions(*given.values())
        check(max(given) < self.x.rank, f"{self.x} has too few axes")
        whole = tuple(size for axis, size in enumerate(self.x.shape) if axis not in given)
        place = min(given) if len(given) == max(given) + 1 - min(given) else 0
        return TensorType(self.x.dtype, whole[:place] + broadcast(i.shape for i in given.values()) + whole[place:])

    def write(self, k: Writer) -> str:
        text = f"{k(self.x)}[{', '.join(k(index) if index else ':' for index in self.indices)}]"
        return text if any(index and index.rank for index in self.indices) else f"reshape({text}, {k.shape()})"


class Scatter(Update):
    """x with the source stored, or added, at the places that `Gather` would read."""

    axis: int
    index: Node
    source: Operand
    adds: bool = False

    def infer(self) -> TensorType:
        check_axes(self.x, self.axis)
        return TensorType(self.x.dtype, self.x.shape)

    def write(self, k: Writer) -> str:
        name, verb = self.destination(k), "scatter_add_" if self.adds else "scatter_"
        if 0 not in self.index.shape:
            k.emit(f"{verb}({name}, {self.axis}, {k(self.index)}, {k.checked(self.source, self.x.dtype)})")
        return name


class Put(Update):
    """x with the values stored, or added, at the places that the indices give for the axes from `axis` on."""

    axis: int
    indices: tuple[Node, ...]
    values: Node
    adds: bool = False

    @property
    def can_run_in_place(self) -> bool:
        return len(self.indices) == 1

    def infer(self) -> TensorType:
        _check_positions(*self.indices)
        check(0 <= self.axis <= self.x.rank - len(self.indices), f"{self.x} has too few axes")
        return TensorType(self.x.dtype, self.x.shape)

    def write(self, k: Writer) -> str:
        x, first, stop = self.x, self.axis, self.axis + len(self.indices)
        require(not (self.adds and x.dtype is BOOL), "a sum of bools")
        places = ""
        for index, length in zip(self.indices, x.shape[first:stop], strict=True):
            own, size = k(index, INT64), k(length)
            k.emit(f'assert all(({own} >= -{size}) & ({own} < {size})), "an index is out of range"')
            counted = f"where({own} < 0, {own} + {size}, {own})"
            places = k.let("places", f"{places} * {size} + {counted}" if places else counted)
        before, common, after = x.shape[:first], broadcast(index.shape for index in self.indices), x.shape[stop:]
        require(self.values.rank <= len(before + common + after), "values of a higher rank")
        flat, picked = ((*before, product(middle), *after) for middle in (x.shape[first:stop], common))
        name = self.destination(k, flat)
        source = f"reshape(expand({k(self.values, x.dtype)}, {k.shape(before + common + after)}), {k(picked)})"
        if self.adds:
            k.emit(f"index_add_({name}, {first}, flatten({places}), {source})")
        else:
            spread = f"expand(flatten({places})[:{', None' * len(after)}], {k(picked)})"
            k.emit(f"scatter_({name}, {first}, {spread}, {source})")
        return name if len(self.indices) == 1 else f"reshape({name}, {k.shape()})"


class MaskedFill(TileOp):
    """x with one value where a mask holds. The mask covers the axes from `axis` on."""

    x: Node
    axis: int
    mask: Node
    value: Node

    def infer(self) -> TensorType:
        check(product(self.value.shape) == 1, f"{self.value} is not one value")
        return TensorType(self.x.dtype, self.x.shape)

    def write(self, k: Writer) -> str:
        mask = k(self.mask, BOOL) + f"[...{', None' * (self.x.rank - self.axis - self.mask.rank)}]"
        return f"where({mask}, reshape({k(self.value, self.x.dtype)}, [1]), {k(self.x)})"
