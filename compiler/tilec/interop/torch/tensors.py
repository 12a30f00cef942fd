"""Views PyTorch's tensors as arrays, and allocates them. Whoever has such a tensor has already imported torch."""

from __future__ import annotations

import functools
import math
import mmap
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec.ir.dtypes import DTYPES, DType
from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import system

_HUGE_PAGES_FROM_BYTES = 4 << 20


def _torch() -> Any:
    return sys.modules.get("torch")


def is_tensor(thing: object) -> bool:
    return isinstance(thing, getattr(_torch(), "Tensor", ()))


@functools.cache
def _dtypes() -> dict[Any, DType]:
    """PyTorch has had uint16, uint32 and uint64 only since 2.3."""
    torch = _torch()
    return {getattr(torch, dtype.numpy_name): dtype for dtype in DTYPES.values() if hasattr(torch, dtype.numpy_name)}


def dtype_of(thing: object) -> DType | None:
    """Ours for a torch dtype."""
    return _dtypes().get(thing) if isinstance(thing, getattr(_torch(), "dtype", ())) else None


def checked_dtype(name: str, tensor: Any) -> DType:
    """The dtype of a tensor that a kernel can take."""
    if not tensor.is_cpu:
        raise ArgumentError(f"`{name}` is on the device {tensor.device}, but kernels run on the CPU; pass {name}.cpu()")
    if tensor.layout != _torch().strided or tensor.is_nested:
        raise ArgumentError(f"`{name}` is a sparse, nested or mkldnn tensor; kernels take dense ones")
    if (dtype := dtype_of(tensor.dtype)) is None:
        raise ArgumentError(f"`{name}` has the dtype {tensor.dtype}; the dtypes are {', '.join(DTYPES)}")
    return dtype


def needs_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad and _torch().is_grad_enabled())


def refuse_tangent(name: str, tensor: Any) -> None:
    if tensor.layout == _torch().strided and _torch().autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise forward_mode_error(f"`{name}`")


def forward_mode_error(what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} is tracked by forward-mode differentiation, which kernels lack; "
        "use reverse mode, as torch.func.jacrev and torch.autograd.functional.jvp do"
    )


def is_lazy(tensor: Any) -> bool:
    """Whether it is a view that negates or conjugates what its memory holds."""
    return bool(tensor.is_neg() or tensor.is_conj())


def as_array(name: str, tensor: Any) -> NDArray[Any]:
    """A view of the tensor's memory. `Tensor.numpy` lacks bf16, and forbids resizing the tensor ever after."""
    dtype = checked_dtype(name, tensor)
    refuse_tangent(name, tensor)
    if tensor.is_neg():
        raise ArgumentError(f"`{name}` is a lazily negated view; pass {name}.resolve_neg()")
    if tensor.is_conj():
        raise ArgumentError(f"`{name}` is a lazily conjugated view; pass {name}.resolve_conj()")
    if tensor.numel() == 0:
        return np.empty(tuple(tensor.shape), dtype.numpy)
    if not _holds_its_elements(tensor):
        raise ArgumentError(f"`{name}` has no storage that holds its elements")
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "typestr": f"|V{dtype.size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * dtype.size for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtype.numpy)


def from_array(array: NDArray[Any]) -> Any:
    """A tensor on the same memory. It goes by way of integers, as `from_numpy` lacks bf16."""
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    return _torch().from_numpy(bits).view(getattr(_torch(), array.dtype.name))


def _holds_its_elements(tensor: Any) -> bool:
    last = tensor.storage_offset() + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    try:
        storage = tensor.untyped_storage()
        return bool(storage.device.type == "cpu" and storage.data_ptr() and storage.nbytes() // tensor.itemsize > last)
    except RuntimeError:
        return False


def allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
    """`empty_like` has the fewest arguments to parse, but needs a template, which only a small result is worth."""
    torch = _torch()
    if not hasattr(torch, dtype.numpy_name):
        raise ArgumentError(f"a result has the dtype {dtype}, which torch {torch.__version__} lacks; pass NumPy arrays")
    empty = functools.partial(torch.empty, shape, dtype=getattr(torch, dtype.numpy_name), device="cpu")
    size = math.prod(shape) * dtype.size
    if size <= mmap.PAGESIZE:
        return functools.partial(torch.empty_like, empty())
    return empty if size < _HUGE_PAGES_FROM_BYTES else lambda: _on_huge_pages(empty())


def strided_allocator(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Callable[[], Any]:
    empty = functools.partial(_torch().empty_strided, shape, strides, dtype=dtype, device="cpu")
    return empty if math.prod(shape) * dtype.itemsize < _HUGE_PAGES_FROM_BYTES else lambda: _on_huge_pages(empty())


def _on_huge_pages(tensor: Any) -> Any:
    """As NumPy does. Faulting a fresh result in by small pages takes several times as long as writing it."""
    system.ask_for_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor
