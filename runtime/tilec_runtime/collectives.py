"""all_reduce, reduce_scatter and all_gather.

MPI moves the bytes, and each rank combines its own shard in rank order. So the bits of a sum do not depend on MPI's
choice of algorithm, and NaN passes through a maximum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tilec_runtime.progress_thread import Array
from tilec_runtime.ranks import Group

LARGEST_MESSAGE = 1 << 30  # in bytes; MPI counts them in a C int
_COMBINES = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def exchange(group: Group, kind: str, combine: str, dtype: str, source: Array, destination: Array) -> None:
    """Runs a collective on contiguous arrays. `dtype` is the kernel's name, though 16-bit floats come as fp32."""
    _agree(group, kind, combine, dtype, source.shape)
    if kind == "reduce_scatter":
        _reduce(group, _shards(source, group.size), combine, destination.reshape(-1))
        return
    shards = _shards(destination, group.size)
    if kind == "all_gather":
        shards[group.rank][:] = source.reshape(-1)
    else:
        _reduce(group, _shards(source, group.size), combine, shards[group.rank])
    _swap(group, [shards[group.rank]] * group.size, shards)


def reduce_scatter_by_shards(
    group: Group, combine: str, dtype: str, shape: tuple[int, ...], shard: Array, total: Array
) -> None:
    """A `reduce_scatter` that starts with the next rank's `shard`. The progress thread gets the rest, our own last.

    Other ranks cannot tell it from a plain `reduce_scatter`, which their builds may have.
    """
    _agree(group, "reduce_scatter", combine, dtype, shape)
    parts = _buffers_for_parts(group, shard, total)
    for distance in range(1, group.size):
        _swap(group, [shard] * group.size, parts, [distance])
        # If the kernel was interrupted, the others must still get to hear of it, so anything is sent.
        shard = next(group.progress.later_shards, shard)
    parts[group.rank] = shard
    _combine(parts, combine, total)


def _agree(group: Group, kind: str, combine: str, dtype: str, shape: tuple[int, ...]) -> None:
    operation = kind if kind == "all_gather" else f"{kind} ({combine})"
    group.agree(f"is in {operation} of {dtype} {list(shape)}")


def _shards(array: Array, ranks: int) -> list[Array]:
    """The array in a flat part for each rank. np.array_split would take longer than a small exchange does."""
    flat = array.reshape(-1)
    return [flat[len(flat) * rank // ranks : len(flat) * (rank + 1) // ranks] for rank in range(ranks)]


def _reduce(group: Group, shards: list[Array], combine: str, total: Array) -> None:
    parts = _buffers_for_parts(group, shards[group.rank], total)
    _swap(group, shards, parts)
    _combine(parts, combine, total)


def _buffers_for_parts(group: Group, own: Array, total: Array) -> list[Array]:
    first_other = int(group.rank == 0)  # its shard can arrive in the total itself
    known = {first_other: total, group.rank: own}
    return [known[rank] if rank in known else np.empty_like(total) for rank in range(group.size)]


def _combine(parts: list[Array], combine: str, total: Array) -> None:
    with np.errstate(all="ignore"):
        _COMBINES[combine](parts[0], parts[1], out=total)
        for part in parts[2:]:
            _COMBINES[combine](total, part, out=total)


def _swap(group: Group, outgoing: list[Array], incoming: list[Array], distances: Sequence[int] = ()) -> None:
    """Sends outgoing[r] to the ranks r that far ahead, and receives incoming[r] from those that far behind; or all."""
    distances = distances or range(1, group.size)
    ahead, behind = ([(group.rank + way * distance) % group.size for distance in distances] for way in (1, -1))
    # Sends come first. Otherwise a rank's clear-to-send may queue behind the data, and the directions alternate.
    requests = [group.comm.Isend(message, rank) for rank in ahead for message in _messages(outgoing[rank])]
    requests += [group.comm.Irecv(message, rank) for rank in behind for message in _messages(incoming[rank])]
    group.progress.complete(requests)


def _messages(array: Array) -> Iterator[Array]:
    data = array.view(np.uint8)
    return (data[start : start + LARGEST_MESSAGE] for start in range(0, len(data), LARGEST_MESSAGE))
