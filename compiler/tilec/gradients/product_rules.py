"""The gradient rule of matrix products.

Each gradient is made for what lies under its operand's transposes, broadcasts and windows. So a shared weight gets one
product and not one for each member of the batch, and the gradient of a convolution is a convolution.
"""

from __future__ import annotations

from tilec import limits
from tilec.gradients.adjoints import Adjoints, Rule
from tilec.ir.attributes import ArrangeAttrs, MatmulAttrs, PackedProductAttrs, ViewAttrs
from tilec.ir.index import Index, minimum
from tilec.ir.tile import Op, Value
from tilec.ops import elementwise as ew
from tilec.ops.movement.layout import unflatten
from tilec.ops.movement.windows import flipped, pad_axis, unfold
from tilec.ops.primitives import REARRANGE, constant, crop, has_windows
from tilec.ops.products.einsum import Labelled, contracted
from tilec.ops.products.matrix import MATMUL
from tilec.ops.products.packed import PACKED_PRODUCT, packed_product
from tilec.ops.reductions import reduce


def product(value: Value, g: Value, adjoints: Adjoints, *, keeps_zeros: bool = False) -> None:
    """The rule of `matmul`. If it `keeps_zeros`, a zero row or column of `g` gives zero, even against infinities."""
    counts = value.attrs(MatmulAttrs).groups
    batch, rows, columns, depth = (
        [f"{group}{k}" for k in range(count)]
        for group, count in zip("brcd", (value.rank - counts[0] - counts[1], *counts), strict=True)
    )
    a, b = Labelled(value.operands[0], batch + rows + depth), Labelled(value.operands[1], batch + depth + columns)
    for own, other in ((a, b), (b, a)):
        if own.value in adjoints:
            own, other, gradient = _uncovered(own, other, Labelled(g, batch + rows + columns))
            sizes = _sizes(other) | _sizes(gradient) | _sizes(own)
            other = _only_where_used(other, gradient, sizes) if keeps_zeros else other
            # The last axis should be a column, so that the result is stored in whole vectors.
            last = next((label for label in reversed(own.labels) if label not in batch), None)
            pair = (gradient, other) if last in depth else (other, gradient)
            adjoints[own.value].add(contracted(*pair, own.labels, sizes).arranged(own.labels, sizes))


def _only_where_used(factor: Labelled, g: Labelled, sizes: dict[str, Index]) -> Labelled:
    """The factor, with zeros in the elements that meet only zeros of `g`."""
    zero = constant(0, g.value.dtype.compute)
    others = tuple(k for k, label in enumerate(g.labels) if label not in factor.labels)
    is_used = ew.NE.of([g.value, zero], zero.dtype)
    is_used = reduce(is_used, "maximum", others) if others else is_used
    shared = Labelled(is_used, [label for label in g.labels if label in factor.labels])
    mask = shared.arranged(factor.labels, sizes | _sizes(factor))
    operands = [mask, factor.value, constant(0, factor.value.dtype.compute)]
    return Labelled(ew.WHERE.of(operands, factor.value.dtype), factor.labels)


def _sizes(term: Labelled) -> dict[str, Index]:
    return dict(zip(term.labels, term.value.shape, strict=True))


def _uncovered(own: Labelled, other: Labelled, g: Labelled) -> tuple[Labelled, Labelled, Labelled]:
    while True:
        value, labels = own.value, own.labels
        if value.op is REARRANGE and value.operands[0].rank and None not in (axes := value.attrs(ArrangeAttrs).axes):
            own = Labelled(value.operands[0], [labels[k] for k in axes if k is not None])
        elif has_windows(value) and (transposed := _as_transposed_convolution(own, other, g)):
            own, other, g = transposed
        else:
            return own, other, g


def _as_transposed_convolution(
    own: Labelled, other: Labelled, g: Labelled
) -> tuple[Labelled, Labelled, Labelled] | None:
    """y[p] = sum(x[p + t] * w[t]) gives dx[i] = sum(g[i - t] * w[t]): windows of a padded g, against a flipped w."""
    value, (*labels, tap) = own.value, own.labels
    axis, steps, width = value.attrs(ViewAttrs).axes[-1], value.attrs(ViewAttrs).steps, value.shape[-1]
    place = labels[axis]
    if steps[axis] != 1 or place in other.labels or tap in g.labels or g.value.rank == limits.RANK:
        return None
    across, along = other.labels.index(tap), g.labels.index(place)
    if other.value.valid[across] != width:
        return None
    reach = (width - 1) * steps[-1]
    padded = pad_axis(g.value, along, reach, reach, "constant", constant(0, g.value.dtype.compute))
    windows = Labelled(unfold(padded, along, width, 1, steps[-1]), [*g.labels, tap])
    return Labelled(value.operands[0], labels), Labelled(flipped(other.value, across), other.labels), windows


def _packed_product(value: Value, g: Value, adjoints: Adjoints) -> None:
    (left, data), packing = value.operands, value.attrs(PackedProductAttrs).packing
    whole = packed_product(g, data, packing, g.dtype, down_columns=not value.attrs(PackedProductAttrs).down_columns)
    whole = unflatten(whole, -1, list(left.shape[whole.rank - 1 :])) if left.rank > whole.rank else whole
    adjoints[left].add(crop(whole, left.shape, tuple(map(minimum, whole.valid, left.valid))))


RULES: dict[Op, Rule] = {MATMUL: product, PACKED_PRODUCT: _packed_product}
