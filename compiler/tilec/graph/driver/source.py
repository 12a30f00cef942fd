"""The C of a driver, in the terms of the runtime's driver.h."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilec.codegen.expressions import Expressions
from tilec.codegen.functions import wrapped
from tilec.codegen.text import Names, comment
from tilec.graph.driver.calls import Call
from tilec.graph.driver.linking import Linked
from tilec.graph.sizes import FloatSymbol
from tilec.ir.index import Index, Symbol
from tilec.ir.memory import Buffer
from tilec.jit.compiled import CompiledKernel, is_passed_by_value

Step = tuple[Call, Linked]


class Segment(NamedTuple):
    """Calls that run one after another, as one C function."""

    steps: Sequence[Step]
    operands: Sequence[str]
    """What to call each in the C."""


class DriverSource:
    def __init__(self, segments: Sequence[Segment], scalars: Sequence[Symbol | FloatSymbol]) -> None:
        self.kernels: list[CompiledKernel] = []
        """In the order of the frame's table."""
        self.sites: list[str] = []
        """For each site at which a call may fail, the layer that it is in."""
        self._numbers: dict[str, int] = {}
        self._scalars = scalars
        self.functions = [f"tc_segment_{number}" for number in range(len(segments))]
        self.text = "".join(
            f"{line}\n" for pair in zip(self.functions, segments, strict=True) for line in self._segment(*pair)
        )
        """It defines the `functions`."""

    @property
    def library(self) -> str:
        """The whole of a library that Python loads."""
        table = "\n".join(wrapped("void *tc_functions[] = {", (f"(void *){name}" for name in self.functions), "};"))
        return f'#include "tilec/driver.h"\n\n{self.text}{table}\n'

    def _segment(self, function: str, segment: Segment) -> Iterator[str]:
        names, lines = Names(), []
        names.declare(self, "frame")
        for k, scalar in enumerate(self._scalars):
            c_type, field = ("int64_t", "integer") if isinstance(scalar, Symbol) else ("double", "real")
            lines.append(f"const {c_type} {names.declare(scalar, scalar.name)} = frame->scalars[{k}].{field};")
        for k, operand in enumerate(segment.operands):
            lines.append(f"char *const {names.declare(k, operand)} = (char *)frame->operands[{k}];")
        for text, (call, linked) in {step[1].compiled.code.text: step for step in segment.steps}.items():
            types = ", ".join(["tc_context *", *map(_c_type, linked.compiled.arguments)])
            name, place = names.declare(text, call.name), self._number(linked.compiled)
            lines.append(f"int (*const {name})({types}) = frame->kernels[{place}];")
        for number, (call, linked) in enumerate(segment.steps):
            head = f"TC_STEP({number}, {len(self.sites)}, {names[linked.compiled.code.text]}("
            lines += [comment(call.label)]
            lines += wrapped(head, ["tc", *(_argument(each, call, names) for each in linked.arguments)], "));")
            self.sites += _layers_of_sites(call, linked.compiled)
        yield f"static int {function}(tc_context *tc, const tc_frame *frame) {{"
        yield from (f"    {line}" for line in (*lines, "return 0;"))
        yield from ("}", "")

    def _number(self, kernel: CompiledKernel) -> int:
        if kernel.code.text not in self._numbers:
            self._numbers[kernel.code.text] = len(self.kernels)
            self.kernels.append(kernel)
        return self._numbers[kernel.code.text]


def _c_type(argument: Index | Buffer) -> str:
    if isinstance(argument, Index):
        return "int64_t"
    c_type = argument.dtype.c_type
    return c_type if is_passed_by_value(argument) else f"{'const ' * (argument.role == 'parameter')}{c_type} *"


def _argument(argument: Index | FloatSymbol | int | None, call: Call, names: Names) -> str:
    if argument is None:
        return "&(int64_t){0}"
    if not isinstance(argument, int):
        return Expressions(names).index(argument) if isinstance(argument, Index) else names[argument]
    tensor = call.tensors[argument]
    offset = f" + {Expressions(names).factor(tensor.offset)}" * (tensor.offset != 0)
    return f"(void *)({names[tensor.operand]}{offset})"


def _layers_of_sites(call: Call, kernel: CompiledKernel) -> list[str]:
    """A site in the standard library could be in any of the call's layers."""
    own = [not site.source.name.startswith("<library>") and site.line <= len(call.layers) for site in kernel.sites]
    return [
        (is_own and call.layers[site.line - 1]) or call.label for site, is_own in zip(kernel.sites, own, strict=True)
    ]
