"""Stages the gradient of a kernel: its arguments and results, around the reverse sweep."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilec.analysis.liveness import live_in
from tilec.diagnostics import CompileError
from tilec.frontend.objects import Function, TensorKind
from tilec.frontend.staging.functions import bind
from tilec.frontend.staging.kernels import Grouped, Invocation, flat_results
from tilec.gradients.adjoints import Adjoint
from tilec.gradients.replay import Replay, Tape
from tilec.gradients.request import INNER, RESIDUAL, SEEDS, Derivation, in_gradient
from tilec.gradients.residuals import candidates_in, recording
from tilec.gradients.sweep import Seed, reverse
from tilec.gradients.zero_elision import without_initial_zeros
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.index import ONE, Index, Shape
from tilec.ir.memory import Buffer, Window
from tilec.ir.tile import Block, Statement, Value
from tilec.ops.checks import check_at_most, escape_braces
from tilec.ops.emitting import copy_of, filled, is_whole, memory, widened
from tilec.ops.movement.packed_rows import ROWS
from tilec.ops.operands import (
    ZeroDimBuffer,
    as_language_value,
    as_scalar,
    as_tensor,
    describe,
    is_tensor,
    is_zero_dim,
    scalar_kind,
    valid_of,
)
from tilec.ops.primitives import arrange, as_zero_dim, converted, read_whole
from tilec.ops.tiles import write
from tilec.transforms.simplify import simplified


def _inputs(derivation: Derivation, by_path: dict[str, Any]) -> list[str]:
    packed = [path for path, thing in by_path.items() if isinstance(thing, Value) and thing.op is ROWS]
    floats = [path for path, thing in by_path.items() if _is_float(thing) and path not in packed]
    if derivation.wrt is None:
        if not (paths := [path for path in floats if is_tensor(by_path[path])]):
            raise CompileError("the kernel has no float tensor to take a gradient for")
        return paths
    paths = []
    for name in [derivation.wrt] if isinstance(derivation.wrt, str) else derivation.wrt:
        if not (found := [path for path in floats if path == name or path.startswith((f"{name}[", f"{name}."))]):
            what = describe(by_path[name]) if name in by_path else "a constant, or absent"
            what = "a packed matrix" if name in packed else what
            raise CompileError(f"`{name}` has no gradient, as it is {what}", "wrt names float tensors and Scalars")
        paths += found
    return paths


def with_dynamic_seeds(kinds: dict[str, Any]) -> dict[str, Any]:
    """Makes the size-1 axes of `grad_outputs` dynamic. They would make the kernel's own axes broadcast."""
    seeds = (name for name in kinds if in_gradient(name) != name and isinstance(kinds[name], TensorKind))
    dynamic = {name: tuple(None if size == 1 else size for size in kinds[name].axes) for name in seeds}
    return kinds | {name: replace(kinds[name], axes=axes) for name, axes in dynamic.items()}


def _in_forward(things: dict[str, Any]) -> dict[str, Any]:
    own = (name for name in things if not re.match(rf"{SEEDS}\b", name))
    return {name if in_gradient(name) == name else name.removeprefix(INNER): things[name] for name in own}


def differentiated(derivations: Sequence[Derivation], call: Invocation) -> Any:
    """Emits the last derivation of the one before it, and so on down to the kernel. Returns the gradients."""
    if not derivations:
        return call.run(call.function, call.arguments)
    *inner, derivation = derivations
    forward = replace(call, arguments=_in_forward(call.arguments), by_path=_in_forward(call.by_path))
    paths, given = _inputs(derivation, forward.by_path), call.arguments[SEEDS]
    builder, primals, has_value = (
        current(),
        [forward.by_path[path] for path in paths],
        derivation.part == "value and gradient",
    )
    if call.function.backward and not inner:
        returned = _without_writes(call.run(call.function, forward.arguments)) if has_value else None
        gradients = _supplied(call.function.backward, forward, paths, given)
    else:
        span, builder.differentiating = builder.span, builder.differentiating + 1
        returned = differentiated(inner, forward)
        builder.span, builder.differentiating = span, builder.differentiating - 1
        derived = _Derived(returned, list(map(_buffer_of, paths, primals)), primals, is_first=not inner)
        if derivation.part == "forward":
            return derived.with_residuals(derivation.saved)
        given, saved = _split_residuals(given, derivation.saved or ()) if derivation.part == "backward" else (given, {})
        returned, gradients = derived.reversed(given, saved, has_value=has_value)
    gradient = gradients[0] if paths == [derivation.wrt] else tuple(gradients)
    return Grouped((returned, gradient)) if has_value else gradient


