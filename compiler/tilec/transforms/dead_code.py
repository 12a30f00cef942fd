"""Drops what no result, check or message depends on, including buffers that are only written."""

from __future__ import annotations

from dataclasses import replace

from tilec.analysis.liveness import Thing, live_in
from tilec.ir import tile
from tilec.ir.tile import Block, Statement


def without_dead_code(body: Block) -> Block:
    return _kept(body, live_in(body))


def _kept(block: Block, live: set[Thing]) -> Block:
    def trimmed(statement: Statement) -> Statement:
        match statement:
            case tile.Loop() | tile.Forever():
                return replace(statement, body=_kept(statement.body, live))
            case tile.If():
                return replace(statement, then=_kept(statement.then, live), otherwise=_kept(statement.otherwise, live))
        return statement

    return tuple(trimmed(statement) for statement in block if statement in live)
