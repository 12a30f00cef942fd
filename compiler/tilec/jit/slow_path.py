"""The slow path: full argument binding, which takes any arguments, copies what it must, and explains each error."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilec.frontend.files import compile_lock
from tilec.ir.memory import Buffer
from tilec.ir.signature import Variant
from tilec.jit import collectives
from tilec.jit.binding import aliasing, results, sizes
from tilec.jit.binding.arguments import Arguments, Operand
from tilec.jit.cache.specialisation import Specialisation
from tilec.jit.cache.specialiser import Specialiser
from tilec.jit.cache.variants import result_orders
from tilec.jit.compiled import CompiledKernel, is_passed_by_value
from tilec.jit.options import Options
from tilec_runtime import launch
from tilec_runtime.errors import ArgumentError


class Selection(NamedTuple):
    """The code that is to serve a call, and the call's sizes and tensors in the terms of that code."""

    specialisation: Specialisation
    symbols: sizes.Symbols
    outputs: dict[Buffer, Operand]
    """Those that came as `out=`."""
    given: dict[Buffer, Operand]
    """The tensor parameters and the outputs."""
    written: list[Buffer]
    variant: Variant = Variant()
    is_final: bool = True
    """False while the call may yet get a closer variant."""
    compiled: CompiledKernel | None = None
    """None for the interpreter."""


def select(
    specialiser: Specialiser, found: Specialisation, options: Options, arguments: Arguments, out: Any
) -> Selection:
    """Checks a call against the specialisation that was `found` for it, and compiles its variant.

    One from the disk cache may lack that variant, or require what staging learnt from another call's sizes. The kernel
    is then staged.
    """
    if found.function is None:
        with contextlib.suppress(ArgumentError):
            if (selection := _select(found, options, arguments, out)).compiled:
                return selection
        found = specialiser.get(arguments, options)
    return _select(found, options, arguments, out)


def _select(specialisation: Specialisation, options: Options, arguments: Arguments, out: Any) -> Selection:
    signature = specialisation.signature
    symbols = sizes.bind_sizes(signature, arguments, options)
    outputs = results.given_outputs(signature, symbols, out)
    given = {p.buffer: arguments.tensors[p.name] for p in signature.parameters if p.axes} | outputs
    written = [buffer for buffer in given if buffer in signature.written or buffer in outputs]
    for buffer in written:
        aliasing.check_writable(given[buffer])
    if options.interprets:
        return Selection(specialisation, symbols, outputs, given, written)
    arrays = {buffer: operand.array for buffer, operand in given.items()}
    choice = specialisation.variants.choose(specialisation.call_signature, arrays, symbols, any_sizes=options.any_sizes)
    compiled = specialisation.compiled(options, choice.variant)
    return Selection(specialisation, symbols, outputs, given, written, *choice, compiled)


class Call:
    """A call that is ready to run: its code is loaded, its operands are copied as needed, and its results allocated."""

    def __init__(self, selection: Selection, options: Options, arguments: Arguments) -> None:
        self.options, self.arguments = options, arguments
        self.specialisation, self.symbols, self.outputs, self.given, self.written = selection[:5]
        self.compiled, self.signature = selection.compiled, self.specialisation.signature

        arrays = {buffer: operand.array for buffer, operand in self.given.items()}
        orders = result_orders(self.specialisation.call_signature, arrays)
        if self.compiled:
            layouts = dict(selection.variant.layouts)
            for buffer, operand in self.given.items():
                operand.order = layouts[buffer].order if buffer in layouts else None
                is_strided = buffer not in layouts and buffer in self.outputs and not operand.has_unit_stride
                if is_strided or (buffer in self.written and not operand.array.flags.aligned):
                    operand.use_copy()
            self.entry = self.specialisation.entry(options, self.compiled)
        aliasing.separate(self.given, self.written, self.compiled.in_place if self.compiled else ())

        adapter = next(filter(None, (operand.adapter for operand in self.given.values())), None)
        self.allocators: dict[Buffer, Callable[[], Any]] = {
            buffer: results.allocator(self.signature, buffer, self.symbols, orders.get(buffer), adapter)
            for buffer in self.signature.result_buffers
            if buffer not in self.outputs
        }
        fresh = {buffer: Operand.of(buffer.name, allocate()) for buffer, allocate in self.allocators.items()}
        self.operands = self.given | fresh
        for buffer, operand in self.operands.items():
            sizes.bind_strides(self.symbols, buffer, operand.array)

    def run(self) -> Any:
        written = [self.given[buffer] for buffer in self.written]
        for operand in written:
            if operand.adapter:
                operand.adapter.write_notifier()(operand.given)
        if self.compiled:
            self._launch(self.compiled)
        else:
            self._interpret()
        for operand in written:
            if operand.is_copied:
                operand.view[...] = operand.array
        things = {buffer: operand.given for buffer, operand in self.operands.items()}
        return results.as_returned(self.signature, things, fresh=not self.outputs)

    def descriptor(
        self, compiled: CompiledKernel, operands: list[launch.Operand], pairs: list[launch.Pair]
    ) -> launch.Descriptor:
        """The threads and sizes of the call, with the `operands` and `pairs` whose addresses C is to check."""
        values = [size.evaluate(self.symbols) for size in compiled.sizes]
        return launch.Descriptor(self.options.thread_count, values, operands, pairs)

    def _scalars(self) -> dict[Buffer, Any]:
        return {p.buffer: self.arguments.scalars[p.name] for p in self.signature.parameters if not p.axes}

    def _launch(self, compiled: CompiledKernel) -> None:
        values = self._scalars() | {buffer: aliasing.address(each.array) for buffer, each in self.operands.items()}
        unchecked = [launch.Operand() for buffer in compiled.passed if not is_passed_by_value(buffer)]
        descriptor = self.descriptor(compiled, unchecked, [])
        if self.specialisation.call_signature.has_collectives:
            launch.exchanges.current = collectives.ForCompiled(self.options.group, compiled.sites)
        if self.entry.call(descriptor.pointer, *(values[buffer] for buffer in compiled.passed)):
            raise compiled.error()

    def _interpret(self) -> None:
        with compile_lock:
            from tilec import interpreter  # Compiled kernels can do without.

        assert self.specialisation.function is not None
        arrays = {buffer: np.array(number, buffer.dtype.numpy) for buffer, number in self._scalars().items()}
        arrays |= {buffer: each.array if buffer.rank else each.array[0, ...] for buffer, each in self.operands.items()}
        exchange, stop_at_nan = partial(collectives.for_interpreter, self.options), self.options.stop_at_nan
        interpreter.run(self.specialisation.function, arrays, self.symbols, exchange, stop_at_nan=stop_at_nan)
