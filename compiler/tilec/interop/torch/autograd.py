"""Autograd and the transforms of `torch.func`. To them a kernel writes nothing, and returns the new contents too."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch

from tilec.interop.torch.forms import Form, Template, as_tensor, for_gradient
from tilec.interop.torch.tracers import forward_mode_error


def recorded(template: Template, form: Form, tensors: Sequence[Any], *, is_transformed: bool = False) -> list[Any]:
    """The flat results."""
    function = _Transformed if is_transformed else _Recorded
    outputs = function.apply(template, form, *_with_copies(form, tensors))
    count = len(form.signature.results)
    for place, contents in zip(form.written, outputs[count:], strict=True):
        tensors[place].copy_(contents)
    return list(outputs[:count])


def _with_copies(form: Form, tensors: Sequence[Any]) -> list[Any]:
    return [tensor.clone() if place in form.written else tensor for place, tensor in enumerate(tensors)]


def _forward(template: Template, form: Form, *tensors: Any) -> tuple[Any, ...]:
    own = _with_copies(form, tensors)
    return (*form.flat(template.call(template.kernel, template.filled(own))), *(own[place] for place in form.written))


def _remember(context: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
    template, _, *tensors = inputs
    context.template = template.with_own_arrays()
    context.are_float = [output.is_floating_point() for output in outputs]
    context.save_for_backward(*tensors)


def _backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
    template, tensors = context.template, context.saved_tensors
    wanted = {
        path: x
        for path, x, is_wanted in zip(template.paths, tensors, context.needs_input_grad[2:], strict=True)
        if is_wanted
    }
    values = for_gradient(template.filled(tensors), list(compress(seeds, context.are_float)))
    gradients = dict(zip(wanted, template.call(template.kernel._gradient(tuple(wanted)), values), strict=True))
    return (
        None,
        None,
        *(as_tensor(gradients[path], wanted[path].dtype) if path in wanted else None for path in template.paths),
    )


def _refuse_forward_mode(*_: Any) -> None:
    raise forward_mode_error("an argument")


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """In the form that costs least, which the transforms do not take."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
        outputs = _forward(*inputs)
        _remember(context, inputs, outputs)
        return outputs

    backward, jvp = staticmethod(_backward), staticmethod(_refuse_forward_mode)


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    forward, setup_context = staticmethod(_forward), staticmethod(_remember)
    backward, jvp = staticmethod(_backward), staticmethod(_refuse_forward_mode)

    @staticmethod
    def vmap(batch: Any, dims: tuple[int | None, ...], template: Template, form: Form, *tensors: Any) -> Any:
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
        columns = zip(*(_forward(template, form, *each) for each in members), strict=True)
        outputs = tuple(torch.stack(column)[: batch.batch_size] for column in columns)
        return outputs, (0,) * len(outputs)
