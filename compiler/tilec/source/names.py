"""The names in a generated program, and the source text of numbers and indices."""

from __future__ import annotations

import itertools
import keyword
import math
import re
from collections.abc import Iterable
from typing import Any

from tilec.frontend.staging.builtins import BUILTINS
from tilec.ir.dtypes import DType
from tilec.ir.index import Atom, Index, Symbol, at_most
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value


class Names:
    def __init__(self, parameters: Iterable[str]) -> None:
        self._parameters = set(parameters)
        self._taken = {*self._parameters, *BUILTINS, *keyword.kwlist, "math"}
        self._given: dict[Value | Buffer | Symbol, str] = {}
        self.aliases: dict[str, str] = {}
        """Other names for the built-ins that a parameter hides."""

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"\W+", "_", wish).strip("_")
        stem = stem if stem.isidentifier() else "t"
        name = next(name for k in itertools.count(1) if (name := f"{stem}{k if k > 1 else ''}") not in self._taken)
        self._taken.add(name)
        return name

    def give(self, thing: Value | Buffer | Symbol, name: str) -> None:
        self._given[thing] = name

    def __contains__(self, thing: object) -> bool:
        return thing in self._given

    def __getitem__(self, thing: Value | Buffer | Symbol) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(thing.name)
        return self._given[thing]

    def builtin(self, name: str) -> str:
        if name in self._parameters and name not in self.aliases:
            self.aliases[name] = self.fresh(f"builtin_{name}")
        return self.aliases.get(name, name)

    def call(self, function: str, *arguments: Any, **keywords: Any) -> str:
        """The text of a call of a built-in. An argument that is a string is taken for source text."""
        listed = [*map(self.text_of, arguments), *(f"{name}={self.text_of(thing)}" for name, thing in keywords.items())]
        return f"{self.builtin(function)}({', '.join(listed)})"

    def text_of(self, thing: Any) -> str:
        match thing:
            case Index():
                text = thing.format(self._atom).replace(f" - {1 << 63}", f" + -{1 << 63}")  # which alone would not fit
                return f"({text})"
            case DType():
                return self.builtin(f"DT_{thing.name.upper()}")
            case list() | tuple():
                return f"[{', '.join(map(self.text_of, thing))}]"
            case complex():
                return self.call("complex", thing.real, thing.imag)
            case float() if not math.isfinite(thing):
                return f"({'-' * (thing < 0)}{self.builtin('math')}.{abs(thing)})"
        return thing if isinstance(thing, str) else f"({thing!r})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self[atom]
        if atom.kind == "wrap":
            return self.text_of(atom.args[0])
        if atom.kind != "div":
            return self.call(atom.kind, *atom.args)
        numerator, divisor = map(self.text_of, atom.args)
        if at_most(1, atom.args[1]):
            return f"({numerator} // {divisor})"
        is_not_zero = self.call("min", 1, self.call("abs", divisor))  # The quotient of indices by zero is zero.
        return f"({numerator} // ({divisor} + 1 - {is_not_zero}) * {is_not_zero})"
