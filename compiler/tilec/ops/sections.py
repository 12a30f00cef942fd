"""The registry of the language's ops, by section of the reference.

An op's entry is the function that authors call. Its name, signature and docstring are the op's in kernels, as a method,
in `tilec` and in the reference, all of which are made from the sections.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from itertools import takewhile
from typing import Any, TypeVar, cast

from tilec.ir.index import Index

_Function = TypeVar("_Function", bound=Callable[..., Any])


def taking_loose_sizes(position: int) -> Callable[[_Function], _Function]:
    """Lets the list at that position be written without its brackets, as in x.reshape(4, 32)."""

    def decorate(function: _Function) -> _Function:
        @wraps(function)
        def gathered(*arguments: Any, **keywords: Any) -> Any:
            sizes = list(takewhile(lambda thing: isinstance(thing, int | Index), arguments[position:]))
            if sizes:
                arguments = (*arguments[:position], sizes, *arguments[position + len(sizes) :])
            return function(*arguments, **keywords)

        return cast(_Function, gathered)

    return decorate


class Section:
    """The ops under one heading of the reference, in the order of their entries."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.ops: dict[str, Callable[..., Any]] = {}

    def entry(self, function: _Function, name: str | None = None) -> _Function:
        self.ops[name or function.__name__] = function
        return function
