"""Calls of kernels as plain data, with no nodes: what a driver is made from, and what a saved model holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tilec.graph.sizes import FloatSymbol
from tilec.ir.dtypes import DType
from tilec.ir.index import ONE, ZERO, Index, Shape
from tilec.ir.packing import Packing

if TYPE_CHECKING:
    from tilec.graph.ir import Node
    from tilec.graph.plan import KernelCall, Plan


class Tensor(NamedTuple):
    """It starts `offset` bytes into an operand of the driver. Strides count elements. It has at least one axis."""

    dtype: DType
    shape: Shape
    strides: Shape
    packing: Packing | None = None
    operand: int = 0
    offset: Index = ZERO


class Call(NamedTuple):
    """A call of the kernel `name`, which `text` defines in the tile language."""

    name: str
    text: str
    arguments: tuple[Tensor | Index | FloatSymbol, ...]
    results: tuple[Tensor, ...]
    layers: tuple[str, ...]
    """For each line of the text, what its importer calls the op that the line was written for, if any."""

    @property
    def label(self) -> str:
        """Its layers, as one text."""
        return ", ".join(dict.fromkeys(filter(None, self.layers))) or self.name

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in (*self.arguments, *self.results) if isinstance(each, Tensor)]


def describe(plan: Plan, call: KernelCall, place: Callable[[Node], tuple[int, Index]] = lambda _: (0, ZERO)) -> Call:
    """`place` gives the operand that holds a base, and the offset at which that starts."""
    from tilec.graph.ir import Node  # Loading a saved model needs none of the graph IR.

    def tensor(node: Node) -> Tensor:
        operand, start = place(plan.base(node))
        if packing := node.packing:
            return Tensor(node.dtype, node.shape, (), packing, operand, start)
        _, offset, strides = plan.layouts[node]
        return Tensor(
            node.dtype, node.shape or (ONE,), strides or (ONE,), None, operand, start + offset * node.dtype.size
        )

    arguments = tuple(tensor(each) if isinstance(each, Node) else each for each in call.arguments)
    layers = tuple(node.label if node else "" for node in call.origins)
    return Call(call.name, call.text, arguments, tuple(map(tensor, call.results)), layers)
