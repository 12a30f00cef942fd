"""What PyTorch calls in a graph's place."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from tilec.graph.arrays import Array, Strided, span_of
from tilec.graph.building import Kernel, RefusedError, build, example_arguments
from tilec.graph.executor import Executor, Framework, Values
from tilec.graph.ir import Node
from tilec.graph.plan import KernelCall, Plan
from tilec.graph.planner import make_plan
from tilec.graph.rewrites import with_input_strides
from tilec.graph.sizes import Bindings
from tilec.interop.torch import private
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend import snapshots
from tilec.interop.torch.backend.aten import overload
from tilec.interop.torch.backend.importer import Trace, legalise
from tilec.interop.torch.backend.settings import Settings
from tilec.interop.torch.backend.weights import Constants
from tilec.ir.index import Shape
from tilec.ir.memory import dense_strides
from tilec.whole_files import write_into
from tilec_runtime.errors import ArgumentError, KernelError

_PLAIN = (torch.Tensor, torch.nn.Parameter)  # A subclass can hide anything.


class OutOfRangeError(KernelError, IndexError, torch.linalg.LinAlgError):  # type: ignore[misc]
    """Eager mode raises one of those, or the RuntimeError that the last is."""


class _PyTorch(Framework):
    def allocator(self, tensor: Strided) -> Callable[[], Any]:
        return torch_tensors.strided_allocator(tensor.shape, tensor.strides, getattr(torch, tensor.dtype.numpy_name))

    def view(self, value: Any, base: Strided, view: Strided) -> Any:
        """An op's result may lack the strides that its trace gave it. Autograd is to see no view, as of any kernel."""
        if (strides := value.stride()) != base.strides and not base.has_strides(strides):
            original, value = value, self.allocator(base)()
            value[base.distinct] = original[base.distinct]
        return value.as_strided(view.shape, view.strides, value.storage_offset() + view.offset).detach()

    def readable(self, value: Any) -> Any:
        """A gradient may come lazily conjugated where its trace was not."""
        return (
            value.resolve_conj().resolve_neg()
            if isinstance(value, torch.Tensor) and torch_tensors.is_lazy(value)
            else value
        )

    def from_array(self, array: Array) -> Any:
        return torch_tensors.from_array(array)

    def locator(self, tensor: Strided) -> Callable[[Any], int]:
        dtype, size = getattr(torch, tensor.dtype.numpy_name), tensor.dtype.size
        extent, may_be_tracked = span_of(tensor.shape, tensor.strides) * size, private.tracking_test()

        def locate(x: Any) -> int:
            if type(x) not in _PLAIN or x.dtype is not dtype or x.shape != tensor.shape or may_be_tracked():
                return 0
            storage, offset, strides = x.untyped_storage(), x.storage_offset() * size, x.stride()
            fits = (strides == tensor.strides or tensor.has_strides(strides)) and storage.nbytes() - offset >= extent
            return (
                storage.data_ptr() + offset
                if fits and x.is_cpu and not torch_tensors.is_lazy(x) and storage.data_ptr()
                else 0
            )

        return locate


class _Compiled(NamedTuple):
    executor: Executor
    constants: Constants
    inputs: list[tuple[int, Node]]
    """Those that a run reads, with their places."""


class _Prepared(NamedTuple):
    """What the last call found, which serves the next one too if its weights are as they were."""

    compiled: _Compiled
    are_frozen: list[bool]
    stamp: object
    constants: Callable[[], Values | None]

    def is_for(self, candidates: list[Any]) -> bool:
        return snapshots.stamp_of(candidates, self.are_frozen) == self.stamp


