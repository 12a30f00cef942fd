import itertools
import random

import numpy as np
import pytest

import tilec
from snippets import assert_all_same, assert_same, kernel, returning, sample

pytestmark = pytest.mark.one_target


def test_loop_bounds_are_pythons(backend):
    source = """
    @jit
    def k(start: Scalar(), stop: Scalar(), step: Scalar()):
        seen, count, first, last = zeros([8], DT_INT64), 0, -99, -99
        for i in loop(start, stop, step):
            seen[count] = i
            count += 1
            if is_loop_begin(i):
                first = i
            if is_loop_end(i):
                last = i
        return seen[:count], first, last
    """
    k = kernel(source, backend)
    for bounds in [(7, 0, -3), (4, 4, 1), (0, 7, 3), (0, 6, 3), (-3, 2, 2), (5, 0, 1), (0, 5, -1)]:
        seen = list(range(*bounds))
        first, *_, last = seen or [-99, -99]
        assert_all_same(k(*bounds), {"seen": np.array(seen, np.int64), "first": first, "last": last})
    with pytest.raises(tilec.KernelError, match=r":4:.*step"):
        k(0, 4, 0)


def test_carried_tiles(backend):
    source = """
    @jit
    def k(n: Scalar()):
        a, b = zeros([19]), ones([19])
        state = (a, 0)
        for i in loop(n):
            a, b = b, a + b
            if i % 3 == 1:
                state = (state[0] + a, state[1] + 0.5)
        return a, b, *state
    """
    for n, (a, b, some, halves) in [(6, (8, 13, 6, 1.0)), (0, (0, 1, 0, 0.0))]:
        tiles = {name: np.full(19, value, np.float32) for name, value in [("a", a), ("b", b), ("some", some)]}
        assert_all_same(kernel(source, backend)(n), tiles | {"halves": halves})


def test_a_carried_valid_shape_may_change_in_the_first_iteration_only(backend):
    source = """
    @jit
    def k(x):
        acc = zeros([16])
        for i in loop(0, len(x), 16):
            acc = acc + x[i:i + 16]
        return sum(acc)
    """
    k = kernel(source, backend)
    assert [k(np.ones(n, np.float32)) for n in (0, 5, 32)] == [0, 5, 32]
    with pytest.raises(tilec.KernelError, match=r"`acc`.* from 16 to 4.*\+=.*fillpad"):
        k(np.ones(20, np.float32))


def test_branches_hand_out_tiles_of_different_extents(backend):
    source = """
    @jit
    def k(x, lengths, which: Scalar()):
        if which == 0:
            t = view(x, [8], [0], [lengths[0]])
        elif which == 1:
            t = view(x, [8], [1], [lengths[1]]) * 2
        else:
            t = x[:8] if which == 2 else x[8:16]
        return t
    """
    x, lengths = sample(10), np.array([3, 5], np.int32)
    for which, expected in enumerate([x[:3], x[1:6] * 2, x[:8], x[8:]]):
        assert_same(kernel(source, backend)(x, lengths, which), expected)


def test_what_follows_a_jump_keeps_its_names(backend):
    source = """
    @jit
    def k(x):
        total = 0
        for i in loop(len(x)):
            if x[i] < 0:
                continue
            else:
                found = {"at": x[i], "scratch": zeros([2], x.dtype)}
            found["scratch"][1] = found["at"]
            total += sum(found["scratch"])
        return total
    """
    assert kernel(source, backend)(np.array([3, -1, 4])) == 7


def test_a_loop_index_hides_an_earlier_constant():
    source = """
    @jit
    def k():
        i, hits = 0, 0
        for i in loop(5):
            if i == 3:
                hits += 1
        return hits
    """
    assert kernel(source)() == 1


def test_while_and_short_circuits(backend):
    source = """
    @jit
    def k(x, n: Scalar()):
        i = 0
        while i < len(x) and not x[i] > 2:
            i += 1
        steps = 0
        while True:
            if n == 1 or steps >= 200:
                break
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return i, steps, 0 < i < 3, min(i, steps, 2), max(i, 0.5)
    """
    k = kernel(source, backend)
    assert k(np.array([1, 2, 3, 0]), 27) == (2, 111, True, 2, 2.0)
    assert k(np.zeros(4, np.int64), 1) == (4, 0, False, 0, 4.0)


