"""The long way to run a kernel, which takes any arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilec.frontend.files import compiling
from tilec.interop.torch import tensors as torch_tensors
from tilec.ir.memory import Buffer
from tilec.jit import collectives
from tilec.jit.binding import aliasing, results, sizes
from tilec.jit.binding.arguments import Arguments, Operand
from tilec.jit.cache.specialisation import Build, Compiled, is_passed_by_value
from tilec.jit.cache.variants import result_orders
from tilec.jit.options import Options
from tilec_runtime import launch


def libraries_for(build: Build, options: Options, arguments: Arguments, out: Any) -> list[launch.Library]:
    """Those that a call would load. They are not built here."""
    signature = build.outline.signature
    symbols = sizes.bind_sizes(signature, arguments, options)
    outputs = results.given_outputs(signature, symbols, out)
    arrays = arguments.arrays_for(signature) | {buffer: operand.array for buffer, operand in outputs.items()}
    if options.interprets:
        return []
    variant, _ = build.variants.choose(build.outline, arrays, symbols, any_sizes=options.any_sizes)
    return build.linkage(options, variant).code.libraries(options.runnable_target)


class Call:
    """A call whose arguments have passed every check. Nothing is written before `run`."""

    def __init__(self, build: Build, options: Options, arguments: Arguments, out: Any) -> None:
        self.build, self.options, self.arguments = build, options, arguments
        self.signature = signature = build.outline.signature
        self.symbols = sizes.bind_sizes(signature, arguments, options)

        self.outputs = results.given_outputs(signature, self.symbols, out)
        self.given = {p.buffer: arguments.tensors[p.name] for p in signature.parameters if p.axes} | self.outputs
        self.written = [buffer for buffer in self.given if buffer in signature.written or buffer in self.outputs]
        for buffer in self.written:
            aliasing.check_writable(self.given[buffer])

        self.compiled, self.is_final = None, True
        arrays = {buffer: operand.array for buffer, operand in self.given.items()}
        orders = result_orders(build.outline, arrays)
        if not options.interprets:
            variant, self.is_final = build.variants.choose(
                build.outline, arrays, self.symbols, any_sizes=options.any_sizes
            )
            layouts = dict(variant.layouts)
            for buffer, operand in self.given.items():
                operand.order = layouts[buffer].order if buffer in layouts else None
                if buffer not in layouts and buffer in self.outputs and not operand.has_unit_stride:
                    operand.use_copy()
            self.compiled = build.compiled(options, variant)
        aliasing.separate(self.given, self.written, self.compiled.linkage.in_place if self.compiled else ())

        torch = any(operand.is_torch for operand in self.given.values())
        self.allocators: dict[Buffer, Callable[[], Any]] = {
            buffer: results.allocator(signature, buffer, self.symbols, orders.get(buffer), torch=torch)
            for buffer in signature.result_buffers
            if buffer not in self.outputs
        }
        fresh = {buffer: Operand.of(buffer.name, allocate()) for buffer, allocate in self.allocators.items()}
        self.operands = self.given | fresh
        for buffer, operand in self.operands.items():
            sizes.bind_strides(self.symbols, buffer, operand.array)

    def run(self) -> Any:
        written = [self.given[buffer] for buffer in self.written]
        for operand in written:
            if operand.is_torch:
                torch_tensors.version_bumper()(operand.given)
        if self.compiled:
            self._launch(self.compiled)
        else:
            self._interpret()
        for operand in written:
            if operand.is_copied:
                operand.view[...] = operand.array
        things = {buffer: operand.given for buffer, operand in self.operands.items()}
        return results.packed(self.signature, things, fresh=not self.outputs)

    def plan(self, compiled: Compiled, operands: list[launch.Operand], pairs: list[launch.Pair]) -> launch.Descriptor:
        symbols = [size.evaluate(self.symbols) for size in compiled.linkage.planned]
        return launch.Descriptor(self.options.thread_count, symbols, operands, pairs)

    def _scalars(self) -> dict[Buffer, Any]:
        return {p.buffer: self.arguments.scalars[p.name] for p in self.signature.parameters if not p.axes}

    def _launch(self, compiled: Compiled) -> None:
        values = self._scalars() | {buffer: aliasing.address(each.array) for buffer, each in self.operands.items()}
        unchecked = [launch.Operand() for buffer in compiled.linkage.passed if not is_passed_by_value(buffer)]
        plan = self.plan(compiled, unchecked, [])
        if self.build.outline.has_collectives:
            launch.exchanges.current = collectives.ForCompiled(self.options.group, compiled.linkage.sites)
        if compiled.entry.call(plan.pointer, *(values[buffer] for buffer in compiled.linkage.passed)):
            raise compiled.error()

    def _interpret(self) -> None:
        with compiling:
            from tilec import interpreter  # Compiled kernels can do without.

        arrays = {buffer: np.array(number, buffer.dtype.numpy) for buffer, number in self._scalars().items()}
        arrays |= {buffer: each.array if buffer.rank else each.array[0, ...] for buffer, each in self.operands.items()}
        exchange = partial(collectives.for_interpreter, self.options)
        interpreter.run(self.build.function, arrays, self.symbols, exchange, stop_at_nan=self.options.stop_at_nan)
