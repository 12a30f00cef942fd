"""Partial evaluation: the values of the small tensors that only constants and shapes decide.

Exporters compute shapes with the ordinary ops. A value that depends on a dynamic size is an array of objects here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from tilec.graph import ops
from tilec.graph.arrays import Array
from tilec.graph.folding import OpEvaluator
from tilec.graph.ir import Constant, Input, Node, leaves
from tilec.graph.sizes import FINEST_FRACTION, Requirement, estimate, is_dynamic
from tilec.interop.onnx.sizes import Requirements
from tilec.ir.dtypes import BOOL, INT64, DType
from tilec.ir.index import ONE, Index, index, maximum, minimum, nonnegative, wrap

_MOST_OBJECTS = 256


class _UnknownError(Exception):
    """The value is known only at run time."""


@dataclass(frozen=True)
class _Ratio:
    """An exact quotient of sizes, as in `floor(height * 0.5)`. The denominator is positive."""

    numerator: Index
    denominator: Index = ONE

    @staticmethod
    def of(number: Any) -> _Ratio:
        if isinstance(number, _Ratio | Index):
            return number if isinstance(number, _Ratio) else _Ratio(number)
        if not math.isfinite(number) or (exact := Fraction(number)).denominator > FINEST_FRACTION:
            raise _UnknownError
        return _Ratio(index(exact.numerator), index(exact.denominator))

    def __add__(self, other: _Ratio) -> _Ratio:
        return _Ratio(
            self.numerator * other.denominator + other.numerator * self.denominator,
            self.denominator * other.denominator,
        )

    def __mul__(self, other: _Ratio) -> _Ratio:
        return _Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    def __neg__(self) -> _Ratio:
        return _Ratio(-self.numerator, self.denominator)

    def floor(self) -> _Ratio:
        return _Ratio(quotient(self.numerator, self.denominator))

    @property
    def whole(self) -> Index:
        if self.denominator != 1:
            raise _UnknownError
        return self.numerator


def quotient(a: Index, b: Index) -> Index:
    """Rounded down. It cancels what it can, so that equal sizes stay equal."""
    exact = a.divide_exactly(b) if b != 0 else None
    return a // b if exact is None else exact


class Evaluator:
    """`known` assumes nothing. `needed` may decide a test as it goes at the typical sizes, and then requires that."""

    def __init__(self, requirements: Requirements) -> None:
        self._requirements, self._interpreter = requirements, OpEvaluator()
        self._values: dict[Node, Array] = {}
        self._from_data: set[Node] = set()
        self._from_sizes: set[Node] = set()
        self._conditions: dict[Node, dict[Requirement, None]] = {}  # under which its dtype holds a value exactly
        self._may_assume = False

    def note(self, node: Node) -> None:
        """To be called for each new node."""
        if isinstance(node.op, Input) or not self._from_data.isdisjoint(node.operands):
            self._from_data.add(node)
        elif not self._from_sizes.isdisjoint(node.operands) or any(
            map(is_dynamic, leaves((node.op.arguments, node.shape)))
        ):
            self._from_sizes.add(node)

    def is_from_sizes(self, node: Node) -> bool:
        return node in self._from_sizes

    def known(self, node: Node) -> Array | None:
        """Its value, if that is the same in every call."""
        value = self._tried(node, may_assume=False)
        if value is None or value.dtype == object:
            return None
        self._rely_on(node)
        return value

    def needed(self, node: Node) -> list[Any] | None:
        """Its elements, in order, as Python's numbers or as an `Index`. None if they depend on data."""
        value = self._tried(node, may_assume=True)
        if value is None or (value.dtype == object and any(each.denominator != 1 for each in value.flat)):
            return None
        self._rely_on(node)
        if value.dtype != object:
            return list(value.reshape(-1).tolist())
        return [each.numerator if each.numerator.symbols else each.numerator.constant for each in value.flat]

    def _rely_on(self, node: Node) -> None:
        for condition in self._conditions[node]:
            self._requirements.add(condition)

    def _tried(self, node: Node, *, may_assume: bool) -> Array | None:
        self._may_assume = may_assume
        try:
            return self._value(node)
        except _UnknownError:
            return None

    def _value(self, node: Node) -> Array:
        if node not in self._values:
            if node in self._from_data or any(map(is_dynamic, node.shape)):
                raise _UnknownError
            value = node.op.value if isinstance(node.op, Constant) else self._computed(node)
            inherited = (condition for x in node.operands for condition in self._conditions[x])
            own = _exactness(node, value, [self._values[x] for x in node.operands])
            self._conditions[node], self._values[node] = dict.fromkeys([*inherited, *own]), value
        return self._values[node]

    def _computed(self, node: Node) -> Array:
        operands, shape = {x: self._value(x) for x in node.operands}, tuple(map(estimate, node.shape))
        is_symbolic = any(x.dtype == object for x in operands.values()) or any(
            map(is_dynamic, leaves(node.op.arguments))
        )
        if (
            not is_symbolic
            and (moved := _moved(node.op, shape, operands.__getitem__, operands.__getitem__)) is not None
        ):
            return moved
        is_small = max(math.prod(shape), *(x.size for x in operands.values()), 0) <= _MOST_OBJECTS
        if is_small and (is_symbolic or all(x.dtype.kind != "float" for x in (node, *operands))):
            try:
                return _settled(np.broadcast_to(np.asarray(self._on_sizes(node, shape), object), shape), node.dtype)
            except _UnknownError:
                pass
        if is_symbolic:
            raise _UnknownError
        return self._interpreter.evaluate(node, operands.__getitem__)

    def _ratios(self, thing: Any) -> Array:
        value = self._value(thing) if isinstance(thing, Node) else np.array(thing, object)
        return np.asarray(np.frompyfunc(_Ratio.of, 1, 1)(value.astype(object)), object)

    def _on_sizes(self, node: Node, shape: tuple[int, ...]) -> Any:
        op, is_float = node.op, node.dtype.kind == "float"

        def each(function: Callable[..., _Ratio], *things: Any) -> Any:
            return np.frompyfunc(function, len(things), 1)(*map(self._ratios, things))

        if (moved := _moved(op, shape, self._ratios, self._value)) is not None:
            return moved
        match op:
            case ops.Full():
                return self._ratios(op.value)
            case ops.Copy() if op.dtype is BOOL:
                return each(lambda x: self._test("ne", x, _Ratio.of(0)), op.x)
            case ops.Copy():
                return self._ratios(op.x) if is_float else each(self._truncated, op.x)
            case ops.Add(alpha=1):
                return each(lambda a, b: a + (-b if op.subtracts else b), op.a, op.b)
            case ops.Multiply():
                return each(_Ratio.__mul__, op.a, op.b)
            case ops.Divide(rounding=None | "trunc"):
                return each(
                    lambda a, b: self._truncated(self._over(a, b)) if op.rounding else self._over(a, b), op.a, op.b
                )
            case ops.Remainder():
                return each(lambda a, b: a + -(self._over(a, b).floor() * b), op.a, op.b)
            case ops.Compare():
                return each(lambda a, b: self._test(op.relation, a, b), op.a, op.b)
            case ops.Where():
                return each(lambda test, a, b: a if test.whole == 1 else b, op.condition, op.a, op.b)
            case ops.Apply() | ops.Predicate() if op.function in _FUNCTIONS:
                return each(_FUNCTIONS[op.function], *op.args)
            case ops.Reduce(function="prod" | "sum") if math.prod(shape) == 1:
                combine, first = (_Ratio.__mul__, 1) if op.function == "prod" else (_Ratio.__add__, 0)
                return reduce(combine, self._ratios(op.x).flat, _Ratio.of(first))
        raise _UnknownError

    def _test(self, relation: str, a: _Ratio, b: _Ratio) -> _Ratio:
        gap, zero = (a + -b).numerator, index(0)
        if relation in ("eq", "ne"):
            outcomes = Requirement(gap, "==", zero, ""), Requirement(gap, "!=", zero, "")
        else:
            gap = (gap if relation[0] == "g" else -gap) - int(relation[1] == "t")
            outcomes = Requirement(gap, ">=", zero, ""), Requirement(-gap - 1, ">=", zero, "")
        typical = {symbol: estimate(index(symbol)) for symbol in gap.symbols}
        outcome = outcomes[0] if outcomes[0].holds(typical) else outcomes[1]
        if not outcome.is_proven:
            if not self._may_assume:
                raise _UnknownError
            self._requirements.add(outcome._replace(reason="a test of sizes goes another way than it was compiled for"))
        return _Ratio.of(int((outcome is outcomes[0]) != (relation == "ne")))

    def _over(self, a: _Ratio, b: _Ratio) -> _Ratio:
        if self._test("gt", b, _Ratio.of(0)).whole != 1:
            raise _UnknownError
        return a * _Ratio(b.denominator, b.numerator)

    def _truncated(self, x: _Ratio) -> _Ratio:
        if x.denominator == 1 or nonnegative(x.numerator) or self._test("ge", x, _Ratio.of(0)).whole == 1:
            return x.floor()
        return -(-x).floor()


