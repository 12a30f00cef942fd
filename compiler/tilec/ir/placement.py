"""Which values get memory: the part of a schedule that comes before there are nests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tilec.ir.tile import Value, Write


@dataclass(frozen=True)
class Placement:
    """The values that are stored in memory. Every other value is computed inside the nests that use it."""

    stored: Mapping[Value, str]
    """Each stored value, with the reason."""
    shared: frozenset[Value]
    """The values that have several users."""
    reshaped: Mapping[Write, Value]
    """Writes that fill a dense result with a reshape, and so can write its source, in the source's own shape."""