class Runner:
    """Compiles a traced graph at its first call, and again if another set of its inputs turns out to be frozen."""

    def __init__(self, trace: Trace, settings: Settings, *, freezes: bool) -> None:
        self._trace, self._settings = trace, settings
        self._written = written = {copy.args[0] for copy in trace.calls_of(overload("copy_"))}
        self._freezable = {k: x for k, x in enumerate(trace.graph.inputs) if freezes and x.type and x not in written}
        self._last: _Prepared | None = None
        norms = trace.calls_of(overload("_native_batch_norm_legit_no_training"))
        self._statistics = {operand for norm in norms for operand in norm.args[3:5]}
        self._compiled: dict[tuple[Node, ...], _Compiled] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Any:
        if not private.has_dispatch_modes():
            return self._run(inputs)
        with private.without_dispatch_modes():  # AOTAutograd watches a first call, and a kernel would feel traced.
            return self._run(inputs)

    def _run(self, inputs: list[Any]) -> Any:
        bindings, candidates = self._trace.symbols.bindings(inputs), [inputs[place] for place in self._freezable]
        try:
            last = self._last
            if not last or not last.is_for(candidates) or (constants := last.constants()) is None:
                last, constants = self._prepare(inputs, candidates, bindings)
            values = {node: inputs[place] for place, node in last.compiled.inputs} | constants
            inputs.clear()  # so that a saved activation is freed at its last use
            del candidates
            return last.compiled.executor.run(values, bindings)
        except KernelError as error:
            raise OutOfRangeError(str(error)) from None

    def _prepare(self, inputs: list[Any], candidates: list[Any], bindings: Bindings) -> tuple[_Prepared, Values]:
        """Compiles the graph and folds its constants, as far as that has not been done for these weights."""
        values = dict(zip(self._trace.graph.inputs, inputs, strict=True))
        if (frozen := self._frozen(values)) not in self._compiled:
            with self._lock:
                self._compiled[frozen] = self._compiled.get(frozen) or self._compile(frozen, values, bindings)
        constants, reference = self._compiled[frozen].constants.from_weights(values)
        are_frozen = [node in frozen for node in self._freezable.values()]
        stamp = snapshots.stamp_of(candidates, are_frozen)
        self._last = prepared = _Prepared(self._compiled[frozen], are_frozen, stamp, reference)
        return prepared, constants

    def _frozen(self, inputs: Values) -> tuple[Node, ...]:
        """Other buffers and attributes often hold state. A tensor made in inference mode has no version to watch."""
        weights = [
            x for x in self._freezable.values() if type(inputs[x]) is torch.nn.Parameter or x in self._statistics
        ]
        return tuple([weight for weight in weights if not inputs[weight].is_inference()])

    def _other_strides(self, inputs: Values, bindings: Bindings) -> dict[Node, Shape]:
        """Of the tensors that a forward graph has saved in another layout than the trace's."""
        found, graph = dict[Node, Shape](), self._trace.graph
        is_backward = graph.trains and graph.first_saved is None
        for node in (node for node in graph.inputs if is_backward and node.type and node not in self._written):
            given = inputs[node].stride()
            dense = dense_strides(node.shape, sorted(range(node.rank), key=lambda axis: -given[axis]))
            has = [
                Strided(node.dtype, inputs[node].shape, tuple(n.evaluate(bindings) for n in each)).has_strides(given)
                for each in (node.strides, dense)
            ]
            found |= {node: dense} if has == [False, True] else {}
        return found

    def _compile(self, frozen: tuple[Node, ...], inputs: Values, bindings: Bindings) -> _Compiled:
        """An op whose text the compiler refuses is left to PyTorch, and the graph is planned again."""
        settings, refused = self._settings, dict[str, str]()
        while True:
            graph = with_input_strides(legalise(self._trace, refused), self._other_strides(inputs, bindings))
            plan = make_plan(graph, frozen, settings.bits)
            if settings.strict and plan.fallbacks:
                raise ArgumentError(f"with strict=True no op may run in PyTorch, but these would:\n{_fallbacks(plan)}")
            if folder := settings.folder:  # A file that is already there is used as it is, so that it can be edited.
                files = {call.file_name: call.text for call in plan.kernel_calls}
                write_into(folder, {name: text for name, text in files.items() if not (folder / name).exists()})
            try:
                constants = Constants(plan)
                values = constants.from_literals | constants.from_weights(inputs)[0]
                built = build(
                    plan, bindings, folder, partial(_explain, plan, values, bindings) if settings.explain else None
                )
            except RefusedError as error:
                if error.reasons.keys() <= refused.keys():
                    raise ArgumentError(f"tilec cannot build this graph; {min(error.reasons.values())}") from None
                refused |= error.reasons
            else:
                settings.tell(_report(plan))
                read = [(place, x) for place, x in enumerate(plan.graph.inputs) if x in plan.read_by_runs]
                return _Compiled(Executor(plan, built, constants.from_literals, _PyTorch()), constants, read)


def _explain(plan: Plan, constants: Values, bindings: Bindings, kernel: Kernel, call: KernelCall) -> None:
    from tilec.tools.explain.remarks import explain  # It is slow to import.

    arguments = kernel.bind(*example_arguments(plan, call, constants, bindings))
    lines = explain(kernel, arguments, kernel.settings.runnable_target).report()
    print(call.file_name, *("".join(text for text, _ in line) for line in lines), sep="\n")


def _fallbacks(plan: Plan) -> str:
    counts = Counter((str(call.target), call.reason) for call in plan.fallbacks)
    return "\n".join(f"  {op}{f' ({count} times)' * (count > 1)}: {reason}" for (op, reason), count in counts.items())


def _report(plan: Plan) -> str:
    counts = Counter(call.file_name for call in plan.kernel_calls)
    lines = [f"tilec: {counts.total()} calls of {len(counts)} kernels, and {len(plan.fallbacks)} ops left to PyTorch"]
    lines += [_fallbacks(plan)] * bool(plan.fallbacks)
    return "\n".join(lines + [f"  {name}{f' ({count} calls)' * (count > 1)}" for name, count in counts.items()])
