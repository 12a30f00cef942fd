"""Generates loops over single elements, as Numba's users write them. Python's own run of each is the oracle.

Tables, stencils over time, filters, searches and triangles are drawn with random offsets, so that about as many are
illegal for each mechanism as are legal. Values stay small whole numbers, and any order of a sum is exact.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

import tilec
from fuzz.inputs import Guarded
from fuzz.trial import CALLS, THREADS, building, mechanisms_in
from njit.oracle import from_text, outcome

_GRIDS, _LINES = "ABC", "xyz"


@dataclass
class Loops:
    source: str
    dtype: type
    largest: tuple[int, int, int]
    """The rows and columns of a grid, and the length of a line."""


def _indented(lines):
    return [f"    {line}" for line in lines]


def _shifted(name, offset):
    return f"{name} {'+-'[offset < 0]} {abs(offset)}" if offset else name


class _Writer:
    def __init__(self, rng, dtype):
        self.rng, self.is_float = rng, np.dtype(dtype).kind == "f"

    def pick(self, *options):
        return self.rng.choice(options)

    def maybe(self, chance, *lines):
        return list(lines) if self.rng.random() < chance else []

    def mixed(self, terms):
        """A bounded value that depends on the terms, and on their order."""
        text, *others = terms
        for term in others:
            forms = "{} + {}", "{} - {}", "min({}, {})", "max({}, {} - 1)", "{} + 2 * {}", "({0} if {1} > 2 else {1})"
            text = self.pick(*forms).format(text, term)
        return self.pick("({}) % 23", "({}) % 23", "max(min({}, 30), -30)").format(text)

    def test(self, value):
        return f"{value} {self.pick('>', '>', '<', '>=', '==', '!=')} {self.pick(0, 3, 8, 9, 'k', 'k')}"

    def table(self):
        wide = self.rng.random() < 0.5
        offsets = [(-1, 0), (0, -1), (-1, -1), *[(-1, 1), (1, 0), (0, 1), (-2, 1), (1, -1), (-1, 2), (0, -2)] * wide]
        if is_row := self.rng.random() < 0.15:
            target, terms = "y[j]", [f"y[{_shifted('j', self.pick(-1, -1, 1, -2, 2))}]", "y[j - 1]"]
        else:
            cells = [(0, -1), (-1, 0), *self.rng.sample(offsets, 2)]
            target, terms = "A[i, j]", [f"A[{_shifted('i', a)}, {_shifted('j', b)}]" for a, b in cells]
        terms += self.maybe(0.5, self.pick("x[i]", "x[j]", "B[i, j]", "left", "B[i - 1, j]", "A[i, 0]", "A[0, j]"))
        self.rng.shuffle(terms)
        body = [f"{target} = {self.mixed(terms)}"]
        if self.rng.random() < 0.3:
            branch = self.pick(
                self.test("B[i, j]"), "x[i] == x[j]", "j == 2", "i == 2", "i == 2 or j == 2", "j > n - 4"
            )
            body = [
                f"if {branch}:",
                f"    {target} = {self.mixed(terms[:2])}",
                *self.maybe(0.7, "else:", f"    {body[0]}"),
            ]
        body += self.maybe(
            0.3, self.pick(f"top = max(top, {target})", f"total += {target}", f"left = {target}", f"B[i, j] = {target}")
        )
        body += self.maybe(0.1, f"if {target} > top:", f"    top, at = {target}, j")
        before = [
            "left = x[i]",
            *self.maybe(0.3, self.pick("A[i, 1] = i % 5", "left = A[i - 1, 0]", "left = A[i - 1, n - 3]")),
        ]
        after = self.maybe(0.2, self.pick("z[i] = left", "z[i] = A[i, n - 3]", "A[i + 1, 2] = 1", "total += A[i, 3]"))
        columns = self.pick(*["range(2, n - 2)"] * 4, "range(n - 3, 1, -1)", "range(2, min(n - 2, i))")
        rows = self.pick(*["range(2, m - 1)"] * (4 + is_row), "range(m - 2, 1, -1)")
        return [f"for i in {rows}:", *_indented([*before, f"for j in {columns}:", *_indented(body), *after])]

    def sweeps(self):
        is_line = self.rng.random() < 0.4
        names, size = (_LINES, "length") if is_line else (_GRIDS, "m")

        def element(name, spread):
            row = _shifted("i", self.rng.randint(-spread, spread))
            row = self.pick(
                *[row] * 12, f"min(i + 1, {size} - 1)", "max(i - 2, 0)", *self.maybe(0.2, f"(i + 1) % {size}", "1")
            )
            return f"{name}[{row}]" if is_line else f"{name}[{row}, {_shifted('j', self.rng.randint(-1, 1))}]"

        def sweep():
            target, *sources = self.rng.sample(names, 3)
            if self.rng.random() < 0.2:
                return [f"{target}[1:-1] = ({target}[:-2] + 2 * {self.pick(target, sources[0])}[2:]) % 23"]
            own = f"{target}[i]" if is_line else f"{target}[i, j]"
            terms = [element(self.pick(*sources), self.pick(1, 1, 2)) for _ in range(self.rng.randint(1, 3))]
            terms += self.maybe(0.5, self.pick(own, own, "step", "clock", *self.maybe(0.3, element(target, 1))))
            lines = [f"{own} = {self.mixed(terms)}", *self.maybe(0.05, f"total += {own}")]
            lines = lines if is_line else ["for j in range(1, n - 1):", *_indented(lines)]
            return [f"for i in range({self.pick(2, 2, 3)}, {size} - {self.pick(2, 2, 4)}):", *_indented(lines)]

        def between():
            a, b = self.rng.sample(names, 2)
            ends = (
                f"{a}[0] = {a}[1]",
                f"{a}[{size} - 1] = {b}[{size} - 2]",
                f"{a}[1] = step",
                f"{a}[0] = {a}[{size} - 2]",
            )
            scalars = "clock = (3 * clock + 1) % 7", "clock += 1", f"{a}, {b} = {b}, {a}"
            return self.maybe(0.4, self.pick(*ends, *scalars, f"clock = int({a}[{'3' if is_line else '3, 1'}] > 2)"))

        body = []
        for _ in range(self.rng.randint(1, 3)):
            lines = sweep()
            body += [*(self.maybe(0.1, "if step % 2:", *_indented(lines)) or lines), *between()]
        return [f"for step in range({self.pick('k + 6', '1, k + 20', 11)}):", *_indented(body)]

    def stream(self):
        def effect():
            return self.pick(
                ["y[count] = v", "count += 1"],
                ["y[count] = v", "z[count] = i % 50", "count += 1"],
                ["count += 1", "z[count - 1] = v"],
                ["z[int(abs(v) > 3) + i % 3] += 1"],
                ["z[index[i]] += v"],
                ["y[i] = int(math.sqrt(v * v) + 0.5) + int(math.exp(math.sin(v))) + int(math.log(v * v + 2))"],
                ["total += v"],
                ["top, at = v, i"],
                ["at = i", "break"],
                ["return i"],
                ["continue"],
                ["x[i] = 0"],
                ["y[i] = v"],
                ["clock = (clock + 1) % 5"],
            )

        def statement():
            extreme, more = self.pick("top", "total"), self.pick(">", "<", ">=")
            return self.pick(
                *[[f"if {self.test(self.pick('v', 'v', 'v - top', 'v + clock', 'y[i]'))}:", *_indented(effect())]] * 6,
                [f"if {self.test('v')}:", *_indented(effect()), "else:", *_indented(effect())],
                [
                    f"if v {more} {extreme}:",
                    f"    {extreme} = v",
                    *self.maybe(0.6, self.pick("    at = i", "    clock = 1", "    clock += 1", "    at = count")),
                ],
                [f"{extreme} = {self.pick('max', 'min')}({extreme}, v)", *self.maybe(0.4, f"z[i] = {extreme}")],
                [f"y[i] = {self.mixed(['y[i - 1]', 'v', *self.maybe(0.3, 'y[i - 2]')])}"],
                [f"y[i] = {self.mixed([self.pick('y[i - k]', 'y[i + k]', 'y[i - far]', 'y[k]'), 'v'])}"],
                [f"z[count] = {self.pick('v', 'y[count]')}", f"count += {self.pick(1, 1, 2)}"],
                [f"if {self.pick('i > 0', 'i == 0', 'i < length - 10', 'i != 1')}:", "    y[i] = v + x[i - 1]"],
            )

        read = self.pick(
            "x[i]", "x[i]", "x[i] - x[i - 1]", "x[i + k]", "x[index[i]]", "x[i] * x[i] % 11 - abs(x[i] - 3) // 2 * x[i]"
        )
        body = [f"v = {read}", *(line for _ in range(self.pick(1, 1, 1, 2, 3)) for line in statement())]
        bounds = self.pick(
            "length - 9",
            "length - 9",
            "1, length - 9",
            "length",
            "k, length - 9",
            "length - 10, -1, -1",
            "far, length - 9",
        )
        lines = [f"for i in range({bounds}):", *_indented(body)]
        return self.maybe(0.2, "for _ in range(k):", "    count = 0", *_indented(lines)) or lines

    def triangle(self):
        cells = "A[i, p]", "A[p, j]", "A[j, p]", "A[i, j]", "A[p, i]", "y[p]", "y[j]", "y[i]", "B[i, p]", "A[p + 1, j]"
        target, (a, b) = self.pick("A[i, j]", "A[i, j]", "y[i]", "y[j]"), self.rng.sample(cells, 2)
        update = self.pick(
            [f"{target} += {a} > {b}"],
            [f"{target} = max({target}, min({a} + {b}, 40))"],
            [f"if {a} + {b} < {target} and {a} + {b} > -40:", f"    {target} = {a} + {b}"],
            [f"if {a} < {target}:", f"    {target} = {a}"],
            [f"{target} = {self.mixed([target, a, b])}"],
        )
        outer, middle, inner = self.rng.sample("ijp", 3)
        for name, others in ((inner, (outer, middle)), (middle, (outer,)), (outer, ())):
            bounds = self.pick(
                "side", "side", *(form.format(o) for o in others for form in ("{}", "{} + 1, side", "{}, side"))
            )
            update = [f"for {name} in range({bounds}):", *_indented(update)]
        return update


def generate_loops(rng):
    dtype = rng.choice([np.float64, np.float64, np.float32, np.int64, np.int32])
    writer = _Writer(rng, dtype)
    family, largest = rng.choice(
        [(writer.table, (40, 45, 60)), (writer.sweeps, (130, 9, 500)), (writer.triangle, (24, 24, 40))]
        + [(writer.stream, (5, 5, 700))] * 3
    )
    start = rng.choice(["0.0", "x[0]", "-5.0"] if writer.is_float else ["0", "x[0]"])
    lines = [
        "(m, n), length = A.shape, len(x)",
        "side = min(m, n) - 1",
        f"top, total, at, count, clock = {start}, {start}, -1, 0, 0",
        *family(),
        "return top + 0.0, total + 0.0, at, count, clock",
    ]
    source = "\n".join(["def f(A, B, C, x, y, z, index, k, far):", *_indented(lines), ""])
    return Loops(source.replace("return i\n", "return 0.0, 0.0, i, count, clock\n"), dtype, largest)


def _arguments(program, number):
    rng = np.random.default_rng([number, len(program.source)])
    m, n, length = (int(rng.integers(size * 2 // 3 if number else 4, size + 1)) for size in program.largest)
    length = max(length, m + 2, n + 2, 12)
    arrays = [rng.integers(-3, 10, shape).astype(program.dtype) for shape in [(m, n)] * 3 + [length] * 3]
    if rng.random() < 0.5:  # Branches are then rare.
        arrays[3] = np.where(rng.random(length) < 0.02, arrays[3], 1).astype(program.dtype)
    if arrays[3].dtype.kind == "f" and rng.random() < 0.2 and "int(" not in program.source:
        arrays[3][rng.integers(length, size=2)] = np.nan
    index = rng.integers(-length, length + (rng.random() < 0.2) * 9, length)
    return [*arrays, index, int(rng.integers(-2, 9)), int(rng.choice([1, 15, 17, 63, 64, 70]))]


def _compare(kernel, arguments, build, number):
    expected, error, written = outcome(kernel.py_func, arguments, {})
    for threads in THREADS:
        rng = np.random.default_rng(number)
        own = [Guarded(x, rng, number == 2) if isinstance(x, np.ndarray) else x for x in arguments]
        given = [getattr(each, "array", each) for each in own]
        try:
            returned, raised = kernel.options(target=build.target, threads=threads)(*given), None
        except (IndexError, ValueError, OverflowError) as failure:
            raised = failure
        assert all(each.is_intact() for each in own if isinstance(each, Guarded)), (
            "memory around an argument was written"
        )
        assert type(raised) is type(error), f"raises {raised!r}, not {error!r}"
        for place, pair in enumerate(
            zip([*returned, *given], [*expected, *written[0]], strict=True) if not error else ()
        ):
            np.testing.assert_array_equal(*pair, err_msg=f"output {place}, on {threads} threads")
    return "calls that raise alike" if error else "calls equal"


def check_loops(program, build):
    """Raises if anything is wrong. Otherwise counts the calls by how they agreed, and the mechanisms that were used."""
    verdicts = Counter()
    with building(build, False) as notes, np.errstate(all="ignore"):
        kernel = from_text(program.source)
        for number in range(CALLS):
            try:
                verdicts[_compare(kernel, _arguments(program, number), build, number)] += 1
            except tilec.CompileError:
                return Counter(["programs refused"])
            except Exception as error:
                error.add_note(f"{build}, call {number}, {program.dtype.__name__}\n{program.source}")
                raise
    return verdicts + mechanisms_in(notes)
