"""Stages a NumPy function for one kind of arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.analysis.liveness import live_in
from tilec.diagnostics import CompileError
from tilec.frontend.numpy import layouts, numbers, results
from tilec.frontend.numpy.arrays import ELEMENT, Array, Storage
from tilec.frontend.numpy.errors import UnreachableError
from tilec.frontend.numpy.evaluator import Evaluator, Lessons, StartOverError
from tilec.frontend.numpy.interface import FACTS, Argument, Interface
from tilec.frontend.numpy.lists import GivenList, ShrinksError
from tilec.frontend.numpy.refusals import refusal
from tilec.frontend.numpy.staging import Staging
from tilec.frontend.objects import Function, TensorKind
from tilec.frontend.staging.kernels import Emit, Invocation, stage
from tilec.frontend.staging.state import Frame
from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import INT64
from tilec.ir.index import Index
from tilec.ir.memory import Buffer
from tilec.ir.tile import Block, Statement, Value
from tilec.ops.operands import ZeroDimBuffer
from tilec.ops.primitives import REARRANGE, from_index

_TYPES = {"int": int, "float": float, "complex": complex}


def stage_function(
    function: Function,
    kinds: Mapping[str, Any],
    world_size: Callable[[], int],
    *,
    any_sizes: bool,
    given: Mapping[str, Any],
    emit: Emit,
    is_plain: bool,
) -> tile.Function:
    """Like `stage`. With `is_plain` the results are the function's arrays and numbers, and not what makes those."""
    lessons = Lessons()
    while True:
        run, captured = _Run(kinds, lessons, is_plain), lessons.captured.items()
        arrays = {path: TensorKind(numbers.supported(a.dtype), a.shape, a.has_unit_stride) for path, a in captured}
        shapes = {path: array.shape or (1,) for path, array in captured}
        try:
            staged = stage(
                function,
                {**kinds, **arrays},
                world_size,
                any_sizes=any_sizes,
                given={**given, **shapes},
                emit=run.around(emit),
            )
        except StartOverError:
            continue
        except ShrinksError:
            lessons.lists_shrink = True
        else:
            return run.completed(staged)


class _Run:
    """One attempt."""

    def __init__(self, kinds: Mapping[str, Any], lessons: Lessons, is_plain: bool) -> None:
        self._kinds, self._lessons, self._interface = kinds, lessons, Interface(is_plain=is_plain)
        self._facts: dict[str, Argument] = {**kinds[FACTS], **{p: each.facts for p, each in lessons.captured.items()}}

    def around(self, emit: Emit) -> Emit:
        def emit_ours(call: Invocation) -> Any:
            self._by_path = call.by_path
            own = {path: thing for path, thing in call.by_path.items() if path not in self._lessons.captured}
            numbers = {p: x.read() for p, x in own.items() if isinstance(x, ZeroDimBuffer) and self._is_number(p)}
            current().zero_dim_tensors.difference_update(numbers.values())
            return emit(replace(call, by_path=own | numbers, run=self._run))

        return emit_ours

    def _is_number(self, path: str) -> bool:
        return path in self._facts and self._facts[path].type not in ("ndarray", "list")

    def _argument(self, path: str) -> Any:
        thing, facts = self._by_path[path], self._facts[path]
        if self._is_number(path):
            kind = _TYPES.get(facts.type) or np.dtype(facts.type).type
            if isinstance(thing, Index) and numbers.supported(kind) is INT64:
                return numbers.number(thing, kind)
            value = (
                thing.read()
                if isinstance(thing, ZeroDimBuffer)
                else from_index(thing)
                if isinstance(thing, Index)
                else thing
            )
            return numbers.number(numbers.cast(value, numbers.supported(kind)), kind)
        numbers.supported(thing.dtype.numpy)
        if isinstance(thing, ZeroDimBuffer):
            return Array(Storage(thing.buffer, thing.buffer.shape, path), ELEMENT, (), facts.is_writeable)
        array = Array.of(
            Storage(thing, thing.shape, path), layouts.of_argument(thing.shape, facts.axes), facts.is_writeable
        )
        return GivenList(array) if facts.type == "list" else array

    def _run(self, function: Function, _: dict[str, Any]) -> Any:
        builder = current()
        evaluator = Evaluator(builder, Frame(function.source, function.scope, 0), self._lessons)
        self._staging = staging = evaluator.staging
        try:
            with staging.active():
                evaluator.given |= {path: self._argument(path) for path in self._facts}
                outputs = self._outputs(evaluator, function)
            builder.block[:] = _finished(tuple(builder.block), staging, outputs)
            return outputs
        except CompileError as error:
            error.span = error.span or evaluator.returned_at or builder.span
            raise refusal(function, [*evaluator.refusals, *[error] * bool(error.message)]) from None
        finally:
            evaluator.state.undo_changes()

    def _outputs(self, evaluator: Evaluator, function: Function) -> Any:
        try:
            returned = evaluator.run_function(
                function, {p: self._kinds[f"({p})"] for p in function.signature.parameters}
            )
        except UnreachableError:
            returned = None
        if evaluator.refusals:
            raise CompileError("")
        current().span = evaluator.returned_at or current().span
        if self._interface.is_plain:
            return results.plain(returned)
        describer = results.Describer()
        self._interface.returned = describer.describe(returned)
        return describer.results

    def completed(self, staged: tile.Function) -> tile.Function:
        statements = list(tile.walk(staged.body))
        sizes = [size for s in statements for size in (*tile.indices_of(s), *_shape_of(s))]
        sizes += [size for buffer in staged.signature.result_buffers for size in buffer.shape]
        sizes += [size for each in staged.signature.requirements for size in (each.left, each.right)]
        sizes += [size for _, size in staged.signature.derived]
        used = {symbol for size in sizes for symbol in size.symbols}
        capacities = [symbol for symbol in self._staging.capacities if symbol in used]
        if capacities and (printed := next((s for s in statements if isinstance(s, tile.Print)), None)):
            problem = "print() is not supported beside a list that grows, or an array whose size only the data bounds"
            raise CompileError(problem, span=printed.span)
        added = (tile.Parameter(each.name, Buffer(each.name, INT64, (), "parameter"), (), each) for each in capacities)
        self._interface.exceptions = self._staging.exceptions
        parameters = (*staged.signature.parameters, *added)
        return replace(staged, signature=replace(staged.signature, parameters=parameters, interface=self._interface))


