"""Refuses a statement that only computes a value, such as `x.sort()`, whose author expected it to change something."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilec.diagnostics import CompileError
from tilec.frontend.staging.operators import leaves
from tilec.frontend.staging.state import State
from tilec.ir import tile
from tilec.ir.memory import Buffer
from tilec.ops.operands import ZeroDimBuffer, is_run_time


@contextmanager
def required(state: State) -> Iterator[list[Any]]:
    """Around an expression that stands as a statement. Its value is to be appended to the list that this yields."""
    block, effects = state.builder.block, state.effects
    start, results = len(block), list[Any]()
    yield results
    if state.effects > effects or not any(map(is_run_time, things := list(leaves(results)))):
        return
    emitted = list(tile.walk(tuple(block[start:])))
    made = {statement.buffer for statement in emitted if isinstance(statement, tile.Alloc)}
    # A helper may hand back the tensor that it was to change, also where a flag has left it nothing to do.
    outer = [
        each for each in things if isinstance(each, ZeroDimBuffer) or (isinstance(each, Buffer) and each not in made)
    ]
    writes = any(buffer not in made for buffer in tile.buffers_written(tuple(block[start:])))
    if not (outer or writes or any(isinstance(statement, tile.Print) for statement in emitted)):
        raise CompileError(
            "this computes a value and throws it away",
            "ops return new values, but for those whose names end in `_`; bind it, or write it back: x[:] = ...",
        )
