"""Compiles a call's kernel for the layouts that its tensors have at every size, and binds the C arguments."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilec.graph.driver.calls import Call, Tensor
from tilec.graph.sizes import FloatSymbol, Requirement, estimate, is_dynamic, same_strides
from tilec.ir.index import Index, Symbol, index
from tilec.ir.memory import Buffer, Layout, dense_strides
from tilec.ir.signature import SAFE_MAGNITUDE, Signature
from tilec.jit.binding.packed import Packed
from tilec.jit.cache.variants import LONGEST_AXIS
from tilec.jit.compiled import CompiledKernel
from tilec.jit.kernel import Kernel
from tilec.jit.lowered import Lowered

_TOO_LARGE = "the sizes are too large"


class Linked(NamedTuple):
    compiled: CompiledKernel
    arguments: list[Index | FloatSymbol | int | None]
    """Those of the C function, after its context. An int is a position in the call's `tensors`.

    None is where a kernel puts a valid extent of a result, if it could not prove that all of that is valid. All is.
    """
    requirements: list[Requirement]
    """The call may run only if these hold."""


class NeedsPythonError(Exception):
    """A call takes more than one run of a C function. The message says why."""


class Linker:
    """Calls that differ only in where their tensors lie are linked once.

    For an export, each C function gets a name of its own, so that all can be in one file.
    """

    def __init__(self, *, for_export: bool = False) -> None:
        self._for_export = for_export
        self._linked: dict[Hashable, Linked] = {}
        self._compiled: dict[Hashable, tuple[Signature, CompiledKernel]] = {}

    def link(self, kernel: Kernel, call: Call) -> Linked:
        """It may raise NeedsPythonError, and whatever a call of the kernel would."""
        key = call.text, *(each[:4] if isinstance(each, Tensor) else each for each in (*call.arguments, *call.results))
        if key not in self._linked:
            self._linked[key] = _bound(call, *self._compile(kernel, call))
        return self._linked[key]

    def _compile(self, kernel: Kernel, call: Call) -> tuple[Signature, CompiledKernel]:
        lowered, layouts = lowered_for(kernel, call)
        if (key := (call.text, lowered.key, *layouts)) not in self._compiled:
            name = f"{call.name[:40]}_{len(self._compiled)}" if self._for_export else None
            self._compiled[key] = lowered.for_layouts(layouts, name)
        return self._compiled[key]


def lowered_for(kernel: Kernel, call: Call) -> tuple[Lowered, list[Layout | None]]:
    return kernel.lower(*map(stand_in, call.arguments)), layouts_of(call)


def layouts_of(call: Call) -> list[Layout | None]:
    return [_layout(each) for each in call.tensors]


def stand_in(argument: Tensor | Index | FloatSymbol) -> Any:
    """An argument of the kind that it has at every size. Its memory must not be touched."""
    if not isinstance(argument, Tensor):
        return estimate(argument) if isinstance(argument, Index) else 1.0
    if argument.packing:
        return Packed(argument.packing, as_strided(np.zeros(1, np.uint8), [argument.packing.size], [1]))
    shape = [max(2, estimate(size)) if is_dynamic(size) else estimate(size) for size in argument.shape]
    strides = [0] * (len(shape) - 1) + [argument.dtype.size * _has_unit_stride(argument)]
    return as_strided(np.zeros(1, f"V{argument.dtype.size}"), shape, strides).view(argument.dtype.numpy)


def _has_unit_stride(tensor: Tensor) -> bool:
    return tensor.strides[-1] == 1 or tensor.shape[-1] == 1 or 0 in tensor.shape


def _layout(tensor: Tensor) -> Layout | None:
    """As `variants.layout_of`, but one that holds at every size."""
    natural = tuple(range(len(tensor.shape)))
    if tensor.packing:
        return Layout((0,))
    steps = [estimate(step) * (size != 1) for size, step in zip(tensor.shape, tensor.strides, strict=True)]
    order = tuple(sorted(natural, key=lambda axis: (steps[axis] > 0, -steps[axis])))
    for each in (natural, order):
        if same_strides(tensor.shape, tensor.strides, dense_strides(tensor.shape, each)):
            return Layout(each)
    return Layout(order, is_dense=False) if tensor.strides[order[-1]] == 1 and not _has_unit_stride(tensor) else None


def _bound(call: Call, signature: Signature, compiled: CompiledKernel) -> Linked:
    _check_is_plain(call, signature)
    given = list(zip(signature.parameters, call.arguments, strict=True))
    buffers = [p.buffer for p in signature.parameters if p.axes] + [result.buffer for result in signature.results]
    values: dict[Symbol, Index] = {p.symbol: x for p, x in given if p.symbol and isinstance(x, Index)}
    pairs = [(p.axes, x.shape) for p, x in given if isinstance(x, Tensor) and not x.packing]
    pairs += [
        (b.given_strides, x.strides)
        for b, x in zip(buffers, call.tensors, strict=True)
        if b.given_strides and not x.packing
    ]
    for declared, actual in pairs:
        values |= {own.atom: size for own, size in zip(declared, actual, strict=True) if isinstance(own.atom, Symbol)}
    for symbol, size in signature.derived:
        values[symbol] = size.substitute(values)
    if any(is_dynamic(count.substitute(values)) for count, _ in signature.specialised):
        raise NeedsPythonError("it would need another build for each size")

    passed: dict[Buffer, Any] = {p.buffer: x for p, x in given} | {buffer: k for k, buffer in enumerate(buffers)}
    arguments = [passed.get(a) if isinstance(a, Buffer) else a.substitute(values) for a in compiled.arguments]
    requirements = [each for each in _requirements(call, signature, values) if not each.is_proven]
    return Linked(compiled, arguments, list(dict.fromkeys(requirements)))


def _check_is_plain(call: Call, signature: Signature) -> None:
    """A user may have edited the kernel, so nothing about it is taken for granted."""
    if any(parameter.buffer in signature.written for parameter in signature.parameters):
        raise NeedsPythonError("it writes an input")
    takes = [bool(parameter.axes) for parameter in signature.parameters]
    gives = [(result.buffer.dtype, result.buffer.rank) for result in signature.results]
    if takes != [isinstance(each, Tensor) for each in call.arguments] or signature.rank:
        raise NeedsPythonError("its parameters are not those of its call")
    if gives != [(each.dtype, len(each.shape)) for each in call.results]:
        raise NeedsPythonError("its results are not those of its call")
    for result in call.results:
        if not (_has_unit_stride(result) or ((layout := _layout(result)) and layout.is_dense)):
            raise NeedsPythonError("a result has gaps in its last axis")


def _requirements(call: Call, signature: Signature, values: dict[Symbol, Index]) -> Iterator[Requirement]:
    def layer_at(line: int) -> str:
        return next(filter(None, call.layers[line - 1 :] + call.layers), call.name)

    for each in signature.requirements:
        is_own = not each.span.source.name.startswith("<library>")
        reason = f"in {layer_at(each.span.line if is_own else 1)}, {each.reason}"
        yield Requirement(each.left.substitute(values), each.relation, each.right.substitute(values), reason)
    declared = [parameter.axes for parameter in signature.parameters if parameter.axes]
    for shape, tensor in zip(
        declared + [result.buffer.shape for result in signature.results], call.tensors, strict=True
    ):
        for own, size in zip(shape, tensor.shape, strict=True) if not tensor.packing else ():
            yield Requirement(own.substitute(values), "==", size, f"a tensor of {layer_at(1)} has another shape")
            yield Requirement(size, ">=", index(0), f"an input is too small for {layer_at(1)}")
            if is_dynamic(size):
                yield Requirement(index(LONGEST_AXIS), ">=", size, _TOO_LARGE)
    for magnitude in signature.assumed_no_overflow:
        yield Requirement(index(SAFE_MAGNITUDE), ">=", magnitude.substitute(values), _TOO_LARGE)
