"""What a trace assumed of its dynamic sizes, as requirements that each call of the model must meet."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import sympy

from tilec.formats.arrays import in_parts, is_float
from tilec.graph.ir import Node
from tilec.graph.sizes import Requirement, estimate
from tilec.interop.torch import private
from tilec.interop.torch.backend.aten import SYMBOLIC, aten, overloads
from tilec.interop.torch.backend.symbols import Symbols
from tilec.ir.index import Index, Symbol, index, maximum, minimum
from tilec_runtime.errors import ArgumentError

_ASSERTIONS = overloads("_assert_scalar")
_SHARE_OF_LARGEST = {False: 1e-2, True: 1e-4}  # by whether results have 32 bits or more
_MOST_SIZES_COMBINED = 4
_DIFFERS = "there the module fails, or does other things than its trace"
_REASON = "PyTorch's trace of it does not hold there"


class Condition(NamedTuple):
    """A relation of SymPy's, and whether PyTorch's code tested it and not the module's."""

    test: Any
    is_pytorchs: bool = True


def conditions_of(program: Any) -> list[Condition]:
    """The tests of sizes that the traced code made.

    Where PyTorch's own code finds two sizes to differ, or one to exceed 1, it takes its general way, which is right
    for all sizes. So those tests are left out, but for that of `squeeze`.
    """
    examples = [fx.meta.get("val") for fx in program.graph.find_nodes(op="placeholder")]
    sizes = [size for x in examples for size in getattr(x, "shape", ()) if isinstance(size, SYMBOLIC)]
    guards = private.guards_of(program, sizes[0]) if sizes else []
    conditions = (Condition(*guard) for guard in guards)
    return [c for c in conditions if not (c.is_pytorchs and (isinstance(c.test, sympy.Ne) or _is_above_one(c.test)))]


def _is_above_one(test: Any) -> bool:
    return isinstance(test, sympy.Rel) and not isinstance(test, sympy.Eq) and test.lts == 1 + ("=" in test.rel_op)


def of_squeezes(graph: Any, symbols: Symbols) -> Iterator[Requirement]:
    """An axis that a traced `squeeze` kept must not be of size 1."""
    for fx in graph.find_nodes(op="call_function", target=aten.squeeze.dims):
        shape = fx.args[0].meta["val"].shape
        for size in (shape[axis] for axis in fx.args[1] if shape and symbols.can_express(shape[axis])):
            yield Requirement(
                symbols.index(private.expression_of(size)), "!=", index(1), "`squeeze` would drop an axis"
            )


def take_assertions(graph: Any) -> list[Condition]:
    """Removes those that the sizes decide from an FX graph, and returns their conditions."""
    found = []
    for fx in [fx for fx in graph.nodes if fx.target in _ASSERTIONS]:
        test = getattr(fx.args[0], "meta", {}).get("val", fx.args[0])
        if test is True or (isinstance(test, SYMBOLIC) and private.hint_of(test) is not None):
            found += [] if test is True else [Condition(private.expression_of(test))]
            graph.erase_node(fx)
    return found


def requirements(
    conditions: list[Condition], ranges: Mapping[Any, Any], symbols: Symbols, inputs: list[Node]
) -> list[Requirement]:
    """PyTorch traces as if no dynamic size were 1, and yet runs the trace on such sizes. Its own tests take 1 for 2."""
    known = {symbol for x in inputs for size in x.shape for symbol in size.symbols}
    as_traced = {symbol: maximum(symbol, 2) for symbol in known}
    for size, span in ranges.items():
        conditions = [*conditions, *map(Condition, [size >= span.lower, *[size <= span.upper] * span.upper.is_Integer])]
    found = []
    for condition, is_pytorchs in conditions:
        if condition is sympy.true or not symbols.knows(condition):
            continue
        for left, relation, right in _relations(condition, symbols):
            if not left.symbols | right.symbols <= known:
                raise _uncheckable(condition)
            is_upper_bound = relation == ">=" and not left.symbols and right.atom in known
            values = as_traced if is_pytorchs and not is_upper_bound else {}
            found.append(Requirement(left.substitute(values), relation, right.substitute(values), _REASON))
    return found


