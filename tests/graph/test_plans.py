"""Graphs that are built by hand, planned and run agree with NumPy."""

import itertools
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from graph.running import Model, external, new_graph, normal
from tilec import KernelError
from tilec.graph import ops
from tilec.graph.building import RefusedError
from tilec.graph.folding import recipes
from tilec.graph.ir import Constant, External, Node
from tilec.graph.memory import live_ranges
from tilec.graph.planner import make_plan
from tilec.graph.sizes import FloatSymbol, as_shape
from tilec.ir.dtypes import FP16, FP32, INT64
from tilec.ir.index import ONE, ZERO, Symbol, index, product


@pytest.fixture
def _interpreted(monkeypatch):
    monkeypatch.setenv("TILEC_INTERPRET", "1")


interpreted = pytest.mark.usefixtures("_interpreted")


def test_equal_layers_share_a_kernel_that_serves_every_size():
    n, gain = Symbol("n", 1), FloatSymbol("gain")
    graph, add, x, w = new_graph(x=[n, 12], w=[12, 12])
    for _ in range(3):
        x = add(ops.Apply(FP32, "tanh", (add(ops.Multiply(FP32, add(ops.Matmul(x, w)), gain)),)))
    graph.outputs = [x, index(n) * 2]
    model = Model(graph, {w: normal(12, 12)}, {n: 5, gain: 1.0})
    assert len(model.kernel_names) == 3 and len({call.text for call in model.plan.kernel_calls}) == 1
    for rows, factor in ((5, 0.5), (70, 0.25), (1, 0.1), (5, 0.5)):
        expected = normal(rows, 12)
        result, twice = model(expected, bindings={n: rows, gain: factor})
        for _ in range(3):
            expected = np.tanh(expected @ normal(12, 12) * factor)
        assert_allclose(result, expected, atol=1e-5)
        assert twice == 2 * rows


@interpreted
def test_a_frozen_convolution_takes_in_its_padding_and_its_batch_norm():
    graph, add, x, *parameters = new_graph(x=[2, 3, 6, 5], w=[8, 3, 3, 3], gain=[8], mean=[8], variance=[8])
    w, gain, mean, variance = parameters
    padded = add(ops.Pad(x, ((ONE, ZERO), (ZERO, index(2)))))
    y = add(ops.Convolution(padded, w, None, w.shape[2:], (ONE, ONE), ((ZERO, ZERO),) * 2, (ONE, ONE)))
    graph.outputs = [add(ops.BatchNorm(y, gain, None, mean, variance, 1e-3))]
    arrays = normal(8, 3, 3, 3), *normal(2, 8), normal(8) ** 2 + 0.5
    model = Model(graph, dict(zip(parameters, arrays, strict=True)))
    assert model.kernel_names == ["fused_convolution"] and "rsqrt" not in model.plan.kernel_calls[0].text
    windows = sliding_window_view(np.pad(image := normal(2, 3, 6, 5), [(0, 0), (0, 0), (1, 0), (0, 2)]), (3, 3), (2, 3))
    sums = np.einsum("nchwij,ocij->nhwo", windows, arrays[0])
    expected = (sums - arrays[2]) / np.sqrt(arrays[3] + 1e-3) * arrays[1]
    assert_allclose(model(image)[0], expected.transpose(0, 3, 1, 2), atol=1e-4)


@interpreted
def test_constants_are_folded_with_each_ops_rounding():
    graph, add, x, w = new_graph(x=[3], w=[4, 3])
    row = add(ops.Select(add(ops.Copy(FP16, w)), 0, index(-1)))
    total = add(ops.Add(FP32, add(ops.Add(FP32, row, add(ops.Arange(FP32, index(3))))), add(Constant(normal(1)))))
    graph.outputs = [add(ops.Multiply(FP32, x, total))]
    model = Model(graph, {w: normal(4, 3)})
    assert model.kernel_names == ["fused_multiply"] and len(model.constants) == 1
    expected = normal(4, 3).astype(np.float16)[-1] + np.arange(3, dtype=np.float32) + normal(1)
    assert_array_equal(model(normal(3))[0], normal(3) * expected)


def test_graphs_that_fold_the_same_agree_on_its_recipe():
    def digest(name, factor):
        graph, add, x, w = new_graph(**{"x": [3], name: [3]})
        graph.outputs = [add(ops.Add(FP32, x, add(ops.Multiply(FP32, w, factor))))]
        (recipe,) = recipes(make_plan(graph, [w])).values()
        return recipe.digest

    assert digest("w", 0.0) == digest("v", 0.0) != digest("w", -0.0)


@interpreted
@pytest.mark.parametrize("order", "CF")
def test_views_need_no_kernel_whatever_strides_their_base_turns_out_to_have(order):
    start = Symbol("start", typical=1)
    graph, add, x = new_graph(x=[6, 4])
    rows = add(ops.Slice(x, 0, index(start), index(2), index(2)))
    column = add(ops.Select(add(ops.Permute(rows, (1, 0))), 0, -index(start)))
    graph.outputs = [add(ops.Expand(column, as_shape([3, 2])))]
    model, array = Model(graph), np.asarray(normal(6, 4), order=order)
    assert not model.plan.calls
    for at in (0, 1, 3):
        (result,) = model(array, bindings={start: at})
        assert_array_equal(result, np.broadcast_to(array[at::2][:2, -at], (3, 2)))
        assert np.shares_memory(result, array) == (order == "C")


