"""From an ONNX file to a graph."""

from __future__ import annotations

import contextlib
import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from tilec.graph.building import RefusedError
from tilec.graph.ir import Constant, Graph, InvalidGraphError, Node, check
from tilec.graph.sizes import estimate, is_dynamic
from tilec.graph.writer import UnsupportedError, require
from tilec.interop.onnx import reading
from tilec.interop.onnx.building import GraphBuilder
from tilec.interop.onnx.converters import CONVERTERS
from tilec.interop.onnx.sizes import RestartError, input_shapes
from tilec.ir.index import Shape, product
from tilec.models.assembly import Imported, Reference, unsupported
from tilec_runtime.errors import ArgumentError, KernelError

OLDEST_OPSET, NEWEST_OPSET = 11, 29
"""The converters were written from the specifications of these and of those between."""
_REFERENCE_OPSET = 13  # ONNX's evaluator gives some ops their later meaning in earlier ones.
_DEEPEST_CALL = 32
_LARGEST_FOLDED = 256  # in elements

Values = MutableMapping[str, Any]
"""A node for each name, a list of nodes for a sequence, or `_LOST`."""
_LOST = object()
"""The value of an output whose op has been refused."""


class _Scope(NamedTuple):
    values: Values
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]
    """Those of the function that is being inlined, by name."""
    layer: str = ""
    depth: int = 0


def import_file(path: Path, example_inputs: Any, dynamic_shapes: Any) -> Imported:
    """Examples give the typical values of the dynamic sizes, and `dynamic_shapes` fixes some of those by name."""
    model, fixed = reading.read_model(path), dynamic_shapes or {}
    if not (isinstance(fixed, Mapping) and all(isinstance(n, int | np.integer) and n >= 0 for n in fixed.values())):
        raise ArgumentError(
            "an ONNX file has its dynamic shapes already; dynamic_shapes can only fix some, as in {'batch': 1}"
        )
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    shapes = input_shapes(model.graph, inputs, _by_name(example_inputs, [each.name for each in inputs]), fixed)
    arrays: dict[str, Any] = {}
    while True:
        try:
            return _Importer(model, path, arrays).imported(inputs, shapes)
        except RestartError as found:
            shapes = [tuple(size.substitute({found.symbol: found.value}) for size in shape) for shape in shapes]


def _by_name(examples: Any, names: list[str]) -> Mapping[str, Any]:
    if examples is None or isinstance(examples, Mapping):
        if unknown := set(examples or ()) - set(names):
            raise ArgumentError(f"the model has no input {min(unknown)!r}; it has {', '.join(names)}")
        return examples or {}
    listed = examples if isinstance(examples, tuple | list) else [examples]
    if len(listed) != len(names):
        raise ArgumentError(f"there are {len(listed)} example_inputs, but the model's inputs are {', '.join(names)}")
    return dict(zip(names, listed, strict=True))


