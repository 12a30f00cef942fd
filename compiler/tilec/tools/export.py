"""Checks that exporting into a folder replaces no other file, and defines no symbol twice.

What the folder holds is read from the exported files themselves, whichever release wrote them, so no list can go stale.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tilec.codegen.standalone import Standalone
from tilec_runtime.build.toolchain import INCLUDE_DIR
from tilec_runtime.errors import ArgumentError

_TITLE = re.compile(r"^/\* The kernel `([^`\s]+)(?:` for (\w+))?", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:int |const char \*)(tilec_\w+)\(([^)]*)\)", re.MULTILINE)
_TENSOR = re.compile(r"^ \*   (\w+) +(\w+) \[(.*)\] with strides", re.MULTILINE)
_PARAMETER = re.compile(r"(\w+) \*?(\w+)(?:,|$)")
_QUOTED_PROGRAM = re.compile(r"^ +/\* (.+?):\d+: ", re.MULTILINE)
# Those of standard C, and those that the runtime's headers lead to.
_SYSTEM_HEADERS = frozenset(
    """alloca arm_neon assert complex ctype endian errno features fenv float immintrin inttypes iso646 limits locale
    math omp pthread sched setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string
    strings tgmath threads time uchar unistd wchar wctype""".split()  # noqa: SIM905
)
_ADVICE = "choose another name with --name"


@dataclass(frozen=True)
class _Export:
    kernel: str
    target: str
    programs: frozenset[str]
    symbols: frozenset[str]
    types: dict[str, str]
    """Of each argument: the dtype and rank of a tensor, or else the C type."""

    @staticmethod
    def parse(text: str) -> _Export | None:
        title, functions = _TITLE.search(text), dict(_FUNCTION.findall(text))
        if not (title and functions):
            return None
        tensors = {name: f"{dtype} of rank {_rank(shape)}" for name, dtype, shape in _TENSOR.findall(text)}
        types = {name: c_type for parameters in functions.values() for c_type, name in _PARAMETER.findall(parameters)}
        programs = frozenset(_QUOTED_PROGRAM.findall(text))
        return _Export(title[1], title[2], programs, frozenset(functions), types | tensors)

    def retyped(self, other: _Export) -> list[str]:
        return [name for name, kind in self.types.items() if other.types.get(name, kind) != kind]

    def is_version_of(self, other: _Export) -> bool:
        """An edit may add or drop arguments and imports, so only what both have is compared."""
        is_elsewhere = self.programs and other.programs and self.programs.isdisjoint(other.programs)
        return self.kernel == other.kernel and not is_elsewhere and not self.retyped(other)

    def describe(self, other: _Export) -> str:
        """With enough to tell it from the other."""
        arguments = ", ".join(f"{name}: {self.types[name]}" for name in self.retyped(other))
        programs = f" of {', '.join(sorted(self.programs))}" if self.programs - other.programs else ""
        target = f" for {self.target}" if self.target != other.target else ""
        return f"`{self.kernel}`{programs}{target}{f' ({arguments})' if arguments else ''}"


def check_conflicts(folder: Path, exported: Standalone) -> list[str]:
    """Refuses to replace another kernel or to define its symbols again. Returns warnings of lesser troubles."""
    name, text = exported.name, exported.source + exported.header
    new, cautions = _Export.parse(text), []
    assert new is not None

    for path in _files(folder, name):
        if (held := _read(path)) and not _TITLE.search(held):
            raise ArgumentError(f"`{new.kernel}` would replace {path}, which tilec did not export; {_ADVICE}")
    held = "".join(map(_read, _files(folder, name)))
    if old := _Export.parse(held):
        if not old.is_version_of(new):
            raise ArgumentError(
                f"{new.describe(old)} would replace {old.describe(new)} in {folder / name}.c; "
                f"{_ADVICE}, or delete that file and its header"
            )
        if held != text:
            cautions.append(f"replaced another version of {old.describe(new)}; to keep both, use --name")

    for stem in sorted({path.stem for path in folder.glob("*.[ch]")} - {name}):
        if not (other := _Export.parse("".join(map(_read, _files(folder, stem))))):
            continue
        if shared := new.symbols & other.symbols:
            clash = f"`{new.kernel}` and `{other.kernel}` in {folder / stem}.c both define {min(shared)}; {_ADVICE}"
            if not old:  # A folder that has both already can still be brought up to date.
                raise ArgumentError(clash)
            cautions.append(clash)
        if stem.lower() == name.lower():
            cautions.append(f"{name}.c and {stem}.c are one file where case is ignored; {_ADVICE}")
    if name in _SYSTEM_HEADERS:
        cautions.append(f"{name}.h hides the system's <{name}.h> from code that is built with -I{folder}; {_ADVICE}")
    return cautions


def _files(folder: Path, stem: str) -> list[Path]:
    return [folder / f"{stem}.c", folder / f"{stem}.h"]


def _read(path: Path) -> str:
    """What is missing or unreadable is left for the writing to report."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _rank(shape: str) -> int:
    """A size may be a call, with commas of its own."""
    while (flatter := re.sub(r"\([^()]*\)", "", shape)) != shape:
        shape = flatter
    return shape.count(",") + 1


def runtime_files(*, for_model: bool = False) -> dict[str, str]:
    """The runtime's sources that an export may include, by their paths in it."""
    left_out = ("launch",) if for_model else ("launch", "driver", "exported_model")
    paths = (path for path in INCLUDE_DIR.rglob("*.[ch]") if path.stem not in left_out)
    return {str(path.relative_to(INCLUDE_DIR)): path.read_text(encoding="utf-8") for path in paths}


def check_model_conflicts(folder: Path, name: str) -> None:
    """Refuses to replace a file that is not from an earlier export of a model of this name."""
    for path in (*_files(folder, name), folder / "example.c", folder / "Makefile"):
        if (held := _read(path)) and f"The model `{name}` for " not in held.partition("\n")[0]:
            raise ArgumentError(f"the model `{name}` would replace {path}, which is not its own; choose another folder")
    if (weights := folder / f"{name}.weights").exists() and not (folder / f"{name}.h").exists():
        raise ArgumentError(f"the model `{name}` would replace {weights}, which is not its own; choose another folder")
