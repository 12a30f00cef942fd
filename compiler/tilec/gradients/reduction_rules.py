"""The gradient rules of reductions, scans and collectives."""

from __future__ import annotations

from functools import partial

from tilec.gradients.adjoints import Adjoints, Rule
from tilec.gradients.indexing_rules import coordinates, scatter
from tilec.ir.attributes import ReduceAttrs
from tilec.ir.dtypes import INT64
from tilec.ir.index import ONE, ZERO, Index
from tilec.ir.memory import Window
from tilec.ir.tile import Op, Value
from tilec.ops import elementwise as ew
from tilec.ops.collectives import all_gather, all_reduce, reduce_scatter
from tilec.ops.elementwise.terms import Term, terms
from tilec.ops.emitting import accumulate, at, counting, memory, widened, within
from tilec.ops.movement.windows import flipped, pad_axis
from tilec.ops.primitives import arrange, constant, crop, read, read_whole
from tilec.ops.reductions import REDUCE, SCAN, reduce, scan
from tilec.ops.tiles import write


def _repeated(value: Value, model: Value, axes: tuple[int, ...]) -> Value:
    return arrange(value, [k for k in range(model.rank) if k not in axes], model.shape)


def _reduce(value: Value, g: Value, adjoints: Adjoints) -> None:
    (x,), axes = value.operands, value.attrs(ReduceAttrs).axes
    match value.attrs(ReduceAttrs).combine:
        case "add":
            adjoints[x].add(_repeated(g, x, axes))
        case "mul":
            adjoints[x].add(_of_factors(x, axes, g))
        case _:
            element, extreme = terms(x, _repeated(value, x, axes))
            ties = element.eq(extreme).where(1, 0)
            gradient, count = terms(g, reduce(ties.value, "add", axes))
            adjoints[x].add((ties * Term(_repeated((gradient / count).value, x, axes), ties.dtype)).value)


def with_unused_lines_finite(value: Value, g: Value, adjoints: Adjoints) -> Value:
    """The reduction or scan again, with ones in the lines whose gradient is all zero. They share the adjoint."""
    (x,), axes = value.operands, value.attrs(ReduceAttrs).axes
    is_used = Term(g, g.dtype.compute).ne(0).value
    is_used = reduce(is_used, "maximum", axes) if value.op is SCAN else is_used
    finite = ew.WHERE.of([_repeated(is_used, x, axes), x, constant(1, x.dtype.compute)], x.dtype)
    adjoints[finite] = adjoints[x]
    combine = value.attrs(ReduceAttrs).combine
    return scan(finite, combine, axes[0]) if value.op is SCAN else reduce(finite, combine, axes)


def _products_before(x: Value, axis: int) -> Value:
    shifted = pad_axis(scan(x, "mul", axis), axis, ONE, ZERO, "constant", constant(1, x.dtype.compute))
    return crop(shifted, x.shape, x.valid)


def _of_factors(x: Value, axes: tuple[int, ...], g: Value) -> Value:
    """The gradient of `prod`: the product of all the other elements. It divides by nothing, so zeros need no care."""
    *outer, axis = axes
    if outer:
        g = _of_factors(reduce(x, "mul", (axis,)), tuple(outer), g)
    after = flipped(_products_before(flipped(x, axis), axis), axis)
    gradient, earlier, later = terms(_repeated(g, x, (axis,)), _products_before(x, axis), after)
    return (gradient * (earlier * later)).value


def _scan(value: Value, g: Value, adjoints: Adjoints) -> None:
    (x,), (axis,) = value.operands, value.attrs(ReduceAttrs).axes
    match value.attrs(ReduceAttrs).combine:
        case "add":
            adjoints[x].add(flipped(scan(flipped(g, axis), "add", axis), axis))
        case "mul":
            adjoints[x].add(_of_running_factors(x, axis, g))
        case _:
            element, extreme = terms(x, value)
            is_record = (element.eq(extreme) | element.isnan()).value
            records = ew.WHERE.of([is_record, coordinates(x.shape, axis), constant(0, INT64)], INT64)
            adjoints[x].add_later(partial(scatter, axis, scan(records, "maximum", axis), g, "add"))


def _of_running_factors(x: Value, axis: int, g: Value) -> Value:
    """The gradient of `cumprod`: the products before each element, times s[i] = g[i] + x[i + 1] * s[i + 1]."""
    compute, sums = g.dtype.compute, memory("sums", g.dtype.compute, g.shape)
    write(Window.at(sums), g)
    kept = tuple(k for k in range(g.rank) if k != axis)

    def slab(place: Index) -> Window:
        return Window(sums, tuple(place if k == axis else ZERO for k in range(g.rank)), kept, (1,) * len(kept))

    with counting("back", g.valid[axis] - 1) as back:
        place = g.valid[axis] - 1 - back
        factor = at(within(x, g.valid), {axis: place})
        accumulate(slab(place - 1), ew.MUL.of([factor, read(slab(place), factor.shape, factor.valid)], compute))
    return ew.MUL.of([_products_before(x, axis), read_whole(sums, valid=g.valid)], compute)


def exchanged(kind: str, combine: str, value: Value, g: Value) -> Value:
    """The gradient of this rank's operand, when the ranks' losses are summed."""
    g = widened(g, g.shape)
    spread: Value = {"all_reduce": all_reduce, "all_gather": reduce_scatter}.get(kind, all_gather)(g)
    if combine == "sum":
        return spread
    gradient, element, extreme = terms(spread, value, all_reduce(value, combine))
    ties = element.eq(extreme).where(1, 0)
    return (ties * gradient / Term(all_reduce(ties.value), ties.dtype)).value


RULES: dict[Op, Rule] = {REDUCE: _reduce, SCAN: _scan}
