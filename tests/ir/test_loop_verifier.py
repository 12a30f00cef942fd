from dataclasses import replace

import pytest

from stages import MATRIX, after
from tilec.diagnostics import InternalError
from tilec.ir import loops
from tilec.ir.dtypes import INT32
from tilec.ir.index import ZERO
from tilec.ir.loop_verifier import verify_loops
from tilec.ir.tile import Jump

FAULTS = {
    "out of scope": lambda loop, store: store,
    "defined twice": lambda loop, store: replace(loop, body=(loop,)),
    "not positive": lambda loop, store: replace(loop, step=ZERO),
    "wrong rank": lambda loop, store: replace(loop, body=(replace(store, position=()),)),
    "int32 is stored in fp32": lambda loop, store: replace(loop, body=(replace(store, value=loops.Const(1, INT32)),)),
    "lanes are lost": lambda loop, store: replace(loop, body=(replace(store, lanes=loops.Lanes()),)),
    "outside a loop": lambda loop, store: Jump("break", loop.span),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_malformed_loops_are_refused_with_the_stage(problem):
    function = after("fuse", "return x + 1", MATRIX)
    (loop,) = function.body
    with pytest.raises(InternalError, match=f"after `damage`: .*{problem}"):
        verify_loops(replace(function, body=(FAULTS[problem](loop, loop.body[-1]),)), "damage")
