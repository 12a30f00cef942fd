"""Building, printing and verifying graphs, and the strides of views."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from graph.running import new_graph
from tilec.graph import ops
from tilec.graph.ir import InvalidGraphError, Node, TensorType
from tilec.graph.planner import make_plan
from tilec.graph.printer import format_graph, format_plan
from tilec.graph.sizes import as_shape
from tilec.graph.verifier import verify
from tilec.ir.dtypes import FP32, INT32
from tilec.ir.index import Symbol, index


def two_layers():
    graph, add, x, w = new_graph(x=[Symbol("n", 1), 16], w=[32, 16])
    hidden = add(ops.Apply(FP32, "relu", (add(ops.Matmul(x, add(ops.Permute(w, (1, 0))))),)))
    graph.outputs = [add(ops.Matmul(hidden, w, alpha=0.5))]
    return graph


def test_a_graph_is_printed():
    assert format_graph(two_layers()).splitlines() == [
        "graph(%x: fp32[n, 16], %w: fp32[32, 16]):",
        "  %permute0: fp32[16, 32] strides [1, 16] = permute(x=%w, axes=[1, 0])",
        "  %matmul1: fp32[n, 32] = matmul(a=%x, b=%permute0)",
        "  %relu2: fp32[n, 32] = relu(args=[%matmul1])",
        "  %matmul3: fp32[n, 16] = matmul(a=%relu2, b=%w, alpha=0.5)",
        "  return %matmul3",
    ]


def test_a_plan_is_printed_and_leaves_its_graph_alone():
    graph = two_layers()
    before = format_graph(graph)
    assert format_plan(make_plan(graph, frozen=graph.inputs[1:])).splitlines() == [
        "constant %permute0: fp32[16, 32] strides [1, 16] = permute(x=%w, axes=[1, 0])",
        "constant %permute1: fp32[32, 16] = permute(x=%permute0, axes=[1, 0])",
        "constant %pack2: packed fp32[32, 16] = pack(x=%permute1)",
        "constant %permute3: fp32[16, 32] strides [1, 16] = permute(x=%w, axes=[1, 0])",
        "constant %pack4: packed fp32[16, 32] = pack(x=%permute3)",
        "arena of 128*n bytes",
        "  %relu2: fp32[n, 32] strides [32, 1] at 0",
        "%relu2 = fused_matmul_relu(%x, %pack2)",
        "%matmul3 = fused_matmul(%relu2, %pack4)",
        "return %matmul3",
    ]
    assert format_graph(graph) == before


def pack_an_activation(graph):
    packing = ops.Pack(graph.nodes[1])
    graph.nodes.insert(2, packed := Node("packed", packing, packing.infer(), graph.nodes[1].strides))
    graph.nodes[3].replace_operands({graph.nodes[1]: packed})


DAMAGES = {
    "%permute0 is not defined before it": lambda graph: graph.nodes.append(graph.nodes.pop(0)),
    "another node has its name": lambda graph: setattr(graph.nodes[1], "name", "x"),
    "%matmul3 is returned, but not defined": lambda graph: graph.nodes.pop(),
    r"%relu2 = relu: its type is int32\[n, 32\], but its op gives fp32": lambda graph: setattr(
        graph.nodes[2], "type", TensorType(INT32, graph.nodes[2].shape)
    ),
    "a stride for each axis": lambda graph: setattr(graph.nodes[2], "strides", ()),
    "cannot be multiplied": lambda graph: graph.nodes[1].replace_operands({graph.nodes[0]: graph.inputs[1]}),
    "%x is opaque": lambda graph: setattr(graph.inputs[0], "type", None),
    "only the inputs": lambda graph: graph.nodes.insert(0, graph.inputs.pop()),
    "%packed is packed": pack_an_activation,
}


@pytest.mark.parametrize(("message", "damage"), DAMAGES.items(), ids=range(len(DAMAGES)))
def test_the_verifier_finds(message, damage):
    verify(graph := two_layers())
    damage(graph)
    with pytest.raises(InvalidGraphError, match=message):
        verify(graph)


MISFITS = {
    "do not broadcast": lambda x, y: ops.Add(FP32, x, y),
    "cannot be reshaped": lambda x, y: ops.Reshape(x, as_shape([5])),
    "does not order the axes": lambda x, y: ops.Permute(x, (0, 0)),
    "out of range": lambda x, y: ops.Slice(x, 1, index(2), index(2)),
    "does not fit": lambda x, y: ops.Concat(FP32, (x, y), 0),
    "lacks an axis": lambda x, y: ops.Reduce(FP32, "sum", x, (2,)),
    "no function 'swish'": lambda x, y: ops.Apply(FP32, "swish", (x,)),
    "does not take 1 operands": lambda x, y: ops.Apply(FP32, "maximum", (x,)),
    "must be integers": lambda x, y: ops.Embedding(x, y),
}


@pytest.mark.parametrize(("message", "make"), MISFITS.items(), ids=range(len(MISFITS)))
def test_a_shape_rule_refuses(message, make):
    _, add, x, y = new_graph(x=[2, 3], y=[3, 2])
    with pytest.raises(InvalidGraphError, match=message):
        add(make(x, y))


def test_a_reshape_is_a_view_just_when_it_is_in_numpy():
    whole = np.arange(48).reshape(2, 1, 4, 6)
    arrays = [whole[..., ::2], whole[..., :3], whole[:, :, 1:3], np.broadcast_to(whole[0, :, :, :3], (2, 1, 4, 3))]
    shapes = [(24,), (2, 12), (8, 3), (6, 4), (1, 2, 2, 2, 3, 1), (4, 1, 6), (3, 8), (2, 2, 6)]
    outcomes = set()
    for array, order, shape in itertools.product(arrays, itertools.permutations(range(4)), shapes):
        array = array.transpose(order)
        *_, x = new_graph(x=array.shape)
        strides = ops.Reshape(x, as_shape(shape)).strides(as_shape(array.strides))
        outcomes.add(is_view := np.shares_memory(expected := array.reshape(shape), whole))
        assert (strides is not None) == is_view
        assert not is_view or all(n == 1 or a == b for n, a, b in zip(shape, strides, expected.strides, strict=True))
    assert outcomes == {False, True}


def test_the_graph_ir_imports_no_framework():
    modules = ", ".join(f"tilec.graph.{name}" for name in ("planner", "printer", "folding", "executor"))
    code = f"import sys, {modules}; assert not {{'torch', 'sympy'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