@interpreted
def test_a_reshape_that_the_chosen_layout_forbids_is_computed():
    graph, add, x = new_graph(x=[3, 4])
    flat = add(ops.Reshape(add(ops.Permute(x, (1, 0))), as_shape([12])))
    graph.outputs = [add(ops.AlongAxis(FP32, "cumsum", flat, 0))]
    assert_allclose(Model(graph)(normal(3, 4))[0], normal(3, 4).T.cumsum(), atol=1e-5)


@interpreted
def test_an_external_call_sees_declared_strides_in_memory_of_its_own():
    seen = []

    def negated(array):
        seen.append(array)
        return -array

    graph, add, x = new_graph(x=[3, 4])
    doubled = add(ops.Multiply(FP32, add(ops.Permute(x, (1, 0))), 2))
    graph.outputs = [add(ops.Reduce(FP32, "sum", external(graph, negated, doubled), (0, 1)))]
    model = Model(graph)
    for array in (normal(3, 4), normal(3, 4) + 1):
        assert_allclose(model(array)[0], -2 * array.sum(), rtol=1e-5)
    assert seen[0].flags.c_contiguous
    assert_array_equal(seen[0], normal(3, 4).T * 2)


@interpreted
@pytest.mark.parametrize("reads_the_old", [False, True])
def test_an_input_is_updated_in_place_unless_its_old_value_is_read(reads_the_old):
    graph, add, cache, row = new_graph(cache=[5, 3], row=[1, 3])
    new = add(ops.UpdateSlice(cache, row, 0, index(2), index(3)))
    graph.outputs = [add(ops.Add(FP32, new, cache if reads_the_old else 1))]
    graph.nodes.append(Node("write_back", External(np.copyto, (cache, new), role="write_back")))
    model, array, expected = Model(graph), normal(5, 3), normal(5, 3)
    assert (model.plan.calls == model.plan.kernel_calls) != reads_the_old
    expected[2] = normal(1, 3)
    assert_array_equal(model(array, normal(1, 3))[0], expected + (normal(5, 3) if reads_the_old else 1))
    assert_array_equal(array, expected)


def test_repeats_and_merged_axes_do_not_cost_kernels():
    graph, add, x, w = new_graph(x=[2, 5, 4], w=[4, 6])
    products = [add(ops.Matmul(add(ops.Reshape(x, as_shape([10, 4]))), w)) for _ in range(2)]
    graph.outputs = [add(ops.Add(FP32, *(add(ops.Reshape(each, as_shape([2, 5, 6]))) for each in products)))]
    (call,) = make_plan(graph).calls
    assert call.text.count("@ ") == 1 and "reshape" not in call.text


@interpreted
def test_an_index_out_of_range_fails():
    graph, add, table = new_graph(table=[4, 3])
    graph.outputs = [add(ops.Embedding(table, graph.add_input("ids", INT64, [2])))]
    model = Model(graph)
    assert_array_equal(model(normal(4, 3), np.array([3, 0]))[0], normal(4, 3)[[3, 0]])
    with pytest.raises(KernelError):
        model(normal(4, 3), np.array([-1, 0]))


def test_the_node_that_the_compiler_refuses_is_named():
    graph, add, x = new_graph(x=[4])
    inverted = add(ops.Apply(FP32, "bitwise_not", (add(ops.Apply(FP32, "exp", (x,))),)))
    graph.outputs = [add(ops.Add(FP32, inverted, 1))]
    with pytest.raises(RefusedError) as caught:
        Model(graph)
    assert list(caught.value.reasons) == [inverted.name]


@pytest.mark.parametrize("seed", range(5))
def test_tensors_that_are_live_together_lie_apart_at_every_size(seed):
    chooser, n, m = random.Random(seed), Symbol("n", 0, typical=9), Symbol("m", 0, typical=3)
    graph, add, x = new_graph(x=[4, 4])
    values, sizes = [x], [3, 4, 50, n, m, index(n) * m]
    for _ in range(30):
        a = chooser.choice(values[-6:])
        shape = a.shape[1], index(chooser.choice(sizes))
        product_ = add(ops.Matmul(a, graph.add_input(f"w{len(values)}", FP32, shape)))
        values.append(add(ops.Permute(product_, (1, 0))) if chooser.random() < 0.5 else product_)
    graph.outputs = [add(ops.Reduce(FP32, "sum", each, (0,))) for each in chooser.sample(values, 12)]
    plan = make_plan(graph)
    live, offsets = live_ranges(plan.calls, plan.layouts), plan.arena.offsets
    for bindings in ({n: 9, m: 3}, {n: 1, m: 100}, {n: 0, m: 7}):
        starts = {node: offset.evaluate(bindings) for node, offset in offsets.items()}
        ends = {node: starts[node] + 4 * product(node.shape).evaluate(bindings) for node in offsets}
        assert max(ends.values()) <= plan.arena.size.evaluate(bindings)
        assert not any(start % 64 for start in starts.values())
        for a, b in itertools.combinations(offsets, 2):
            assert min(ends[a], ends[b]) <= max(starts[a], starts[b]) or not set(live[a]) & set(live[b])
    assert len(set(offsets.values())) < len(offsets)
