"""Drops what no result, check or message depends on, including buffers that are only written."""

from __future__ import annotations

from tilec.analysis.liveness import Thing, live_in
from tilec.ir import tile
from tilec.ir.tile import Block


def without_dead_code(body: Block) -> Block:
    return _kept(body, live_in(body))


def _kept(block: Block, live: set[Thing]) -> Block:
    kept = (statement for statement in block if statement in live)
    return tuple(tile.with_blocks(each, [_kept(inner, live) for inner in tile.blocks_of(each)]) for each in kept)
