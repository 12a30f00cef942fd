"""The adapter through which kernels take and return PyTorch's tensors. It does not import torch."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from numpy.typing import NDArray

from tilec.adapters import Adapter, FastPathCheck, TrackedCall
from tilec.frontend.files import compile_lock
from tilec.interop.torch import private, tensors
from tilec_runtime.errors import ArgumentError


class TorchAdapter(Adapter):
    package = "torch"
    # Not a call of a function of ours, whose frame Dynamo would take for one more to compile.
    is_tracing_source = '$getattr($modules.get("torch.compiler"), "is_dynamo_compiling", $bool)()'

    is_tensor = staticmethod(tensors.is_tensor)
    dtype_of = staticmethod(tensors.dtype_of)
    as_array = staticmethod(tensors.as_array)
    from_array = staticmethod(tensors.from_array)
    allocator = staticmethod(tensors.allocator)
    needs_gradient = staticmethod(tensors.needs_gradient)
    hide_from_tracing = staticmethod(private.hide_from_dynamo)

    def key_function(self, kind: type) -> Callable[[Any], Hashable] | None:
        """The fast path checks the storage and the tracers, and the key all else. A subclass can hide anything."""
        torch = sys.modules["torch"]
        if kind not in (torch.Tensor, torch.nn.Parameter):
            return None
        is_recording = torch.is_grad_enabled

        def key(t: Any) -> Hashable:
            is_lazy = t.is_neg() or ((dtype := t.dtype).is_complex and t.is_conj())
            return is_lazy or dtype, t.shape, t.stride(), t.is_cpu, t.requires_grad and is_recording()

        return key

    def refuse_symbolic(self, name: str, thing: object) -> None:
        if isinstance(thing, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
            raise ArgumentError(f"`{name}` is traced by torch.fx, which knows no shapes; use make_fx or torch.export")

    def permuted(self, tensor: Any, axes: tuple[int, ...]) -> Any:
        return tensor.permute(axes)

    def write_notifier(self) -> Callable[[Any], None]:
        """Autograd then notices that a tensor which it saved has been overwritten."""
        increment: Callable[[Any], None] = sys.modules["torch"].autograd.graph.increment_version
        return increment

    def fast_path_check(self, views: Mapping[str, NDArray[Any]]) -> FastPathCheck:
        """Offsets and storages are in no key, since every slice of a tensor would then have its own."""
        lines, names = ["try:", "    fits = not may_be_tracked()"], {"may_be_tracked": private.tracking_test()}
        extents: dict[str, Any] = {}
        for name, view in views.items():
            lines += [
                f"    storage = {name}.untyped_storage()",
                f"    data, offset = storage.data_ptr(), {name}.storage_offset() * {view.itemsize}",
                f"    {name}_address = data + offset",
            ]
            if view.size:
                last = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
                extents[f"{name}_extent"] = last + view.itemsize
                lines.append(f"    fits = fits and data and storage.nbytes() - offset >= {name}_extent")
        return FastPathCheck([*lines, "except RuntimeError:", "    fits = False"], names | extents)

    def address_source(self, variable: str) -> str:
        return f"{variable}.data_ptr()"

    def is_tracked(self, thing: object) -> bool:
        return tensors.is_tensor(thing) and (
            tensors.needs_gradient(thing) or private.is_transformed(thing) or private.is_traced(thing)
        )

    def without_gradients(self) -> contextlib.AbstractContextManager[Any]:
        return torch.no_grad() if (torch := sys.modules.get("torch")) else contextlib.nullcontext()

    def tracked_call(self, kernel: Any) -> TrackedCall:
        with compile_lock:
            from tilec.interop.torch.tracked_calls import Router  # It imports torch.

        return Router(kernel)

    def traced_call(self) -> Callable[[Any, tuple[str, ...], tuple[Any, ...]], Any]:
        return _traced


def _traced(kernel: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    from tilec.interop.torch.dynamo import traced  # It imports torch.

    return traced(kernel, names, values)
