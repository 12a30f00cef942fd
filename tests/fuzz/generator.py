"""Random well-typed kernels: statements and control flow around the expressions."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

from fuzz.expressions import AXES, DTYPES, FLOATS, SIZES, Expressions, Loop, Packed, Tensor, listed, spliced
from fuzz.hazards import FITTING, PRELUDE, Hazards
from tilec.ops.elementwise.maths import APPROXIMATIONS

_MATHS = list(APPROXIMATIONS)
_DEEPEST_NESTING = 3
_ENOUGH_CHARACTERS = 330  # building takes nearly all the time, and grows with the text


@dataclass(frozen=True)
class Program:
    """The kernel `k(*parameters, s, f)`, where `s` is an integer and `f` a float."""

    source: str
    plain_source: str
    """The same program with its hazards spelt another way, for the interpreter."""
    parameters: list
    written: list
    results: list
    approximate: set
    """The positions of the results that come from a maths function."""
    static: dict
    """The axes whose sizes are compiled in."""
    footprints: set
    seed: int
    """For its inputs, and for how it is built."""
    packed: object = None


def generate(random, packed=False):
    statements = _Statements(random)
    if packed:
        statements.packed = Packed(*map(random.choice, ([3, 17, 40, 70, 150], [5, 32, 45, 100], [0, 4, 8])))
    return statements.program()


class _Statements(Expressions, Hazards):
    def __init__(self, random):
        super().__init__(random)
        self.lines, self.plain_lines, self.depth, self.names = [], [], 1, 0
        self.writable, self.written, self.carried = [], [], []

    def program(self):
        usual = self.pick(*DTYPES)
        parameters = [Tensor("x", usual, ("M", "N"))]
        for name in "yz":
            shape = ("M", "N") if self.chance(0.4) else self.shape()
            parameters.append(Tensor(name, self.pick(usual, usual, self.pick(*DTYPES)), shape))
        parameters.append(Tensor("w", self.pick(usual, "INT32"), self.pick(("K",), ("N", "K"), ("K", "N"))))
        self.tensors, self.writable = list(parameters), parameters[: self.pick(0, 1, 2, 2)]
        self.emit("M, N, digest = *x.shape, 0")
        self.emit(f"K = w.shape[{parameters[-1].shape.index('K')}]")
        self.body()
        results = [t for t in self.tensors if t not in parameters and (t in self.unused or t in self.written)]
        results = results or [self.tensor()]
        approximate = {at for at, t in enumerate(results) if t.dtype in FLOATS and self.chance(0.1)}
        texts = [f"{self.pick(*_MATHS)}({t.text})" if at in approximate else t.text for at, t in enumerate(results)]
        for at, t in enumerate(results):
            if t.dtype == "FP32" and at not in approximate and self.chance(0.1):
                texts[at], results[at] = f"complex({t.text}, {self.number(t.dtype)})", replace(t, dtype="COMPLEX64")
        self.emit(f"return ({', '.join([*texts, *self.integers[1:], *self.floats[1:]])}, digest)")
        static = {axis: self.pick(2, 4, 7, 16, 19) for axis in AXES if self.chance(0.2)}
        declared = ", ".join(f"{t.text}: Tensor({[static.get(size, size) for size in t.shape]})" for t in parameters)
        head = [FITTING, "@jit", f"def k({declared}, s: Scalar(), f: Scalar(){', p' * bool(self.packed)}):"]
        sources = ("\n".join(lines) + "\n" for lines in (head + self.lines, [PRELUDE, *head, *self.plain_lines]))
        seed = self.random.randrange(1 << 30)
        return Program(
            *sources, parameters, self.written, results, approximate, static, self.footprints, seed, self.packed
        )

    def shape(self):
        sizes = [self.pick(*AXES) if self.chance(0.7) else self.pick(*SIZES) for _ in range(self.pick(1, 2, 2, 2, 3))]
        return (self.pick(2, 3), *sizes) if self.chance(0.05) else tuple(sizes)

    def emit(self, line, plain=None):
        """An empty line is left out of that program."""
        for lines, text in ((self.lines, line), (self.plain_lines, line if plain is None else plain)):
            lines += ["    " * self.depth + text] * bool(text)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def bind(self, prefix, t):
        named = replace(t, text=self.name(prefix))
        self.emit(f"{named.text} = {t.text}")
        self.footprints.add((tuple(self.loops), t.shape))
        self.tensors.append(named)
        self.unused.append(named)
        return named

    def statement(self):
        kinds = {self.value: 8, self.write: 5, self.scatter: 1, self.scalar: 2, self.stale_read: 2, self.local: 1}
        kinds |= {self.wrapping: 3 if self.loops else 1, self.chosen_container: 1}
        kinds[self.constant_range] = 0 if self.loops else 1
        kinds[self.update] = 4 if self.carried else 0
        if self.depth <= _DEEPEST_NESTING and self.has_room():
            kinds |= {self.loop: 7 if self.depth == 1 else 3, self.branch: 1, self.repeat: 1, self.blocked_product: 1}
            kinds |= {self.recurrence: 2, self.interleaved: 1, self.chain: 3, self.filter: 2} if not self.loops else {}
            kinds[self.shift] = 0 if self.loops else 1
            kinds[self.promised_loop] = 1 if self.loops else 2
        if self.chance(0.12):
            self.emit(f"set_tile_shapes({', '.join(str(self.pick(*SIZES)) for _ in range(self.pick(1, 2, 2, 3)))})")
        if self.chance(0.04):
            self.emit(f"set_cube_tile_shapes({self.pick(*SIZES)}, {self.pick(*SIZES)}, {self.pick(*SIZES)})")
        self.weighted(kinds)()

    @contextmanager
    def block(self, header, loop=None):
        """Names end with the block, so what nothing has used by then is written somewhere that lasts."""
        if not self.writable:
            self.local()
        self.emit(header)
        scopes = [self.tensors, self.writable, self.carried, self.integers, self.floats, self.loops]
        lengths, first_line = [len(scope) for scope in scopes], len(self.lines)
        self.depth += 1
        self.loops += [loop] if loop else []
        yield
        del self.writable[lengths[1] :], self.carried[lengths[2] :]
        for t in [t for t in self.tensors[lengths[0] :] if t in self.unused]:
            self.keep(t)
        if len(self.lines) == first_line:
            self.emit("pass")
        for scope, length in zip(scopes, lengths, strict=True):
            del scope[length:]
        self.unused = [t for t in self.unused if t in self.tensors]
        self.depth -= 1

    def body(self):
        self.statement()
        while self.has_room() and self.chance(0.6):
            self.statement()

    def has_room(self):
        return sum(map(len, self.lines)) < _ENOUGH_CHARACTERS

    def value(self):
        self.bind("v", self.tensor(self.pick(1, 1, 2, 2, 3)))

    def local(self, shape=None, dtype=None):
        model = self.pick(*self.tensors)
        shape, dtype = shape or self.pick(model.shape, self.shape()), dtype or model.dtype
        if self.chance(0.2):
            first = self.padded(self.rounded(self.like(shape, dtype)))
            t = self.bind("b", Tensor(f"tensor({listed(shape)}, DT_{dtype})", dtype, shape))
            self.emit(f"{t.text}[:] = {first.text}")
        elif self.chance(0.3):  # What is never written is zero, though the interpreter would report it.
            t = Tensor(self.name("b"), dtype, shape)
            self.emit(*(f"{t.text} = {op}({listed(shape)}, DT_{dtype})" for op in ("tensor", "zeros")))
            self.footprints.add((tuple(self.loops), shape))
            self.tensors.append(t)
            self.unused.append(t)
        else:
            t = self.bind("b", Tensor(f"full({listed(shape)}, {self.number(dtype)}, DT_{dtype})", dtype, shape))
        self.writable.append(t)
        return t

    def destination(self):
        t = self.pick(*self.writable) if self.writable else self.local()
        self.written.append(t)
        return t

    def fitted(self, t, shape, dtype):
        """`t` as something that can be written into a place of this shape."""
        while t.rank > len(shape):
            t = self.reduced_over(t, (self.axis_of(t),), keep=False)
        if t.rank < len(shape):
            t = replace(t, text=f"{t.text}[{'None, ' * (len(shape) - t.rank)}...]")
        return self.rounded(self.converted(t, dtype))

    def keep(self, t):
        if self.carried and self.chance(0.5):
            self.update(t)
        else:
            self.write(t)

    def operator(self, dtype):
        return self.pick("|=", "^=") if dtype == "BOOL" else self.pick(*["+="] * 6, "-=", "-=", "*=")

    def write(self, t=None, target=None):
        target = target or self.destination()
        key, shape = self.subscripts(target)
        place, operator = f"{target.text}[{key}]", self.pick("=", self.operator(target.dtype))
        if t is None and self.chance(0.5):
            t = self.rounded(self.like(shape, target.dtype, broadcasts=True))
            value = self.number(target.dtype) if self.chance(0.1) else self.cut_to(t, place, shape, operator)
            if target.dtype != "BOOL" and self.chance(0.2):
                value = f"{self.pick('maximum', 'minimum', 'add', 'sub')}({place}, {value})"
            self.emit(f"{place} {operator} {value}")
            return
        t = t or self.tensor(self.pick(0, 1, 2))
        if self.chance(0.6):
            offsets = [self.cut(axis)[1] for axis in target.shape]
            fitted = self.fitted(t, target.shape, target.dtype)
            tile = fitted.text
            if any(offsets) and self.chance(0.8):  # or else it may land wholly outside
                if not fitted.full:  # A slice's own shape may be known only at run time.
                    largest = [1] * (target.rank - fitted.rank) + list(fitted.shape)
                    tile = f"view({tile}, {listed(largest)}, {[0] * target.rank})"
                tile = f"cut({tile}, {target.text}[{', '.join(f'{offset}:' for offset in offsets)}])"
            self.emit(f"assemble({tile}, {listed(offsets)}, {target.text})")
        else:
            text = f"view({self.fitted(t, shape, target.dtype).text}, {listed(shape)}, {[0] * len(shape)})"
            tile = Tensor(text, target.dtype, shape, full=False)
            self.emit(f"{place} {operator} {self.cut_to(tile, place, shape, operator)}")

    def cut_to(self, t, place, shape, operator):
        """The text of `t` as long as the slice `place`, but now and then. An update takes a shorter tile too."""
        if self.chance(0.03):
            return t.text
        is_tile = not t.full and t.text.startswith("view(") and t.shape == shape
        return f"cut({(t if t.full or (is_tile and operator != '=') else self.padded(t)).text}, {place})"

    def stale_read(self):
        """A view is a value, whatever happens to its source."""
        target = self.destination()
        t = self.bind("v", self.pick(self.viewed, self.sliced, self.permuted, self.binary, self.step)(target))
        self.write(self.pick(t, None), target)

    def scatter(self):
        target = self.destination()
        axis, size = self.axis_of(target), self.size()
        shape, adds = spliced(target.shape, axis, size), target.dtype != "BOOL" and self.chance(0.6)
        op = self.pick("index_add_", "index_add_", "scatter_add_") if adds else "scatter_"
        index = self.positions((size,) if op == "index_add_" else shape, target.shape[axis])
        source = self.number(target.dtype) if self.chance(0.2) else self.rounded(self.like(shape, target.dtype)).text
        self.emit(f"{op}({target.text}, {axis}, {index.text}, {source})")

    def scalar(self):
        t = self.rounded(self.tensor(self.pick(0, 1)))
        total = f"{self.pick('sum', 'sum', 'amax', 'argmax')}({t.text})"
        kind, value = self.pick(
            (self.integers, f"cast({total}, DT_INT64) % {self.pick(2, 4, 7)}"),
            (self.integers, f"min({t.text}.valid_shape[{self.axis_of(t)}], 3)"),
            (self.floats, f"cast(cast({total}, DT_INT64) % 5, DT_FP64)"),
        )
        if len(kind) > 1 and self.chance(0.7):
            name = self.pick(*kind[1:])
            self.emit(self.pick(f"{name} += {value}", f"{name} = max({name}, {value})", f"{name} = {value}"))
        else:
            kind.append(self.name("n"))
            self.emit(f"{kind[-1]} = {value}")

    def carry(self):
        """Something for the block that follows to change."""
        if self.chance(0.4):
            t = self.rounded(self.tensor(self.pick(0, 1)))
            tile = replace(t, text=f"view({t.text}, {listed(t.shape)}, {[0] * t.rank})", full=False)
            t = self.bind("c", self.padded(t) if self.chance(0.8) else tile)
            self.carried.append(t)
            self.written.append(t)
        elif self.chance(0.3):
            kind, start = self.pick((self.integers, "0"), (self.floats, "0.0"))
            kind.append(self.name("n"))
            self.emit(f"{kind[-1]} = {start}")

    def update(self, t=None):
        c = self.pick(*self.carried)
        if t is None:
            t = self.rounded(self.like(c.shape, c.dtype))
        else:
            text = f"view({self.fitted(t, c.shape, c.dtype).text}, {listed(c.shape)}, {[0] * c.rank})"
            t = replace(c, text=text, full=False)
        forms = ["{1}", "{0} ^ {1}"] if c.dtype == "BOOL" else ["{1}", "{0} + {1}", "{1} - {0}", "maximum({0}, {1})"]
        forms += ["{0} + {1} - {0} * 2", "{1} + {0} + {1}"] if c.dtype != "BOOL" else []
        if self.chance(0.5):
            self.emit(f"{c.text} {self.operator(c.dtype)} {t.text}")
        else:
            self.emit(f"{c.text} = {self.pick(*forms).format(c.text, self.padded(t).text)}")

    def condition(self):
        tests = [f"{self.integer()} < {self.pick('s', 'N % 4')}", f"sum({self.tensor(0).text}) > 0"]
        for i in (loop.variable for loop in self.loops if loop.variable.startswith("i")):
            tests += [f"is_loop_begin({i})", f"is_loop_end({i})", f"{i} % 3 == 1"]
        test = self.pick(*tests)
        return self.pick(test, test, f"not ({test})", f"{test} {self.pick('and', 'or')} {self.pick(*tests)}")

    def jump(self):
        self.emit(f"if {self.condition()}: {self.pick('break', 'continue')}")

    def loop(self):
        self.carry()
        axis = self.pick("M", "M", "N", self.pick(*self.pick(*self.tensors).shape))
        scalar = self.chance(0.2)
        step = 1 if scalar and self.chance(0.8) else self.pick(1, 1, 2, 3, 4, 5, 8, 16, 17)
        loop = Loop(self.name("i"), axis, step)
        bounds = f"{self.integer() if self.chance(0.15) else 0}, {axis}, {loop.step}"
        bounds = f"{axis} - 1, -1, -{loop.step}" if self.chance(0.07) else bounds
        with self.block(f"for {loop.variable} in loop({bounds}):", loop):
            self.footprints.add((tuple(self.loops), ()))
            if self.chance(0.05):
                self.jump()
            if scalar:
                self.elementwise(loop)
            else:
                self.body()
            if self.chance(0.05):
                self.jump()

    def elementwise(self, loop):
        """Scalar code, which makes the author's own loop the one that is vectorised."""

        i, plain = loop.variable, self.chance(0.6)

        def element(t):
            if plain and loop.axis in t.shape:
                return f"{t.text}[{', '.join(i if size == loop.axis else '0' for size in t.shape)}]"
            near = [i, i, i, f"max({i} - 1, 0)", f"min({i} + 1, {loop.axis} - 1)", f"{i} // 2"]
            at = (self.pick(*near) if size == loop.axis else f"{self.pick(0, 0, i)} % {size}" for size in t.shape)
            return f"{t.text}[{', '.join(at)}]"

        for _ in range(self.pick(1, 2)):
            target, value = self.destination(), element(self.existing(lambda t: t.full and t.whole))
            if target.dtype not in FLOATS:
                value = f"cast({value}, DT_INT64) % 50" if target.dtype != "BOOL" else f"{value} != 0"
            place = element(target)
            store = f"{place} {self.pick('=', self.operator(target.dtype))} {value}"
            for line in self.choosing(place, store, value) if self.chance(0.5) else [store]:
                self.emit(line)

    def choosing(self, place, store, value):
        """Branches around a store."""
        test = f"cast({place}, DT_FP64) {self.pick('<', '>=', '!=')} cast({value}, DT_FP64)"
        test = self.pick(test, f"cast({self.pick(place, value)}, DT_FP64) > 1")
        other = self.pick(f"{self.loops[-1].variable} % 3 == 1", "s > 1", f"{place} != 0")
        updates = [
            f"{name} {self.pick('+= 1', f'= max({name}, 2)')}" for name in (*self.integers[1:], *self.floats[1:])
        ]
        second = self.pick(f"{place} = {value}", *updates)
        return self.pick(
            [f"if {test}: {store}"],
            [f"if {test} and {other}: {store}", f"else: {second}"],
            [f"if {test}: {second}", f"elif {other}: {store}"],
            [f"if {test}: continue", store, second],
            [f"{store} if {test} else {value}"],
        )

    def recurrence(self):
        """Each row carries numbers along its columns, or iterates until its data let it stop."""
        t = self.existing(lambda t: t.full and t.whole and t.rank == 2)
        target = self.local(t.shape, self.pick("FP32", "INT32", "FP64", "INT16"))
        self.written.append(target)
        rows, i, j, a = Loop(self.name("i"), t.shape[0], 1), self.name("k"), self.name("k"), self.name("a")
        row, columns = rows.variable, t.shape[1]
        self.footprints.add(((rows, Loop(j, columns, 8)), ()))
        element, store = f"cast({t.text}[{row}, {j}], DT_INT64) % 7", f"{target.text}[{row}, {j}]"
        leave = self.pick("break", "continue")
        along = self.pick(f"loop({columns})", f"loop(1, {columns})", f"loop({columns} - 1, -1, -1)")
        lines = self.pick(
            [f"{a} = ({a} * 3 + {element}) % 11", f"{store} = {a}"],
            [f"{store} += ({a} + {element}) % 5", f"{a} = cast({store}, DT_INT64)"],
            [f"if {element} == 3: {leave}", f"{a} += {element}", f"if {a} % 2 == 0: {store} = {a} % 50"],
            [
                f"{i} = {element}",
                f"while {i} > 0 and {a} < 40:",
                f"    {i}, {a} = {i} - 2, {a} + 1",
                f"{store} = {a} + {i}",
            ],
        )
        for line in [f"for {row} in loop({t.shape[0]}):", f"    {a} = s", f"    for {j} in {along}:"]:
            self.emit(line)
        for line in lines:
            self.emit(" " * 8 + line)

    def chain(self):
        """Stencils that read each other's results, mostly from neighbouring rows."""
        t = self.bind("v", self.converted(self.rounded(self.tensors[0]), self.pick("INT32", "INT64")))
        stages = [t.text]
        for _ in range(self.pick(2, 2, 3)):
            lead, reach, last = ":, " * self.pick(0, 0, self.axis_of(t)), self.pick(1, 2, 3), stages[-1]
            other, whole = self.pick(last, last, *stages), f"view({{}}, {last}.shape, {[0] * t.rank})"
            stages.append(self.name("h"))
            near = f"{last}[{lead}:-{reach}] * 2 - {whole.format(other)}[{lead}{reach}:]"
            self.emit(f"{stages[-1]} = ({near}) % 11")
        result = replace(t, text=f"view({stages[-1]}, {listed(t.shape)}, {[0] * t.rank})", full=False)
        if self.chance(0.3):
            self.keep(result)
        else:
            self.bind("v", result)

    def filter(self):
        """A row of state is carried from each row to the next."""
        t = self.converted(self.existing(lambda t: t.full and t.whole and t.rank == 2), "INT32")
        source, target, step = self.bind("v", t).text, self.local(t.shape, "INT32"), self.name("i")
        state = self.local(t.shape[1:], "INT32")
        self.written += [target, state] if self.chance(0.5) else [target]
        self.emit(f"for {step} in loop({self.pick(0, 0, 1)}, {t.shape[0]}):")
        lines = [
            f"{state.text}[:] = ({state.text} * 3 + {source}[{step}]) % 11",
            f"{target.text}[{step}] = {state.text}",
        ]
        for line in self.random.sample(lines, 2):
            self.emit("    " + line)

    def shift(self):
        """Each row is updated in place from its own elements, ahead or behind."""
        t = self.converted(self.existing(lambda t: t.full and t.whole and t.rank == 2), "INT32")
        source, target, i, j = self.bind("v", t).text, self.local(t.shape, "INT32"), self.name("i"), self.name("k")
        self.written.append(target)
        offsets, operator = (self.pick(0, 0, 1), self.pick(0, 1, 2), self.pick(1, 3, 9)), self.pick("=", "=", "+=")
        count, by_elements = f"max({t.shape[1]} - 9, 0)", self.chance(0.4)
        to, a, b = (f"{target.text}[{i}, {f'{j} + {at}' if by_elements else f'{at}:{at} + {count}'}]" for at in offsets)
        self.emit(f"{target.text}[:] = {source}")
        self.emit(f"for {i} in loop({t.shape[0]}):")
        self.emit(f"    {f'for {j} in loop({count}): ' * by_elements}{to} {operator} ({a} * 3 - {b}) % 11")

    def interleaved(self):
        """A few channels, each written by itself."""
        count, dtype = self.pick(2, 2, 3, 4, 5), self.pick(*self.tensors).dtype
        shape = (self.pick(*AXES), self.pick(1, 4, 9, 20))
        target = self.local((shape[0], shape[1] * count), dtype)
        self.written.append(target)
        source = self.bind("v", self.padded(self.rounded(self.like(target.shape, dtype))))
        for channel in self.random.sample(range(count), self.pick(count, count, 1)):
            self.emit(
                f"{target.text}[:, {channel}::{count}] = {source.text}[:, {self.random.randrange(count)}::{count}]"
            )

    def blocked_product(self):
        dtype, axis = self.pick(*FLOATS, "INT8"), self.pick(*AXES)
        rows, columns, loop = self.size(), self.size(), Loop(self.name("i"), axis, self.pick(3, 8, 16, 33))
        total = self.local((rows, columns), "INT32" if dtype == "INT8" else self.pick(dtype, "FP32"))
        self.written.append(total)
        with self.block(f"for {loop.variable} in loop(0, {axis}, {loop.step}):", loop):
            product = self.multiplied(self.like((rows, loop.step), dtype), columns)
            self.emit(f"{total.text} += {self.converted(product, total.dtype).text}")

    def branch(self):
        self.carry()
        with self.block(f"if {self.condition()}:"):
            self.body()
        if self.chance(0.5):
            with self.block("else:"):
                self.body()

    def repeat(self):
        self.carry()
        count = self.name("j")
        self.emit(f"{count} = 0")
        with self.block(f"while {count} < s + {self.pick(0, 1, 2)}:", Loop(count, 4, 1)):
            self.emit(f"{count} += 1")
            self.body()
            if self.chance(0.4):
                self.jump()
