"""Random well-typed tensor expressions, as text.

Floats are whole numbers wherever they are summed or kept, so that the order of a sum cannot show in a result.
"""

from dataclasses import astuple, dataclass, replace

FLOATS = ["FP32", "FP32", "FP32", "FP64", "FP16", "BF16"]
INTEGERS = ["INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32"]
DTYPES = [*FLOATS, *FLOATS, *INTEGERS, "BOOL"]
AXES = ["M", "N", "K"]
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 32, 33, 40, 65]
_HIGHEST_RANK = 4


@dataclass(frozen=True)
class Tensor:
    text: str
    dtype: str
    shape: tuple
    """Of constants, and of texts such as `M + 3`."""
    whole: bool = True
    """Whether its finite elements are whole numbers."""
    full: bool = True
    """Whether it is known to have no padding."""

    @property
    def rank(self):
        return len(self.shape)


@dataclass(frozen=True)
class Loop:
    variable: str
    axis: object
    step: int


@dataclass(frozen=True)
class Packed:
    """The parameter `p`. Without bits it holds floats."""

    rows: int
    columns: int
    bits: int


def listed(items):
    return f"[{', '.join(map(str, items))}]"


def spliced(shape, axis, *sizes, count=1):
    return (*shape[:axis], *sizes, *shape[axis + count :])


def combined(a, operator, b):
    text = f"({a} {operator} {b})"
    return eval(text) if isinstance(a, int) and isinstance(b, int) else text


