"""Constant folding: evaluates the constants of a plan, with no framework and no build for each.

Views are strides, and NumPy prepares weights. Any other op runs as a kernel in the interpreter, so it has one meaning.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilec.diagnostics import CompileError
from tilec.formats.packing import pack_as
from tilec.graph.arrays import Array, Strided, allocate, copy_as, kernel_argument, view_of
from tilec.graph.building import Kernel, RefusedError, blame, kernel_of
from tilec.graph.ir import Constant, Node, substitute
from tilec.graph.kernels import write_kernel
from tilec.graph.ops import View, WeightOp
from tilec.graph.plan import Plan
from tilec.graph.sizes import evaluate_all
from tilec.ir.memory import dense_strides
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


class OpEvaluator:
    """Runs single ops of static sizes in the interpreter."""

    def __init__(self) -> None:
        self._kernels: dict[str, Kernel] = {}

    def evaluate(self, node: Node, value_of: Callable[[Node], Array]) -> Array:
        """The result has the node's declared strides, or is contiguous if the node is a view."""
        strides = dense_strides(node.shape) if node.op.viewed else node.strides
        result = allocate(Strided(node.dtype, evaluate_all(node.shape, {}), evaluate_all(strides, {})))
        call = write_kernel([node], [node], lambda _: False)
        if call.text not in self._kernels:
            self._kernels[call.text] = kernel_of(call).options(interpret=True)
        try:
            self._kernels[call.text](
                *(kernel_argument(value_of(x)) for x in call.operands), out=(kernel_argument(result),)
            )
        except (CompileError, ArgumentError) as error:
            raise RefusedError(blame(call, error)) from None
        return result


class ConstantFolder:
    """Evaluates a plan's constants."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._interpreter = OpEvaluator()

    def evaluate(self, wanted: Collection[Node], weights: Mapping[Node, Array]) -> dict[Node, Any]:
        """The values of constants that are not views. They do not share the weights' memory.

        It raises `RefusedError` as a build would.
        """
        return dict(self.stream(wanted, weights))

    def stream(self, wanted: Collection[Node], weights: Mapping[Node, Array]) -> Iterator[tuple[Node, Any]]:
        """As `evaluate`, one at a time. Each value is dropped once no later one needs it."""
        wanted = set(wanted)
        last_users: dict[Node, Node] = {}
        for node in (node for node in reversed(self._plan.constants) if node in last_users or node in wanted):
            for base in (node, *map(self._plan.base, node.operands)):
                last_users.setdefault(base, node)
        values: dict[Node, Any] = dict(weights)
        for node in (node for node in self._plan.constants if node in last_users):
            values[node] = self._value(node, values)
            if node in wanted:
                yield node, values[node]
            for base in {node, *map(self._plan.base, node.operands)}:
                if last_users[base] is node:
                    del values[base]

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
            return pack_as(node.packing.encoding, elements) if node.packing else copy_as(self._strided(node), elements)
        return self._interpreter.evaluate(node, value_of)

    def _strided(self, node: Node) -> Strided:
        return Strided.of(node, self._plan, {})
