"""Divergence analysis: what differs between the iterations of a loop, and so between its SIMD lanes."""

from __future__ import annotations

from collections.abc import Iterable

from tilec.ir import loops
from tilec.ir.index import Index, Shape, Symbol
from tilec.ir.loop_traversal import blocks_of, buffers_declared, expressions_of, indices_used, nodes
from tilec.ir.loops import Block, Expression, Statement
from tilec.ir.memory import Buffer
from tilec.ir.tile import Jump


class Divergence:
    """The `symbols` and `buffers` that vary between lanes. `private` has the buffers that each iteration declares."""

    def __init__(self, variable: Symbol, body: Block) -> None:
        self.variable = variable
        self.private = buffers_declared(body)
        self.symbols = {variable}
        self.buffers: set[Buffer] = set()
        known = -1
        while known < len(self.symbols) + len(self.buffers):
            known = len(self.symbols) + len(self.buffers)
            self._spread(body, self.diverges(body))

    def _spread(self, block: Block, divergent: bool) -> None:
        """Propagates divergence. What is stored under divergent control flow varies, whatever the value."""
        for statement in block:
            match statement:
                case loops.Let(symbol, value) if self.of(value):
                    self.symbols.add(symbol)
                case loops.Store(buffer, position) if buffer in self.private or statement.running:
                    if divergent or self.mentions(position) or any(map(self.of, expressions_of(statement))):
                        self.buffers.update([buffer, *([statement.arg_index.buffer] if statement.arg_index else [])])
                    self.buffers.update([buffer] * statement.running)
                case loops.Transpose():
                    self.buffers.add(statement.columns)
                case loops.If():
                    for side in blocks_of(statement):
                        self._spread(side, divergent or self.splits(statement))
                case loops.For() | loops.Forever():
                    self._spread(statement.body, divergent or self.diverges(statement.body))

    def splits(self, branch: loops.If) -> bool:
        return not branch.in_any_lane and self.of(branch.condition)

    def diverges(self, body: Block, split: bool = False) -> bool:
        """Whether only some lanes may jump out of this body of a loop."""
        branches = (statement for statement in body if isinstance(statement, loops.If))
        in_branch = any(self.diverges(s.body + s.otherwise, split or self.splits(s)) for s in branches)
        return in_branch or (split and any(isinstance(statement, Jump) for statement in body))

    def of(self, expression: Expression) -> bool:
        for node in nodes([expression]):
            if isinstance(node, loops.Load) and (node.buffer in self.buffers or self.mentions(node.position)):
                return True
            if isinstance(node, loops.IndexValue) and self.mentions((node.index,)):
                return True
        return False

    def mentions(self, indices: Iterable[Index]) -> bool:
        return any(not at.symbols.isdisjoint(self.symbols) for at in indices)

    def of_statement(self, statement: Statement) -> bool:
        """Whether the statement itself differs between lanes, not counting its body."""
        if isinstance(statement, loops.Alloc | loops.Store):
            return statement.buffer in self.buffers or statement.buffer not in self.private
        if isinstance(statement, loops.Append):
            return True
        return self.mentions(indices_used(statement)) or any(map(self.of, expressions_of(statement)))

    def stride(self, buffer: Buffer, position: Shape) -> Index | None:
        """The distance between the elements of neighbouring lanes, if it is the same for all."""
        address = buffer.address(position)
        return None if address.symbols & self.symbols - {self.variable} else address.slope(self.variable)

    def is_reduction(self, store: loops.Store) -> bool:
        """Whether all lanes of the store reduce into one element."""
        is_shared = store.buffer not in self.private and not self.mentions(store.position)
        return is_shared and store.combine is not None and not store.running
