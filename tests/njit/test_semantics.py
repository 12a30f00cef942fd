"""Python's and NumPy's rules, where a compiler is most likely to get them wrong."""

import textwrap

import numpy as np
import pytest

import tilec
from njit.oracle import agrees, from_text

X, Y = np.array([3.0, -1, 4, 1, -5]), np.array([2.0, 7, -1, 8, 2])
CASES = {
    "views alias": "v = x[1:]; w = v[::-2]; w[0] = 9; v += 1; return v, w, x",
    "a temporary can be written": "t = x + y; u = t[2:]; u[:] = 0; return t, u",
    "an update reaches every name": "z = x; z += k; return x is z, z",
    "overlapping slices": "x[1:] += x[:-1]; y[:] = y[::-1]",
    "negative indices": "return x[k], x[-k], [y[i - 2] for i in range(len(y))]",
    "an index past the end": "return x[k * 3]",
    "an unused gather still fails": "unused = x[np.array([0, k * 3])]",
    "a length of one from data": "return x[x > 3.5] + y, x[k:k + 1] * y",
    "lengths that differ": "return x[x > 0] + y",
    "swapped buffers": """
        for _ in range(k):
            y[1:] = x[:-1] + 1
            x, y = y, x
        return x""",
    "the first iteration writes the argument": """
        for _ in range(k):
            x[0] += 1
            x = x * 2
        return x""",
    "a shape that shrinks": """
        while len(x) > 1:
            x = x[1:] - x[:-1]
        return x""",
    "a shape that grows": """
        for i in range(k * 200):
            x = np.append(x, i)
        return x""",
    "a rank and a dtype that change": """
        total = 0
        for i in range(k):
            total = total + x.astype(np.float32) * i
        return total""",
    "the type of a sum of nothing": """
        total = 0
        for e in x[:k]:
            total += e
        return total""",
    "None until something is found": """
        best = None
        for i, e in enumerate(x[:k]):
            if best is None or e < x[best]:
                best = i
        return best""",
    "a name that a loop may not bind": """
        for i in range(k):
            last = x[:i]
        return last, i""",
    "else after a loop": """
        for e in x:
            if e > k:
                break
        else:
            return "none"
        return e""",
    "continue in a loop over a tuple": """
        n = 0
        for di, scale in ((-1, 0.5), (2, 3.0)):
            if x[di + k % 2] < 0:
                continue
            n += scale
        return n""",
    "lists that grow": """
        rows, pairs = [], []
        for i in range(k * 150):
            rows.append(x * i)
            pairs += [(i, x[i % 5])]
        return rows[:2], pairs, np.array(rows), np.array(pairs)""",
    "a stack": """
        todo, order = [k], []
        while todo:
            n = todo.pop()
            order.append(n)
            if n > 1:
                todo.extend([n // 2, n - 2])
        return order""",
    "a frontier": """
        frontier, seen = [0], 0
        for _ in range(k):
            following = []
            for node in frontier:
                following.append(node * 2)
                following.append(node * 2 + 1)
            frontier, seen = following, seen + len(following)
        return frontier, seen""",
    "a list as a table": """
        ways = [0] * (abs(k) + 9)
        ways[0] = 1
        for i in range(1, len(ways)):
            ways[i] = ways[i - 1] + ways[i - 2]
        return ways, x[[i for i in range(5) if x[i] > k]]""",
    "a size from data, after a write": """
        x += 1
        return np.zeros(int(x[2]) * 300 * abs(k)), np.bincount(abs(y).astype(int) * 99)""",
    "division by zero": "return 1 / k, x[0] / k, np.int64(1) // k",
    "a narrow integer": "n = np.uint8(250); return n + 10, n * x.astype(np.int8), n + k",
    "an unsafe update": "n = x.astype(int); n += k / 2",
    "a read-only view": "np.broadcast_to(x, (2, 5))[k % 2] = 1",
    "an exception of its own": """
        if k < 0:
            raise ValueError(f"k is {k}")
        assert k != 2, "two"
        return k""",
    "a closure sees the latest value": """
        def scaled(e):
            return e * factor
        out = 0.0
        for factor in range(k):
            out += scaled(x[1])
        return out""",
    "an assignment expression": "return (n := k * 2) + n if (m := x[k % 5]) > 0 else m",
    "layouts": """
        a = np.asfortranarray(np.outer(x, y))
        return a + 1, a.T * 2, a.ravel(), a.T.ravel(), np.zeros_like(a), a.copy()""",
    "a list that starts with an int": """
        times = [0]
        for _ in range(k + 9):
            times.append(times[-1] + 0.1)
        return times""",
    "any, all and next stop early": """
        first = next((i for i, e in enumerate(x) if e > k), None)
        return first, all(x[i] > 0 for i in range(10**12)), any(1 / e > 0 for e in range(k, -3, -1))""",
    "a product in order": "return np.prod(np.arange(400.0 + k)), np.cumprod(np.tile([100, 0.01], 900))[-1]",
    "an int against a float": "n = 2**53 + k; return n > float(2**53), n == 2.0**53 + k, k < k + 0.5",
    "a list's methods": """
        items = [0] + [e for e in x if e > -3] + list(y)
        items.insert(k, 0.5)
        items.remove(7)
        del items[1]
        items.reverse()
        first, copy = items.pop(k), items.copy()
        items.sort(key=abs, reverse=True)
        return first, copy, items, items.index(4), items.count(2)""",
    "lists of lists": """
        table, neighbours = [[0.0] * len(x) for _ in y], [[] for _ in y]
        for i, j in zip(*np.nonzero(x[:, None] > y + k)):
            table[i][j] += x[i]
            neighbours[i].append(j)
        return np.array(table), neighbours, np.array([[a * b for a in x] for b in y])""",
    "one row many times": "table = [[0] * 2] * 3; table[int(x[3])][k % 2] = 5; return table",
    "a list of new arrays can be written": """
        rows = [np.zeros(2) for _ in x]
        for i, row in enumerate(rows):
            row += i * k
        return rows""",
    "None until the first item": """
        kept = None
        for e in x[:k]:
            kept = np.array([e]) if kept is None else np.append(kept, e)
        return kept""",
    "a loop sees changes to its list": """
        sums, left, rates = [1, 2, 3, k], [1, 1, 2, 3], {'a': x[0], 'b': x[1]}
        for i, e in enumerate(sums):
            if i < 3:
                sums[i + 1] += e
        for e in left:
            left.remove(e)
        for name, rate in rates.items():
            rates['b'] += rate
        return sums, left, rates""",
    "a dict that grows in its loop": "d = {'a': k}\nfor name in d:\n    d['b'] = 1",
    "tuples have an order": "return max((e % 2, i) for i, e in enumerate(x)), (k, 1) < (2, 1, 0)",
    "map is lazy": "return any(map(lambda n: 1 / n > 0, [k, 1, 0]))",
    "map in a zip": "return [a + b + c for a, b, c in zip(x[:2], map(lambda n: 6 // n, [3, 2, 0]), y)]",
    "periodic and clamped subscripts": """
        n = len(x)
        for i in range(n):
            y[i] = x[(i + 1) % n] - 2 * x[(i - 1) % n] + 3 * x[min(i + 1, n - 1)] + 5 * x[min(max(i - k, 0), n - 1)]""",
    "small eigenvalues": "return np.log(np.linalg.eigvalsh(np.diag([1e-9, 1, 1e9 + k])))",
    "containers": "return {'x': x, 'parts': [x[:k], (k, 'k', None)]}",
}


