"""The `options` of `torch.compile`."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tilec.graph.freezing import checked_bits
from tilec_runtime.errors import ArgumentError

# Inductor's. They trade its compile time and memory for speed, and libraries pass them on to any backend.
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclasses.dataclass(frozen=True)
class Settings:
    strict: bool = False
    report: bool | Callable[[str], object] = False
    explain: bool = False
    freeze: bool = False
    bits: int | None = None
    folder: Path | None = None

    @staticmethod
    def of(options: Mapping[str, Any], mode: str | None = None) -> Settings:
        if mode not in (None, *_MODES):
            raise ArgumentError(f"the backend tilec has no mode {mode!r}; it takes {', '.join(_MODES)}, all alike")
        known = [field.name for field in dataclasses.fields(Settings)]
        if unknown := sorted(options.keys() - known):
            raise ArgumentError(f"the backend tilec has no option {unknown[0]!r}; it has {', '.join(known)}")
        for name in ("strict", "explain", "freeze"):
            if options.get(name, False) not in (False, True):
                raise ArgumentError(f"the option {name!r} is True or False, not {options[name]!r}")
        if (bits := checked_bits(options.get("bits"))) and not options.get("freeze", True):
            raise ArgumentError("the option 'bits' quantises frozen weights, so 'freeze' cannot be False")
        options = {**options, "freeze": True} if bits else options
        settings = Settings(**{**options, "folder": Path(folder) if (folder := options.get("folder")) else None})
        try:
            if settings.folder:
                settings.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(f"cannot make the folder {settings.folder}: {error.strerror}") from None
        return settings

    def tell(self, report: str) -> None:
        if callable(self.report):
            self.report(report)
        elif self.report:
            print(report, file=sys.stderr)
