"""Residuals: the values that a forward pass saves, so that its backward pass need not compute them again.

The candidates are those that are dear to compute: deep products, and what a loop of products has left in a buffer.
Each has a tape, with an axis for every loop around it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tilec import limits
from tilec.analysis.estimates import typical
from tilec.gradients.replay import Replay, Tape
from tilec.gradients.tapes import most_trips
from tilec.ir import tile
from tilec.ir.attributes import MatmulAttrs, ReadAttrs
from tilec.ir.index import Shape, index, product
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement, Value
from tilec.ops.primitives import READ
from tilec.ops.products.matrix import MATMUL

_SHALLOWEST = 32  # A product of less depth is computed again sooner than it is read.


@dataclass(frozen=True)
class Candidate:
    value: Value
    lengths: Shape
    iterations: Shape

    @property
    def shape(self) -> Shape:
        return (*self.lengths, *self.value.shape)


def candidates_in(body: Block) -> list[Candidate]:
    """In an order that is the same at each staging of a kernel, so that their positions can name them."""
    return list(_candidates(body, (), (), set()))


def _candidates(block: Block, lengths: Shape, iterations: Shape, dear: set[Buffer]) -> Iterator[Candidate]:
    """`dear` has the buffers that a loop of products has written, once that has ended."""
    for statement in block:
        if isinstance(statement, Value) and 0 < statement.rank <= limits.RANK - len(lengths):
            window = tile.window_read(statement)
            is_dear = _is_deep_product(statement) or (window and window.buffer in dear)
            if is_dear and statement.dtype.kind == "float" and statement.dtype is statement.dtype.compute:
                yield Candidate(statement, lengths, iterations)
        elif isinstance(statement, tile.Loop) and (length := most_trips(statement)) is not None:
            iteration = (index(statement.variable) - statement.start) // statement.step
            yield from _candidates(statement.body, (*lengths, length), (*iterations, iteration), set())
        elif isinstance(statement, tile.If):
            for side in tile.blocks_of(statement):
                yield from _candidates(side, lengths, iterations, set(dear))
        if isinstance(statement, tile.Loop | tile.Forever) and any(map(_is_deep_product, tile.walk(statement.body))):
            dear |= tile.buffers_written(statement.body)


def _is_deep_product(value: Statement) -> bool:
    if not (isinstance(value, Value) and value.op is MATMUL):
        return False
    left = value.operands[0]
    return typical(product(left.shape[left.rank - value.attrs(MatmulAttrs).groups[2] :])) >= _SHALLOWEST


def recording(body: Block, tapes: Mapping[Value, Tape]) -> Block:
    """The body with each of those values written to its tape. Its users read it from there, so it is stored once."""

    def statements(statement: Statement) -> list[Statement]:
        if not (isinstance(statement, Value) and (tape := tapes.get(statement))):
            return [tile.map_blocks(statement, lambda inner: recording(inner, tapes))]
        computed, place = replace(statement), Replay().place_on(tape)
        statement.op, statement.operands, statement.attributes = READ, (), ReadAttrs(place)
        return [computed, tile.Write(place, computed, computed.valid, computed.span, computed.tiles), statement]

    return tuple(new for statement in body for new in statements(statement))
