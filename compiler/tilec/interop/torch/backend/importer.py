"""From the FX graph that AOTAutograd traced to the graph IR, in two steps.

`import_fx` makes each ATen op an external call. `legalise` then turns those that it can into the IR's own ops. Only the
second step is repeated if the compiler refuses a kernel, and it needs nothing of the trace.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from torch.fx.node import map_arg

from tilec import limits
from tilec.graph.ir import (
    Constant,
    External,
    Graph,
    Input,
    InvalidGraphError,
    Node,
    TensorType,
    map_leaves,
    substitute,
)
from tilec.graph.ops.base import why_unsupported
from tilec.graph.sizes import as_shape
from tilec.graph.verifier import verify_type
from tilec.graph.writer import UnsupportedError, require
from tilec.interop.torch import private
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.aten import STRIDED_VIEWS, aten, fills_its_storage, is_dense, overload, overloads
from tilec.interop.torch.backend.converters import CONVERTERS, Result
from tilec.interop.torch.backend.converters.transforms import takes_complex
from tilec.interop.torch.backend.refusals import refusal
from tilec.interop.torch.backend.symbols import Symbols

_KEEP_STORAGE = overloads("slice_scatter copy")
_UNTRACKED_VIEW, _METADATA_CHECK = overload("_unsafe_view"), overload("_assert_tensor_metadata")


class Trace(NamedTuple):
    graph: Graph
    """Of external calls alone."""
    symbols: Symbols
    refused: dict[str, str]
    """Why some nodes must stay with PyTorch, by their names."""

    def calls_of(self, *targets: Any) -> list[External]:
        return [op for node in self.graph.nodes if isinstance(op := node.op, External) and op.target in targets]


def import_fx(module: Any, *, trains: bool = False) -> Trace:
    symbols = Symbols([fx.meta.get("val") for fx in module.graph.find_nodes(op="placeholder")])
    graph = Graph(first_saved=module.meta.get(private.OWN_OUTPUTS), trains=trains)
    imported, refused, partial_storages = dict[Any, Any](), dict[str, str](), set()

    def arguments(tree: Any) -> Any:
        return map_leaves(lambda leaf: leaf, map_arg(tree, imported.__getitem__))  # which makes FX's lists plain

    for fx in module.graph.nodes:
        example = fx.meta.get("val")
        if fx.op == "output":
            graph.outputs = list(arguments(fx.args[0]))
            continue
        if fx.op == "placeholder":
            graph.inputs.append(node := Node(fx.name, Input()))
        elif symbols.can_express(example) or fx.target is _METADATA_CHECK:
            node = Node(fx.name, Input())
        elif fx.op == "get_attr":
            example = operator.attrgetter(fx.target)(module)
            graph.nodes.append(node := Node(fx.name, External(_attribute, (example,), role="pure")))
        else:
            graph.nodes.append(node := Node(fx.name, _call(fx.target, *arguments((fx.args, fx.kwargs)))))
            if fx.target in CONVERTERS and all("val" in operand.meta for operand in fx.all_input_nodes):
                message = refusal(fx.target, *map_arg((fx.args, fx.kwargs), lambda x: x.meta["val"]))
                refused |= {node.name: f"eager mode refuses it: {message}"} if message else {}
        _set_type(node, example, symbols)
        if node.type and not fills_its_storage(example):
            partial_storages.add(node)
        imported[fx] = symbols.scalar(example) if symbols.can_express(example) else node
    _return_views_of_written_inputs(graph)
    for node in _seen_with_their_storage(graph, partial_storages):
        refused.setdefault(node.name, "its result is a part of a larger storage")
    return Trace(graph, symbols, refused)


def _attribute(value: Any) -> Any:
    """The target of a call that stands for an attribute of the traced module."""
    return value


def _call(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> External:
    if target is operator.getitem:
        return External(target, args, role="view" if args[0].op.viewed else "pure")
    if target is _UNTRACKED_VIEW or getattr(target, "is_view", False):
        return External(target, args, kwargs, "view")
    return External(target, args, kwargs, "write_back" if target is aten.copy_.default else "call")


def _set_type(node: Node, example: Any, symbols: Symbols) -> None:
    """Only a tensor that a kernel can take gets one."""
    if not (is_dense(example) and example.device.type == "cpu" and not torch_tensors.is_lazy(example)):
        return
    is_sized = all(type(size) is int or symbols.can_express(size) for size in (*example.shape, *example.stride()))
    if is_sized and example.ndim <= limits.RANK and (dtype := torch_tensors.dtype_of(example.dtype)):
        shape, strides = ([symbols.scalar(size) for size in sizes] for sizes in (example.shape, example.stride()))
        node.type, node.strides = TensorType(dtype, as_shape(shape)), as_shape(strides)  # type: ignore[arg-type]


def _target(node: Node) -> Any:
    return node.op.target if isinstance(node.op, External) else None


def _return_views_of_written_inputs(graph: Graph) -> None:
    """An output that views a written input arrives as a view of its new value, which may lie at another offset.

    AOTAutograd takes that offset when it makes the view of the input again.
    """
    copies = [op for node in graph.nodes if isinstance(op := node.op, External) and op.role == "write_back"]
    moved = {copy.args[1]: copy.args[0] for copy in copies if _target(copy.args[1])}
    for node in list(graph.nodes):
        if (viewed := node.op.viewed) in moved and node not in moved:
            moved[node] = replace(node, name=f"{node.name}_of_input")
            moved[node].replace_operands({viewed: moved[viewed]})
            graph.nodes.append(moved[node])
    graph.outputs = substitute(graph.outputs, moved)


def _seen_with_their_storage(graph: Graph, partial_storages: set[Node]) -> list[Node]:
    """A scatter into a view copies all of the view's storage, and `as_strided`, here or in the caller, can read it."""
    keepers = {node: node.operands[0] for node in graph.nodes if node.op.viewed or _target(node) in _KEEP_STORAGE}
    for node, source in keepers.items():
        if source in partial_storages:
            partial_storages.add(node)
    seen = {node.operands[0] for node in graph.nodes if _target(node) in STRIDED_VIEWS} | graph.returned
    for node, source in reversed(keepers.items()):
        if node in seen:
            seen.add(source)
    return [node for node in seen if _target(node) in _KEEP_STORAGE and keepers[node] in partial_storages]


