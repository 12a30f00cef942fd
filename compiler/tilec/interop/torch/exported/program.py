"""From an `ExportedProgram` to a graph."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind

from tilec.graph.builder import Builder
from tilec.graph.ir import External, Graph, Node
from tilec.graph.ops import Full
from tilec.graph.rewrites import remove_dead_nodes
from tilec.graph.sizes import Requirement, estimate
from tilec.interop.torch import private
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.converters import CONVERTERS
from tilec.interop.torch.backend.importer import import_fx, legalise
from tilec.interop.torch.exported import assumptions
from tilec.interop.torch.exported.decompositions import decompositions
from tilec.interop.torch.exported.floats import compute_floats
from tilec.ir.dtypes import BOOL, FP64, INT64
from tilec.ir.index import Symbol
from tilec.ir.memory import dense_strides
from tilec.models.assembly import Imported, Reference, unsupported
from tilec_runtime.errors import ArgumentError

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_program(
    program: Any, name: str, reference: Reference, axis_names: Mapping[tuple[int, int], str] | None = None,
    assumed: Iterable[assumptions.Condition] = (),
) -> Imported:  # fmt: skip
    """`axis_names` names dynamic axes, by the number of an input and of its axis. `assumed` must hold in each call."""
    conditions = [*assumed, *assumptions.conditions_of(program)]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        core = program.run_decompositions(decompositions())
    _check_is_pure(core, name)
    conditions += assumptions.conditions_of(core) + assumptions.take_assertions(core.graph)
    trace = import_fx(core.graph_module)
    graph = legalise(trace, {})
    _name_layers(graph, core.graph)
    compute_floats(graph, trace.symbols)
    weights = _sort_inputs(graph, core)
    inputs = [node for node in graph.inputs if node not in weights]
    _keep_tensor_outputs(graph, name)
    remove_dead_nodes(graph)
    if external := [(node, node.op) for node in graph.nodes if isinstance(node.op, External)]:
        named = [(node, op) for node, op in external if hasattr(op.target, "namespace")] or external
        raise unsupported(name, ((str(op.target), _reason(op), node.label) for node, op in named))
    _name_sizes(inputs, axis_names or {})
    requirements: list[Requirement] = assumptions.requirements(
        conditions, program.range_constraints, trace.symbols, inputs
    )
    requirements += assumptions.of_squeezes(core.graph, trace.symbols)
    count = len(graph.outputs)
    names = ["output"] if count == 1 else [f"output{k}" for k in range(count)]
    if original := reference.function():
        requirements[:0] = assumptions.sizes_that_cannot_be_one(
            inputs, _examples(program, inputs), partial(run_program, core), original
        )
    return Imported(name, graph, weights, names, requirements, reference)


def _examples(program: Any, inputs: list[Node]) -> list[Any]:
    """Those that it was traced with, or else ones."""
    if tensors := list(filter(torch_tensors.is_tensor, private.pytree().tree_leaves(program.example_inputs))):
        return [torch_tensors.as_array("an example", x.detach()) for x in tensors]
    return [np.ones(list(map(estimate, x.shape)), x.dtype.numpy) for x in inputs]


def _reason(call: External) -> str:
    if torch.Tag.nondeterministic_seeded in getattr(call.target, "tags", ()):
        return "it is random; if that is dropout, call eval() on the module"
    return (
        "tilec lacks it" if call.target not in CONVERTERS else f"tilec lacks it with {call.reason or 'these arguments'}"
    )


def _check_is_pure(program: Any, name: str) -> None:
    if written := [
        str(each.target) for each in program.graph_signature.output_specs if each.kind is not OutputKind.USER_OUTPUT
    ]:
        changed = ", ".join(written[:3]) + " and more" * (len(written) > 3)
        raise ArgumentError(
            f"cannot compile {name}, as it changes {changed}; a model keeps no state, "
            "so call eval() on a module that is training, and pass any other state in and out"
        )


def _name_layers(graph: Graph, traced: Any) -> None:
    """Each by the path of the innermost module that it is in."""
    stacks = {fx.name: list(fx.meta.get("nn_module_stack", {}).values()) for fx in traced.nodes}
    for node in graph.nodes:
        node.layer = stacks[node.name][-1][0] if stacks.get(node.name) else ""


def _sort_inputs(graph: Graph, program: Any) -> dict[Node, Any]:
    """Returns the weights' values. The other tensors become contiguous, and what is no tensor is compiled in."""
    values, weights, kept = {**program.state_dict, **program.constants}, {}, []
    for node, spec in zip(graph.inputs, program.graph_signature.input_specs, strict=True):
        if spec.kind in _WEIGHTS:
            weights[node] = torch_tensors.as_array(spec.target, values[spec.target].detach())
        elif type(spec.arg).__name__ == "ConstantArgument":
            continue
        elif node.type is None:
            raise ArgumentError(f"`{node.name}` must be a dense tensor on the CPU, of one of tilec's dtypes")
        node.strides = dense_strides(node.shape)
        kept.append(node)
    graph.inputs = kept
    return weights


def _keep_tensor_outputs(graph: Graph, name: str) -> None:
    """None is left out, and a number becomes a tensor of rank 0."""
    builder, outputs = Builder(graph), []
    for each in (each for each in graph.outputs if each is not None):
        dtype = BOOL if isinstance(each, bool) else FP64 if isinstance(each, float) else INT64
        outputs.append(each if isinstance(each, Node) else builder(Full(dtype, (), each)))
    if not outputs:
        raise ArgumentError(f"{name} returns no tensor")
    graph.outputs = outputs


def _name_sizes(inputs: list[Node], given: Mapping[tuple[int, int], str]) -> None:
    names: dict[Symbol, str] = {}
    axes = [(k, axis, x, size) for k, x in enumerate(inputs) for axis, size in enumerate(x.shape)]
    for k, axis, x, size in sorted(axes, key=lambda each: (each[:2] not in given, each[3].atom is None)):
        for symbol in size.symbols - names.keys():
            wish = given.get((k, axis), "") if size.atom is symbol else ""
            names[symbol] = symbol.name = wish if wish and wish not in names.values() else f"{x.name}_{axis}"


def run_program(program: Any, *arrays: Any) -> list[Any]:
    """What an exported program gives for the inputs of its model."""
    values, given = {**program.state_dict, **program.constants}, map(torch_tensors.from_array, map(copy.copy, arrays))
    arguments = [
        values[spec.target] if spec.kind in _WEIGHTS else spec.arg.value if hasattr(spec.arg, "value") else next(given)
        for spec in program.graph_signature.input_specs
    ]
    with torch.no_grad():
        return as_arrays(program.graph_module.forward(*arguments))


def as_arrays(returned: Any) -> list[Any]:
    results = (each for each in private.pytree().tree_leaves(returned) if each is not None)
    return [torch_tensors.as_array("a result", torch.as_tensor(each).detach().resolve_conj()) for each in results]
