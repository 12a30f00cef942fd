"""Ops across ranks. One process is a world of one."""

from __future__ import annotations

from typing import Any

from tilec.diagnostics import CompileError
from tilec.ir.builder import current
from tilec.ir.dtypes import UINT64
from tilec.ir.index import ZERO, Index, index
from tilec.ir.tile import Collective, Value
from tilec.ops.checks import check_at_most
from tilec.ops.movement.layout import reshape
from tilec.ops.movement.slicing import get_item
from tilec.ops.operands import as_scalar, as_tensor, describe, is_zero_dim, scalar_kind
from tilec.ops.primitives import read_whole
from tilec.ops.sections import Section
from tilec.ops.tiles import allocate, full

COLLECTIVES = Section("Across ranks")

_COMBINES = ("sum", "max", "min")


@COLLECTIVES.entry
def rank() -> Any:
    """This process's place among the ranks, from 0. It is a run-time integer, so all ranks share one build."""
    builder = current()
    return index(builder.rank()) if builder.world_size() > 1 else 0


@COLLECTIVES.entry
def world_size() -> int:
    """The number of ranks: a compile-time constant."""
    return current().world_size()


def _exchange(kind: str, op: Any, value: Value, rows: Index) -> Value:
    if not isinstance(op, str) or op not in _COMBINES:
        raise CompileError(f'op must be "sum", "max" or "min", not {describe(op)}')
    if value.dtype.kind == "bool" and kind != "all_gather" and op == "sum":
        raise CompileError(f"`{kind}` cannot sum bool", 'cast it to an integer type, or use op="max"')
    if (value.dtype.kind == "complex" or value.dtype is UINT64) and op != "sum":
        raise CompileError(f"`{kind}` can only sum {value.dtype}")
    for size, extent in zip(value.shape, value.valid, strict=True):
        problem = f"`{kind}` got an axis with only {{}} of {{}} elements valid"
        check_at_most(size, extent, problem, extent, size, hint="call fillpad() first")
    if world_size() == 1:
        return value
    result = allocate(kind, value.dtype.compute, (rows, *value.shape[1:]), "variable")
    current().emit(Collective(kind, op, value, result, current().span))
    return read_whole(result, value.dtype)


def _with_rows(t: Any, kind: str) -> Value:
    if is_zero_dim(t) or scalar_kind(t):
        raise CompileError(f"`{kind}` needs an axis, but got {describe(t)}", "reduce with keepdim=True, or use full()")
    return as_tensor(t, "the operand")


@COLLECTIVES.entry
def all_reduce(t: Any, op: str = "sum") -> Any:
    """Combines t, which may be a number, over all ranks; every rank gets the result."""
    if is_zero_dim(t):
        return reshape(all_reduce(reshape(t, [1]), op), [])
    if scalar_kind(t):
        return get_item(all_reduce(full([1], t, as_scalar(t, "the operand").dtype), op), 0)
    value = as_tensor(t, "the operand")
    return _exchange("all_reduce", op, value, value.shape[0])


@COLLECTIVES.entry
def reduce_scatter(t: Any, op: str = "sum") -> Any:
    """Combines t over all ranks, and gives each rank its even share of axis 0."""
    value = _with_rows(t, "reduce_scatter")
    rows, ranks = value.shape[0], world_size()
    current().require(rows % ranks, "==", ZERO, f"`reduce_scatter` cannot split {rows} rows evenly over {ranks} ranks")
    rank()  # The passes may want it, to compute this rank's shard last.
    return _exchange("reduce_scatter", op, value, rows // ranks)


@COLLECTIVES.entry
def all_gather(t: Any) -> Any:
    """Joins every rank's t along axis 0, in rank order."""
    value = _with_rows(t, "all_gather")
    return _exchange("all_gather", "sum", value, value.shape[0] * world_size())
