"""Names a gradient of a kernel, without importing the code that derives it."""

from __future__ import annotations

import re
from dataclasses import dataclass

SEEDS = "grad_outputs"
INNER = "inner_"


@dataclass(frozen=True)
class Derivation:
    """A request for a gradient. `wrt` names parameters, or tensors in them by path. None means all float tensors."""

    wrt: tuple[str, ...] | str | None


def in_gradient(name: str) -> str:
    """What a kernel's parameter, or a path into one, is called in its gradient, which has seeds of its own."""
    return INNER + name if re.match(rf"({INNER})*{SEEDS}\b", name) else name
