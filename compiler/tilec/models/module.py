"""A module: a planned model as plain data. With its weights, it is all that it takes to build the model for any CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilec.graph.driver.calls import Call
from tilec.graph.sizes import Requirement
from tilec.ir.dtypes import DType
from tilec.ir.index import Index, Shape, Symbol

Bytes = NDArray[np.uint8]
ARENA, WEIGHTS, FIRST_INPUT = range(3)
"""The numbers of the driver's operands. The outputs follow the inputs."""

CHECKSUM_BLOCK = 4096  # Weights fill whole blocks.


class Port(NamedTuple):
    """An input or an output. It is contiguous, in row-major order."""

    name: str
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


class Module(NamedTuple):
    name: str
    sizes: tuple[Symbol, ...]
    """The dynamic ones, which the shapes of the inputs decide."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    requirements: tuple[Requirement, ...]
    arena_bytes: Index
    calls: tuple[Call, ...]
    bits: int | None


def checksum(weights: Bytes) -> int:
    """A mix of the sums of each column and each row, with a block for a row. A CRC would take most of a load's time."""
    words = weights.view("<u8").reshape(-1, CHECKSUM_BLOCK // 8)
    sums = np.concatenate([words.sum(0), words.sum(1)])
    return int(((sums ^ sums >> np.uint64(32)) * np.arange(1, 2 * len(sums), 2, dtype=np.uint64)).sum())
