"""Recognises a maximum or a minimum that is written as a comparison, with what the author notes beside it.

    for i in range(n):                      for i in range(n): least minimum= d[i], with the arg index i in found
        if d[i] < best:             ->      if least < best:
            best, at = d[i], i                  best, at = least, found

A comparison ignores a NaN, so each becomes the identity. If the loop reads the extreme so far, it is a scan.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from tilec.analysis.definitions import definitions, resolved, structure
from tilec.analysis.dependence import accesses, buffers_changed, jumps_out_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import INT64, identity
from tilec.ir.index import Symbol, index
from tilec.ir.loop_traversal import (
    Rewriter,
    buffers_declared,
    buffers_used,
    map_loops,
    symbols_defined,
    symbols_mentioned,
)
from tilec.ir.loops import Apply, Block, Const, Expression, For, If, IndexValue, Let, Load, Statement, Store, apply
from tilec.ir.memory import Buffer
from tilec.loops.clean_up import without_unused


@dataclass(frozen=True)
class _Update:
    """`store` is what happens if the test holds. In the body that is the work of `statement`, and of any `choice`."""

    store: Store
    statement: Statement
    choice: Store | None = None


def with_extremes(block: Block, context: Context) -> Block:
    return map_loops(block, lambda loop: _rewritten(loop, context))


def _rewritten(loop: For, context: Context) -> Block:
    if loop.keeps_structure and not loop.is_fallback and not jumps_out_of(loop.body):
        body = _Body(loop)
        for test, updates in body.guarded_updates():
            if found := body.as_reduction(test, updates):
                before, rest, after = found
                context.note(updates[0].store.span, "ordered", "this comparison keeps an extreme, which is a reduction")
                return *before, *_rewritten(rest, context), *after
    return (loop,)


class _Body:
    def __init__(self, loop: For) -> None:
        self._loop, self._defined, self._own = loop, definitions(loop.body), buffers_declared(loop.body)
        self._lets = {statement.symbol: statement.value for statement in loop.body if isinstance(statement, Let)}

    def guarded_updates(self) -> Iterator[tuple[Apply, list[_Update]]]:
        """Each comparison, with the variables that change only if it holds."""
        tests: dict[Hashable, tuple[Expression, list[_Update]]] = {}
        for statement in self._loop.body:
            for test, update in self._updates(statement):
                tests.setdefault(structure(test), (resolved(test, self._defined), []))[1].append(update)
        yield from ((test, updates) for test, updates in tests.values() if isinstance(test, Apply))

    def _updates(self, statement: Statement) -> Iterator[tuple[Expression, _Update]]:
        match statement:
            case If(test, then, _, ()) if all(map(self._sets_a_variable, then)):
                yield from ((test, _Update(store, statement)) for store in then if isinstance(store, Store))
            case Store(variable, combine=None) if self._sets_a_variable(statement):
                value = self._source(statement.value)
                if isinstance(value, Apply) and value.op == "where" and self._variable(value.operands[2]) is variable:
                    choice = next((each for each in self._defined.values() if each.value is value), None)
                    yield value.operands[0], _Update(replace(statement, value=value.operands[1]), statement, choice)

    def _sets_a_variable(self, statement: Statement) -> bool:
        if not isinstance(statement, Store) or statement.arg_index or statement.running:
            return False
        return not statement.position and statement.buffer not in self._own

    def _source(self, value: Expression) -> Expression:
        value = resolved(value, self._defined)
        symbol = value.index.atom if isinstance(value, IndexValue) else None
        return self._source(self._lets[symbol]) if isinstance(symbol, Symbol) and symbol in self._lets else value

    def _variable(self, value: Expression) -> Buffer | None:
        source = self._source(value)
        return source.buffer if isinstance(source, Load) and not source.position else None

    def as_reduction(self, test: Apply, updates: list[_Update]) -> tuple[Block, For, Block] | None:
        """What goes before the loop, the loop, and what follows it."""
        if test.op not in ("gt", "lt") or len({update.store.buffer for update in updates}) < len(updates):
            return None
        for update in updates:
            for term, old in (test.operands, test.operands[::-1]):
                is_named = isinstance(term, IndexValue) or (isinstance(term, Load) and term.buffer in self._defined)
                is_kept = is_named and structure(term) == structure(update.store.value) and not update.store.combine
                if is_kept and self._variable(old) is update.store.buffer and update.store.buffer.dtype is term.dtype:
                    combine = "maximum" if (test.op == "gt") == (term is test.operands[0]) else "minimum"
                    others = [each for each in updates if each is not update]
                    return self._reduced(update, others, combine, is_scan=False) or self._reduced(
                        update, others, combine, is_scan=True
                    )
        return None

    def _reduced(
        self, update: _Update, others: list[_Update], combine: str, *, is_scan: bool
    ) -> tuple[Block, For, Block] | None:
        loop, kept, term, span = self._loop, update.store.buffer, update.store.value, update.store.span
        notes: Block = tuple(each.store for each in others)
        has_index = any(loop.variable in symbols_mentioned(note) for note in notes)
        changing = {*buffers_changed(loop), *self._own, *symbols_defined(loop.body)}
        uses = (thing for each in others for thing in _inputs(each.store))
        counts = any(each.store.combine in ("add", "mul") for each in others)  # so the last one is not all that matters
        if counts or not changing.isdisjoint(uses) or (has_index and is_scan):
            return None
        neutral = Const(identity(combine, kept.dtype), kept.dtype)
        if term.dtype.kind == "float":
            term = apply("where", loops.compare("gt" if combine == "maximum" else "lt", term, neutral), term, neutral)
        total, found = Buffer(f"{kept.name}_total", kept.dtype, ()), Buffer(f"{kept.name}_position", INT64, ())
        arg_index = loops.ArgIndex(found, IndexValue(index(loop.variable)), in_order=True) if has_index else None
        reduction = Store(total, (), term, span, combine, running=is_scan, arg_index=arg_index)
        if (body := self._with(reduction, update, others)) is None:
            return None
        before = loops.defined(total, Load(kept) if is_scan else neutral, span)
        if has_index:
            # No position is less than the first value, so a term that only ties with the identity is never noted.
            before += loops.defined(found, Const(INT64.lowest, INT64), span)
            at = Symbol(loop.variable.name)
            notes = (Let(at, Load(found), span), *Rewriter({loop.variable: index(at)}).block(notes))
        best = Buffer(total.name, kept.dtype, ())
        wins = loops.compare("gt" if combine == "maximum" else "lt", Load(best), Load(kept))
        after = (*loops.defined(best, Load(total), span), If(wins, (Store(kept, (), Load(best), span), *notes), span))
        return before, replace(loop, body=body), after

    def _with(self, reduction: Store, update: _Update, others: list[_Update]) -> Block | None:
        """The body with the reduction in place of the updates. None if it still needs any of their variables."""
        kept, total, body = update.store.buffer, reduction.buffer, self._loop.body
        # The reduction goes where the new extreme was chosen. Until the variable got that, it held the old one.
        place = body.index(update.choice if update.choice in body else update.statement)
        last, gone = body.index(update.statement), {each.statement for each in (update, *others)}
        middle = [statement for statement in body[place : last + 1] if statement not in gone]
        following = [statement for statement in body[last + 1 :] if statement not in gone]
        if reduction.running:
            middle = [
                replace(s, value=Load(total)) if s is update.choice and isinstance(s, Store) else s for s in middle
            ]
            if not any(kept in buffers_changed(statement) for statement in following):
                following = list(Rewriter(moves={kept: lambda _: (total, ())}).block(following))
        new = without_unused((*(s for s in body[:place] if s not in gone), reduction, *middle, *following))
        variables = {each.store.buffer for each in (update, *others)}
        return None if any(access.buffer in variables for s in new for access in accesses(s)) else new


def _inputs(store: Store) -> set[Buffer | Symbol]:
    use = loops.use_of(store.value, store.span)
    return {*buffers_used(use), *symbols_mentioned(use)}
