"""Detects races in a loop with `parallel=True`, by noting which iteration first accessed each element, and how."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tilec.analysis.liveness import live_in
from tilec.analysis.reductions import writes_as_reductions
from tilec.diagnostics import Span
from tilec.ir import tile
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Loop, Statement
from tilec.ops.primitives import Array, Key
from tilec_runtime.errors import KernelError

_NEVER = np.iinfo(np.int64).max
_VERBS = {"read": "reads", "write": "writes", "add": "adds to"}
_VERBS |= {extreme: f"takes a {extreme} into" for extreme in ("maximum", "minimum")}


def covered_accesses(body: Block) -> dict[Statement, Statement]:
    """The statements whose accesses could race, each with the statement that the compiler would make of it.

    In `y[k] = y[k] + v` the write amounts to a reduction, and the read does not count unless something else needs it.
    """
    if not any(isinstance(statement, Loop) and statement.assumed_parallel for statement in tile.walk(body)):
        return {}
    reductions = writes_as_reductions(body, live_in(body))
    live = live_in(body, reductions)
    meant = {statement: reductions.get(statement, [statement]) for statement in tile.walk(body)}
    return {statement: parts[-1] for statement, parts in meant.items() if parts and parts[-1] in live}


class RaceDetector:
    """Checks one execution of a loop. `private` holds the buffers that its iterations make for themselves."""

    def __init__(self, loop: Loop, arrays: Mapping[Buffer, Array]) -> None:
        self.iteration = 0
        self.private: set[Buffer] = set()
        self._loop = loop
        self._arrays = arrays
        self._first: defaultdict[Buffer, dict[str, Array]] = defaultdict(dict)

    def touch(self, buffer: Buffer, key: Key, kind: str, span: Span) -> None:
        """Records an access. Iterations may share an element if all read it, or all reduce into it with the same op."""
        if buffer in self.private or buffer.role == "variable":  # `parallel=True` does not cover variables
            return
        touches = self._first[buffer]
        for other, first in touches.items():
            if (other != kind or kind == "write") and (earliest := first[key].min(initial=_NEVER)) < self.iteration:
                raise KernelError(
                    span.describe(
                        f"the loop on line {self._loop.span.line} has parallel=True, but iteration "
                        f"{self.iteration} {_VERBS[kind]} an element of `{buffer.name or 'a tensor'}` that iteration "
                        f"{earliest} {_VERBS[other]}"
                    )
                )
        if kind not in touches:
            touches[kind] = np.full(self._arrays[buffer].shape, _NEVER)
        touches[kind][key] = np.minimum(touches[kind][key], self.iteration)
