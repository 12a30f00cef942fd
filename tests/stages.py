"""The IR of a few lines after a stage, and what tests ask of it."""

import numpy as np

import tilec
from snippets import kernel
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.loop_traversal import expressions_of, nodes, walk
from tilec.pipeline import run_stages
from tilec.tools.calls import bind
from tilec.transforms.specialise import specialise
from tilec_runtime.targets import resolve_target


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


MATRIX, CUBE, VECTOR, INDICES = ones(400, 500), ones(5, 400, 500), ones(500), ones(500, dtype=np.int64)


def source_of(body, count):
    """A kernel `k` whose parameters are x, y, z and w."""
    lines = "".join(f"    {line}\n" for line in body.strip().split("\n"))
    return f"@jit\ndef k({', '.join('xyzw'[:count])}):\n{lines}"


def after(stage, subject, *arguments):
    """For AVX2. The subject is a kernel, or the body of one."""
    if not isinstance(subject, tilec.Kernel):
        subject = kernel(source_of(subject, len(arguments)))
    given = bind(subject, dict(zip(subject.signature.parameters, arguments, strict=False)))
    lowered = subject.lower(**given)
    function, _ = specialise(lowered.function, lowered.variant)
    stages = run_stages(function, Context(resolve_target("avx2", runnable=False)))
    return next(result for name, result in stages if name == stage)


def bundled(name):
    return getattr(tilec.load(name), name)


def found(kind, holder):
    """The statements and expressions of that class in a function, a loop or a branch."""
    everything = (node for s in walk(holder.body) for node in (s, *nodes(expressions_of(s))))
    return [node for node in everything if isinstance(node, kind)]


def ops_in(holder):
    return [applied.op for applied in found(loops.Apply, holder)]


def temporaries(holder):
    """The shapes of the tensors that it declares, as text."""
    return [list(map(str, alloc.buffer.shape)) for alloc in found(loops.Alloc, holder) if alloc.buffer.rank]


def loop_names(holder):
    return [loop.variable.name for loop in found(loops.For, holder)]


def with_lanes(holder):
    return [loop for loop in found(loops.For, holder) if loop.schedule.vectors]


def grids(holder):
    return [[task.name.removesuffix("_task") for task in grid.variables] for grid in found(loops.Parallel, holder)]
