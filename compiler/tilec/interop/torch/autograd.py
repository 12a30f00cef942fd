"""Kernels under autograd and `torch.func`. To those a kernel is pure: it returns what it would have written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import torch

from tilec.gradients.request import Derivation
from tilec.interop.torch.flattening import CallSpec, OutputSpec, as_tensor, for_gradient
from tilec.interop.torch.residuals import forward_part
from tilec.interop.torch.tensors import forward_mode_error


def recorded(call: CallSpec, outputs: OutputSpec, tensors: Sequence[Any], *, is_transformed: bool = False) -> list[Any]:
    """Runs the call as one node of the autograd graph, and returns its flat results."""
    function = _Transformed if is_transformed else _Recorded
    flat = function.apply(call, outputs, *_with_copies(outputs, tensors))
    count = len(outputs.signature.results)
    for place, contents in zip(outputs.written, flat[count:], strict=True):
        tensors[place].copy_(contents)
    return list(flat[:count])


def _with_copies(outputs: OutputSpec, tensors: Sequence[Any]) -> list[Any]:
    return [tensor.clone() if place in outputs.written else tensor for place, tensor in enumerate(tensors)]


def _forward(call: CallSpec, outputs: OutputSpec, *tensors: Any) -> tuple[Any, ...]:
    own = _with_copies(outputs, tensors)
    return (*outputs.flat(call.run(call.kernel, call.filled(own))), *(own[place] for place in outputs.written))


def _forward_part(context: Any, call: CallSpec, outputs: OutputSpec, *tensors: Any) -> Derivation | None:
    wanted = tuple(compress(call.paths, context.needs_input_grad[2:]))
    if outputs.pairs is None or not wanted:
        return None
    if wanted not in outputs.pairs:
        outputs.pairs[wanted] = forward_part(
            call.kernel, call.examples(tensors), wanted, len(outputs.signature.results)
        )
    return outputs.pairs[wanted]


def _save_for_backward(
    context: Any,
    inputs: tuple[Any, ...],
    flat: Sequence[Any],
    part: Derivation | None = None,
    residuals: Sequence[Any] = (),
) -> None:
    call, _, *tensors = inputs
    context.call, context.part = call.with_own_arrays(), part
    context.are_float = [output.is_floating_point() or output.is_complex() for output in flat]
    context.save_for_backward(*tensors, *residuals)


def _backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
    call, saved = context.call, context.saved_tensors
    tensors, residuals = saved[: len(call.paths)], saved[len(call.paths) :]
    wanted = {
        path: x
        for path, x, is_wanted in zip(call.paths, tensors, context.needs_input_grad[2:], strict=True)
        if is_wanted
    }
    derivation, given = Derivation(tuple(wanted)), [_resolved(x) for x in compress(seeds, context.are_float)]
    # A gradient of this gradient must see how the residuals depend on the inputs, so it has them computed again.
    if context.part and not torch.is_grad_enabled():
        derivation, given = replace(context.part, part="backward"), [*given, *residuals]
    values = for_gradient(call.filled(tensors), given)
    gradients = dict(zip(wanted, call.run(call.kernel.derived(derivation), values), strict=True))
    return (
        None,
        None,
        *(as_tensor(gradients[path], wanted[path].dtype) if path in wanted else None for path in call.paths),
    )


def _resolved(seed: Any) -> Any:
    """PyTorch's own gradients of complex ops may be lazy views."""
    return seed.resolve_conj().resolve_neg()


def _refuse_forward_mode(*_: Any) -> None:
    raise forward_mode_error("an argument")


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """In the form that costs least, which the transforms do not take."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
        call, outputs, *tensors = inputs
        part, count = _forward_part(context, *inputs), len(outputs.signature.results) + len(outputs.written)
        flat = outputs.flat(call.run(call.kernel.derived(part), call.filled(tensors))) if part else _forward(*inputs)
        _save_for_backward(context, inputs, flat[:count], part, flat[count:])
        return tuple(flat[:count])

    backward, jvp = staticmethod(_backward), staticmethod(_refuse_forward_mode)


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    forward, setup_context = staticmethod(_forward), staticmethod(_save_for_backward)
    backward, jvp = staticmethod(_backward), staticmethod(_refuse_forward_mode)

    @staticmethod
    def vmap(batch: Any, dims: tuple[int | None, ...], call: CallSpec, outputs: OutputSpec, *tensors: Any) -> Any:
        """One call for each member. An empty batch still has shapes, which a call on zeros gives."""

        def member(tensor: Any, dim: int | None, k: int) -> Any:
            return (
                tensor
                if dim is None
                else tensor.select(dim, k)
                if batch.batch_size
                else tensor.sum(dim, dtype=tensor.dtype)
            )

        members = (map(member, tensors, dims[2:], [k] * len(tensors)) for k in range(max(1, batch.batch_size)))
        columns = zip(*(_forward(call, outputs, *each) for each in members), strict=True)
        flat = tuple(torch.stack(column)[: batch.batch_size] for column in columns)
        return flat, (0,) * len(flat)
