"""Exports a module, with its examples."""

from __future__ import annotations

import copy
import inspect
import warnings
import weakref
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import sympy
import torch
from torch.overrides import TorchFunctionMode

from tilec.interop.torch import private
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.whole_ops import REPLACEMENTS
from tilec.interop.torch.exported.assumptions import Condition, conditions_of
from tilec.interop.torch.exported.program import as_arrays, import_program
from tilec.models.assembly import Imported, Reference
from tilec_runtime.errors import ArgumentError


def import_module(module: Any, example_inputs: Any, dynamic_shapes: Any) -> Imported:
    name = type(module).__name__
    if torch_tensors.is_tensor(example_inputs) or isinstance(example_inputs, np.ndarray):
        example_inputs = (example_inputs,)
    if not isinstance(example_inputs, tuple | list | Mapping):
        raise ArgumentError("a module needs example_inputs: a tuple of its arguments, or a dict of them by name")
    args, kwargs = ((), dict(example_inputs)) if isinstance(example_inputs, Mapping) else (tuple(example_inputs), {})
    examples = _Examples()
    try:
        args, kwargs, shapes = examples.prepared(module, args, kwargs, dynamic_shapes)
        program = _traced(module, args, kwargs, shapes)
    except Exception as error:  # It runs the user's code, which may raise anything.
        raise ArgumentError(f"torch.export cannot trace {name}: {error}") from error
    leaves, structure = private.pytree().tree_flatten((args, kwargs))
    tensors = list(filter(torch_tensors.is_tensor, leaves))
    axis_names = {
        (k, axis): label for k, x in enumerate(tensors) for axis, label in examples.names.get(id(x), {}).items()
    }
    _equate_namesakes(program, axis_names)
    template, source = [_TENSOR if torch_tensors.is_tensor(leaf) else leaf for leaf in leaves], weakref.ref(module)
    reference = Reference(
        "the source module", lambda: None if (held := source()) is None else partial(_run, held, template, structure)
    )
    conditions = list(_conditions_at_one(module, program, leaves, structure))
    return import_program(program, name, reference, axis_names, conditions)


def _traced(module: Any, args: Any, kwargs: Any, shapes: Any) -> Any:
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), _KeepingOpsWhole():
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)


def _tensor_inputs(program: Any) -> list[Any]:
    """The trace's stand-ins for them."""
    placeholders = program.graph.find_nodes(op="placeholder")
    inputs = (fx.meta["val"] for fx in placeholders if fx.name in program.graph_signature.user_inputs)
    return list(filter(torch_tensors.is_tensor, inputs))


def _sizes_of(program: Any) -> list[list[Any]]:
    """For each axis of each input, as SymPy's expressions."""
    shapes = (x.shape for x in _tensor_inputs(program))
    return [[sympy.Integer(n) if type(n) is int else private.expression_of(n) for n in shape] for shape in shapes]


def _conditions_at_one(module: Any, program: Any, leaves: list[Any], structure: Any) -> Iterator[Condition]:
    """A trace skips the tests that follow one for a size of 1, as in `rows == 1 and columns < 5`.

    So the module is traced again with each dynamic size at 1. What that assumes of the others must then hold.
    """
    sizes, tensors = _sizes_of(program), list(filter(torch_tensors.is_tensor, leaves))
    symbols = dict.fromkeys(size for shape in sizes for size in shape if size.is_Symbol)
    for symbol in symbols if len(symbols) > 1 else ():
        cut, dynamic = {}, torch.export.ShapesCollection()
        try:
            for x, shape in zip(tensors, sizes, strict=True):
                fixed = [size.subs(symbol, 1) for size in shape]
                cut[id(x)] = x[tuple(slice(int(n) if n.is_Integer else None) for n in fixed)].clone()
                dynamic[cut[id(x)]] = {axis: torch.export.Dim.AUTO for axis, n in enumerate(fixed) if n.free_symbols}
            args, kwargs = private.pytree().tree_unflatten([cut.get(id(x), x) for x in leaves], structure)
            again = _traced(module, args, kwargs, dynamic)
        except Exception:  # Running the module at that size tells whether it works there.
            continue
        pairs = zip(chain(*_sizes_of(again)), chain(*sizes), strict=True)
        known = {own: original for own, original in pairs if own.is_Symbol}
        for test, is_pytorchs in conditions_of(again):
            if not is_pytorchs and test.free_symbols <= known.keys():
                yield Condition(sympy.Or(symbol >= 2, test.subs(known, simultaneous=True)), is_pytorchs=False)


