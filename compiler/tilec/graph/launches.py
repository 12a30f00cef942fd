"""Runs consecutive kernels of a plan by one call into C, with no Python between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from tilec.graph.arrays import Strided
from tilec.graph.building import Kernel, example_arguments
from tilec.graph.ir import Node, nodes_in
from tilec.graph.plan import Call, KernelCall, Plan
from tilec.graph.sizes import Bindings, evaluate
from tilec.jit.binding.packed import Packed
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


def handle_of(constant: Any) -> int:
    """The address of its NumPy array, from which C takes that of the data."""
    return id(constant._data if type(constant) is Packed else constant)


class Operands(NamedTuple):
    """The bases that a segment uses outside the arena. They are passed after it, in this order."""

    fixed: list[Node]
    """Constants that are the same in all runs."""
    folded: list[Node]
    """The other constants."""
    given: list[Node]
    """The framework's tensors, which are passed as the addresses of their data."""


class Recorder:
    """Records the calls of one segment. Those that are `static` are recorded once for all sizes."""

    def __init__(
        self,
        plan: Plan,
        calls: list[KernelCall],
        kernels: Mapping[str, Kernel],
        fixed: Collection[Node],
        static: Collection[Call],
    ) -> None:
        self._plan, self._calls, self._kernels, self._static = plan, calls, kernels, static
        self.operands, folded = Operands([], [], []), set(plan.constants)
        for base in dict.fromkeys(plan.base(node) for call in calls for node in (*call.operands, *call.results)):
            if base not in plan.arena.offsets:
                self.operands[0 if base in fixed else 1 if base in folded else 2].append(base)
        self._numbers = {base: 1 + k for k, base in enumerate(chain(*self.operands))}
        self._launches: dict[KernelCall, tuple[Recorded, launch.Launch]] = {}

    def record(
        self, bindings: Bindings, constants: Mapping[Node, Any], known: Records
    ) -> Callable[[list[int]], None] | None:
        """A function that runs the calls on the operands' handles, or None if some call needs Python.

        Calls that are alike share their entry in `known`.
        """
        for call in self._calls:
            if call not in self._static or call not in self._launches:
                if not (recorded := self._recorded(call, bindings, constants, known)):
                    return None
                self._launches[call] = recorded, self._launch(call, recorded, bindings)
        records, launches = zip(*(self._launches[call] for call in self._calls), strict=True)
        fixed, folded, given = map(len, self.operands)
        operands = [launch.Operand(is_ndarray=True)] * (1 + fixed + folded) + [launch.Operand()] * given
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
