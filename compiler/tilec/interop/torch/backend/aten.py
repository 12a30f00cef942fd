"""ATen's ops by name, and what the backend asks of traced values."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tilec.interop.torch import private

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def overload(name: str) -> Any:
    """The op of a name such as "add.Tensor". With no dot it is the default overload."""
    return functools.reduce(getattr, name.split(".") + ["default"] * ("." not in name), aten)


def overloads(names: str) -> list[Any]:
    return [overload(name) for name in names.split()]


STRIDED_VIEWS = overloads("as_strided as_strided_copy as_strided_scatter")


def traced_value(thing: Any) -> Any:
    """A symbolic number as it was in the call that was traced, or None if it depends on data. Others stay."""
    return private.hint_of(thing) if isinstance(thing, SYMBOLIC) else thing


def is_dense(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.layout == torch.strided and not example.is_nested


def fills_its_storage(x: Any) -> bool:
    """For a traced tensor, in the call that was traced."""
    count, size = traced_value(x.numel()), traced_value(x.untyped_storage().nbytes())
    return count is None or size is None or bool(size <= count * x.itemsize)
