"""A call as PyTorch wants it: flat tensors in, and flat tensors out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from tilec.frontend.objects import Scalar, Slot
from tilec.ir import tile
from tilec.launch import keys, torch_tensors
from tilec.launch.arguments import receiver_of
from tilec.launch.containers import mapped
from tilec.launch.packed import Packed
from tilec_runtime.errors import ArgumentError

_SYMBOLIC: dict[type, Callable[[Any], Any]] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_UNKNOWN_SIZE = 2


class Callee(Protocol):
    """A kernel."""

    name: str
    signature: inspect.Signature
    __call__: Callable[..., Any]

    def _gradient(self, wrt: tuple[str, ...]) -> Callee: ...
    def _staged(self, values: Mapping[str, Any]) -> tuple[tile.Function, Hashable]: ...


@dataclass(frozen=True)
class Template:
    """The arguments of a call, with a slot for each of its torch tensors."""

    kernel: Callee
    values: dict[str, Any]
    paths: tuple[str, ...]

    @staticmethod
    def of(kernel: Callee, given: Mapping[str, Any]) -> tuple[Template, list[Any]]:
        found: dict[str, Any] = {}

        def slot(thing: Any, path: str, _route: Any = None) -> Any:
            if not isinstance(thing, torch.Tensor):
                return _SYMBOLIC[type(thing)](thing)  # a constant is compiled in, so the tracer must guard it
            found[path] = thing
            return Slot(path)

        def emptied(name: str, value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return slot(value, name)
            is_scalar = isinstance(kernel.signature.parameters[name].annotation, Scalar)
            is_whole = is_scalar or type(value) in keys.OWN_KEYS or name == receiver_of(kernel.signature)
            return value if is_whole else mapped(value, name, lambda x: isinstance(x, (torch.Tensor, *_SYMBOLIC)), slot)

        values = {name: emptied(name, value) for name, value in given.items()}
        return Template(kernel, values, tuple(found)), list(found.values())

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
            values[name] = mapped(values[name], name, lambda x: isinstance(x, Slot), lambda x, *_: by_path[x.path])
        return values

    def staged(self, tensors: Sequence[Any]) -> tuple[tile.Function, Hashable]:
        """With the key of its arguments. The tensors need no memory, and their sizes may be symbols."""
        values = self.filled([_stand_in(path, tensor) for path, tensor in zip(self.paths, tensors, strict=True)])
        return self.kernel._staged({name: _example(value) for name, value in values.items()})


def _example(number: Any) -> Any:
    """What a symbol is in the call that is being traced. Asking so puts no guard on it."""
    if type(number) not in _SYMBOLIC:
        return number
    return _UNKNOWN_SIZE if number.node.hint is None else _SYMBOLIC[type(number)](number.node.hint)


def _stand_in(path: str, tensor: Any) -> Any:
    dtype = torch_tensors.checked_dtype(path, tensor)
    return np.broadcast_to(np.zeros((), dtype.numpy), tuple(map(_example, tensor.shape)))


@dataclass(frozen=True)
class Form:
    """What staging shows of a call. `written` holds places among its tensors."""

    signature: tile.Signature
    written: tuple[int, ...]
    number_dtype: Any

    @staticmethod
    def of(template: Template, tensors: Sequence[Any], signature: tile.Signature) -> Form:
        changed = [parameter.name for parameter in signature.parameters if parameter.buffer in signature.written]
        if foreign := [path for path in changed if path not in template.paths]:
            raise ArgumentError(
                f"`{foreign[0]}` is written in a call that PyTorch follows, so it must be a torch tensor"
            )
        return Form(signature, tuple(map(template.paths.index, changed)), number_dtype(tensors))

    def flat(self, returned: Any) -> list[Any]:
        results = returned if self.signature.returns_tuple else [returned] * len(self.signature.results)
        return [as_tensor(result, self.number_dtype) for result in results]


def number_dtype(tensors: Sequence[Any]) -> Any:
    """That of a float number which comes back as a tensor."""
    return torch.float64 if any(tensor.dtype is torch.float64 for tensor in tensors) else torch.float32


def as_tensor(result: Any, dtype: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return result if result._base is None else result.detach()  # Autograd forbids changing a view of ours.
    return torch.tensor(result, dtype=dtype if isinstance(result, float) else None, device="cpu")