_FUNCTIONS: dict[str, Callable[..., _Ratio]] = {
    "neg": _Ratio.__neg__,
    "floor": _Ratio.floor,
    "ceil": lambda x: -(-x).floor(),
    "abs": lambda x: _Ratio(maximum(x.numerator, -x.numerator), x.denominator),
    "maximum": lambda a, b: _Ratio(maximum(a.whole, b.whole)),
    "minimum": lambda a, b: _Ratio(minimum(a.whole, b.whole)),
}


def _moved(
    op: Any, shape: tuple[int, ...], value: Callable[[Node], Array], positions: Callable[[Node], Array]
) -> Array | None:
    """The result of an op that only moves elements, at static positions."""
    if isinstance(op, ops.Full) or any(map(is_dynamic, leaves(op.arguments))):
        return None
    match op:
        case ops.Reshape():
            return value(op.x).reshape(shape)
        case ops.Permute():
            return value(op.x).transpose(op.axes)
        case ops.Expand():
            return np.broadcast_to(value(op.x), shape)
        case ops.Flip():
            return np.flip(value(op.x), op.axes)
        case ops.Concat():
            return np.concatenate([value(part) for part in op.parts], op.axis)
        case ops.Select():
            return np.asarray(np.take(value(op.x), estimate(op.position), op.axis))
        case ops.Slice():
            return np.take(value(op.x), estimate(op.start) + np.arange(shape[op.axis]) * estimate(op.step), op.axis)
        case ops.Take() if all(positions(each).dtype != object for each in op.indices if each):
            return np.asarray(value(op.x)[tuple(positions(each) if each else slice(None) for each in op.indices)])
    return None


