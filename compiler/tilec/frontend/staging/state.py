"""The evaluator's state: call frames, a step budget, and checkpoints to roll back to."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tilec import limits
from tilec.diagnostics import CompileError, LimitError, Source
from tilec.frontend.objects import Function, Method, Scope
from tilec.frontend.staging.returns import Returns
from tilec.frontend.staging.swaps import Swaps
from tilec.ir.builder import Builder
from tilec.ir.memory import Buffer
from tilec.ir.tile import Value


@dataclass(frozen=True)
class Exit:
    """How a block ended early. After "jump" the rest of the block is out of reach at run time."""

    kind: str  # "break", "continue", "return" or "jump"
    value: Any = None


@dataclass(eq=False)
class OpenLoop:
    """A loop being evaluated. `carry` ends an iteration of a run-time one; an unrolled one has none."""

    node: ast.For | ast.While
    depth: int
    carry: Callable[[], None] | None = None
    swaps: Swaps | None = None
    initial: list[Any] = field(default_factory=list)  # what its variables are given before it
    carried: list[Any] = field(default_factory=list)  # and at the end of an iteration
    varies_in_extent: bool = False
    has_break: bool = False


@dataclass(eq=False)
class Frame:
    source: Source
    scope: Scope
    depth: int
    is_module: bool = False
    caller: Frame | None = None
    names_read: frozenset[str] = frozenset()  # anywhere in the function
    loops: list[OpenLoop] = field(default_factory=list)
    returns: Returns | None = None  # set if one stands under run-time control flow
    loop_variables: dict[str, Any] = field(default_factory=dict)  # of the enclosing run-time loops


class State:
    def __init__(self, builder: Builder, frame: Frame) -> None:
        self.builder = builder
        self.frame = frame
        self.place: tuple[Hashable, ...] = ()
        self.effects = 0  # counts what leaves no trace in the IR: changes to lists and dicts, and asserts that hold
        self._steps = 0
        self._made_in: dict[int, tuple[Any, object]] = {}  # by id, each list and dict, and the block that made it
        self._undo: list[Callable[[], Any]] = []

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > limits.STEPS:
            raise LimitError(
                f"compiling takes more than the limit of {limits.STEPS} steps",
                "`for` and `while` on constants run while compiling; write loop(...) for a run-time loop",
            )

    def fresh(self, thing: Any) -> Any:
        """Notes a newly made value: its size counts as work, and a list or dict may change in this block."""
        if isinstance(thing, list | tuple | dict | str):
            self.spend(len(thing) // 4)
        if isinstance(thing, list | dict) and self.builder.depth:
            self._made_in[id(thing)] = (thing, self.builder.block)
        return thing

    @contextmanager
    def within(self, step: Hashable) -> Iterator[None]:
        """Enters a call, or an iteration, so that `place` tells apart the times that one piece of code is met."""
        outer, self.place = self.place, (*self.place, step)
        try:
            yield
        finally:
            self.place = outer

    def named_tensors(self) -> Counter[Value | Buffer]:
        """Each with the number of ways in which this function and its callers reach it."""
        frame: Frame | None = self.frame
        pending: list[Any] = []
        while frame:
            pending.append(frame.scope)
            frame = frame.caller
        found, seen = Counter[Value | Buffer](), set()
        while pending:
            thing = pending.pop()
            if isinstance(thing, Value | Buffer):
                found[thing] += 1
            elif isinstance(thing, Method | Function):
                pending.append(thing.receiver if isinstance(thing, Method) else thing.scope)
                pending += [] if isinstance(thing, Method) else [p.default for p in thing.signature.parameters.values()]
            elif isinstance(thing, Scope) and id(thing) not in seen:
                seen.add(id(thing))
                pending += [*thing.names.values(), thing.parent]
            elif isinstance(thing, list | tuple | dict) and id(thing) not in seen:
                seen.add(id(thing))
                self.spend(len(thing) // 64)
                pending += thing.values() if isinstance(thing, dict) else thing
        return found

    def may_change(self, container: list[Any] | dict[Any, Any]) -> bool:
        return not self.builder.depth or self._made_in.get(id(container), (None, None))[1] is self.builder.block

    def before_change(self, container: list[Any] | dict[Any, Any], *, only_grows: bool = False) -> None:
        if not self.may_change(container):
            raise CompileError(
                f"a {type(container).__name__} from outside cannot change under run-time control flow",
                "lists and dicts exist only while compiling; write into a tensor instead",
            )
        self.effects += 1
        if isinstance(container, dict):
            entries = self.fresh(dict(container))
            self._undo += [lambda: container.update(entries), container.clear]
        else:
            tail = slice(len(container) if only_grows else 0, None)
            items = self.fresh(container[tail])
            self._undo.append(lambda: container.__setitem__(tail, items))

    def on_roll_back(self, undo: Callable[[], Any]) -> None:
        self._undo.append(undo)

    def set(self, owner: object, attribute: str, value: Any) -> None:
        """Sets an attribute so that a roll-back restores it."""
        self.on_roll_back(partial(setattr, owner, attribute, getattr(owner, attribute)))
        setattr(owner, attribute, value)

    def undo_changes(self, keep: int = 0) -> None:
        while len(self._undo) > keep:
            self._undo.pop()()

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that takes back everything evaluated from here on."""
        scope, block, tiles = self.frame.scope, self.builder.block, self.builder.tiles
        names, emitted, changes = dict(scope.names), len(block), len(self._undo)
        count = self.builder.emitted
        self.spend(len(names) // 16)

        def roll_back() -> None:
            scope.names = dict(names)
            del block[emitted:]
            self.builder.tiles, self.builder.emitted = tiles, count
            self.undo_changes(changes)

        return roll_back