def kernel_of(body):
    return from_text("def f(x, y, k):\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n")


@pytest.mark.parametrize("is_interpreted", [True, False], ids=["interpreted", "compiled"])
@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_python_gives(name, is_interpreted):
    kernel = kernel_of(CASES[name]).options(interpret=is_interpreted)
    for k in (3, 2, 0, -1, 4) if is_interpreted else (3, 2):
        agrees(kernel, X, Y, k)


def test_an_array_that_is_passed_twice_is_one():
    assert agrees(kernel_of("x += 1; y *= 2; return x is y, x + y"), X, X, 0) is None


def test_text_is_formatted_as_in_python(capfd):
    kernel = kernel_of("print('%5.2f%% of %d, %s' % (x[0], k, 'a'), '{1:.1e} {0}'.format(k, x[1]), 'k=' + str(k))")
    kernel.py_func(X, Y, 3)
    wanted = capfd.readouterr().out
    kernel(X, Y, 3)
    assert capfd.readouterr().out == wanted


def test_an_exception_has_its_message_and_names_its_line():
    with pytest.raises(ValueError, match="k is -1") as raised:
        kernel_of(CASES["an exception of its own"])(X, Y, -1)
    assert str(raised.value) == "k is -1"
    assert ":3:" in raised.value.__notes__[0]


