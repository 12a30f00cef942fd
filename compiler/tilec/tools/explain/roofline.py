"""The roofline model: a kernel's speed against this machine's memory bandwidth and peak arithmetic, all measured."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from tilec.ir import tile
from tilec.ir.index import Index, Symbol, ceildiv, product
from tilec.jit.program import loads
from tilec.ops.products.matrix import MATMUL, depth_of
from tilec.ops.products.packed import PACKED_PRODUCT, depth_of_packed
from tilec.tools import calls
from tilec.tools.check.kernel_under_test import KernelUnderTest
from tilec.tools.executor import Executor
from tilec.tools.timing import bytes_moved, measure
from tilec_runtime.build import toolchain
from tilec_runtime.platform.cpu import default_threads
from tilec_runtime.targets import Target, resolve_target

_SECONDS = 0.2
_COPIED_FLOATS = 1 << 24
_MULTIPLY_ADDS = """
#include "tilec/kernel.h"
enum { CHAINS = 12 };
float multiply_adds(double flops, int threads, float x) {
    float total = 0;
    #pragma omp parallel num_threads(threads) reduction(+ : total)
    {
        vf32 sums[CHAINS], v = vf32_splat(x);
        TC_UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = vf32_splat(i);
        for (int64_t left = flops / (2.0 * CHAINS * TC_LANES * threads); left > 0; left--)
            TC_UNROLLED for (int i = 0; i < CHAINS; i++)
                sums[i] = TC_LANES == 1 ? vf32_add(vf32_mul(sums[i], v), v) : vf32_fma(sums[i], v, v);
        TC_UNROLLED for (int i = 0; i < CHAINS; i++) total += vf32_reduce_add(sums[i]);
    }
    return total;
}
"""


@dataclass(frozen=True)
class Roofline:
    bandwidth: float  # bytes a second, read and written, of a large copy
    peak: float  # fp32 operations a second
    seconds: float
    moved: int
    operations: float
    estimated: bool


@cache
def _library(target: Target) -> Any:
    return toolchain.load(_MULTIPLY_ADDS, "float multiply_adds(double, int, float);", target)


def multiply_adds(flops: float, executor: Executor) -> Callable[[], object]:
    """Does as many operations, all fp32 multiply-adds on registers."""
    return partial(
        _library(resolve_target(executor.target)).multiply_adds, flops, executor.threads or default_threads(), 0.5
    )


def measure_roofline(tested: KernelUnderTest, arguments: calls.Arguments, executor: Executor) -> Roofline:
    def seconds(function: Callable[[], object]) -> float:
        function()
        return measure(function, seconds=_SECONDS).median

    kernel, own = executor.apply(tested.kernel), calls.fresh_copy(arguments)
    copy = executor.apply(loads("@jit\ndef copy(x, y):\n    y[:] = x").copy)
    source, destination = np.ones((2, _COPIED_FLOATS), np.float32)
    counted = tested.golden.flops(arguments) if tested.golden else None
    lowered = kernel.lower(**arguments)
    return Roofline(
        bandwidth=2 * source.nbytes / seconds(partial(copy, source, destination)),
        peak=1e9 / seconds(multiply_adds(1e9, executor)),
        moved=bytes_moved(arguments, calls.call(kernel, arguments)),
        seconds=seconds(lambda: kernel(**own)),
        operations=_operations(lowered.function.body, lowered.sizes) if counted is None else counted,
        estimated=counted is None,
    )


def _operations(block: tile.Block, sizes: Mapping[Symbol, int]) -> int:
    """An estimate of the arithmetic in a block. A loop's first iteration stands for all, and a `while` runs once."""
    known = dict(sizes)

    def number(size: Index) -> int:
        return max(0, size.evaluate({symbol: known.get(symbol, 1) for symbol in size.symbols}))

    total = 0
    for statement in block:
        match statement:
            case tile.Value() if statement.op is MATMUL:
                total += 2 * number(product(statement.valid + depth_of(statement)))
            case tile.Value() if statement.op is PACKED_PRODUCT:
                total += 2 * number(product(statement.valid + depth_of_packed(statement)))
            case tile.Value() if statement.op.kind in ("elementwise", "reduce"):
                extents = statement.operands[0].valid if statement.op.kind == "reduce" else statement.valid
                total += number(product(extents)) * max(1, statement.op.cost)
            case tile.Scatter():
                total += number(product(statement.extents))
            case tile.Let() if statement.symbol.upper is not None:
                known[statement.symbol] = number(statement.symbol.upper)
            case tile.Loop(variable, start, stop, step, body):
                total += number(ceildiv(stop - start, step)) * _operations(body, known | {variable: number(start)})
            case tile.If() | tile.Forever():
                total += max(_operations(inner, known) for inner in tile.blocks_of(statement))
    return total
