"""Eliminates common subexpressions and dead code. After it, what an author has named makes no difference.

y = round_bf16(a * b); z = round_bf16(a * b)        ->      y = a * b
out[i] = y; other[i] = z                                    out[i] = y; other[i] = y
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import replace

from tilec.analysis.definitions import definitions
from tilec.analysis.dependence import accesses
from tilec.diagnostics import Span
from tilec.ir import loops
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.index import Symbol
from tilec.ir.loop_traversal import blocks_of, buffers_used, map_blocks, map_expressions, symbols_mentioned, walk
from tilec.ir.loops import Alloc, Apply, Block, Const, Convert, Expression, IndexValue, Load, Narrow, Statement, Store
from tilec.ir.memory import Buffer
from tilec.ir.nests import Nest
from tilec.loops.folding import Folder


def clean_up(body: Block) -> Block:
    return without_unused(_ValueNumbering(body).block(body))


class _ValueNumbering:
    def __init__(self, body: Block) -> None:
        self._defined = set(definitions(body))
        self._replacements: dict[Buffer, Expression] = {}  # of the variables that have gone
        self._known: ChainMap[Hashable, Load] = ChainMap()
        self._versions: dict[Buffer, int] = {}
        self._clock = itertools.count(1)
        self._folder = Folder(lambda a, b: self._key(a) == self._key(b))
        self._terms = {s.body[-1] for s in walk(body) if isinstance(s, Nest) and s.accumulation}

    def block(self, block: Block) -> Block:
        self._known = self._known.new_child()
        statements = tuple(new for statement in block for new in self._statement(statement))
        self._known = self._known.parents
        return statements

    def _statement(self, statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Alloc) and statement.buffer in self._defined:
            return
        if isinstance(statement, Nest) and statement.product:  # its factors stay apart
            self._overwrite(statement)
            yield map_blocks(statement, self._only_forwarded)
            return
        is_term = statement in self._terms or (isinstance(statement, Store) and statement.combine)
        statement = map_expressions(statement, self._expression)
        match statement:
            case Store(buffer, _, value, span) if buffer in self._defined:
                yield from self._define(buffer, value, span)
            case Store(buffer, _, Narrow(operands=(exact,), to=to)) if to is buffer.dtype and to.kind == "float":
                self._overwrite(statement)
                yield statement if is_term else replace(statement, value=exact)  # the store rounds
            case loops.Let(symbol, value):
                self._folder.note(symbol, value)
                yield statement
            case loops.Check(Const(True)):
                pass
            case loops.If(Const(holds), then, _, otherwise):
                yield from self.block(then if holds else otherwise)
            case _:
                self._overwrite(statement)
                outer, self._known = self._known, ChainMap() if isinstance(statement, Nest) else self._known
                yield map_blocks(statement, self.block)
                self._known = outer
                self._overwrite(statement)

    def _overwrite(self, statement: Statement) -> None:
        if not isinstance(statement, loops.Let | loops.Check | Alloc):
            self._versions.update((a.buffer, next(self._clock)) for a in accesses(statement) if a.mode != "read")

    def _define(self, variable: Buffer, value: Expression, span: Span) -> Iterator[Statement]:
        """Defines or inlines a variable. A conversion moves to the variable's users, where it may cancel."""
        if self._is_free_to_inline(value):
            self._replacements[variable] = value
        elif isinstance(value, Convert | Narrow):
            inner = Buffer(variable.name, value.operands[0].dtype, ())
            self._defined.add(inner)
            yield from self._define(inner, value.operands[0], span)
            self._replacements[variable] = replace(value, operands=(self._replacements.get(inner, Load(inner)),))
        else:
            self._known[self._key(value)] = Load(variable)
            self._folder.note(variable, value)
            yield from loops.defined(variable, value, span)

    def _is_free_to_inline(self, value: Expression) -> bool:
        """Whether it costs next to nothing, and is the same wherever it is in scope."""
        if isinstance(value, Load):
            return value.buffer in self._defined
        if isinstance(value, Apply):
            return value.dtype is BOOL and all(isinstance(side, Const | IndexValue) for side in value.operands)
        return True

    def _key(self, expression: Expression) -> Hashable:
        match expression:
            case Load(buffer, position):
                return buffer, position, self._versions.get(buffer, 0)
            case Apply(op, operands, dtype, on):
                return op, dtype, on, *map(self._key, operands)
            case Const(number, dtype):
                return repr(number), dtype
        return expression.index

    def _only_forwarded(self, block: Block) -> Block:
        return tuple(map_blocks(map_expressions(s, self._forwarded), self._only_forwarded) for s in block)

    def _forwarded(self, expression: Expression) -> Expression:
        if isinstance(expression, Apply):
            return replace(expression, operands=tuple(map(self._forwarded, expression.operands)))
        return self._replacements.get(expression.buffer, expression) if isinstance(expression, Load) else expression

    def _expression(self, expression: Expression) -> Expression:
        if isinstance(expression, Load) and expression.buffer in self._replacements:
            return self._replacements[expression.buffer]
        if isinstance(expression, IndexValue) and (number := expression.index.modulo_64_bits().constant) is not None:
            return Const(number, INT64)
        if isinstance(expression, Apply):
            expression = self._folder.simplified(expression.of(tuple(map(self._expression, expression.operands))))
        is_numbered = isinstance(expression, Apply | Load)
        return self._known.get(self._key(expression), expression) if is_numbered else expression


def without_unused(body: Block) -> Block:
    needed: set[Buffer | Symbol] = set()
    ours = {s.buffer for s in walk(body) if isinstance(s, Alloc) and s.buffer.role == "temporary"}
    pending = list(walk(body))[::-1]

    def is_dead(statement: Statement) -> bool:
        if isinstance(statement, Nest):
            return statement.accumulation is not None and is_dead(statement.body[-1])
        if isinstance(statement, Alloc | Store):
            has_arg_index = isinstance(statement, Store) and statement.arg_index
            return statement.buffer in ours and statement.buffer not in needed and not has_arg_index
        return isinstance(statement, loops.Let) and statement.symbol not in needed

    # Uses mostly follow definitions, so going backwards takes few rounds.
    while True:
        doubtful = []
        for statement in pending:
            if is_dead(statement):
                doubtful.append(statement)
            else:
                needed.update(buffers_used(statement), symbols_mentioned(statement))
        if len(doubtful) == len(pending):
            break
        pending = doubtful

    def kept(block: Block) -> Block:
        statements = (map_blocks(statement, kept) for statement in block if not is_dead(statement))
        return tuple(s for s in statements if not isinstance(s, loops.For | Nest | loops.If) or any(blocks_of(s)))

    return kept(body)
