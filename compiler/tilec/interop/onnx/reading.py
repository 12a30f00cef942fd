"""Reads an ONNX file and its tensors."""

from __future__ import annotations

from collections.abc import MutableSequence
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from tilec.graph.arrays import Array
from tilec.graph.writer import UnsupportedError
from tilec.ir.dtypes import DTYPES, DType
from tilec_runtime.errors import ArgumentError

_OWN_NAMES = {"FLOAT": "fp32", "DOUBLE": "fp64", "FLOAT16": "fp16", "BFLOAT16": "bf16"}
_ONNX_NAMES = {code: name for name, code in onnx.TensorProto.DataType.items()}
_DTYPES = {
    code: DTYPES[own] for code, name in _ONNX_NAMES.items() if (own := _OWN_NAMES.get(name, name.lower())) in DTYPES
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise UnsupportedError(f"the dtype {_ONNX_NAMES.get(code, str(code)).lower()}")
    return _DTYPES[code]


def code_of(dtype: DType) -> int:
    return int(_CODES[dtype])


def read_model(path: Path) -> Any:
    """Without its external data."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # Each implementation of protobuf has an exception of its own.
        raise ArgumentError(f"{path} is truncated, damaged or not an ONNX file ({error})") from None
    if not (model.graph.output and model.opset_import):
        raise ArgumentError(f"{path} is truncated, damaged or not an ONNX file (it lacks outputs or an opset)")
    if not _has_only_text(model):
        raise ArgumentError(f"{path} is damaged: it has a name that is not UTF-8")
    return model


def _has_only_text(message: Any) -> bool:
    """Protobuf gives bytes for a string that it cannot decode."""
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_MESSAGE or (field.type == field.TYPE_STRING and field.name != "doc_string"):
            value = getattr(message, field.name)
            items = value if isinstance(value, MutableSequence) else [value] * message.HasField(field.name)
            if any(isinstance(each, bytes) or not (isinstance(each, str) or _has_only_text(each)) for each in items):
                return False
    return True


def array_of(tensor: Any, model: Path) -> Array:
    """The value of a `TensorProto` of the model in that file."""
    dtype = dtype_of(tensor.data_type)
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = _external_data(tensor, model)
            tensor = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        array: Array = numpy_helper.to_array(tensor).view(dtype.numpy)
    except (ValueError, TypeError, onnx.checker.ValidationError) as error:
        raise ArgumentError(f"{model} is damaged: its tensor {tensor.name!r} cannot be read ({error})") from None
    return array


def _external_data(tensor: Any, model: Path) -> bytes:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location, start = Path(fields.get("location", "")), int(fields.get("offset", 0))
    # A download cache links a model and its data into a folder from another, which holds them both.
    path, folders = (model.parent / location).resolve(), (model.parent.resolve(), model.resolve().parent)
    if location.is_absolute() or ".." in location.parts or not any(map(path.is_relative_to, folders)):
        raise ArgumentError(f"{model} has its tensor {tensor.name!r} in {str(location)!r}, which is outside its folder")
    if not path.is_file():
        raise ArgumentError(
            f"{model} has its tensor {tensor.name!r} in {model.parent / location}, and there is no such file"
        )
    try:
        length = int(fields.get("length", path.stat().st_size - start))
        if not 0 <= start <= start + length <= path.stat().st_size:
            raise ArgumentError(f"{model.parent / location} is truncated: it does not hold all of {tensor.name!r}")
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)
    except OSError as error:
        raise ArgumentError(f"cannot read {model.parent / location}: {error.strerror}") from None
