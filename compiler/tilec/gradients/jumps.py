"""Removes `break` and `continue` from one iteration of a loop: what they would skip goes under a branch."""

from __future__ import annotations

from dataclasses import replace

from tilec.ir import tile
from tilec.ir.builder import current
from tilec.ir.dtypes import BOOL
from tilec.ir.memory import Window
from tilec.ir.tile import Block, Statement
from tilec.ops.primitives import constant, read_whole
from tilec.ops.tiles import allocate, write


def without_jumps(block: Block, onward: Block = ()) -> Block:
    """The block with branches in place of its jumps. `onward` runs if the block reaches its end."""
    for place, statement in enumerate(block):
        if isinstance(statement, tile.Jump):
            return block[:place]
        if isinstance(statement, tile.If) and tile.jumps_out_of((statement,)):
            return block[:place] + _branching(statement, without_jumps(block[place + 1 :], onward))
    return block + onward


def _branching(branch: tile.If, rest: Block) -> Block:
    def followed_by(onward: Block, again: Block) -> tile.If:
        then, otherwise = without_jumps(branch.then, onward), without_jumps(branch.otherwise, again)
        return replace(branch, then=then, otherwise=otherwise)

    if not rest or _ways_through((branch,)) <= 1:
        return (followed_by(rest, rest),)
    statements: list[Statement] = []
    arrival: list[Statement] = []
    with current().inside(statements):
        flag = allocate("goes_on", BOOL, (), "variable")
        write(Window.at(flag), constant(False, BOOL))
        with current().inside(arrival):
            write(Window.at(flag), constant(True, BOOL))
        true, raising = arrival
        statements += [true, followed_by((raising,), (raising,))]
        statements.append(tile.If(read_whole(flag), rest, (), branch.span))
    return tuple(statements)


def _ways_through(block: Block) -> int:
    """In how many places `without_jumps` would put what runs onward."""
    for place, statement in enumerate(block):
        if isinstance(statement, tile.Jump):
            return 0
        if isinstance(statement, tile.If) and tile.jumps_out_of((statement,)):
            return min(1, _ways_through(block[place + 1 :])) * sum(map(_ways_through, tile.blocks_of(statement)))
    return 1
