"""Runs a kernel on the interpreter with every float in fp64, whatever dtypes its author asks for."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from tilec import interpreter
from tilec.formats.arrays import Array
from tilec.gradients.replay import Replay
from tilec.ir import tile
from tilec.ir.builder import Builder, current
from tilec.ir.dtypes import COMPLEX128, FP64
from tilec.ir.memory import Buffer
from tilec.ir.signature import ungrouped
from tilec.ir.tile import Statement, Value
from tilec.jit import collectives
from tilec.jit.binding import results
from tilec.jit.kernel import Kernel
from tilec.ops.elementwise.bits import TO_BITS, TO_HALF_BITS
from tilec.tools.calls import Arguments

_DOUBLE = {"float": FP64, "complex": COMPLEX128}


def _wide(buffer: Buffer) -> Buffer:
    return replace(buffer, dtype=_DOUBLE[buffer.dtype.kind]) if buffer.dtype.is_inexact else buffer


class _Widening(Replay):
    def copy(self, old: Statement) -> None:
        if isinstance(old, tile.Alloc):
            self.buffers[old.buffer] = new = _wide(old.buffer)
            current().emit(tile.Alloc(new, old.span))
            return
        super().copy(old)
        if isinstance(old, Value) and old.dtype.is_inexact:
            self.values[old].dtype = _DOUBLE[old.dtype.kind]
        elif isinstance(old, Value) and old.op in (TO_BITS, TO_HALF_BITS):  # They see the author's dtype.
            narrow = old.operands[0].dtype.compute.numpy
            self.values[old].op = replace(
                old.op, reference=lambda valid, dtype, x: old.op.reference(valid, dtype, x.astype(narrow))
            )


class Fp64Reference:
    """The kernel in fp64, for arguments like the given ones. `epsilon` is that of its narrowest float."""

    def __init__(self, kernel: Kernel, given: Arguments) -> None:
        lowered = kernel.lower(**given).with_plain_results()
        function, old = lowered.function, lowered.function.signature
        self._symbols, self._options, self._arguments = lowered.sizes, lowered.options, lowered.arguments
        own = [*(parameter.buffer for parameter in old.parameters), *old.result_buffers]
        typed: list[Buffer | Value] = [
            *own,
            *(statement for statement in tile.walk(function.body) if isinstance(statement, Value)),
        ]
        floats = {thing.dtype for thing in typed if thing.dtype.is_inexact}
        self.epsilon = max((float(ml_dtypes.finfo(dtype.numpy).eps) for dtype in floats), default=0.0)
        replay, builder = _Widening(buffers={buffer: _wide(buffer) for buffer in own}), Builder(old.span, int)
        with builder.active():
            replay.run(function.body)
        self.written = [p.name for p in old.parameters if p.buffer in old.written and p.buffer.dtype.is_inexact]
        parameters = tuple(replace(each, buffer=replay.buffer(each.buffer)) for each in old.parameters)
        returned = tuple(replace(each, buffer=replay.buffer(each.buffer)) for each in old.results)
        self._function = tile.Function(replace(old, parameters=parameters, results=returned), tuple(builder.block))

    def outputs(self, changes: dict[str, Array]) -> list[Array]:
        """The float results, and then the float parameters that it writes. `changes` are added to the arguments."""
        signature, given = self._function.signature, self._arguments
        values: dict[str, Any] = given.scalars | {name: operand.array for name, operand in given.tensors.items()}
        arrays = {p.buffer: np.array(values[p.name], p.buffer.dtype.numpy) for p in signature.parameters}
        by_name = {parameter.name: arrays[parameter.buffer] for parameter in signature.parameters}
        for name, change in changes.items():
            by_name[name] += change
        for buffer in signature.result_buffers:
            arrays[buffer] = np.zeros(results.shape_of(buffer, self._symbols), buffer.dtype.numpy)
        interpreter.run(self._function, arrays, self._symbols, partial(collectives.for_interpreter, self._options))
        returned = zip(signature.results, ungrouped(results.as_returned(signature, arrays)), strict=True)
        floats = [
            np.reshape(x, ()) if each.is_zero_dim else np.asarray(x)
            for each, x in returned
            if each.buffer.dtype.is_inexact
        ]
        return floats + [
            by_name[name].reshape(()) if given.tensors[name].is_zero_dim else by_name[name] for name in self.written
        ]
