"""Performs the collectives that a running kernel asks for."""

from __future__ import annotations

import ctypes
import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tilec.diagnostics import Span
from tilec.ir.dtypes import DTYPES
from tilec.launch.arguments import Array
from tilec.launch.options import Options
from tilec_runtime.collectives import exchange
from tilec_runtime.errors import KernelError
from tilec_runtime.ranks import Group

if TYPE_CHECKING:
    from tilec.ir.tile import Collective


def for_interpreter(options: Options, collective: Collective, source: Array, destination: Array) -> None:
    names = collective.kind, collective.combine, collective.value.dtype.name
    _exchange(options.group, collective.span, *names, source, destination)


def for_compiled(
    group: Group, sites: tuple[Span, ...], site: int, channel: int, kind: str, combine: str, dtype: str,
    source: int, destination: int, shape: tuple[int, ...],
) -> None:  # fmt: skip
    held, count = DTYPES[dtype].held.numpy, math.prod(shape)

    def array(address: int, size: int) -> Array:
        return np.frombuffer(memoryview((ctypes.c_char * (size * held.itemsize)).from_address(address)), held)

    if kind == "receive":
        with group.courier.finished(channel) as result:
            array(destination, result.size)[:] = result
        return
    size = {"all_reduce": count, "reduce_scatter": count // group.size, "all_gather": count * group.size}[kind]
    perform, given = partial(_exchange, group, sites[site], kind, combine, dtype), array(source, count).reshape(shape)
    if destination:
        group.courier.settle()
        perform(given, array(destination, size))
    else:  # a send, whose result is received later
        group.start(channel, perform, given, size)


def _exchange(group: Group, span: Span, kind: str, combine: str, dtype: str, source: Array, destination: Array) -> None:
    try:
        exchange(group, kind, combine, dtype, source, destination)
    except KernelError as error:
        raise KernelError(f"{error}\nrank {group.rank} was waiting at {span}") from None