def _shape_of(statement: Statement) -> tuple[Index, ...]:
    return (
        statement.shape
        if isinstance(statement, Value)
        else statement.buffer.shape
        if isinstance(statement, tile.Alloc)
        else ()
    )


def _replaced(block: Block, replace: Callable[[Statement], Any]) -> Block:
    def each(statement: Statement) -> Iterator[Statement]:
        new = replace(statement)
        yield from [tile.map_blocks(statement, lambda inner: _replaced(inner, replace))] if new is None else new

    return tuple(new for statement in block for new in each(statement))


def _finished(body: Block, staging: Staging, outputs: Any) -> Block:
    """Declares the variables, and drops the writes that were overwritten and the checks that a gather makes anyway."""
    body = _replaced(body, staging.replacements.get)
    if not staging.gather_checks:
        return body
    returned = [
        thing for thing in (outputs if isinstance(outputs, list | tuple) else [outputs]) if isinstance(thing, Buffer)
    ]
    roles = [(buffer, buffer.role) for buffer in returned]
    for buffer in returned:
        buffer.role = "result"
    live = live_in(body)
    for buffer, role in roles:
        buffer.role = role
    whole = _computed_whole(body, live)
    return _replaced(body, lambda statement: () if staging.gather_checks.get(statement) in whole else None)


def _computed_whole(block: Block, live: set[Any]) -> set[Value]:
    """The values of which every element is computed whenever their block runs."""
    found: set[Value] = set()
    needed: set[Value] = set()
    for statement in reversed(block):
        for inner in tile.blocks_of(statement):
            found |= _computed_whole(inner, live)
        if tile.jumps_out_of((statement,)):
            needed.clear()
        is_effect = isinstance(statement, tile.Write | tile.Scatter | tile.Let) and statement in live
        if is_effect or (isinstance(statement, Value) and statement in needed and _needs_all(statement)):
            needed.update(tile.operands_of(statement))
        if statement in needed:
            found.add(statement)
    return found


def _needs_all(value: Value) -> bool:
    keeps_all = value.op is REARRANGE and value.rank == value.operands[0].rank
    return keeps_all or value.op.kind in ("elementwise", "reduce", "arg_reduce", "scan", "sort")