def _without_writes(returned: Any) -> Any:
    if any(buffer in tile.buffers_written(tuple(current().block)) for buffer in current().parameters):
        raise CompileError("value_and_grad cannot run a kernel that has its own backward and writes a parameter")
    return returned


def _split_residuals(given: Any, numbers: tuple[int, ...]) -> tuple[Any, dict[Value, Tape]]:
    candidates, count, tapes = candidates_in(tuple(current().block)), len(given) - len(numbers), {}
    for number, residual in zip(numbers, given[count:], strict=True):
        for size, wanted in zip(residual.shape, candidates[number].shape, strict=True):
            current().require(size, "==", wanted, "a residual is not that of this call")
        tapes[candidates[number].value] = Tape(residual, candidates[number].iterations)
    return given[:count], tapes


def _is_float(thing: Any) -> bool:
    return (thing.dtype.kind if is_tensor(thing) else scalar_kind(thing)) in ("float", "complex")


def _buffer_of(path: str, thing: Any) -> Buffer:
    if isinstance(thing, Value):
        return next(buffer for buffer in current().parameters if buffer.name == path)
    buffer: Buffer = thing.buffer if isinstance(thing, ZeroDimBuffer) else thing
    return buffer


def _supplied(backward: Function, call: Invocation, paths: list[str], given: Any) -> list[Any]:
    """The gradients from an author's backward function, which returns one for each float tensor."""
    given = given[0] if isinstance(given, tuple | list) and len(given) == 1 else given
    returned = call.run(backward, bind(backward, [], call.arguments | {SEEDS: 1.0 if given is None else given}))
    gradients = list(returned) if isinstance(returned, tuple | list) else [returned]
    wanted = _inputs(Derivation(None), call.by_path)
    if len(gradients) != len(wanted):
        raise CompileError(
            f"{backward.name}() must return a gradient for each of {', '.join(wanted)}, but returns {len(gradients)}"
        )
    by_path = dict(zip(wanted, gradients, strict=True))
    for path in paths:
        primal, gradient = call.by_path[path], by_path.get(path)
        reason = f"{backward.name}() gives {describe(gradient)} as the gradient of `{path}`, {describe(primal)}"
        if (
            gradient is None
            or not is_tensor(gradient)
            or (gradient.dtype, gradient.rank) != (primal.dtype, primal.rank)
        ):
            raise CompileError(reason)
        for size, wanted_size in zip(valid_of(gradient), primal.shape, strict=True):
            _require_equal(size, wanted_size, reason)
    return [by_path[path] for path in paths]


def _require_equal(extent: Index, size: Index, reason: str) -> None:
    if extent.at_launch:
        current().require(size, "==", extent, reason)
    else:
        for low, high in ((extent, size), (size, extent)):
            check_at_most(low, high, escape_braces(reason) + "; an axis has {} and {} elements", size, extent)


