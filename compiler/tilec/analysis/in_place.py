"""Finds the arguments that may be the very same array, so that `out=x` needs no copy."""

from __future__ import annotations

from tilec.analysis.dependence import Iterations, accesses
from tilec.ir import loops
from tilec.ir.memory import Buffer


def in_place_pairs(function: loops.Function) -> frozenset[tuple[Buffer, Buffer]]:
    """The (read-only, written) pairs of arguments that may be one array."""
    signature = function.signature
    read_only = [p.buffer for p in signature.parameters if p.buffer.rank and p.buffer not in signature.written]
    return frozenset(
        (source, target)
        for source in read_only
        for target in signature.written
        if _is_alike(source.stands_for or source, target.stands_for or target)
        and _read_first(function.body, source, target)
    )


def _is_alike(a: Buffer, b: Buffer) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape)


def _read_first(block: loops.Block, source: Buffer, target: Buffer) -> bool:
    """Whether each element of `source` is read for the last time before that of `target` is written."""
    reads = [[a for a in accesses(s) if a.buffer is source] for s in block]
    writes = [[a for a in accesses(s) if a.buffer is target and a.mode != "read"] for s in block]
    last_read = max((at for at, found in enumerate(reads) if found), default=-1)
    first_write = min((at for at, found in enumerate(writes) if found), default=len(block))
    if last_read != first_write:
        return last_read < first_write
    both = block[last_read]
    if isinstance(both, loops.For):
        apart = Iterations.of(both).never_overlap(writes[last_read], reads[last_read])
        return apart and _read_first(both.body, source, target)
    if isinstance(both, loops.If):
        return _read_first(both.body, source, target) and _read_first(both.otherwise, source, target)
    return isinstance(both, loops.Store)
