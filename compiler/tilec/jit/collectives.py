"""Performs the collectives that a running kernel asks for."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec.diagnostics import Span
from tilec.ir.dtypes import DTYPES
from tilec.jit.binding.arguments import Array
from tilec.jit.options import Options
from tilec_runtime.collectives import exchange, reduce_scatter_by_shards
from tilec_runtime.errors import KernelError
from tilec_runtime.ranks import Group

if TYPE_CHECKING:
    from tilec.ir.tile import Collective


def for_interpreter(options: Options, collective: Collective, source: Array, destination: Array) -> None:
    names = collective.kind, collective.combine, collective.value.dtype.name
    _perform(collective.span, exchange, options.group, *names, source, destination)


class ForCompiled:
    """Serves one call of a kernel."""

    def __init__(self, group: Group, sites: tuple[Span, ...]) -> None:
        self._group, self._sites, self._distances = group, sites, cycle(range(1, group.size + 1))

    def __call__(
        self, site: int, channel: int, kind: str, combine: str, dtype: str, source: int, destination: int,
        shape: tuple[int, ...],
    ) -> None:  # fmt: skip
        group, held, count = self._group, DTYPES[dtype].compute.numpy, math.prod(shape)

        def array(address: int, size: int) -> Array:
            return np.frombuffer(memoryview((ctypes.c_char * (size * held.itemsize)).from_address(address)), held)

        if kind == "receive":
            with group.progress.finished(channel) as result:
                array(destination, result.size)[:] = result
            return
        size = {"all_reduce": count, "all_gather": count * group.size}.get(kind, count // group.size)
        if kind == "shard":
            distance = next(self._distances)
            shard = array(source, count).reshape(group.size, size)[(group.rank + distance) % group.size]
            if distance == 1:
                perform = partial(_perform, self._sites[site], reduce_scatter_by_shards, group, combine, dtype, shape)
                group.start(channel, perform, shard, size)
            else:
                group.progress.add(shard)
            return
        perform = partial(_perform, self._sites[site], exchange, group, kind, combine, dtype)
        given = array(source, count).reshape(shape)
        if destination:
            group.progress.wait_all()
            perform(given, array(destination, size))
        else:  # a send, whose result is received later
            group.start(channel, perform, given, size)


def _perform(span: Span, collective: Callable[..., None], group: Group, *arguments: Any) -> None:
    try:
        collective(group, *arguments)
    except KernelError as error:
        raise KernelError(f"{error}\nrank {group.rank} was waiting at {span}") from None
