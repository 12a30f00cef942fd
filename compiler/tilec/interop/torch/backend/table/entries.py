"""The table from ATen's ops to text in the language. The modules beside this one fill it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import torch

from tilec.interop.torch.backend.graph import Node, aten
from tilec.interop.torch.backend.writer import HALVES

Kind = Literal["view", "source", "elementwise", "other", "product"]
"""A source reads no tensor, and is written again in each kernel that uses it. A kernel has at most one product."""
_Write = TypeVar("_Write", bound=Callable[..., str])


class Entry(NamedTuple):
    """`write` takes a Writer and all the arguments of the op's schema, and gives an expression."""

    write: Callable[..., str]
    kind: Kind


TABLE: dict[Any, Entry] = {}


def overloads(names: str) -> list[Any]:
    return [
        functools.reduce(getattr, name.split(".") + ["default"] * ("." not in name), aten) for name in names.split()
    ]


def entry(names: str, kind: Kind = "other") -> Callable[[_Write], _Write]:
    def add(write: _Write) -> _Write:
        TABLE.update(dict.fromkeys(overloads(names), Entry(write, kind)))
        return write

    return add


def axis_of(x: Node, dim: int) -> int:
    return dim % max(x.rank, 1)


def held(dtype: Any) -> Any:
    """What a 16-bit float is computed in."""
    return torch.float32 if dtype in HALVES else dtype
