"""Checks what a trace assumes of where its inputs lie in memory, which Dynamo's guards leave out.

A trace takes a write to one input for no write to another. And where it has `as_strided`, that may hold the storage
offsets of the call that was traced.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilec.graph.arrays import span_of
from tilec.interop.torch import private
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.aten import STRIDED_VIEWS, fills_its_storage, is_dense
from tilec.interop.torch.backend.importer import Trace

_MOST_WORK = 1000  # candidates that NumPy may try, before two tensors are taken to overlap


class Guards:
    """The checks for one forward graph. `examples` are Dynamo's inputs; AOTAutograd merges any that overlap."""

    def __init__(self, traced: Any, trace: Trace, examples: Sequence[Any]) -> None:
        # A trace undoes `unfold` by its gradient, which zeroes the elements that no window covers.
        origins = [str(fx.meta.get("original_aten")) for fx in traced.graph.nodes]
        self._writes_windows = "aten.unfold_backward.default" in origins
        writes, written_by_caller, viewed = private.traced_mutations()
        self._were_merged = len(writes) != len(examples)
        self._tensors = [place for place, x in enumerate(examples) if _has_own_memory(x)]
        self._written = {place for place in self._tensors if self._were_merged or writes[place]}
        strided = trace.calls_of(*STRIDED_VIEWS)
        # A trace takes a written input's new value, in storage of its own, for the input. That shows to `as_strided`,
        # which also remakes the results that view an input if the graph leaves the write to its caller.
        self._whole = self._written if strided else self._written & viewed & written_by_caller
        has_offsets = any(private.schema_arguments(op.target, op.args, op.kwargs)[-1] is not None for op in strided)
        self._offsets = {place: examples[place].storage_offset() for place in self._tensors if has_offsets}

    def __bool__(self) -> bool:
        return bool(self._writes_windows or self._written or self._offsets)

    def failure(self, inputs: Sequence[Any]) -> str:
        """Why the compiled graph cannot serve this call, if it cannot."""
        if self._writes_windows:
            return "it writes to the windows of `unfold`"
        if self._were_merged or (self._written and self._writes_overlap(inputs)):
            return "an input that is written overlaps another, or did when it was traced"
        if any(inputs[place].storage_offset() != offset for place, offset in self._offsets.items()):
            return "it has `as_strided`, and an input has another storage offset than when it was traced"
        if not all(fills_its_storage(inputs[place]) for place in self._whole):
            return "it writes an input that is only a part of its storage, and then takes a view of it by strides"
        return ""

    def _writes_overlap(self, inputs: Sequence[Any]) -> bool:
        open_ranges: list[tuple[int, int]] = []  # the end of each, and its input
        for start, place in sorted([(inputs[place].data_ptr(), place) for place in self._tensors]):
            x = inputs[place]
            open_ranges = [(end, other) for end, other in open_ranges if end > start]
            for _, other in open_ranges:
                if (place in self._written or other in self._written) and _share_elements(x, inputs[other]):
                    return True
            size = x.nbytes if x.is_contiguous() else span_of(x.shape, x.stride()) * x.itemsize
            open_ranges.append((start + size, place))
        return False


def _has_own_memory(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and is_dense(x) and not x.is_meta


def _share_elements(first: Any, second: Any) -> bool:
    """Keys and values that are interleaved in one buffer do not."""
    if not all(x.is_cpu and torch_tensors.dtype_of(x.dtype) and not torch_tensors.is_lazy(x) for x in (first, second)):
        return True
    a, b = (torch_tensors.as_array("an input", x.detach()) for x in (first, second))
    return bool(np.may_share_memory(a, b, max_work=_MOST_WORK))  # type: ignore[arg-type]
