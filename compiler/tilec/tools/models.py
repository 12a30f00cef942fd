"""What the tools do with a whole model: make up its inputs, check it, and time its layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilec.adapters import adapter_of, without_gradients
from tilec.formats.arrays import Array, is_inexact, normal
from tilec.graph.driver.calls import Call
from tilec.graph.sizes import estimate, evaluate_all
from tilec.ir.index import index
from tilec.ir.signature import ungrouped
from tilec.jit.binding.arguments import view_of
from tilec.models import signature
from tilec.models.model import Model
from tilec.tools.calls import Outcome
from tilec.tools.check.compare import Comparison, Tolerance, compare
from tilec.tools.check.verdicts import Verdict
from tilec.tools.timing import measure
from tilec_runtime.errors import ArgumentError

_SHARE_OF_LARGEST = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_SHARE_WHEN_QUANTISED = {None: 0, 8: 0.1, 4: 0.5}


def inputs_for(model: Model, given: Mapping[str, Any]) -> list[Array]:
    """The model's inputs, of which `given` may also name dynamic sizes. The others are made up, at typical sizes.

    Floats are normal, and integers are 1, which suits a mask as well as an index.
    """
    module = model.module
    ports, symbols = {port.name: port for port in module.inputs}, {symbol.name: symbol for symbol in module.sizes}
    if unknown := given.keys() - ports.keys() - symbols.keys():
        sizes = f", and its dynamic sizes are {', '.join(symbols)}" * bool(symbols)
        raise ArgumentError(f"{module.name} has no input {min(unknown)!r}; its inputs are {', '.join(ports)}{sizes}")
    tensors = (name for name in given if name in ports and not (name in symbols and type(given[name]) is int))
    arrays = {name: signature.contiguous(ports[name], given[name]) for name in tensors}
    values = {symbol: estimate(index(symbol)) for symbol in module.sizes}
    for name, array in arrays.items():
        values |= {size.atom: n for size, n in zip(ports[name].shape, array.shape, strict=False) if size.atom in values}  # type: ignore[misc]
    for name in given.keys() - arrays.keys():
        if type(given[name]) is not int or given[name] < 0:
            raise ArgumentError(f"{name} is a size, so it cannot be {given[name]!r}")
        values[symbols[name]] = given[name]
    shapes = [
        arrays[port.name].shape if port.name in arrays else evaluate_all(port.shape, values) for port in module.inputs
    ]
    signature.bind_sizes(module, shapes, ())
    random = np.random.default_rng(0)
    for port, shape in zip(module.inputs, shapes, strict=True):
        if port.name not in arrays:
            drawn = normal(random, shape, port.dtype.numpy) if port.dtype.is_inexact else np.ones(shape)
            arrays[port.name] = np.array(drawn, port.dtype.numpy)
    return [arrays[name] for name in ports]


def adapt_call(
    model: Model, positional: Sequence[Any], named: Mapping[str, Any], golden: Callable[..., Any] | None = None
) -> tuple[list[Array], Callable[..., list[Array]] | None]:
    """The inputs of a call in Python, or made-up ones for none, and its golden as a function from arrays to arrays."""
    given = signature.in_order(model.module, positional, named) if positional or named else inputs_for(model, {})
    adapter = signature.adapter_among(given)

    def function(*arrays: Array) -> list[Array]:
        assert golden is not None
        with without_gradients():
            returned = golden(*(adapter.from_array(array.copy()) if adapter else array.copy() for array in arrays))
            return [view_of("the golden's result", each) if adapter_of(each) else each for each in ungrouped(returned)]

    return list(map(signature.contiguous, model.inputs, given)), function if golden else None


def reference_of(model: Model, golden: Callable[..., Any] | None = None) -> tuple[str, Callable[..., Sequence[Array]]]:
    """What to compare it with, and its name: the golden, else its source, else the interpreter."""
    if golden:
        return "the golden", golden
    if model.reference and (function := model.reference.function()):
        return model.reference.name, function
    if model.settings.interprets:
        raise ArgumentError(f"{model.module.name} has no source to check the interpreter against")
    return "the interpreter", lambda *inputs: model.options(interpret=True).run(inputs)


def check(
    model: Model,
    inputs: Sequence[Array],
    golden: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verdict:
    """Errors add up over layers, so by default a float may be off by a share of its result's largest magnitude."""
    (name, function), results = reference_of(model, golden), model.run(inputs)
    try:
        expected = list(function(*inputs))
    except Exception as error:  # It is someone else's code.
        raise ArgumentError(f"{name} cannot run {model.module.name}: {error}") from error
    if len(expected) != len(results):
        return Verdict(name, Comparison((f"the model returns {len(results)} results, expected {len(expected)}",)))
    total = Comparison()
    for port, result, wanted in zip(model.outputs, results, map(np.asarray, expected), strict=True):
        tolerance = Tolerance(rtol, atol)
        if is_inexact(result.dtype) and atol is None:
            share = max(_SHARE_OF_LARGEST[result.real.dtype.name], _SHARE_WHEN_QUANTISED[model.module.bits])
            magnitudes = abs(wanted).astype(np.float64)
            tolerance = Tolerance(rtol, share * float(magnitudes.max(where=np.isfinite(magnitudes), initial=0)))
        actual, reference = (Outcome((), {port.name: np.atleast_1d(array)}) for array in (result, wanted))
        total += compare(actual, reference, {}, tolerance)
    return Verdict(name, total)


class LayerTime(NamedTuple):
    call: Call
    shape: tuple[int, ...]
    """That of its first result."""
    seconds: float


def profile(model: Model, inputs: Sequence[Array]) -> list[LayerTime]:
    """The median time of each call of the driver, as it runs among the others."""
    if model.settings.interprets:
        raise ArgumentError("the interpreter's times say nothing of the model's")
    calls, samples = model.module.calls, []

    def timed() -> None:
        samples.append(np.zeros(len(calls), np.int64))
        model.run(inputs, samples[-1])

    model.run(inputs)
    measure(timed, seconds=1.0, max_calls=1000)
    sizes = signature.bind_sizes(model.module, [array.shape for array in inputs], ())
    medians = np.median(samples, 0) / 1e9
    return [
        LayerTime(call, evaluate_all(call.results[0].shape, sizes), float(time))
        for call, time in zip(calls, medians, strict=True)
    ]
