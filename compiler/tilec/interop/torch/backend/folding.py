"""Computes a plan's constants. Those that are made from frozen weights go into snapshots, which all graphs share."""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch

from tilec.interop.torch.backend import snapshots
from tilec.interop.torch.backend.graph import Node, constant, with_values
from tilec.interop.torch.backend.planning import Plan
from tilec.interop.torch.backend.steps import Values, run_in_torch

_lock = threading.Lock()


class _Recipe(NamedTuple):
    key: str
    """The same in any graph that computes the same from its `weights`."""
    weights: tuple[Node, ...]


class Folding:
    """It holds no weight and nothing made from one, since Dynamo keeps a graph for longer than its model lives."""

    def __init__(self, plan: Plan) -> None:
        self._nodes = plan.folded
        recipes = {node: _Recipe(repr((node.dtype, node.shape, node.strides)), (node,)) for node in plan.graph.inputs}
        for node in plan.folded:
            recipes[node] = _recipe(node, recipes)
        needed = {operand for step in plan.steps for operand in step.operands} | plan.graph.returned
        needed -= {step for step in plan.steps if isinstance(step, Node)}
        kept = [node for node in plan.folded if node in needed]
        self._recipes = {node: recipes[node] for node in kept if recipes[node].weights}
        self._weights = list(dict.fromkeys(weight for recipe in self._recipes.values() for weight in recipe.weights))
        self.constants = self._computed([node for node in kept if node not in self._recipes], {})
        """Those that no weight goes into."""
        self._last: tuple[object, Callable[[], snapshots.Snapshot | None]] = None, lambda: None

    def from_weights(self, inputs: Values) -> Values:
        if not self._weights:
            return {}
        weights = [inputs[weight] for weight in self._weights]
        stamp, (last_stamp, reference) = snapshots.stamp_of(weights), self._last
        if stamp != last_stamp or (whole := reference()) is None:
            with _lock:
                taken = snapshots.of(weights)
                whole = snapshots.joint(taken)
                if self not in whole.made:
                    whole.made[self] = self._gathered(dict(zip(self._weights, taken, strict=True)), inputs)
            self._last = stamp, weakref.ref(whole)
        values: Values = whole.made[self]
        return values

    def _gathered(self, taken: Mapping[Node, snapshots.Snapshot], inputs: Values) -> Values:
        """Each is kept with just the weights that go into it, so a change to one leaves the others' as they are."""
        values = {}
        for node, (key, weights) in self._recipes.items():
            made = snapshots.joint([taken[weight] for weight in weights]).made
            if key not in made:
                made[key] = self._computed([node], inputs)[node]
            values[node] = made[key]
        return values

    def _computed(self, wanted: Collection[Node], inputs: Values) -> Values:
        last_users: dict[Node, Node | None] = dict.fromkeys(wanted)
        for node in (node for node in reversed(self._nodes) if node in last_users):
            for operand in node.operands:
                last_users.setdefault(operand, node)
        values = {node: inputs[node].detach() for node in last_users if node.op is None}
        with torch.no_grad():
            for node in (node for node in self._nodes if node in last_users):
                values[node] = run_in_torch(node, values, int)
                for operand in (each for each in node.operands if last_users[each] is node):
                    del values[operand]
        return values


def _recipe(node: Node, recipes: Mapping[Node, _Recipe]) -> _Recipe:
    weights = tuple(dict.fromkeys(weight for operand in node.operands for weight in recipes[operand].weights))

    def spelt(operand: Node) -> Any:
        return recipes[operand].key, [weights.index(weight) for weight in recipes[operand].weights]

    arguments = node.args[0].tolist() if node.op is constant and node.dtype else (node.args, node.kwargs)
    text = repr((str(node.op), node.index, node.dtype, node.shape, with_values(arguments, spelt)))
    return _Recipe(hashlib.sha256(text.encode()).hexdigest(), weights)
