"""Elementwise ops. Operands broadcast, and are converted to the op's `dtype` first: promotion is the importer's job."""

from __future__ import annotations

from typing import Literal

from tilec.graph.ir import Node, TensorType, check
from tilec.graph.ops.base import Operand, TileOp, broadcast
from tilec.graph.sizes import Scalar, is_dynamic, may_equal
from tilec.graph.writer import Writer, require
from tilec.ir.dtypes import BOOL, FP32, UINT8, DType
from tilec.ir.index import Shape

BUILT_IN_FUNCTIONS = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor lgamma log
    log10 log1p log2 neg reciprocal round rsqrt sigmoid silu sin sinh sqrt tan tanh trunc""".split()  # noqa: SIM905
FORMULAS = {
    **{name: f"{name}({{0}})" for name in BUILT_IN_FUNCTIONS},
    **{name: f"{name}({{0}}, {{1}})" for name in ("atan2", "copysign", "fmod", "hypot", "maximum", "minimum")},
    "bitwise_and": "{0} & {1}",
    "bitwise_not": "~{0}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "conj": "conj({0})",
    "fmax": "where({0} != {0}, {1}, where({1} != {1}, {0}, maximum({0}, {1})))",
    "fmin": "where({0} != {0}, {1}, where({1} != {1}, {0}, minimum({0}, {1})))",
    "gelu": "gelu({0})",
    "gelu_tanh": 'gelu({0}, "tanh")',
    "mod": "{0} % {1}",
    "pow": "{0} ** {1}",
    "relu": "where({0} < 0, 0, {0})",  # which keeps the sign of a zero
    "shift_left": "{0} << {1}",
    "shift_right": "{0} >> {1}",
    "sign": "where({0} == {0}, sign({0}), 0)",
}
PREDICATES = {
    "isinf": "abs({0}) == math.inf",
    "isnan": "{0} != {0}",
    "logical_and": "logical_and({0}, {1})",
    "logical_not": "logical_not({0})",
    "logical_or": "logical_or({0}, {1})",
    "logical_xor": "logical_not({0}) != logical_not({1})",
}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Elementwise(TileOp):
    """An op whose result has this `dtype`, and the shape that its operands broadcast to."""

    fusion = "elementwise"
    layout = "like_operand"

    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, broadcast(x.shape for x in self.operands))

    def format(self, k: Writer, template: str, *operands: Operand) -> str:
        """The template, filled with the operands converted to `dtype`."""
        return template.format(*(k(operand, self.dtype) for operand in operands))


class Apply(Elementwise):
    """One of the `FORMULAS`."""

    function: str
    args: tuple[Operand, ...]

    @property
    def name(self) -> str:
        return self.function

    def infer(self) -> TensorType:
        _check_call(FORMULAS, self.function, len(self.args))
        return super().infer()

    def write(self, k: Writer) -> str:
        return self.format(k, FORMULAS[self.function], *self.args)


class Predicate(TileOp):
    """One of the `PREDICATES`, of operands in their own dtypes."""

    fusion = "elementwise"
    layout = "like_operand"

    function: str
    args: tuple[Node, ...]

    @property
    def name(self) -> str:
        return self.function

    def infer(self) -> TensorType:
        _check_call(PREDICATES, self.function, len(self.args))
        return TensorType(BOOL, broadcast(x.shape for x in self.args))

    def write(self, k: Writer) -> str:
        return PREDICATES[self.function].format(*map(k, self.args))


def _check_call(templates: dict[str, str], function: str, count: int) -> None:
    check(function in templates, f"there is no function {function!r}")
    check(count == 1 + ("{1}" in templates[function]), f"{function} does not take {count} operands")


class Compare(Elementwise):
    """One of the `RELATIONS`, between operands in `dtype`. The result is bool."""

    relation: str
    a: Operand
    b: Operand

    def infer(self) -> TensorType:
        check(self.relation in RELATIONS, f"there is no relation {self.relation!r}")
        return TensorType(BOOL, super().infer().shape)

    def write(self, k: Writer) -> str:
        return self.format(k, f"{{0}} {RELATIONS[self.relation]} {{1}}", self.a, self.b)


class Add(Elementwise):
    """a + b * alpha, or with `subtracts` a - b * alpha."""

    a: Operand
    b: Operand
    alpha: Scalar = 1
    subtracts: bool = False

    def write(self, k: Writer) -> str:
        if self.dtype is BOOL:
            return self.format(k, "{0} | {1} & {2}", self.a, self.b, self.alpha)
        text = self.format(k, "{0} - {1}" if self.subtracts else "{0} + {1}", self.a, self.b)
        return text if self.alpha == 1 else f"{text} * {k.checked(self.alpha, self.dtype)}"


class Scaling(Elementwise):
    """A product or a quotient. If `b_is_scalar`, 16-bit floats are scaled by b in fp32, with b not rounded first."""

    a: Operand
    b: Operand
    b_is_scalar: bool = False

    def scaled(self, k: Writer, template: str) -> str:
        a, b = self.a, self.b
        if not (self.dtype.is_half and self.b_is_scalar) or (isinstance(b, Node) and b.dtype is self.dtype):
            return self.format(k, template, a, b)
        text = template.format(k(a, self.dtype), k(b, FP32))
        return k.cast(text) if isinstance(b, Node) else text


class Multiply(Scaling):
    """a * b."""

    def write(self, k: Writer) -> str:
        return self.scaled(k, "{0} & {1}" if self.dtype is BOOL else "{0} * {1}")


class Divide(Scaling):
    """a / b, rounded to a whole number if `rounding` says how."""

    rounding: Literal["floor", "trunc"] | None = None

    def write(self, k: Writer) -> str:
        if self.rounding != "trunc":
            return self.scaled(k, "{0} // {1}" if self.rounding else "{0} / {1}")
        if self.dtype.kind == "float":
            return self.scaled(k, f"trunc({'{0} / {1}' if self.b_is_scalar else k.cast('{0} / {1}')})")
        return self.format(k, "{0} // {1} + " + k.cast("({0} % {1} != 0) & (({0} < 0) != ({1} < 0))"), self.a, self.b)


class Remainder(Elementwise):
    """What floor division leaves. It has the sign of b, but a zero has that of a."""

    a: Operand
    b: Operand

    def write(self, k: Writer) -> str:
        rest = k.let("rest", self.format(k, "{0} % {1}", self.a, self.b))
        return self.format(k, f"where({rest} == 0, {{0}} * 0, {rest})", self.a) if self.dtype.kind == "float" else rest


class Power(Elementwise):
    """a to the power of b."""

    a: Operand
    b: Operand

    def write(self, k: Writer) -> str:
        a, b = self.a, self.b
        require(self.dtype.is_inexact or (type(b) is int and b >= 0), "an integer to a power that may be negative")
        if (type(b) is int or type(b) is float) and b in range(-4, 5):
            return f"{k(a, self.dtype)} ** {k(int(b))}"
        roots: dict[Operand, str] = {0.5: "sqrt({0})", -0.5: "rsqrt({0})"}
        return self.format(k, roots.get(b, "{0} ** {1}"), a, b)


class Clamp(Elementwise):
    """x held between the bounds that are given. An element that equals a bound stays, with the sign of its zero."""

    x: Node
    low: Operand | None
    high: Operand | None

    def write(self, k: Writer) -> str:
        text = k(self.x, self.dtype)
        for bound, symbol, function in ((self.low, "<", "maximum"), (self.high, ">", "minimum")):
            if bound is None:
                continue
            limit = k.checked(bound, self.dtype)
            if self.dtype.kind == "float" and (is_dynamic(bound) or bound == 0):
                text = k.let("clamp", f"where({text} {symbol} {limit}, {limit}, {text})")
            else:
                text = k.let("clamp", f"{function}({text}, {limit})")
        return text


class LeakyRelu(Elementwise):
    """x where it is positive, and x * slope elsewhere."""

    x: Node
    slope: Scalar

    def write(self, k: Writer) -> str:
        return "where({0} > 0, {0}, {0} * {1})".format(k(self.x, self.dtype), k(self.slope, self.dtype.compute))


class Elu(Elementwise):
    """scale times: x where it is positive, and alpha * expm1(x * input_scale) elsewhere."""

    x: Node
    alpha: Scalar = 1
    scale: Scalar = 1
    input_scale: Scalar = 1

    def write(self, k: Writer) -> str:
        factors = (k(factor, self.dtype.compute) for factor in (self.alpha, self.scale, self.input_scale))
        return "where({0} > 0, {0}, expm1({0} * {3}) * {1}) * {2}".format(k(self.x, self.dtype), *factors)


class Where(Elementwise):
    """a where the condition holds, and b elsewhere."""

    condition: Node
    a: Operand
    b: Operand

    def write(self, k: Writer) -> str:
        has_tensor = isinstance(self.a, Node) or isinstance(self.b, Node)  # Numbers alone would not give the dtype.
        a = k(self.a, self.dtype) if has_tensor else f"full([1], {k(self.a, self.dtype)}, {k.dtype()})"
        return f"where({k(self.condition, BOOL)}, {a}, {k(self.b, self.dtype)})"


class Copy(Elementwise):
    """x in memory of its own, converted to `dtype`, and broadcast to `shape` if that is given."""

    x: Node
    shape: Shape | None = None

    def infer(self) -> TensorType:
        shape = self.x.shape if self.shape is None else self.shape
        check(may_equal(broadcast([self.x.shape, shape]), shape), f"{self.x} does not broadcast to {list(shape)}")
        return TensorType(self.dtype, shape)

    def write(self, k: Writer) -> str:
        return k(self.x, self.dtype) if self.shape is None else f"expand({k(self.x, self.dtype)}, {k.shape()})"


class Bitcast(Elementwise):
    """The bits of x as another dtype of the same width."""

    x: Node

    def write(self, k: Writer) -> str:
        require(self.dtype.size == self.x.dtype.size and self.dtype is not BOOL, "another width, or bool")
        return f"bitcast({k(self.x, UINT8 if self.x.dtype is BOOL else None)}, {k.dtype()})"


class BatchNorm(TileOp):
    """(x - mean) / sqrt(variance + eps) * gain + bias, with one of each for every position on axis 1."""

    fusion = "elementwise"
    layout = "like_operand"

    x: Node
    gain: Node | None
    bias: Node | None
    mean: Node
    variance: Node
    eps: Scalar

    def infer(self) -> TensorType:
        vectors = filter(None, (self.gain, self.bias, self.mean, self.variance))
        check(all(may_equal(each.shape, self.x.shape[1:2]) for each in vectors), "a vector does not fit the channels")
        return TensorType(self.x.dtype, self.x.shape)

    def write(self, k: Writer) -> str:
        spread = "[:" + ", None" * (self.x.rank - 2) + "]"
        scale = k.let(
            "scale", f"rsqrt({k(self.variance)} + {k(self.eps)})" + (f" * {k(self.gain)}" if self.gain else "")
        )
        text = f"({k(self.x)} - {k(self.mean)}{spread}) * {scale}{spread}"
        text += f" + {k(self.bias)}{spread}" if self.bias else ""
        return text if all(each.dtype is self.x.dtype for each in self.operands) else k.cast(text)