def legalise(trace: Trace, refused: Mapping[str, str]) -> Graph:
    """A copy of the trace's graph, with the IR's own ops wherever kernels can compute the same.

    `refused` names more nodes that must stay external, with the reasons. Each result of an op with several becomes a
    node of its own, so one that is unused is never computed.
    """
    graph, refused = trace.graph.copy(), {**refused, **trace.refused}
    users = graph.users()
    for node in graph.nodes:
        if not isinstance(call := node.op, External) or call.target is operator.getitem:
            continue
        if call.target is _attribute:
            node.op = Constant(torch_tensors.as_array(node.name, call.args[0].detach())) if node.type else call
            continue
        parts = {user: user.op.arguments["args"][1] for user in users[node] if _target(user) is operator.getitem}
        try:
            for each in (node, *parts):
                require(each.name not in refused, refused.get(each.name, ""))
            converted = {each: _convert(call, each, position) for each, position in (parts or {node: 0}).items()}
        except (UnsupportedError, InvalidGraphError) as error:
            # Views, Python's arithmetic and the copies into inputs cost little, and are not worth a report.
            is_reported = call.role == "call" and hasattr(call.target, "namespace")
            node.op = call.replace(reason=str(error) * is_reported)
            continue
        node.op = call.replace(role="pure")  # If its results take its place, it is dead.
        for each, op in converted.items():
            each.op = op
    return graph


def _convert(call: External, node: Node, position: int) -> Any:
    """The op for one result of a call. It raises unless the op's shape rule agrees with the trace."""
    require(call.target in CONVERTERS, "it is not in the table")
    require(all(each.type for each in (node, *call.operands)), "a dtype, a device or a size that kernels lack")
    has_complex = any(each.dtype.kind == "complex" for each in (node, *call.operands))
    require(not has_complex or takes_complex(call.target), "complex numbers")
    result = Result(node.dtype, node.shape, node.strides, position)
    op = CONVERTERS[call.target](result, *private.schema_arguments(call.target, call.args, call.kwargs))
    verify_type(candidate := replace(node, op=op))
    reason = "" if op.viewed else why_unsupported(candidate)  # A view needs no text if no kernel takes it inline.
    require(not reason, reason)
    return op
