"""What `torch.compile(model, backend="tilec")` finds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch

from tilec.interop.torch import private
from tilec.interop.torch.backend.decompositions import decompositions
from tilec.interop.torch.backend.guards import Guards
from tilec.interop.torch.backend.importer import Trace, import_fx
from tilec.interop.torch.backend.runner import Runner
from tilec.interop.torch.backend.settings import Settings
from tilec.interop.torch.backend.whole_ops import with_whole_ops
from tilec_runtime.errors import ArgumentError


def compile_graph(
    module: Any, example_inputs: list[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """Compiles a graph that Dynamo has captured, and returns the function to call in its place."""
    settings = Settings.of(options or {}, mode)
    if private.saves_compiled_graphs():
        raise ArgumentError(
            "the backend tilec cannot save a compiled graph, which `aot_compile` and precompilation need; "
            "call the compiled function itself, whose kernels stay in tilec's cache for later processes"
        )
    with_whole_ops(module)
    guards = []

    def forward(traced: Any, _examples: list[Any], *, trains: bool) -> Any:
        trace = import_fx(traced, trains=trains)
        guards.append(Guards(traced, trace, example_inputs))
        return _runner(trace, settings, freezes=settings.freeze and not trains)

    def backward(traced: Any, _examples: list[Any]) -> Any:
        return _runner(import_fx(traced, trains=True), settings, freezes=False)

    compiled = private.compile_with_aot_autograd(
        module,
        example_inputs,
        fw_compiler=partial(forward, trains=True),
        bw_compiler=torch.compiler.disable(backward),
        inference_compiler=partial(forward, trains=False),
        decompositions=decompositions(),
    )
    return torch.compiler.disable(
        _guarded(compiled, module.forward, guards.pop(), settings) if any(guards) else compiled
    )


def _runner(trace: Trace, settings: Settings, *, freezes: bool) -> Any:
    return private.boxed(torch.compiler.disable(Runner(trace, settings, freezes=freezes).__call__))


def _guarded(compiled: Any, in_eager: Any, guards: Guards, settings: Settings) -> Callable[..., Any]:
    tell_once = cache(settings.tell)

    def run(*inputs: Any) -> Any:
        if not (reason := guards.failure(inputs)):
            return compiled(*inputs)
        if settings.strict:
            raise ArgumentError(f"with strict=True no op may run in PyTorch, but this whole graph would: {reason}")
        tell_once(f"tilec: a whole graph is left to PyTorch: {reason}")
        return in_eager(*inputs)

    return run
