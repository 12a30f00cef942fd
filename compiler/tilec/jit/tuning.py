"""The schedules that `tilec tune` found best. They are a user's data, and are kept apart from the build cache.

A JSON file holds a kernel's records, one for each kind of call. Its name is a digest of the kernel's name and source,
the dtypes and ranks of its tensors, the CPU and the target. Later releases must go on finding and reading both, so
change neither without a migration.
"""

from __future__ import annotations

import hashlib
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from tilec.ir.schedule import Schedule
from tilec.ir.signature import Signature, Tiles, Variant
from tilec_runtime.platform import cpu
from tilec_runtime.targets import Target

VERSION = 2
_Kind = tuple[str, ...] | None
"""What a build may assume of a call. None stands for every call that has no record of its own."""


@dataclass(frozen=True)
class Record:
    schedule: Schedule
    speedup: float


def path_of(signature: Signature, target: Target) -> Path:
    return _path_for(cpu.model_name(), signature, target)


def _path_for(model: str, signature: Signature, target: Target) -> Path:
    tensors = [f"{p.name}:{p.buffer.dtype.name}:{p.buffer.rank}" for p in signature.parameters if p.axes]
    identity = json.dumps([signature.name, signature.span.source.text, tensors, model, target.name])
    return (
        platformdirs.user_data_path("tilec") / "tuning" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
    )


def _kind(signature: Signature, variant: Variant) -> _Kind:
    sizes = (
        f"{symbol.name}{'=' if size.is_exact else '<='}{size.most}" + f" by {size.factor}" * (size.factor > 1)
        for symbol, size in variant.sizes
    )
    layouts = (
        f"{buffer.name}:{','.join(map(str, layout.order))}" + " with gaps" * (not layout.is_dense)
        for buffer, layout in variant.layouts
    )
    return (*signature.constants, *sorted(sizes), *sorted(layouts))


def find(signature: Signature, variant: Variant, target: Target) -> Record | None:
    # Older records are under the name that Linux reports, which on Arm is the same for every model.
    for model in dict.fromkeys([cpu.model_name(), cpu.reported_name()]):
        records = _read(_path_for(model, signature, target))
        if records and (record := records.get(_kind(signature, variant)) or records.get(None)):
            return record
    return None


def save(signature: Signature, variant: Variant, target: Target, record: Record) -> Path:
    """Adds the record to those of the kernel's other kinds of call."""
    from tilec.whole_files import whole_file  # A warm start does without it.

    path, about = path_of(signature, target), {"kernel": signature.name, "cpu": cpu.model_name(), "target": target.name}
    calls = [_encoded(*pair) for pair in (_read(path) | {_kind(signature, variant): record}).items()]
    with whole_file(path, parents=True) as stream:
        stream.write(json.dumps({"version": VERSION, **about, "calls": calls}, indent=1).encode() + b"\n")
    return path


def _encoded(kind: _Kind, record: Record) -> dict[str, Any]:
    tiles, trace = record.schedule.tiles, dict(record.schedule.trace)
    shapes = {"vector": tiles.vector, "cube": tiles.cube} if isinstance(tiles, Tiles) else None
    return {"kind": kind, "tiles": shapes, "trace": trace, "speedup": round(record.speedup, 3)}


def _read(path: Path) -> dict[_Kind, Record]:
    try:
        match json.loads(path.read_bytes()):
            case {"version": 1, **fields}:
                return dict([_decoded(fields | {"kind": None, "trace": {}})])
            case {"version": 2, "calls": [*calls]}:
                return dict(map(_decoded, calls))
        raise ValueError(f"it is not of version 1 to {VERSION}")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        message = f"ignoring the tuning record {path}, which is damaged ({error}); run tilec tune again, or delete it"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return {}


def _decoded(call: Any) -> tuple[_Kind, Record]:
    match call:
        case {"kind": [*_] | None as kind, "tiles": tiles, "trace": {**trace}, "speedup": int() | float() as speedup}:
            if all(type(text) is str for text in (*(kind or ()), *trace.values())):
                schedule = Schedule(
                    None if tiles is None else _decoded_tiles(tiles), tuple(dict[Any, Any](trace).items())
                )
                return None if kind is None else tuple(kind), Record(schedule, speedup)
    raise ValueError("a field is missing, or has the wrong type")


def _decoded_tiles(tiles: Any) -> Tiles:
    match tiles:
        case {"vector": [*vector], "cube": [_, _, _] | None as cube}:
            if all(type(size) is int and 0 < size <= 1 << 30 for size in [*vector, *(cube or ())]):
                return Tiles(tuple(vector), cube and tuple(cube))
    raise ValueError("its tile shapes are not positive sizes")


def describe(schedule: Schedule) -> str:
    parts = [f"{name}: {option}" for name, option in schedule.trace]
    if isinstance(tiles := schedule.tiles, Tiles):
        settings = (("set_tile_shapes", tiles.vector), ("set_cube_tile_shapes", tiles.cube))
        calls = [f"{name}({', '.join(map(str, sizes))})" for name, sizes in settings if sizes]
        parts.insert(0, " and ".join(calls) or "the compiler's tile shapes")
    return "; ".join(parts) or "the default schedule"
