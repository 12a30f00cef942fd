"""The OpenMP runtimes in this process: the system's, and any that another library brought."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

from tilec_runtime.platform import system

# None is whichever has made its symbols the process's, as PyTorch's does under any name.
_NAMES = (None, "libgomp.so.1", "libomp.so.5", "libomp.so", "libiomp5.so")
_PAUSE_HARD = 2

pool_is_unusable = ctypes.c_bool()
"""In a forked child: OpenMP would wait for threads that only the parent has. Kernels read this at each call."""
_forking = threading.local()


def bound_cpus() -> set[int]:
    """The CPUs that OMP_PROC_BIND or OMP_PLACES has threads bound to. The caller's affinity is then just one place."""
    binding = (each for each in _runtimes() if hasattr(each, "omp_get_num_places") and each.omp_get_proc_bind())
    return {cpu for runtime in binding for cpu in _cpus_of_places(runtime)}


def _cpus_of_places(runtime: ctypes.CDLL) -> Iterator[int]:
    for place in range(runtime.omp_get_num_places()):
        cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cpus)
        yield from cpus


def _runtimes() -> list[ctypes.CDLL]:
    loaded = []
    for name in _NAMES:
        with contextlib.suppress(OSError):
            loaded.append(ctypes.CDLL(name, os.RTLD_NOLOAD))
    return [library for library in loaded if hasattr(library, "omp_get_max_threads")]


def _survives_fork(runtime: ctypes.CDLL) -> bool:
    """Whether the runtime is LLVM's, which handles a fork by itself."""
    return hasattr(runtime, "__kmpc_fork_call")


def _release_pool(runtime: ctypes.CDLL) -> bool:
    """Ends the runtime's threads, and returns whether a child could now start its own. GCC 8 and older cannot."""
    if _survives_fork(runtime):
        return True
    return hasattr(runtime, "omp_pause_resource_all") and runtime.omp_pause_resource_all(_PAUSE_HARD) == 0


def _before_fork() -> None:
    # Releasing a lost pool would wait for its threads too.
    _forking.has_released = not pool_is_unusable.value and all(map(_release_pool, _runtimes()))


def _in_parent() -> None:
    _forking.has_released = False


def _in_child() -> None:
    # A server that forks from C may tell Python only afterwards.
    pool_is_unusable.value = not vars(_forking).pop("has_released", False)


# Nobody released the pool for a fork that came before this import.
pool_is_unusable.value = system.is_forked() and not all(map(_survives_fork, _runtimes()))
# Before any kernel has run, since PyTorch may have started the pool.
os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
