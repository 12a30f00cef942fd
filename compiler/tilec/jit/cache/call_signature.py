"""The call signature: all that a call must know of a staged kernel, so that a warm start needs none of its IR."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilec.ir.index import Index, Symbol
from tilec.ir.memory import Buffer
from tilec.ir.signature import Signature, Variant
from tilec_runtime.caching import cached_property

if TYPE_CHECKING:
    from tilec.ir.tile import Function


@dataclass(frozen=True, eq=False)
class CallSignature:
    """The signature of the IR, and the facts about its body that decide which variant a call gets."""

    signature: Signature
    divisors: dict[Symbol, int]
    """What the shapes of tensors divide each size by. If it goes evenly, `x[0::2]` is as long as `x[1::2]`."""
    window_sizes: frozenset[Symbol] | None
    """The sizes that the widths of its sliding windows depend on. None if it has no windows."""
    has_collectives: bool

    @staticmethod
    def of(function: Function) -> CallSignature:
        from tilec.ir import tile  # A warm start does without these.
        from tilec.ops.primitives import has_windows

        statements = list(tile.walk(function.body))
        values = [statement for statement in statements if isinstance(statement, tile.Value)]
        has_collectives = any(isinstance(statement, tile.Collective) for statement in statements)
        sizes = {size for value in values for size in value.shape} | {size for _, size in function.signature.derived}
        widths = [value.shape[-1].symbols for value in values if has_windows(value)]
        window_sizes = frozenset[Symbol]().union(*widths) if widths else None
        return CallSignature(function.signature, _divisors(sizes), window_sizes, has_collectives)

    @cached_property
    def external_objects(self) -> list[Buffer | Symbol]:
        """The buffers and symbols of the signature. Another process knows them by their positions here."""
        signature = self.signature
        buffers = [parameter.buffer for parameter in signature.parameters]
        buffers += signature.result_buffers
        sizes = [size for buffer in buffers for size in buffer.shape + buffer.strides]
        sizes += [size for parameter in signature.parameters for size in parameter.axes]
        symbols = {symbol for size in sizes for symbol in size.symbols} | dict(signature.derived).keys()
        symbols.update(filter(None, [signature.rank, *(parameter.symbol for parameter in signature.parameters)]))
        return [*sorted(symbols, key=lambda symbol: symbol.key), *buffers]

    @cached_property
    def _text(self) -> str:
        """Staging may learn from the sizes of the call at hand, so one key may have had several call signatures."""
        signature = self.signature
        layouts = [
            (each, each.shape, each.strides) if isinstance(each, Buffer) else each for each in self.external_objects
        ]
        required = [(each.left, each.relation, each.right) for each in signature.requirements]
        return repr((layouts, required, signature.derived, signature.specialised, signature.assumed_no_overflow))

    def variant_key(self, variant: Variant) -> str:
        """A text that identifies the variant in any process."""
        facts: list[tuple[Buffer | Symbol, Any]] = [*variant.sizes, *variant.layouts]
        return f"{self._text} {[(self.external_objects.index(each), fact) for each, fact in facts]}"


def _divisors(sizes: set[Index]) -> dict[Symbol, int]:
    divisors: dict[Symbol, int] = {}
    for symbol, divisor in (division for size in sizes for division in _divisions(size)):
        if symbol.at_launch:
            divisors[symbol] = math.lcm(divisors.get(symbol, 1), divisor)
    return divisors


def _divisions(size: Index) -> Iterator[tuple[Symbol, int]]:
    for atom in size.compounds:
        if atom.kind == "div" and len(atom.symbols) == 1 and (divisor := atom.args[1].constant or 0) > 1:
            yield from ((symbol, divisor) for symbol in atom.symbols)
        for operand in atom.args:
            yield from _divisions(operand)
