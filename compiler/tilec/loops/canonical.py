"""The stage `canonicalize`: rewrites an author's loops into the forms that threads and lanes can take."""

from __future__ import annotations

from dataclasses import replace

from tilec.context import Context
from tilec.ir import loops
from tilec.ir.loop_traversal import walk
from tilec.loops.clean_up import clean_up
from tilec.loops.extremes import with_extremes
from tilec.loops.hoist import hoist
from tilec.loops.inductions import with_inductions
from tilec.loops.pivots import split_at_pivots
from tilec.loops.scalar_replacement import replace_scalars
from tilec.loops.selects import with_local_selects
from tilec.loops.versions import with_versions


def canonicalize(function: loops.Function, context: Context) -> loops.Function:
    is_authors = (
        isinstance(s, loops.Forever) or (isinstance(s, loops.For) and s.keeps_structure) for s in walk(function.body)
    )
    return replace(function, body=canonical(function.body, context)) if any(is_authors) else function


def canonical(body: loops.Block, context: Context) -> loops.Block:
    body = clean_up(with_local_selects(body, context))
    body = with_versions(hoist(with_inductions(body, context)), context)
    body = replace_scalars(split_at_pivots(body, context), context)
    return hoist(clean_up(with_extremes(with_local_selects(body, context), context)))
