"""A kernel's options: its target, threads, tile shapes and communicator, and whether it is interpreted."""

from __future__ import annotations

from dataclasses import astuple, dataclass, fields, replace
from typing import Any, Literal

from tilec.ir.schedule import Schedule, Trace
from tilec.ir.signature import Signature, Tiles, Variant
from tilec.jit import tuning
from tilec_runtime.caching import cached_property
from tilec_runtime.errors import ArgumentError
from tilec_runtime.launch import ThreadCount
from tilec_runtime.platform import cpu, switches
from tilec_runtime.ranks import Group, group_of
from tilec_runtime.targets import Target, resolve_target

MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the environment, which is read when it first matters."""

    target: str | None = None
    threads: int | None = None
    interpret: bool | None = None
    tiles: Tiles | Literal["auto"] | None = None
    comm: Any = None
    tuned: bool = True
    """Whether a tuning record may replace the default schedule."""
    trace: Trace = ()
    stop_at_nan: bool = False
    any_sizes: bool = False
    """Whether one variant serves all sizes of a layout, so that no new size ever waits for the compiler."""

    def as_data(self) -> dict[str, Any]:
        """For a pickle: the fields, without what has been learnt of this process and CPU."""
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        return data | ({"tiles": astuple(self.tiles)} if isinstance(self.tiles, Tiles) else {})

    @staticmethod
    def from_data(data: dict[str, Any]) -> Options:
        options = Options(**data)
        return replace(options, tiles=Tiles(*data["tiles"])) if isinstance(data["tiles"], tuple) else options

    def schedule_for(self, signature: Signature, variant: Variant, target: Target) -> Schedule:
        """The one asked for, else the one that `tilec tune` found best."""
        record = tuning.find(signature, variant, target) if self.tiles is None and self.tuned else None
        return record.schedule if record else Schedule(self.tiles, self.trace)

    @property
    def group(self) -> Group:
        return group_of(self.comm)

    @cached_property
    def runnable_target(self) -> Target:
        return resolve_target(self.target)

    @cached_property
    def thread_count(self) -> ThreadCount:
        return ThreadCount(
            self.threads or min(cpu.default_threads(), MAX_THREADS), inherits_openmp_count=not self.threads
        )

    @cached_property
    def interprets(self) -> bool:
        return self.stop_at_nan or (switches.is_on("TILEC_INTERPRET") if self.interpret is None else self.interpret)


def checked_options(
    target: Any, threads: Any, interpret: Any, tiles: Any, comm: Any, stop_at_nan: Any
) -> dict[str, Any]:
    """The fields of Options that were given."""
    if target is not None:
        resolve_target(str(target), runnable=False)
    if threads is not None and not (_is_size(threads) and threads <= MAX_THREADS):
        raise ArgumentError(f"threads must be an integer from 1 to {MAX_THREADS}, not {threads!r}")
    for name, flag in (("interpret", interpret), ("stop_at_nan", stop_at_nan)):
        if flag not in (None, True, False):
            raise ArgumentError(f"{name} must be True or False, not {flag!r}")
    if isinstance(tiles, list | tuple) and tiles and all(map(_is_size, tiles)):
        tiles = Tiles(tuple(map(int, tiles)))
    elif not (tiles is None or isinstance(tiles, Tiles) or (isinstance(tiles, str) and tiles == "auto")):
        raise ArgumentError(f'tiles must be "auto" or a list of positive sizes, not {tiles!r}')
    if comm is not None and not (hasattr(comm, "Is_inter") and comm and not comm.Is_inter()):
        raise ArgumentError(f"comm must be an mpi4py communicator that this rank belongs to, not {comm!r}")
    given = {
        "target": target,
        "threads": threads and int(threads),
        "interpret": interpret,
        "tiles": tiles,
        "comm": comm,
        "stop_at_nan": stop_at_nan,
    }
    return {name: value for name, value in given.items() if value is not None}


def _is_size(thing: Any) -> bool:
    return hasattr(thing, "__index__") and not isinstance(thing, bool) and thing >= 1