class Expressions:
    """Draws from the names in scope."""

    def __init__(self, random):
        self.random = random
        self.tensors, self.loops, self.integers, self.floats = [], [], ["s"], ["f"]
        self.unused = []
        self.packed = None
        self.footprints = set()
        """The loops around each tensor, and its shape. They tell how long an input takes."""

    def chance(self, probability):
        return self.random.random() > 1 - probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def weighted(self, weights):
        return self.random.choice([choice for choice, weight in weights.items() for _ in range(weight)])

    def axis_of(self, t):
        return self.random.randrange(t.rank)

    def size(self):
        return self.pick(*AXES) if self.chance(0.4) else self.pick(*SIZES)

    def integer(self):
        """Small, and never negative."""
        if self.chance(0.5):
            return self.pick(0, 1, 1, 2, 3)
        name = self.pick(*self.integers, *(loop.variable for loop in self.loops))
        return self.pick(name, name, f"{name} % 3", f"{name} // 2", f"min({name}, 2)", f"max({name} - 1, 0)")

    def number(self, dtype):
        if dtype == "BOOL":
            return self.pick("True", "False")
        if dtype in FLOATS:
            return self.pick("1", "2", "-3", "0", *self.floats, *self.integers)
        return self.pick("1", "2", "3", "7", "100", "s")

    def cut(self, axis):
        """The size and offset of a window on an axis. In a loop it tends to be the iteration's tile."""
        loops = [loop for loop in self.loops if loop.axis == axis or self.chance(0.1)]
        if loops and self.chance(0.85):
            loop = self.pick(*loops)
            i, step = loop.variable, loop.step
            near = [(step, f"{i} + 1"), (step + 1, i), (step, f"{i} + {step}"), (step, f"max({i} - 1, 0)")]
            return self.pick(*near, (2 * step, f"2 * {i}")) if self.chance(0.3) else (step, i)
        if self.chance(0.6):
            return axis, 0
        return self.pick(axis, self.size()), self.integer()

    def existing(self, suits=lambda t: True):
        """A named tensor, preferably one that nothing uses yet."""
        candidates = [t for t in self.unused if suits(t)] if self.chance(0.7) else []
        candidates = candidates or [t for t in self.tensors if suits(t)]
        if not candidates:
            return None
        t = self.pick(*candidates)
        self.unused = [other for other in self.unused if other != t]
        return t

    def tensor(self, depth=1):
        t = self.existing()
        if self.loops and self.chance(0.7) and any(loop.axis in t.shape for loop in self.loops):
            t = self.viewed(t)
        for _ in range(depth):
            t = self.step(t)
        return t

    def step(self, t):
        ops = {self.viewed: 3, self.sliced: 3, self.unary: 3, self.binary: 8, self.compared: 1, self.chosen: 2}
        ops |= {self.recast: 2, self.padded: 2, self.reduced: 4, self.centred: 2, self.scanned: 1, self.joined: 1}
        ops |= {self.permuted: 2, self.reshaped: 2, self.gathered: 2, self.multiplied: 3, self.ordered: 1}
        ops |= {self.stencil: 1, self.bordered: 3, self.windowed: 2, self.turned: 2, self.convolved: 3}
        ops |= {self.contracted: 1, self.reinterpreted: 1, self.subscripted: 1, self.mixed: 1, self.noisy: 1}
        ops |= {self.through_complex: 2, self.through_uint64: 1, self.transformed: 2, self.solved: 1, self.masked: 1}
        ops |= {self.by_packed: 25, self.from_packed: 6} if self.packed else {}
        result = self.weighted(ops)(t)
        self.footprints.add((tuple(self.loops), result.shape))
        return result

    def like(self, shape, dtype, broadcasts=False):
        """A tensor of this shape and dtype."""
        if broadcasts and self.chance(0.3):
            shape = tuple(1 if self.chance(0.5) else size for size in shape[self.random.randrange(len(shape)) :])
        t = self.existing(lambda t: t.shape == shape) if self.chance(0.8) else None
        if t is None:
            t = self.existing(lambda t: t.rank == len(shape) and 1 not in t.shape) or self.existing()
            while t.rank > len(shape):
                t = self.reduced_over(t, (self.axis_of(t),), keep=False)
            if t.rank < len(shape) or 1 in t.shape:
                wide = (*shape[: len(shape) - t.rank], *t.shape)
                wide = tuple(wanted if size == 1 else size for size, wanted in zip(wide, shape, strict=True))
                t = replace(t, text=f"expand({t.text}, {listed(wide)})", shape=wide)
            offsets = [self._offset(size, wanted) for size, wanted in zip(t.shape, shape, strict=True)]
            t = replace(t, text=f"view({t.text}, {listed(shape)}, {listed(offsets)})", shape=shape, full=False)
        self.footprints.add((tuple(self.loops), shape))
        return self.converted(self.unary(t) if self.chance(0.15) else t, dtype)

    def _offset(self, axis, size):
        tiles = [loop.variable for loop in self.loops if (loop.axis, loop.step) == (axis, size)]
        return self.pick(*tiles) if tiles and self.chance(0.8) else self.integer() if self.chance(0.25) else 0

    def converted(self, t, dtype):
        if t.dtype == dtype:
            return t
        text = f"({t.text} % 9)" if t.dtype in INTEGERS and dtype in FLOATS and self.chance(0.9) else t.text
        text = f"({text} > 0)" if dtype == "BOOL" and self.chance(0.7) else f"cast({text}, DT_{dtype})"
        return replace(t, text=text, dtype=dtype, whole=t.whole or dtype not in FLOATS)

    def numeric(self, t):
        return self.converted(t, self.pick("INT32", "FP32")) if t.dtype == "BOOL" else t

    def rounded(self, t):
        function = self.pick("floor", "ceil", "round", "trunc")
        return t if t.whole else replace(t, text=f"{function}({t.text})", whole=True)

    def positions(self, shape, extent):
        """Indices that are in range unless there is nothing to index, or now and then."""
        t = self.like(shape, self.pick("INT64", "INT32", "INT16"))
        return replace(t, text=f"({t.text} % min(max({extent}, 1) + {int(self.chance(0.03))}, 999))")

    def viewed(self, t):
        sizes, offsets = zip(*map(self.cut, t.shape), strict=True)
        caps = [self.pick(size, f"{size} - {self.pick(*self.integers)}", f"{self.integer()} + 2") for size in sizes]
        valid = f", valid_shape={listed(caps)}" if self.chance(0.25) else ""
        return replace(t, text=f"view({t.text}, {listed(sizes)}, {listed(offsets)}{valid})", shape=sizes, full=False)

    def subscripts(self, t):
        """The text between the brackets, and the shape that it selects."""
        items, shape = [], []
        for position, axis in enumerate(t.shape):
            size, offset = self.cut(axis)
            if (shape or position < t.rank - 1) and self.chance(0.7 if size == 1 and offset else 0.05):
                refused = isinstance(offset, int) and isinstance(axis, int) and offset >= axis  # while compiling
                items.append(str(self.pick(0, -1) if size != 1 else 0 if refused else offset))
                continue
            forms = {":" if (size, offset) == (axis, 0) else f"{offset}:{offset} + {size}": size}
            if self.chance(0.2):
                step, count = self.pick(2, 2, 3), self.pick(*SIZES[:10])
                forms = {f"{offset}:{offset} + {step * count}:{step}": count, f"-{count}:": count}
                forms |= {f":{count}": count, f"::{step}": combined(combined(axis, "+", step - 1), "//", step)}
                if self.loops:
                    forms[f"{self.loops[-1].variable}:"] = axis
            items.append(self.pick(*forms))
            shape.append(forms[items[-1]])
        return ", ".join(items), tuple(shape)

    def sliced(self, t):
        key, shape = self.subscripts(t)
        text = f"{t.text}[{key}]"
        # A slice must be as long as what it meets, and a tile need not.
        text = f"view({text}, {listed(shape)}, {[0] * len(shape)})" if self.chance(0.5) else text
        return replace(t, text=text, shape=shape, full=False)

    def unary(self, t):
        forms = ["(~{})"] if t.dtype not in FLOATS else ["relu({})", "floor({})"]
        if t.dtype != "BOOL":
            forms += ["(-{})", "abs({})", "sign({})", "clip({}, 1, 3)", "({} ** 2)", "({} % 5)", "({} // 2)"]
        if t.rank > 1:
            forms += [f"{self.pick('triu', 'tril')}({{}}, {self.integer()} - 1)"]
        if t.dtype in FLOATS and self.chance(0.3):
            form = self.pick("({} * 0.25)", "({} / 3)", "sqrt(abs({}))", "(5 / (abs({}) + 1))", "fmod({}, 2.5)")
            return replace(t, text=form.format(t.text), whole=False)
        return replace(t, text=self.pick(*forms).format(t.text))

    def _partner(self, t):
        return Tensor(self.number(t.dtype), t.dtype, ()) if self.chance(0.2) else self.like(t.shape, t.dtype, True)

    def binary(self, t):
        forms = ["({} & {})", "({} | {})", "({} ^ {})"] if t.dtype not in FLOATS else ["({} + {})", "fma({}, 2, {})"]
        if t.dtype != "BOOL":
            forms += ["({} + {})", "({} - {})", "({} * {})", "maximum({}, {})", "minimum({}, {})"]
        if t.dtype in INTEGERS:
            forms += ["({} // ({} | 1))", "({} % ({} | 1))", "({} << ({} & 3))", "({} >> ({} & 7))"]
        other = self._partner(t)
        text = self.pick(*forms).format(*self.pick((t.text, other.text), (other.text, t.text)))
        return Tensor(text, t.dtype, t.shape, t.whole and other.whole, t.full and other.full)

    def compared(self, t):
        other, operator = self._partner(t), self.pick("<", "<=", "==", "!=", ">", ">=")
        return Tensor(f"({t.text} {operator} {other.text})", "BOOL", t.shape, full=t.full and other.full)

    def chosen(self, t):
        test, other = self.like(t.shape, "BOOL", True), self._partner(t)
        text = f"where({test.text}, {t.text}, {other.text})"
        return Tensor(text, t.dtype, t.shape, t.whole and other.whole, t.full and other.full and test.full)

    def recast(self, t):
        return self.converted(t, self.pick(*DTYPES))

    def padded(self, t):
        return replace(t, text=f"fillpad({t.text}, value={self.number(t.dtype)})", full=True)

    def filled(self, t):
        return t if t.full or self.chance(0.03) else self.padded(t)

    def reduced_over(self, t, axes, keep):
        name = self.pick("sum", "sum", "sum", "sum", "amax", "amax", "amin", "mean", "prod", "argmax", "argmin")
        t = self.rounded(t) if name in ("sum", "mean") else t
        if name == "prod" and t.dtype in FLOATS:
            t = replace(t, text=f"sign({t.text} + 0.5)", whole=True)
        widened = t.dtype if t.dtype in FLOATS else "FP32" if name == "mean" else "INT64"
        dtype = "INT64" if name.startswith("arg") else t.dtype if name in ("amax", "amin") else widened
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(t.shape) if keep or axis not in axes)
        whole = dtype not in FLOATS or (t.whole and name != "mean")
        return Tensor(f"{name}({t.text}, {axes}, keepdim={keep})", dtype, shape, whole, t.full)

    def reduced(self, t):
        axes = tuple(sorted({self.axis_of(t) for _ in range(self.pick(1, 1, 2, 3))}))
        return self.reduced_over(t, axes, keep=len(axes) == t.rank or self.chance(0.5))

    def centred(self, t):
        """A reduction that meets its own operand again, as in a softmax."""
        t = self.numeric(t)
        centre = self.converted(self.reduced_over(t, (self.pick(t.rank - 1, self.axis_of(t)),), keep=True), t.dtype)
        return replace(t, text=f"({t.text} - {centre.text})", whole=t.whole and centre.whole)

    def stencil(self, t):
        """Neighbours along one axis are added, once or twice over."""
        axis, t = self.axis_of(t), self.rounded(self.numeric(t))
        t = t if t.full else self.padded(t)
        if isinstance(t.shape[axis], int) and t.shape[axis] < 6:
            return t
        lead, text = ":, " * axis, t.text
        for reach in self.pick((1,), (1, 2), (2, 2)):
            text = f"(lambda h: abs(h[{lead}:-{reach}] * 2 - h[{lead}{reach}:]) + 1)(abs({text}) + 1)"
        return replace(t, text=f"view({text}, {listed(t.shape)}, {[0] * t.rank})", full=False)

    def bordered(self, t, axis=None):
        axis, before, after = self.axis_of(t) if axis is None else axis, self.pick(0, 1, 2, 19), self.pick(0, 1, 3, 17)
        size, mode = t.shape[axis], self.pick("constant", "constant", "reflect", "replicate", "circular")
        if mode != "constant":
            room = size - 1 if isinstance(size, int) else 1
            t, before, after = self.filled(t), min(before, room), min(after, room)
        elif isinstance(size, int) and size > 1 and self.chance(0.15):
            before = -1
        pads = [0, 0] * (t.rank - 1 - axis) + [before, after]
        value = f", {self.number(t.dtype)}" if mode == "constant" else ""
        shape = spliced(t.shape, axis, combined(size, "+", before + after))
        return replace(t, text=f"pad({t.text}, {pads}, {mode!r}{value})", shape=shape)

    def unfolded(self, t, axis):
        """Padded first, so that a window always fits."""
        size, step, gap = self.pick(1, 2, 3, 3, 5), self.pick(1, 1, 2, 3), self.pick(1, 1, 2)
        span, t = (size - 1) * gap + 1, self.bordered(t, axis) if self.chance(0.5) else t
        if not (isinstance(length := t.shape[axis], int) and length >= span):
            pads, length = [0, 0] * (t.rank - 1 - axis) + [span // 2, span - span // 2], combined(length, "+", span)
            t = replace(t, text=f"pad({t.text}, {pads})")
        count = combined(combined(combined(length, "-", span), "//", step), "+", 1)
        shape = (*spliced(t.shape, axis, count), size)
        return replace(t, text=f"unfold({t.text}, {axis}, {size}, {step}, {gap})", shape=shape)

    def windowed(self, t):
        windows = self.unfolded(t, self.axis_of(t))
        is_kept = t.rank < _HIGHEST_RANK and self.chance(0.3)
        return windows if is_kept else self.reduced_over(windows, (t.rank,), keep=False)

    def turned(self, t):
        axis, shift = self.axis_of(t), self.pick(1, -2, 17, self.integer())
        forms = [f"flip({{}}, {axis})", f"roll({{}}, {shift}, {axis})", f"{{}}[{':, ' * axis}::-1]"]
        return replace(t, text=self.pick(*forms).format(t.text))

    def einsummed(self, a, letters, summed, shared=""):
        """By a new operand, which has the letters that are summed or shared, and one or two of its own."""
        a = self.rounded(a if a.dtype in FLOATS else self.converted(a, self.pick("INT8", "INT32", "FP32")))
        kept = [letter for letter in letters if letter not in summed]
        own = "yz"[: min(self.pick(0, 1, 1, 1, 2), _HIGHEST_RANK - len(kept)) or int(not kept)]
        sizes = dict(zip(letters, a.shape, strict=True)) | {letter: self.size() for letter in own}
        theirs, result = (self.random.sample(some, len(some)) for some in ([*summed, *shared, *own], [*kept, *own]))
        b = self.rounded(self.like(tuple(sizes[letter] for letter in theirs), a.dtype))
        self.footprints.add((tuple(self.loops), tuple(sizes.values())))
        text = f"einsum('{letters},{''.join(theirs)}->{''.join(result)}', {a.text}, {b.text})"
        shape = tuple(sizes[letter] for letter in result)
        return Tensor(text, "INT32" if a.dtype == "INT8" else a.dtype, shape, full=a.full and b.full)

    def contracted(self, t):
        letters = self.random.sample("abcd"[: t.rank], t.rank)
        count = self.pick(1, min(2, t.rank))
        return self.einsummed(t, "abcd"[: t.rank], letters[:count], letters[count:][: self.pick(0, 0, 1)])

    def convolved(self, t):
        letters, axes = "abcd"[: t.rank], self.random.sample(range(t.rank), t.rank)
        slid = axes[: self.pick(1, min(2, t.rank))]
        for axis in slid:
            t = self.unfolded(t, axis)
        channels, taps = [letters[axis] for axis in axes[len(slid) :][:1]], "ij"[: len(slid)]
        is_depthwise = self.chance(0.25)
        return self.einsummed(t, letters + taps, [*taps, *channels * (not is_depthwise)], channels * is_depthwise)

    def reinterpreted(self, t):
        """Through other bits and back. NaN and the sign of zero go first, as their bits may differ."""
        if t.dtype == "BOOL":
            return t
        clean = f"where(isnan({t.text}), 1, {t.text} + 0.0)" if t.dtype in FLOATS else t.text
        through = self.pick("INT8", "UINT8", *(["INT16", "UINT16"] if "8" not in t.dtype else []))
        if t.dtype in FLOATS and (not t.whole or self.chance(0.5)):
            return replace(t, text=f"bitcast(bitcast({clean}, DT_{through}), DT_{t.dtype})")
        ratio = int(t.dtype.lstrip("UINTFPB")) // int(through.lstrip("UINT"))
        shape = (*t.shape[:-1], combined(t.shape[-1], "*", ratio))
        return Tensor(f"bitcast(cast({clean}, DT_{t.dtype}), DT_{through})", through, shape, full=t.full)

    def subscripted(self, t):
        axis, sizes = self.axis_of(t), tuple(self.size() for _ in range(self.pick(1, 1 + (t.rank < _HIGHEST_RANK))))
        extent = f"{t.text}.valid_shape[{axis}]"
        index = self.positions(sizes, extent).text
        key = ":, " * axis + self.pick(index, f"-1 - {index}")
        return replace(t, text=f"{t.text}[{key}]", shape=spliced(t.shape, axis, *sizes), full=False)

    def mixed(self, t):
        """With a dtype that is promoted to its own."""
        if t.dtype == "BOOL":
            return t
        other = self.like(t.shape, self.pick("BOOL", "INT8") if t.dtype in FLOATS else "BOOL", True)
        return replace(t, text=f"({t.text} * {other.text})", full=t.full and other.full)

    def noisy(self, t):
        noise = Tensor(f"floor(rand({listed(t.shape)}, {self.integer()}) * 8)", "FP32", t.shape)
        t = self.numeric(t)
        return replace(t, text=f"({t.text} + {self.converted(noise, t.dtype).text})")

    def scanned(self, t):
        if t.dtype != "BOOL" and self.chance(0.4):
            part = self.pick(0, 1)
            text = f"{self.pick('cummax', 'cummin')}({t.text}, {self.axis_of(t)})[{part}]"
            return replace(t, text=text, dtype="INT64", whole=True) if part else replace(t, text=text)
        if t.dtype in INTEGERS and self.chance(0.3):
            return replace(t, text=f"cumprod({t.text}, {self.axis_of(t)})", dtype="INT64")
        dtype = t.dtype if t.dtype in FLOATS else "INT64"
        return replace(t, text=f"cumsum({self.rounded(t).text}, {self.axis_of(t)})", dtype=dtype, whole=True)

    def ordered(self, t):
        axis, flag = self.axis_of(t), self.chance(0.5)
        if isinstance(t.shape[axis], int) and self.chance(0.7):
            k = min(t.shape[axis], self.pick(1, 2, 5))
            return replace(t, text=f"topk({t.text}, {k}, {axis}, {flag})[0]", shape=spliced(t.shape, axis, k))
        return replace(t, text=f"argsort({t.text}, {axis}, {flag})", dtype="INT64", whole=True)

    def joined(self, t):
        axis = self.axis_of(t)
        other = self.like(spliced(t.shape, axis, self.size()), t.dtype)
        shape = spliced(t.shape, axis, combined(t.shape[axis], "+", other.shape[axis]))
        text = f"concat([{self.filled(t).text}, {other.text}], {axis})"
        return Tensor(text, t.dtype, shape, t.whole and other.whole, full=False)

    def permuted(self, t):
        if t.rank == 1 or (t.rank < _HIGHEST_RANK and self.chance(0.2)):
            axis, size = self.random.randrange(t.rank + 1), self.pick(1, 2, 3, self.size())
            shape = spliced(t.shape, axis, size, count=0)
            return replace(t, text=f"expand(unsqueeze({t.text}, {axis}), {listed(shape)})", shape=shape)
        order = self.random.sample(range(t.rank), t.rank)
        return replace(t, text=f"permute({t.text}, {order})", shape=tuple(t.shape[axis] for axis in order))

    def reshaped(self, t):
        axis = self.axis_of(t)
        size = t.shape[axis]
        factors = [factor for factor in (2, 3, 4, 5, 8) if isinstance(size, int) and size % factor == 0]
        if factors and t.rank < _HIGHEST_RANK and self.chance(0.6):
            factor = self.pick(*factors)
            shape = spliced(t.shape, axis, size // factor, factor)
        elif axis + 1 < t.rank:
            shape = spliced(t.shape, axis, combined(size, "*", t.shape[axis + 1]), count=2)
        else:
            shape = (*t.shape[:-2], *t.shape[-2:][::-1])
        t = self.filled(t)
        return replace(t, text=f"reshape({t.text}, {listed(shape)})", shape=shape)

    def gathered(self, t):
        axis, size = self.axis_of(t), self.size()
        shape, name = spliced(t.shape, axis, size), self.pick("gather", "index_select")
        index = self.positions(shape if name == "gather" else (size,), f"{t.text}.valid_shape[{axis}]")
        return replace(t, text=f"{name}({t.text}, {axis}, {index.text})", shape=shape, full=False)

    def small(self, t):
        """Small whole floats, for the ops whose results are exact only after rounding."""
        t = self.rounded(t if t.dtype in ("FP32", "FP64") else self.converted(t, "FP32"))
        return replace(t, text=f"(lambda v: where(isfinite(v), v % 5 - 2, 0))({t.text})")

    def through_complex(self, t):
        t = self.small(t)
        other, axis = self.small(self.like(t.shape, t.dtype, True)), self.axis_of(t)
        forms = ["z * z", "conj(z) * (2 - 1j)", "z / 2j + 1", "where(z == 1j, 3, -z)", "z ** 3", f"cumsum(z, {axis})"]
        forms += [f"z - sum(z, {axis}, True)", f"cumprod(where(z.real > 0, 1j, -1), {axis}) * z", f"flip(z, {axis})"]
        forms += ["z @ (z.mH @ where(z.real > 1, 1j, 0))"] * (t.rank > 1 and isinstance(t.shape[-1], int))
        text = f"complex({t.text}, {other.text})"
        for form in self.random.sample(forms, self.pick(1, 2)):
            text = f"(lambda z: {form})({text})"
        return replace(t, text=f"(lambda z: z.real - 2 * z.imag)({text})", whole=False, full=t.full and other.full)

    def through_uint64(self, t):
        t = t if t.dtype in INTEGERS else self.converted(t, "INT32")
        other, axis = self.like(t.shape, "INT64", True), self.axis_of(t)
        forms = ["a // (b | 1)", "a % (b | 1)", "a >> (b & 127)", "maximum(a, b)", "where(a < b, a * b, a)"]
        forms += [f"a - amin(a, {axis}, True)", f"sort(a, {axis})[0]", "cast(cast(a, DT_FP32), DT_UINT64)"]
        operands = ", ".join(f"cast({each.text}, DT_UINT64)" for each in (t, other))
        return replace(t, text=f"cast((lambda a, b: {self.pick(*forms)})({operands}), DT_{t.dtype})", full=False)

    def transformed(self, t):
        """A circular convolution by way of Fourier transforms, or one there and back."""
        t, axis = self.small(t), self.axis_of(t)
        n = self.pick(combined(t.shape[axis], "+", 1), self.pick(*SIZES), self.pick(131, 256, 262, 600))
        n = n if t.rank < 3 or not isinstance(n, int) else min(n, 65)
        forth, back = self.pick(("rfft", "irfft"), ("fft", "ifft"), ("ifft", "fft"))
        spectrum = f"{forth}({t.text}, {n}, {axis})"
        spectrum = f"(lambda z: z * conj(z))({spectrum})" if forth != "ifft" and self.chance(0.5) else spectrum
        text = f"(round(real({back}({spectrum}, {n}, {axis}))) + 0)"
        return replace(t, text=text, shape=spliced(t.shape, axis, n))

    def solved(self, t):
        """By a matrix whose determinant is 1 or -1, and that needs pivoting."""
        n, columns, batch = self.pick(1, 2, 3, 5), self.pick(1, 2, 7), t.shape[:-2][-1:]
        lower, b = (self.small(self.like((*batch, n, size), "FP64")) for size in (n, columns))
        matrix = f"flip(tril(fillpad({lower.text}), -1) + eye({n}, dtype=DT_FP64), -2)"
        return Tensor(f"(round(solve({matrix}, fillpad({b.text}))) + 0)", "FP64", (*batch, n, columns))

    def masked(self, t):
        t, axis = self.padded(t), self.axis_of(t)
        mask = self.padded(self.like(t.shape[axis : axis + 1], "BOOL"))
        picked, others = (f"{t.text}[{':, ' * axis}{sign}({mask.text})]" for sign in ("", "~"))
        picked = f"concat([{picked}, {others}], {axis})" if t.rank == 2 else picked
        text = f"view({picked}, {listed(t.shape)}, {[0] * t.rank})"
        return replace(t, text=text, full=False)

    def by_packed(self, t):
        is_turned, (rows, columns, bits) = self.chance(0.3), astuple(self.packed)
        depth, size = (rows, columns) if is_turned else (columns, rows)
        a = self.rounded(t if t.dtype in ("FP32", "FP16", "BF16") else self.converted(t, "FP32"))
        text, shape = f"view({a.text}, {listed((*a.shape[:-1], depth))}, {[0] * a.rank})", (*a.shape[:-1], size)
        if bits and not is_turned and self.chance(0.5):  # These round to themselves.
            return Tensor(f"matmul(sign({text}) * 127, p.T, round_to_int8=True)", "FP32", shape, full=False)
        return Tensor(f"matmul({text}, p, b_trans={not is_turned})", "FP32", shape, full=False)

    def from_packed(self, _):
        size, columns = self.size(), self.packed.columns
        if self.chance(0.5):
            return self.viewed(Tensor("p", "FP32", (self.packed.rows, columns)))
        index = self.positions((size,), self.packed.rows)
        return Tensor(f"index_select(p, 0, {index.text})", "FP32", (size, columns), full=False)

    def multiplied(self, t, columns=None):
        t = self.permuted(t) if t.rank == 1 else t
        a = self.rounded(t if t.dtype in FLOATS else self.converted(t, self.pick("INT8", "FP32")))
        a_trans, b_trans = columns is None and self.chance(0.25), self.chance(0.35)
        *batch, rows, depth = (*a.shape[:-2], *a.shape[-2:][:: -1 if a_trans else 1])
        columns = columns or self.size()
        shape = (*self.pick((), batch), *(depth, columns)[:: -1 if b_trans else 1])
        b = self.rounded(self.like(shape, a.dtype))
        dtype = self.pick(*FLOATS) if self.chance(0.15) else "INT32" if a.dtype == "INT8" else a.dtype
        text = f"matmul({a.text}, {b.text}, DT_{dtype}, a_trans={a_trans}, b_trans={b_trans})"
        self.footprints.add((tuple(self.loops), (*batch, rows, columns)))
        return Tensor(text, dtype, (*batch, rows, columns), full=a.full and b.full)
