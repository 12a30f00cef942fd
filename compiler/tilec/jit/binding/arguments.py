"""Sorts a call's arguments into tensors, run-time scalars and constants, and holds them to their annotations."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec import limits
from tilec.adapters import ADAPTERS, Adapter, adapter_of
from tilec.frontend.objects import Axis, Placeholder, Scalar, ScalarKind, Tensor, TensorKind
from tilec.ir.dtypes import BOOL, BY_NUMPY_NAME, COMPLEX128, DTYPES, FP64, INT64, UINT8, DType, Number
from tilec.ir.index import wrap
from tilec.ir.memory import Buffer
from tilec.ir.packing import Packing
from tilec.ir.signature import LARGEST_AXIS, Signature
from tilec.jit.binding import array_likes, keys
from tilec.jit.binding.containers import Route, mapped
from tilec.jit.binding.packed import Packed
from tilec_runtime.caching import cached_property
from tilec_runtime.errors import ArgumentError

Array = NDArray[Any]
_UNDECLARED = Tensor()


@dataclass(eq=False)
class Operand:
    """A tensor as it was `given`, a NumPy `view` of its memory, and the `array` that the kernel gets."""

    name: str
    given: Any
    view: Array
    array: Array
    dtype: DType
    order: tuple[int, ...] | None = None
    """Of its axes in memory, if the variant relies on that."""

    is_zero_dim: bool = False
    """Whether it has rank 0. Its views then have one element on one axis."""

    packing: Packing | None = None
    """If it is the bytes of a packed matrix."""

    @staticmethod
    def of(name: str, given: Any) -> Operand:
        if isinstance(given, Packed):
            return Operand(name, given._data, given._data, given._data, UINT8, packing=given._packing)
        view = view_of(name, given)
        dtype = BY_NUMPY_NAME.get(view.dtype.name)
        if dtype is None:
            raise ArgumentError(f"`{name}` has the dtype {view.dtype}; the dtypes are {', '.join(DTYPES)}")
        view, is_zero_dim = view if view.ndim else view[None], not view.ndim
        operand = Operand(name, given, view, view, dtype, is_zero_dim=is_zero_dim)
        # NumPy aligns a complex number as it does its parts, but strides here count whole elements.
        is_in_steps = dtype.kind != "complex" or not any(stride % dtype.size for stride in view.strides)
        if not (view.dtype.isnative and is_in_steps and (view.flags.aligned or operand.may_be_read_unaligned)):
            operand.use_copy()
        return operand

    def use_copy(self) -> None:
        order = self.order or tuple(range(self.view.ndim))
        self.array = np.array(self.view.transpose(order), self.dtype.numpy, order="C").transpose(np.argsort(order))

    @property
    def is_copied(self) -> bool:
        return self.array is not self.view

    @cached_property
    def adapter(self) -> Adapter | None:
        return adapter_of(self.given)

    @property
    def may_be_read_unaligned(self) -> bool:
        """Weights in a mapped safetensors file often are, and a framework's own kernels also read them in place."""
        return self.adapter is not None and self.dtype.is_inexact

    @property
    def is_foreign(self) -> bool:
        return not is_array_or_tensor(self.given)

    @property
    def has_unit_stride(self) -> bool:
        array = self.array
        return array.size == 0 or array.shape[-1] == 1 or array.strides[-1] == array.itemsize


@dataclass
class Arguments:
    tensors: dict[str, Operand] = field(default_factory=dict)
    scalars: dict[str, Number] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    kinds: dict[str, Any] = field(default_factory=dict)
    """For each parameter, its TensorKind or ScalarKind, or its constant value."""
    keys: dict[str, Hashable] = field(default_factory=dict)
    routes: dict[str, tuple[str, Route]] = field(default_factory=dict)
    """For each tensor that came inside an argument: the parameter, and the way there."""
    boxed: list[str] = field(default_factory=list)
    """The complex Scalars, which are passed as tensors of rank 0."""

    wants_plain_results: bool = False
    """Whether a NumPy function is to give just its arrays and numbers, as for an export."""

    def arrays_for(self, signature: Signature) -> dict[Buffer, Array]:
        return {p.buffer: self.tensors[p.name].array for p in signature.parameters if p.axes}


def is_array_or_tensor(thing: object) -> bool:
    """Whether it is a NumPy array or has an adapter. Other arrays are reached through a protocol such as DLPack."""
    return isinstance(thing, np.ndarray) or adapter_of(thing) is not None


def is_array(thing: object) -> bool:
    return is_array_or_tensor(thing) or (array_likes.is_array_like(thing) and not isinstance(thing, Packed))


def _is_tensor(thing: object) -> bool:
    return isinstance(thing, Packed) or is_array(thing)


def view_of(name: str, given: Any) -> Array:
    if adapter := adapter_of(given):
        return adapter.as_array(name, given)
    if not is_array(given):
        raise ArgumentError(f"`{name}` must be a NumPy array or a torch tensor, not {type(given).__name__}")
    array = given if isinstance(given, np.ndarray) else array_likes.as_array(name, given)
    if keys.is_masked(array):
        raise ArgumentError(f"`{name}` is a masked array, whose mask a kernel would ignore; pass {name}.filled(...)")
    return np.asarray(array)


def receiver_of(signature: inspect.Signature) -> str | None:
    """The parameter that takes a method's object, which may be of any type."""
    return "self" if next(iter(signature.parameters), None) == "self" else None


