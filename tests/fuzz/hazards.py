"""Statements whose meaning the front end could get wrong, which would mislead the interpreter too.

So each is written twice: as an author would, and in a plain way that takes another path through the front end. The
interpreter runs the plain one.
"""

import re
from dataclasses import replace

from fuzz.expressions import Loop, Tensor

# Passing through memory leaves the prover knowing nothing of an integer.
PRELUDE = "def hide(n):\n    return full([1], n, DT_INT64)[0]\n"
# These make a tile fit the place that it is written to.
FITTING = """\
def cut(t, place):
    return view(t, t.shape, [0] * t.ndim, place.valid_shape[place.ndim - t.ndim :])
"""
_LARGEST = 2**63 - 1
_FACTORS = [2654435761, 2**39 + 5, 1000000000039, -(2**40) + 3, 2**32, 6364136223846793005]


class Hazards:
    """A part of the generator of statements."""

    def wrapping_integer(self):
        """An integer that may have wrapped, as it is written and with every step hidden."""
        names = [*(loop.variable for loop in self.loops if loop.variable.startswith("i"))] * 3 + ["M", "N", "s"]
        if self.chance(0.3):
            text = self.pick(f"({_LARGEST} - s)", f"(s - {_LARGEST} - 1)", f"(max(s, 0) + {_LARGEST - 2})")
        else:
            factors = [self.pick(*names)] * self.pick(1, 2, 7, 8, 9, 9)
            first = ["max(s, 1)"] * (factors[0] in "MN")  # an axis may be a constant, and constants do not wrap
            text = f"({' * '.join(first + factors)} * {self.pick(*_FACTORS)})"
        return text, f"hide{text}"

    def wrapping(self):
        text, plain = self.wrapping_integer()
        if self.chance(0.15):
            self.wrapping_loop(text, plain)
            return
        for _ in range(self.pick(1, 1, 2)):
            by = self.pick(3, 8, 1000, "(s + 1)", "(-1 - s)")
            form = self.pick(
                "max({}, 0)", "min({}, -1)", "abs({})", f"({{}} // {by})", "({} + s)", "({} >> 2)", None, None
            )
            text = form.format(text) if form else f"ceildiv({text}, {by})"
            plain = f"hide({form.format(plain) if form else f'{plain} // {by} + int({plain} % {by} != 0)'})"
        uses = ["{}", "{} % 1000", "cast(x[min(max({}, 0), M - 1), 0], DT_INT64)", "x[:max({}, 0)].valid_shape[0]"]
        use = self.pick(*uses, "x[max({}, 0):].valid_shape[0]")
        self.emit(f"digest += {use.format(text)}", f"digest += {use.format(plain)}")
        self.integers.append(name := self.name("n"))
        self.emit(f"{name} = {text} % 3", f"{name} = hide({plain} % 3)")

    def wrapping_loop(self, start, plain_start):
        """Its stop may wrap, and then it is either empty or ended by the `break`."""
        i, count, step = self.name("h"), self.name("j"), self.pick(1, 1, 2, 2**61, -1, -3)
        stop = f"{{}} + {self.pick(0, 3) * step}"
        self.emit(f"{count} = 0", f"{count}, {i}, {i}_stop = 0, {plain_start}, hide({stop.format(plain_start)})")
        goes_on = f"{i} {'<' if step > 0 else '>'} {i}_stop"
        self.emit(f"for {i} in loop({start}, {stop.format(start)}, {step}):", f"while {goes_on}:")
        self.emit(f"    digest += {i} // 3; {count} += 1")
        wraps = f"hide({i} + {step}) {'<' if step > 0 else '>'} {i}"
        self.emit(f"    if {count} > 5: break", f"    if {count} > 5 or {wraps}: break")
        self.emit("", f"    {i} += {step}")

    def constant_range(self):
        """A long one stays a loop, where that means the same. Over a list it is unrolled."""
        i, a, n, count = self.name("h"), self.name("a"), self.name("j"), self.pick(33, 35, 70)
        row = self.local((count,), "INT64")
        self.written.append(row)
        bounds = self.pick(f"{count}", f"1, {count}", f"{count - 1}, -1, -1")
        self.emit(f"{a}, {n} = s, 1")
        self.emit(f"for {i} in range({bounds}):", f"for {i} in list(range({bounds})):")
        lines = [
            "{row}[{i}] += {a} + {i}", "{a} = ({a} * 3 + {row}[{i} - 1]) % 11", "{row}[-{i}] += {i}", "{n} += 1",
            "{n} = {n} * 5 + 1; {a} += {n} % 7; {n} %= 1000", "{a} += 3 ** {i} % 10", "{a} += sum({row}[: {i}]) % 5",
            "if {i} % 2: {a} += 1", "{row}[{i} :] += 1", "{a} += sum(fillpad({row}[{i} :], value=1)) % 5",
            "if {i} == 20: break", "{a}_last = {a} + 1",
        ]  # fmt: skip
        chosen = self.random.sample(lines, self.pick(1, 2, 3))
        for line in chosen:
            self.emit("    " + line.format(row=row.text, i=i, a=a, n=n))
        self.emit(f"digest += {a} + {n} + {i}" + f" + {a}_last" * (chosen[0] == lines[-1]))

    def chosen_container(self):
        """Tensors pass through a branch inside a tuple or a list, and one of them may then be updated."""
        a = self.destination()
        b = self.pick(*(t for t in self.writable if (t.shape, t.dtype) == (a.shape, a.dtype)))
        b = self.local(a.shape, a.dtype) if b == a else b
        self.written.append(b)
        first, second, test = self.name("v"), self.name("v"), self.name("n")
        self.emit(f"{test} = {self.condition()}")
        box = self.pick("({}, {})", "[{}, {}]", "({}, ({}, 1))")
        one, other = box.format(a.text, b.text), box.format(b.text, a.text)
        self.emit(f"{box.replace('1', '_').format(first, second)} = {one} if {test} else {other}", "")
        if self.chance(0.3):
            update = f"{self.operator(a.dtype)} {self.number(a.dtype)}"
            self.emit(f"{first} {update}", f"if {test}: {a.text} {update}")
            self.emit("", f"else: {b.text} {update}")
        else:
            self.emit("", f"{second} = where({test}, {b.text}, {a.text})")
            self.tensors.append(chosen := replace(a, text=second))
            self.unused.append(chosen)

    def rebind(self, name, shape, dtype):
        """The name may be one of an enclosing block. In the plain program it is not."""
        sides = [self.padded(self.rounded(self.like(shape, dtype))).text for _ in range(2)]
        lines = [f"if {self.condition()}: {{}} = {sides[0]}", f"else: {{}} = {sides[1]}"]
        for line in lines if self.chance(0.8) else [f"{{}} = {sides[0]}"]:
            self.emit(line.replace("{}", name, 1))

    def promised_loop(self):
        """Each iteration writes the row that a permutation gives it, and otherwise only what it makes itself."""
        axis, dtype = self.pick("M", "M", "N"), self.pick(*self.tensors).dtype
        shape = (self.pick("N", "K", self.size()),)
        rows, order, row = self.name("b"), self.name("v"), self.name("r")
        self.emit(f"{rows} = zeros([{axis}, {shape[0]}], DT_{dtype})")
        self.emit(f"{order} = argsort({self.padded(self.like((axis,), 'INT32')).text})")
        if self.chance(0.7):
            self.emit(f"{row} = {self.padded(self.like(shape, dtype)).text}", "")
        loop = Loop(self.name("i"), axis, 1)
        outside = self.writable, self.carried, self.integers, self.floats, self.tensors, self.unused
        self.writable, self.carried, self.integers, self.floats, self.unused = [], [], ["s"], ["f"], []
        self.tensors = list(self.tensors)
        header = f"for {loop.variable} in loop({axis}, parallel={{}}):"
        self.emit(header.format(self.chance(0.8)), header.format(False))
        self.depth += 1
        self.loops.append(loop)
        if self.chance(0.3):
            self.statement()
        self.rebind(row, shape, dtype)
        self.emit(f"{rows}[{order}[{loop.variable}]] = {row}")
        self.depth -= 1
        self.loops.pop()
        self.writable, self.carried, self.integers, self.floats, self.tensors, self.unused = outside
        self.tensors.append(written := Tensor(rows, dtype, (axis, *shape)))
        self.unused.append(written)


def is_owned_up_to(complaint):
    """An update that cannot reach its tensor may be refused. It may not be lost in silence."""
    return bool(re.search("cannot be updated in place|this updates a (copy|number|tile)", str(complaint)))


def is_misfit(complaint):
    """Whether it is about lengths that do not match, which constants can show while compiling."""
    return bool(
        re.search(r"cannot (write|fit) \d+ elements|would be lost|pairs an axis|slice (has|gives)", str(complaint))
    )
