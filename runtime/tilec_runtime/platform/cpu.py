"""What Linux reports about this CPU, and how much of it the process may use."""

import functools
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import openmp

_CPUINFO = Path("/proc/cpuinfo")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_SKYLAKE_MODELS = {str(model) for model in (0x4E, 0x55, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6, 0xAE)}
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


@functools.cache
def features() -> frozenset[str]:
    """The instruction set extensions, spelled as in /proc/cpuinfo: `avx512f`, `fma`, `asimd`."""
    return frozenset(_cpuinfo("flags", "Features").split())


def model_name() -> str:
    """Linux names no model on Arm, but numbers the maker and each kind of core."""
    if parts := sorted(set(_values(_CPUINFO, "CPU part"))):
        return f"Arm, implementer {_cpuinfo('CPU implementer')}, part {' and '.join(parts)}"
    return reported_name()


def reported_name() -> str:
    return _cpuinfo("model name") or platform.machine()


def vendor() -> str:
    return _cpuinfo("vendor_id")


@functools.cache
def has_jump_erratum() -> bool:
    """Skylake and its heirs to Comet Lake decode anew, each time, code with a jump on a 32-byte boundary."""
    return (vendor(), _cpuinfo("cpu family")) == ("GenuineIntel", "6") and _cpuinfo("model") in _SKYLAKE_MODELS


def default_threads() -> int:
    """OMP_NUM_THREADS, else the CPUs that the process may run on, capped by its rank's share of those and the quota."""
    if setting := os.environ.get("OMP_NUM_THREADS", "").strip():
        outermost = setting.partition(",")[0].strip()
        if not outermost.isdecimal() or int(outermost) < 1:
            raise ArgumentError(f"OMP_NUM_THREADS must be a positive integer, not {setting!r}")
        return int(outermost)
    own = os.sched_getaffinity(0) | openmp.bound_cpus()
    local_ranks = int(next(filter(None, map(os.environ.get, _LOCAL_RANKS)), 1))
    # A rank may have been bound to its share already, so only the launcher's affinity shows what they all have.
    shared = own | os.sched_getaffinity(_launcher()) if local_ranks > 1 else own
    return max(1, min(len(own), min([len(shared), *_cgroup_quotas()]) // local_ranks))


def _launcher() -> int:
    """The nearest ancestor that is not part of this rank, as a script that wraps it would be."""
    pid = os.getppid()
    while any(f"\0{name}=" in "\0" + _read(Path(f"/proc/{pid}/environ")) for name in _LOCAL_RANKS):
        pid = int(next(_values(Path(f"/proc/{pid}/status"), "PPid"), 0))
    return pid


def _cpuinfo(*labels: str) -> str:
    return next(_values(_CPUINFO, *labels), "")


def _values(path: Path, *labels: str) -> Iterator[str]:
    for line in _read(path).splitlines():
        label, _, value = line.partition(":")
        if label.strip() in labels:
            yield value.strip()


def _cgroup_quotas() -> Iterator[int]:
    """The quota, in whole CPUs, of each cgroup that holds this process; those of its ancestors bind it too."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, files = _CGROUP_ROOT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = _CGROUP_ROOT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            match [word for file in files for word in _read(root / group / file).split()]:
                case [quota, period] if quota.isdecimal():
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
