"""Every use that the backend makes of PyTorch's private interfaces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dispatch.python import no_python_dispatcher
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy import functions as sympy_functions
from torch.utils._sympy.printers import PythonPrinter

without_dispatch_modes = _disable_current_modes
without_python_dispatcher = no_python_dispatcher
FloorDiv, Max, Min = sympy_functions.FloorDiv, sympy_functions.Max, sympy_functions.Min


def compile_with_aot_autograd(module: Any, example_inputs: list[Any], **options: Any) -> Any:
    """`options` are the compilers of the graphs, and the decompositions. Writes to inputs stay in the graphs."""
    return aot_module_simplified(
        module, example_inputs, partition_fn=default_partition, keep_inference_input_mutations=True, **options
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
    metadata = TracingContext.get().fw_metadata
    viewed = {each.base_idx for each in metadata.output_info if each.output_type is OutputType.alias_of_input}
    is_written = [each.mutates_data for each in metadata.input_info]
    return Mutations(is_written, set(metadata.mutated_inp_runtime_indices), viewed)


def saves_compiled_graphs() -> bool:
    return bool(torch._functorch.config.bundled_autograd_cache)


def has_dispatch_modes() -> bool:
    return bool(torch._C._len_torch_dispatch_stack())


def pytorch_decompositions(beyond_the_core: list[Any]) -> dict[Any, Any]:
    """PyTorch's rules for all ops outside core ATen, and for these."""
    return {**core_aten_decompositions(), **get_decompositions(beyond_the_core)}


def is_mutating(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def schema_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """All the arguments of an ATen op in the order of its schema, defaults included."""
    return [*args, *(kwargs.get(each.name, each.default_value) for each in op._schema.arguments[len(args) :])]


def version_of(tensor: Any) -> Any:
    """The number of in-place writes that autograd has counted."""
    return tensor._version


def expression_of(number: Any) -> Any:
    """The SymPy expression of a symbolic number."""
    return number.node.expr


def hint_of(number: Any) -> Any:
    """The value of a symbolic number in the call that was traced, or None if it depends on data."""
    return number.node.hint


def python_source(expression: Any) -> str:
    """A SymPy expression as Python, which may use the modules `math` and `torch`."""
    return str(PythonPrinter().doprint(expression))
