"""How a call makes Python's results and exceptions from a kernel's. It is plain data, which the disk cache can hold."""

from __future__ import annotations

import copy
import re
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilec_runtime.errors import KernelError

CAPACITY = "tilec_capacity"
OUTGROWN = "{name} must be {needed} or more"
FACTS = "(facts)"
"""Among a call's kinds, the `Argument` for each path. Each parameter's own constant is under its name in brackets."""

_OUTGROWN = re.compile(OUTGROWN.format(name=rf"({CAPACITY}\d+)", needed=r"(\d+)"))
# The messages of the tile language's own ops.
_OF_OPS: list[tuple[re.Pattern[str], type[Exception]]] = [
    (re.compile(r"index -?\d+ is out of range"), IndexError),
    (re.compile(r"an integer to the negative power"), ValueError),
    (re.compile(r"matrix \d+ .*(singular|positive definite)"), np.linalg.LinAlgError),
]


class Argument(NamedTuple):
    """What staging knows of an argument, beyond its kind.

    `axes` lists an array's axes from the innermost in memory. Each comes with the sign of its stride, and whether it
    follows those before it with no gap.
    """

    type: str
    axes: tuple[tuple[int, int, bool], ...] = ()
    is_writeable: bool = True


@dataclass(frozen=True)
class Captured:
    """An array that the function finds outside its arguments. Each call passes it. Its shape is compiled in."""

    path: str
    dtype: str
    shape: tuple[int, ...]
    has_unit_stride: bool
    facts: Argument


class Outputs(NamedTuple):
    results: Sequence[Any]
    arguments: Mapping[str, Any]
    made: dict[int, Any]


class Node:
    """A part of the returned value."""

    def build(self, outputs: Outputs) -> Any:
        raise NotImplementedError


def built(part: Any, outputs: Outputs) -> Any:
    """A node that is met twice gives one object. Anything else stands for itself."""
    if not isinstance(part, Node):
        return part
    if id(part) not in outputs.made:
        outputs.made[id(part)] = part.build(outputs)
    return outputs.made[id(part)]


@dataclass(eq=False)
class Given(Node):
    path: str

    def build(self, outputs: Outputs) -> Any:
        return outputs.arguments[self.path]


@dataclass(eq=False)
class Computed(Node):
    """One of the kernel's results. A number gets its `type`."""

    position: int
    type: type | None = None

    def build(self, outputs: Outputs) -> Any:
        result = outputs.results[self.position]
        return result if self.type is None else self.type(result)


@dataclass(eq=False)
class OneOf(Node):
    position: Node
    options: Sequence[Any]

    def build(self, outputs: Outputs) -> Any:
        return built(self.options[built(self.position, outputs)], outputs)


@dataclass(eq=False)
class Collection(Node):
    """`fields` are a dict's keys. A named tuple with no class of its own has them too."""

    type: Any
    items: Sequence[Any]
    fields: Sequence[Any] = ()

    def build(self, outputs: Outputs) -> Any:
        items = [built(item, outputs) for item in self.items]
        if self.type is dict:
            return dict(zip(self.fields, items, strict=True))
        kind = namedtuple("Result", self.fields) if self.fields else self.type
        return getattr(kind, "_make", kind)(items)


@dataclass(eq=False)
class Listed(Node):
    """A list of any length. The results at `columns` have an entry for each of its items."""

    length: Any
    item: Any
    columns: Sequence[int]

    def build(self, outputs: Outputs) -> Any:
        items, results = [], list(outputs.results)
        for position in range(built(self.length, outputs)):
            for column in self.columns:
                results[column] = outputs.results[column][position]
            items.append(built(self.item, Outputs(results, outputs.arguments, {})))
        return items


@dataclass(eq=False)
class Derived(Node):
    """What one of NumPy's functions, such as `reshape`, gives for an array."""

    function: str
    source: Node
    arguments: Sequence[Any] = ()

    def build(self, outputs: Outputs) -> Any:
        arguments = (built(argument, outputs) for argument in self.arguments)
        return getattr(np, self.function)(built(self.source, outputs), *arguments)


@dataclass(eq=False)
class Viewed(Node):
    """From `offsets` on, each axis has a length, and a step along each axis of the source."""

    source: Node
    offsets: Sequence[Any]
    lengths: Sequence[Any]
    steps: Sequence[Sequence[Any]]
    is_writeable: bool

    def build(self, outputs: Outputs) -> Any:
        source = np.atleast_1d(built(self.source, outputs))
        offsets, lengths, *steps = (
            [built(size, outputs) for size in sizes] for sizes in (self.offsets, self.lengths, *self.steps)
        )
        view = _by_subscripts(source, offsets, lengths, steps)
        if view is None:
            strides = [sum(step * stride for step, stride in zip(row, source.strides, strict=True)) for row in steps]
            view = as_strided(source[tuple(slice(offset, None) for offset in offsets)], lengths, strides)
        if not self.is_writeable:
            view.flags.writeable = False
        return view


def _by_subscripts(source: Any, offsets: list[int], lengths: list[int], steps: list[list[int]]) -> Any:
    """The view by slices and a transpose, which give it the `base` that NumPy's has. None if those cannot make it."""
    moves = [(axis, k, step) for k, row in enumerate(steps) for axis, step in enumerate(row) if step]
    along, moving = ({move[part] for move in moves} for part in (0, 1))
    added = [k for k in range(len(lengths)) if k not in moving]
    if 0 in lengths or not len(moves) == len(along) == len(moving) or any(lengths[k] != 1 for k in added):
        return None
    key: list[Any] = list(offsets)
    for axis, k, step in moves:
        stop = offsets[axis] + lengths[k] * step
        key[axis] = slice(offsets[axis], stop if stop >= 0 else None, step)
    order = [*(k for _, k, _ in sorted(moves)), *added]
    return source[(*key, *[None] * len(added), ...)].transpose([order.index(k) for k in range(len(order))])


@dataclass(eq=False)
class Interface:
    """With `is_plain`, the kernel's results are returned as they are."""

    returned: Any = None
    is_plain: bool = False
    exceptions: Mapping[str, Any] = field(default_factory=dict)
    """By name, the classes that the function may raise, and by name and text, what was raised while compiling."""

    def exception_for(self, error: KernelError) -> BaseException:
        name, _, text = error.reason.partition(": ")
        if isinstance(known := self.exceptions.get(error.reason), BaseException):
            exception = copy.copy(known)
        elif name in self.exceptions:
            exception = self.exceptions[name](*[text] * bool(text))
        elif kind := next((kind for pattern, kind in _OF_OPS if pattern.match(error.reason)), None):
            exception = kind(error.reason)
        else:
            return error
        exception.add_note(f"raised at {str(error).replace(f': {error.reason}', '', 1)}")
        return exception


def outgrown(error: KernelError) -> tuple[str, int] | None:
    """The capacity that was too small, and what it must be, if that is why the kernel stopped."""
    match = _OUTGROWN.fullmatch(error.reason)
    return (match[1], int(match[2])) if match else None