def classify(signature: inspect.Signature, values: Mapping[str, Any]) -> Arguments:
    arguments = Arguments()
    named_sizes: dict[str, tuple[str, int]] = {}

    def slot(name: str, tensor: Any, path: str, route: Route) -> Placeholder:
        if path in arguments.tensors:
            raise ArgumentError(f"two keys of `{name}` are both written as in {path}")
        _refuse_symbolic(path, tensor)
        operand = arguments.tensors[path] = Operand.of(path, tensor)
        arguments.kinds[path], arguments.routes[path] = tensor_kind(operand), (name, route)
        return Placeholder(path)

    for name, value in values.items():
        annotation = signature.parameters[name].annotation
        _refuse_symbolic(name, value)
        kind: TensorKind | ScalarKind
        if value is not None and isinstance(annotation, Scalar):
            kind = ScalarKind(annotation.dtype or _natural_dtype(_as_number(name, value)))
            if kind.dtype.kind == "complex":  # cffi cannot pass one by value.
                operand = arguments.tensors[name] = Operand.of(name, boxed(_as_number(name, value)))
                kind = tensor_kind(operand)
                arguments.boxed.append(name)
            else:
                arguments.scalars[name] = convert_scalar(name, kind.dtype, value)
        elif value is not None and (isinstance(annotation, Tensor) or _is_tensor(value)):
            operand = arguments.tensors[name] = Operand.of(name, value)
            kind = tensor_kind(operand, annotation if isinstance(annotation, Tensor) else _UNDECLARED, named_sizes)
        else:
            arguments.keys[name] = None
            if name != receiver_of(signature):
                value, key = _with_slots(name, value, partial(slot, name))
                arguments.keys[name] = key, *(arguments.kinds[p] for p, (n, _) in arguments.routes.items() if n == name)
            arguments.kinds[name] = arguments.constants[name] = value
            continue
        arguments.kinds[name] = arguments.keys[name] = kind
    return arguments


def _refuse_symbolic(name: str, thing: object) -> None:
    for adapter in ADAPTERS:
        adapter.refuse_symbolic(name, thing)


def tensor_kind(
    operand: Operand, annotation: Tensor = _UNDECLARED, named_sizes: dict[str, tuple[str, int]] | None = None
) -> TensorKind:
    named_sizes = {} if named_sizes is None else named_sizes
    name, shape = operand.name, () if operand.is_zero_dim else operand.array.shape
    packing, dtype = operand.packing, operand.dtype
    if packing:
        shape, dtype = (packing.rows, packing.columns), packing.encoding.dtype
    if annotation.dtype not in (None, dtype):
        raise ArgumentError(f"`{name}` must have the dtype {annotation.dtype}, not {dtype}")
    if len(shape) > limits.RANK:
        raise ArgumentError(f"`{name}` has rank {len(shape)}, but a tensor has at most {limits.RANK} axes")
    if not annotation.accepts_rank(len(shape)):
        wanted = f"{len(annotation.axes)}{' or more' * annotation.open_ended}"
        raise ArgumentError(f"`{name}` must have rank {wanted}, but its shape is {list(shape)}")

    def axis(position: int, size: int) -> int | str | None:
        declared = annotation.declared(len(shape))[position]
        if isinstance(declared, str):
            owner, wanted = named_sizes.setdefault(declared, (name, size))
            if size != wanted:
                raise ArgumentError(
                    f'axis {position} of `{name}` has size {size}, but "{declared}" is {wanted} in `{owner}`'
                )
            return declared
        if isinstance(declared, int) and size != declared:
            raise ArgumentError(
                f"axis {position} of `{name}` must have size {declared}, but its shape is {list(shape)}"
            )
        return None if declared is Axis.DYNAMIC or (declared is None and size != 1) else size

    axes = tuple(map(axis, range(len(shape)), shape))
    if packing:
        return TensorKind(UINT8, (packing.size,), unit_stride=True, packing=packing)
    return TensorKind(dtype, axes, operand.has_unit_stride, max(shape, default=1) > LARGEST_AXIS)


def boxed(number: complex) -> Array:
    return np.array(number, np.complex128)


def _as_number(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    elif is_array(value) and (view := view_of(name, value)).ndim == 0:
        value = view.item()
    if not isinstance(value, bool | int | float | complex):
        raise ArgumentError(f"`{name}` must be a number, not {type(value).__name__}")
    return value


def _natural_dtype(number: complex) -> DType:
    if isinstance(number, complex):
        return COMPLEX128
    return BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else FP64


def convert_scalar(name: str, dtype: DType, value: Any) -> Number:
    """A float is truncated for an integer type. The kernel itself rounds to a narrow float type."""
    number = value if type(value) is int else _as_number(name, value)
    if dtype is BOOL:
        return bool(number)
    try:
        if dtype.kind == "float":
            return float(number)
        lowest, highest = _INTEGER_RANGES[dtype]
        if lowest <= (whole := math.trunc(number)) <= highest:
            return wrap(int(whole))  # A uint64 is passed as its bits.
    except (OverflowError, TypeError, ValueError):
        pass
    shown = f"an integer of {number.bit_length()} bits" if isinstance(number, int) and abs(number) >> 128 else number
    raise ArgumentError(f"`{name}` is {shown}, which does not fit in {dtype}")


_INTEGER_RANGES = {dtype: (dtype.lowest, dtype.highest) for dtype in DTYPES.values() if dtype.kind == "int"}


def _with_slots(name: str, value: Any, slot: Callable[[Any, str, Route], Placeholder]) -> tuple[Any, keys.Key]:
    """A constant in which slots stand for the tensors, and its key."""
    try:
        constant = mapped(value, name, _is_tensor, slot)
        return constant, keys.key(constant)
    except RecursionError:
        raise ArgumentError(f"`{name}` contains itself, or nests too deeply") from None
    except keys.NoKeyError as error:
        raise ArgumentError(
            f"`{name}` cannot be a value of type {error}; pass an array, a number, a string, a dtype, a function, "
            "or a list, tuple, dict or dataclass of those"
        ) from None
