"""Names a gradient of a kernel, without importing the code that derives it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

SEEDS = "grad_outputs"
INNER = "inner_"
RESIDUAL = "residual"  # With its number, it names a result of a forward part.


@dataclass(frozen=True)
class Derivation:
    """A request for a gradient. `wrt` names parameters, or tensors in them by path. None means all float tensors.

    The "forward" and the "backward" `part` are a pair. The one returns the kernel's results and then residuals, which
    the other takes after its seeds. `saved` has the numbers of the values that may be residuals, or None for all.
    """

    wrt: tuple[str, ...] | str | None
    part: Literal["gradient", "value and gradient", "forward", "backward"] = "gradient"
    saved: tuple[int, ...] | None = None


def in_gradient(name: str) -> str:
    """What a kernel's parameter, or a path into one, is called in its gradient, which has seeds of its own."""
    return INNER + name if re.match(rf"({INNER})*{SEEDS}\b", name) else name
