"""What `torch.compile` traces in a kernel's place. Its graph gets one call, which the later tracers see as the op.

A graph can hold only tensors, numbers, strings, and lists and dicts of those. Any other constant is kept here, and
goes by a token.
"""

from __future__ import annotations

import dataclasses
import types
from typing import Any

import torch
from torch._dynamo.comptime import comptime

from tilec.interop.torch.dynamo_hooks import (
    begin_call,
    guard_snapshot,
    keep_thing,
    kept,
    latest,
    list_attributes,
    note_record,
)
from tilec.interop.torch.forms import as_tensor, number_dtype
from tilec.interop.torch.snapshots import Snapshot
from tilec.ir.dtypes import DType
from tilec.jit.binding import keys

_KEPT, _RECORD = "<tilec constant>", "<tilec record>"
_PLAIN = (torch.Tensor, torch.dtype, torch.SymInt, torch.SymFloat, bool, int, float, str, types.NoneType)


def traced(kernel: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    comptime(begin_call)
    given = {
        name: _encoded(value) for name, value in zip(names, values, strict=False) if type(value) is not keys.Default
    }
    returned = tilec_kernel(_token(kernel), given)
    comptime(guard_snapshot)
    return returned


def _token(thing: Any) -> Any:
    comptime(keep_thing)
    return _answer()


def _is_record(thing: Any) -> bool:
    if isinstance(thing, (type, DType, types.FunctionType)):
        return False
    return isinstance(thing, types.SimpleNamespace) or dataclasses.is_dataclass(thing)


def _names_in(thing: Any) -> Any:
    if not isinstance(thing, types.SimpleNamespace):
        return [each.name for each in dataclasses.fields(thing)]
    comptime(list_attributes)  # Dynamo 2.9 cannot go through `vars(thing)`.
    return _answer()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _answer() -> Any:
    return latest.answer


def _encoded(thing: Any) -> Any:
    if isinstance(thing, _PLAIN):
        return thing
    if type(thing) in (list, tuple, torch.Size):
        return (list if type(thing) is list else tuple)([_encoded(item) for item in thing])
    if isinstance(thing, dict):
        return {key: _encoded(item) for key, item in thing.items()}
    if isinstance(thing, tuple):
        return {_RECORD: _token(type(thing)), "items": [_encoded(item) for item in thing]}
    if _is_record(thing):
        comptime(note_record)
        names = _names_in(thing)
        return {_RECORD: _token(type(thing)), "fields": {name: _encoded(getattr(thing, name)) for name in names}}
    return {_KEPT: _token(thing)}


def _decoded(thing: Any, copies: set[int]) -> Any:
    """The ids of the records that it makes are added to `copies`."""
    if isinstance(thing, list | tuple):
        return (list if isinstance(thing, list) else tuple)(_decoded(item, copies) for item in thing)
    if not isinstance(thing, dict):
        return thing
    if _KEPT in thing:
        return kept[thing[_KEPT]]
    if _RECORD not in thing:
        return {key: _decoded(item, copies) for key, item in thing.items()}
    kind = kept[thing[_RECORD]]
    if "items" in thing:
        return tuple.__new__(kind, _decoded(thing["items"], copies))
    copies.add(id(record := kind.__new__(kind)))
    for name, field in _decoded(thing["fields"], copies).items():
        object.__setattr__(record, name, field)
    return record


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def tilec_kernel(token: int, given: dict[str, Any]) -> Any:
    """A backend may also run it as it stands, and then numbers must still come back as tensors."""
    values = _decoded(given, copies := set[int]())
    if torch._guards.TracingContext.try_get():
        latest.copies = copies
        with Snapshot.taken() as latest.snapshot:
            returned = kept[token]._call_without_shortcuts(values)
    else:
        returned = kept[token](**values)
    dtype = number_dtype([leaf for leaf in torch.utils._pytree.tree_leaves(given) if isinstance(leaf, torch.Tensor)])
    return torch.utils._pytree.tree_map_only((bool, int, float), lambda number: as_tensor(number, dtype), returned)