REFUSED = {
    "outgrown 64 bits": "n = 1\nfor i in range(k * 30):\n    n *= 3\nreturn n",
    "may or may not have another name": "b = y\nfor _ in range(k):\n    x = x + 1\n    b = x\nx[0] = 0\nreturn b",
    "may or may not share memory": "kept = []\nfor _ in range(k):\n    x = x + 1\n    kept.append(x)\nreturn x, kept",
    "also an item of a list": "h = []\nfor e in x:\n    p = [0, 0]\n    h.append(p)\n    p[0] = e\nreturn h",
    "also an item": "h, p = [], [0]\nfor e in x:\n    h.append(p)\nh[k][0] = 1\nreturn h",
    "once a list holds it": "h = []\nfor e in x:\n    d = {'v': 0}\n    h.append(d)\n    d['v'] = e\nreturn h",
    "an iterator that gets a name": "pairs = np.ndenumerate(x)\nreturn list(pairs), list(pairs)",
    "may not have another": "out = []\nr = x * 2\nfor e in x:\n    r += e\n    out.append(r)\nreturn np.array(out)",
    "is changed, but": "out = []\nr = []\nfor e in x:\n    r.append(e)\n    out.append(r)\nreturn out",
    "held as a copy": "g = [[e] * len(x) for e in x]\nreturn g[0] is g[0]",
    "also used outside it": "any((k := e) > 3 for e in x)\nreturn k",
    "not consumed at once": "for e in (x[i] for i in range(4)):\n    x += e",
    "complex in Python": "return float(x[1]) ** 0.5",
    "does not support `casting`": "return np.add(x, y, casting='no')",
    "does not support `order`": "return np.sort(x, order='a')",
    "no longer than what follows": "return [a + b for a, b in zip(map(lambda n: 6 // n, [3, 2, 0]), x[:2])]",
    "calls itself": "return 1 if k < 2 else f(x, y, k - 1)",
    "change its length in a `for`": """
        todo = [1]
        for i in range(k):
            todo.append(i)
        for n in todo:
            if n > 5:
                todo.append(n)""",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_it_refuses_what_it_would_get_wrong(reason):
    with pytest.raises((tilec.CompileError, tilec.KernelError), match=reason):
        kernel_of(REFUSED[reason]).options(interpret=True)(X, Y, 3)


def test_a_refusal_lists_everything_at_its_line():
    kernel = from_text(
        "def helper(x):\n"
        "    return np.i0(x)\n"
        "def f(x):\n"
        "    a = np.linalg.svd(x)  # 奇异值\n"
        "    try:\n"
        "        b = x.tobytes()\n"
        "    finally:\n"
        "        pass\n"
        "    c = np.pad(x, 1, 'median')\n"
        "    return np.roots(a) + np.sum(b, out=None, casting=1) + helper(c)\n"
    )
    with pytest.raises(tilec.CompileError) as refusal:
        kernel(X)
    found = [(error.span.line, error.message) for error in [refusal.value, *refusal.value.others]]
    wanted = [(2, "i0"), (4, "svd"), (5, "`try`"), (6, "tobytes"), (9, "mode of pad"), (10, "roots"), (10, "casting")]
    assert len(found) == len(wanted)
    assert all(line == own and word in message for (line, word), (own, message) in zip(wanted, found, strict=True))
