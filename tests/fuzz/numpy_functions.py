"""Writes random NumPy functions, and compares `njit` with Python's own run: values, dtypes, writes and exceptions.

Their numbers are small multiples of a half, so every sum is exact, and no branch depends on rounding.
"""

import argparse
import collections
import multiprocessing
import random
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np

import tilec
from tilec.context import Context

sys.path.append(str(Path(__file__).parents[1]))
from njit.arguments import array
from njit.oracle import agrees, from_text

DTYPES = [np.float64, np.float64, np.float32, np.int64, np.int64, np.int32, np.int16]
# By the shape of a value: a number, an index, vectors of n or m elements or of any, and a matrix of n by m.
PARAMETERS = {"": ["s", "t"], "i": ["k", "j"], "n": ["x", "y"], "m": ["w"], "?": ["u"], "nm": ["a", "b"]}
_OPERATORS = [
    "{0} + {0}",
    "{0} - {0}",
    "{0} * {} % 8",
    "{} - {0}",
    "np.maximum({0}, {0})",
    "-{0}",
    "abs({0})",
    "{0} // 2",
]
_ARRAYS = [
    *_OPERATORS, "np.where({0} > {}, {0}, {})", "{0}.copy()", "{0}[::-1]", "{0}.astype({dtype})",
    "np.roll({0}, {i}, 0)", "np.cumsum({0}, 0) % 8", "np.clip({0}, -2, 3)", "np.full_like({0}, {i})",
    "({0} > {0}) * {}", "np.sort({0}, 0)", "({0} if {test} else {0})", "helper({0}, {i})", "{0}[...]",
    "np.floor({0} / 2)",
]  # fmt: skip
EXPRESSIONS = {
    "": [
        *_OPERATORS, "{i}", "0.5", "2", "-1.0", "{n}[{in}]", "{nm}[{in}, {im}]", "{?}.sum() % 8", "{nm}.max()",
        "{?}[{i}]", "max({}, {})", "min({}, {})", "({} if {test} else {})", "float({})", "{n} @ {n} % 8",
        "np.float32({})", "first_over({?}, {})", "next((e for e in {?} if e > {}), 0)",
        "sum(e for e in {?} if e > 0) % 8", "{} % {}", "{nm}.ravel()[{in}]",
    ],
    "i": [
        "0", "1", "-1", "2", "{i} + 1", "{i} - {i}", "{i} % 3", "int({})", "len({?})", "np.argmax({n})", "-{i}",
        "({test}) + 0",
    ],
    "in": ["0", "-1", "{i} % len(x)", "{i} % len(x) - len(x)", "np.argmin({n})"] * 4 + ["{i}"],
    "im": ["0", "-1", "{i} % len(w)", "-1 - {i} % len(w)"] * 4 + ["{i}"],
    "n": [
        *_ARRAYS, "{nm}[:, {im}]", "{nm}.sum(1) % 8", "{nm} @ {m} % 8", "np.zeros(len(x))", "np.arange(len(x))",
        "{n}[np.argsort({n}, stable=True)]",
    ],
    "m": [*_ARRAYS, "{nm}[{in}]", "{nm}.min(0)", "{nm}[{n} > {}].sum(0) % 8", "{nm}.T[:, {in}]"],
    "nm": [
        *_ARRAYS, "{n}[:, None] + {m}", "{nm} - {m}", "{nm}[:, ::-1]", "{nm}.T.copy().T",
        "{nm}.reshape(-1).reshape(a.shape)", "np.outer({n}, {m}) % 8",
    ],
    "?": [
        "{n}", "{m}", "{?}[{i}:]", "{?}[:{i}]", "{n}[{i}:{i}]", "{?}[::2]", "{?}[{i}::-1]", "{n}[{n} > {}]",
        "{nm}[{nm} < {}]", "{?} + {}", "{?}[:1] * {n} % 8", "np.append({?}, {})[:9]", "np.diff({?})",
        "np.zeros(abs({i}) % 5)", "{nm}.ravel()", "np.diagonal({nm})", "np.nonzero({?})[0]", "np.array([{}, {}])",
        "np.array([e % 3 for e in {?}], float)", "{?}[:2] - {?}[-2:]", "{n}[[{in}, {in}]]",
        "np.array([[e + g for e in {n}] for g in {m}], float)[{im}]",
        "({?} if {test} else {?})",
        "np.unique({?})", "{?}[:: abs({i}) + 1]",
    ],
    "test": [
        "{} > {}", "{i} == {i}", "{i} % 2", "({n} > {}).any()", "len({?}) > 2", "({} < 1 and {i} > 0)", "not {}",
        "-1 <= {} < 2",
    ],
    "dtype": ["float", "int", "np.float32", "np.int32"],
}  # fmt: skip
WRITES = [
    "{n!}[{in}] = {}", "{n!}[{in}] += {}", "{nm!}[{in}, {im}] = {}", "{nm!}[{in}] = {m}", "{nm!}[:, {im}] -= {n}",
    "{n!}[:] = {n}", "{?!}[{i}:] = {}", "{?!}[1:] = {?!}[:-1]", "{n!}[1:] = {n}[:-1]", "{n!}[{n} > {}] = {}",
    "{nm!}[{n} > {}] += 1", "{n!} += {i}", "{nm!} -= {m}", "{n!}[[{in}, {in}]] = {}, {}",
    "np.add.at({n!}, [{in}, {in}], 1)", "{nm!}.T[{im}] = {n}", "{nm!}.reshape(-1)[{in}] = {}", "{?!} %= 4",
    "np.minimum({nm}, 2, out={nm!})", "bump({?!})", "{n!}, {n!} = {n}, {n!}", "x, y = y, x", "a, b = b, a",
    "found.append({})", "rows.append({n}.copy())", "{n!}[::-1][{in}] = {}", "{?!}[:] = {?}", "{m!}.sort()",
    "found.insert({i}, {})", "found and found.pop({i})", "found.reverse()",
]  # fmt: skip
HELPERS = """
def helper(v, k):
    if k > 1:
        return v
    return v + 1

def first_over(v, limit):
    for e in v:
        if e > limit:
            return e
    return -1

def bump(v):
    v[:1] += 1
"""


class Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._names = {shape: list(names) for shape, names in PARAMETERS.items()}
        self._count = 0

    def _filled(self, template, own, depth):
        def field(match):
            shape = match.removesuffix("!")
            return (
                self._random.choice(self._names[shape])
                if "!" in match
                else self.expression(own if shape == "0" else shape, depth)
            )

        text, *parts = template.split("{")
        return text + "".join(field(name) + rest for name, rest in (part.split("}", 1) for part in parts))

    def expression(self, shape, depth):
        if shape in self._names and (depth <= 0 or self._random.random() < 0.3):
            return self._random.choice(self._names[shape])
        return f"({self._filled(self._random.choice(EXPRESSIONS[shape]), shape, depth - 1)})"

    def _new_name(self, shape):
        self._count += 1
        self._names[shape].append(f"v{self._count}")
        return f"v{self._count}"

    def block(self, depth, *, in_loop=False):
        known = {shape: list(names) for shape, names in self._names.items()}
        lines = [
            line
            for _ in range(self._random.randint(1, 3 + (not depth) * 3))
            for line in self._statement(depth, in_loop)
        ]
        if depth and self._random.random() < 0.9:  # Otherwise a name may turn out to be unbound.
            self._names = known
        return ["    " + line for line in lines]

    def _statement(self, depth, in_loop):
        chance, pick = self._random.random() * (1 if depth < 3 else 0.65), self._random.choice
        if chance < 0.35:
            shape = pick(list(PARAMETERS))
            value = self.expression(shape, 2)
            name = pick(self._names[shape]) if self._random.random() < 0.65 else self._new_name(shape)
            return [f"{name} += {value} % 4" if name in PARAMETERS[""] and chance < 0.15 else f"{name} = {value}"]
        if chance < 0.65:
            return [self._filled(pick(WRITES), None, 1)]
        test = self.expression("test", 2)
        if chance < 0.71:
            jumps = ["break", "continue"] * 3 * in_loop + [f"return {self._results()}"] * 2 + ["raise KeyError('stop')"]
            return [f"if {test}:", f"    {pick(jumps)}"]
        if chance < 0.82:
            return [
                f"if {test}:",
                *self.block(depth + 1, in_loop=in_loop),
                *(["else:", *self.block(depth + 1, in_loop=in_loop)] if chance < 0.76 else []),
            ]
        return self._loop(depth, test)

    def _loop(self, depth, test):
        if self._random.random() < 0.2:
            self._count += 1
            turns = f"turns{self._count}"
            return [
                f"{turns} = 0",
                f"while {test} and {turns} < 3:",
                f"    {turns} += 1",
                *self.block(depth + 1, in_loop=True),
            ]
        shapes, template = self._random.choice([
            (["i"], "range({i} % 4)"), (["i"], "range(len(x))"), (["i"], "range(3)"), ([""], "{?}[:4]"),
            (["i"], "range(len(w) - 1, -1, -1)"), (["m"], "{nm}"), (["i", ""], "enumerate({n})"),
            (["", ""], "zip({n}, {m})"), (["i"], "(2, -1)"), (["n"], "(x, y)"),
        ])  # fmt: skip
        iterable, known = self._filled(template, None, 1), {shape: list(names) for shape, names in self._names.items()}
        lines = [f"for {', '.join(map(self._new_name, shapes))} in {iterable}:", *self.block(depth + 1, in_loop=True)]
        self._names = known if self._random.random() < 0.9 else self._names
        return lines + (["else:", *self.block(depth + 1)] if self._random.random() < 0.1 else [])

    def _results(self):
        shapes = self._random.choices(list(PARAMETERS), k=self._random.randint(1, 3))
        return ", ".join(
            [*(self.expression(shape, self._random.randint(0, 1)) for shape in shapes), "np.array(found, float)"]
        )

    def function(self):
        parameters = ", ".join(name for names in PARAMETERS.values() for name in names)
        body = [
            "    found, rows = [], [x.copy()]",
            *self.block(0),
            f"    return {self._results()}, found, np.array(rows, float)",
        ]
        return "\n".join([HELPERS, f"def f({parameters}):", *body, ""])


