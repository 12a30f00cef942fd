"""A kernel as a custom op in the namespace `tilec`: one for each kind of arguments, with the constants built in."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import torch

from tilec.frontend.files import compile_lock
from tilec.interop.torch import private
from tilec.interop.torch.autograd import recorded
from tilec.interop.torch.flattening import CallSpec, OutputSpec
from tilec.interop.torch.tensors import needs_gradient, refuse_tangent
from tilec.ir import tile
from tilec.ir.attributes import ConstantAttrs, IndexAttrs
from tilec.ir.index import Atom, Index, Symbol, index
from tilec.ir.printer import print_function
from tilec.jit.binding.sizes import sizing_scalars
from tilec_runtime.errors import ArgumentError

_LIBRARY = torch.library.Library("tilec", "FRAGMENT")
_NUMBER_TYPES = {
    "float": ("float", float),
    "int": ("SymInt", lambda x: x if isinstance(x, torch.SymInt) else int(x)),
    "bool": ("bool", bool),
}
_operators: dict[Any, list[_Operator]] = {}  # Those of one key differ in their snapshots.


def through_operator(call: CallSpec, tensors: Sequence[Any]) -> tuple[OutputSpec, list[Any]]:
    """Runs the call as an op, which is defined if it is new. Also returns the flat results."""
    private.require("tracing a kernel")
    call, function, kinds = call.with_snapshot(tensors)
    outputs = OutputSpec.of(call, tensors, function.signature)
    matrices = tuple(call.packed_matrices().values())
    key = call.kernel, call.paths, matrices, kinds, outputs.written, len(function.signature.results)
    with compile_lock:
        known = _operators.setdefault(key, [])
        if not (operator := next((each for each in known if each.snapshot.agrees_with(call.snapshot)), None)):
            known.append(operator := _Operator(call, outputs, function))
    numbers = (convert(call.values[name]) for name, (_, convert) in operator.numbers.items())
    results = operator.op(*tensors, *numbers)
    return outputs, list(results) if isinstance(results, tuple) else [] if results is None else [results]


class _Operator:
    def __init__(self, call: CallSpec, outputs: OutputSpec, function: tile.Function) -> None:
        self._call, self._outputs, self.snapshot = call, outputs, call.snapshot
        given = {*call.paths, *call.packed_matrices()}
        parameters = [p for p in function.signature.parameters if p.name not in given]
        if arrays := [parameter.name for parameter in parameters if parameter.axes]:
            raise ArgumentError(f"`{arrays[0]}` would be frozen into PyTorch's trace; pass it as a torch tensor")
        self.numbers = {parameter.name: _NUMBER_TYPES[parameter.buffer.dtype.kind] for parameter in parameters}
        name = _free_name(call.kernel.name, function)
        _LIBRARY.define(name + self._schema(), tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, self._differentiable, "Autograd")
        torch.library.register_fake(f"tilec::{name}", self._shapes, lib=_LIBRARY)
        self.op = getattr(torch.ops.tilec, name).default

    def _schema(self) -> str:
        paths, written = self._call.paths, self._outputs.written
        types = [f"Tensor(a{k}!)" if k in written else "Tensor" for k in range(len(paths))]
        types += [name for name, _ in self.numbers.values()]
        # The schema's grammar has keywords of its own, and only ASCII.
        parameters = (
            f"{kind} {_plain(name)}_{k}"
            for k, (kind, name) in enumerate(zip(types, (*paths, *self.numbers), strict=True))
        )
        return f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * len(self._outputs.signature.results))})"

    def _split(self, arguments: tuple[Any, ...]) -> tuple[CallSpec, tuple[Any, ...]]:
        count = len(self._call.paths)
        numbers = dict(zip(self.numbers, arguments[count:], strict=True))
        return replace(self._call, values=self._call.values | numbers), arguments[:count]

    def _run(self, *arguments: Any) -> Any:
        call, tensors = self._split(arguments)
        with torch.no_grad():
            results = self._outputs.flat(call.run(call.kernel, call.filled(tensors)))
        return _as_returned([result.contiguous() for result in results])

    def _differentiable(self, *arguments: Any) -> Any:
        call, tensors = self._split(arguments)
        for path, tensor in zip(call.paths, tensors, strict=True):
            refuse_tangent(path, tensor)
        if any(map(needs_gradient, tensors)):
            return _as_returned([result.contiguous() for result in recorded(call, self._outputs, tensors)])
        with private.below_autograd():
            return self.op(*arguments)

    def _shapes(self, *arguments: Any) -> Any:
        call, tensors = self._split(arguments)
        function = call.staged(tensors)
        symbols = _symbols(function.signature, call.values | dict(zip(call.paths, tensors, strict=True)))
        stored = {s.window.buffer: s.value for s in function.body if isinstance(s, tile.Write)}

        def extent(value: tile.Value) -> Any:
            known = (
                value.attrs(IndexAttrs).index
                if value.op is tile.INDEX
                else index(int(value.attrs(ConstantAttrs).number))
            )
            return _evaluated(known, symbols) if known.at_launch else torch.library.get_ctx().new_dynamic_size()

        def empty(result: tile.Result) -> Any:
            buffer = result.buffer
            shape = (
                [extent(stored[each]) for each in result.valid]
                if result.valid
                else [_evaluated(size, symbols) for size in buffer.shape]
            )
            dtype, floats = getattr(torch, buffer.dtype.numpy_name), self._outputs.number_dtype
            if not buffer.rank and buffer.dtype.is_inexact:
                dtype = floats.to_complex() if dtype.is_complex else floats
            return tensors[0].new_empty([] if result.is_zero_dim else shape, dtype=dtype)

        return _as_returned(list(map(empty, function.signature.results)))


def _as_returned(results: list[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_").lstrip("0123456789") or "x"


def _free_name(kernel: str, function: tile.Function) -> str:
    """PyTorch's caches know an op by its name, so that changes with what the op does."""
    stem = f"{_plain(kernel)}_{hashlib.sha256(print_function(function).encode()).hexdigest()[:8]}"
    names = (f"{stem}_{k}" if k else stem for k in itertools.count())
    return next(name for name in names if not hasattr(torch.ops.tilec, name))


