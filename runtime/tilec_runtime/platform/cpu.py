"""This CPU, and how much of it the process may use."""

import functools
import os
from typing import NamedTuple

from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import openmp, system

_SKYLAKE_MODELS = {str(model) for model in (0x4E, 0x55, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6, 0xAE)}
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")

model_name, reported_name = system.model_name, system.reported_name


@functools.cache
def features() -> frozenset[str]:
    """The instruction set extensions, as Linux names them: `avx512f`, `fma`, `asimd`."""
    return system.features()


class CacheSizes(NamedTuple):
    """A core's first-level data cache and its second-level one, in bytes."""

    first: int
    second: int


@functools.cache
def cache_sizes() -> CacheSizes:
    """They are clamped to the range that suits the cost model, which also serves a system that does not say."""
    first, second = system.cache_sizes()
    return CacheSizes(min(max(first, 32 << 10), 64 << 10), min(max(second, 512 << 10), 2 << 20))


def vendor() -> str:
    return system.vendor_family_and_model()[0]


@functools.cache
def has_jump_erratum() -> bool:
    """Whether the CPU has Intel's JCC erratum (Skylake to Comet Lake), which slows jumps on 32-byte boundaries."""
    maker, family, model = system.vendor_family_and_model()
    return (maker, family) == ("GenuineIntel", "6") and model in _SKYLAKE_MODELS


def default_threads() -> int:
    """OMP_NUM_THREADS, else the CPUs that the process may run on, capped by its rank's share of those and the quota."""
    if setting := os.environ.get("OMP_NUM_THREADS", "").strip():
        outermost = setting.partition(",")[0].strip()
        if not outermost.isdecimal() or int(outermost) < 1:
            raise ArgumentError(f"OMP_NUM_THREADS must be a positive integer, not {setting!r}")
        return int(outermost)
    own = system.own_cpus() | openmp.bound_cpus()
    local_ranks = int(next(filter(None, map(os.environ.get, _LOCAL_RANKS)), 1))
    # A rank may have been bound to its share already, so only the launcher's affinity shows what they all have.
    shared = own | system.launchers_cpus(_LOCAL_RANKS.__contains__) if local_ranks > 1 else own
    return max(1, min(len(own), min([len(shared), *system.quotas()]) // local_ranks))
