"""Chooses the way for a call that PyTorch follows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from tilec.interop.torch import tracers as torch_tracers
from tilec.interop.torch.autograd import recorded
from tilec.interop.torch.forms import Callee, Form, Template
from tilec.interop.torch.operators import through_operator
from tilec.interop.torch.snapshots import Snapshot
from tilec_runtime.errors import ArgumentError


class Follower:
    """Serves the calls of a kernel whose arguments have one key."""

    def __init__(self, kernel: Callee) -> None:
        self._kernel = kernel
        self._known: tuple[Form, Snapshot] | None = None
        self._is_watched = torch_tracers.watch_test()

    def __call__(self, values: Mapping[str, Any], out: Any) -> Any:
        template, tensors = Template.of(self._kernel, values)
        is_watched = self._known is None or self._is_watched()
        is_transformed = is_watched and any(map(torch_tracers.is_transformed, tensors))
        if is_watched and not is_transformed and any(map(torch_tracers.is_traced, tensors)):
            form, results = through_operator(template, tensors)
        else:
            template, form = self._staged(template, tensors)
            results = recorded(
                template, form, tensors, is_transformed=is_transformed or torch._C._are_functorch_transforms_active()
            )
            for place, result in enumerate(form.signature.results):
                if not (is_transformed or result.buffer.rank or result.buffer.dtype.kind == "float"):
                    results[place] = results[place].item()
        return form.signature.as_returned(results if out is None else _copied_to(out, form, results))

    def _staged(self, template: Template, tensors: list[Any]) -> tuple[Template, Form]:
        """An earlier call's snapshot will do, unless it is of objects that were that call's arguments."""
        if self._known and self._known[1].is_current() and not self._kernel._reads_attributes:
            form, snapshot = self._known
            return Template(self._kernel, template.values, template.paths, template.shared, snapshot), form
        template, function, _ = template.with_snapshot(tensors)
        form = Form.of(template, tensors, function.signature)
        self._known = form, template.snapshot
        return template, form


def _copied_to(out: Any, form: Form, results: list[Any]) -> list[Any]:
    targets = list(out) if isinstance(out, tuple | list) else [out]
    places = [place for place, result in enumerate(form.signature.results) if result.buffer.rank]
    wanted = [(results[place].dtype, results[place].shape) for place in places]
    if [(x.dtype, x.shape) if isinstance(x, torch.Tensor) else None for x in targets] != wanted:
        listed = ", ".join(f"{dtype} {list(shape)}" for dtype, shape in wanted)
        raise ArgumentError(f"`out` must hold a torch tensor for each that {form.signature.name}() returns: {listed}")
    for place, target in zip(places, targets, strict=True):
        results[place] = target.copy_(results[place])
    return results