def arguments(seed):
    random = np.random.default_rng(seed)
    n, m, length = (int(random.choice([1, 2, 3, 4, 5, 19], p=[0.08, 0.2, 0.25, 0.2, 0.2, 0.07])) for _ in range(3))
    shapes, usual = (
        {"n": (n,), "m": (m,), "?": (length - (random.random() < 0.1),), "nm": (n, m)},
        random.choice(DTYPES),
    )
    values = {
        name: array(random, shapes[shape], usual if random.random() < 0.85 else random.choice(DTYPES), is_finite=True)
        for shape in shapes
        for name in PARAMETERS[shape]
    }
    for value in values.values():
        value[...] = np.floor(value * 2) / 2
    values["y"] = values["x"] if random.random() < 0.05 else values["y"]
    numbers = [1, -2, 0.5, 2.0, np.float32(1.5), np.int64(2), np.float64(-1)]
    return (
        values
        | {name: numbers[random.integers(len(numbers))] for name in "st"}
        | {name: int(random.integers(-2, 4)) for name in "kj"}
    )


def trial(seed, *, interpret=False, calls=2):
    """How each call ended. A mismatch is an AssertionError."""
    kernel, endings = from_text(Writer(seed).function()).options(interpret=interpret), []
    for call in range(calls):
        try:
            raised = agrees(kernel, layouts=False, **arguments([seed, call]))
        except (tilec.CompileError, tilec.KernelError) as refusal:
            endings.append(f"refused: {getattr(refusal, 'message', None) or refusal.reason}"[:90])
        else:
            endings.append("the same exception" if raised else "the same results")
    return endings


def _tried(job):
    seed, interpret = job
    Context.verifies = True
    try:
        with warnings.catch_warnings(action="ignore"):
            return seed, trial(seed, interpret=interpret), None
    except Exception:
        return seed, ["FAILED"], traceback.format_exc(-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=3000)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("--interpret", action="store_true", help="run the interpreter, and build no C")
    parser.add_argument("--show", action="store_true", help="print the first function, and stop")
    options = parser.parse_args()
    if options.show:
        print(Writer(options.first).function())
        return
    endings = collections.Counter()
    with multiprocessing.Pool(maxtasksperchild=200) as pool:
        jobs = [(seed, options.interpret) for seed in range(options.first, options.first + options.count)]
        for seed, ended, failure in pool.imap_unordered(_tried, jobs):
            endings.update(ended)
            if failure:
                print(f"seed {seed}: {failure}", flush=True)
    for ending, count in endings.most_common():
        print(f"{count:6} {ending}")
    sys.exit("FAILED" in endings)


if __name__ == "__main__":
    main()