def _exactness(node: Node, value: Array, operands: list[Array]) -> Iterator[Requirement]:
    """What the sizes must satisfy for arithmetic in the node's dtype to be that of whole numbers and fractions.

    A float quotient is rounded, which `floor` and its like do not notice. More arithmetic on it needs it to be whole.
    """
    dtype, op = node.dtype, node.op
    if dtype is not INT64 and dtype is not BOOL and value.dtype == object:
        most = 2 << ml_dtypes.finfo(dtype.numpy).nmant if dtype.kind == "float" else int(dtype.highest)
        least, reason = -most if dtype.kind == "float" else int(dtype.lowest), f"a size does not fit in {dtype}"
        for part in (part for ratio in value.flat for part in (ratio.numerator, ratio.denominator)):
            bounds = Requirement(index(most), ">=", part, reason), Requirement(part, ">=", index(least), reason)
            yield from (bound for bound in bounds if not bound.is_proven)
    if isinstance(op, ops.Add | ops.Multiply | ops.Divide | ops.Remainder | ops.Reduce):
        for ratio in (ratio for operand in operands if operand.dtype == object for ratio in operand.flat):
            if (ratio.denominator.constant or 0).bit_count() != 1:
                reason = "a size comes from a quotient of floats, which must be a whole number"
                yield Requirement(ratio.numerator % ratio.denominator, "==", index(0), reason)


def _settled(ratios: Array, dtype: DType) -> Array:
    """As plain numbers, if no size is left in them."""
    if any(each.numerator.symbols or each.denominator.symbols for each in ratios.flat):
        return ratios
    if dtype.kind == "float":
        numbers = np.array([estimate(each.numerator) / estimate(each.denominator) for each in ratios.flat])
    else:
        numbers = np.array([wrap(estimate(each.whole)) for each in ratios.flat], np.int64)
    return numbers.astype(dtype.numpy).reshape(ratios.shape)
