"""How a gradient is asked for."""

from __future__ import annotations

import re
from dataclasses import dataclass

SEEDS = "grad_outputs"
INNER = "inner_"


@dataclass(frozen=True)
class Derivation:
    """`wrt` names parameters, or tensors inside them by their paths. None stands for all float tensors."""

    wrt: tuple[str, ...] | str | None


def in_gradient(name: str) -> str:
    """What a kernel's parameter, or a path into one, is called in its gradient, which has seeds of its own."""
    return INNER + name if re.match(rf"({INNER})*{SEEDS}\b", name) else name
