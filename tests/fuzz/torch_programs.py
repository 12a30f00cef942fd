"""Generates small PyTorch programs, and the calls to make of each.

Each statement is tried in eager mode as it is drawn, and dropped if that fails. Every value has the same bits in any
correct implementation: terms of a sum are small whole numbers, and a maths function only ever makes a result.
"""

import math
import re
import warnings
from dataclasses import dataclass, field, replace

import torch

FLOATS = (torch.float32, torch.float32, torch.float16, torch.float16, torch.bfloat16, torch.float64)
DTYPES = (*FLOATS, torch.uint8, torch.uint8, torch.int8, torch.int32, torch.int64, torch.bool)
OUTPUTS = 9  # of the weight; enough for it to be packed
HEADING = "def program(x, y, ids, model, real, whole, place):"
_REALS, _WHOLES, _PLACES = (2.0, 0.5, -1.5, 0.1, 65536.0, 1e5, 1e-8), (2, 3, 7, -5, -1, 300, 0), (0, 1, -1, 2)
_ODD_FLOATS = (-0.0, 0.25, 0.1, -2.5, 300.0, 1000.0, math.inf, -math.inf, math.nan)
_LAYOUTS = ("dense", "dense", "dense", "transposed", "padded", "stepped")
_CHANGES = ("none", "in place", "new data", "new parameter", "state dict", "through data")

# {a} and {b} are any tensors, and {A} and {B} hold small whole numbers. {d} is an axis of the first, and {t} a dtype.
_VIEWS = """
    {a}.chunk(2, {d})[-1]; {a}.split(2, {d})[-1]; {a}.split([1, {a}.shape[{d}] - 1], {d})[1]; {a}.unbind({d})[1]
    {a}.tensor_split(2, {d})[1]; {a}.narrow({d}, 1, 2); {a}.select({d}, place); {a}[1:]; {a}[..., ::2]; {a}[place:]
    {a}[:-1]; {a}[-1]; {a}[0, 0]; {a}.mT; {a}.unsqueeze({d}); {a}.flatten(); {a}.diagonal(); {a}.unfold({d}, 2, 2)
    {a}[:1].expand(3, -1); {a}.detach(); {a}.contiguous()"""
_MOVES = """
    {a}.clone(); {a}.flip({d}); {a}.roll(1, {d}); {a}.tril(); {a}.repeat(2, 1); torch.cat([{a}, {b}], {d})
    torch.stack([{a}, {b}]); torch.where({a} > {b}, {a}, {b}); torch.maximum({a}, {b}); {a}.relu(); {a}.amax({d})
    {a}.abs(); {a}.sort(dim={d}, stable=True)[0]; {a}.slice_scatter({b}[:1], 0, 1, 2)
    {a}.select_scatter({b}[0], 0, place); {a}.clamp(0, 3)"""
_ARITHMETIC = """
    {a} + {b}; {a} - {b}; {a} * {b}; {a} * {a}; {a} / ({b}.abs() + 1.5); {a} > {b}; {a} == {b}; {a} & {b}; -{a}
    torch.where(({a} * {a}).isinf(), 0, {a}); {a}.isnan(); {a}.floor(); {a}.sign(); {a}.argmax({d}); {a}.any({d})
    {a}.to({f}); {A}.to({t}); ({A} * 50).to({t}); {A}.fmod(2.5); {A} % 3; {A} // 2"""
_WITH_SCALARS = """
    {a} * real; {a} * real; {a} / real; {a} + real; real - {a}; {a} < real; {a} + whole; {a} - whole; {a} * whole
    {a} >= whole; {a} ^ whole; {A} % whole; {A}.div(whole, rounding_mode="trunc"); {a}.clamp(max=whole)
    {a}.masked_fill({a} > 0, whole); {a}.masked_fill({a} > 0, real); torch.full_like({a}, whole); {a} * {a}.shape[0]
    torch.add({A}, {B}, alpha=whole); torch.add({a}, real, alpha=2); F.pad({a}, (1, 1), value=whole)"""
_SUMS = """
    {A}.sum({d}); {A}.sum(); ({A} * 50).sum({d}, dtype={t}); {A}.cumsum({d}); {A} @ {B}.mT; {A} @ {B}[0]
    torch.addmm({B}[:, 0], {A}, {B}.mT, beta=2, alpha=place)"""
_INDEXING = """
    {a}[ids]; {a}.index_select({d}, ids); {a}.index_copy(0, ids, {b}[:2]); {A}.index_add(0, ids, {B}[:2])
    {a}.index_fill({d}, ids, 3); {a}.flatten().gather(0, ids); F.embedding(ids, {a}); F.one_hot(ids, 3)"""
