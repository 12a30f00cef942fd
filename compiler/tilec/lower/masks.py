"""If-conversion: divergent control flow becomes masks. Both sides of a branch run, and a loop while any lane does.

    if c: y[i] = a                  taken = c; y[i] = where(taken, a, y[i])
    forever:                ->      live = true
        if d: break                 forever:
        ...                             live &= not d; if no lane is live: break
                                        ... under live

A costly side is skipped when no lane takes it. A store under a mask writes back what was there, or reduces with the
identity. No check is ever dropped because of a branch's condition, so what runs under a mask is safe once its checks
are known to pass in every iteration.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.analysis.bounds import is_in_bounds, may_guard_memory, worst_iterations
from tilec.analysis.dependence import accesses, jumps_out_of
from tilec.analysis.divergence import Divergence
from tilec.analysis.work import cost_of
from tilec.ir import loops
from tilec.ir.dtypes import BOOL
from tilec.ir.loop_traversal import Rewriter, expressions_of, indices_used, map_blocks, nodes, symbols_defined, walk
from tilec.ir.loops import Alloc, Block, Check, Const, Expression, For, Forever, If, Load, Statement, Store, apply
from tilec.ir.memory import Buffer
from tilec.ir.tile import Jump


@dataclass(frozen=True)
class Masked:
    """`loop` means what the original does, provided that the tests hold before it starts."""

    loop: For
    tests: tuple[Expression, ...]
    writes_back: bool
    """Whether it stores to elements of a tensor that the original leaves alone."""


@dataclass(frozen=True)
class _Lanes:
    """The masks of the lanes that are still in a loop, and of those that are still in this iteration of it."""

    live: Buffer
    going: Buffer


def masked(loop: For) -> Masked | None:
    """The if-converted loop, or None if some statement is unsafe in the lanes that would not reach it."""
    masking = _Masking(loop)
    if not any(isinstance(s, If) and masking.divergence.splits(s) for s in walk(loop.body)):
        return Masked(loop, (), False)
    body = tuple(masking.iteration(loop.body, None, set(), None))
    reached = (access for statement in masking.speculated for access in accesses(statement))
    if masking.is_stuck or (masking.keeps_checks and not all(is_in_bounds(a.buffer, a.first) for a in reached)):
        return None
    return Masked(replace(loop, body=body), tuple(masking.tests), masking.writes_back)


class _Masking:
    def __init__(self, loop: For) -> None:
        self.divergence = Divergence(loop.variable, loop.body)
        self.tests: list[Expression] = []
        self.speculated: list[Statement] = []
        self.is_stuck = self.keeps_checks = self.writes_back = False
        self._loop = loop
        self._unwritten: set[Buffer] = set()

    def iteration(
        self, body: Block, mask: Expression | None, own: set[Buffer], live: Buffer | None
    ) -> Iterator[Statement]:
        """Converts a loop's body. `own` holds the buffers that no lane outside the mask will read."""
        if not self.divergence.diverges(body):
            yield from self._block(body, mask, own, None)
            return
        going = Buffer("going", BOOL, ())
        yield from loops.defined(going, Load(live) if live else mask or Const(True, BOOL), body[0].span)
        yield from self._block(body, Load(going), set(), _Lanes(live or going, going), is_body=live is not None)

    def _block(
        self, block: Block, mask: Expression | None, own: set[Buffer], lanes: _Lanes | None, is_body: bool = False
    ) -> Iterator[Statement]:
        own = own | {statement.buffer for statement in block if isinstance(statement, Alloc)}
        for statement in block:
            yield from self._statement(statement, mask, own, lanes)
            if lanes and mask and (jumps := jumps_out_of((statement,))):
                rest = Buffer("remaining", BOOL, ())
                yield from loops.defined(rest, apply("and", mask, Load(lanes.going)), statement.span)
                mask = Load(rest)
                if is_body and "break" in jumps:
                    yield If(Load(lanes.live), (), statement.span, (Jump("break", statement.span),), in_any_lane=True)

    def _statement(
        self, statement: Statement, mask: Expression | None, own: set[Buffer], lanes: _Lanes | None
    ) -> Iterator[Statement]:
        span = statement.span
        if mask and not isinstance(statement, For | Forever):
            self.speculated.append(map_blocks(statement, lambda _: ()))
        match statement:
            case If(condition, then, _, otherwise) if self.divergence.splits(statement):
                self.is_stuck |= statement.is_guard
                # Both are worked out first, as a side may change what the condition reads.
                taken, not_taken = Buffer("taken", BOOL, ()), Buffer("not_taken", BOOL, ())
                yield from loops.defined(taken, _both(mask, condition), span)
                yield from loops.defined(not_taken, _both(mask, apply("not", Load(taken))), span) if otherwise else ()
                yield from self._side(then, Load(taken), lanes)
                yield from self._side(otherwise, Load(not_taken), lanes)
            case If(_, then, _, otherwise):
                sides = (tuple(self._block(side, mask, own, lanes)) for side in (then, otherwise))
                yield replace(statement, body=next(sides), otherwise=next(sides))
            case Alloc(buffer):
                self._unwritten.add(buffer)
                yield statement
            case For() | Forever():
                self._unwritten.clear()
                inner = tuple(self._inner_loop(statement, mask, own))
                yield from [If(mask, inner, span, in_any_lane=True)] if mask else inner
            case Jump(kind) if lanes and mask:
                leaving = Buffer("leaving", BOOL, ())
                yield from loops.defined(leaving, mask, span)
                for flag in dict.fromkeys([lanes.going, lanes.live if kind == "break" else lanes.going]):
                    yield Store(flag, (), apply("and", Load(flag), apply("not", Load(leaving))), span)
            case Store(buffer, (), combine=None) if buffer in self._unwritten:  # There is nothing to keep.
                self._unwritten.remove(buffer)
                yield statement
            case Store() if mask and statement.buffer not in own:
                self.writes_back |= statement.buffer.rank > 0 and statement.buffer not in self.divergence.private
                self.is_stuck |= bool(statement.arg_index or statement.running)
                yield replace(
                    statement, value=apply("where", mask, statement.value, loops.harmless(statement)), fused=False
                )
            case Check() if mask:
                yield from self._check(statement, mask)
            case loops.Let(symbol) if mask and (symbol.lower is not None or symbol.upper is not None):
                self.is_stuck = True
            case _:
                yield statement

    def _side(self, side: Block, mask: Expression, lanes: _Lanes | None) -> Block:
        converted = tuple(self._block(side, mask, set(), lanes))
        if not side or cost_of(walk(side)) < self._loop.schedule.skips_from:
            return converted
        return (If(mask, converted, side[0].span, in_any_lane=True),)

    def _inner_loop(self, loop: For | Forever, mask: Expression | None, own: set[Buffer]) -> Iterator[Statement]:
        live = Buffer("live", BOOL, ()) if self.divergence.diverges(loop.body) else None
        if live:
            yield from loops.defined(live, mask or Const(True, BOOL), loop.span)
        yield replace(loop, body=tuple(self.iteration(loop.body, mask, own, live)))

    def _check(self, check: Check, mask: Expression) -> Iterator[Statement]:
        loop, inner = self._loop, set(symbols_defined(self._loop.body))
        loads = {node.buffer for node in nodes(expressions_of(check)) if isinstance(node, Load)}
        is_steady = not loads and all(at.symbols.isdisjoint(inner) for at in indices_used(check))
        if is_steady and (worst := worst_iterations(check, loop)):
            self.tests += [Rewriter({loop.variable: at}).expression(check.condition) for at in worst]
        else:
            self.keeps_checks |= may_guard_memory(check, loop.body)
            yield replace(check, condition=apply("or", apply("not", mask), check.condition))


def _both(mask: Expression | None, condition: Expression) -> Expression:
    return apply("and", mask, condition) if mask else condition
