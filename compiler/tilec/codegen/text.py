"""An author's names and text, made safe to stand in C."""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

# C and C++ keywords, the lower-case macros of libc and GCC, and the names that generated code uses itself.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl complex concept const
    consteval constexpr constinit continue decltype default defined delete do double else enum errno explicit export
    extern false float for friend goto i386 if imaginary inline int linux long math_errhandling mutable namespace new
    noexcept noreturn not not_eq nullptr operator or or_eq private protected public register requires restrict return
    sched_priority short signed sizeof static static_assert stderr stdin stdout struct switch template this
    thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile while
    xor xor_eq I team worker task task_end scratch own_scratch shared_bytes thread_bytes""".split()  # noqa: SIM905
)
_RUNTIME_PREFIX = re.compile(r"_|\d|(tc|TC|omp)(_|$)|v?(f32|f64|i32|i64|u64|bool)(_|$)|v?(load|store|gather)_")
_LIKE_A_MACRO_OR_TYPE = re.compile(r"[A-Z]..*|.*_t")


def identifier(name: str) -> str:
    """A valid C identifier like `name`, which clashes with no keyword, macro or name of the runtime."""
    text = "".join(c if c.isascii() and (c.isalnum() or c == "_") else f"u{ord(c):x}" for c in name.replace(" ", "_"))
    text = f"my_{text}" if _RUNTIME_PREFIX.match(text) else text[:60] or "t"
    return f"{text}_" if text in _RESERVED or _LIKE_A_MACRO_OR_TYPE.fullmatch(text) else text


class Names:
    """Gives each thing a C name that hides no other. A name is free again once its block has closed."""

    def __init__(self) -> None:
        self._of: dict[Hashable, str] = {}
        self._taken: ChainMap[str, int] = ChainMap()

    def __getitem__(self, thing: Hashable) -> str:
        return self._of[thing]

    def declare(self, thing: Hashable, wish: str) -> str:
        stem = identifier(wish)
        for number in itertools.count(self._taken.get(stem, 1)):
            name = stem if number == 1 else f"{stem}{'_' * stem[-1].isdigit()}{number}"
            if name not in self._taken:
                break
        self._taken[name] = 2
        self._taken[stem] = number + 1
        self._of[thing] = name
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._taken = self._taken.new_child()
        yield
        self._taken = self._taken.parents


def string(text: str) -> str:
    """A C string literal. `?` is escaped because two of them may start a trigraph."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data) + '"'


def comment(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text[:200])
    return "/* " + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable) + " */"
