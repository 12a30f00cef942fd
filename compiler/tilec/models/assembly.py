"""From an imported graph to a module and its weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tilec.graph.arrays import Array, Strided, array_in, span_of
from tilec.graph.builder import Builder
from tilec.graph.building import RefusedError
from tilec.graph.driver.calls import describe
from tilec.graph.folding import ConstantFolder
from tilec.graph.ir import Graph, Node, leaves
from tilec.graph.ops import Copy, TileOp
from tilec.graph.plan import Plan
from tilec.graph.planner import make_plan
from tilec.graph.sizes import FloatSymbol, Requirement
from tilec.ir.index import ZERO, Index, Symbol, index
from tilec.ir.memory import dense_strides
from tilec.ir.packing import round_up
from tilec.jit.binding.packed import zeroed_memory
from tilec.models.module import ARENA, CHECKSUM_BLOCK, FIRST_INPUT, WEIGHTS, Bytes, Module, Port
from tilec_runtime.build import progress
from tilec_runtime.errors import ArgumentError
from tilec_runtime.targets import CACHE_LINE

_LAYERS_NAMED = 2


class Reference(NamedTuple):
    """What a model is checked against."""

    name: str
    function: Callable[[], Callable[..., list[Array]] | None]
    """It gives a function of the model's inputs, or None if the source is no longer there."""


class Imported(NamedTuple):
    """What an importer gives. The graph has no external calls, and returns tensors."""

    name: str
    graph: Graph
    weights: Mapping[Node, Array]
    """The values of some of the graph's inputs. The others are the model's, under the names of their nodes."""
    output_names: list[str]
    requirements: list[Requirement]
    reference: Reference


def unsupported(model: str, problems: Iterable[tuple[str, str, str]]) -> ArgumentError:
    """One error for all the ops that cannot be compiled, each given with the reason and with its layer."""
    layers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for op, reason, layer in problems:
        layers[op, reason].append(layer)
    lines = [f"cannot compile {model}, because of these ops:"]
    for (op, reason), names in layers.items():
        more = f" and {len(names) - _LAYERS_NAMED} more" * (len(names) > _LAYERS_NAMED)
        lines.append(f"  {op}: {reason} (in {', '.join(names[:_LAYERS_NAMED])}{more})")
    return ArgumentError("\n".join(lines))


def assemble(imported: Imported, bits: int | None) -> tuple[Module, Bytes]:
    graph = imported.graph
    inputs = [node for node in graph.inputs if node not in imported.weights]
    _give_outputs_their_own_memory(graph)
    plan = make_plan(graph, imported.weights, bits)
    weights, offsets = _weights(plan, imported)
    operands = {node: FIRST_INPUT + k for k, node in enumerate([*inputs, *plan.graph.outputs])}

    def place(base: Node) -> tuple[int, Index]:
        if base in plan.arena.offsets:
            return ARENA, plan.arena.offsets[base]
        return (WEIGHTS, index(offsets[base])) if base in offsets else (operands[base], ZERO)

    sizes = sorted({symbol for x in inputs for size in x.shape for symbol in size.symbols}, key=lambda each: each.key)
    _check_sizes_are_known(imported.name, plan, sizes)
    module = Module(
        imported.name,
        tuple(sizes),
        tuple(Port(node.name, node.dtype, node.shape) for node in inputs),
        tuple(Port(name, x.dtype, x.shape) for name, x in zip(imported.output_names, plan.graph.outputs, strict=True)),
        tuple(dict.fromkeys(each for each in imported.requirements if not each.is_proven)),
        plan.arena.size,
        tuple(describe(plan, call, place) for call in plan.kernel_calls),
        bits,
    )
    return module, weights


def _give_outputs_their_own_memory(graph: Graph) -> None:
    """Each becomes the contiguous result of a kernel."""
    builder, outputs = Builder(graph), list[Node]()
    for node in graph.outputs:
        if not isinstance(node.op, TileOp) or node.op.viewed or node in outputs:
            builder.layer = node.label
            node = builder(Copy(node.dtype, node))
        node.strides = dense_strides(node.shape)
        outputs.append(node)
    graph.outputs = outputs


def _check_sizes_are_known(model: str, plan: Plan, sizes: list[Symbol]) -> None:
    def is_known(thing: Any) -> bool:
        return thing.symbols.issubset(sizes) if isinstance(thing, Index) else not isinstance(thing, FloatSymbol)

    reason = "it takes a number that is not worked out from the inputs' shapes by integer arithmetic"
    if unknown := [x for x in plan.graph.nodes if not all(map(is_known, leaves((x.op.arguments, x.shape))))]:
        raise unsupported(model, ((node.op.name, reason, node.label) for node in unknown))


def _weights(plan: Plan, imported: Imported) -> tuple[Bytes, dict[Node, int]]:
    """All the constants that the calls read, in the order of their first uses, and where each starts."""
    folded, offsets, size = set(plan.constants), dict[Node, int](), 0
    for base in dict.fromkeys(plan.base(node) for call in plan.kernel_calls for node in call.operands):
        if base in folded or base in imported.weights:
            offsets[base], size = size, size + round_up(_bytes_of(base, plan), CACHE_LINE)
    memory, folder = zeroed_memory(round_up(max(size, 1), CHECKSUM_BLOCK)), ConstantFolder(plan)
    try:
        made = folder.stream([base for base in offsets if base in folded], imported.weights)
        given = ((base, imported.weights[base]) for base in offsets if base not in folded)
        for done, (base, value) in enumerate(pair for pairs in (given, made) for pair in pairs):
            progress.count("preparing weights", done, len(offsets))
            if base.is_packed:
                memory[offsets[base] :][: value.nbytes] = value.data
            else:
                tensor = Strided.of(base, plan, {})
                array_in(memory, tensor, offsets[base])[tensor.distinct] = value[tensor.distinct]
    except RefusedError as error:
        nodes = (node for node in plan.graph.nodes if node.name in error.reasons)
        raise unsupported(imported.name, ((x.op.name, error.reasons[x.name], x.label) for x in nodes)) from None
    memory.flags.writeable = False
    return memory, offsets


def _bytes_of(constant: Node, plan: Plan) -> int:
    if constant.packing:
        return constant.packing.size
    tensor = Strided.of(constant, plan, {})
    return span_of(tensor.shape, tensor.strides) * tensor.dtype.size
