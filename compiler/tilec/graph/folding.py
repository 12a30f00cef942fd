"""Constant folding: evaluates the constants of a plan, with no framework and no build for each.

Views are strides, and NumPy prepares weights. Any other op runs as a kernel in the interpreter, so it has one meaning.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilec.diagnostics import CompileError
from tilec.formats.packing import pack, pack_for_winograd
from tilec.graph.arrays import Array, Strided, allocate, copy_as, kernel_argument, view_of
from tilec.graph.building import Kernel, RefusedError, blame, kernel_of
from tilec.graph.ir import Constant, Node, substitute
from tilec.graph.kernels import write_kernel
from tilec.graph.ops import Pack, View, WeightOp
from tilec.graph.plan import Plan
from tilec_runtime.errors import ArgumentError


class Recipe(NamedTuple):
    """What a constant is made of."""

    digest: str
    """The same in any graph that computes the same from its `weights`, so that graphs can share the value."""
    weights: tuple[Node, ...]
    """The frozen inputs that go into it."""


def recipes(plan: Plan) -> dict[Node, Recipe]:
    """The constants that a run of the plan needs the values of, each with its recipe."""
    found = {node: Recipe(repr((node.type, node.strides)), (node,)) for node in plan.graph.inputs}
    for node in plan.constants:
        weights = tuple(dict.fromkeys(weight for x in node.operands for weight in found[x].weights))
        operands = {x: (found[x].digest, [weights.index(weight) for weight in found[x].weights]) for x in node.operands}
        arguments = (
            node.op.value.tobytes() if isinstance(node.op, Constant) else substitute(node.op.arguments, operands)
        )
        text = repr((node.op.name, node.type, node.strides, arguments))
        found[node] = Recipe(hashlib.sha256(text.encode()).hexdigest(), weights)
    return {node: found[node] for node in plan.constants if node in plan.read_by_runs}


class ConstantFolder:
    """Evaluates a plan's constants."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._kernels: dict[str, Kernel] = {}

    def evaluate(self, wanted: Collection[Node], weights: Mapping[Node, Array]) -> dict[Node, Any]:
        """The values of constants that are not views. They do not share the weights' memory.

        It raises `RefusedError` as a build would.
        """
        last_users: dict[Node, Node | None] = dict.fromkeys(wanted)
        for node in (node for node in reversed(self._plan.constants) if node in last_users):
            for operand in node.operands:
                last_users.setdefault(self._plan.base(operand), node)
        values: dict[Node, Any] = dict(weights)
        for node in (node for node in self._plan.constants if node in last_users):
            values[node] = self._value(node, values)
            for base in {self._plan.base(operand) for operand in node.operands}:
                if last_users[base] is node:
                    del values[base]
        return {node: values[node] for node in wanted}

    def _value(self, node: Node, values: Mapping[Node, Array]) -> Any:
        def value_of(x: Node) -> Array:
            base = self._plan.base(x)
            return view_of(values[base], self._strided(base), self._strided(x)) if base is not x else values[x]

        assert not isinstance(node.op, View)
        if isinstance(node.op, Constant):
            return copy_as(self._strided(node), node.op.value)
        if isinstance(node.op, WeightOp):
            with np.errstate(all="ignore"):
                elements = node.op.evaluate(value_of)
            if isinstance(node.op, Pack):
                return (pack_for_winograd if node.op.for_winograd else pack)(elements)
            return copy_as(self._strided(node), elements)
        call, result = write_kernel([node], [node], lambda _: False), allocate(self._strided(node))
        if call.text not in self._kernels:
            self._kernels[call.text] = kernel_of(call).options(interpret=True)
        try:
            self._kernels[call.text](
                *(kernel_argument(value_of(x)) for x in call.operands), out=(kernel_argument(result),)
            )
        except (CompileError, ArgumentError) as error:
            raise RefusedError(blame(call, error)) from None
        return result

    def _strided(self, node: Node) -> Strided:
        return Strided.of(node, self._plan, {})
