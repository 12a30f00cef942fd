"""What Python's operators mean on NumPy's arrays and scalars, and on its own numbers and collections."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from tilec.diagnostics import CompileError
from tilec.frontend.numpy import arithmetic, conversion, indexing, iteration, messages, numbers, products, sizes, ufuncs
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.conversion import describe
from tilec.frontend.numpy.errors import as_at_run_time, both, either, fail, negated
from tilec.frontend.numpy.identities import identity_of
from tilec.frontend.numpy.iteration import Flat
from tilec.frontend.numpy.iteration import elements as elements
from tilec.frontend.numpy.iteration import is_constant as is_constant
from tilec.frontend.numpy.lists import RunTimeList
from tilec.frontend.numpy.numbers import Choice, Number, is_number, is_pythons
from tilec.frontend.numpy.staging import staging
from tilec.frontend.numpy.subscripts import position
from tilec.frontend.numpy.views import View
from tilec.frontend.objects import LoopRange, Namespace
from tilec.frontend.staging.messages import joined
from tilec.frontend.staging.operators import bounded, check_length
from tilec.ir.dtypes import BOOL
from tilec.ir.index import ONE, ZERO, product
from tilec.ir.tile import Message, Value


def _ufunc(op: type[ast.AST]) -> np.ufunc:
    ufunc: np.ufunc = getattr(np, arithmetic.UFUNC_NAMES[op])
    return ufunc


def _on_numbers(op: type[ast.AST], *operands: Any) -> Any:
    if not any(isinstance(thing, Number) for thing in operands):
        return arithmetic.on_constants(op, *operands)
    return arithmetic.apply(op, *operands) if all(map(is_pythons, operands)) else ufuncs.apply(_ufunc(op), *operands)


def _applied(op: type[ast.AST], *operands: Any) -> Any:
    if all(map(is_number, operands)) and op is not ast.MatMult:
        return numbers.for_each_type(partial(_on_numbers, op), *operands)
    if any(isinstance(thing, Array) for thing in operands) and not any(isinstance(x, str | None) for x in operands):
        if op is ast.Pow and isinstance(base := operands[0], Array) and base.dtype is BOOL and is_constant(operands[1]):
            return ufuncs.apply(np.power, *operands, dtype=(np.ones(1, bool) ** operands[1]).dtype)
        return products.matmul(*operands) if op is ast.MatMult else ufuncs.apply(_ufunc(op), *operands)
    return _on_others(op, *operands)


def _on_others(op: type[ast.AST], a: Any, b: Any = None) -> Any:
    items, other = (a, b) if isinstance(a, list | tuple | RunTimeList) else (b, a)
    if isinstance(items, list | tuple | RunTimeList) and is_number(other):
        if op is ast.Mult and all(np.dtype(kind).kind in "biu" for kind in numbers.types_of(other)):
            return _repeated(items, other)
        if not is_pythons(other) and op is not ast.Mult:
            return _applied(op, *(conversion.as_array(x) if x is items else x for x in (a, b)))
    if op is ast.Add and isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return bounded(arithmetic.on_constants(op, a, b))
    if op is ast.Add and isinstance(a, list | RunTimeList) and isinstance(b, list | RunTimeList):
        return iteration.concatenated(a, b)
    if op in (ast.Lt, ast.LtE, ast.Gt, ast.GtE) and isinstance(a, tuple) and isinstance(b, tuple):
        return _in_order(op, a, b)
    if op is ast.Mod and isinstance(a, str) and not is_constant(b):
        return messages.interpolated(a, b)
    if op is ast.Add and isinstance(a, str | Message) and isinstance(b, str | Message) and Message in map(type, (a, b)):
        return joined([a, b])
    if is_constant([a, b]):
        return bounded(arithmetic.on_constants(op, *([a] if issubclass(op, ast.unaryop) else [a, b])))
    if (a is None or (b is None and not issubclass(op, ast.unaryop))) and op not in (ast.Eq, ast.NotEq):
        raise fail(TypeError, "unsupported operand: None")
    raise CompileError(f"this operator is not supported for {describe(a)} and {describe(b)}")


def _in_order(op: Any, a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    """The first items that differ decide."""
    if not (a and b):
        return arithmetic.on_constants(op, len(a), len(b))
    is_equal = a[0] is b[0] or truth(compare(ast.Eq(), a[0], b[0]))
    return staging().evaluator.choose(
        is_equal, partial(_in_order, op, a[1:], b[1:]), partial(compare, op(), a[0], b[0])
    )


def _repeated(items: Any, count: Any) -> Any:
    times = numbers.as_index(count)
    if isinstance(items, list) and len(items) == 1 and times.constant is None and is_number(items[0]):
        return iteration.listed(iteration.counted_by(sizes.larger(times, ZERO), lambda _: items[0]))
    if isinstance(items, RunTimeList):
        raise CompileError("a list that grows cannot be repeated")
    check_length(len(items) * (number := sizes.compiled_in(times, "the number of repeats")))
    return items * number


def binary(op: ast.operator, a: Any, b: Any) -> Any:
    return staging().evaluator.distributed(partial(_applied, type(op)), a, b)


def unary(op: ast.unaryop, a: Any) -> Any:
    if isinstance(op, ast.Not):
        test = truth(a)
        return as_bool(negated(test)) if isinstance(test, Value) else not test
    return staging().evaluator.distributed(partial(_applied, type(op)), a)


def updated(op: ast.operator, old: Any, operand: Any) -> Any:
    """`old += operand` and its kin."""
    if not isinstance(old, Array):
        return _applied(type(op), old, operand)
    if isinstance(op, ast.MatMult):
        raise CompileError("`@=` is not supported", "write a[...] = a @ b")
    return ufuncs.apply(_ufunc(type(op)), old, operand, out=old)


def as_bool(test: Value | bool) -> Any:
    return numbers.number(test, bool) if isinstance(test, Value) else test


def _truth(thing: Any) -> Any:
    if isinstance(thing, Array):
        problem = "the truth value of an array with {} elements is ambiguous; use any() or all()"
        sizes.check_equal(product(thing.shape), ONE, ValueError, problem)
        thing = conversion.scalar(thing.viewed(View(thing.whole.offsets, ())).read())
    if isinstance(thing, RunTimeList) or (isinstance(thing, LoopRange) and not thing.item):
        thing = numbers.integer(iteration.counted(thing)[0])
    if not isinstance(thing, Number):
        return bool(thing)
    if thing.types == (int,):
        return arithmetic.apply(ast.NotEq, thing, 0)
    return as_bool(numbers.as_value(thing, BOOL))


def truth(thing: Any) -> Any:
    """A bool, or a Value."""
    test = thing if isinstance(thing, bool) else staging().evaluator.distributed(_truth, thing)
    return numbers.as_value(test, BOOL) if isinstance(test, Number) else test


def _combined(tests: Iterable[Any], *, decisive: bool) -> Any:
    results = [truth(test) for test in tests]
    if any(result is decisive for result in results):
        return decisive
    combine: Callable[[Value, Value], Value] = either if decisive else both
    values = [result for result in results if isinstance(result, Value)]
    return as_bool(reduce(combine, values)) if values else not decisive


def any_of(tests: Iterable[Any]) -> Any:
    return _combined(tests, decisive=True)


def _may_be_a_copy(collection: Any) -> bool:
    return isinstance(collection, tuple) or getattr(collection, "is_inner", False) or identity_of(collection).is_shared


def _is(a: Any, b: Any) -> Any:
    for choice, other in ((a, b), (b, a)):
        if isinstance(choice, Choice):
            return _combined(
                (_combined([as_bool(test), _is(x, other)], decisive=False) for test, x in choice.cases), decisive=True
            )
    if isinstance(a, Array) and isinstance(b, Array):
        kin = [{each for s in x.storages for each in (*s.twins, *s.copies)} for x in (a, b)]
        if a is b or kin[0].isdisjoint(kin[1]):
            return a is b
        raise CompileError("`is` cannot tell two views of one array apart")
    are_two = a is not b and all(isinstance(x, list | tuple | dict | RunTimeList) for x in (a, b))
    if are_two and any(map(_may_be_a_copy, (a, b))):
        raise CompileError("`is` cannot tell these apart, as one of them may be held as a copy", "compare positions")
    if isinstance(a, Namespace) and isinstance(b, Namespace):
        return a.is_same(b)
    if is_number(a) and is_number(b) and not any(isinstance(x, bool) for x in (a, b)):
        raise CompileError("`is` does not compare numbers", "use ==")
    if any(isinstance(x, Number) for x in (a, b)) and any(isinstance(x, bool) for x in (a, b)):
        return numbers.for_each_type(lambda x, y: numbers.types_of(x) == numbers.types_of(y) and _equal(x, y), a, b)
    return a is b or (isinstance(a, str) and a == b)


def _equal(a: Any, b: Any) -> Any:
    if isinstance(a, Array) or isinstance(b, Array) or (is_number(a) and is_number(b)):
        return _applied(ast.Eq, a, b)
    if is_constant([a, b]):
        return arithmetic.on_constants(ast.Eq, a, b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        is_alike = isinstance(a, list) == isinstance(b, list) and len(a) == len(b)
        return is_alike and _combined(
            (x is y or compare(ast.Eq(), x, y) for x, y in zip(a, b, strict=True)), decisive=False
        )
    if any(isinstance(x, str | None) for x in (a, b)):
        return False
    return _on_others(ast.Eq, a, b)


def _contains(item: Any, container: Any) -> Any:
    if isinstance(container, Array):
        return as_bool(truth(staging().evaluator.call(np.any, [_equal(container, item)], {})))
    if isinstance(container, dict | str) or (is_constant([item, container]) and not isinstance(item, np.dtype)):
        with as_at_run_time():
            return iteration.as_key(item) in container
    if iteration.is_run_time(container) or isinstance(container, range):
        return staging().evaluator.call_library("_is_among", item, container)
    return _combined((each is item or compare(ast.Eq(), item, each) for each in elements(container)), decisive=True)


def _unequal(a: Any, b: Any) -> Any:
    is_numeric = any(isinstance(x, Array) for x in (a, b)) or (is_number(a) and is_number(b))
    return _applied(ast.NotEq, a, b) if is_numeric else unary(ast.Not(), _equal(a, b))


def compare(op: ast.cmpop, a: Any, b: Any) -> Any:
    match op:
        case ast.Is():
            return _is(a, b)
        case ast.IsNot() | ast.NotIn():
            return unary(ast.Not(), compare(ast.Is() if isinstance(op, ast.IsNot) else ast.In(), a, b))
    special = {ast.Eq: _equal, ast.NotEq: _unequal, ast.In: _contains}
    return staging().evaluator.distributed(special.get(type(op)) or partial(_applied, type(op)), a, b)


def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Flat):
        found = indexing.get_item(container.array, key)
        return ufuncs.cast(found, found.dtype, None) if isinstance(found, Array) else found
    if isinstance(container, Array):
        return indexing.get_item(container, key)
    if is_number(container) and not is_pythons(container):
        return indexing.get_item(conversion.as_array(container), key)
    if isinstance(container, list | tuple | dict | str | range | RunTimeList) or (
        isinstance(container, LoopRange) and not container.item
    ):
        return iteration.get_item(container, key)
    if container is None or is_number(container):
        raise fail(TypeError, f"{describe(container)} is not subscriptable")
    if container is np.s_ or container is np.index_exp:
        return key if container is np.s_ or isinstance(key, tuple) else (key,)
    for name in ("mgrid", "ogrid", "r_", "c_"):
        if container is getattr(np, name):
            return staging().evaluator.call_library(f"_{name}", key)
    raise CompileError(f"{describe(container)} takes no subscript")


def set_item(container: Any, key: Any, thing: Any) -> None:
    if isinstance(container, Flat):
        if not (is_number(thing) or conversion.as_array(thing).rank == 0):
            raise CompileError("`flat` can be set only to a number")
        indexing.set_item(container.array, key, thing)
    elif isinstance(container, Array):
        indexing.set_item(container, key, thing)
    elif isinstance(container, RunTimeList) and not isinstance(key, slice):
        container.replace(position(conversion.as_index(key), container.length), thing)
    elif isinstance(container, list | dict):
        _set_in_collection(container, key, thing)
    elif isinstance(container, tuple | str | None) or is_number(container):
        raise fail(TypeError, f"{describe(container)} does not support item assignment")
    else:
        raise CompileError(f"assignment to this part of {describe(container)} is not supported")


def _set_in_collection(container: Any, key: Any, thing: Any) -> None:
    staging().evaluator.before_change(container)
    if isinstance(key, slice):
        key, thing = iteration.constant_slice(key), elements(thing)
    elif isinstance(container, list):
        at = conversion.as_index(key)
        if not at.at_launch:
            staging().evaluator.make_run_time(container)
        key = sizes.compiled_in(at, "the index")
    with as_at_run_time():
        container[iteration.as_key(key)] = thing
