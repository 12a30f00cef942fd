"""What Linux says of the CPU and of processes, and how it links and preloads libraries."""

import contextlib
import ctypes
import itertools
import math
import mmap
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

LIBRARY_SUFFIX = ".so"
LINK_FLAGS: tuple[str, ...] = ("-shared", "-lm")
PRELOAD = "LD_PRELOAD"
GCC_SANITIZER = "libasan.so"

_libc = ctypes.CDLL(None)
_images_opened = itertools.count()
_CPUINFO = Path("/proc/cpuinfo")
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_STAT = Path("/proc/self/stat")
_STAT_FLAGS, _PF_FORKNOEXEC = 6, 0x40  # the place of the kernel's flags after the process's name, and one of them


def clang_sanitizers() -> list[str]:
    return ["libclang_rt.asan.so", f"libclang_rt.asan-{platform.machine()}.so"]


@contextlib.contextmanager
def as_file(image: bytes) -> Iterator[str]:
    """A path from which `dlopen` can load these bytes, even where no folder may be written or executed from."""
    with os.fdopen(os.memfd_create("tilec"), "wb") as file:
        file.write(image)
        file.flush()
        # dlopen takes a path that it has seen for the same library, and descriptors are reused. So each is spelt anew.
        detour = "".join("./" if bit == "1" else ".//" for bit in f"{next(_images_opened):b}")
        yield f"/proc/self/fd/{detour}{file.fileno()}"


def features() -> frozenset[str]:
    return frozenset(_cpuinfo("flags", "Features").split())


def model_name() -> str:
    """The CPU's model. On Arm, Linux names none, but numbers the maker and each kind of core."""
    if parts := sorted(set(_values(_CPUINFO, "CPU part"))):
        return f"Arm, implementer {_cpuinfo('CPU implementer')}, part {' and '.join(parts)}"
    return reported_name()


def reported_name() -> str:
    return _cpuinfo("model name") or platform.machine()


def vendor_family_and_model() -> tuple[str, str, str]:
    return _cpuinfo("vendor_id"), _cpuinfo("cpu family"), _cpuinfo("model")


def cache_sizes() -> tuple[int, int]:
    """Those of the first two levels for data, or 0. The kernel writes them as `48K`."""
    sizes = {}
    for cache in _CACHES.glob("index*"):
        if _read(cache / "type").strip() != "Instruction":
            sizes[_read(cache / "level").strip()] = int(_read(cache / "size").strip().removesuffix("K") or 0) << 10
    return sizes.get("1", 0), sizes.get("2", 0)


def own_cpus() -> set[int]:
    return os.sched_getaffinity(0)


def launchers_cpus(is_of_rank: Callable[[str], bool]) -> set[int]:
    """The CPUs that the MPI launcher may run on. `is_of_rank` tells the variables that it sets for a rank."""
    return os.sched_getaffinity(_launcher(is_of_rank))


def _launcher(is_of_rank: Callable[[str], bool]) -> int:
    """The nearest ancestor that has no variable of a rank's, as a script that wraps this one would."""
    pid = os.getppid()
    while any(is_of_rank(setting.partition("=")[0]) for setting in _read(Path(f"/proc/{pid}/environ")).split("\0")):
        pid = int(next(_values(Path(f"/proc/{pid}/status"), "PPid"), 0))
    return pid


def is_forked() -> bool:
    """Whether this process is still the copy that `fork` made, with no `exec` since."""
    after_name = _read(_OWN_STAT).rpartition(")")[2].split()
    return bool(after_name and int(after_name[_STAT_FLAGS]) & _PF_FORKNOEXEC)


def quotas() -> Iterator[int]:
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


def _cpuinfo(*labels: str) -> str:
    return next(_values(_CPUINFO, *labels), "")


def _values(path: Path, *labels: str) -> Iterator[str]:
    """The values of those labels in a /proc file, lazily: /proc/cpuinfo is slow to read whole on many CPUs."""
    try:
        with path.open(errors="replace") as lines:
            for line in lines:
                label, _, value = line.partition(":")
                if label.strip() in labels:
                    yield value.strip()
    except OSError:
        return


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def ask_for_huge_pages(address: int, size: int) -> None:
    skipped = -address % mmap.PAGESIZE
    _libc.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped), mmap.MADV_HUGEPAGE)