class _KeepingOpsWhole(TorchFunctionMode):  # type: ignore[misc]
    """Otherwise the trace would fix the length of the input of an LSTM or of a 1-D max pool."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        replacement, *first = _REPLACEMENTS.get(function, (function,))
        return replacement(*first, *args, **(kwargs or {}))


class _WithoutFastPaths(TorchFunctionMode):  # type: ignore[misc]
    """Under any mode `nn.TransformerEncoder` takes the way that a trace does. Its fast one zeroes padded positions."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **(kwargs or {}))


def _max_pool1d(x: Any, *options: Any, return_indices: bool = False, **named: Any) -> Any:
    return torch.max_pool1d_with_indices(x, *options, **{k: v for k, v in named.items() if v is not None})[0]


_REPLACEMENTS = REPLACEMENTS | dict.fromkeys([torch.nn.functional.max_pool1d, torch.max_pool1d], (_max_pool1d,))


_TENSOR = object()


def _run(module: Any, template: list[Any], structure: Any, *arrays: Any) -> list[Any]:
    given = map(torch_tensors.from_array, map(copy.copy, arrays))
    args, kwargs = private.pytree().tree_unflatten([next(given) if x is _TENSOR else x for x in template], structure)
    with torch.no_grad(), _WithoutFastPaths():
        return as_arrays(module(*args, **kwargs))


class _Examples:
    """Makes examples that `torch.export` takes for what they are, whatever their strides, and with any size of 1."""

    def __init__(self) -> None:
        self.names: dict[int, dict[int, str]] = {}
        """Of the dynamic axes, by the id of each tensor."""

    def prepared(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Any) -> tuple[Any, Any, Any]:
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
        spread = {
            name: p.kind
            for name, p in bound.signature.parameters.items()
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        if not isinstance(shapes, Mapping | tuple | list) or (args and spread.keys() & bound.arguments.keys()):
            return *self._paired((args, kwargs), None)[0], shapes
        names = list(kwargs or bound.arguments)
        specs = shapes if isinstance(shapes, Mapping) else dict(zip(names, shapes, strict=True))
        if unknown := specs.keys() - set(names):
            form = f'''{{"{names[0]}": {{0: "batch"}}}}''' if names else "{}"
            problem = f"dynamic_shapes names {min(unknown)!r}, but the examples are {', '.join(names)}"
            raise ValueError(f"{problem}; it goes by input, as in {form}")
        values, shapes = self._paired(dict(zip(names, kwargs.values() or args, strict=True)), specs)
        return ((), values, shapes) if kwargs else (tuple(values.values()), {}, shapes)

    def _paired(self, value: Any, spec: Any) -> tuple[Any, Any]:
        if type(value) is dict:
            pairs = {key: self._paired(item, spec and spec.get(key)) for key, item in value.items()}
            return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
        if type(value) in (tuple, list):
            items = [self._paired(*pair) for pair in zip(value, spec or [None] * len(value), strict=True)]
            return type(value)(pair[0] for pair in items), type(value)(pair[1] for pair in items)
        value = torch_tensors.from_array(value.copy()) if isinstance(value, np.ndarray) else value
        return self._tensor(value, spec) if torch_tensors.is_tensor(value) else (value, spec)

    def _tensor(self, x: Any, spec: Any) -> tuple[Any, Any]:
        """A string in place of a `Dim` names an axis, and leaves its range to the trace."""
        dims = {
            axis % x.ndim: dim for axis, dim in (spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()))
        }
        dynamic = {
            axis for axis, dim in dims.items() if not isinstance(dim, int | None) and dim != torch.export.Dim.STATIC
        }
        x = x.detach().expand([max(n, 2) if axis in dynamic and n else n for axis, n in enumerate(x.shape)])
        x = x.clone(memory_format=torch.contiguous_format)
        self.names[id(x)] = {
            axis: dim if isinstance(dim, str) else getattr(dim, "__name__", "") for axis, dim in dims.items()
        }
        return x, {axis: torch.export.Dim.DYNAMIC if isinstance(dim, str) else dim for axis, dim in dims.items()}


def _equate_namesakes(program: Any, axis_names: Mapping[tuple[int, int], str]) -> None:
    """Axes of one name have one size, though the traced code may never have compared them."""
    tensors, firsts = _tensor_inputs(program), dict[str, Any]()
    for (k, axis), name in axis_names.items():
        size = tensors[k].shape[axis]
        if name and not bool(firsts.setdefault(name, size) == size):  # The test itself joins their symbols.
            raise ArgumentError(f"the examples have axes of different sizes that are both called {name!r}")
