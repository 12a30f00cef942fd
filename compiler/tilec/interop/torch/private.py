"""Every use of PyTorch's private interfaces, each behind a check of its version. Nothing here imports torch early."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import operator
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilec_runtime.errors import ArgumentError

_OLDEST_VERSIONS = {
    "passing a tensor to a kernel": (2, 1),
    "tracing a kernel": (2, 6),
    "a kernel under torch.compile": (2, 9),
    "the backend of torch.compile": (2, 9),
}
OWN_OUTPUTS = "tilec_own_outputs"
"""In the `meta` of a forward graph: how many outputs come before those that it saves for its backward graph."""


def require(feature: str) -> Any:
    """The module `torch`, if it is recent enough for the feature."""
    torch, oldest = sys.modules["torch"], _OLDEST_VERSIONS[feature]
    if torch.__version__ < oldest:
        raise ArgumentError(f"{feature} needs PyTorch {oldest[0]}.{oldest[1]} or later, not {torch.__version__}")
    return torch


@functools.cache
def _torch() -> Any:
    return require("passing a tensor to a kernel")


def is_view(tensor: Any) -> bool:
    return tensor._base is not None


def is_transformed(tensor: Any) -> bool:
    """Whether a transform of `torch.func`, such as vmap, has wrapped it."""
    return bool(_torch()._C._functorch.is_functorch_wrapped_tensor(tensor))


def is_any_transform_active() -> bool:
    return bool(_torch()._C._are_functorch_transforms_active())


def is_traced(tensor: Any) -> bool:
    """Whether it is a fake tensor, or a tracer or a dispatch mode would see an op on it."""
    torch = _torch()
    core = torch._C
    is_fake = core._dispatch_keys(tensor).has(core.DispatchKey.Python) and torch._subclasses.fake_tensor.is_fake(tensor)
    is_scripted = core._is_tracing() and not _is_in_autograd_function()
    return bool(is_fake or is_scripted or has_dispatch_modes() or _has_pre_dispatch_mode())


def _is_in_autograd_function() -> bool:
    """A trace records that as one call. It turns forward gradients off, as otherwise only inference mode does."""
    return not (_torch()._C._is_fwd_grad_enabled() or _torch().is_inference_mode_enabled())


def _has_pre_dispatch_mode() -> bool:
    """`torch.export` keeps its modes on a stack of their own."""
    core = _torch()._C
    key = core.DispatchKey.PreDispatch
    return bool(
        core._dispatch_tls_is_dispatch_key_included(key) and not core._dispatch_tls_is_dispatch_key_excluded(key)
    )


def tracking_test() -> Callable[[], Any]:
    """A quick function that is true whenever a plain tensor may be traced or transformed, or have a tangent."""
    core, forward_ad = _torch()._C, _torch().autograd.forward_ad
    tracing, transforms = core._is_tracing, core._are_functorch_transforms_active
    modes, function_modes = core._len_torch_dispatch_stack, core._is_torch_function_mode_enabled
    return lambda: (
        tracing()
        or transforms()
        or modes()
        or forward_ad._current_level >= 0
        or (function_modes() and _has_pre_dispatch_mode())
    )


def below_autograd() -> Any:
    """A context in which a custom op goes straight to its implementation."""
    return _torch()._C._AutoDispatchBelowAutograd()


def is_compiling() -> bool:
    """Whether torch.compile or torch.export is making a graph on this thread."""
    return _torch()._guards.TracingContext.try_get() is not None


def pytree() -> Any:
    return _torch().utils._pytree


def comptime() -> Any:
    """The function with which traced code has Dynamo run a hook while it traces."""
    from torch._dynamo.comptime import comptime

    return comptime


def hide_from_dynamo(function: Callable[..., Any], *, inlinable: bool) -> None:
    """Dynamo leaves alone its frames, and those that it calls. Unless it is `inlinable`, a graph breaks at it.

    `torch.compiler.disable` does that with a wrapper, which would slow every call. This needs torch 2.7 to be imported.
    """
    if not inlinable:
        function._torchdynamo_disable = True  # type: ignore[attr-defined]
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    if frames and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


class DynamoFrame:
    """The frame that Dynamo is tracing, from the context that `comptime` gives a hook.

    A *variable* is Dynamo's symbolic stand-in for an object.
    """

    def __init__(self, context: Any) -> None:
        self._dynamo, self._context = sys.modules["torch"]._dynamo, context
        self._tracer = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
        self._effects = self._tracer.output.side_effects

    def graph_break(self, reason: str) -> None:
        self._context.graph_break(reason)

    def local(self, name: str) -> Any:
        return self._context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker().realize()

    def is_object(self, variable: Any) -> bool:
        kinds = self._dynamo.variables
        return isinstance(variable, kinds.UserDefinedObjectVariable | kinds.NNModuleVariable)

    def is_new(self, variable: Any) -> bool:
        """Whether the compiled function makes the object, so that it does not exist until the graph has run."""
        return isinstance(variable.mutation_type, self._dynamo.variables.base.AttributeMutationNew)

    def assigned_attributes(self, variable: Any) -> list[str]:
        return list(self._effects.store_attr_mutations.get(variable, ()))

    def will_change(self, owner: Any, name: object) -> bool:
        """Dynamo defers a function's assignments until its graph has run. This says whether one is to `owner.name`."""
        effects = self._effects
        if isinstance(owner, dict) and isinstance(name, str):  # a module's globals
            if name in self._tracer.symbolic_globals:
                return True
            owner = sys.modules.get(owner.get("__name__", ""))
        is_attribute = isinstance(name, str) and not isinstance(owner, types.CellType)
        if is_attribute and isinstance(
            inspect.getattr_static(owner, str(name), None), property
        ):  # It may read anything.
            existing = (each for each in effects.id_to_variable.values() if not self.is_new(each))
            return bool(self._tracer.symbolic_globals) or any(map(effects.is_modified, existing))
        if owner not in effects:
            return False
        variable = effects[owner]
        return bool(
            effects.has_pending_mutation_of_attr(variable, name) if is_attribute else effects.is_modified(variable)
        )

    def guard_identity(self, variable: Any) -> None:
        self._install(variable.source, self._dynamo.guards.GuardBuilder.ID_MATCH)

    def guard_attribute_count(self, variable: Any) -> None:
        attributes = self._dynamo.source.AttrSource(variable.source, "__dict__")
        self._install(attributes, self._dynamo.guards.GuardBuilder.SEQUENCE_LENGTH)

    def guard_on(self, holds: Callable[[], bool], description: str) -> None:
        def unchanged_for_tilec(builder: Any, _guard: Any) -> None:
            builder.add_python_lambda_leaf_guard_to_root(["holds()"], [description], {"holds": holds})

        self._install(self._dynamo.source.GlobalStateSource(), unchanged_for_tilec)

    def _install(self, source: Any, kind: Any) -> None:
        self._dynamo.guards.install_guard(source.make_guard(kind))


