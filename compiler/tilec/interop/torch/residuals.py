"""Chooses, for the sizes of a call, which residuals its forward pass saves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilec.gradients.request import RESIDUAL, Derivation
from tilec.ir import tile
from tilec.jit.kernel import Kernel
from tilec_runtime.errors import Error

_SHARE = 2  # of the bytes of the arguments and results, so that memory stays linear in those


def may_save_residuals(kernel: Kernel, function: tile.Function) -> bool:
    statements, signature = list(tile.walk(function.body)), function.signature
    if kernel.is_derived or kernel.specialiser.has_custom_backward:
        return False
    writes = any(parameter.buffer in signature.written for parameter in signature.parameters)
    has_effects = writes or any(isinstance(statement, tile.Collective | tile.Print) for statement in statements)
    return not has_effects and any(isinstance(s, tile.Value) and s.op.kind == "product" for s in statements)


def forward_part(kernel: Kernel, values: Mapping[str, Any], wrt: tuple[str, ...], results: int) -> Derivation | None:
    """None if it would save nothing. The largest residual goes until the rest fit."""
    allowed: tuple[int, ...] | None = None
    while True:
        try:
            lowered = kernel.derived(Derivation(wrt, "forward", allowed)).lower(**values)
            signature, sizes = lowered.function.signature, lowered.sizes
        except Error:  # The backward pass reports it, if there is one.
            return None
        buffers = [p.buffer for p in signature.parameters] + [result.buffer for result in signature.results]
        amounts = [buffer.size.evaluate(sizes) * buffer.dtype.size for buffer in buffers]
        count = len(signature.parameters) + results
        saved = {int(b.name.removeprefix(RESIDUAL)): n for b, n in zip(buffers[count:], amounts[count:], strict=True)}
        if sum(saved.values()) <= _SHARE * sum(amounts[:count]):
            return Derivation(wrt, "forward", tuple(saved)) if saved else None
        allowed = tuple(number for number in saved if number != max(saved, key=saved.__getitem__))
