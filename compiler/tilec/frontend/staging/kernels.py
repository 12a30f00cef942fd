"""Stages a kernel for one kind of arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilec.diagnostics import CompileError, LimitError
from tilec.frontend.objects import Function, Scalar, ScalarKind, TensorKind
from tilec.frontend.staging.evaluator import Evaluator
from tilec.frontend.staging.functions import as_declared
from tilec.frontend.staging.operators import with_tensors
from tilec.frontend.staging.ranges import Ranges, UnrollError
from tilec.frontend.staging.state import Frame
from tilec.frontend.syntax.tree import span_of
from tilec.ir import tile
from tilec.ir.builder import Builder, current
from tilec.ir.dtypes import INT64, SCALAR_TYPES, UINT64
from tilec.ir.index import ONE, ZERO, Index, Shape, Symbol, index
from tilec.ir.memory import Buffer, Window
from tilec.ops.movement.packed_rows import matrix_in
from tilec.ops.operands import ZeroDimBuffer, as_scalar, as_tensor, describe, is_tensor, is_zero_dim, scalar_kind
from tilec.ops.primitives import from_index, read, read_whole
from tilec.ops.tiles import write


@dataclass(frozen=True)
class Invocation:
    """A kernel with its arguments, ready to be emitted. `by_path` has the run-time ones, those inside others too."""

    function: Function
    arguments: dict[str, Any]
    by_path: dict[str, Any]
    run: Callable[[Function, dict[str, Any]], Any]


class Grouped(tuple[Any, ...]):
    """What several functions return, as the results of one kernel. Each is None, one result, or a tuple."""


def flat_results(returned: Any) -> list[Any]:
    if isinstance(returned, Grouped):
        return [result for group in returned for result in flat_results(group)]
    return list(returned) if isinstance(returned, tuple | list) else [] if returned is None else [returned]


Emit = Callable[[Invocation], Any]


def _as_written(call: Invocation) -> Any:
    return call.run(call.function, call.arguments)


def stage(
    function: Function,
    arguments: Mapping[str, Any],
    world_size: Callable[[], int],
    *,
    any_sizes: bool = True,
    given: Mapping[str, Any] | None = None,
    emit: Emit = _as_written,
) -> tile.Function:
    """`arguments` holds a kind for each run-time parameter, and the value of each constant one.

    Without `any_sizes`, the kernel may assume that arithmetic on sizes does not wrap; its signature then says so.
    `given` holds the shapes and integers of one call, for the ops whose number of results depends on those.
    `emit` may put code that it derives from the kernel's in the place of that, and returns the results.
    """
    ranges = Ranges()
    while True:
        try:
            return _unified(function, arguments, world_size, any_sizes, given, emit, ranges)
        except UnrollError:
            continue
        except CompileError as error:
            if ranges.unrolls_more(error):
                continue
            if isinstance(error, LimitError) and ranges.first_error:  # It says why the loop was unrolled.
                raise ranges.first_error from None
            raise


def _unified(
    function: Function,
    arguments: Mapping[str, Any],
    world_size: Callable[[], int],
    any_sizes: bool,
    given: Mapping[str, Any] | None,
    emit: Emit,
    ranges: Ranges,
) -> tile.Function:
    """Ops find out that two dynamic sizes must be equal only when they meet. Staging then starts over with one symbol
    for both, so that every later proof knows it.
    """
    span = span_of(function.node, function.source)
    parameters = _declare(arguments)
    axes = {size.atom for p in parameters for size in p.axes if isinstance(size.atom, Symbol)}
    equal: dict[Symbol, Index] = {}
    requirements: list[tile.Requirement] = []
    derived: dict[Symbol, Index] = {}
    assumed: dict[Index, None] = {}
    settled: dict[Index, int] = {}
    sizes_of_call = _sizes_in(parameters, given) if given else {}
    while True:
        unified = [_with_sizes(parameter, equal) for parameter in parameters]
        builder = Builder(span, world_size, [parameter.buffer for parameter in unified])
        builder.derived, builder.assumed_no_overflow = derived, None if any_sizes else assumed
        builder.specialised, builder.sizes_of_call = settled, sizes_of_call
        if any(isinstance(kind, TensorKind) and kind.is_vast for kind in arguments.values()):
            builder.axes.clear()
        ranges.start_attempt()
        try:
            staged = _run(function, arguments, unified, builder, emit, ranges)
        except CompileError:
            solved = _solved(builder.requirements, axes, sizes_of_call)
            if not (_learn(builder.requirements, axes, equal) or _learn(solved, axes, equal)):
                raise
        else:
            if not _learn(builder.requirements, axes, equal):
                known = tuple(dict.fromkeys(requirements + builder.requirements))
                sizes = tuple((symbol, size.substitute(equal)) for symbol, size in derived.items())
                signature = replace(
                    staged.signature, requirements=known, derived=sizes, assumed_no_overflow=tuple(assumed)
                )
                return replace(staged, signature=replace(signature, specialised=tuple(settled.items())))
        requirements += builder.requirements


def _sizes_in(parameters: list[tile.Parameter], given: Mapping[str, Any]) -> dict[Symbol, int]:
    pairs = [pair for p in parameters if p.axes for pair in zip(p.axes, given[p.name], strict=True)]
    sizes = {axis.atom: size for axis, size in pairs if isinstance(axis.atom, Symbol)}
    return sizes | {p.symbol: given[p.name] for p in parameters if p.symbol}


def _learn(requirements: list[tile.Requirement], axes: set[Any], equal: dict[Symbol, Index]) -> bool:
    known = len(equal)
    for requirement in requirements:
        left, right = requirement.left.substitute(equal), requirement.right.substitute(equal)
        for size, value in sorted([(left, right), (right, left)], key=lambda pair: pair[0].key, reverse=True):
            symbol = size.atom
            if requirement.relation == "==" and isinstance(symbol, Symbol) and symbol in axes - value.symbols:
                equal.update({other: old.substitute({symbol: value}) for other, old in equal.items()} | {symbol: value})
                break
    return len(equal) > known


def _solved(requirements: list[tile.Requirement], axes: set[Any], sizes: dict[Symbol, int]) -> list[tile.Requirement]:
    """The equations that hold in this call, with an axis alone on one side: n + 3 - width == n gives width == 3."""
    solved = []
    for requirement in requirements:
        difference = requirement.left - requirement.right
        if difference.symbols <= sizes.keys() and difference.evaluate(sizes) == 0:
            for symbol in sorted(difference.symbols & axes, key=lambda symbol: symbol.key, reverse=True):
                factor, rest = difference.split(symbol)
                if factor.constant in (1, -1):
                    solved.append(replace(requirement, left=index(symbol), right=-factor * rest))
    return solved


def _strides(name: str, shape: Shape, unit_stride: bool) -> Shape:
    def stride(axis: int) -> Index:
        if axis == len(shape) - 1 and unit_stride:
            return ONE
        guess = 1024 ** (len(shape) - 1 - axis) * (1 if unit_stride else 8)
        return ZERO if shape[axis] == 1 else index(Symbol(f"{name}_stride{axis}", at_launch=True, typical=guess))

    return tuple(map(stride, range(len(shape))))


def _declare(arguments: Mapping[str, Any]) -> list[tile.Parameter]:
    named: dict[str, Symbol] = {}

    def size(name: str, position: int, axis: int | str | None) -> Index:
        if isinstance(axis, str):
            return index(named.setdefault(axis, Symbol(axis, 0, at_launch=True)))
        return index(Symbol(f"{name}_size{position}", 0, at_launch=True) if axis is None else axis)

    parameters = []
    for name, kind in arguments.items():
        if isinstance(kind, TensorKind):
            shape = tuple(size(name, position, axis) for position, axis in enumerate(kind.axes or (1,)))
            buffer = Buffer(name, kind.dtype, shape, "parameter", _strides(name, shape, kind.unit_stride))
            parameters.append(tile.Parameter(name, buffer, shape))
        elif isinstance(kind, ScalarKind):
            buffer = Buffer(name, SCALAR_TYPES[kind.dtype.kind], (), "parameter")
            bounds = (-kind.magnitude, kind.magnitude) if kind.magnitude else ()
            symbol = Symbol(name, *bounds, at_launch=True) if buffer.dtype is INT64 else None
            parameters.append(tile.Parameter(name, buffer, (), symbol))
    return parameters


def _with_sizes(parameter: tile.Parameter, equal: dict[Symbol, Index]) -> tile.Parameter:
    shape = tuple(size.substitute(equal) for size in parameter.axes)
    return replace(parameter, buffer=replace(parameter.buffer, shape=shape))


def _run(
    function: Function,
    arguments: Mapping[str, Any],
    parameters: list[tile.Parameter],
    builder: Builder,
    emit: Emit,
    ranges: Ranges,
) -> tile.Function:
    span = builder.span
    evaluator = Evaluator(builder, Frame(function.source, function.scope, 0), ranges=ranges)
    with builder.active():
        bound = dict(arguments)
        for parameter in parameters:
            annotation = getattr(function.signature.parameters.get(parameter.name), "annotation", None)
            scalar = annotation if isinstance(annotation, Scalar) else None
            if parameter.axes and not arguments[parameter.name].axes:
                single = ZeroDimBuffer(parameter.buffer)
                bound[parameter.name] = as_declared(_number_in(parameter.buffer), scalar.dtype) if scalar else single
            elif parameter.axes and (packing := arguments[parameter.name].packing):
                bound[parameter.name] = matrix_in(parameter.buffer, packing)
            elif parameter.symbol or parameter.buffer.rank:
                given = index(parameter.symbol) if parameter.symbol else parameter.buffer
                bound[parameter.name] = as_declared(given, UINT64) if scalar and scalar.dtype is UINT64 else given
            else:
                bound[parameter.name] = as_declared(read_whole(parameter.buffer), scalar.dtype if scalar else None)
        by_path = {parameter.name: bound[parameter.name] for parameter in parameters}
        builder.nested_tensors = {path: bound.pop(path) for path in list(bound) if not path.isidentifier()}
        try:
            things = {name: with_tensors(thing) for name, thing in bound.items()}
            returned = emit(Invocation(function, things, by_path, evaluator.run_kernel))
            several = isinstance(returned, tuple | list)
            builder.span = evaluator.returned_at or span
            results = _results(flat_results(returned), builder)
        except CompileError as error:
            error.span = error.span or builder.span
            raise
        finally:
            evaluator.state.undo_changes()  # the module's lists and dicts outlive this build
    body = tuple(s for s in builder.block if not (isinstance(s, tile.Alloc) and s.buffer.role == "result"))
    written = frozenset(buffer for buffer in tile.buffers_written(body) if buffer.is_argument)
    written |= {result.buffer for result in results if result.made_at}  # at least with zeros
    groups = (
        [(len(flat_results(x)), isinstance(x, tuple | list)) for x in returned] if isinstance(returned, Grouped) else []
    )
    signature = tile.Signature(
        function.name, span, tuple(parameters), results, several, (), written, builder.rank_symbol, groups=tuple(groups)
    )
    return tile.Function(signature, body)


def _number_in(buffer: Buffer) -> tile.Value:
    """A complex `Scalar` comes in a tensor of one element. Like a float, it does not count as fp64 by its origin."""
    number = read(Window(buffer, (ZERO,), (), ()), (), ())
    current().provenance.fp64_scalars.discard(number)
    return number


def _results(things: Any, builder: Builder) -> tuple[tile.Result, ...]:
    results: list[tile.Result] = []
    for thing in things:
        name = f"result{len(results)}" if len(things) > 1 else "result"
        if isinstance(thing, Buffer) and thing.role == "local":  # built in place, in the caller's memory
            thing.role, thing.name = "result", thing.name or name
            thing.given_strides = _strides(thing.name, thing.shape, True)
            alloc = next(s for s in builder.block if isinstance(s, tile.Alloc) and s.buffer is thing)
            results.append(tile.Result(thing, made_at=alloc.span))
        elif is_zero_dim(thing):
            buffer = Buffer(name, thing.dtype, (ONE,), "result", (ONE,))
            write(Window(buffer, (ZERO,), (), ()), as_tensor(thing, name))
            results.append(tile.Result(buffer, is_zero_dim=True))
        elif is_tensor(thing):
            value = as_tensor(thing, name)
            buffer = Buffer(name, value.dtype, value.shape, "result", _strides(name, value.shape, True))
            builder.emit(tile.Write(Window.at(buffer), value, value.valid, builder.span, value.tiles))
            extents = (_scalar_result(f"{name}_valid{k}", from_index(extent)) for k, extent in enumerate(value.valid))
            results.append(tile.Result(buffer, None if value.valid == value.shape else tuple(extents)))
        elif scalar_kind(thing):
            results.append(tile.Result(_scalar_result(name, as_scalar(thing, "the result"))))
        else:
            raise CompileError(f"a kernel returns tensors and numbers, not {describe(thing)}")
    return tuple(results)


def _scalar_result(name: str, value: tile.Value) -> Buffer:
    buffer = Buffer(name, value.dtype, (), "result")
    write(Window.at(buffer), value)
    return buffer
