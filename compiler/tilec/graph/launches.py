"""Runs consecutive kernels of a plan by one call into C, with no Python between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from tilec.graph.arrays import Strided
from tilec.graph.building import Kernel, example_arguments
from tilec.graph.ir import Node, nodes_in
from tilec.graph.plan import Call, KernelCall, Plan
from tilec.graph.sizes import Bindings, evaluate
from tilec.jit.slow_path import Recorded
from tilec_runtime import launch

Segment = tuple[Call, ...]
"""Consecutive kernel calls, or one call of any kind."""
Records = dict[Hashable, Recorded | None]
"""By a kernel's text, and the layouts and scalars of its arguments."""


def segments(plan: Plan) -> Iterator[Segment]:
    """Cuts the calls at each external one, and before a result is allocated while something waits to be freed."""
    run: list[Call] = []
    holds_memory = False
    for call in plan.calls:
        is_kernel = isinstance(call, KernelCall) and bool(call.results)
        allocates = isinstance(call, KernelCall) and any(node not in plan.arena.offsets for node in call.results)
        if run and (not is_kernel or (allocates and holds_memory)):
            yield tuple(run)
            run, holds_memory = [], False
        if is_kernel:
            run.append(call)
            holds_memory |= any(node not in plan.arena.offsets for node in plan.last_uses[call])
        else:
            yield (call,)
    if run:
        yield tuple(run)


class Recorder:
    """Records the calls of one segment. Its operands are the arena, and then the `bases` that lie outside it."""

    def __init__(self, plan: Plan, calls: list[KernelCall], kernels: Mapping[str, Kernel], static: set[Call]) -> None:
        self._plan, self._calls, self._kernels, self._static = plan, calls, kernels, static
        used = (plan.base(node) for call in calls for node in (*call.operands, *call.results))
        self.bases = [base for base in dict.fromkeys(used) if base not in plan.arena.offsets]
        self._numbers = {base: 1 + k for k, base in enumerate(self.bases)}
        self._launches: dict[KernelCall, tuple[Recorded, launch.Launch]] = {}

    def record(
        self,
        bindings: Bindings,
        constants: Mapping[Node, Any],
        are_arrays: list[bool],
        known: Records,
    ) -> Callable[[list[int]], None] | None:
        """A function that runs the calls on the operands' handles, or None if some call needs Python.

        `are_arrays` says which bases come as NumPy arrays. Calls that are alike share their entry in `known`.
        """
        for call in self._calls:
            if call not in self._static or call not in self._launches:
                if not (recorded := self._recorded(call, bindings, constants, known)):
                    return None
                self._launches[call] = recorded, self._launch(call, recorded, bindings)
        records, launches = zip(*(self._launches[call] for call in self._calls), strict=True)
        operands = [launch.Operand(is_ndarray=is_array) for is_array in (True, *are_arrays)]
        listed = launch.LaunchList(launches, operands, self._kernels[self._calls[0].text].settings.thread_count)

        def run(handles: list[int]) -> None:
            if listed.run(handles):
                raise records[listed.stopped].compiled.error()

        return run

    def _recorded(
        self,
        call: KernelCall,
        bindings: Bindings,
        constants: Mapping[Node, Any],
        known: Records,
    ) -> Recorded | None:
        def key_of(thing: Any) -> Hashable:
            if not isinstance(thing, Node):
                return repr(evaluate(thing, bindings))
            return thing.type if thing.is_packed else Strided.of(thing, self._plan, bindings)[:3]

        if (key := (call.text, *map(key_of, (*call.arguments, *call.results)))) not in known:
            arguments, results = example_arguments(self._plan, call, constants, bindings)
            known[key] = self._kernels[call.text].lower(*arguments).recorded(tuple(results))
        return known[key]

    def _launch(self, call: KernelCall, recorded: Recorded, bindings: Bindings) -> launch.Launch:
        places = [self._place(node, bindings) for node in nodes_in((call.arguments, call.results))]
        arguments = [places[each.operand] if isinstance(each, launch.Place) else each for each in recorded.arguments]
        return launch.Launch(recorded.entry, arguments)

    def _place(self, node: Node, bindings: Bindings) -> launch.Place:
        base, offsets = self._plan.base(node), self._plan.arena.offsets
        offset = 0 if node.is_packed else self._plan.layouts[node].offset.evaluate(bindings) * node.dtype.size
        if base in offsets:
            return launch.Place(0, offsets[base].evaluate(bindings) + offset)
        return launch.Place(self._numbers[base], offset)
