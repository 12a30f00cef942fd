"""The table of converters. The modules beside this one fill it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tilec.graph.ir import Node
from tilec.graph.ops import TileOp
from tilec.interop.torch.backend.aten import overloads
from tilec.ir.dtypes import DType
from tilec.ir.index import Shape

_Converter = TypeVar("_Converter", bound=Callable[..., TileOp])


class Result(NamedTuple):
    """What the trace says of the result that is being converted."""

    dtype: DType
    shape: Shape
    strides: Shape
    position: int
    """Among the results of its op."""


CONVERTERS: dict[Any, Callable[..., TileOp]] = {}
"""Each takes a `Result` and all the arguments of the ATen op's schema. It may raise `UnsupportedError`."""


def converts(names: str) -> Callable[[_Converter], _Converter]:
    """Enters a converter for the ATen ops of these names."""

    def enter(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(overloads(names), converter))
        return converter

    return enter


def axis_of(x: Node | Result, dim: int) -> int:
    return dim % max(len(x.shape), 1)
