"""Generates the fast path: a function that repeats a call on other arguments with the same keys.

For `y = softmax(x)` it is:

    def fast_path(a0, out):
        r0 = allocate_r0()
        if status := entry(pointer, id(a0), id(r0)):
            return stopped(status, (a0,), out)
        return r0
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tilec.ir.memory import Buffer
from tilec.jit.binding import aliasing, results
from tilec.jit.binding.arguments import Operand, boxed, convert_scalar
from tilec.jit.compiled import CompiledKernel, is_passed_by_value
from tilec.jit.slow_path import Call
from tilec_runtime import launch

Fallback = Callable[[tuple[Any, ...], Any], Any]


def make_fast_path(
    call: Call, values: dict[str, Any], out: Any, slow_path: Fallback, redispatch: Fallback
) -> Callable[..., Any] | None:
    """None if the call copied something, or took another library's array, or a Scalar as an array of any kind.

    If its checks fail, a call falls back to the `slow_path`. If a guard fails, `redispatch` makes another fast path.
    """
    compiled, arguments = call.compiled, call.arguments
    numbers = [*arguments.scalars, *arguments.boxed]
    if (
        compiled is None
        or any(operand.is_copied or operand.is_foreign for operand in call.given.values())
        or not all(isinstance(values[name], complex | float | int | np.generic) for name in numbers)
    ):
        return None
    descriptor = _checking_descriptor(call, compiled)
    closure: dict[str, Any] = {
        "entry": call.entry.call,
        "pointer": descriptor.pointer,
        "stopped": partial(_stopped, compiled, (call.entry, descriptor), slow_path),
    }
    parameters = {name: f"a{k}" for k, name in enumerate(values)}
    inside = {path: f"t{k}" for k, path in enumerate([*arguments.routes, *arguments.boxed])}
    variables = {parameter.buffer: (parameters | inside)[parameter.name] for parameter in call.signature.parameters}
    variables |= {buffer: f"r{k}" for k, buffer in enumerate(call.signature.result_buffers)}

    listed = "".join(f"{variable}, " for variable in parameters.values())
    body = []
    if failure_test := call.specialisation.guards.failure_test():
        closure |= failure_test[1] | {"redispatch": redispatch}
        body += [f"if {failure_test[0]}:", f"    return redispatch(({listed}), out)"]
    for path, (name, route) in arguments.routes.items():
        steps = {f"{inside[path]}_step{k}": step for k, step in enumerate(route)}
        closure |= steps
        body.append(
            f"{inside[path]} = {''.join(f'{step}(' for step in reversed(steps))}{parameters[name]}{')' * len(steps)}"
        )
    closure["boxed"] = boxed
    body += [f"{inside[name]} = boxed({parameters[name]})" for name in arguments.boxed]
    if call.outputs:
        body.append(f"{', '.join(variables[buffer] for buffer in call.outputs)}{',' * _is_sequence(out)} = out")
    tensors = {variables[buffer]: operand for buffer, operand in call.given.items() if operand.adapter}
    for adapter in dict.fromkeys(filter(None, (operand.adapter for operand in tensors.values()))):
        check = adapter.fast_path_check({name: x.array for name, x in tensors.items() if x.adapter is adapter})
        closure |= check.names | {"slow_path": slow_path}
        body += [*check.lines, "if not fits:", f"    return slow_path(({listed}), out)"]
    for buffer, allocate in call.allocators.items():
        closure[f"allocate_{variables[buffer]}"] = allocate
        body.append(f"{variables[buffer]} = allocate_{variables[buffer]}()")
    for buffer in call.written:
        if owner := call.given[buffer].adapter:
            closure[f"note_write_{variables[buffer]}"] = owner.write_notifier()
            body.append(f"note_write_{variables[buffer]}({variables[buffer]})")

    passed = {
        buffer: operand.adapter.address_source(variables[buffer])
        if operand.adapter
        else f"id({variables[buffer]}{'._data' * bool(operand.packing)})"
        for buffer, operand in call.operands.items()
    }
    passed |= {buffer: f"{name}_address" for buffer, name in variables.items() if name in tensors}
    for parameter in call.signature.parameters:
        if not parameter.axes:
            variable, dtype = parameters[parameter.name], arguments.kinds[parameter.name].dtype
            closure[f"convert_{variable}"] = partial(convert_scalar, parameter.name, dtype)
            is_ready = type(values[parameter.name]) is float and dtype.kind == "float"
            passed[parameter.buffer] = variable if is_ready else f"convert_{variable}({variable})"
    body += [
        f"if status := entry(pointer, {', '.join(passed[buffer] for buffer in compiled.passed)}):",
        f"    return stopped(status, ({listed}), out)",
        f"return {_returned(call, variables, closure)}",
    ]
    lines = "\n        ".join(body)
    source = f"def close({', '.join(closure)}):\n    def fast_path({listed}out):\n        {lines}\n    return fast_path"
    return _compile(source)(**closure)


def _is_sequence(out: Any) -> bool:
    return isinstance(out, tuple | list)


def _returned(call: Call, variables: dict[Buffer, str], closure: dict[str, Any]) -> str:
    signature = call.signature
    if signature.groups or any(result.valid for result in signature.results):
        buffers = signature.result_buffers
        pack = partial(results.as_returned, signature, fresh=not call.outputs)
        closure["pack"] = lambda *things: pack(dict(zip(buffers, things, strict=True)))
        return f"pack({', '.join(variables[buffer] for buffer in buffers)})"
    parts = [variables[result.buffer] + ".item()" * (result.buffer.rank == 0) for result in signature.results]
    return f"({''.join(f'{part}, ' for part in parts)})" if signature.returns_tuple else "".join(parts)


@lru_cache(maxsize=256)
def _compile(source: str) -> Callable[..., Callable[..., Any]]:
    namespace: dict[str, Callable[..., Callable[..., Any]]] = {}
    exec(compile(source, "<tilec fast path>", "exec"), namespace)
    return namespace["close"]


def _stopped(
    compiled: CompiledKernel, _kept_alive: object, slow_path: Fallback, status: int, values: tuple[Any, ...], out: Any
) -> Any:
    """Holding the library and the descriptor here keeps them alive for as long as the fast path is."""
    if status == launch.DECLINED:
        return slow_path(values, out)
    raise compiled.error()


def _checking_descriptor(call: Call, compiled: CompiledKernel) -> launch.Descriptor:
    """One with which C checks what depends on addresses: alignment, overlap, and that arrays can be written."""
    pointers = [buffer for buffer in compiled.passed if not is_passed_by_value(buffer)]
    occupied = [buffer for buffer in pointers if buffer in call.given and call.given[buffer].array.size]
    pairs = [
        launch.Pair(
            pointers.index(first),
            pointers.index(second),
            (first, second) in compiled.in_place
            and aliasing.have_same_layout(call.given[first].array, call.given[second].array),
        )
        for first, second in aliasing.hazards(occupied, call.written)
    ]
    return call.descriptor(
        compiled, [_extent(call.operands[buffer], buffer in call.written) for buffer in pointers], pairs
    )


def _extent(operand: Operand, written: bool) -> launch.Operand:
    array = operand.array
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    high = sum(reach for reach in reaches if reach > 0) + array.itemsize if array.size else low
    alignment = 1 if operand.may_be_read_unaligned and not written else operand.dtype.real.size
    return launch.Operand(low, high, alignment, not operand.adapter, written)