def _symbols(signature: tile.Signature, values: dict[str, Any]) -> dict[Symbol, Any]:
    """Their values may be the tracer's symbols. What staging took for fixed is guarded, by asking for its value."""
    symbols: dict[Symbol, Any] = {}
    for parameter in signature.parameters:
        value = values.get(parameter.name)  # A packed matrix inside a container has no symbols.
        if parameter.symbol and not isinstance(value, torch.Tensor):
            symbols[parameter.symbol] = value
        elif parameter.name in sizing_scalars(signature):
            raise ArgumentError(f"shapes depend on `{parameter.name}`, so PyTorch can trace it only as a number")
        for axis, size in zip(parameter.axes, getattr(value, "shape", ()), strict=False):
            if isinstance(axis.atom, Symbol):
                symbols.setdefault(axis.atom, size)
            else:
                int(size)
    for symbol, size in signature.derived:
        symbols[symbol] = _evaluated(size, symbols)
    for count, _ in signature.specialised:
        int(_evaluated(count, symbols))
    return symbols


def _evaluated(size: Index, symbols: dict[Symbol, Any]) -> Any:
    def of(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return symbols[atom]
        first, *others = (_evaluated(arg, symbols) for arg in atom.args)
        if atom.kind == "div":
            return 0 if others[0] == 0 else first // others[0]
        return reduce(torch.sym_min if atom.kind == "min" else torch.sym_max, others, first)

    return sum(math.prod(map(of, monomial), start=factor) for monomial, factor in size.terms.items())