class _Derived:
    """The kernel that has just been emitted. Its float results are outputs, and so is what it writes."""

    def __init__(self, returned: Any, inputs: list[Buffer], primals: list[Any], *, is_first: bool) -> None:
        self._returned, self._inputs, self._primals, self._is_first = returned, inputs, primals, is_first
        self._results = flat_results(returned)

    def reversed(self, given: Any, saved: dict[Value, Tape], *, has_value: bool = False) -> tuple[Any, list[Any]]:
        """Replaces the kernel with its reverse. It gives what that returns, if it `has_value`, and the gradients."""
        builder, span = current(), current().span
        changed = tile.buffers_written(tuple(builder.block))
        written = [buffer for buffer in builder.parameters if buffer in changed]
        seeds = _seeds(list(filter(_is_float, self._results)), list(filter(_is_float, written)), given)
        kept = [x if isinstance(x, Buffer) and x.role == "local" else _stored(x) for x in self._results if has_value]

        body, builder.block, builder.emitted = tuple(builder.block), [], 0
        # Only a derived rule keeps an infinity out of the gradient of a branch that is not taken.
        rules = {} if any(isinstance(statement, tile.If) for statement in tile.walk(body)) else builder.gradient_rules
        first = Replay(buffers={buffer: copy_of(buffer) for buffer in written}, saved=saved, rules=rules)
        first.run(_with_tensors_zeroed(body) if self._is_first else body)
        outputs, kept = {first.buffer(buffer): seed for buffer, seed in seeds.items()}, list(map(first.buffer, kept))
        for buffer in (*outputs, *kept):
            buffer.role = "result"
        body, builder.block, builder.emitted = simplified(tuple(builder.block), for_gradient=True), [], 0
        adjoints, second = reverse(body, self._inputs, outputs, kept)
        builder.span, builder.tiles = span, tile.Tiles()
        values = [
            _read_back(
                result, second.buffer(buffer), second.shape(first.shape(valid_of(result))) if buffer.rank else ()
            )
            for result, buffer in zip(self._results, kept, strict=False)
        ]
        gradients = list(map(_delivered, adjoints, self._primals))
        builder.block = list(without_initial_zeros(tuple(builder.block)))
        return tuple(values) if isinstance(self._returned, tuple | list) else next(iter(values), None), gradients

    def with_residuals(self, allowed: tuple[int, ...] | None) -> tuple[Any, ...]:
        """The kernel's results, and then each allowed residual that its reverse would read."""
        builder, body = current(), tuple(current().block)
        numbered = {k: each for k, each in enumerate(candidates_in(body)) if allowed is None or k in allowed}
        tapes = {
            each.value: Tape(Buffer(f"{RESIDUAL}{k}", each.value.dtype, each.shape, "parameter"), each.iterations)
            for k, each in numbered.items()
        }
        floats = list(filter(_is_float, self._results))
        has_no_padding = all(valid_of(result) == result.shape for result in floats if getattr(result, "rank", 0))
        read = self._read_by_reverse(floats, tapes) if tapes and has_no_padding else set()
        tapes = {value: tape for value, tape in tapes.items() if tape.buffer in read}
        for tape in tapes.values():
            tape.buffer.role, tape.buffer.may_stay_unwritten = "local", True
        builder.block = [*(tile.Alloc(tape.buffer, builder.span) for tape in tapes.values()), *recording(body, tapes)]
        return (*self._results, *(tape.buffer for tape in tapes.values()))

    def _read_by_reverse(self, floats: list[Any], tapes: dict[Value, Tape]) -> set[Any]:
        seeds = [Buffer(SEEDS, x.dtype, x.shape, "parameter") if getattr(x, "rank", 0) else 1.0 for x in floats]
        for gradient in self.reversed(seeds, tapes)[1]:
            _stored(gradient).role = "result"
        return set(live_in(simplified(tuple(current().block))))


def _read_back(result: Any, buffer: Buffer, valid: Shape) -> Any:
    """A result of the kernel, from the buffer that its replay has left it in."""
    if buffer.rank and buffer.dtype is result.dtype and valid == buffer.shape:
        return buffer
    value = read_whole(buffer, valid=valid)
    value = converted(value, result.dtype) if is_tensor(result) else value
    return as_zero_dim(value) if is_zero_dim(result) else as_language_value(value)


