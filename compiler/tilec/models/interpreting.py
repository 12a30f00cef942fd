"""Runs a module's calls in the interpreter, on the memory that its driver would use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilec.graph.arrays import Array, Strided, array_in
from tilec.graph.building import kernel_of
from tilec.graph.driver.calls import Tensor
from tilec.graph.sizes import Bindings, evaluate, evaluate_all
from tilec.jit.binding.packed import Packed
from tilec.models.module import Module


class Interpreter:
    def __init__(self, module: Module) -> None:
        self._calls = module.calls
        self._kernels = {
            text: kernel_of(call).options(interpret=True)
            for text, call in {each.text: each for each in module.calls}.items()
        }

    def run(self, operands: Sequence[Array], sizes: Bindings) -> None:
        memories = [operand.reshape(-1).view(np.uint8) for operand in operands]

        def value(thing: Any) -> Any:
            if not isinstance(thing, Tensor):
                return evaluate(thing, sizes)
            memory, start = memories[thing.operand], thing.offset.evaluate(sizes)
            if thing.packing:
                return Packed(thing.packing, memory[start:][: thing.packing.size])
            return array_in(
                memory,
                Strided(thing.dtype, evaluate_all(thing.shape, sizes), evaluate_all(thing.strides, sizes)),
                start,
            )

        for call in self._calls:
            self._kernels[call.text](*map(value, call.arguments), out=tuple(map(value, call.results)))
