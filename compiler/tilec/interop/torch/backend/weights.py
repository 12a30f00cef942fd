"""The values of a plan's constants. Those made from frozen weights go into snapshots, which all graphs share."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from tilec.graph.executor import Values
from tilec.graph.folding import ConstantFolder, recipes
from tilec.graph.ir import Node
from tilec.graph.plan import Plan
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend import snapshots

_lock = threading.Lock()


class _Folded(dict[Node, Any]):
    """A plain dict cannot be referred to weakly."""


class Constants:
    """It holds no weight and nothing made from one, since Dynamo keeps a graph for longer than its model lives."""

    def __init__(self, plan: Plan) -> None:
        self._folder, needed = ConstantFolder(plan), recipes(plan)
        self._recipes = {node: recipe for node, recipe in needed.items() if recipe.weights}
        self._weights = list(dict.fromkeys(weight for recipe in self._recipes.values() for weight in recipe.weights))
        self.from_literals = self._folder.evaluate([node for node in needed if node not in self._recipes], {})
        """Those that no weight goes into."""

    def from_weights(self, inputs: Values) -> tuple[Values, Callable[[], Values | None]]:
        """The others, for a call with these inputs, and a weak reference to them.

        Each is folded again only if one of its weights has changed.
        """
        if not self._weights:
            return {}, dict
        with _lock:
            taken = snapshots.of([inputs[weight] for weight in self._weights])
            whole = snapshots.joint(taken)
            if self not in whole.made:
                whole.made[self] = _Folded(self._gather(dict(zip(self._weights, taken, strict=True)), inputs))
        return whole.made[self], weakref.ref(whole.made[self])

    def _gather(self, taken: Mapping[Node, snapshots.Snapshot], inputs: Values) -> Values:
        """Each is kept with just the weights that go into it, so a change to one leaves the others' as they are."""
        values = {}
        for node, (digest, weights) in self._recipes.items():
            made = snapshots.joint([taken[weight] for weight in weights]).made
            if digest not in made:
                arrays = {weight: torch_tensors.as_array("a weight", inputs[weight].detach()) for weight in weights}
                made[digest] = self._folder.evaluate([node], arrays)[node]
            values[node] = made[digest]
        return values
