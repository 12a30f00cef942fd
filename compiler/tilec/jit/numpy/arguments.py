"""Takes the arguments of a NumPy function apart: its arrays and numbers are passed, and the rest is compiled in."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tilec.frontend.numpy.interface import FACTS, Argument
from tilec.frontend.objects import Placeholder, ScalarKind, TensorKind
from tilec.gradients.request import in_gradient
from tilec.ir.dtypes import BY_NUMPY_NAME, FP64, INT64
from tilec.jit.binding import arguments as binding
from tilec.jit.binding.arguments import Arguments, Array, Operand
from tilec.jit.binding.containers import mapped
from tilec_runtime.errors import ArgumentError

FIRST_CAPACITY = 256
_SMALL, _LARGE = 1 << 31, 1 << 62
_LONGEST_LISTED = 16
_NUMBERS = frozenset({float, complex, *(kind for kind in np.sctypeDict.values() if issubclass(kind, np.number))})
_ARRAYS = frozenset({np.ndarray, np.memmap})


class ListedArray(np.ndarray[Any, Any]):
    """A long list of Python's numbers."""


def _is_leaf(thing: Any) -> bool:
    kind = type(thing)
    if kind is list and len(thing) > _LONGEST_LISTED:
        return len(kinds := set(map(type, thing))) == 1 and (
            kinds <= {float, complex} or (kinds == {int} and max(map(abs, thing)) < _LARGE)
        )
    return kind in _ARRAYS or kind in _NUMBERS or (kind is int and -_LARGE < thing < _LARGE) or binding.is_array(thing)


class Flattened:
    """`leaves` has the arrays and numbers by their paths. In the `trees`, placeholders stand for them."""

    def __init__(self, values: Mapping[str, Any], *, merges: bool) -> None:
        """With `merges`, an array that is passed twice is one leaf."""
        self.leaves: dict[str, Any] = {}
        self.trees: dict[str, Any] = {}
        self._paths: dict[int, str] | None = {} if merges else None
        for name, value in values.items():
            kind = type(value)
            if (
                kind is float
                or (kind is np.ndarray and self._is_new(value, name))
                or (kind is int and -_LARGE < value < _LARGE)
            ):
                self.leaves[name] = value
                continue
            try:
                self.trees[name] = mapped(value, name, _is_leaf, self._placeholder)
            except RecursionError:
                raise ArgumentError(f"`{name}` contains itself, or nests too deeply") from None

    def _is_new(self, array: Array, path: str) -> bool:
        return self._paths is None or self._paths.setdefault(id(array), path) == path

    def _placeholder(self, leaf: Any, path: str, _: Any) -> Placeholder:
        if type(leaf) is list:
            leaf = np.array(leaf).view(ListedArray)
        elif type(leaf) in _ARRAYS and not self._is_new(leaf, path):
            return Placeholder((self._paths or {})[id(leaf)])
        elif binding.is_array(leaf) and type(leaf) not in _ARRAYS:
            raise ArgumentError(
                f"`{path}` is of type {type(leaf).__name__}, which has rules of its own; pass np.asarray() of it"
            )
        self.leaves[path] = leaf
        return Placeholder(path)

    def key(self, by_value: Collection[str]) -> list[Any]:
        """That of the leaves, for a fast path."""
        return [
            (path, leaf.dtype, leaf.shape, leaf.strides, leaf.flags.writeable, type(leaf))
            if isinstance(leaf, np.ndarray)
            else (path, type(leaf), leaf if path in by_value else type(leaf) is float or _is_small(leaf))
            for path, leaf in self.leaves.items()
        ]


def _is_small(number: Any) -> bool:
    return isinstance(number, int | np.integer) and -_SMALL <= int(number) <= _SMALL


def facts_of(array: Array) -> Argument:
    if array.flags.c_contiguous:
        axes = tuple((axis, 1, True) for axis in reversed(range(array.ndim)))
    else:
        axes, following = (), array.itemsize
        for axis in sorted(range(array.ndim), key=lambda axis: (abs(array.strides[axis]), -axis)):
            size, stride = array.shape[axis], array.strides[axis]
            axes += ((axis, 1 if size == 1 else int(np.sign(stride)), size == 1 or abs(stride) == following),)
            following = abs(stride) * size if stride and size > 1 else following
    return Argument("list" if isinstance(array, ListedArray) else "ndarray", axes, array.flags.writeable)


def split_seeds(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The function's own arguments, and those that its gradient adds."""
    seeds = {name: value for name, value in values.items() if in_gradient(name) != name}
    return {name: value for name, value in values.items() if name not in seeds}, seeds


def classify(
    signature: inspect.Signature, flat: Flattened, seeds: Mapping[str, Any], capacities: Mapping[str, int]
) -> Arguments:
    arguments, facts = Arguments(scalars=defaultdict(lambda: FIRST_CAPACITY, capacities)), {}
    for path, leaf in flat.leaves.items():
        kind: TensorKind | ScalarKind
        if isinstance(leaf, np.ndarray):
            facts[path] = facts_of(leaf)
        else:
            facts[path] = Argument(leaf.dtype.name if isinstance(leaf, np.generic) else type(leaf).__name__)
            if isinstance(leaf, np.generic) and leaf.dtype.name not in BY_NUMPY_NAME:
                raise ArgumentError(f"`{path}` has the dtype {leaf.dtype}, which is not supported")
        if isinstance(leaf, np.ndarray | complex | np.complexfloating):
            arguments.boxed += [] if isinstance(leaf, np.ndarray) else [path]
            operand = arguments.tensors[path] = Operand.of(
                path, binding.boxed(complex(leaf)) if path in arguments.boxed else leaf
            )
            kind = binding.tensor_kind(operand)
        else:
            dtype = (
                BY_NUMPY_NAME[leaf.dtype.name]
                if isinstance(leaf, np.integer)
                else INT64
                if isinstance(leaf, int)
                else FP64
            )
            kind = ScalarKind(dtype, _SMALL if _is_small(leaf) else None)
            arguments.scalars[path] = binding.convert_scalar(path, dtype, leaf)
        arguments.kinds[path], arguments.keys[path] = kind, (kind, facts[path])
    trees = {name: Placeholder(name) for name in flat.leaves if name.isidentifier()} | flat.trees
    for name, constant in [*((f"({name})", tree) for name, tree in trees.items()), (FACTS, facts)]:
        arguments.kinds[name] = arguments.constants[name] = constant
        arguments.keys[name] = None
    for field, part in vars(binding.classify(signature, seeds)).items() if seeds else ():
        if isinstance(part, dict):
            getattr(arguments, field).update(part)
    return arguments
