"""The tile shapes that `tilec tune` found best. They are a user's data, and are kept apart from the build cache.

A record is a JSON file. Its name is a digest of the kernel's name and source, the dtypes and ranks of its tensors, the
CPU and the target. Later releases must go on finding and reading both, so change neither without a migration.
"""

from __future__ import annotations

import hashlib
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from tilec.ir.signature import Signature, Tiles
from tilec_runtime.platform import cpu
from tilec_runtime.targets import Target

VERSION = 1


@dataclass(frozen=True)
class Record:
    tiles: Tiles | None  # None if the author's were best
    speedup: float


def path_of(signature: Signature, target: Target) -> Path:
    return _path_for(cpu.model_name(), signature, target)


def _path_for(model: str, signature: Signature, target: Target) -> Path:
    tensors = [f"{p.name}:{p.buffer.dtype.name}:{p.buffer.rank}" for p in signature.parameters if p.axes]
    identity = json.dumps([signature.name, signature.span.source.text, tensors, model, target.name])
    return (
        platformdirs.user_data_path("tilec") / "tuning" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
    )


def encode(signature: Signature, target: Target, record: Record) -> str:
    tiles = record.tiles and {"vector": record.tiles.vector, "cube": record.tiles.cube}
    about = {"kernel": signature.name, "cpu": cpu.model_name(), "target": target.name}
    return json.dumps({"version": VERSION, **about, "tiles": tiles, "speedup": round(record.speedup, 3)}) + "\n"


def find(signature: Signature, target: Target) -> Record | None:
    # Older records are under the name that Linux reports, which on Arm is the same for every model.
    models = dict.fromkeys([cpu.model_name(), cpu.reported_name()])
    return next(filter(None, (_read(_path_for(model, signature, target)) for model in models)), None)


def _read(path: Path) -> Record | None:
    try:
        return _decode(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError) as error:
        message = f"ignoring the tuning record {path}, which is damaged ({error}); run tilec tune again, or delete it"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None


def _decode(data: Any) -> Record:
    match data:
        case {"version": 1, "tiles": None, "speedup": int(speedup) | float(speedup)}:
            return Record(None, speedup)
        case {
            "version": 1,
            "tiles": {"vector": [*vector], "cube": [_, _, _] | None as cube},
            "speedup": int(speedup) | float(speedup),
        }:
            if all(type(size) is int and 0 < size <= 1 << 30 for size in [*vector, *(cube or ())]):
                return Record(Tiles(tuple(vector), cube and tuple(cube)), speedup)
    raise ValueError(f"it is not a record of version {VERSION}")


def describe(tiles: Tiles | None) -> str:
    if tiles is None:
        return "the author's tile shapes"
    settings = (("set_tile_shapes", tiles.vector), ("set_cube_tile_shapes", tiles.cube))
    calls = [f"{name}({', '.join(map(str, sizes))})" for name, sizes in settings if sizes]
    return " and ".join(calls) or "the compiler's tile shapes"
