"""Compares a kernel's gradient with finite differences of the kernel in fp64.

The outputs are weighted at random, and each input is moved in a few random directions. So the cost does not grow with
the number of elements, and a wrong element shows in proportion to its share of the gradient's norm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilec.formats.arrays import Array, in_parts, is_inexact, normal
from tilec.gradients.request import SEEDS, in_gradient
from tilec.ir.signature import ungrouped
from tilec.jit.kernel import Kernel, grad
from tilec.tools.calls import Arguments, bind, call, tensors_of
from tilec.tools.check.fp64_reference import Fp64Reference
from tilec_runtime.errors import ArgumentError, KernelError
from tilec_runtime.ranks import group_of

_DIRECTIONS = 2
_STEPS = (1e-6, 1e-8, 1e-4)  # relative to the input's magnitude; another is tried only if the first disagrees
_NOISE = 1e-15
_SINGLE = float(np.finfo(np.float32).eps)
_STEADY = 0.1  # the share by which the slopes of two steps may differ, and still confirm each other


class NoGradientError(ArgumentError):
    pass


@dataclass(frozen=True)
class Slope:
    """Of the weighted outputs in one direction. `kink` is how far those on either side are from `measured`.

    `rounding` is the part of `allowed` that does not depend on the gradient under test.
    """

    path: str
    derived: float
    measured: float
    kink: float
    allowed: float
    rounding: float

    @property
    def is_smooth(self) -> bool:
        return self.kink <= self.allowed

    @property
    def agrees(self) -> bool:
        """At a kink, any slope between the two sides is right."""
        return abs(self.derived - self.measured) <= self.allowed + self.kink

    def __str__(self) -> str:
        return (
            f"{self.path}: the gradient gives a slope of {self.derived:.6g}, and finite differences {self.measured:.6g}"
        )


def _steadiest(tried: list[Slope]) -> Slope:
    """A slope that no other step confirms is that of a jump or of a fast wave, and says nothing of the gradient."""
    best, *others = sorted(tried, key=lambda slope: np.nan_to_num(slope.kink, nan=np.inf))
    gaps = [
        gap
        for other in others
        if (gap := abs(best.measured - other.measured)) + abs(best.kink - other.kink)
        <= best.rounding + other.rounding + _STEADY * (abs(best.measured) + best.kink)
    ]
    return replace(best, kink=best.kink + min(gaps, default=np.inf))


def _total(number: Any) -> float:
    return float(sum(group_of().gather_objects(float(number))))


def _finite(array: Any) -> Array:
    """In real numbers, so that a sum of products of two of them is an inner product."""
    return np.nan_to_num(_real(array), posinf=0, neginf=0)


def _real(array: Any) -> Array:
    return in_parts(np.asarray(array)).astype(np.float64)


def _named(tensors: dict[str, Array], names: Sequence[str], kernel: str) -> dict[str, Array]:
    chosen: dict[str, Array] = {}
    for name in names:
        found = {path: x for path, x in tensors.items() if path == name or path.startswith((f"{name}[", f"{name}."))}
        if not found:
            raise ArgumentError(f"{kernel}() has no float tensor `{name}`; it has {', '.join(tensors) or 'none'}")
        chosen |= found
    return chosen


class Differences:
    def __init__(self, kernel: Kernel, given: Arguments, wrt: Sequence[str] = ()) -> None:
        """`wrt` names parameters, or tensors in them. By default it is all float tensors."""
        arguments, self._random = bind(kernel, given), np.random.default_rng(group_of().rank)
        self._inputs = {path: array for path, array in tensors_of(arguments).items() if is_inexact(array.dtype)}
        self._inputs = _named(self._inputs, wrt, kernel.name) if wrt else self._inputs
        outcome = call(kernel, arguments)  # It comes first, as it finds how much memory a NumPy function needs.
        self._reference = Fp64Reference(kernel, arguments)
        self._outputs, self.epsilon = self._reference.outputs({}), self._reference.epsilon
        if not self._inputs or not self._outputs:
            raise NoGradientError(f"{kernel.name}() has no gradient: that needs a float tensor, and a float result")
        models = [x for x in outcome.results if is_inexact(np.asarray(x).dtype)] + [
            outcome.written[name] for name in self._reference.written
        ]
        self._weights = [
            np.asarray(normal(self._random, output.shape, output.dtype) * np.isfinite(output)).astype(
                np.asarray(model).dtype
            )
            for output, model in zip(self._outputs, models, strict=True)
        ]
        self.paths = tuple(self._inputs)
        self.kernel = grad(kernel, self.paths)
        seeds = self._weights[0] if len(self._weights) == 1 else tuple(self._weights)
        self.arguments = {in_gradient(name): value for name, value in arguments.items()} | {SEEDS: seeds}

    def slopes(self) -> Iterator[Slope]:
        """Of what the gradient's kernel gives. The rounding of 16-bit floats would hide a wrong formula."""
        yield from self._slopes(ungrouped(self.kernel(**self.arguments)), self.epsilon)
        if self.epsilon > _SINGLE:
            yield from self.slopes_in_fp64(_SINGLE)

    def slopes_in_fp64(self, epsilon: float) -> Iterator[Slope]:
        return self._slopes(Fp64Reference(self.kernel, self.arguments).outputs({}), epsilon)

    def _slopes(self, gradients: Any, epsilon: float) -> Iterator[Slope]:
        """`epsilon` is the precision that they are held to."""
        # An output that is not finite spoils the gradients of all that it depends on, whatever its weight.
        spoilt = _total(sum(not np.isfinite(output).all() for output in self._outputs)) > 0
        for (path, x), given in zip(self._inputs.items(), gradients, strict=True):
            gradient = np.asarray(given, np.complex128 if x.dtype.kind == "c" else np.float64)
            moves = np.isfinite(x) & (np.isfinite(gradient) | (not spoilt))
            for _ in range(_DIRECTIONS):
                direction, tried = normal(self._random, x.shape, x.dtype) * moves, []
                for step in _STEPS:
                    tried.append(self._slope(path, gradient, direction, step, epsilon))
                    if tried[-1].agrees and tried[-1].is_smooth:
                        break
                else:
                    tried.append(_steadiest(tried))
                yield tried[-1]

    def _slope(self, path: str, gradient: Array, direction: Array, relative_step: float, epsilon: float) -> Slope:
        x = _finite(self._inputs[path])
        magnitude = _total(np.median(np.abs(x)) if x.size else 0) or 1.0
        step = relative_step * magnitude
        ahead, behind = (self._change(path, direction * distance) / distance for distance in (step, -step))
        pairs = zip(self._weights, self._outputs, strict=True)
        scale = _total(sum(np.square(_finite(weight) * _finite(output)).sum() for weight, output in pairs)) ** 0.5
        norm = _total(np.square(_finite(gradient)).sum()) ** 0.5
        # What is left where a gradient cancels, and what the differences lose.
        rounding = 16 * epsilon * scale / magnitude + 8 * _NOISE * scale / step
        allowed = max(1e-5, 0.5 * epsilon**0.5) * norm + rounding
        derived = _total(np.where(direction == 0, 0, gradient.conj() * direction).real.sum())
        return Slope(path, derived, (ahead + behind) / 2, abs(ahead - behind) / 2, allowed, rounding)

    def _change(self, path: str, by: Array) -> float:
        try:
            moved = self._reference.outputs({path: by})
        except KernelError:
            return np.inf
        if [output.shape for output in moved] != [output.shape for output in self._outputs]:
            return np.inf
        with np.errstate(all="ignore"):
            parts = zip(self._weights, moved, self._outputs, strict=True)
            return _total(
                sum(
                    np.where(_real(weight) == 0, 0, _finite(weight) * _real(new - old)).sum()
                    for weight, new, old in parts
                )
            )