def _uncheckable(condition: Any) -> ArgumentError:
    return ArgumentError(f"the trace assumes {condition}, which tilec cannot check; make fewer axes dynamic")


def _relations(condition: Any, symbols: Symbols) -> Iterator[tuple[Index, Any, Index]]:
    if isinstance(condition, sympy.And):
        for part in condition.args:
            yield from _relations(part, symbols)
    elif isinstance(condition, sympy.Eq | sympy.Ne):
        yield symbols.index(condition.lhs), condition.rel_op, symbols.index(condition.rhs)
    elif isinstance(condition, sympy.Rel):
        yield symbols.index(condition.gts), ">=", symbols.index(condition.lts) + int("=" not in condition.rel_op)
    else:
        yield _truth(condition, symbols), ">=", index(1)


def _truth(condition: Any, symbols: Symbols) -> Index:
    """1 where the condition holds, and else 0."""
    if isinstance(condition, sympy.And | sympy.Or):
        return (minimum if isinstance(condition, sympy.And) else maximum)(
            *(_truth(part, symbols) for part in condition.args)
        )
    if not isinstance(condition, sympy.Rel):
        raise _uncheckable(condition)
    ((left, relation, right),) = _relations(condition, symbols)
    if relation == ">=":
        return minimum(1, maximum(0, left - right + 1))
    differs = minimum(1, maximum(left - right, right - left))
    return differs if relation == "!=" else 1 - differs


def sizes_that_cannot_be_one(
    inputs: list[Node], examples: list[Any], traced: Callable[..., Any], eager: Callable[..., Any]
) -> Iterator[Requirement]:
    """A trace never takes the branch for a size of 1, such as the one in `squeeze()`. So each size is tried there.

    It is tried alone, and with those that are equal to it in the examples, which the module may need it to equal. The
    sizes that pass are then tried together.
    """
    typical = {symbol: estimate(index(symbol)) for x in inputs for size in x.shape for symbol in size.symbols}

    examples = [_varied(array) for array in examples]

    @cache
    def agrees_at(*ones: Symbol) -> bool | None:
        """None if either fails."""
        sizes = typical | dict.fromkeys(ones, 1)
        cut = [
            array[tuple(slice(size.evaluate(sizes)) for size in x.shape)]
            for x, array in zip(inputs, examples, strict=True)
        ]
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            cut = [np.array(array, order="C") for array in cut]
            return all(_agree(*pair) for pair in zip(traced(*cut), eager(*cut), strict=True))
        return None

    passed = []
    for symbol, size in typical.items():
        outcomes = {agrees_at(symbol), agrees_at(*(other for other in typical if typical[other] == size))}
        if outcomes - {None} == {True}:
            passed.append(symbol)
        else:
            yield Requirement(index(symbol), ">=", index(2), _DIFFERS)
    counts = range(2, len(passed) + 1) if len(passed) <= _MOST_SIZES_COMBINED else (2, len(passed))
    for ones in (ones for count in counts for ones in combinations(passed, count)):
        if agrees_at(*ones) is False:
            yield Requirement(maximum(*ones), ">=", index(2), _DIFFERS)


def _varied(example: Any) -> Any:
    """On floats that are all alike, as `torch.zeros` gives, two branches may agree by chance."""
    if not (is_float(example.dtype) and example.size and (example == example.flat[0]).all()):
        return example
    return np.random.default_rng(0).uniform(0.1, 1, example.shape).astype(example.dtype)


def _agree(traced: Any, eager: Any) -> bool:
    first, second = (np.nan_to_num(in_parts(each).astype(np.float64), posinf=0, neginf=0) for each in (traced, eager))
    return first.shape == second.shape and bool(
        (abs(first - second) <= _SHARE_OF_LARGEST[eager.itemsize >= 4] * abs(second).max(initial=0)).all()
    )
