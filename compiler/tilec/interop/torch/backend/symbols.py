"""From the symbolic numbers of a trace to the graph IR's, and from a call's inputs to their values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, cast

import torch

from tilec.graph.sizes import FINEST_FRACTION, Bindings, FloatSymbol, Scalar
from tilec.interop.torch import private
from tilec.interop.torch.backend.aten import SYMBOLIC, is_dense
from tilec.ir.index import ZERO, Index, Symbol, at_most, ceildiv, index, maximum, minimum, nonnegative, product

_Reader = Callable[[Sequence[Any]], Any]
_PYTHON_TYPES: dict[type, Callable[[Any], Scalar]] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_FUNCTIONS = private.sympy_functions()


class Symbols:
    """The dynamic numbers that a graph's inputs decide. What `Index` cannot express becomes a symbol of its own."""

    def __init__(self, examples: Sequence[Any]) -> None:
        self._readers: dict[str, _Reader] = {}  # by the names of PyTorch's symbols
        self._hints: dict[str, Any] = {}
        self._scalars: dict[Any, Any] = {}  # our symbols, by the expressions that they stand for
        self._code: dict[Symbol | FloatSymbol, Any] = {}
        for place, example in enumerate(examples):
            self._add_reader(example, operator.itemgetter(place))
            for axis in range(example.ndim if is_dense(example) else 0):
                for method in (torch.Tensor.size, torch.Tensor.stride):
                    self._add_reader(method(example, axis), partial(_read_axis, method, place, axis))
        for place, example in enumerate(examples):
            for axis, size in enumerate(example.shape if is_dense(example) else ()):
                self._add_solver(size, partial(_read_axis, torch.Tensor.size, place, axis))

    def can_express(self, number: Any) -> bool:
        """Whether it is a symbolic number that the inputs decide. Others depend on data."""
        return isinstance(number, SYMBOLIC) and self.knows(private.expression_of(number))

    def knows(self, expression: Any) -> bool:
        return all(symbol.name in self._readers for symbol in expression.free_symbols)

    def scalar(self, number: Any) -> Scalar:
        """The graph's form of a number, which is Python's own if it is not dynamic."""
        if not isinstance(number, SYMBOLIC):
            return int(number)
        expression = private.expression_of(number)
        if not expression.free_symbols:
            return _PYTHON_TYPES[type(number)](expression)
        if not isinstance(number, torch.SymInt):
            if expression not in self._scalars:
                self._add_symbol(expression, FloatSymbol(f"f{len(self._scalars)}"))
            return cast(FloatSymbol, self._scalars[expression])
        if private.is_guarded_as_one(number):  # Only a constant 1 broadcasts.
            return 1
        size = self.index(expression)
        return size if size.constant is None else size.constant

    def expression_of(self, symbol: FloatSymbol) -> Any:
        return next(expression for expression, own in self._scalars.items() if own is symbol)

    def bindings(self, inputs: Sequence[Any]) -> Bindings:
        """The value of each symbol in a call with these inputs."""
        if not self._code:
            return {}
        names = {name: read(inputs) for name, read in self._readers.items()}
        return {symbol: _evaluate(code, names) for symbol, code in self._code.items()}

    def _add_reader(self, number: Any, reader: _Reader) -> None:
        is_input = isinstance(number, SYMBOLIC) and private.hint_of(number) is not None
        if is_input and (expression := private.expression_of(number)).is_Symbol:
            self._readers.setdefault(expression.name, reader)
            self._hints[expression.name] = private.hint_of(number)

    def _add_solver(self, size: Any, reader: _Reader) -> None:
        """`torch.export` may know a symbol only from an axis such as 2 * s + 1."""
        if not isinstance(size, SYMBOLIC) or self.can_express(size) or private.hint_of(size) is None:
            return
        rest, term = private.expression_of(size).as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol:
            self._readers[symbol.name] = lambda inputs: (reader(inputs) - int(rest)) // int(factor)
            self._hints[symbol.name] = (private.hint_of(size) - int(rest)) // int(factor)

    def index(self, expression: Any) -> Index:
        """The graph's form of an integer expression of SymPy's."""
        if expression.is_Integer:
            return index(int(expression))
        if isinstance(expression, _FUNCTIONS.CeilToInt | _FUNCTIONS.FloorToInt | _FUNCTIONS.TruncToInt):
            quotient, is_ceiling = expression.args[0], isinstance(expression, _FUNCTIONS.CeilToInt)
            if isinstance(quotient, _FUNCTIONS.IntTrueDiv):  # as in math.ceil(n / 4)
                numerator, divisor = map(self.index, quotient.args)
                if nonnegative(numerator) and at_most(1, divisor):
                    return ceildiv(numerator, divisor) if is_ceiling else numerator // divisor
            factor, scaled = quotient.as_coeff_Mul()
            if isinstance(scaled, _FUNCTIONS.ToFloat) and factor > 0 and (float(factor) * FINEST_FRACTION).is_integer():
                ratio, size = Fraction(float(factor)), self.index(scaled.args[0])  # as in int(n * 0.5), which is exact
                if nonnegative(size):
                    return (size * ratio.numerator + (ratio.denominator - 1) * is_ceiling) // ratio.denominator
        if expression.args and all(getattr(arg, "is_integer", False) for arg in expression.args):
            if expression.is_Add:
                return sum(map(self.index, expression.args), ZERO)
            if expression.is_Mul:
                return product(map(self.index, expression.args))
            if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
                return product([self.index(expression.base)] * int(expression.exp))
            if isinstance(expression, _FUNCTIONS.FloorDiv):
                return self.index(expression.args[0]) // self.index(expression.args[1])
            if isinstance(expression, _FUNCTIONS.Mod | _FUNCTIONS.PythonMod):
                return self.index(expression.args[0]) % self.index(expression.args[1])
            if isinstance(expression, _FUNCTIONS.Max | _FUNCTIONS.Min):
                extreme = maximum if isinstance(expression, _FUNCTIONS.Max) else minimum
                return extreme(*map(self.index, expression.args))
        if expression not in self._scalars:
            lowest = 1 if expression.is_positive else 0 if expression.is_nonnegative else None
            typical = int(_evaluate(private.python_source(expression), self._hints))
            self._add_symbol(expression, Symbol(f"s{len(self._scalars)}", lowest, typical=typical))
        return index(self._scalars[expression])

    def _add_symbol(self, expression: Any, symbol: Symbol | FloatSymbol) -> None:
        self._scalars[expression] = symbol
        self._code[symbol] = compile(private.python_source(expression), "<size>", "eval")


def _read_axis(method: Any, place: int, axis: int, inputs: Sequence[Any]) -> Any:
    return method(inputs[place], axis)


def _evaluate(code: Any, names: dict[str, Any]) -> Any:
    return eval(code, {"math": math, "torch": torch}, names)