def _seeds(results: list[Any], written: list[Buffer], given: Any) -> dict[Buffer, Seed]:
    if given is None and len(results) == 1 and not getattr(results[0], "rank", 0):
        given = 1.0
    gradients = list(given) if isinstance(given, tuple | list) else [] if given is None else [given]
    if not results + written:
        raise CompileError("the kernel has no gradient, as it neither returns nor writes a float")
    if not gradients or len(gradients) not in (len(results), len(results + written)):
        listed = [*map(describe, results), *(f"`{buffer.name}`, which it writes" for buffer in written)]
        raise CompileError(
            f"{SEEDS} must hold a gradient for each of the kernel's float results, but holds {len(gradients)}",
            f"those are {'; '.join(listed)}. Pass {SEEDS}= in their shapes; ones give the gradient of their sum",
        )
    seeds: dict[Buffer, Seed] = {}
    for place, (output, gradient) in enumerate(zip(results + written, gradients, strict=False)):
        if gradient is not None:
            is_in_place = isinstance(output, Buffer) and (place >= len(results) or output.role == "local")
            buffer = output if is_in_place and output not in seeds else _stored(output)
            seeds[buffer] = _seed(output, gradient)
    return seeds


def _stored(output: Any) -> Buffer:
    value = as_tensor(output, "the result") if is_tensor(output) else as_scalar(output, "the result")
    write(Window.at(buffer := memory("result", value.dtype.compute, value.shape)), value)
    return buffer


def _seed(output: Any, gradient: Any) -> Seed:
    reason = f"{SEEDS} has {describe(gradient)} for a result that is {describe(output)}"
    rank, is_number = getattr(output, "rank", 0), type(gradient) in (int, float, complex)
    if (
        isinstance(output, Buffer) and output.shape == (ONE,) and isinstance(gradient, ZeroDimBuffer)
    ):  # written, and of rank 0
        gradient = gradient.buffer
    if not (is_number or _is_float(gradient)) or getattr(gradient, "rank", 0) != rank:
        raise CompileError(reason)
    if not rank:
        return lambda: as_scalar(gradient * 1.0 if is_number else gradient, SEEDS)
    for extent, size in zip(valid_of(output), gradient.shape, strict=True):
        _require_equal(extent, size, reason)
    return _buffer_of(SEEDS, gradient)


def _with_tensors_zeroed(body: Block) -> Block:
    """Zeroes local tensors. An unwritten element is harmless forwards, but backwards 0 times its NaN would spread."""
    first_uses: dict[Buffer, Statement] = {}
    for statement in tile.walk(body):
        if buffer := tile.buffer_touched(statement):
            first_uses.setdefault(buffer, statement)

    def zeroed(block: Block) -> Block:
        outer, current().block = current().block, []
        for statement in block:
            current().emit(tile.map_blocks(statement, zeroed))
            if isinstance(statement, tile.Alloc) and (buffer := statement.buffer).role == "local":
                first = first_uses.get(buffer)
                is_filled = isinstance(first, tile.Write) and first in block and is_whole(first.window, first.extents)
                if _is_float(buffer) and not is_filled:
                    write(Window.at(buffer), filled(0, buffer.dtype, buffer.shape))
        statements, current().block = current().block, outer
        return tuple(statements)

    return zeroed(body)


def _delivered(adjoint: Adjoint, primal: Any) -> Any:
    if isinstance(primal, Buffer) and adjoint.is_in_memory and not primal.dtype.is_half:
        return adjoint.memory()
    is_boxed = isinstance(primal, ZeroDimBuffer) or (primal.dtype.kind == "complex" and not primal.rank)
    shape = (ONE,) if is_boxed else primal.shape
    total = converted(widened(adjoint.total() or filled(0, primal.dtype, shape), shape), primal.dtype)
    total = arrange(total, [None], ()) if is_boxed else total
    return as_zero_dim(total) if isinstance(primal, ZeroDimBuffer) else as_language_value(total)
