"""What PyTorch calls in a graph's place."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tilec.interop.torch.backend.building import RefusedError, built_kernels
from tilec.interop.torch.backend.folding import Folding
from tilec.interop.torch.backend.graph import Graph, Node, aten
from tilec.interop.torch.backend.planning import Launch, Plan, plan
from tilec.interop.torch.backend.settings import Settings
from tilec.interop.torch.backend.steps import Sizes, Values, Workspace
from tilec.jit.kernel import Kernel
from tilec_runtime.errors import ArgumentError, KernelError


class OutOfRangeError(KernelError, IndexError, RuntimeError):
    """Eager mode raises one or the other of those."""


@dataclass
class _Ready:
    plan: Plan
    kernels: dict[str, Kernel]
    folding: Folding
    idle: list[Workspace] = field(default_factory=list)


class Runner:
    def __init__(self, graph: Graph, settings: Settings, *, freezes: bool) -> None:
        self._graph, self._settings = graph, settings
        written = {node.args[0] for node in graph.nodes if node.op is aten.copy_.default}
        self._freezable = [node for node in graph.inputs if freezes and node.dtype and node not in written]
        norms = [node for node in graph.nodes if node.op is aten._native_batch_norm_legit_no_training.default]
        self._statistics = {operand for node in norms for operand in node.args[3:5]}
        self._ready: dict[tuple[Node, ...], _Ready] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Any:
        if not torch._C._len_torch_dispatch_stack():
            return self._run(inputs)
        with _disable_current_modes():  # AOTAutograd watches a graph's first call, and a kernel would feel traced.
            return self._run(inputs)

    def _run(self, inputs: list[Any]) -> Any:
        sizes = {symbol: source(inputs) for symbol, source in self._graph.sources.items()}
        values = dict(zip(self._graph.inputs, inputs, strict=True))
        inputs.clear()  # so that a saved activation is freed at its last use
        if (frozen := self._frozen(values)) not in self._ready:
            with self._lock:
                self._ready[frozen] = self._ready.get(frozen) or self._prepared(frozen, values, sizes)
        ready = self._ready[frozen]
        values |= ready.folding.from_weights(values)
        try:
            workspace = ready.idle.pop()
        except IndexError:
            workspace = Workspace(ready.plan, ready.kernels, ready.folding.constants)
        try:
            for call in workspace.calls(sizes):
                outputs = call(values)
        except KernelError as error:
            raise OutOfRangeError(str(error)) from None
        finally:
            ready.idle.append(workspace)
        return outputs

    def _frozen(self, inputs: Values) -> tuple[Node, ...]:
        """Other buffers and attributes often hold state. A tensor made in inference mode has no version to watch."""
        weights = [x for x in self._freezable if type(inputs[x]) is torch.nn.Parameter or x in self._statistics]
        return tuple([weight for weight in weights if not inputs[weight].is_inference()])

    def _prepared(self, frozen: tuple[Node, ...], inputs: Values, sizes: Sizes) -> _Ready:
        settings, refused = self._settings, dict[str, str]()
        while True:
            chosen = plan(self._graph, frozen, refused)
            if settings.strict and chosen.left_over:
                raise ArgumentError(
                    f"with strict=True no op may run in PyTorch, but these would:\n{_left_over(chosen)}"
                )
            folding = Folding(chosen)
            constants = folding.constants | folding.from_weights(inputs)
            try:
                kernels = built_kernels(chosen, constants, sizes, settings.folder, explains=settings.explain)
            except RefusedError as error:
                if error.reasons.keys() <= refused.keys():
                    raise ArgumentError(f"tilec cannot build this graph; {min(error.reasons.values())}") from None
                refused |= error.reasons
            else:
                settings.tell(_report(chosen, kernels))
                return _Ready(chosen, kernels, folding)


def _left_over(chosen: Plan) -> str:
    counts = Counter((str(node.op), reason) for node, reason in chosen.left_over.items())
    return "\n".join(f"  {op}{f' ({count} times)' * (count > 1)}: {reason}" for (op, reason), count in counts.items())


def _report(chosen: Plan, kernels: dict[str, Kernel]) -> str:
    launches = [step for step in chosen.steps if isinstance(step, Launch)]
    counts = Counter(launch.file_name for launch in launches)
    lines = [f"tilec: {len(launches)} calls of {len(kernels)} kernels, and {len(chosen.left_over)} ops left to PyTorch"]
    lines += [_left_over(chosen)] * bool(chosen.left_over)
    return "\n".join(lines + [f"  {name}{f' ({count} calls)' * (count > 1)}" for name, count in counts.items()])
