"""What is evaluated while compiling means what it does in Python, and leaves nothing in the IR."""

import math

import numpy as np
import pytest

import tilec
from snippets import assert_same, kernel, returning

X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize(
    "expression",
    """
    10 - 4 - 3, 8 / 4 / 2, -2 ** 2, 2 ** -1, -7 // 2, -7 % 2, 7 // -2, 7 % -2, 1 << 40, ~5 & 12 | 1 ^ 3
    1 < 2 < 2, 0 or 3, 2 and 0, not [], 1 if "" else 2, 1 == 1.0, None is None, "a" < "b"
    2 in [1, 2], "a" not in {"a": 1}, "el" in "hello", 4 in range(0, 9, 2), (1, 2) == (1, 2), [1] == (1,)
    len([1] * 3 + [2]), [1, 2, 3][-1], (1, 2, 3)[::2][1], {"a": {"b": 2}}["a"]["b"], {1: 2}.get(3, 4)
    sum([a * b for a, b in zip([1, 2], (3, 4))]), sum(i * v for i, v in enumerate([5, 6], 1)), sum([1], 2)
    *[a + b for a in range(3) if a for b in range(a)], *{k: k * k for k in (2, 3)}.values(), *reversed([1, 2])
    int(-2.7), float(3), float("inf"), bool(2), min(3, 1, 2), max([1, 2.5]), abs(-3), round(2.5), round(1.256, 2)
    len(list(range(3))), tuple([4])[0], all([]), any([0, 1]), pow(2, 5), (lambda a, b: a - b)(b=1, a=3)
    math.pi, math.sqrt(2), math.floor(-0.5), math.gcd(12, 18), math.prod([2, 3]), math.log(8, 2), math.comb(5, 2)
    f"{1 + 1:03d}|{0.5}" == "002|0.5", 1e-12, 1.0000001, -0.0
    """.strip().split("\n    "),
)
def test_constants_follow_python(expression):
    results = kernel(returning("", [expression]))()
    assert list(map(repr, results)) == list(map(repr, eval(f"({expression})", {"math": math})))


def test_calls_are_inlined_with_pythons_argument_rules():
    source = """
    SCALE = 2

    def affine(t, scale=SCALE, *shifts, negate=False):
        for shift in shifts:
            t = t + shift
        return (-t if negate else t) * scale, len(shifts)

    def power(t, n):
        return t if n == 1 else t * power(t, n - 1)

    @jit
    def other(t: Tensor(["M", "N"]), s: Scalar(DT_INT32)):
        return t + s

    @jit
    def k(x):
        def closure(t):
            return t + offset
        offset = 1
        a, none = affine(x)
        b, *rest = affine(x, 3, *[1, 2], **{"negate": True})
        return a, b, power(x, 3), other(x, 2.9), closure(x), none + rest[0]
    """
    for result, expected in zip(kernel(source)(X), [X * 2, -(X + 3) * 3, X**3, X + 2, X + 1, 2], strict=True):
        assert_same(result, expected)


def test_constant_control_flow_leaves_only_tensor_ops():
    source = """
    @jit
    def k(x, mode):
        steps, n = [], 0
        while True:
            n += 1
            if n == 2:
                continue
            if n > 3:
                break
            steps.append(n)
        for step in steps:
            if mode == "add":
                x = x + step
            else:
                x = never_looked_at(x)
        return x
    """
    assert_same(kernel(source)(X, "add"), X + 4)
    text = kernel(source).emit(X, "add", stage="tile")
    assert text.count("= add(") == 2
    assert not {"if", "for", "forever:"} & set(text.split())


def test_a_users_name_hides_a_built_in_but_not_a_method_or_operator():
    source = """
    def add(a, b):
        return a - b

    @jit
    def k(x):
        sum = 3
        return add(x, 1), x + 1, x.add(1), tilec.add(x, 1), x.sum() + sum
    """
    for result, expected in zip(kernel(source)(X), [X - 1, X + 1, X + 1, X + 1, 279.0], strict=True):
        assert_same(result, expected)


def test_tensor_attributes():
    expressions = ["t.ndim", "*t.shape", "*t.valid_shape", "len(x)", "t.dtype == DT_FP32", "t.shape == [8, 2]"]
    results = kernel(returning("x", expressions, "t = view(x, [8, 2], [1, 0])"))(X)
    assert results == (2, 8, 2, 3, 2, 4, True, True)


def test_none_may_stand_for_a_tensor():
    k = kernel("@jit\ndef k(x, bias: Tensor() = None):\n    return x if bias is None else x + bias")
    assert_same(k(X), X)
    assert_same(k(X, X[1]), X + X[1])


def test_a_build_does_not_change_the_files_constants():
    k = kernel("SEEN = []\n@jit\ndef k(n):\n    SEEN.append(n)\n    return len(SEEN)")
    assert [k(1), k(2)] == [1, 1]


@pytest.mark.parametrize(
    "size", ["ceildiv(n, s)", "n // s + 1", "abs(s - n) - 1", "(n >> 2) + (s << 1) - 4", "s ** 2 - 1"]
)
def test_integer_arithmetic_on_axes_and_scalars_can_size_a_tensor(size):
    result = kernel(f"@jit\ndef k(x, s: Scalar()):\n    n = x.shape[1]\n    return ones([{size}])")(X, 2)
    assert len(result) == eval(size, {"n": 6, "s": 2, "ceildiv": lambda a, b: math.ceil(a / b)})


def test_dynamic_sizes_that_meet_are_checked_at_the_call():
    k = kernel("@jit\ndef k(a, b):\n    t = a\n    for i in loop(2):\n        t = b * 2\n    return t")
    assert_same(k(X, X), X * 2)
    with pytest.raises(tilec.ArgumentError):
        k(X, X[:3])


def test_imports_read_sibling_files(tmp_path):
    (tmp_path / "shared.tile").write_text("GAIN = 3\ndef amplify(t):\n    return t * GAIN\n")
    (tmp_path / "main.tile").write_text(
        "import pypto as p\nfrom math import e\nfrom shared import amplify as louder\nGAIN = 0\n"
        "@p.jit\ndef k(x):\n    return louder(x) + int(e)\n"
    )
    assert_same(tilec.load(tmp_path / "main.tile").k.options(interpret=True)(X), X * 3 + 2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"main": b"from absent import f"}, "cannot read absent.tile"),
        ({"main": b"from a import f", "a": b"from main import g"}, "form a cycle"),
        ({"main": b"from a import f", "a": b"\nf = 1 +"}, r"a\.tile:2:8"),
        ({"main": b"a = 1\n# \xff"}, r"main\.tile:2:1: the file is not UTF-8"),
    ],
)
def test_bad_files(tmp_path, files, message):
    for name, data in files.items():
        (tmp_path / f"{name}.tile").write_bytes(data)
    with pytest.raises(tilec.CompileError, match=message):
        tilec.load(tmp_path / "main.tile")