_WITH_WEIGHTS = """
    model({A}); model({A}.to(model.weight.dtype)); {A}.to(model.weight.dtype) @ (model.weight * 2).T
    {a} * model.weight[1]; {a} + model.weight.chunk(3)[2][0]; model.weight[ids]; model.weight.amax(0) - {a}"""
_WRITES = """
    {a}.add_({b}); {a}.mul_(real); {a}.add_(whole); {a}.copy_({B}); {a}.zero_(); {a}.fill_(whole); {a}.relu_()
    {a}[1:] = {B}[:-1]; {a}[place] = 3; {a}[0] = {B}[-1]; {a}[..., ::2] *= 2; {a}[ids] = 1; {a}[{a} > 0] = 2
    {a}.index_copy_(0, ids, {b}[:2]); {a}.chunk(2, {d})[-1].neg_()"""
_ENDINGS = """
    {A}.softmax({d}); {A}.sigmoid(); F.gelu({A}); F.layer_norm({A}, {A}.shape[-1:]); {A}.mean({d}); {A}.abs().sqrt()
    F.scaled_dot_product_attention({A}[None, None], {B}[None, None], {B}[None, None])"""
_KINDS = {
    _VIEWS: 6, _MOVES: 3, _ARITHMETIC: 4, _WITH_SCALARS: 5, _SUMS: 2, _INDEXING: 1, _WITH_WEIGHTS: 2, _WRITES: 4,
    _ENDINGS: 1,
}  # fmt: skip


@dataclass(frozen=True)
class Call:
    rows: int
    layouts: tuple[str, str]
    offsets: tuple[int, int]
    scalars: tuple[float, int, int]
    ids: tuple[int, int]
    seed: int
    shares_memory: bool = False
    """Whether y lies in the buffer of x."""
    change: str = "none"
    """How the weight is changed before it."""


@dataclass
class Program:
    dtypes: tuple[torch.dtype, torch.dtype]
    weight_dtype: torch.dtype
    columns: int
    has_odd_floats: bool
    has_gradients: bool
    freezes: bool
    dynamic: bool | None
    calls: list[Call] = field(default_factory=list)
    source: str = ""

    def function(self):
        names = {"torch": torch, "F": torch.nn.functional, "__name__": __name__}
        exec(self.source, names)
        return names["program"]

    def model(self, seed=0):
        model = torch.nn.Linear(self.columns, OUTPUTS, dtype=self.weight_dtype)
        generator = torch.Generator().manual_seed(seed)
        model.load_state_dict(
            {k: torch.randint(-2, 3, w.shape, generator=generator) for k, w in model.state_dict().items()}
        )
        return model

    def arguments(self, call, model):
        """Also the buffers that the tensors are views of, and the leaves that those are copies of."""
        generator = torch.Generator().manual_seed(call.seed)
        leaves = [self._numbers(dtype, generator) for dtype in self.dtypes]
        buffers = [leaf.clone() for leaf in leaves]
        bases = buffers[:1] * 2 if call.shares_memory else buffers
        views = [self._view(*each, call.rows) for each in zip(bases, call.layouts, call.offsets, strict=True)]
        return [*views, torch.tensor(call.ids), model, *call.scalars], buffers, leaves

    def _numbers(self, dtype, generator):
        numbers = torch.randint(0 if dtype in (torch.uint8, torch.bool) else -4, 5, (160,), generator=generator)
        if not dtype.is_floating_point:
            return numbers.to(dtype)
        odd = torch.tensor(_ODD_FLOATS)[torch.randint(len(_ODD_FLOATS), numbers.shape, generator=generator)]
        numbers = torch.where(torch.rand(numbers.shape, generator=generator) < 0.3 * self.has_odd_floats, odd, numbers)
        return numbers.to(dtype).requires_grad_(self.has_gradients)

    def _view(self, buffer, layout, offset, rows):
        shape = {
            "transposed": (self.columns, rows),
            "padded": (rows, self.columns + 1),
            "stepped": (rows, self.columns, 2),
        }
        shape = shape.get(layout, (rows, self.columns))
        x = buffer[offset : offset + math.prod(shape)].view(shape)
        return x.T if layout == "transposed" else x[..., 0] if layout == "stepped" else x[:, : self.columns]


def generate(random):
    has_gradients = random.random() < 0.25
    first = random.choice(FLOATS if has_gradients else DTYPES)
    dtypes = first, first if random.random() < 0.6 else random.choice(DTYPES)
    program = Program(
        dtypes,
        weight_dtype=first if first.is_floating_point and random.random() < 0.8 else random.choice(FLOATS),
        columns=random.choice((3, 4, 6, 9)),
        has_odd_floats=not has_gradients and random.random() < 0.4,
        has_gradients=has_gradients,
        freezes=random.random() < 0.4,
        dynamic=True if random.random() < 0.15 else None,
    )
    program.calls = _calls(random, program)
    program.source = _Body(random, program).source()
    return program


