"""Going through arrays, ranges and lists, and taking one item of a list."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilec import limits
from tilec.diagnostics import CompileError
from tilec.frontend.numpy import conversion, numbers, sizes
from tilec.frontend.numpy.arrays import Array
from tilec.frontend.numpy.conversion import as_index, describe, unboxed
from tilec.frontend.numpy.errors import as_at_run_time, check, fail, wish_for_constants
from tilec.frontend.numpy.lists import GivenList, RunTimeList
from tilec.frontend.numpy.numbers import Choice, Number, integer, is_number
from tilec.frontend.numpy.regions import Region, Transfer
from tilec.frontend.numpy.staging import in_each_case, staging
from tilec.frontend.numpy.subscripts import position, sliced
from tilec.frontend.numpy.variables import Variable
from tilec.frontend.objects import LoopRange
from tilec.frontend.staging.operators import check_length, leaves
from tilec.ir.builder import current
from tilec.ir.index import ONE, ZERO, Index, index, maximum
from tilec.ir.tile import Message
from tilec.ops import elementwise as ew
from tilec.ops.emitting import counting

LONGEST_UNROLLED = 256
LONGEST_CHAIN = 32
Item = Callable[[Index], Any]


@dataclass(frozen=True, eq=False)
class Flat:
    """`a.flat`, as a vector."""

    array: Array


class Lazy(list[Any]):
    """The items that an iterator such as `zip` has now. A loop that changes what it goes through needs `restart`."""

    restart: Callable[[], Iterable[Any]] | None = None


def lazily(restart: Callable[[], Iterable[Any]]) -> Lazy:
    with as_at_run_time():
        items = Lazy(restart())
    items.restart = restart
    return items


def live(thing: Any) -> Iterator[Any]:
    """The items, each as it is when its turn comes."""
    if isinstance(thing, Lazy) and thing.restart:
        thing = thing.restart()
    elif not isinstance(thing, list | dict):
        thing = elements(thing)
    try:
        yield from thing
    except RuntimeError as error:  # A dict has changed its size.
        raise fail(RuntimeError, str(error)) from None


def counted_by(count: Index, item: Item, has_effects: bool = False) -> LoopRange:
    return LoopRange(ZERO, count, ONE, spelling="range", item=item, item_has_effects=has_effects)


def has_effects(thing: Any) -> bool:
    return isinstance(thing, LoopRange) and thing.item_has_effects


def is_run_time(thing: Any) -> bool:
    return isinstance(thing, Array | Flat | RunTimeList | LoopRange | Choice)


def is_constant(thing: Any) -> bool:
    return not any(is_run_time(leaf) or isinstance(leaf, Number | Message) for leaf in leaves(thing))


def _of_choice(choice: Choice) -> LoopRange:
    each_case = staging().evaluator.distributed
    count = each_case(lambda thing: integer(counted(thing)[0]), choice)
    return counted_by(sizes.as_length(as_index(count)), lambda i: each_case(lambda thing: counted(thing)[1](i), choice))


def as_loop(thing: Any) -> LoopRange:
    """Any iterable as a run-time loop."""
    match thing:
        case Choice():
            return _of_choice(thing)
        case LoopRange():
            return thing
        case range():
            return LoopRange(index(thing.start), index(thing.stop), index(thing.step), spelling="range")
        case Flat(array) | (Array() as array):
            check(array.rank > 0, TypeError, "iteration over a 0-d array")
            return counted_by(array.shape[0], lambda i: unboxed(array.viewed(array.whole.at(0, i))))
        case RunTimeList():
            return counted_by(thing.length, partial(_in_a_loop, thing))
    items = elements(thing)
    return counted_by(index(len(items)), partial(item_at, items))


def _in_a_loop(items: RunTimeList, at: Index) -> Any:
    items.identity.gone_through_in.append(staging().place)
    return items.load(at)


def count_of(loop: LoopRange) -> Index:
    if loop.item:
        return loop.stop
    if sizes.holds(loop.step - 1) or sizes.holds(-loop.step - 1):
        sign = 1 if sizes.holds(loop.step - 1) else -1
        return (sizes.larger((loop.stop - loop.start) * sign, ZERO) + loop.step * sign - 1) // (loop.step * sign)
    return maximum(0, -((loop.start - loop.stop) // loop.step))


def counted(thing: Any) -> tuple[Index, Item]:
    loop = as_loop(thing)
    return count_of(loop), loop.item or (lambda i: integer(loop.start + loop.step * i))


def elements(thing: Any) -> list[Any]:
    """The number of a run-time iterable's items is compiled in."""
    if isinstance(thing, list | tuple | dict | str | range):
        check_length(len(thing[: limits.COLLECTION_LENGTH + 1] if isinstance(thing, range) else thing))
        return list(thing)
    if not is_run_time(thing):
        if thing is None or is_number(thing):
            raise fail(TypeError, f"{describe(thing)} is not iterable")
        raise CompileError(f"cannot go through {describe(thing)}")
    count, item = counted(thing)
    if (number := sizes.compiled_in(count, "the number of these items")) > LONGEST_UNROLLED:
        raise CompileError(f"this needs each of {number} items by itself, and the limit is {LONGEST_UNROLLED}")
    return [item(index(k)) for k in range(number)]


