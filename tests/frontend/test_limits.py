"""A program that is too deep or too large gets an error, never a crash or a hang."""

import numpy as np
import pytest

import tilec
from snippets import assert_same, kernel
from tilec import limits

X = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        pytest.param("a = " + "(" * 300 + "1" + ")" * 300, "brackets nest deeper", id="brackets"),
        pytest.param("a = " + "-" * 3000 + "1", "nests deeper", id="unary"),
        pytest.param("a = b" + ".c" * 3000, "nests deeper", id="attributes"),
        pytest.param(
            "".join(" " * k + "if 1:\n" for k in range(300)) + " " * 300 + "a = 1", "nests deeper", id="blocks"
        ),
        pytest.param("a = " + "9" * 5000, "longer than the limit", id="digits"),
        pytest.param("#" * (limits.SOURCE_BYTES + 1), "larger than the limit", id="text"),
        ("def f(): return f()\nf()", "nest"),
        ("a = 9 ** 9 ** 9", "integer is larger"),
        ("a = 1 << 10 ** 12", "integer is larger"),
        ("a = math.factorial(10 ** 9)", "integer is larger"),
        ("a = [0] * 10 ** 12", "longer than the limit"),
        ("a = list(range(10 ** 30))", "more than the limit"),
        ("a = 'ab'\nwhile True: a = a + a", "longer than the limit"),
        ("a = f'{1:9999999999}'", "at most 1000"),
    ],
)
def test_files_past_a_limit(source, message):
    with pytest.raises(tilec.CompileError, match=message):
        tilec.loads(source)


@pytest.mark.parametrize(
    ("limit", "body", "message"),
    [
        ("STEPS", "while True: pass", "steps"),
        ("OPERATIONS", "for i in list(range(10 ** 5)): x = x + 1", "unrolls past"),
    ],
)
def test_endless_unrolling_stops(monkeypatch, limit, body, message):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(tilec.CompileError, match=f"(?s){message}.*loop"):
        kernel(f"@jit\ndef k(x):\n    {body}")(X)


def test_run_time_nesting_is_limited():
    loops = "".join(" " * depth + "for i in loop(2):\n" for depth in range(1, 30))
    with pytest.raises(tilec.CompileError, match="nests deeper"):
        kernel(f"@jit\ndef k(x):\n{loops}{' ' * 30}pass")(X)


def test_a_long_sum_does_not_nest():
    assert_same(kernel("@jit\ndef k(x):\n    return " + " + ".join(["x"] * 2000))(X), X * 2000)
