"""What `torch.compile` traces in a kernel's place. Its graph gets one call, which AOTAutograd sees as a custom op.

A graph can hold only tensors, numbers, strings, and lists and dicts of those. Any other constant is kept here, and
goes by a token.
"""

from __future__ import annotations

import dataclasses
import types
from typing import Any

import torch

from tilec.interop.torch import private
from tilec.interop.torch.dynamo_hooks import (
    begin_call,
    constants,
    identify_record,
    install_snapshot_guards,
    list_attributes,
    register_constant,
    trace_state,
)
from tilec.interop.torch.flattening import as_tensor, number_dtype
from tilec.interop.torch.snapshots import Snapshot
from tilec.ir.dtypes import DType
from tilec.jit.binding import keys

_CONSTANT, _RECORD = "<tilec constant>", "<tilec record>"
comptime = private.comptime()
_PLAIN = (torch.Tensor, torch.dtype, torch.SymInt, torch.SymFloat, bool, int, float, str, types.NoneType)


def traced(kernel: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    comptime(begin_call)
    given = {
        name: _encoded(value) for name, value in zip(names, values, strict=True) if type(value) is not keys.Default
    }
    returned = tilec_kernel(_token(kernel), given)
    comptime(install_snapshot_guards)
    return returned


def _token(thing: Any) -> Any:
    comptime(register_constant)
    return _hook_result()


def _is_record(thing: Any) -> bool:
    if isinstance(thing, (type, DType, types.FunctionType)):
        return False
    return isinstance(thing, types.SimpleNamespace) or dataclasses.is_dataclass(thing)


def _names_in(thing: Any) -> Any:
    if not isinstance(thing, types.SimpleNamespace):
        return [each.name for each in dataclasses.fields(thing)]
    comptime(list_attributes)  # Dynamo 2.9 cannot go through `vars(thing)`.
    return _hook_result()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hook_result() -> Any:
    """What the last `comptime` hook left, as a constant of the graph."""
    return trace_state.hook_result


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
        comptime(identify_record)
        record_id = _hook_result()
        fields = {name: _encoded(getattr(thing, name)) for name in _names_in(thing)}
        return {_RECORD: _token(type(thing)), "id": record_id, "fields": fields}
    return {_CONSTANT: _token(thing)}


def _decoded(thing: Any, copies: dict[int, Any]) -> Any:
    """The records that it makes are entered in `copies`, by their ids."""
    if isinstance(thing, list | tuple):
        return (list if isinstance(thing, list) else tuple)(_decoded(item, copies) for item in thing)
    if not isinstance(thing, dict):
        return thing
    if _CONSTANT in thing:
        return constants[thing[_CONSTANT]]
    if _RECORD not in thing:
        return {key: _decoded(item, copies) for key, item in thing.items()}
    kind = constants[thing[_RECORD]]
    if "items" in thing:
        return tuple.__new__(kind, _decoded(thing["items"], copies))
    record = copies.setdefault(thing["id"], kind.__new__(kind))
    for name, field in _decoded(thing["fields"], copies).items():
        object.__setattr__(record, name, field)
    return record


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def tilec_kernel(token: int, given: dict[str, Any]) -> Any:
    """A backend may also run it as it stands, and then numbers must still come back as tensors."""
    values = _decoded(given, copies := dict[int, Any]())
    if private.is_compiling():
        trace_state.copies = set(map(id, copies.values()))
        with Snapshot.taken() as trace_state.snapshot:
            returned = constants[token].dispatcher.slow_path(values)
    else:
        returned = constants[token](**values)
    dtype = number_dtype([leaf for leaf in private.pytree().tree_leaves(given) if isinstance(leaf, torch.Tensor)])
    return private.pytree().tree_map_only((bool, int, float), lambda number: as_tensor(number, dtype), returned)
