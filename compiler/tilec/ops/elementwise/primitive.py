"""An elementwise op that reaches the IR. Its name there is also its name in the SIMD API."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilec.ir.dtypes import BOOL, DType
from tilec.ir.index import Index
from tilec.ir.tile import Op, Value
from tilec.ops.elementwise.operands import unify
from tilec.ops.operands import as_integer, as_language_int, as_language_value, scalar_kind
from tilec.ops.overflow import overflow_safe
from tilec.ops.primitives import compute


@dataclass(frozen=True)
class Elementwise:
    op: Op
    takes: tuple[str, ...]
    gives_bool: bool = False
    on_indices: Callable[..., Index] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self.on_indices and all(scalar_kind(argument) == "int" for argument in arguments):
            return as_language_int(self.on_indices(*(as_integer(argument, "an integer") for argument in arguments)))
        dtype, operands = unify(self.op.name, arguments, self.takes)
        return as_language_value(self.of(operands, dtype))

    def of(self, operands: Sequence[Value], dtype: DType) -> Value:
        """Emits the op on operands that already have one dtype and one shape."""
        return compute(self.op, operands, BOOL if self.gives_bool else dtype)

    def with_derivative(self, derivative: Callable[..., Any]) -> Elementwise:
        """The same function, with another choice of gradient at its kink."""
        return replace(self, op=replace(self.op, derivative=derivative))


PRIMITIVES: dict[str, Elementwise] = {}


def primitive(
    name: str,
    reference: Callable[..., Any],
    takes: tuple[str, ...],
    *,
    cost: int = 1,
    gives_bool: bool = False,
    on_indices: Callable[..., Index] | None = None,
    derivative: Callable[..., Any] | None = None,
) -> Elementwise:
    """Defines an op. `reference` is on arrays, and `takes` has kinds of dtype. `on_indices` keeps integers symbolic."""
    op = Op(name, "elementwise", lambda _, __, *arrays: reference(*arrays), cost, derivative=derivative)
    return PRIMITIVES.setdefault(name, Elementwise(op, takes, gives_bool, on_indices))


def with_overflow_safe_operands(operation: Callable[[Index, Index], Index]) -> Callable[[Index, Index], Index]:
    """Wraps an op that compares or divides, and so cannot take indices that may have overflowed."""
    return lambda a, b: operation(overflow_safe(a), overflow_safe(b))
