"""A write or an update that cannot do all that it says is refused."""

import numpy as np
import pytest

import tilec
from snippets import kernel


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


@pytest.mark.parametrize(
    "body",
    [
        "row = y[0]\nrow += 1",
        "for i in loop(2):\n    element = y[0, i]\n    element += 1",
        "row = y[0]\nfor i in loop(2):\n    row += 1",
        "t = reshape(y, [-1])\nt *= 2\nreturn t",
        "t = y.T[1:].view(-1)\nt -= 1\nreturn t",
        "for part in chunk(y, 2):\n    part += 1",
        "def bump(t):\n    t += 1\nbump(y[0])",
        "a = zeros([2, 2])\nrow = a[0]\nrow += 1\nreturn a",
        "a, b = zeros([3]), zeros([3])\nt, u = (a, b) if y[0, 0] > 0 else (b, a)\nt += 1\nreturn a, t",
        "h = y * 2\nrow = h[0]\nrow += 1\nreturn h + row",
        "h = y * 2\nsame = h\nsame += 1\nreturn h, same",
        "h = y * 2\nfor i in loop(2):\n    t = h\n    t += 1\n    y[:] = t",
        "h = y * 2\nt = h\nfor i in loop(2):\n    t += 1\nreturn h, t",
        "h = y * 2\nt = h\nwhile True:\n    if y[0, 0] > 0:\n        t += 1\n        break\nreturn h, t",
        "t = view(y, [1, 2], [0, 0])\nt += 1\nreturn y",
    ],
)
def test_an_update_that_pytorch_would_pass_on_is_refused(body):
    with pytest.raises(tilec.CompileError, match=r"(?s)(would update|updates|updated).*hint"):
        kernel(program("y", body))(np.ones((2, 2), np.float32))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = view(y, [2], [0])\nu = t\nu += 1\nreturn t + u", 3),
        ("h = y * 2\nt = h.T\nt += 1\nreturn t", 3),
        ("def bump(t):\n    t += 1\n    return t\nreturn bump(bump(y * 2))", 4),
        ("a, b = chunk(concat([y, y]), 2)\na += 1\nreturn a + b", 3),
        ("t = cast(y[:], y.dtype)\nt += 1\nreturn t + y", 3),
        ("h = y * 2\nt = fillpad(h)\nt += 1\nreturn t + h", 5),
        ("t = y[arange(2)]\nt += 1\nreturn t + y", 3),
        ("h = y * 2\nfirst = h[:]\nh += 1\nreturn first + h", 5),
        ("h = y * 2\nfor i in loop(3):\n    if i > 0:\n        h += 1\n    else:\n        y[:] = h\nreturn h", 4),
    ],
)
def test_an_update_that_loses_nothing_rebinds_the_name(body, expected):
    assert kernel(program("y", body))(np.ones(2, np.float32)).tolist() == [expected] * 2


@pytest.mark.parametrize(
    "line", ["y.sort()", "relu(y)", "y + 1", "sum(y)", "y.transpose(0, 0)", "all_reduce(y)", "doubled(y)", "zeros([2])"]
)
def test_a_result_that_is_thrown_away_is_refused(line):
    with pytest.raises(tilec.CompileError, match=r":5:5: this computes a value and throws it away"):
        kernel(program("y", f"def doubled(t):\n    return t[1] * 2\n{line}"))(np.ones(2))


@pytest.mark.parametrize("effect", ["t[0] = 2", "assert t[0] > 0", "assert True", "print(end=' ')", "seen.append(1)"])
def test_the_result_of_a_helper_that_has_an_effect_may_be_ignored(effect):
    body = f"seen = []\ndef helper(t):\n    {effect}\n    return t * 2\nhelper(y)\nscatter_(y, 0, arange(1), 5)"
    kernel(program("y", body))(y := np.ones(2))
    assert y.tolist() == [5, 1]


MISFITS = [
    ("y[0:4] = ones([7, 2])", "cannot write 7 elements into a slice of 4"),
    ("y[0:3] = ones([2, 2])", "cannot write 2 elements into a slice of 3"),
    ("y[1:] = ones([2, 2])", "cannot write 2 elements into a slice of 3"),
    ("y[:3] += ones([2, 2])", "cannot write 2 elements into a slice of 3"),
    ("y[at : at + 2] = ones([2, 2])", "cannot write 2 elements into a slice of 1"),
    ("y[at : at + 2] += view(y, [2, 2], [0, 0])", "cannot fit 2 elements into 1"),
    ("y[:2] = view(y, [2, 2], [at, 0])", "cannot write 1 elements into a slice of 2"),
    ("y[at + 6 : at + 7] = b[0]", "starts at 9 on axis 0, which has 4"),
    ("y[at + 6 :] = b", "starts at 9 on axis 0, which has 4"),
    ("assemble(b, [at + 6, 0], y)", "starts at 9 on axis 0, which has 4"),
    ("for i in loop(0, 6, 2): y[i:] = ones([2, 2])", "starts at 4 on axis 0, which has 4"),
    ("for i in loop(0, 4, 3): y[i : i + 3] = ones([3, 2])", "cannot write 3 elements into a slice of 1"),
    ("for i in range(len(y)): y[i:] = ones([2, 2])", "cannot write 2 elements into a slice of [14]"),
    ("if b[0, 0] > 0: y[:2] = ones([3, 2])", "cannot write 3 elements into a slice of 2"),
]


@pytest.mark.one_target
@pytest.mark.parametrize(("line", "problem"), MISFITS)
def test_a_value_that_does_not_fit_its_slice_is_refused(backend, line, problem):
    source = program('y, b: Tensor(["R", 2]), at: Scalar()', line)
    with pytest.raises(tilec.KernelError, match=f"<string>:3:.*{problem}"):
        kernel(source, backend)(np.zeros((4, 2), np.float32), np.ones((1, 2), np.float32), 3)


@pytest.mark.one_target
@pytest.mark.parametrize(
    "line", ["y[:] = b", "y[1:] += b[:1]", "y[1:] = y[:1]", "y[4:] = b[0]", "for i in range(len(y)): y[i:] += b[:1]"]
)
def test_a_single_row_is_repeated_whichever_call_comes_first(backend, line):
    k = kernel(program('y, b: Tensor(["R", 2])', line), backend)
    for rows in (1, 4, 1):
        y, b = np.arange(8.0).reshape(4, 2), np.arange(2.0 * rows).reshape(rows, 2) + 9
        exec(line, {"y": (expected := y.copy()), "b": b})
        k(y, b)
        assert y.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(0, 10, 4):\n    assemble(ones([4]), [i], y)",
        "for i in loop(0, 10, 4):\n    y[i:] = ones([4])",
        "for i in loop(0, 10, 4):\n    y[i : i + 4] = x[i : i + 4]",
        "for i in range(0, len(y), 4):\n    y[i:] = x[i : i + 4]",
        "for i in loop(0, 10, 4):\n    y[i : min(i + 4, len(y))] = x[i : i + 4]",
        "y[:4] += view(x, [4], [8])\ny[2:] = 1\ny[20:] = 1",
    ],
)
def test_the_forms_for_tiles_take_a_last_tile(body):
    kernel(program("x, y", body))(np.ones(10, np.float32), y := np.zeros(10, np.float32))
    assert y.tolist() == [1] * 10
