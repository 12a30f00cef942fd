"""If-conversion of short branches in loops, which data would otherwise mispredict.

if a < b: t = x             taken = a < b
else: t = y         ->      t = select(taken, x, y)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tilec.analysis.bounds import is_covered
from tilec.analysis.work import cost_of
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import BOOL
from tilec.ir.index import Shape
from tilec.ir.loop_traversal import buffers_declared, map_blocks, nodes, places_of
from tilec.ir.loops import Alloc, Apply, Block, Const, Expression, For, Forever, If, IndexValue, Load, Statement, Store
from tilec.ir.memory import Buffer

_COSTLIEST = 14  # both sides together; about a misprediction
_Places = list[Load | Store]


@dataclass
class _Side:
    """The statements of one side that can run either way, and its other stores, whose values those compute."""

    speculated: list[Statement] = field(default_factory=list)
    stores: dict[tuple[Buffer, Shape], Store] = field(default_factory=dict)


def with_local_selects(block: Block, context: Context) -> Block:
    """Converts the branches that only choose a value, for a variable of one iteration or for one element."""
    return _Conversion(context, carries=False).block(block, None, [])


def with_scalar_selects(block: Block, context: Context, *, may_write_back: bool) -> Block:
    """Converts, in the loops that stay scalar, also the branches that update a variable or an element."""
    return _Conversion(context, True, may_write_back).block(block, None, [])


@dataclass(frozen=True)
class _Conversion:
    context: Context
    carries: bool
    may_write_back: bool = True

    def block(self, block: Block, own: set[Buffer] | None, certain: _Places) -> Block:
        """`own` has what the loop around the block declares, and `certain` accesses that have been made."""
        statements: list[Statement] = []
        certain = list(certain)
        for statement in block:
            certain += places_of(statement)
            statements += (new := self._statement(statement, own, certain))
            certain += (each for each in new if isinstance(each, Store) and not each.position)
        return tuple(statements)

    def _statement(self, statement: Statement, own: set[Buffer] | None, certain: _Places) -> Block:
        if isinstance(statement, For) and (statement.schedule.vectors or statement.schedule.narrow):
            return (statement,)
        if isinstance(statement, For | Forever):
            # Under parallel=True, an element that a branch leaves alone may be another thread's.
            within = replace(self, may_write_back=False) if getattr(statement, "assumed_parallel", False) else self
            return (replace(statement, body=within.block(statement.body, buffers_declared(statement.body), [])),)
        statement = map_blocks(statement, lambda inner: self.block(inner, own, certain))
        if isinstance(statement, If) and own is not None and not statement.is_guard:
            return self._converted(statement, own, certain) or (statement,)
        return (statement,)

    def _converted(self, branch: If, own: set[Buffer], certain: _Places) -> Block | None:
        if not (then := _side(branch.body)) or not (otherwise := _side(branch.otherwise)):
            return None
        targets, statements = then.stores | otherwise.stores, branch.body + branch.otherwise
        both = {key: store for key, store in then.stores.items() if key in otherwise.stores}
        if not targets or len({buffer for buffer, _ in targets}) < len(targets) or cost_of(statements) > _COSTLIEST:
            return None
        for key, store in targets.items():
            is_choice = key in both and bool(store.position)
            if not (is_choice or store.buffer in own or self.carries) or store.buffer.dtype.is_half:
                return None
            if key in both and both[key].combine != store.combine:
                return None
            if store.buffer in own and key not in both and not any(place.buffer is store.buffer for place in certain):
                return None  # It may have no value yet to keep.
            is_read = any(isinstance(place, Load) and (place.buffer, place.position) == key for place in certain)
            if store.position and not is_choice and not (self.may_write_back and is_read):
                return None
        known = [*certain, *both.values()]
        if not all(is_covered(place, known) for statement in statements for place in places_of(statement)):
            return None
        if not self.context.decide(branch.span, "select", True):
            return None
        self.context.note(branch.span, "ordered", "both sides run, and the result is selected with no jump")
        return tuple(_merged(branch, then, otherwise))


def _side(block: Block) -> _Side | None:
    side, own = _Side(), buffers_declared(block)
    for statement in block:
        changed = {buffer for buffer, _ in side.stores}
        if any(place.buffer in changed for place in places_of(statement)):
            return None
        match statement:
            case Alloc(buffer) if not buffer.rank:
                side.speculated.append(statement)
            case loops.Let(symbol) if symbol.lower is None and symbol.upper is None:
                side.speculated.append(statement)
            case Store(buffer) if buffer in own:
                side.speculated.append(statement)
            case Store(buffer, position, value, span, arg_index=None, running=False):
                if not isinstance(value, Const | IndexValue):
                    side.speculated += loops.defined(held := Buffer(buffer.name, value.dtype, ()), value, span)
                    value = Load(held)
                side.stores[buffer, position] = replace(statement, value=value, fused=False)
            case _:
                return None
    return side


def _merged(branch: If, then: _Side, otherwise: _Side) -> Iterator[Statement]:
    taken, choice = Buffer("taken", BOOL, ()), loops.Select if _is_on_data(branch.condition) else Apply
    yield from (*loops.defined(taken, branch.condition, branch.span), *then.speculated, *otherwise.speculated)
    for key, store in (then.stores | otherwise.stores).items():
        sides = (side.stores[key].value if key in side.stores else loops.harmless(store) for side in (then, otherwise))
        yield replace(store, value=choice("where", (Load(taken), *sides), store.value.dtype, store.value.dtype))


def _is_on_data(condition: Expression) -> bool:
    """Whether it depends on more than sizes and loop counters, which a CPU predicts."""
    symbols = (s for node in nodes([condition]) if isinstance(node, IndexValue) for s in node.index.symbols)
    has_loaded_symbol = any(not symbol.at_launch and symbol.typical is None for symbol in symbols)
    return has_loaded_symbol or any(isinstance(node, Load) for node in nodes([condition]))
