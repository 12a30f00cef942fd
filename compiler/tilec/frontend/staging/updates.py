"""Refuses an update in place that would be lost.

Only parameters and local tensors have memory. On any other tensor, `t += v` binds the name to a new value, while in
PyTorch it would also change what `t` is a view of, and every other name for `t`. The two agree as long as none of
those is used again, so that is what is checked.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from tilec.diagnostics import CompileError, Span
from tilec.frontend.names import OPS
from tilec.frontend.staging.operators import leaves, view_method
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.index import ZERO
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value
from tilec.ops.operands import ZeroDimBuffer, is_run_time, is_tensor
from tilec.ops.primitives import like, take
from tilec.ops.products import packed

_VIEWS = [
    OPS[name]
    for name in (
        "reshape", "flatten", "unflatten", "permute", "transpose", "unsqueeze", "squeeze", "expand", "unfold", "split",
        "chunk", "detach",
    )
]  # fmt: skip
_BOTH_MEANINGS = "to change the tensor, update it there, as in y[i] += v; for a new value, write t = t + v"
_Stale = dict[Value | Buffer, Span]
"""What an update would have changed in PyTorch, and where that update is."""


def _memory(tensor: Value | Buffer | ZeroDimBuffer) -> Value | Buffer:
    return tensor.buffer if isinstance(tensor, ZeroDimBuffer) else tensor


def note_view(result: Any, source: Any) -> Any:
    """Notes that the tensors in `result` would share memory with `source` in PyTorch."""
    provenance = current().provenance
    is_element = is_tensor(source) and is_run_time(result) and not is_tensor(result)
    provenance.elements.update([result] if is_element else [])
    for view in leaves(result) if is_tensor(source) else ():
        if isinstance(view, Value) and is_tensor(view) and view is not source:
            provenance.aliases[view] = provenance.aliases_of(_memory(source))
    return result


def note_call(op: Callable[..., Any], arguments: list[Any], result: Any) -> Any:
    """Notes what the result of an op shares memory with, and returns it."""
    if op in _VIEWS or (op is view_method and result not in current().provenance.tiles):
        return note_view(result, next(filter(is_tensor, arguments), None))
    is_argument = isinstance(result, Value) and result.rank and any(result is each for each in arguments)
    if not is_argument or op not in OPS.values() or packed.under(result):
        return result
    # The op had nothing to do, as a cast to the same dtype has not. Its result is still another tensor to the author.
    origin, axes = (ZERO,) * result.rank, tuple(range(result.rank))
    return like([result], take(result, origin, axes, (1,) * result.rank, result.shape, result.valid))


def check_number(old: Any, name: str, names_read: Collection[str]) -> None:
    """An element is a number, which `+=` rebinds. If nothing reads that name, the author meant the tensor."""
    if name not in names_read and is_run_time(old) and old in current().provenance.elements:
        raise CompileError(
            "this updates a number that nothing uses, and not the tensor that it is from", _BOTH_MEANINGS
        )


class Updates:
    """The updates in place, of tensors that have no memory, that one kernel makes."""

    def __init__(self) -> None:
        self._missed: dict[Value, _Stale] = {}  # by the new value
        self._of_tiles: dict[Value, Span] = {}

    def note(self, old: Value, new: Value) -> None:
        provenance, span = current().provenance, current().span
        if old in provenance.tiles:
            provenance.tiles.add(new)
            self._of_tiles[new] = span
            return
        aliases = provenance.aliases_of(old)
        if names := sorted(f"`{each.name}`" for each in aliases if isinstance(each, Buffer) and each.is_argument):
            if old in current().rebound:
                problem = "this shares memory with a parameter on some paths only, so it cannot be updated in place"
                raise CompileError(problem, _BOTH_MEANINGS)
            raise CompileError(f"this would update a view of {names[0]}, and leave that as it was", _BOTH_MEANINGS)
        self._missed[new] = dict.fromkeys(aliases, span)

    def check(self, body: tile.Block, returned: Any) -> None:
        results = [_memory(thing) for thing in leaves(returned) if is_tensor(thing)]
        if self._missed:
            _check_unused(results, self._after(body, {}, {}) or {}, "the result")
        if self._of_tiles:
            statements = list(tile.walk(body))
            used = {*results, *(operand for statement in statements for operand in tile.operands_of(statement))}
            read = {span for new, span in self._of_tiles.items() if new in used}
            for statement in statements:
                if isinstance(statement, Value) and (span := self._of_tiles.get(statement)) and span not in read:
                    problem = "this updates a tile that nothing uses, and not the tensor that it is a view of"
                    raise CompileError(problem, "put it back with assemble()", span)

    def _after(self, block: tile.Block, stale: _Stale, at_jumps: _Stale) -> _Stale | None:
        """What is stale at the end of a block, or None if it is never reached. `at_jumps` collects the other exits."""
        for statement in block:
            used = (each for each in tile.inputs_of(statement) if isinstance(each, Value | Buffer))
            _check_unused(used, stale, f"line {statement.span.line}")
            if isinstance(made := tile.defined_by(statement), Value | Buffer):
                stale.pop(made, None)
            match statement:
                case Value():
                    stale |= self._missed.get(statement, {})
                case tile.Jump():
                    at_jumps |= stale
                    return None
                case tile.If():
                    sides = [self._after(side, dict(stale), at_jumps) for side in tile.blocks_of(statement)]
                    stale = {thing: span for side in sides for thing, span in (side or {}).items()}
                case tile.Loop() | tile.Forever():
                    known = -1
                    while len(stale) > known:  # What one iteration leaves stale, the next may use.
                        known, exits = len(stale), _Stale()
                        stale |= (self._after(statement.body, dict(stale), exits) or {}) | exits
        return stale


def _check_unused(things: Iterable[Value | Buffer], stale: Mapping[Value | Buffer, Span], user: str) -> None:
    for thing in things:
        if thing in stale:
            name = f"`{thing.name}`" if thing.name else "the tensor that it came from"
            raise CompileError(f"this updates a copy, and not {name}, which {user} uses", _BOTH_MEANINGS, stale[thing])