def test_chains_of_three_run_time_conditions(backend):
    expressions = ["a or b or c", "a and b and c", "a or b and c", "a and b or c", "not (a or b or c)"]
    k = kernel(returning("x", expressions, "a, b, c = x[0] > 0, x[1] > 0, x[2] > 0"), backend)
    for a, b, c in itertools.product([False, True], repeat=3):
        expected = tuple(eval(expression, {"a": a, "b": b, "c": c}) for expression in expressions)
        assert k(np.array([a, b, c], np.int32)) == expected


def test_a_chain_stops_at_the_operand_that_decides_it(backend):
    k = kernel(returning("x", ["x[0] > 0 or x[1] > 0 or x[2] > 0", "x[0] < 1 and x[1] < 1 and x[2] < 1"]), backend)
    assert k(np.array([1])) == k(np.array([0, 1])) == (True, False)
    with pytest.raises(tilec.KernelError, match="index 2 is out of range"):
        k(np.array([0, 0]))


def test_assert_names_the_line_and_the_values(backend):
    source = """
    @jit
    def k(x, n: Scalar()):
        assert n < 5, "100% {too} \\"many\\""
        for i in loop(len(x)):
            assert x[i] >= 0, f"element {i} is {x[i]}"
    """
    k = kernel(source, backend)
    assert k(np.arange(4), 4) is None
    with pytest.raises(tilec.KernelError, match=r':3:5: 100% \{too\} "many" \(n = 7\)'):
        k(np.arange(4), 7)
    with pytest.raises(tilec.KernelError, match=r":5:9: element 2 is -8"):
        k(np.array([0, 1, -8, 3]), 0)


def test_print_runs_in_order(backend, capfd):
    source = "@jit\ndef k(x):\n    for i in loop(len(x)):\n        print('%d', i, f'{x[i]:.2f}', x[i] > 1)"
    kernel(source, backend)(np.array([0.5, 2]))
    assert capfd.readouterr().out == "%d 0 0.50 False\n%d 1 2.00 True\n"


def random_block(rng, depth, indices):
    def term():
        return rng.choice(["a", "b", "c", "n", "3", "-2", "y[1]", "t[2]", *indices])

    def test():
        return f"{term()} % 3 {rng.choice(['==', '<'])} 1" + rng.choice(["", f" and {term()} > 0", f" or not {term()}"])

    def nested(header, *index):
        return [header, *(f"    {line}" for line in random_block(rng, depth - 1, [*indices, *index]))]

    lines = []
    for _ in range(rng.randint(1, 3)):
        name, other = rng.sample("abc", 2)
        simple = [
            f"{name} = ({term()} * {term()} + {term()}) % 101",
            f"{name} += {term()} % 7",
            f"{name}, {other} = {term()}, {name}",
            f"{name} = {term()} if {test()} else max({term()}, {term()})",
            f"y[{term()} % 4] += {term()} % 5",
            f"t = (t + y * {term()}) % 11",
            "y[:] = t - y",
            *([f"if {test()}: {rng.choice(['break', 'continue'])}"] if indices else []),
        ]
        match rng.randrange(8) if depth else None:
            case 0 | 1:
                lines += nested(f"if {test()}:") + (nested("else:") if rng.random() < 0.5 else [])
            case 2 | 3:
                lines += nested(f"for i{depth} in range({rng.choice(['n', '2', 'n, 0, -2', 'a % 3'])}):", f"i{depth}")
            case 4:
                header, *body = nested(f"while w{depth} < {rng.choice(['n', '2'])}:", f"w{depth}")
                lines += [f"w{depth} = 0", header, f"    w{depth} += 1", *body]
            case _:
                lines.append(rng.choice(simple))
    return lines


def assert_runs_as_in_python(seed, backend):
    rng = random.Random(seed)
    body = ["a, b, c, t = 0, 1, n, y + 1", *random_block(rng, 3, []), *random_block(rng, 3, []), "return a, b, c, t"]
    source = "@jit\ndef k(y: Tensor([4]), n: Scalar()):\n" + "".join(f"    {line}\n" for line in body)
    python = {"jit": lambda function: function, "Tensor": list, "Scalar": int}
    exec(source, python)
    for n in (0, 3):
        y, expected = np.arange(4), np.arange(4)
        for result, value in zip(kernel(source, backend)(y, n), python["k"](expected, n), strict=True):
            assert_same(result, value, source)
        assert_same(y, expected, source)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_mean_what_they_do_in_python(seed):
    assert_runs_as_in_python(seed, {"interpret": True})


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(6, 12))])
def test_random_programs_compile_to_what_they_do_in_python(seed):
    assert_runs_as_in_python(seed, {})
