"""all_reduce, reduce_scatter and all_gather.

MPI moves the bytes, and each rank combines its own share in rank order. So the bits of a sum do not depend on MPI's
choice of algorithm, and NaN passes through a maximum.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tilec_runtime.courier import Array
from tilec_runtime.ranks import Group

LARGEST_MESSAGE = 1 << 30  # in bytes; MPI counts them in a C int
_COMBINES = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def exchange(group: Group, kind: str, combine: str, dtype: str, source: Array, destination: Array) -> None:
    """Both arrays are contiguous. `dtype` is the kernel's name for them, which for 16-bit floats is not their own."""
    operation = kind if kind == "all_gather" else f"{kind} ({combine})"
    group.agree(f"is in {operation} of {dtype} {list(source.shape)}")
    if kind == "reduce_scatter":
        _reduce(group, _shares(source, group.size), combine, destination.reshape(-1))
        return
    shares = _shares(destination, group.size)
    if kind == "all_gather":
        shares[group.rank][:] = source.reshape(-1)
    else:
        _reduce(group, _shares(source, group.size), combine, shares[group.rank])
    _swap(group, [shares[group.rank]] * group.size, shares)


def _shares(array: Array, ranks: int) -> list[Array]:
    """np.array_split would take longer than a small exchange does."""
    flat = array.reshape(-1)
    return [flat[len(flat) * rank // ranks : len(flat) * (rank + 1) // ranks] for rank in range(ranks)]


def _reduce(group: Group, shares: list[Array], combine: str, total: Array) -> None:
    first_other = int(group.rank == 0)  # its share can arrive in the total itself
    parts = [
        shares[rank] if rank == group.rank else total if rank == first_other else np.empty_like(total)
        for rank in range(group.size)
    ]
    _swap(group, shares, parts)
    with np.errstate(all="ignore"):
        _COMBINES[combine](parts[0], parts[1], out=total)
        for part in parts[2:]:
            _COMBINES[combine](total, part, out=total)


def _swap(group: Group, outgoing: list[Array], incoming: list[Array]) -> None:
    """Sends outgoing[r] to each other rank r, and receives incoming[r] from it."""
    others = [(group.rank + distance) % group.size for distance in range(1, group.size)]
    # Sends come first. Otherwise a rank's leave to send may queue behind the data, and the two directions take turns.
    requests = [group.comm.Isend(message, rank) for rank in others for message in _messages(outgoing[rank])]
    requests += [group.comm.Irecv(message, rank) for rank in reversed(others) for message in _messages(incoming[rank])]
    group.courier.see_through(requests)


def _messages(array: Array) -> Iterator[Array]:
    data = array.view(np.uint8)
    return (data[start : start + LARGEST_MESSAGE] for start in range(0, len(data), LARGEST_MESSAGE))
