"""A plan's steps as calls. All that the weights and the sizes decide is worked out once, memory included."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.graph import Node, is_symbolic, leaves, reach_of, with_values
from tilec.interop.torch.backend.planning import Launch, Plan
from tilec.jit.binding.packed import zeroed_memory
from tilec.jit.kernel import Kernel
from tilec_runtime.targets import CACHE_LINE

Values = dict[Node, Any]
Sizes = Mapping[sympy.Symbol, Any]
Call = Callable[[Values], object]


@cache
def _compiled(size: sympy.Basic) -> Any:
    return compile(PythonPrinter().doprint(size), "<size>", "eval")


def evaluator(sizes: Sizes) -> Callable[[Any], Any]:
    names = {"math": math, "torch": torch, **{symbol.name: value for symbol, value in sizes.items()}}
    return cache(lambda size: eval(_compiled(size), names))


def run_in_torch(node: Node, values: Mapping[Node, Any], of_size: Callable[[Any], Any]) -> Any:
    args, kwargs = with_values((node.args, node.kwargs), values.__getitem__, of_size)
    result = node.op(*args, **kwargs)
    return result if node.index is None else result[node.index]


def for_kernel(value: Any) -> Any:
    """An array costs a call less than a tensor does."""
    if not isinstance(value, torch.Tensor):
        return value
    array = torch_tensors.as_array("a tensor", value)
    return array if array.ndim else array[None]


class Arena:
    """Memory for the tensors between kernels. Two share bytes if one is dead before the other is made."""

    def __init__(self) -> None:
        self._memory = torch.empty(0, dtype=torch.uint8, device="cpu")

    def tensors(self, plan: Plan, nodes: list[Node], lives: Mapping[Node, range], of_size: Any) -> tuple[Values, bool]:
        """Also whether it had to grow, which leaves the earlier tensors in memory of their own."""
        live: list[tuple[int, int, int]] = []  # start, end, and the time of death
        places, top = {}, 0
        for node in nodes:
            shape, strides = with_values((node.shape, plan.strides[node]), id, of_size)
            size, start = -(-reach_of(shape, strides) * node.dtype.itemsize // CACHE_LINE) * CACHE_LINE, 0
            live = [block for block in live if block[2] > lives[node].start]
            for other, end, _ in sorted(live):
                start = start if start + size <= other else max(start, end)
            live.append((start, start + size, lives[node].stop))
            places[node], top = (shape, strides, start // node.dtype.itemsize), max(top, start + size)
        if grows := top > len(self._memory):
            self._memory = torch.from_numpy(
                zeroed_memory(max(top, len(self._memory) * 3 // 2) // CACHE_LINE * CACHE_LINE)
            )
        typed = {dtype: self._memory.view(dtype) for dtype in {node.dtype for node in nodes}}
        return {node: typed[node.dtype].as_strided(*place) for node, place in places.items()}, grows


class Workspace:
    """Serves one call at a time. What has no dynamic size is prepared just once."""

    _SIZES_KEPT = 512  # A decoder has another for each token.

    def __init__(self, plan: Plan, kernels: Mapping[str, Kernel], constants: Values) -> None:
        self._plan, self._kernels, self._arena = plan, kernels, Arena()
        self._calls: dict[tuple[Any, ...], list[Call]] = {}
        self._lives, self._deaths = _lives(plan)
        results = [node for step in plan.steps if isinstance(step, Launch) for node in step.results]
        inner = [node for node in results if node not in plan.exposed]
        self._dynamic = [node for node in inner if _is_dynamic((node.shape, plan.strides[node]))]
        fixed = [node for node in inner if not _is_dynamic((node.shape, plan.strides[node]))]
        self._known = constants | Arena().tensors(plan, fixed, self._lives, None)[0]
        self._fixed: dict[Launch | Node, Call | None] = {}
        waiting = set(self._dynamic)
        for step in plan.steps:
            made = step.results if isinstance(step, Launch) else [step]
            sizes = (
                [step.arguments, [(n.shape, plan.strides[n]) for n in made]]
                if isinstance(step, Launch)
                else [step.args, step.kwargs]
            )
            if _is_dynamic(sizes) or not waiting.isdisjoint([*step.operands, *made]):
                waiting.update(node for node in made if node.is_view and isinstance(step, Node))
            else:
                self._fixed[step] = self._call(step, self._known, None)

    def calls(self, sizes: Sizes) -> list[Call]:
        key = tuple(sizes.values())
        if key not in self._calls:
            of_size = evaluator(sizes)
            tensors, has_grown = self._arena.tensors(self._plan, self._dynamic, self._lives, of_size)
            if has_grown or len(self._calls) >= self._SIZES_KEPT:
                self._calls.clear()
            known, calls = self._known | tensors, []
            for step in self._plan.steps:
                calls.append(self._fixed[step] if step in self._fixed else self._call(step, known, of_size))
                calls += [operator.methodcaller("pop", node) for node in self._deaths[step] if node not in known]
            self._calls[key] = [*filter(None, calls), partial(_outputs, self._plan.graph.outputs, known, of_size)]
        return self._calls[key]

    def _call(self, step: Launch | Node, known: Values, of_size: Any) -> Call | None:
        """None for a view that is known from now on."""
        if isinstance(step, Launch):
            return self._launch(step, known, of_size)
        if step.is_view and all(operand in known for operand in step.operands):
            known[step] = run_in_torch(step, known, of_size)
            return None
        ready = {operand: known[operand] for operand in step.operands if operand in known}
        return lambda values: values.__setitem__(step, run_in_torch(step, _Either(values, ready), of_size))

    def _launch(self, launch: Launch, known: Values, of_size: Any) -> Call:
        kernel, count, things = self._kernels[launch.text], len(launch.arguments), [*launch.arguments, *launch.results]
        ready = [of_size(x) if is_symbolic(x) else for_kernel(known.get(x)) for x in things]
        late = [(place, x) for place, x in enumerate(things) if isinstance(x, Node) and x not in known]
        fresh = {}
        for node in (node for node in launch.results if node not in known):
            shape, strides = with_values((node.shape, self._plan.strides[node]), id, of_size)
            fresh[node] = torch_tensors.strided_allocator(shape, strides, node.dtype)
        if not late:
            bound = partial(kernel, *ready[:count], out=tuple(ready[count:]) or None)
            return lambda _: bound()

        def call(values: Values) -> None:
            for node, allocate in fresh.items():
                values[node] = allocate()
            given = ready.copy()
            for place, node in late:
                given[place] = values[node] if node.shape else values[node].view(1)
            kernel(*given[:count], out=tuple(given[count:]) or None)

        return call


class _Either(dict[Node, Any]):
    def __init__(self, values: Values, ready: Values) -> None:
        super().__init__(ready)
        self._values = values

    def __missing__(self, node: Node) -> Any:
        return self._values[node]


def _outputs(outputs: list[Any], known: Values, of_size: Any, values: Values) -> Any:
    return with_values(outputs, lambda node: values[node] if node in values else known[node], of_size)


def _is_dynamic(things: Any) -> bool:
    return any(map(is_symbolic, leaves(things)))


def _lives(plan: Plan) -> tuple[dict[Node, range], dict[Launch | Node, list[Node]]]:
    """The steps during which each result of a kernel is needed, through its views too; and what each step uses last."""
    births, ends, last_users = dict[Node, int](), {}, {}
    for time, step in enumerate(plan.steps):
        births |= dict.fromkeys(step.results if isinstance(step, Launch) else (), time)
        for node in step.operands:
            last_users[node] = step
            while node.is_view and node not in births:
                node = node.args[0]
            ends[node] = time
    deaths: dict[Launch | Node, list[Node]] = {step: [] for step in plan.steps}
    for node in last_users.keys() - plan.graph.returned:
        deaths[last_users[node]].append(node)
    return {node: range(time, ends.get(node, time) + 1) for node, time in births.items()}, deaths