# What the backend of torch.compile uses. Importing that package checks the version.


def compile_with_aot_autograd(module: Any, example_inputs: list[Any], **options: Any) -> Any:
    """`options` are the compilers of the graphs, and the decompositions. Writes to inputs stay in the graphs."""
    from torch._functorch.aot_autograd import aot_module_simplified
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    def partition(*args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
        forward, backward = min_cut_rematerialization_partition(*args, num_fwd_outputs=num_fwd_outputs, **kwargs)
        forward.meta[OWN_OUTPUTS] = num_fwd_outputs
        return forward, backward

    return aot_module_simplified(
        module, example_inputs, partition_fn=partition, keep_inference_input_mutations=True, **options
    )


def boxed(function: Any) -> Any:
    """Has AOTAutograd pass the function one list of arguments, which it may clear."""
    function._boxed_call = True
    return function


class Mutations(NamedTuple):
    """What a traced graph does to its inputs, which these give by their positions."""

    is_written: list[bool]
    written_by_caller: set[int]
    """Those whose new values the graph returns, for AOTAutograd to copy back."""
    viewed_by_outputs: set[int]


def traced_mutations() -> Mutations:
    """Of the forward graph that is being compiled."""
    from torch._functorch._aot_autograd.schemas import OutputType

    metadata = _torch()._guards.TracingContext.get().fw_metadata
    viewed = {each.base_idx for each in metadata.output_info if each.output_type is OutputType.alias_of_input}
    is_written = [each.mutates_data for each in metadata.input_info]
    return Mutations(is_written, set(metadata.mutated_inp_runtime_indices), viewed)


def saves_compiled_graphs() -> bool:
    return bool(_torch()._functorch.config.bundled_autograd_cache)


def has_dispatch_modes() -> bool:
    return bool(_torch()._C._len_torch_dispatch_stack())


def pytorch_decompositions(beyond_the_core: list[Any]) -> dict[Any, Any]:
    """PyTorch's rules for all ops outside core ATen, and for these."""
    from torch._decomp import core_aten_decompositions, get_decompositions

    return {**core_aten_decompositions(), **get_decompositions(beyond_the_core)}


def is_composite(op: Any) -> bool:
    """Whether PyTorch defines it by other ops, before any backend sees it."""
    return bool(op.has_kernel_for_dispatch_key(_torch()._C.DispatchKey.CompositeImplicitAutograd))


def guards_of(program: Any, size: Any) -> list[tuple[Any, bool]]:
    """The conditions that an exported program's trace relied on, as SymPy's relations. `size` is one of its symbols.

    Each comes with whether it was PyTorch's own code that tested it, which a program from a file no longer knows.
    """
    environment, package = size.node.shape_env, os.path.dirname(_torch().__file__) + os.sep  # noqa: PTH120
    if texts := [] if environment.guards else getattr(program, "_guards_code", []):
        inputs = [fx.meta["val"] for fx in program.graph.find_nodes(op="placeholder")][
            -program.call_spec.in_spec.num_leaves :
        ]
        args, kwargs = pytree().tree_unflatten(inputs, program.call_spec.in_spec)
        names = dict(zip(program.module_call_graph[0].signature.forward_arg_names, args, strict=False)) | kwargs
        for text in texts:  # Testing them makes them guards again.
            bool(eval(text, {"L": names, "math": math, "torch": _torch()}))
    return [
        (
            environment.replace(guard.expr),
            str(getattr(where := guard.sloc.framework_loc, "filename", where)).startswith(package),
        )
        for guard in environment.guards
    ]


def is_mutating(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def schema_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """All the arguments of an ATen op in the order of its schema, defaults included."""
    return [*args, *(kwargs.get(each.name, each.default_value) for each in op._schema.arguments[len(args) :])]


version_of = operator.attrgetter("_version")
"""The number of in-place writes to a tensor that autograd has counted."""


def expression_of(number: Any) -> Any:
    """The SymPy expression of a symbolic number."""
    return number.node.expr


def hint_of(number: Any) -> Any:
    """The value of a symbolic number in the call that was traced, or None if it depends on data."""
    return number.node.hint


def is_guarded_as_one(size: Any) -> bool:
    """Whether the trace is valid only while this symbolic size is 1."""
    if hint_of(size) != 1:
        return False
    condition = expression_of(size == 1)
    return any(guard.expr == condition for guard in size.node.shape_env.guards)


def python_source(expression: Any) -> str:
    """A SymPy expression as Python, which may use the modules `math` and `torch`."""
    from torch.utils._sympy.printers import PythonPrinter

    return str(PythonPrinter().doprint(expression))


def sympy_functions() -> Any:
    """The module that has `FloorDiv`, `Max` and `Min`, as they stand in symbolic sizes."""
    return importlib.import_module("torch.utils._sympy.functions")


def without_dispatch_modes() -> Any:
    return _torch().utils._python_dispatch._disable_current_modes()


def without_python_dispatcher() -> Any:
    return importlib.import_module("torch._dispatch.python").no_python_dispatcher()