class _Importer:
    """It goes on past an op that it refuses, so as to list them all."""

    def __init__(self, model: Any, path: Path, arrays: dict[str, Any]) -> None:
        self._model, self._path, self._arrays = model, path, arrays
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._problems: list[tuple[str, str, str]] = []

    def imported(self, inputs: Sequence[Any], shapes: Sequence[Shape]) -> Imported:
        graph, model, values = Graph(), self._model, dict[str, Any]()
        for each, shape in zip(inputs, shapes, strict=True):
            try:
                require(each.type.HasField("tensor_type"), "a value that is not a tensor")
                check(each.name not in values, "another input has its name")
                values[each.name] = graph.add_input(each.name, reading.dtype_of(each.type.tensor_type.elem_type), shape)
            except (UnsupportedError, InvalidGraphError) as error:
                values[each.name] = _LOST
                self._problems.append(("an input", _reason(error), each.name))
        self._g = GraphBuilder(graph)
        graph.outputs = self._graph(model.graph, _Scope(values, _opsets(model), {}))
        for each, value in zip(model.graph.output, graph.outputs, strict=True):
            if value is not _LOST and not isinstance(value, Node):
                self._problems.append(("an output", "tilec lacks it with a value that is not a tensor", each.name))
            elif isinstance(value, Node) and each.type.tensor_type.elem_type not in (0, reading.code_of(value.dtype)):
                self._problems.append(
                    ("an output", f"it is {value.dtype}, which is not what the file declares", each.name)
                )
        if self._problems:
            raise unsupported(str(self._path), self._problems)
        names = [each.name for each in model.graph.output]
        reference = Reference("ONNX's reference", partial(_reference, self._path.absolute(), [x.name for x in inputs]))
        return Imported(self._path.stem, graph, {}, names, self._g.requires.found, reference)

    def _graph(self, graph: Any, scope: _Scope) -> list[Any]:
        for tensor in graph.initializer:
            try:
                if tensor.name not in self._arrays or scope.depth:
                    array = reading.array_of(tensor, self._path)
                    self._arrays |= {} if scope.depth else {tensor.name: array}
                scope.values[tensor.name] = self._g.constant(array if scope.depth else self._arrays[tensor.name])
            except UnsupportedError as error:
                scope.values[tensor.name] = _LOST
                self._problems.append(("a constant", _reason(error), tensor.name))
        return self._nodes(graph.node, [each.name for each in graph.output], scope)

    def _nodes(self, nodes: Sequence[Any], outputs: Sequence[str], scope: _Scope) -> list[Any]:
        for node in _live(nodes, outputs):
            layer = scope.layer or node.name or next(filter(None, node.output))
            try:
                results = self._node(node, scope._replace(layer=layer))
                require(len(results) >= _output_count(node), "so many outputs")
            except (
                UnsupportedError,
                InvalidGraphError,
                RefusedError,
                KernelError,
                ArithmeticError,
                LookupError,
                TypeError,
                ValueError,
                AttributeError,
            ) as error:
                # A file may give an op anything, so the last of these are the file's fault too.
                self._problems.append((".".join(filter(None, [node.domain, node.op_type])), _reason(error), layer))
                results = [_LOST] * len(node.output)
            scope.values.update(zip(node.output, results, strict=False))
        return [self._value(name, scope) for name in outputs]

    def _value(self, name: str, scope: _Scope) -> Any:
        if name and name not in scope.values:
            raise ArgumentError(f"{self._path} is damaged: nothing gives `{name}` before it is used")
        return scope.values[name] if name else None

    def _node(self, node: Any, scope: _Scope) -> Sequence[Any]:
        domain, inputs = _domain(node.domain), [self._value(name, scope) for name in node.input]
        attributes = _resolved(node.attribute, scope.attributes)
        function: Any = self._functions.get((node.domain, node.op_type, node.overload))
        converter = None if function else CONVERTERS.get(f"{domain}.{node.op_type}" if domain else node.op_type)
        schema = (
            None if function or (domain and converter) else _schema(node.op_type, domain, scope.opsets.get(domain, 0))
        )
        is_branch = (domain, node.op_type) == ("", "If")
        if schema and not (converter or is_branch or schema.has_function or schema.has_context_dependent_function):
            raise UnsupportedError
        if any(each is _LOST for each in inputs):
            return [_LOST] * len(node.output)
        self._g.layer = self._g.requires.layer = scope.layer
        if is_branch:
            (condition,) = self._g.numbers(inputs[0], "conditions")
            check(scope.depth < _DEEPEST_CALL, "it nests too deeply")
            inner = scope._replace(values=ChainMap({}, scope.values), depth=scope.depth + 1)
            return self._graph(attributes["then_branch" if condition else "else_branch"].g, inner)
        if converter:
            self._g.opset, self._g.output_count = scope.opsets.get(domain, 0), _output_count(node)
            return self._converted(converter, inputs, attributes)
        if schema:
            function = _definition(schema, node, attributes, inputs, scope.opsets[domain])
            defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
        else:
            defaults = function.attribute_proto
        check(scope.depth < _DEEPEST_CALL, "it calls itself, or nests too deeply")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        given = {each.name: each for each in defaults} | attributes
        layer = scope.layer if schema else ""
        inner = _Scope(values, {**scope.opsets, **_opsets(function)}, given, layer, scope.depth + 1)
        return self._nodes(
            function.node, [own if name else "" for own, name in zip(function.output, node.output, strict=False)], inner
        )

    def _converted(self, converter: Callable[..., Any], inputs: list[Any], attributes: Mapping[str, Any]) -> list[Any]:
        known = _parameters(converter)
        for name in attributes:
            require(name in known, f"the attribute {name}")
        results = converter(self._g, *inputs, **{name: self._attribute(each) for name, each in attributes.items()})
        return list(map(self._folded, results if isinstance(results, tuple) else [results]))

    def _attribute(self, attribute: Any) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return reading.array_of(value, self._path)
        if isinstance(value, list):
            return [each.decode() if isinstance(each, bytes) else each for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def _folded(self, value: Any) -> Any:
        """What comes of a shape's static sizes alone is a constant, though the shape has dynamic ones too."""
        if not (isinstance(value, Node) and self._g.values.is_from_sizes(value)) or any(map(is_dynamic, value.shape)):
            return value
        known = self._g.values.known(value) if estimate(product(value.shape)) <= _LARGEST_FOLDED else None
        return value if known is None else self._g(Constant(np.array(known, order="C")))


def _reason(error: Exception) -> str:
    if isinstance(error, UnsupportedError):
        return f"tilec lacks it with {error}" if error.args else "tilec lacks it"
    return f"it is malformed: {str(error).partition(chr(10))[0]}"


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(owner: Any) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in owner.opset_import}


