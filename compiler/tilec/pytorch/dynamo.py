"""What `torch.compile` traces in a kernel's place. Its graph gets one call, which the later tracers see as the op.

A graph can hold only tensors, numbers, strings, and lists and dicts of those. Any other constant is kept here, and
goes by a token.
"""

from __future__ import annotations

import dataclasses
import types
from typing import Any

import torch

from tilec.ir.dtypes import DType
from tilec.launch import keys
from tilec.pytorch.forms import as_tensor, number_dtype

_KEPT, _RECORD = "<tilec constant>", "<tilec record>"
_PLAIN = (torch.Tensor, torch.dtype, torch.SymInt, torch.SymFloat, bool, int, float, str, types.NoneType)
_kept: dict[int, Any] = {}


def traced(kernel: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    given = {name: _encoded(value) for name, value in zip(names, values, strict=False) if value is not keys.DEFAULT}
    return tilec_kernel(_token(kernel), given)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _token(thing: Any) -> int:
    _kept[id(thing)] = thing
    return id(thing)


def _encoded(thing: Any) -> Any:
    if isinstance(thing, _PLAIN):
        return thing
    if type(thing) in (list, tuple, torch.Size):
        return (list if type(thing) is list else tuple)([_encoded(item) for item in thing])
    if isinstance(thing, dict):
        return {key: _encoded(item) for key, item in thing.items()}
    if isinstance(thing, tuple):
        return {_RECORD: _token(type(thing)), "items": [_encoded(item) for item in thing]}
    if isinstance(thing, types.SimpleNamespace) or (
        dataclasses.is_dataclass(thing) and not isinstance(thing, type | DType)
    ):
        names = (
            vars(thing)
            if isinstance(thing, types.SimpleNamespace)
            else [each.name for each in dataclasses.fields(thing)]
        )
        return {_RECORD: _token(type(thing)), "fields": {name: _encoded(getattr(thing, name)) for name in names}}
    id(thing)  # This has Dynamo guard on which object it is.
    return {_KEPT: _token(thing)}


def _decoded(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return (list if isinstance(thing, list) else tuple)(map(_decoded, thing))
    if not isinstance(thing, dict):
        return thing
    if _KEPT in thing:
        return _kept[thing[_KEPT]]
    if _RECORD not in thing:
        return {key: _decoded(item) for key, item in thing.items()}
    kind = _kept[thing[_RECORD]]
    if "items" in thing:
        return tuple.__new__(kind, _decoded(thing["items"]))
    record = kind.__new__(kind)
    for name, field in _decoded(thing["fields"]).items():
        object.__setattr__(record, name, field)
    return record


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def tilec_kernel(token: int, given: dict[str, Any]) -> Any:
    """A backend may also run it as it stands, and then numbers must still come back as tensors."""
    values = _decoded(given)
    returned = _kept[token](**values)
    dtype = number_dtype([leaf for leaf in torch.utils._pytree.tree_leaves(given) if isinstance(leaf, torch.Tensor)])
    return torch.utils._pytree.tree_map_only((bool, int, float), lambda number: as_tensor(number, dtype), returned)
