"""The values of a plan's constants. Those made from frozen weights go into snapshots, which all graphs share."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping

from tilec.graph.executor import Values
from tilec.graph.folding import ConstantFolder, recipes
from tilec.graph.ir import Node
from tilec.graph.plan import Plan
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend import snapshots

_lock = threading.Lock()


class Constants:
    """It holds no weight and nothing made from one, since Dynamo keeps a graph for longer than its model lives."""

    def __init__(self, plan: Plan) -> None:
        self._folder, needed = ConstantFolder(plan), recipes(plan)
        self._recipes = {node: recipe for node, recipe in needed.items() if recipe.weights}
        self._weights = list(dict.fromkeys(weight for recipe in self._recipes.values() for weight in recipe.weights))
        self._last: tuple[object, Callable[[], snapshots.Snapshot | None]] = None, lambda: None
        self.from_literals = self._folder.evaluate([node for node in needed if node not in self._recipes], {})
        """Those that no weight goes into."""

    def from_weights(self, inputs: Values) -> Values:
        """The others, for a call with these inputs. Each is folded again only if one of its weights has changed."""
        if not self._weights:
            return {}
        weights = [inputs[weight] for weight in self._weights]
        stamp, (last_stamp, reference) = snapshots.stamp_of(weights), self._last
        if stamp != last_stamp or (whole := reference()) is None:
            with _lock:
                taken = snapshots.of(weights)
                whole = snapshots.joint(taken)
                if self not in whole.made:
                    whole.made[self] = self._gather(dict(zip(self._weights, taken, strict=True)), inputs)
            self._last = stamp, weakref.ref(whole)
        values: Values = whole.made[self]
        return values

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
