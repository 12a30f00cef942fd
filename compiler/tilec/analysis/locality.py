"""How a nest's axes lie in the memory that it touches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilec.analysis.dependence import accesses
from tilec.analysis.divergence import Divergence
from tilec.analysis.estimates import typical
from tilec.ir.index import ZERO, Compound, Index, Symbol, index
from tilec.ir.loop_traversal import walk
from tilec.ir.loops import Block, Let
from tilec.ir.nests import Axis

_FAR = 1 << 40
_STORE_WEIGHT = 1.5


@dataclass(frozen=True)
class Stream:
    """An access, with the bytes that it moves by for each axis that it follows."""

    strides: dict[Symbol, int]
    element_bytes: int
    is_store: bool

    @property
    def fastest(self) -> Symbol:
        return min(self.strides, key=self.strides.__getitem__)


def streams_of(body: Block, variables: Sequence[Symbol]) -> list[Stream]:
    found, gathered = [], _gathered_positions(body, variables)
    for access in dict.fromkeys(access for statement in body for access in accesses(statement)):
        address, size = access.buffer.address(access.first).substitute(gathered), access.buffer.dtype.size
        slopes = {variable: _usual_slope(address, variable) for variable in variables if variable in address.symbols}
        strides = {v: _FAR if slope is None else abs(typical(slope)) * size for v, slope in slopes.items()}
        if strides:
            found.append(Stream(strides, size, access.mode != "read"))
    return found


def _gathered_positions(body: Block, variables: Sequence[Symbol]) -> dict[Symbol, Index]:
    """A position that is loaded from memory is guessed to move by one with each variable that it depends on."""
    loaded = [statement.symbol for statement in walk(body) if isinstance(statement, Let)]
    varying = {variable: Divergence(variable, body).symbols for variable in variables if loaded}
    return {symbol: sum((index(v) for v in varying if symbol in varying[v]), ZERO) for symbol in loaded}


def _usual_slope(address: Index, variable: Symbol) -> Index | None:
    """The address's slope in the variable away from the borders, where reflecting and clamping change nothing."""
    slope, rest = address.split(variable)
    atoms = (atom for atom in rest.atoms if variable in atom.symbols)
    is_clamped = slope != 0 and all(isinstance(atom, Compound) and atom.kind in ("min", "max") for atom in atoms)
    return slope if is_clamped and variable not in slope.symbols else address.slope(variable)


def in_memory_order(axes: Sequence[Axis], body: Block) -> list[Axis]:
    """The axes, outermost first. From the inside out, each place goes to the axis that fewest accesses stride along."""
    streams, remaining = streams_of(body, [axis.variable for axis in axes]), list(axes)
    order: list[Axis] = []

    def jumps(axis: Axis) -> float:
        def is_slower(stream: Stream) -> bool:
            others = (stream.strides.get(other.variable, _FAR) for other in remaining)
            return min(others) < stream.strides.get(axis.variable, 0)

        return sum(_STORE_WEIGHT if stream.is_store else 1 for stream in streams if is_slower(stream))

    while remaining:
        order.insert(0, min(reversed(remaining), key=jumps))
        remaining.remove(order[0])
    return order
