"""Runs a plan, one segment after another. All that the sizes decide is worked out once for each set of them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tilec.graph.arrays import Array, Strided, allocate, array_in, kernel_argument, view_of
from tilec.graph.building import Built
from tilec.graph.ir import External, Node, leaves, map_leaves, nodes_in, substitute
from tilec.graph.plan import Call, KernelCall, Plan
from tilec.graph.segments import Segment
from tilec.graph.sizes import Bindings, FloatSymbol, evaluate, is_dynamic
from tilec.jit.binding.packed import Packed, zeroed_memory
from tilec.jit.options import Options
from tilec_runtime import launch
from tilec_runtime.driver import failure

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

    def readable(self, value: Any) -> Any:
        """The value, as a tensor whose memory holds its elements."""
        return value

    def from_array(self, array: Array) -> Any:
        """A tensor on the array's memory."""
        return array

    def locator(self, tensor: Strided) -> Callable[[Any], int]:
        """A function that gives the address of a value's first element, or 0 unless it is just such a tensor."""
        dtype, strides = tensor.dtype.numpy, tuple(step * tensor.dtype.size for step in tensor.strides)
        return lambda x: x.ctypes.data * ((x.dtype, x.shape, x.strides) == (dtype, tensor.shape, strides))


class Executor:
    """Threads may share it: each run takes an arena that no other is using.

    `constants` has the values of those constants that are the same in all runs.
    """

    def __init__(self, plan: Plan, built: Built, constants: Values, framework: Framework) -> None:
        self._new_workspace = partial(_Workspace, plan, built, constants, framework)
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

    def __init__(self, plan: Plan, built: Built, constants: Values, framework: Framework) -> None:
        self._plan, self._built, self._constants, self._framework = plan, built, constants, framework
        self._threads = Options().thread_count
        self._folded = set(plan.constants)
        self._memory = zeroed_memory(0)
        self._steps: dict[tuple[Any, ...], list[_Step]] = {}
        self._static_calls = {call for call in plan.calls if self._is_static(call)}
        self._static_steps: dict[Segment, _Step] = {}

    def steps(self, bindings: Bindings) -> list[_Step]:
        """Functions to call in turn. The last returns the outputs."""
        if (key := tuple(bindings.values())) not in self._steps:
            if (size := self._plan.arena.size.evaluate(bindings)) > len(self._memory):
                self._memory = zeroed_memory(max(size, len(self._memory) * 3 // 2))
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
        for segment in self._built.segments:
            step = self._static_steps.get(segment) or self._bind_segment(segment, bindings)
            if self._static_calls.issuperset(segment.calls):
                self._static_steps[segment] = step
            dead = [node for call in segment.calls for node in self._plan.last_uses[call] if self._belongs_to_run(node)]
            steps += [step, *[partial(_drop, dead)] * bool(dead)]
        return [*steps, self._tree_reader(self._plan.graph.outputs, bindings)]

    def _bind_segment(self, segment: Segment, bindings: Bindings) -> _Step:
        """One call into C. If a tensor is not as the plan says, the kernels are called one by one, and take any."""
        results = [node for call in segment.calls if isinstance(call, KernelCall) for node in call.results]
        allocators = {
            node: self._framework.allocator(Strided.of(node, self._plan, bindings))
            for node in results
            if self._belongs_to_run(node)
        }
        one_by_one = cache(lambda: [self._bind(call, bindings) for call in segment.calls])
        run = self._driver_function(segment, bindings)
        readers = [self._handle_reader(base, bindings) for base in segment.operands]

        def step(values: Values) -> None:
            for node, allocator in allocators.items():
                values[node] = allocator()
            if run and all(handles := [read(values) for read in readers]):
                if run([id(self._memory), *handles]):
                    raise failure(self._built.sites)
            else:
                for call in one_by_one():
                    call(values)

        return step

    def _driver_function(self, segment: Segment, bindings: Bindings) -> Callable[[list[int]], int] | None:
        driver, scalars = self._built.driver, self._built.scalars
        if not driver or segment.number is None or not all(each.holds(bindings) for each in segment.requirements):
            return None
        numbers = [float(bindings[each]) if isinstance(each, FloatSymbol) else bindings[each] for each in scalars]
        are_arrays = [True, *(base in self._folded for base in segment.operands)]
        operands = [launch.Operand(is_ndarray=each) for each in are_arrays]
        return driver.bind(segment.number, numbers, operands, self._threads, is_frugal=self._plan.graph.trains)

    def _handle_reader(self, base: Node, bindings: Bindings) -> Callable[[Values], int]:
        """A constant is passed as the address of its NumPy array, and a framework's tensor as that of its data."""
        if base not in self._folded:
            locate = self._framework.locator(Strided.of(base, self._plan, bindings))
            return lambda values: locate(values[base])
        fixed = _handle_of(self._constants[base]) if base in self._constants else 0
        return lambda values: fixed or _handle_of(values[base])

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
        kernel, count = self._built.kernels[call.text], len(call.arguments)
        readers = [self._argument_reader(thing, bindings) for thing in (*call.arguments, *call.results)]

        def step(values: Values) -> None:
            given = [kernel_argument(read(values)) for read in readers]
            kernel(*given[:count], out=tuple(given[count:]) or None)

        return step

    def _argument_reader(self, thing: Any, bindings: Bindings) -> _Step:
        if not isinstance(thing, Node):
            return lambda _: evaluate(thing, bindings)
        if (offset := self._plan.arena.offsets.get(base := self._plan.base(thing))) is not None:
            tensor, start = Strided.of(thing, self._plan, bindings), offset.evaluate(bindings)
            return lambda _: array_in(self._memory, tensor, start)
        read = self._reader(thing, bindings)
        if base in self._constants:
            return lambda _: read(self._constants)
        return read if base in self._folded else lambda values: self._framework.readable(read(values))

    def _belongs_to_run(self, base: Node) -> bool:
        return base not in self._plan.arena.offsets and base not in self._constants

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


def _drop(nodes: list[Node], values: Values) -> None:
    for node in nodes:
        del values[node]


def _handle_of(constant: Any) -> int:
    return id(constant._data if type(constant) is Packed else constant)
