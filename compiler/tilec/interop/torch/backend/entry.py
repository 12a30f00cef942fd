"""What `torch.compile(model, backend="tilec")` finds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext

from tilec.interop.torch.backend.decompositions import decompositions, with_checked_one_hot
from tilec.interop.torch.backend.graph import Graph
from tilec.interop.torch.backend.guards import Guards
from tilec.interop.torch.backend.importing import from_fx
from tilec.interop.torch.backend.runner import Runner
from tilec.interop.torch.backend.settings import Settings
from tilec_runtime.errors import ArgumentError


def compile_graph(
    module: Any, example_inputs: list[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    settings = Settings.of(options or {}, mode)
    if torch._functorch.config.bundled_autograd_cache:
        raise ArgumentError(
            "the backend tilec cannot save a compiled graph, which `aot_compile` and precompilation need; "
            "call the compiled function itself, whose kernels stay in tilec's cache for later processes"
        )
    with_checked_one_hot(module)
    guards = []

    def forward(traced: Any, _examples: list[Any], *, freezes: bool) -> Any:
        graph = from_fx(traced)
        guards.append(Guards(traced, graph, TracingContext.get().fw_metadata, example_inputs))
        return _runner(graph, settings, freezes=freezes)

    compiled = aot_module_simplified(
        module,
        example_inputs,
        fw_compiler=partial(forward, freezes=False),
        bw_compiler=torch.compiler.disable(lambda traced, _: _runner(from_fx(traced), settings, freezes=False)),
        inference_compiler=partial(forward, freezes=settings.freeze),
        partition_fn=default_partition,
        keep_inference_input_mutations=True,
        decompositions=decompositions(),
    )
    return torch.compiler.disable(
        _guarded(compiled, module.forward, guards.pop(), settings) if any(guards) else compiled
    )


def _runner(graph: Graph, settings: Settings, *, freezes: bool) -> Any:
    run = torch.compiler.disable(Runner(graph, settings, freezes=freezes).__call__)
    run._boxed_call = True
    return run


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
