"""Flattens a kernel's call to what autograd and the tracers want: a list of tensors in, and a list of tensors out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tilec.frontend.objects import Placeholder, Scalar
from tilec.gradients.request import SEEDS, Derivation, in_gradient
from tilec.interop.torch import private
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.snapshots import Snapshot, holds_tensors, own_array, with_own_containers
from tilec.ir import tile
from tilec.ir.index import Symbol
from tilec.ir.signature import ungrouped
from tilec.jit.binding import keys
from tilec.jit.binding.arguments import is_array, receiver_of
from tilec.jit.binding.containers import mapped
from tilec.jit.binding.packed import Packed
from tilec.jit.binding.results import shape_of
from tilec.jit.kernel import Kernel
from tilec_runtime.errors import ArgumentError, Error

_SYMBOLIC: dict[type, Callable[[Any], Any]] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_UNKNOWN_SIZE = 2
_WITHOUT_ARRAYS = {*keys.OWN_KEYS, Placeholder, bool, float}


@dataclass(frozen=True)
class CallSpec:
    """The arguments of a call, with a slot for each of its torch tensors, and what else it reads."""

    kernel: Kernel
    values: dict[str, Any]
    paths: tuple[str, ...]
    shared: list[Any]
    """The dataclasses and namespaces among the values that are still the caller's."""
    snapshot: Snapshot

    @staticmethod
    def of(kernel: Kernel, given: Mapping[str, Any]) -> tuple[CallSpec, list[Any]]:
        found: dict[str, Any] = {}
        shared: list[Any] = []

        def slot(thing: Any, path: str, _route: Any = None) -> Any:
            if not isinstance(thing, torch.Tensor):
                return _SYMBOLIC[type(thing)](thing)  # a constant is compiled in, so the tracer must guard it
            found[path] = thing
            return Placeholder(path)

        def emptied(name: str, value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return slot(value, name)
            is_scalar = isinstance(kernel.signature.parameters[name].annotation, Scalar)
            is_whole = is_scalar or type(value) in keys.OWN_KEYS or name == receiver_of(kernel.signature)
            if is_whole:
                return value
            value = mapped(value, name, lambda x: isinstance(x, (torch.Tensor, *_SYMBOLIC)), slot)
            return with_own_containers(value, shared)

        values = {name: emptied(name, value) for name, value in given.items()}
        return CallSpec(kernel, values, tuple(found), shared, Snapshot()), list(found.values())

    def packed_matrices(self) -> dict[str, Packed]:
        """By path. They never change, so a trace may hold them."""
        found: dict[str, Packed] = {}
        for name, value in self.values.items():
            mapped(value, name, lambda x: isinstance(x, Packed), lambda x, path, _: found.setdefault(path, x))
        return found

    def filled(self, tensors: Sequence[Any]) -> dict[str, Any]:
        by_path = dict(zip(self.paths, tensors, strict=True))
        values = self.values | {path: tensor for path, tensor in by_path.items() if path in self.values}
        for name in {path.partition("[")[0].partition(".")[0] for path in by_path if path not in self.values}:
            values[name] = mapped(
                values[name], name, lambda x: isinstance(x, Placeholder), lambda x, *_: by_path[x.path]
            )
        return values

    def with_own_arrays(self) -> CallSpec:
        """For a backward pass, which must not see later writes to arrays that are not PyTorch's."""
        copies = {
            name: mapped(value, name, is_array, lambda array, path, _: own_array(path, array))
            for name, value in self.values.items()
            if type(value) not in _WITHOUT_ARRAYS and name != receiver_of(self.kernel.signature)
        }
        return replace(self, values=self.values | copies) if copies else self

    def with_snapshot(self, tensors: Sequence[Any]) -> tuple[CallSpec, tile.Function, Hashable]:
        """Stages the call as things are now. It also gives the IR, and the key of the arguments."""
        values = self.examples(tensors)
        with Snapshot.taken() as snapshot:
            lowered = self.kernel.lower(**values)
            sizes, function, key = lowered.sizes, lowered.function, lowered.key
            if self.kernel.specialiser.has_custom_backward:  # It may read what the kernel does not.
                with contextlib.suppress(Error):  # The backward pass reports that, if there is one.
                    seeds = _example_seeds(function.signature, sizes)
                    _ = self.kernel.derived(Derivation(None)).lower(**for_gradient(values, seeds)).function
        return replace(self, snapshot=snapshot), function, key

    def staged(self, tensors: Sequence[Any]) -> tile.Function:
        with self._under_snapshot():
            lowered = self.kernel.lower(**self.examples(tensors))
            _ = lowered.sizes  # It refuses the sizes that a call would.
            return lowered.function

    def examples(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """The tensors need no memory, and their sizes may be symbols."""
        values = self.filled([_stand_in(path, tensor) for path, tensor in zip(self.paths, tensors, strict=True)])
        return {name: _example(value) for name, value in values.items()}

    def run(self, kernel: Kernel, values: Mapping[str, Any]) -> Any:
        """Runs the kernel or a gradient of it, with Python's objects as they were in the snapshot."""
        if self.snapshot.is_current():
            return kernel(**values)
        with self._under_snapshot():
            return kernel.dispatcher.slow_path(values)

    def _under_snapshot(self) -> contextlib.AbstractContextManager[None]:
        for record in filter(holds_tensors, self.shared):  # A call would copy it, and the snapshot lacks the copy.
            raise ArgumentError(
                f"a {type(record).__name__} that {self.kernel.name}() was given has since changed and been given a "
                "tensor, so PyTorch cannot repeat the call; pass a copy of it"
            )
        return self.snapshot.restored()


def for_gradient(values: Mapping[str, Any], seeds: Sequence[Any]) -> dict[str, Any]:
    """The arguments of the gradient kernel. The `seeds` are the gradients of the outputs."""
    return {in_gradient(name): value for name, value in values.items()} | {
        SEEDS: seeds[0] if len(seeds) == 1 else tuple(seeds)
    }


def _example_seeds(signature: tile.Signature, sizes: dict[Symbol, int]) -> list[Any]:
    shapes = [(r.buffer.dtype, () if r.is_zero_dim else shape_of(r.buffer, sizes)) for r in signature.results]
    written = [p.buffer for p in signature.parameters if p.buffer in signature.written]
    shapes += [(buffer.dtype, shape_of(buffer, sizes)) for buffer in written]
    return [np.broadcast_to(np.zeros((), dtype.numpy), shape) for dtype, shape in shapes if dtype.is_inexact]


def _example(number: Any) -> Any:
    """What a symbol is in the call that is being traced. Asking so puts no guard on it."""
    if type(number) not in _SYMBOLIC:
        return number
    return _UNKNOWN_SIZE if (hint := private.hint_of(number)) is None else _SYMBOLIC[type(number)](hint)


def _stand_in(path: str, tensor: Any) -> Any:
    dtype = torch_tensors.checked_dtype(path, tensor)
    return np.broadcast_to(np.zeros((), dtype.numpy), tuple(map(_example, tensor.shape)))


@dataclass(frozen=True)
class OutputSpec:
    """What a call returns, and which of its flat tensors it writes: `written` holds their positions."""

    signature: tile.Signature
    written: tuple[int, ...]
    number_dtype: Any
    pairs: dict[tuple[str, ...], Derivation | None] | None = None
    """By the paths that need gradients, the forward part to run. None if calls must not save residuals."""

    @staticmethod
    def of(call: CallSpec, tensors: Sequence[Any], signature: tile.Signature) -> OutputSpec:
        changed = [parameter.name for parameter in signature.parameters if parameter.buffer in signature.written]
        if foreign := [path for path in changed if path not in call.paths]:
            raise ArgumentError(
                f"`{foreign[0]}` is written in a call that PyTorch tracks, so it must be a torch tensor"
            )
        return OutputSpec(signature, tuple(map(call.paths.index, changed)), number_dtype(tensors))

    def flat(self, returned: Any) -> list[Any]:
        return [as_tensor(result, self.number_dtype) for result in ungrouped(returned)]


def number_dtype(tensors: Sequence[Any]) -> Any:
    """That of a float number which comes back as a tensor."""
    return torch.float64 if any(tensor.dtype.to_real() is torch.float64 for tensor in tensors) else torch.float32


def as_tensor(result: Any, dtype: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return result.detach() if private.is_view(result) else result  # Autograd forbids changing a view of ours.
    wanted = dtype.to_complex() if isinstance(result, complex) else dtype if isinstance(result, float) else None
    return torch.tensor(result, dtype=wanted, device="cpu")
