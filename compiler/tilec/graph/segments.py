"""Cuts a plan's calls into segments: those that its driver runs by one call into C, and those that need Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from tilec.graph.driver import source
from tilec.graph.driver.calls import describe
from tilec.graph.driver.linking import Linked
from tilec.graph.ir import Node
from tilec.graph.plan import Call, KernelCall, Plan
from tilec.graph.sizes import Requirement
from tilec.ir.index import ZERO, Index


@dataclass(frozen=True, eq=False)
class Segment:
    """Consecutive kernel calls, or one call of any kind."""

    calls: tuple[Call, ...]
    number: int | None = None
    """That of the driver's function for it, if there is one."""
    operands: tuple[Node, ...] = ()
    """The bases that the function takes after the arena."""
    requirements: tuple[Requirement, ...] = ()

    def for_driver(self, plan: Plan, linked: Mapping[KernelCall, Linked]) -> source.Segment:
        numbers, offsets = {base: 1 + k for k, base in enumerate(self.operands)}, plan.arena.offsets

        def place(base: Node) -> tuple[int, Index]:
            return (0, offsets[base]) if base in offsets else (numbers[base], ZERO)

        steps = [(describe(plan, call, place), linked[call]) for call in self.calls if isinstance(call, KernelCall)]
        return source.Segment(steps, ["arena", *(base.name for base in self.operands)])


def segments(plan: Plan, linked: Mapping[KernelCall, Linked]) -> Iterator[Segment]:
    """Cuts at each call that is not `linked`, and before a result is allocated while something waits to be freed."""
    run: list[KernelCall] = []
    numbers, holds_memory, in_arena = count(), False, plan.arena.offsets

    def driven() -> Segment:
        bases = dict.fromkeys(plan.base(node) for call in run for node in (*call.operands, *call.results))
        requirements = dict.fromkeys(each for call in run for each in linked[call].requirements)
        return Segment(tuple(run), next(numbers), tuple(x for x in bases if x not in in_arena), tuple(requirements))

    for call in plan.calls:
        kernel = call if isinstance(call, KernelCall) and call in linked else None
        if run and (not kernel or (holds_memory and any(node not in in_arena for node in kernel.results))):
            yield driven()
            run, holds_memory = [], False
        if kernel:
            run.append(kernel)
            holds_memory |= any(node not in in_arena for node in plan.last_uses[call])
        else:
            yield Segment((call,))
    if run:
        yield driven()
