"""Reverse-mode differentiation of tile IR.

The reverse of a block first replays it, and then visits its statements from last to first. The reverse of a loop does
that for each iteration, so a tile's values are computed again where they are needed, and nothing is kept of them. Only
what an iteration reads of memory that the loop itself changes cannot be computed again. That goes on a tape.
"""
