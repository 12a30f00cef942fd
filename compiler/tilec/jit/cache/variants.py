"""Chooses a call's variant: the sizes, bounds and memory layouts that are compiled in after staging.

A variant is right for all arguments that fit it. A closer fit is only faster.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tilec import limits
from tilec.ir.index import Symbol
from tilec.ir.memory import Buffer, Layout
from tilec.ir.signature import Signature, Size, Variant
from tilec.jit.binding.arguments import Array
from tilec.jit.cache import eviction
from tilec.jit.cache.call_signature import CallSignature

if TYPE_CHECKING:
    from tilec.ir.tile import Function

_WORTH_A_BUILD = 2048  # elements; below that a call's own cost hides the kernel's
_TINY, _SMALL = 4, 32
_CHANNELS_LAST = {4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}  # by rank
_FEW_PARTS = 16
_MANY_POINTS = 16
_WAITING_KEPT = 4096
LONGEST_AXIS = 2**31 - 1
_SHORT, _LONG = Size(128), Size(LONGEST_AXIS)


class Choice(NamedTuple):
    variant: Variant
    is_final: bool  # or else the call must ask again, as it may yet get a closer one


class VariantPolicy:
    """Decides which variants are compiled, for one kernel with one choice of dtypes and constants.

    The first few are compiled at once. A later one is served by the general variant until it has been called often, and
    each further few need twice as many calls, so builds grow only with the logarithm of the calls.
    """

    def __init__(self) -> None:
        self._granted: set[str] = set()
        self._calls: Counter[str] = Counter()  # of those that wait
        self._chosen: dict[Hashable, tuple[Variant, Variant, str]] = {}  # A kernel with collectives asks at every call.

    def choose(
        self,
        call: CallSignature,
        arrays: Mapping[Buffer, Array],
        sizes: Mapping[Symbol, int],
        *,
        any_sizes: bool = False,
    ) -> Choice:
        """Counts a call. `arrays` holds the tensors that it was given. Results that it allocates are dense."""
        layouts = tuple((buffer, array.shape, array.strides) for buffer, array in arrays.items())
        key = call.signature.results, layouts, tuple(sizes.items()), any_sizes
        if (known := self._chosen.get(key)) is None:
            closest, general = self._candidates(call, arrays, sizes, any_sizes)
            known = closest, general, call.variant_key(closest)
            eviction.insert(self._chosen, key, known, eviction.VARIANT_CHOICES)
        closest, general, name = known
        if closest == general or name in self._granted:
            return Choice(closest, is_final=True)
        if len(self._calls) >= _WAITING_KEPT:
            self._calls = Counter(dict(self._calls.most_common(_WAITING_KEPT // 2)))
        self._calls[name] += 1
        rounds = len(self._granted) // limits.VARIANTS
        if rounds and self._calls[name] < limits.HOT_CALLS << (rounds - 1):
            return Choice(general, is_final=False)
        self._granted.add(name)
        del self._calls[name]
        return Choice(closest, is_final=True)

    def _candidates(
        self, call: CallSignature, arrays: Mapping[Buffer, Array], sizes: Mapping[Symbol, int], any_sizes: bool
    ) -> tuple[Variant, Variant]:
        """The closest variant that is worth a build, and the general one."""
        results = (result.buffer for result in call.signature.results)
        tensors = [*arrays, *(buffer for buffer in results if buffer.rank and buffer not in arrays)]
        orders = result_orders(call, arrays)
        fresh = {buffer: Layout(orders.get(buffer, tuple(range(buffer.rank)))) for buffer in tensors}
        layouts = {buffer: layout_of(arrays[buffer]) if buffer in arrays else fresh[buffer] for buffer in tensors}
        # A result's last axis is contiguous, unless all of its strides are compiled in.
        layouts |= {b: None for b, layout in layouts.items() if b.role == "result" and layout and not layout.is_dense}
        axes = {size.atom: None for b in arrays if b.role == "parameter" for size in b.shape}
        symbols = [atom for atom in axes if isinstance(atom, Symbol)]
        if any(sizes[symbol] > _LONG.most for symbol in symbols):
            unbounded = Variant((), tuple((buffer, fresh[buffer]) for buffer in orders))
            return unbounded, unbounded
        known = tuple((buffer, layout) for buffer, layout in layouts.items() if layout)
        is_plain = any_sizes or bool(orders) or all(layout == Layout.row_major(b.rank) for b, layout in layouts.items())
        plain = Variant(tuple((symbol, _LONG) for symbol in symbols), known if is_plain else ())
        if any_sizes:
            return plain, plain
        if max((_elements(buffer, sizes) for buffer in tensors), default=0) < _WORTH_A_BUILD:
            # Windows of any width take several times the code, so even a small call is built for its own.
            widths = {
                s: Size(sizes[s], is_exact=True) for s in call.window_sizes or () if 0 < sizes.get(s, 0) <= _SMALL
            }
            if call.signature.interface:  # A NumPy function often does much with a few points, as with all their pairs.
                points = (b.shape for b, array in arrays.items() if max(array.shape, default=0) >= _MANY_POINTS)
                tiny = (s for shape in points for size in shape if (s := size.atom) in axes and isinstance(s, Symbol))
                widths |= {s: Size(sizes[s], is_exact=True) for s in tiny if 0 < sizes[s] <= _TINY}
            return replace(plain, sizes=tuple((s, widths.get(s, _LONG)) for s in symbols)), plain
        inner = {symbol for buffer, layout in layouts.items() for symbol in _innermost(buffer, layout, sizes)}
        divisors = call.divisors
        return Variant(tuple((s, _size(sizes[s], s in inner, divisors.get(s, 1))) for s in symbols), known), plain


def result_orders(call: CallSignature, arrays: Mapping[Buffer, Array]) -> dict[Buffer, tuple[int, ...]]:
    """Images stay channels_last through windows, as in PyTorch. Every other result that a call makes is contiguous."""
    images = (array for buffer, array in arrays.items() if buffer.role == "parameter" and buffer.rank in _CHANNELS_LAST)
    if (image := next(images, None)) is None or image.flags.c_contiguous:
        return {}
    results = [r.buffer for r in call.signature.results if r.buffer.rank == image.ndim and r.buffer not in arrays]
    is_channels_last = image.transpose(order := _CHANNELS_LAST[image.ndim]).flags.c_contiguous
    return dict.fromkeys(results, order) if is_channels_last and call.window_sizes is not None else {}


def for_any_sizes(signature: Signature, layouts: Sequence[Layout | None]) -> Variant:
    """For axes of up to `LONGEST_AXIS`, and these layouts of the tensor parameters and then of the results."""
    parameters = [parameter.buffer for parameter in signature.parameters if parameter.axes]
    symbols = {size.atom: None for buffer in parameters for size in buffer.shape if isinstance(size.atom, Symbol)}
    known = zip([*parameters, *(result.buffer for result in signature.results)], layouts, strict=False)
    return Variant(
        tuple((symbol, _LONG) for symbol in symbols),
        tuple((buffer, layout) for buffer, layout in known if layout and len(layout.order) == buffer.rank),
    )


def for_export(function: Function, arrays: Mapping[Buffer, Array]) -> Variant:
    """Sizes and strides stay arguments, but for those of contiguous tensors in a kernel that merges axes."""
    from tilec.ir import tile  # A warm start does without these.
    from tilec.ops.movement.layout import MERGE
    from tilec.ops.movement.reshapes import reshaped_source

    statements = list(tile.walk(function.body))
    if not any(isinstance(statement, tile.Value) and statement.op is MERGE for statement in statements):
        return Variant()
    dense = [buffer for buffer, array in arrays.items() if array.flags.c_contiguous]
    dense += [s.window.buffer for s in statements if isinstance(s, tile.Write) and reshaped_source(s)]
    return Variant((), tuple((buffer, Layout.row_major(buffer.rank)) for buffer in dense))


def layout_of(array: Array) -> Layout | None:
    """None if it has no more to say than the kind of the argument does."""
    natural = tuple(range(array.ndim))
    if array.flags.c_contiguous:
        return Layout(natural)
    # An axis that is never stepped along may be taken for the outermost.
    steps = [abs(stride) * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True)]
    order = tuple(sorted(natural, key=lambda axis: (steps[axis] > 0, -steps[axis])))
    if array.transpose(order).flags.c_contiguous:
        return Layout(order)
    is_transposed = array.strides[order[-1]] == array.itemsize and order[-1] != natural[-1] and array.shape[-1] > 1
    return Layout(order, is_dense=False) if is_transposed and array.strides[-1] != array.itemsize else None


def describe(variant: Variant) -> Iterator[str]:
    for symbol, size in variant.sizes:
        if size.most != _LONG.most:
            yield f"{symbol} is {'' if size.is_exact else 'at most '}{size.most}"
        if size.factor > 1:
            yield f"{symbol} is a multiple of {size.factor}"
    for buffer, layout in variant.layouts:
        if layout.order != tuple(range(buffer.rank)):
            yield f"`{buffer.name}` lies in memory with its axes in the order {list(layout.order)}"
        elif buffer.rank > 1:
            yield f"`{buffer.name}` is contiguous"


def _elements(buffer: Buffer, sizes: Mapping[Symbol, int]) -> int:
    return buffer.size.evaluate(sizes)


def _innermost(buffer: Buffer, layout: Layout | None, sizes: Mapping[Symbol, int]) -> Iterator[Symbol]:
    """The small axes that no larger one lies inside. Only those can share a vector, or stay in registers."""
    for axis in reversed(layout.order if layout else range(buffer.rank)):
        if buffer.shape[axis].evaluate(sizes) > _SMALL:
            return
        yield from buffer.shape[axis].symbols


def _size(size: int, is_innermost: bool, divisor: int) -> Size:
    is_in_few_parts = divisor > _TINY and size % divisor == 0 and size // divisor <= _FEW_PARTS
    if 0 < size <= (_SMALL if is_innermost else _TINY) or (size and is_in_few_parts):
        return Size(size, is_exact=True)
    bound = _SHORT if size <= _SHORT.most else _LONG
    return replace(bound, factor=divisor) if size and size % divisor == 0 and divisor <= _SMALL else bound
