"""Matrix products, recurrent layers and attention."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from tilec.graph.ir import Node, TensorType, check
from tilec.graph.ops.base import TileOp, broadcast
from tilec.graph.sizes import Scalar, is_dynamic, may_equal
from tilec.graph.writer import Writer, require
from tilec.ir.dtypes import FP32, FP64, INT8, INT32

_FEWEST_OUTPUTS_TO_ROUND_FOR = 64


def times_packed(k: Writer, rows: str, w: Node) -> str:
    """The text of rows times the transpose of a packed matrix. Rows that meet codes are rounded, if that pays."""
    assert w.packing is not None
    if w.packing.encoding.bits and w.packing.rows >= _FEWEST_OUTPUTS_TO_ROUND_FOR:
        return f"matmul({rows}, {k(w)}.T, round_to_int8=True)"
    return f"{rows} @ {k(w)}.T"


class Matmul(TileOp):
    """a @ b * alpha + bias * beta, where leading axes broadcast. A packed b holds its transpose.

    A bias whose factor is zero is not read, so its NaNs do not show. Nor is such a product in fp32 or fp64, as in BLAS.
    """

    fusion = "product"

    a: Node
    b: Node
    bias: Node | None = None
    alpha: Scalar = 1
    beta: Scalar = 1
    widens: bool = False
    """Whether a product of int8 is left in int32."""

    def infer(self) -> TensorType:
        a, b = self.a.shape, self.b.shape[::-1] if self.b.is_packed else self.b.shape
        fits = min(len(a), len(b)) >= 2 and may_equal(a[-1:], b[-2:-1])
        check(fits, f"the shapes {list(a)} and {list(b)} cannot be multiplied")
        check(self.a.dtype is self.b.dtype, f"the dtypes {self.a.dtype} and {self.b.dtype} differ")
        shape = (*broadcast([a[:-2], b[:-2]]), a[-2], b[-1])
        check(not self.bias or may_equal(broadcast([shape, self.bias.shape]), shape), "the bias does not broadcast")
        return TensorType(INT32 if self.widens else self.a.dtype, shape)

    def write(self, k: Writer) -> str:
        require(not any(map(is_dynamic, (self.alpha, self.beta))), "a dynamic factor, which may be zero")
        dtype, terms = self.a.dtype, []
        if has_product := self.alpha != 0 or dtype not in (FP32, FP64):
            text = times_packed(k, k(self.a), self.b) if self.b.is_packed else f"{k(self.a)} @ {k(self.b)}"
            terms.append((k.cast(text) if dtype is INT8 and not self.widens else text, self.alpha))
        if self.bias and self.beta != 0:
            terms.append((k(self.bias), self.beta))
        text = " + ".join(term + f" * {k(factor, dtype.compute)}" * (factor != 1) for term, factor in terms)
        return text if has_product else f"expand({text or f'zeros([1], {k.dtype()})'}, {k.shape()})"


class SoftmaxProduct(TileOp):
    """softmax(scores) @ values, which divides its few results where the softmax would divide its many weights.

    With `zeroes_nans`, a row whose softmax is NaN gives zeros.
    """

    fusion = "product"

    scores: Node
    values: Node
    zeroes_nans: bool = False

    def infer(self) -> TensorType:
        return Matmul(self.scores, self.values).infer()

    def write(self, k: Writer) -> str:
        weights = k.let("weights", f"exp({k(self.scores)} - amax({k(self.scores)}, -1, keepdim=True))")
        total = k.let("total", f"sum({weights}, -1, keepdim=True)")
        text = f"({weights} @ {k(self.values)}) * (1 / maximum({total}, 1))"  # It is less only if there is no score.
        return f"where({total} == {total}, {text}, 0)" if self.zeroes_nans else text


class Recurrent(TileOp):
    """One layer of an LSTM or a GRU, forwards along x of [time, batch, features], from `states` of [batch, hidden].

    The result has h for each time, and after those an LSTM's last c. The weights may be packed.
    """

    fusion = "product"

    cell: Literal["lstm", "gru"]
    x: Node
    states: tuple[Node, ...]
    weights: tuple[Node, Node]
    """For the input and for h, with a row for each gate's element."""
    biases: tuple[Node, ...]

    @property
    def name(self) -> str:
        return self.cell

    def infer(self) -> TensorType:
        check(self.x.rank == 3 and len(self.states) == 1 + (self.cell == "lstm"), "the operands do not fit the cell")
        return TensorType(self.x.dtype, (self.x.shape[0] + len(self.states) - 1, *self.states[0].shape))

    def write(self, k: Writer) -> str:
        states = ", ".join(f"{k(state)}[None]" for state in self.states)
        call = f"{self.cell}({k(self.x)}, ({states}), {k(self.weights + self.biases)}, {bool(self.biases)})"
        return f"concat({call}[::2])" if self.cell == "lstm" else f"{call}[0]"


