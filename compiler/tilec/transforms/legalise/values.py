"""Gives each value of tile IR its parts: the values of legal dtypes that stand for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tilec.ir.attributes import ConstantAttrs, FourierAttrs, ReadAttrs, ReduceAttrs
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL, INT64, UINT64, DType
from tilec.ir.index import ONE, ZERO, index, spliced, wrap
from tilec.ir.memory import Window
from tilec.ir.tile import Value
from tilec.ops.elementwise.terms import Term
from tilec.ops.emitting import at, counting, filled, memory
from tilec.ops.primitives import CAST, CONSTANT, READ, arrange, constant, crop, read_whole
from tilec.ops.tiles import write
from tilec.transforms.legalise import complex_functions, functions, unsigned

Parts = tuple[Value, ...]


def part_dtype(dtype: DType) -> DType:
    return INT64 if dtype is UINT64 else dtype.real


def part_count(dtype: DType) -> int:
    return 2 if dtype.kind == "complex" else 1


def is_legal(value: Value) -> bool:
    has_lanes = all(part_dtype(each.dtype) is each.dtype for each in (value, *value.operands))
    return has_lanes and value.op.name not in functions.FORMULAS


class Splitter:
    """`windows_of` gives the place in memory of each part of a window."""

    def __init__(self, windows_of: Callable[[Window], Sequence[Window]]) -> None:
        self.parts: dict[Value, Parts] = {}
        self._windows_of = windows_of
        self._reals: set[Value] = set()  # the complex values that were only cast from real ones

    def split(self, old: Value) -> None:
        operands = [self.parts[operand] for operand in old.operands]
        is_cast = old.op is CAST and old.operands[0].dtype.kind != "complex"
        if is_cast or (old.op.kind == "layout" and old.operands[0] in self._reals):
            self._reals.add(old)
        self.parts[old] = parts = tuple(_like(part, old) for part in self._emit(old, operands))
        for part, suffix in zip(parts, ("_re", "_im") if len(parts) == 2 else ("",), strict=True):
            part.name = part.name or (old.name and old.name + suffix)

    def _emit(self, old: Value, operands: list[Parts]) -> Iterable[Value]:
        dtype, kind = part_dtype(old.dtype), old.op.kind
        combine, source = getattr(old.attributes, "combine", None), old.operands[0].dtype if operands else None
        if old.op is CONSTANT:
            number = old.attrs(ConstantAttrs).number
            numbers = (
                [wrap(number)]
                if old.dtype is UINT64
                else [number.real, number.imag]
                if dtype is not old.dtype
                else [number]
            )
            return [constant(each, dtype) for each in numbers]
        if old.op is READ:
            windows = self._windows_of(old.attrs(ReadAttrs).window)
            return [_emitted(replace(old, dtype=dtype, attributes=ReadAttrs(window), name="")) for window in windows]
        if kind == "elementwise" and not is_legal(old) and (terms := _elementwise(old, operands)):
            return [term.value for term in terms]
        if kind == "fourier":
            return _transform(old, *operands)
        if source is UINT64 and (kind == "sort" or combine in ("maximum", "minimum")):
            (result,) = _each_part(old, [(unsigned.ordered(_term(*operands[0])).value,)])
            return [unsigned.ordered(_term(result)).value if old.dtype is UINT64 else result]
        if old.dtype.kind == "complex" and kind == "product":
            return self._product(old, *operands)
        if old.dtype.kind == "complex" and combine == "mul":
            parts = operands[0]
            for axis in reversed(old.attrs(ReduceAttrs).axes):
                parts = _product_along(parts, axis, keeps_each=kind == "scan")
            return parts
        return _each_part(old, operands)

    def _product(self, old: Value, left: Parts, right: Parts) -> Parts:
        def term(i: int, j: int) -> Term:
            return _term(_emitted(replace(old, operands=(left[i], right[j]), dtype=old.dtype.real, name="")))

        is_real_left, is_real_right = (operand in self._reals for operand in old.operands)
        if is_real_left or is_real_right:
            return term(0, 0).value, (term(0, 1) if is_real_left else term(1, 0)).value
        return (term(0, 0) - term(1, 1)).value, (term(0, 1) + term(1, 0)).value


def _emitted(value: Value) -> Value:
    current().emit(value)
    return value


def _term(value: Value) -> Term:
    return Term(value, value.dtype.compute)


def _like(part: Value, old: Value) -> Value:
    """A part need not depend on all the operands that gave the value its shape and its valid box."""
    return crop(part if part.rank == old.rank else arrange(part, [], old.shape), old.shape, old.valid)


def _each_part(old: Value, operands: list[Parts]) -> Parts:
    """For an op that treats the parts alike. An operand with only one, such as an index, serves both."""
    chosen = (tuple(parts[k % len(parts)] for parts in operands) for k in range(part_count(old.dtype)))
    return tuple(_emitted(replace(old, operands=each, dtype=part_dtype(old.dtype), name="")) for each in chosen)


def _elementwise(old: Value, operands: list[Parts]) -> Sequence[Term] | None:
    """None if the same op will do."""
    terms, source, name = [tuple(map(_term, parts)) for parts in operands], old.operands[-1].dtype, old.op.name
    if old.op is CAST:
        return _cast(terms[0], source, old.dtype)
    if "complex" in (source.kind, old.dtype.kind):
        tests = [(Term(operands[0][0], old.dtype.real),)] if name == "where" else []
        return tuple(complex_functions.FORMULAS[name](*tests, *terms[len(tests) :]))
    formula = (unsigned.FORMULAS if source is UINT64 else functions.FORMULAS).get(name)
    return formula and [formula(*(term for (term,) in terms))]


def _cast(parts: Sequence[Term], source: DType, target: DType) -> Sequence[Term]:
    dtype, (first, *rest) = part_dtype(target), parts
    if source.kind == "complex":
        return [first.ne(0) | rest[0].ne(0)] if target is BOOL else [part.cast(dtype) for part in parts]
    if source is UINT64 and target.is_inexact:
        real = unsigned.to_float(first, dtype)
    else:
        real = unsigned.from_float(first) if target is UINT64 and source.kind == "float" else first.cast(dtype)
    return [real, real.number(0)][: part_count(target)]


def _transform(old: Value, operand: Parts) -> Parts:
    """One op still gives both parts, along a first axis of its own."""
    if old.attrs(FourierAttrs).form == "to_real":
        return (_emitted(replace(old, operands=operand, name="")),)
    shape, valid = (index(2), *old.shape), (index(2), *old.valid)
    both = _emitted(replace(old, operands=operand, dtype=old.dtype.real, shape=shape, valid=valid, name="spectrum"))
    return at(both, {0: ZERO}), at(both, {0: ONE})


def _product_along(parts: Parts, axis: int, *, keeps_each: bool) -> Parts:
    """Each part of a product depends on both, so this is a loop and no reduction."""
    x = parts[0]
    shape, valid, others = spliced(x.shape, axis), spliced(x.valid, axis), tuple(k for k in range(x.rank) if k != axis)
    totals = [memory("product", x.dtype, shape) for _ in parts]
    results = [memory("products", x.dtype, x.shape) for _ in parts] if keeps_each else []
    for total, start in zip(totals, (1, 0), strict=True):
        write(Window.at(total), filled(start, x.dtype, shape, valid))
    with counting("factor", x.valid[axis]) as place:
        real, imaginary = (_term(read_whole(total, valid=valid)) for total in totals)
        new = complex_functions.multiply(
            (real, imaginary), (_term(at(x, {axis: place})), _term(at(parts[1], {axis: place})))
        )
        for result, term in zip(results, new, strict=False):
            write(Window(result, spliced((ZERO,) * x.rank, axis, place), others, (1,) * len(others)), term.value)
        for total, term in zip(totals, new, strict=True):
            write(Window.at(total), term.value)
    return tuple(read_whole(each, valid=x.valid if keeps_each else valid) for each in results or totals)
