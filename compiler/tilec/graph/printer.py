"""Graphs and plans as text, for people and for tests. Equal graphs give equal texts."""

from __future__ import annotations

from tilec.graph.ir import Constant, External, Graph, Node
from tilec.graph.plan import KernelCall, Plan
from tilec.ir.memory import dense_strides


def format_graph(graph: Graph) -> str:
    """A line for each node. It leaves out attributes that have their defaults, and strides that are row-major."""
    lines = [f"graph({', '.join(f'{node}: {_type(node)}' for node in graph.inputs)}):"]
    lines += [f"  {node}: {_type(node)} = {_op(node)}" for node in graph.nodes]
    return "\n".join([*lines, f"  return {', '.join(map(repr, graph.outputs))}"])


def format_plan(plan: Plan) -> str:
    """The constants, the arena and the calls. A kernel's own text is in its `KernelCall`."""

    def placed(thing: object) -> str:
        if not isinstance(thing, Node) or (layout := plan.layouts.get(thing)) is None or layout.base is thing:
            return repr(thing)
        return f"view({layout.base}, {layout.offset}, {list(thing.shape)}, {list(layout.strides)})"

    lines = [f"constant {node}: {_type(node)} = {_op(node)}" for node in plan.constants]
    lines.append(f"arena of {plan.arena.size} bytes")
    for node, offset in plan.arena.offsets.items():
        lines.append(f"  {node}: {node.type} strides {list(plan.layouts[node].strides)} at {offset}")
    for call in plan.calls:
        if isinstance(call, KernelCall):
            results = f"{', '.join(map(repr, call.results))} = " * bool(call.results)
            lines.append(f"{results}{call.name}({', '.join(map(placed, call.arguments))})")
        else:
            lines.append(f"{call} = {_op(call)}")
    return "\n".join([*lines, f"return {', '.join(map(placed, plan.graph.outputs))}"])


def _type(node: Node) -> str:
    if node.type is None:
        return "opaque"
    return repr(node.type) + f" strides {list(node.strides)}" * (node.strides != dense_strides(node.shape))


def _op(node: Node) -> str:
    op = node.op
    if isinstance(op, Constant):
        return "constant"
    if isinstance(op, External):
        arguments = [*map(repr, op.args), *(f"{name}={value!r}" for name, value in op.kwargs.items())]
        return f"external {op.target}({', '.join(arguments)})"
    shown = []
    for name, value in op.arguments.items():
        is_default = hasattr(type(op), name) and repr(value) == repr(getattr(type(op), name))
        if not (is_default or name == "function" or (name == "dtype" and value is node.dtype)):
            shown.append(f"{name}={list(value) if isinstance(value, tuple) else value!r}")
    return f"{op.name}({', '.join(shown)})"