def unpacked(thing: Any, names: int) -> list[Any]:
    if is_run_time(thing):
        count, item = counted(thing)
        sizes.check_equal(count, index(names), ValueError, "cannot unpack {} values into {} names")
        return [item(index(k)) for k in range(names)]
    items = elements(thing)
    check(len(items) == names, ValueError, f"cannot unpack {len(items)} values into {names} names")
    return items


def item_at(items: Sequence[Any], at: Index) -> Any:
    """For a position that is in range."""
    if at.constant is not None or len(items) == 1:
        return items[at.constant or 0]
    if len(items) > LONGEST_CHAIN:
        return _table(items).load(at)
    cases = [(sizes.compared(ew.EQ, at, k), item) for k, item in enumerate(items)]
    if not cases:
        raise fail(IndexError, "list index out of range")
    if all(map(is_number, items)):
        return numbers.selected(cases)
    variable = Variable("item", Region("branch"))
    for item in items:
        variable.absorb(item)

    def store(item: Any) -> None:
        variable.store(item, transfer := Transfer())
        transfer.emit()

    in_each_case(cases, store)
    return variable.load()


def _table(items: Sequence[Any]) -> GivenList:
    """It is filled once, before any loop."""
    if len(kinds := set(map(type, items))) > 1 or not kinds <= numbers.PYTHON_TYPES.keys():
        raise CompileError(
            f"a run-time index takes a list of over {LONGEST_CHAIN} items only if they are constants of one type"
        )
    builder = current()
    inner, builder.block = builder.block, (builder.outer_blocks or [builder.block])[0]
    try:
        table = conversion.as_array(list(items))
    finally:
        builder.block = inner
    next(table.storages).forget()
    return GivenList(table)


def get_item(container: Any, key: Any) -> Any:
    """Of a list, a tuple, a dict, a string or a range."""
    if isinstance(key, slice):
        return _slice_of(container, key)
    if isinstance(container, dict):
        with as_at_run_time():
            return container[as_key(key)]
    at = as_index(key)
    if is_run_time(container):
        count, item = counted(container)
        return (container.load if isinstance(container, RunTimeList) else item)(position(at, count))
    if at.constant is None and not (isinstance(container, range) or all(map(is_number, container))):
        wish_for_constants(LONGEST_UNROLLED)
        at = index(sizes.compiled_in(at, "the index")) if at.at_launch else at
    elif at.constant is None and at.at_launch and staging().state.frame.source.is_library:
        at = index(sizes.compiled_in(at, "the index"))
    if at.constant is None:
        count, item = counted(container)
        return item(position(at, count))
    with as_at_run_time():
        return container[at.constant]


def as_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(as_key, key))
    if isinstance(key, Number) and not isinstance(key.held, Index):
        raise CompileError("a key must not depend on data")
    return sizes.compiled_in(key.held, "a key") if isinstance(key, Number) and isinstance(key.held, Index) else key


def constant_slice(key: slice) -> slice:
    ends = (key.start, key.stop, key.step)
    return slice(*(end if end is None else sizes.compiled_in(as_index(end), "a slice of a list") for end in ends))


def _slice_of(container: Any, key: slice) -> Any:
    if not is_run_time(container):
        with as_at_run_time():
            return container[constant_slice(key)]
    length, item = counted(container)
    start, step, count = sliced(key, length)
    return listed(counted_by(count, lambda i: item(start + step * i)))


def listed(thing: Any) -> Any:
    """`list(thing)`."""
    if not is_run_time(thing):
        return elements(thing)
    count, item = counted(thing)
    if count.constant is not None and count.constant <= LONGEST_CHAIN:
        return elements(thing)
    made = RunTimeList(count=(count := sizes.as_length(count)))
    with counting("item", count) as at, staging().having("loop", object()):
        made.store(at, item(at))
    return made


def concatenated(*lists: Any) -> RunTimeList:
    parts = [(index(len(each)), None) if isinstance(each, list) else counted(each) for each in lists]
    made, start = RunTimeList(count=sizes.as_length(sum((count for count, _ in parts), ZERO))), ZERO
    for each, (count, item) in zip(lists, parts, strict=True):
        if item is None:
            for k, thing in enumerate(each):
                made.store(position(start + k, made.length), thing)
        elif each.may_have_items:
            with counting("item", count) as at, staging().having("loop", object()):
                made.store(position(start + at, made.length), item(at))
        start += count
    return made
