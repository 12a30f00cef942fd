import contextlib
import itertools
import textwrap

import numpy as np
import pytest

import tilec
from snippets import BF16, kernel
from stages import MATRIX, VECTOR, after, found, ops_in
from tilec.ir import loops


def test_naming_a_value_changes_nothing():
    bodies = ["y = cast(x * 3, DT_BF16)\nreturn y", "return cast(x * 3, DT_BF16)"]
    assert [ops_in(after("fuse", body, MATRIX)) for body in bodies] == [["mul"], ["mul"]]


def test_nests_that_share_a_loop_share_their_values():
    function = after("fuse", "return x * x + 1, x * x - 1", MATRIX.astype(BF16))
    assert ops_in(function).count("mul") == 1


def test_checks_and_steady_values_leave_a_loop():
    function = after("fuse", "for j in loop(x.shape[0]):\n    y[j] = x[j] * exp(z[0])", VECTOR, VECTOR.copy(), VECTOR)
    (loop,) = found(loops.For, function)
    assert found(loops.Check, function) and not found(loops.Check, loop)


def test_the_checks_of_a_sliced_write_move_to_the_last_iteration():
    body = "for j in loop(0, x.shape[0], 8):\n    y[j : j + 8] = x[j : j + 8]"
    function = after("fuse", body, VECTOR, VECTOR.copy())
    assert found(loops.Check, function) and not any(found(loops.Check, loop) for loop in found(loops.For, function))
    copy = kernel(f"@jit\ndef k(x, y):\n{textwrap.indent(body, '    ')}")
    for given, room in itertools.product([3, 8, 16, 19], [2, 3, 8, 16, 17, 19, 24]):
        x, y = np.ones(given, np.float32), np.zeros(room, np.float32)
        fits = room == given or (room > given and given % 8 == 0)
        with contextlib.nullcontext() if fits else pytest.raises(tilec.KernelError, match="cannot write"):
            copy.options(interpret=False)(x, y)
