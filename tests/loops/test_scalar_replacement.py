import numpy as np
import pytest

from snippets import kernel, sample
from stages import VECTOR, after, found, source_of
from tilec.ir import loops

HELD = """
state = zeros([2])
for t in loop(x.shape[0]):
    state[1] = state[1] * 0.5 + x[t]
return state
"""


def test_the_state_of_a_recurrence_stays_out_of_memory():
    (loop,) = (loop for loop in found(loops.For, after("fuse", HELD, VECTOR)) if loop.variable.name == "t")
    assert {store.position for store in found(loops.Store, loop)} == {()}


@pytest.mark.parametrize("other", ["x[t] = state[t % 2]", "x[t] = sum(state)"])
def test_an_element_that_the_loop_reaches_in_another_way_stays_in_memory(other):
    body = HELD.replace("return", f"    {other}\nreturn")
    compiled = kernel(source_of(body, 1))
    mine, theirs = sample((50,)), sample((50,))
    np.testing.assert_allclose(compiled(mine), compiled.options(interpret=True)(theirs), 1e-5)
    np.testing.assert_allclose(mine, theirs, 1e-5, 1e-6)
