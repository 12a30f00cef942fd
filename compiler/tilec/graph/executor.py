"""Runs a plan, one call after another. All that the sizes decide is worked out once for each set of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tilec.graph.arrays import Array, Strided, allocate, array_in, kernel_argument, view_of
from tilec.graph.building import Kernel, zeroed_memory
from tilec.graph.ir import External, Node, leaves, map_leaves, nodes_in, substitute
from tilec.graph.plan import Call, KernelCall, Plan
from tilec.graph.sizes import Bindings, evaluate, is_dynamic

Values = dict[Node, Any]
"""The bases that belong to one run."""
_Step = Callable[[Values], Any]
_BINDINGS_KEPT = 512  # A decoder has other sizes for each token.


class Framework:
    """How the caller's tensors are made and viewed. This class does it for NumPy, and a subclass for another."""

    def allocator(self, tensor: Strided) -> Callable[[], Any]:
        """A function that gives a new tensor each time."""
        return partial(allocate, tensor)

    def view(self, value: Any, base: Strided, view: Strided) -> Any:
        """A view of the value of its base, which should have the strides of `base`, but may not."""
        return view_of(value, base, view)

    def from_array(self, array: Array) -> Any:
        """A tensor on the array's memory."""
        return array


class Executor:
    """Threads may share it: each run takes an arena that no other is using.

    `kernels` is what `build_kernels` gave. `constants` has the values of those constants that are the same in all runs.
    """

    def __init__(self, plan: Plan, kernels: Mapping[str, Kernel], constants: Values, framework: Framework) -> None:
        self._new_workspace = partial(_Workspace, plan, kernels, constants, framework)
        self._idle: list[_Workspace] = []

    def run(self, values: Values, bindings: Bindings) -> list[Any]:
        """The graph's outputs. `values` has its inputs and the other constants, and loses each after its last use."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        try:
            for step in workspace.steps(bindings):
                outputs: list[Any] = step(values)
            return outputs
        finally:
            self._idle.append(workspace)


class _Workspace:
    """An arena, and the plan's calls bound to it."""

    def __init__(self, plan: Plan, kernels: Mapping[str, Kernel], constants: Values, framework: Framework) -> None:
        self._plan, self._kernels, self._constants, self._framework = plan, kernels, constants, framework
        self._folded = set(plan.constants)
        self._memory = zeroed_memory(0)
        self._steps: dict[tuple[Any, ...], list[_Step]] = {}
        self._static_calls = {call for call in plan.calls if self._is_static(call)}
        self._static_steps: dict[Call, _Step] = {}
        self._arrays: dict[Node, Any] = {}  # of the bindings that are being bound

    def steps(self, bindings: Bindings) -> list[_Step]:
        """Functions to call in turn. The last returns the outputs."""
        if (key := tuple(bindings.values())) not in self._steps:
            if (size := self._plan.arena.size.evaluate(bindings)) > len(self._memory):
                self._memory = zeroed_memory(max(size, len(self._memory) * 3 // 2))
                self._steps.clear()
                self._static_steps.clear()
            if len(self._steps) >= _BINDINGS_KEPT:
                self._steps.clear()
            self._steps[key] = self._bind_all(bindings)
        return self._steps[key]

    def _is_static(self, call: Call) -> bool:
        """Whether it is the same for all bindings."""
        plan = self._plan
        things = [*call.arguments, *call.results] if isinstance(call, KernelCall) else list(leaves(call.op.arguments))
        tensors = [each for node in nodes_in(things) if node in plan.layouts for each in (node, plan.base(node))]
        things += leaves([(node.shape, plan.layouts[node], plan.arena.offsets.get(node)) for node in tensors])
        return not any(map(is_dynamic, things))

    def _bind_all(self, bindings: Bindings) -> list[_Step]:
        steps: list[_Step] = []
        self._arrays.clear()
        for call in self._plan.calls:
            step = self._static_steps.get(call) or self._bind(call, bindings)
            if call in self._static_calls:
                self._static_steps[call] = step
            dead = [node for node in self._plan.last_uses[call] if not self._is_resident(node)]
            steps += [step, *(operator.methodcaller("pop", node) for node in dead)]
        return [*steps, self._tree_reader(self._plan.graph.outputs, bindings)]

    def _bind(self, call: Call, bindings: Bindings) -> _Step:
        if isinstance(call, KernelCall):
            return self._bind_kernel(call, bindings)
        assert isinstance(call.op, External)
        target, read_arguments = call.op.target, self._tree_reader((call.op.args, call.op.kwargs), bindings)

        def step(values: Values) -> None:
            args, kwargs = read_arguments(values)
            values[call] = target(*args, **kwargs)

        return step

    def _bind_kernel(self, call: KernelCall, bindings: Bindings) -> _Step:
        kernel, count = self._kernels[call.text], len(call.arguments)
        known: list[Any] = []
        late: list[tuple[int, _Step, bool]] = []
        for place, thing in enumerate((*call.arguments, *call.results)):
            if not isinstance(thing, Node):
                known.append(evaluate(thing, bindings))
            elif self._is_resident(thing):
                known.append(kernel_argument(self._resident_array(thing, bindings)))
            else:
                known.append(None)
                late.append((place, self._reader(thing, bindings), thing.rank == 0))
        if not late:
            bound = partial(kernel, *known[:count], out=tuple(known[count:]) or None)
            return lambda _: bound()
        escaping = [node for node in call.results if not self._is_resident(node)]
        allocators = [(node, self._framework.allocator(Strided.of(node, self._plan, bindings))) for node in escaping]

        def step(values: Values) -> None:
            for node, allocator in allocators:
                values[node] = allocator()
            given = known.copy()
            for place, read, lacks_axis in late:
                given[place] = read(values)[None] if lacks_axis else read(values)
            kernel(*given[:count], out=tuple(given[count:]) or None)

        return step

    def _is_resident(self, node: Node) -> bool:
        """Whether it has the same address in each run."""
        return (base := self._plan.base(node)) in self._plan.arena.offsets or base in self._constants

    def _resident_array(self, node: Node, bindings: Bindings) -> Any:
        if node not in self._arrays:
            if (offset := self._plan.arena.offsets.get(self._plan.base(node))) is None:
                self._arrays[node] = self._reader(node, bindings)(self._constants)
            else:
                tensor = Strided.of(node, self._plan, bindings)
                self._arrays[node] = array_in(self._memory, tensor, offset.evaluate(bindings))
        return self._arrays[node]

    def _reader(self, node: Node, bindings: Bindings) -> _Step:
        """A function that finds a value that is not in the arena. That of a constant is an array."""
        if (base := self._plan.base(node)) is node:
            return operator.itemgetter(node)
        whole, part = (Strided.of(each, self._plan, bindings) for each in (base, node))
        view = view_of if base in self._folded else self._framework.view
        return lambda values: view(values[base], whole, part)

    def _tree_reader(self, tree: Any, bindings: Bindings) -> _Step:
        """A function that gives the tree with the framework's tensors for its nodes, and numbers for its scalars."""
        tree, readers = map_leaves(partial(evaluate, bindings=bindings), tree), {}
        for node in nodes_in(tree):
            readers[node] = self._reader(node, bindings), self._plan.base(node)
        constants, folded, from_array = self._constants, self._folded, self._framework.from_array

        def read_tree(values: Values) -> Any:
            found = {}
            for node, (read, base) in readers.items():
                value = read(constants if base in constants else values)
                found[node] = from_array(value) if base in folded else value
            return substitute(tree, found)

        return read_tree
