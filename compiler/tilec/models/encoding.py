"""A module as JSON, in version 1 of the format of saved models. docs/architecture.md describes it.

It names no class of tilec's. Kernels are text in the tile language, whose meaning is kept from release to release.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tilec.graph.driver.calls import Call, Tensor
from tilec.graph.sizes import Requirement, estimate
from tilec.ir.dtypes import DTYPES
from tilec.ir.index import ZERO, Atom, Index, Shape, Symbol, index, maximum, minimum, product, wrapped
from tilec.ir.packing import Encoding, Packing
from tilec.models.module import Module, Port

_COMPOUNDS: dict[str, Any] = {"min": minimum, "max": maximum, "div": Index.__floordiv__, "wrap": wrapped}


class Encoder:
    def __init__(self, sizes: Sequence[Symbol]) -> None:
        self._numbers = {symbol: number for number, symbol in enumerate(sizes)}

    def module(self, module: Module) -> dict[str, Any]:
        kernels = {pair: number for number, pair in enumerate(dict.fromkeys(call[:2] for call in module.calls))}
        return {
            "name": module.name,
            "bits": module.bits,
            "sizes": [
                [each.name, *(bound and bound.constant for bound in (each.lower, each.upper)), estimate(index(each))]
                for each in module.sizes
            ],
            "inputs": list(map(self._port, module.inputs)),
            "outputs": list(map(self._port, module.outputs)),
            "requirements": self.requirements(module.requirements),
            "arena": self._index(module.arena_bytes),
            "kernels": list(kernels),
            "calls": [
                [
                    kernels[call[:2]],
                    *(list(map(self._argument, part)) for part in (call.arguments, call.results)),
                    call.layers,
                ]
                for call in module.calls
            ],
        }

    def requirements(self, requirements: Iterable[Requirement]) -> list[Any]:
        return [[self._index(left), relation, self._index(right), why] for left, relation, right, why in requirements]

    def _port(self, port: Port) -> list[Any]:
        return [port.name, port.dtype.name, list(map(self._index, port.shape))]

    def _argument(self, thing: Any) -> Any:
        if not isinstance(thing, Tensor):
            return self._index(thing)
        shape, strides = (list(map(self._index, sizes)) for sizes in (thing.shape, thing.strides))
        fields = {
            "operand": thing.operand,
            "offset": self._index(thing.offset),
            "dtype": thing.dtype.name,
            "shape": shape,
        }
        if not thing.packing:
            return fields | {"strides": strides}
        encoding = thing.packing.encoding
        return fields | {"packed": [encoding.bits, encoding.group, encoding.has_winograd_planes]}

    def _index(self, size: Index) -> Any:
        """An integer, or a list of terms, each of which is a coefficient and then its factors."""
        if size.constant is not None:
            return size.constant
        return [[coefficient, *map(self._atom, monomial)] for monomial, coefficient in size.terms.items()]

    def _atom(self, atom: Atom) -> Any:
        return self._numbers[atom] if isinstance(atom, Symbol) else [atom.kind, *map(self._index, atom.args)]


class Decoder:
    """Reads what `Encoder.module` gave."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._sizes = tuple(
            Symbol(name, lower, upper, typical=typical) for name, lower, upper, typical in data["sizes"]
        )
        calls = [
            Call(*data["kernels"][kernel], *(tuple(map(self._argument, part)) for part in parts), tuple(layers))  # type: ignore[call-arg]
            for kernel, *parts, layers in data["calls"]
        ]
        inputs, outputs = (
            tuple(Port(name, DTYPES[dtype], self._shape(shape)) for name, dtype, shape in data[side])
            for side in ("inputs", "outputs")
        )
        requirements, arena = self.requirements(data["requirements"]), self._index(data["arena"])
        self.module = Module(
            data["name"], self._sizes, inputs, outputs, requirements, arena, tuple(calls), data["bits"]
        )

    def requirements(self, data: list[Any]) -> tuple[Requirement, ...]:
        return tuple(
            Requirement(self._index(left), relation, self._index(right), why) for left, relation, right, why in data
        )

    def _argument(self, data: Any) -> Tensor | Index:
        if not isinstance(data, dict):
            return self._index(data)
        dtype, packing = DTYPES[data["dtype"]], None
        if "packed" in data:
            bits, group, has_planes = data["packed"]
            packing = Packing(Encoding(dtype, bits, bool(bits), group, has_winograd_planes=has_planes), *data["shape"])
        shape, strides = self._shape(data["shape"]), self._shape(data.get("strides", ()))
        return Tensor(dtype, shape, strides, packing, data["operand"], self._index(data["offset"]))

    def _shape(self, data: Iterable[Any]) -> Shape:
        return tuple(map(self._index, data))

    def _index(self, data: Any) -> Index:
        if isinstance(data, int):
            return index(data)
        return sum((product(map(self._atom, factors)) * coefficient for coefficient, *factors in data), ZERO)

    def _atom(self, data: Any) -> Index:
        return index(self._sizes[data]) if isinstance(data, int) else index(_COMPOUNDS[data[0]](*self._shape(data[1:])))
