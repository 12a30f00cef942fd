"""Elementwise ops. The trace gives the dtype that PyTorch would compute in."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from tilec.graph import ops
from tilec.graph.ir import Node
from tilec.graph.ops.elementwise import BUILT_IN_FUNCTIONS, PREDICATES, RELATIONS
from tilec.graph.sizes import FloatSymbol
from tilec.graph.writer import UnsupportedError, require
from tilec.interop.torch import tensors as torch_tensors
from tilec.interop.torch.backend.converters.table import CONVERTERS, Result, converts
from tilec.ir.dtypes import BOOL, INT32
from tilec.ir.index import Index


def _apply(function: str, out: Result, *args: Any) -> ops.TileOp:
    is_magnitude = function == "abs" and args[0].dtype.kind == "complex"
    return ops.RealValued("abs", *args) if is_magnitude else ops.Apply(out.dtype, function, args)


def _predicate(function: str, _: Result, *args: Any) -> ops.TileOp:
    return ops.Predicate(function, args)


def _compare(relation: str, _: Result, a: Node, b: Any) -> ops.TileOp:
    def stand_in(x: Any) -> Any:
        if isinstance(x, Node):
            return torch.empty([1] * bool(x.rank), dtype=getattr(torch, x.dtype.numpy_name), device="meta")
        return 1 if isinstance(x, Index) else 1.0 if isinstance(x, FloatSymbol) else x

    if (dtype := torch_tensors.dtype_of(common := torch.result_type(stand_in(a), stand_in(b)))) is None:
        raise UnsupportedError(f"the dtype {common}")
    return ops.Compare(INT32 if dtype is BOOL else dtype, relation, a, b)


for _name in (
    *BUILT_IN_FUNCTIONS,
    "atan2",
    "bitwise_not",
    "fmax",
    "fmin",
    "hypot",
    "maximum",
    "minimum",
    "relu",
    "sign",
):
    converts(_name)(partial(_apply, _name))
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "copysign", "fmod"):
    converts(f"{_name}.Tensor {_name}.Scalar")(partial(_apply, _name))
for _name, _operator in (("left", "l"), ("right", "r")):
    _overloads = f"__{_operator}shift__.Tensor __{_operator}shift__.Scalar bitwise_{_name}_shift.Tensor"
    converts(f"{_overloads} bitwise_{_name}_shift.Tensor_Scalar")(partial(_apply, f"shift_{_name}"))
converts("_conj_physical")(partial(_apply, "conj"))
for _name in PREDICATES:
    converts(_name)(partial(_predicate, _name))
for _name in RELATIONS:
    converts(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _name))


def _with_same_arguments(op: Any, out: Result, *args: Any) -> Any:
    return op(out.dtype, *args)


for _names, _op in {
    "add.Tensor add.Scalar": ops.Add,
    "sub.Tensor sub.Scalar": partial(ops.Add, subtracts=True),
    "remainder.Tensor remainder.Scalar": ops.Remainder,
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": ops.Power,
    "clamp clamp.Tensor hardtanh": ops.Clamp,
    "leaky_relu": ops.LeakyRelu,
    "elu": ops.Elu,
    "where.self": ops.Where,
}.items():
    converts(_names)(partial(_with_same_arguments, _op))


def _is_scalar(x: Any) -> bool:
    """Eager takes a tensor for one if it holds a single number."""
    return not isinstance(x, Node) or all(n == 1 or step == 0 for n, step in zip(x.shape, x.strides, strict=True))


@converts("mul.Tensor mul.Scalar")
def _multiply(out: Result, a: Any, b: Any) -> ops.TileOp:
    return ops.Multiply(out.dtype, a, b, _is_scalar(b))


@converts("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def _divide(out: Result, a: Any, b: Any, mode: Any = None) -> ops.TileOp:
    return ops.Divide(out.dtype, a, b, _is_scalar(b), mode)


@converts("gelu")
def _gelu(out: Result, x: Node, approximate: str) -> ops.TileOp:
    return ops.Apply(out.dtype, "gelu" if approximate == "none" else "gelu_tanh", (x,))


@converts("_to_copy clone lift_fresh_copy")
def _copy(out: Result, x: Node, *options: Any) -> ops.TileOp:
    require(True not in options[3:4], "pinned memory")
    return ops.Copy(out.dtype, x)


# It comes of a Python float that has become an input, after the decompositions have run.
CONVERTERS[torch.ops.prims.convert_element_type.default] = _copy


@converts("copy")
def _copy_over(out: Result, _: Node, source: Any, *options: Any) -> ops.TileOp:
    require(isinstance(source, Node) and source.rank <= len(out.shape), "a source of a higher rank")
    return ops.Copy(out.dtype, source, out.shape)
