"""The stage `fuse`, from nests to loops: orders each nest's axes, fuses the nests, and tiles the loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

from tilec.analysis.bounds import is_in_bounds
from tilec.analysis.dependence import analyse, buffers_changed, jumps_out_of
from tilec.analysis.in_place import in_place_pairs
from tilec.context import Context
from tilec.ir import loops
from tilec.ir.dtypes import identity
from tilec.ir.index import ONE, ZERO, at_most, minimum
from tilec.ir.loop_traversal import cloned, last_store, map_blocks, walk
from tilec.ir.loops import AnyNest, Block, For, Forever, Statement, Store
from tilec.ir.nests import Accumulation, Axis, Nest, size_of
from tilec.lower.products.calls import packed_once, with_routines
from tilec.schedule.array_contraction import contracted
from tilec.schedule.axis_order import ordered, with_temporaries_in_order
from tilec.schedule.bands import in_bands
from tilec.schedule.borders import split_borders
from tilec.schedule.compute_at import fuse_nests
from tilec.schedule.products import blocks
from tilec.schedule.products.algorithms import winograd_choice, with_groups_side_by_side
from tilec.schedule.products.epilogues import with_epilogues
from tilec.schedule.products.operand_order import with_operands_ordered
from tilec.schedule.repack import with_repacked_operands
from tilec.schedule.tiling import in_tiles


def fuse(function: loops.Function, context: Context) -> loops.Function:
    preparation = _Preparation(context)
    prepared = preparation.block(with_operands_ordered(with_temporaries_in_order(function.body)), ())
    signature = replace(function.signature, derived=(*function.signature.derived, *preparation.sizes.derived))
    body = with_routines(contracted(fuse_nests(prepared, context)), context.target)
    fused = replace(function, signature=signature, body=body)
    return replace(fused, body=in_tiles(split_borders(fused.body, context), context), in_place=in_place_pairs(fused))


class _Preparation:
    """Makes the choices that concern one nest alone."""

    def __init__(self, context: Context) -> None:
        self._context, self.sizes = context, blocks.Sizes()
        self._ahead: dict[Statement, list[Statement]] = defaultdict(list)  # what must stand before a loop

    def block(self, block: Block, around: tuple[For | Forever, ...]) -> Block:
        with_products = with_epilogues(tuple(map(self._with_routine_chosen, block)), self._context)
        plain = tuple(new for s in with_products for new in (self._nest(s) if _has_own_loops(s) else [s]))
        statements: list[Statement] = []
        for original in in_bands(plain, self.sizes, self._context):
            if isinstance(original, For) and original in block and (nest := _as_one_nest(original)):
                statements += self._unless_empty(original, nest, around)
            else:
                statements += self._statement(original, around, self.block if original in block else self._products_in)
        return tuple(statements)

    def _products_in(self, block: Block, around: tuple[For | Forever, ...]) -> Block:
        """For a block of our own making, where only the products have choices left."""
        return tuple(new for statement in block for new in self._statement(statement, around, self._products_in))

    def _statement(
        self, original: Statement, around: tuple[For | Forever, ...], prepare: Callable[..., Block]
    ) -> list[Statement]:
        if isinstance(original, Nest):
            return self._product(original, around) if original.in_routine else [original]
        inside = (*around, original) if isinstance(original, For | Forever) else around
        statement = map_blocks(original, lambda inner: prepare(inner, inside))
        return [*self._ahead.pop(original, []), statement]

    def _with_routine_chosen(self, statement: Statement) -> Statement:
        if isinstance(statement, Nest) and statement.product and blocks.suits_the_routine(statement, self._context):
            return replace(statement, product=replace(statement.product, in_routine=True))
        return statement

    def _unless_empty(self, loop: For, nest: AnyNest, around: tuple[For | Forever, ...]) -> list[Statement]:
        """Schedules the nest, under a test that the loop runs if storing its totals anyway could be unsafe."""
        store, scheduled = last_store(nest), self._nest(nest)
        is_shared = any(isinstance(outer, For) and outer.assumed_parallel for outer in around)
        if at_most(1, loop.stop) or (not is_shared and is_in_bounds(store.buffer, store.position)):
            return scheduled
        return [loops.If(loops.less(ZERO, loop.stop), tuple(scheduled), loop.span)]

    def _nest(self, nest: AnyNest) -> list[Statement]:
        return with_repacked_operands(ordered(nest, self._context), self._context)

    def _product(self, nest: AnyNest, around: tuple[For | Forever, ...]) -> list[Statement]:
        """Where the sizes of a call decide between two algorithms, the kernel has both."""
        assert nest.product is not None
        grouped = with_groups_side_by_side(nest, self._context.target.lanes)
        if grouped and self._context.decide(nest.span, "groups side by side", True):
            return [*grouped[0], *blocks.in_blocks(grouped[1], self.sizes, self._context, in_loop=False)]
        choice = winograd_choice(nest)
        if choice is not None:
            always = minimum(1, size_of(nest.groups[2]))
            choice = self._context.choose(
                nest.span, "algorithm", {"by cost": choice, "Winograd": always, "direct": ZERO}
            )
        if choice is None or choice == ZERO:
            return self._direct_product(nest, around)
        choice = self.sizes.at_launch("takes_winograd", choice, 0, 1)
        (copy,) = cloned((replace(nest, product=replace(nest.product, algorithm="winograd")),))
        assert isinstance(copy, Nest)
        packing, copy = ((), copy) if nest.product.matrix else packed_once(copy, choice)
        faster = [*packing, *blocks.in_blocks(copy, self.sizes, self._context, in_loop=False)]
        if choice == ONE:
            return faster
        return [loops.If(loops.less(ZERO, choice), tuple(faster), nest.span, tuple(self._direct_product(nest, around)))]

    def _direct_product(self, nest: AnyNest, around: tuple[For | Forever, ...]) -> list[Statement]:
        assert nest.product is not None
        packing: Block = ()
        if nest.product.matrix:
            encoding = nest.product.matrix.packing.encoding
            self._context.note(nest.span, "fused", f"the matrix is read as it was packed: {encoding}")
        elif (
            all(axis.role for axis in nest.axes)
            and len(nest.groups[1]) == 1
            and (loop := blocks.loop_that_reuses(nest, around))
        ):
            ahead, nest = packed_once(nest)
            self._ahead[loop] += ahead
            self._context.note(nest.span, "fused", "the right operand is packed once, outside the loop")
        elif blocks.packs_for_all_blocks(nest, self._context):
            packing, nest = packed_once(nest)
        return [*packing, *blocks.in_blocks(nest, self.sizes, self._context, in_loop=bool(around))]


def _has_own_loops(statement: Statement) -> TypeGuard[AnyNest]:
    return isinstance(statement, Nest) and not statement.in_routine


def _as_one_nest(loop: For) -> AnyNest | None:
    """If the loop only reduces a nest into the same elements each time, that nest with the loop as a reduction axis."""
    if not loop.body or not isinstance(nest := loop.body[-1], Nest) or not isinstance(store := nest.body[-1], Store):
        return None
    prelude, places = loop.body[:-1], (*store.position, *(axis.stop for axis in nest.axes))
    varying = {loop.variable, *(s.symbol for s in walk(nest.body) if isinstance(s, loops.Let))}
    is_scalar = all(isinstance(s, loops.Alloc | Store) and not s.buffer.rank for s in prelude)
    is_plain = is_scalar and not nest.accumulation and all(axis.kind == "parallel" for axis in nest.axes)
    is_counted = (loop.start, loop.step) == (ZERO, ONE) and not jumps_out_of(loop.body)
    if not (is_plain and is_counted and store.combine and not store.buffer.dtype.is_half):
        return None
    if any(at.symbols & varying for at in places) or not loop.stop.at_launch or loop.may_be_endless:
        return None
    changed = buffers_changed(loop)
    if changed != {store.buffer} or analyse(loop).accumulators.keys() != changed:
        return None
    dtype = store.buffer.dtype.lane
    rule = Accumulation(store.combine, identity(store.combine, store.buffer.dtype), dtype)
    axis = Axis(loop.variable, ZERO, loop.stop, loop.stop, "reduction")
    return Nest((axis, *nest.axes), prelude + nest.body, nest.span, rule)
