"""What Linux reports about this CPU, and how much of it the process may use."""

import functools
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from tilec_runtime.errors import ArgumentError

_CPUINFO = Path("/proc/cpuinfo")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_SKYLAKE_MODELS = {str(model) for model in (0x4E, 0x55, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6)}


@functools.cache
def features() -> frozenset[str]:
    """The instruction set extensions, spelled as in /proc/cpuinfo: `avx512f`, `fma`, `asimd`."""
    return frozenset(_cpuinfo("flags", "Features").split())


def model_name() -> str:
    return _cpuinfo("model name") or platform.machine()


def vendor() -> str:
    return _cpuinfo("vendor_id")


@functools.cache
def has_jump_erratum() -> bool:
    """Skylake and its heirs to Comet Lake decode anew, each time, code with a jump on a 32-byte boundary."""
    return (vendor(), _cpuinfo("cpu family")) == ("GenuineIntel", "6") and _cpuinfo("model") in _SKYLAKE_MODELS


def default_threads() -> int:
    """OMP_NUM_THREADS, else the CPUs that the process may run on, capped by its rank's share of the cgroup's quota."""
    if setting := os.environ.get("OMP_NUM_THREADS", "").strip():
        outermost = setting.partition(",")[0].strip()
        if not outermost.isdecimal() or int(outermost) < 1:
            raise ArgumentError(f"OMP_NUM_THREADS must be a positive integer, not {setting!r}")
        return int(outermost)
    local_ranks = int(os.environ.get("MPI_LOCALNRANKS") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or 1)
    return max(1, min(len(os.sched_getaffinity(0)), min([os.cpu_count() or 1, *_cgroup_quotas()]) // local_ranks))


def _cpuinfo(*labels: str) -> str:
    for line in _read(_CPUINFO).splitlines():
        label, _, value = line.partition(":")
        if label.strip() in labels:
            return value.strip()
    return ""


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
        return path.read_text()
    except OSError:
        return ""
