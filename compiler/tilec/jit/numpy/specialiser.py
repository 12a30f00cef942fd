"""Finds or stages the specialisation of a NumPy function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec.frontend.numpy.interface import Captured
from tilec.jit.binding.arguments import Arguments, Operand
from tilec.jit.cache import specialiser
from tilec.jit.cache.specialisation import Specialisation
from tilec.jit.numpy.arguments import Flattened, classify, facts_of, split_seeds
from tilec.jit.numpy.translator import Translator

if TYPE_CHECKING:
    from tilec.ir import tile


def _is_as_staged(array: Any, captured: Captured) -> bool:
    """An array can get another shape, or become read-only, and stay the same object."""
    known = captured.dtype, captured.shape, captured.facts
    return isinstance(array, np.ndarray) and (array.dtype.name, array.shape, facts_of(array)) == known


class Specialiser(specialiser.Specialiser):
    translator = Translator

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.capacities: dict[str, int] = {}
        """Those of the last call that had to raise one. Calls with new sizes start from them."""

    def flatten(self, values: Mapping[str, Any]) -> tuple[Flattened, dict[str, Any]]:
        """Also gives the seeds of a gradient. That is taken for each parameter by itself, even if two are one array."""
        own, seeds = split_seeds(values) if self.derivations else (values, {})
        return Flattened(own, merges=not self.derivations), seeds

    def classify(self, signature: inspect.Signature, values: Mapping[str, Any]) -> Arguments:
        return classify(signature, *self.flatten(values), self.capacities)

    def _get(self, arguments: Arguments, *others: Any, **named: Any) -> Specialisation:
        """Adds the arrays that the function finds outside its arguments to those."""
        found = super()._get(arguments, *others, **named)
        for path, (captured, fetch) in found.guards.arrays.items():
            if not _is_as_staged(array := fetch(), captured):
                self.clear()
                return self._get(arguments, *others, **named)
            arguments.tensors[path] = Operand.of(path, array)
        return found

    def _stager(self, arguments: Arguments) -> Callable[..., tile.Function]:
        from tilec.frontend.numpy.kernels import stage_function

        return partial(stage_function, is_plain=arguments.wants_plain_results or bool(self.derivations))