class _AttentionBase(TileOp):
    """Tensors are [batch, heads, positions, features]. Keys and values may have fewer heads than the queries.

    The scores are queries @ keys.mT * scale + mask. The scale defaults to 1 / sqrt(features).
    """

    fusion = "product"

    queries: Node
    keys: Node
    values: Node
    mask: Node | None
    is_causal: bool
    scale: Scalar | None

    @property
    def shared_work(self) -> Hashable:
        return type(self), *self.operands

    def _check(self) -> None:
        check(self.queries.rank == self.keys.rank == self.values.rank == 4, "attention takes tensors of rank 4")
        check(may_equal(self.queries.shape[3:], self.keys.shape[3:]), "queries and keys differ in their features")

    @property
    def _is_grouped(self) -> bool:
        """If so, the kernel splits the queries' heads into two axes: the keys' head, and the place in its group."""
        return self.queries.shape[1] != self.keys.shape[1]

    def _by_query(self, k: Writer, x: Node) -> str:
        if not self._is_grouped:
            return k(x)
        if x.rank < 3 or x.shape[1] == 1:
            return f"unsqueeze({k(x)}, {min(1, x.rank - 2)})"
        heads, groups = self.queries.shape[1], self.keys.shape[1]
        return f"unflatten({k(x)}, 1, {k([groups, heads.divide_exactly(groups) or heads // groups])})"

    def _by_key(self, k: Writer, x: Node) -> str:
        return k(x) + "[:, :, None]" * self._is_grouped

    def _per_query(self, text: str) -> str:
        return f"flatten({text}, 1, 2)" if self._is_grouped else text

    def _per_key(self, text: str) -> str:
        return f"sum({text}, 2)" if self._is_grouped else text

    def _times(self, k: Writer, a: str, b: str) -> str:
        dtype = self.queries.dtype
        return f"matmul({k.cast(a, dtype)}, {b}, DT_FP32)" if dtype.is_half else f"({a} @ {b})"

    def _scale(self, k: Writer) -> str:
        return f"rsqrt({k(self.queries.shape[3])})" if self.scale is None else k(self.scale)

    def _scores(self, k: Writer) -> str:
        require(self.queries.shape[0] == self.keys.shape[0], "a batch that broadcasts")
        text = self._times(k, self._by_query(k, self.queries), self._by_key(k, self.keys) + ".mT")
        text += f" * {self._scale(k)}" + (f" + {self._by_query(k, self.mask)}" if self.mask else "")
        scores = k.let("scores", text)
        if not self.is_causal:
            return scores
        rows, columns = (f"arange({k(x.shape[2])}, dtype=DT_INT32)" for x in (self.queries, self.keys))
        return k.let("scores", f"where({columns} <= {rows}[:, None], {scores}, -math.inf)")


class Attention(_AttentionBase):
    """softmax(scores) @ values, or the log-sum-exp of each query's scores. A query that sees no key gives zeros."""

    layout = "declared"  # which lets the heads be merged with no copy

    result: Literal["output", "logsumexp"] = "output"

    def infer(self) -> TensorType:
        self._check()
        dtype, shape = self.queries.dtype, self.queries.shape[:3]
        if self.result == "output":
            return TensorType(dtype, shape + self.values.shape[3:])
        return TensorType(dtype.compute, shape)

    def write(self, k: Writer) -> str:
        scores = self._scores(k)
        peak = k.let("peak", f"amax({scores}, -1, keepdim=True)")
        shift = k.let("shift", f"where({peak} == -math.inf, 0, {peak})")
        weights = k.let("weights", f"exp({scores} - {shift})")
        total = k.let("total", f"sum({weights}, -1, keepdim=True)")
        total = k.let("total", f"where({total} == 0, 1, {total})")
        if self.result == "logsumexp":
            return self._per_query(f"({shift} + log({total}))[..., 0]")
        text = self._per_query(f"{self._times(k, weights, self._by_key(k, self.values))} * (1 / {total})")
        return k.cast(text) if self.queries.dtype.is_half else text


class AttentionGradient(_AttentionBase):
    """The gradient for one operand of `Attention`, from both its results and the gradient of its output."""

    output: Node
    logsumexp: Node
    gradient: Node
    result: Literal["queries", "keys", "values"]

    def infer(self) -> TensorType:
        self._check()
        operand: Node = getattr(self, self.result)
        return TensorType(operand.dtype, operand.shape)

    def write(self, k: Writer) -> str:
        weights = k.let("weights", f"exp({self._scores(k)} - {self._by_query(k, self.logsumexp)}[..., None])")
        gradient = self._by_query(k, self.gradient)
        if self.result == "values":
            return k.cast(self._per_key(self._times(k, f"{weights}.mT", gradient)))
        centre = (
            f"sum({k.cast(gradient, self.queries.dtype.compute)} * {self._by_query(k, self.output)}, -1, keepdim=True)"
        )
        of_weights = self._times(k, gradient, self._by_key(k, self.values) + ".mT")
        slopes = k.let("slopes", f"{weights} * ({of_weights} - {centre}) * {self._scale(k)}")
        if self.result == "keys":
            return k.cast(self._per_key(self._times(k, f"{slopes}.mT", self._by_query(k, self.queries))))
        return k.cast(self._per_query(self._times(k, slopes, self._by_key(k, self.keys))))
