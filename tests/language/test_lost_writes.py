"""A write or an update that cannot do all that it says is refused, or warned of."""

import warnings

import numpy as np
import pytest

import tilec
from kernels import kernel


def program(parameters, body):
    return f"@jit\ndef k({parameters}):\n" + "".join(f"    {line}\n" for line in body.split("\n"))


@pytest.mark.parametrize(
    "body",
    [
        "t, u = (a, b) if c > 0 else (b, a)\nt += 1",
        "pair = [a, (b, 1)] if c > 0 else [b, (a, 2)]\nt = pair[1][0]\nt *= 2",
        "pair = [a, b]\nfor i in loop(c):\n    pair = [pair[1], pair[0]]\npair[0] += 1",
        "t = a * 1\nfor i in loop(c):\n    t += 1\n    t = a",
        "t = a * 1\nfor i in loop(c):\n    t = b\nt += 1",
        "t = a * 1\nfor i in loop(c):\n    for j in loop(c):\n        if j > i:\n            t = b\n    t -= 1",
    ],
)
def test_an_update_that_could_miss_a_parameter_is_refused(body):
    with pytest.raises(tilec.CompileError, match="parameter on some paths only"):
        kernel(program("a, b, c: Scalar()", body))(np.ones(3), np.ones(3), 2)


def test_an_update_that_misses_a_local_tensor_is_warned_of():
    body = "a, b = zeros([3]), zeros([3])\nt, u = (a, b) if c > 0 else (b, a)\nt += 1\nreturn a, t"
    with pytest.warns(RuntimeWarning, match="<string>:5:5: this updates a copy, and not `a` or `b`"):
        a, t = kernel(program("c: Scalar()", body))(1)
    assert (a.tolist(), t.tolist()) == ([0] * 3, [1] * 3)


CLIPPED = [
    ("y[0:4] = ones([7, 2])", [1, 1, 1, 1], "7 elements, but the slice has 4"),
    ("y[0:3] = ones([2, 2])", [1, 1, 0, 0], "2 elements, but the slice has 3"),
    ("y[:] = b", [1, 0, 0, 0], "1 elements, but the slice has 4"),
    ("y[:] += b", [1, 0, 0, 0], "1 elements, but the slice has 4"),
    ("y[at + 6 : at + 7] = b", [0, 0, 0, 0], "starts at 9 on axis 0, which has 4"),
    ("y[at + 6 :] = b", [0, 0, 0, 0], "starts at 9 on axis 0, which has 4"),
    ("assemble(b, [at + 6, 0], y)", [0, 0, 0, 0], "starts at 9 on axis 0, which has 4"),
    ("assemble(ones([3, 2]), [at, 0], y)", [0, 0, 0, 1], "only part of its 3 fit"),
]


@pytest.mark.one_target
@pytest.mark.parametrize(("line", "column", "problem"), CLIPPED)
def test_a_clipped_write_keeps_its_values_and_names_its_line(backend, line, column, problem):
    y, source = np.zeros((4, 2), np.float32), program('y, b: Tensor(["R", 2]), at: Scalar()', line)
    with pytest.warns(RuntimeWarning, match=f"<string>:3:5: .*{problem}"):
        kernel(source, backend)(y, np.ones((1, 2), np.float32), 3)
    assert y[:, 0].tolist() == column


def test_the_interpreter_sees_what_data_decide():
    source = program("y, at", "for i in loop(2):\n    assemble(ones([1]), [at[i]], y)")
    with pytest.warns(RuntimeWarning, match="<string>:4:9: this write starts at 9"):
        kernel(source)(np.zeros(4, np.float32), np.array([1, 9]))


@pytest.mark.parametrize(
    "body",
    [
        "for i in loop(0, 10, 4):\n    y[i : i + 4] = ones([4])",
        "for i in range(0, 10, 4):\n    assemble(ones([4]), [i], y)",
        "for i in loop(0, 10, 4):\n    y[i : min(i + 4, y.shape[0])] = fillpad(x[i : i + 4])",
        "for i in loop(0, 10, 4):\n    y[i:] = x[i : i + 4]",
        "y[:] = x\ny[3:] = 1\ny[20:] = 1\ny[2:5] += x[:1]",
        "total = zeros([10])\nfor i in loop(3):\n    total = total * 2\n    total += x\ny[:] = total",
    ],
)
def test_the_usual_ways_with_a_last_tile_are_quiet(body):
    with warnings.catch_warnings(action="error"):
        kernel(program("x, y", body))(np.ones(10, np.float32), y := np.zeros(10, np.float32))
    assert y.all()
