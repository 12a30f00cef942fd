"""The table of converters. The modules beside this one fill it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Converter = TypeVar("_Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
"""Each takes a `GraphBuilder`, the op's inputs in order, and its attributes by name. Several outputs are a tuple.

An attribute that a converter does not name gets the op refused, so that none is ever ignored unawares.
"""


def converts(names: str) -> Callable[[_Converter], _Converter]:
    """Enters a converter for the ops of these names. Outside ONNX's own domain, a name starts with the domain."""

    def enter(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(names.split(), converter))
        return converter

    return enter
