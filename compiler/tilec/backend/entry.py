"""What `torch.compile(model, backend="tilec")` finds."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import default_partition

from tilec.backend.decompositions import decompositions
from tilec.backend.graph import from_fx
from tilec.backend.runner import Runner
from tilec.backend.settings import Settings


def compile_graph(
    module: Any, example_inputs: list[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Any:
    """`mode` is Inductor's, and changes nothing here."""
    settings = Settings.of(options or {})
    compiled = aot_module_simplified(
        module,
        example_inputs,
        fw_compiler=partial(_runner, settings, freezes=False),
        bw_compiler=torch.compiler.disable(partial(_runner, settings, freezes=False)),
        inference_compiler=partial(_runner, settings, freezes=settings.freeze),
        partition_fn=default_partition,
        keep_inference_input_mutations=True,
        decompositions=decompositions(),
    )
    return torch.compiler.disable(compiled)


def _runner(settings: Settings, module: Any, _examples: list[Any], *, freezes: bool) -> Any:
    run = torch.compiler.disable(Runner(from_fx(module), settings, freezes=freezes).__call__)
    run._boxed_call = True
    return run
