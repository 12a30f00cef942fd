"""Stops a kernel at the first op that makes a NaN or an infinity, rather than passing one on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilec.diagnostics import Span
from tilec.ops.primitives import Array
from tilec_runtime.errors import KernelError


class NotFiniteError(KernelError):
    """An op made a NaN or an infinity. That need not be a fault: a later where() may drop the element."""


def check_made(what: str, result: Array, operands: Sequence[Array], span: Span, *, by_element: bool) -> None:
    """Raises if the result has a NaN or an infinity that no operand has (at that position, if `by_element`)."""
    for noun, is_made, is_passed_on in (("NaN", np.isnan, np.isnan), ("an infinity", np.isinf, _is_not_finite)):
        made = is_made(result)
        for operand in operands if made.any() else ():
            made = made & ~(is_passed_on(operand) if by_element else is_passed_on(operand).any())
        if made.any():
            at = np.unravel_index(made.argmax(), made.shape)
            place = f" at {[int(k) for k in at]}" if at else ""
            values = " and ".join(f"{np.broadcast_to(x, made.shape)[at].item():g}" for x in operands if by_element)
            raise NotFiniteError(span.describe(f"{what} makes {noun}{place}{values and ', from '}{values}"))


def _is_not_finite(array: Array) -> Array:
    return np.asarray(~np.isfinite(array))
