"""Vectorises a product's epilogue along the columns."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.divergence import Divergence
from tilec.ir import loops
from tilec.ir.index import Index, Symbol, index
from tilec.ir.loop_traversal import Rewriter, cloned
from tilec.ir.loops import Block, Epilogue, Load
from tilec.ir.memory import Buffer
from tilec.vectorize.bodies import VectorBody
from tilec.vectorize.reductions import LaneAccumulators


def vectorized_epilogue(epilogue: Epilogue, lanes: int) -> Epilogue:
    total, count = replace(epilogue.total, vector=True), Symbol("count", 1)

    def for_lanes(used: Index | None) -> Block:
        # The total varies as if it were loaded from a row. That definition then gives way to the parameter.
        row, column = Buffer("row", total.dtype, (index(count),)), index(epilogue.column)
        body = (*loops.defined(epilogue.total, Load(row, (column,)), epilogue.body[0].span), *cloned(epilogue.body))
        divergence = Divergence(epilogue.column, body)
        step = VectorBody(divergence, [column], used, lanes, LaneAccumulators([], divergence, 1), None)
        declaration, _, *rest = step.block(body)
        assert isinstance(declaration, loops.Alloc)
        return Rewriter(moves={declaration.buffer: lambda _: (total, ())}).block(rest)

    return replace(epilogue, total=total, body=for_lanes(None), count=count, tail=for_lanes(index(count)))
