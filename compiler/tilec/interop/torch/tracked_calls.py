"""Routes a call that PyTorch tracks: to a custom op if it is being traced, and otherwise to autograd."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from tilec.interop.torch import private
from tilec.interop.torch.autograd import recorded
from tilec.interop.torch.flattening import CallSpec, OutputSpec
from tilec.interop.torch.operators import through_operator
from tilec.interop.torch.residuals import may_save_residuals
from tilec.interop.torch.snapshots import Snapshot
from tilec.jit.kernel import Kernel
from tilec_runtime.errors import ArgumentError


class Router:
    """Serves the calls of a kernel whose arguments have one dispatch key."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._known: tuple[OutputSpec, Snapshot] | None = None
        self._may_be_traced = private.tracking_test()

    def __call__(self, values: Mapping[str, Any], out: Any) -> Any:
        call, tensors = CallSpec.of(self._kernel, values)
        may_be_traced = self._known is None or self._may_be_traced()
        is_transformed = may_be_traced and any(map(private.is_transformed, tensors))
        if may_be_traced and not is_transformed and any(map(private.is_traced, tensors)):
            outputs, results = through_operator(call, tensors)
        else:
            call, outputs = self._staged(call, tensors)
            results = recorded(
                call, outputs, tensors, is_transformed=is_transformed or private.is_any_transform_active()
            )
            for place, result in enumerate(outputs.signature.results):
                if not (is_transformed or result.buffer.rank or result.buffer.dtype.is_inexact):
                    results[place] = results[place].item()
        return outputs.signature.as_returned(results if out is None else _copied_to(out, outputs, results))

    def _staged(self, call: CallSpec, tensors: list[Any]) -> tuple[CallSpec, OutputSpec]:
        """An earlier call's snapshot will do, unless it is of objects that were that call's arguments."""
        if self._known and self._known[1].is_current() and not self._kernel.specialiser.constants.reads_attributes:
            outputs, snapshot = self._known
            return CallSpec(self._kernel, call.values, call.paths, call.shared, snapshot), outputs
        call, function, _ = call.with_snapshot(tensors)
        outputs = OutputSpec.of(call, tensors, function.signature)
        outputs = replace(outputs, pairs={}) if may_save_residuals(self._kernel, function) else outputs
        self._known = outputs, call.snapshot
        return call, outputs


def _copied_to(out: Any, outputs: OutputSpec, results: list[Any]) -> list[Any]:
    targets = list(out) if isinstance(out, tuple | list) else [out]
    places = [place for place, result in enumerate(outputs.signature.results) if result.buffer.rank]
    wanted = [(results[place].dtype, results[place].shape) for place in places]
    if [(x.dtype, x.shape) if isinstance(x, torch.Tensor) else None for x in targets] != wanted:
        listed = ", ".join(f"{dtype} {list(shape)}" for dtype, shape in wanted)
        raise ArgumentError(
            f"`out` must hold a torch tensor for each that {outputs.signature.name}() returns: {listed}"
        )
    for place, target in zip(places, targets, strict=True):
        results[place] = target.copy_(results[place])
    return results