def _output_count(node: Any) -> int:
    return max((k + 1 for k, name in enumerate(node.output) if name), default=0)


def _live(nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
    """Those that the outputs need."""
    needed, kept = set(filter(None, outputs)), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed |= _names_read(node)
    return kept[::-1]


def _names_read(node: Any) -> set[str]:
    graphs = [each.g for each in node.attribute if each.HasField("g")]
    inner = (name for graph in graphs for each in graph.node for name in _names_read(each))
    return {*node.input, *inner, *(each.name for graph in graphs for each in graph.output)} - {""}


def _resolved(attributes: Sequence[Any], of_caller: Mapping[str, Any]) -> dict[str, Any]:
    """One that refers to an attribute which the function's caller has not given is left out."""
    found = {each.name: of_caller.get(each.ref_attr_name) if each.ref_attr_name else each for each in attributes}
    return {name: each for name, each in found.items() if each is not None}


@cache
def _parameters(converter: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(converter).parameters)


@cache
def _schema(op: str, domain: str, opset: int) -> Any:
    try:
        schema = onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        raise UnsupportedError from None
    if not domain:
        require(
            max(schema.since_version, opset * (opset > onnx.defs.onnx_opset_version())) <= NEWEST_OPSET,
            f"opset {opset}, which is too new",
        )
        is_as_later = (
            opset >= OLDEST_OPSET or onnx.defs.get_schema(op, OLDEST_OPSET).since_version == schema.since_version
        )
        require(is_as_later, f"opset {opset}; onnx.version_converter can make the file one of {OLDEST_OPSET} or later")
    return schema


def _definition(schema: Any, node: Any, attributes: Mapping[str, Any], inputs: Sequence[Any], opset: int) -> Any:
    """The function by which ONNX defines an op, which may depend on the op's attributes and on its inputs' types."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    names = [f"x{k}" * (x is not None) for k, x in enumerate(inputs)]
    call = helper.make_node(node.op_type, names, node.output, domain=node.domain)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [
        helper.make_tensor_type_proto(reading.code_of(x.dtype), [str(n) if n.symbols else n.constant for n in x.shape])
        if x
        else onnx.TypeProto()
        for x in inputs
    ]
    text = b""
    with contextlib.suppress(RuntimeError):
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [each.SerializeToString() for each in types]
        )
    function = onnx.FunctionProto.FromString(text)
    require(function.node, "these arguments")
    return function


def _reference(path: Path, names: list[str]) -> Callable[..., list[Any]] | None:
    from onnx.reference import ReferenceEvaluator  # It is slow to import.

    if not path.is_file():
        return None
    model = reading.read_model(path)
    for tensor in (each for each in model.graph.initializer if each.data_location == onnx.TensorProto.EXTERNAL):
        tensor.CopyFrom(onnx.numpy_helper.from_array(reading.array_of(tensor, path), tensor.name))
    try:
        if _opsets(model).get("", _REFERENCE_OPSET) < _REFERENCE_OPSET:
            model = onnx.version_converter.convert_version(model, _REFERENCE_OPSET)
        evaluator = ReferenceEvaluator(model)
    except RuntimeError:  # It lacks an op, such as one of ONNX Runtime's own.
        return None
    return lambda *arrays: list(map(np.asarray, evaluator.run(None, dict(zip(names, arrays, strict=True)))))