def _calls(random, program):
    """The second and the fourth differ from the one before in what makes Dynamo compile no new graph."""

    def moved(call):
        changes = _CHANGES[: -1 if program.freezes else None]  # A snapshot need not see what leaves the version.
        return replace(
            call,
            offsets=(random.randrange(12), random.randrange(12)),
            ids=tuple(random.sample((0, 1, 2) if random.random() < 0.8 else (-1, 0, 30), 2)),
            seed=random.randrange(2**31),
            shares_memory=program.dtypes[0] is program.dtypes[1] and random.random() < 0.1,
            change=random.choice(changes),
        )

    def with_other_scalars(call):
        return replace(call, scalars=tuple(map(random.choice, (_REALS, _WHOLES, _PLACES))))

    def layouts():
        return random.choice(_LAYOUTS), random.choice(_LAYOUTS)

    first = Call(random.choice((3, 4, 5)), layouts(), (0, 0), (2.0, 3, 1), (2, 0), random.randrange(2**31))
    first = first if random.random() < 0.5 else replace(first, offsets=moved(first).offsets)
    third = with_other_scalars(moved(first))
    if is_resized := random.random() < 0.5:
        third = replace(third, rows=first.rows + 2, layouts=layouts() if random.random() < 0.4 else first.layouts)
    fourth = replace(with_other_scalars(moved(third)), rows=random.choice((1, 4, 6, 8)) if is_resized else first.rows)
    return [first, moved(first), third, fourth]


class _Body:
    def __init__(self, random, program):
        self._random, self._program, self._lines = random, program, []
        self._names, self._results, self._fails = ["x", "y"], [], False
        self._repeating = set()  # Several of their elements may be one in memory, so they cannot be written.
        self._whole = set() if program.has_odd_floats else {"x", "y"}

    def source(self):
        wanted = self._random.randint(2, 6)
        while len(self._lines) < wanted and not self._fails:
            self._try_a_statement()
        return self._text(self._lines, self._results)

    def _text(self, lines, results):
        return "\n    ".join([HEADING, *lines, f"return [{', '.join(results)}]"]) + "\n"

    def _values(self, lines):
        """As the first call leaves them."""
        program = replace(self._program, source=self._text(lines, ["locals()"]))
        with torch.set_grad_enabled(program.has_gradients), warnings.catch_warnings(action="ignore"):
            return program.function()(*program.arguments(program.calls[0], program.model())[0])[0]

    def _try_a_statement(self):
        random, values = self._random, self._values(self._lines)
        (kind,) = random.choices(list(_KINDS), list(_KINDS.values()))
        template = random.choice(re.split(r"; |\n +", kind.strip()))
        a, b = (random.choice(self._names + self._names[-1:] * 2), random.choice(self._names))
        source = f"{b}.clone()" if kind is _WRITES else b  # Eager refuses some sources that overlap the target.
        text = template.format(
            a=a, b=source, A=self._small(a, a, values), B=self._small(b, source, values),
            d=random.randrange(-1, max(1, values[a].ndim)), t=random.choice(DTYPES), f=random.choice(FLOATS),
        )  # fmt: skip
        name = f"t{len(self._lines)}"
        line = text if kind is _WRITES else f"{name} = {text}"
        if kind is _WRITES and a in self._repeating:
            return
        try:
            self._values([*self._lines, line])
        except (RuntimeError, IndexError, TypeError, ValueError):
            if kind in (_SUMS, _WITH_WEIGHTS) and random.random() < 0.05:  # Now and then, a program that must fail.
                self._lines.append(line)
                self._results.append(name)
                self._fails = True
            return
        self._lines.append(line)
        if kind is _WRITES:
            self._whole.clear()
            if "ids" in text:  # A later write could leave this one unused, and then it need not fail.
                self._results.append(name := f"t{len(self._lines)}")
                self._lines.append(f"{name} = {a}.clone()")
            return
        if a in self._results and re.search(rf"\b{a}\b", text) and not self._may_fail(a) and random.random() < 0.8:
            self._results.remove(a)
        if kind is _VIEWS and (a in self._repeating or "expand" in text):
            self._repeating.add(name)
        self._results.append(name)
        self._names += [name] * (kind is not _ENDINGS)
        if kind in (_VIEWS, _MOVES) and a in self._whole and (b in self._whole or "{b}" not in template):
            self._whole.add(name)

    def _may_fail(self, name):
        """If so it stays a result, since an op need not fail where its result is unused."""
        return re.search("whole|real|ids|place", self._lines[int(name[1:])])

    def _small(self, name, text, values):
        if name in self._whole or values[name].dtype is torch.bool:
            return text
        return f"{text}.nan_to_num().clamp(-4, 4).round()" if values[name].is_floating_point() else f"({text} % 5)"
