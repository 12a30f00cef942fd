"""What PyTorch calls in a graph's place."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tilec.backend import weights
from tilec.backend.building import RefusedError, built_kernels
from tilec.backend.graph import Graph
from tilec.backend.planning import Launch, Plan, plan
from tilec.backend.settings import Settings
from tilec.backend.steps import Sizes, Values, Workspace, run_in_torch
from tilec.kernel import Kernel
from tilec_runtime.errors import ArgumentError, KernelError

_CHANGES_BEFORE_THAWING = 3  # in as many calls running


class OutOfRangeError(KernelError, IndexError, RuntimeError):
    """Eager mode raises one or the other of those."""


@dataclass
class _Ready:
    """For one set of weights, as they were."""

    frozen: list[int]
    watch: weights.Watch
    plan: Plan
    kernels: dict[str, Kernel]
    constants: Values
    changes: int
    idle: list[Workspace] = field(default_factory=list)


class Runner:
    def __init__(self, graph: Graph, weight_places: Sequence[int], settings: Settings) -> None:
        self._graph, self._settings = graph, settings
        self._weight_places = [place for place in weight_places if graph.inputs[place].dtype]
        self._ready: dict[tuple[int, ...], _Ready] = {}
        self._plans: dict[tuple[int, ...], tuple[Plan, dict[str, Kernel]]] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Any:
        if not torch._C._len_torch_dispatch_stack():
            return self._run(inputs)
        with _disable_current_modes():  # AOTAutograd watches a graph's first call, and a kernel would feel traced.
            return self._run(inputs)

    def _run(self, inputs: list[Any]) -> Any:
        sizes = {symbol: source(inputs) for symbol, source in self._graph.sources.items()}
        # The layers of a model that are compiled one by one share a graph, and each has its own weights.
        owner = tuple([id(inputs[place]) for place in self._weight_places])
        ready = self._ready.get(owner)
        if ready is not None and ready.watch.holds([inputs[place] for place in ready.frozen]):
            ready.changes = 0
        else:
            with self._lock:
                ready = self._prepared(owner, inputs, sizes, ready.changes + 1 if ready else 0)
        try:
            workspace = ready.idle.pop()
        except IndexError:
            workspace = Workspace(ready.plan, ready.kernels, ready.constants)
        values = dict(zip(self._graph.inputs, inputs, strict=True))
        inputs.clear()  # so that a saved activation is freed at its last use
        try:
            for call in workspace.calls(sizes):
                outputs = call(values)
        except KernelError as error:
            raise OutOfRangeError(str(error)) from None
        finally:
            ready.idle.append(workspace)
        return outputs

    def _prepared(self, owner: tuple[int, ...], inputs: list[Any], sizes: Sizes, changes: int) -> _Ready:
        """Weights that change from call to call are not worth packing, and are read as they are."""
        places = self._weight_places if changes < _CHANGES_BEFORE_THAWING else []
        watchable = weights.can_be_watched([inputs[place] for place in places])
        frozen = [place for place, can in zip(places, watchable, strict=True) if can]
        if self._ready.pop(owner, None) is None:
            for place in self._weight_places:
                weakref.finalize(inputs[place], _forget, weakref.ref(self), owner).atexit = False
        given = {self._graph.inputs[place]: inputs[place].detach() for place in frozen}
        if known := self._plans.get(tuple(frozen)):
            constants = _folded(known[0], given)
        else:
            known, constants = self._planned(given, sizes)
            self._plans[tuple(frozen)] = known
        # PyTorch's ops may have taken the marks off, and may even have moved a weight in doing so.
        ready = self._ready[owner] = _Ready(
            frozen, weights.Watch([inputs[p] for p in frozen]), *known, constants, changes
        )
        return ready

    def _planned(self, given: Values, sizes: Sizes) -> tuple[tuple[Plan, dict[str, Kernel]], Values]:
        settings, refused = self._settings, dict[str, str]()
        while True:
            chosen = plan(self._graph, given.keys(), refused)
            if settings.strict and chosen.left_over:
                raise ArgumentError(
                    f"with strict=True no op may run in PyTorch, but these would:\n{_left_over(chosen)}"
                )
            constants = _folded(chosen, given)
            try:
                kernels = built_kernels(chosen, constants, sizes, settings.folder, explains=settings.explain)
            except RefusedError as error:
                if error.reasons.keys() <= refused.keys():
                    raise ArgumentError(f"tilec cannot build this graph; {min(error.reasons.values())}") from None
                refused |= error.reasons
            else:
                settings.tell(_report(chosen, kernels))
                return (chosen, kernels), constants


def _forget(runner: weakref.ref[Runner], owner: tuple[int, ...]) -> None:
    if alive := runner():
        alive._ready.pop(owner, None)


def _folded(chosen: Plan, given: Values) -> Values:
    """Only those that the steps use are kept."""
    values, users = dict(given), Counter(operand for node in chosen.folded for operand in node.operands)
    needed = {operand for step in chosen.steps for operand in step.operands} | chosen.graph.returned
    with torch.no_grad():
        for node in chosen.folded:
            values[node] = run_in_torch(node, values, int)
            users.subtract(node.operands)
            for operand in (each for each in node.operands if not users[each] and each not in needed):
                del values[operand]
    return {node: value for node, value in values.items() if node in needed}


def _left_over(chosen: Plan) -> str:
    counts = Counter((str(node.op), reason) for node, reason in chosen.left_over.items())
    return "\n".join(f"  {op}{f' ({count} times)' * (count > 1)}: {reason}" for (op, reason), count in counts.items())


def _report(chosen: Plan, kernels: dict[str, Kernel]) -> str:
    launches = [step for step in chosen.steps if isinstance(step, Launch)]
    counts = Counter(launch.file_name for launch in launches)
    lines = [f"tilec: {len(launches)} calls of {len(kernels)} kernels, and {len(chosen.left_over)} ops left to PyTorch"]
    lines += [_left_over(chosen)] * bool(chosen.left_over)
    return "\n".join(lines + [f"  {name}{f' ({count} calls)' * (count > 1)}" for name, count in counts.items()])
