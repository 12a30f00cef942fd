"""Calls of a compiled model."""

import mmap
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec
from onnx_models import encoder_inputs, normal, reference, save
from tilec_runtime.build import toolchain


def test_every_size_agrees_with_one_build_and_one_call_into_c(model, source, monkeypatch):
    monkeypatch.setattr(toolchain, "build", None)
    monkeypatch.setattr(tilec.Kernel, "lower", None)
    for sizes in ((2, 9), (1, 1), (3, 40), (1, 17), (70, 1), (2, 9)):
        inputs = encoder_inputs(*sizes)
        for result, expected in zip(model(*inputs), reference(source, *inputs), strict=True):
            assert_allclose(result, expected, atol=2e-5)


def test_attention_that_is_written_out_takes_one_kernel_and_its_projections_another(model):
    names = [call.name for call in model.module.calls]
    assert names.count("fused_matmul_softmax_product") == names.count("fused_matmul") == 1 and len(names) == 4


@pytest.mark.one_target
def test_other_targets_and_the_interpreter_agree(model, backend):
    inputs = encoder_inputs(3, 21)
    assert_allclose(model.options(**backend)(*inputs)[0], model(*inputs)[0], atol=2e-5)


def test_threads_change_no_bit(model):
    inputs = encoder_inputs(60, 40)
    assert_array_equal(model.options(threads=1)(*inputs)[0], model.options(threads=5)(*inputs)[0])


def test_inputs_come_by_name_and_with_any_strides(model):
    ids, mask = encoder_inputs(4, 6)
    expected = model(ids, mask)[0]
    assert_array_equal(model(mask=np.asfortranarray(mask), ids=ids.astype(">i8"))[0], expected)
    assert_array_equal(model(np.repeat(ids, 2, 1)[:, ::2], mask=mask)[0], expected)
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["ids", "mask", "hidden", "pooled"]


def test_tensors_give_tensors(model):
    torch = pytest.importorskip("torch")
    ids, mask = encoder_inputs(4, 6)
    hidden, _ = model(torch.from_numpy(ids), torch.from_numpy(mask).requires_grad_())
    assert isinstance(hidden, torch.Tensor)
    assert_array_equal(hidden, model(ids, mask)[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ids, mask: (ids,), r"encoder\(ids, mask\) needs a value for `mask`"),
        (lambda ids, mask: (ids, mask, mask), "takes 2 inputs, but got 3"),
        (lambda ids, mask: (ids.astype(np.int32), mask), "`ids` must have the dtype int64, not int32"),
        (lambda ids, mask: (ids[0], mask), r"`ids` must have the shape \[batch, length\], not \[6\]"),
        (lambda ids, mask: (ids, mask[:, 1:]), r"length is 6 in `ids`, but it has \[4, 5\]"),
        (lambda ids, mask: (ids[:0], mask[:0]), "when batch is 0"),
        (lambda ids, mask: encoder_inputs(1, 41), "when length is 41.*nearest that it takes is 40"),
        (lambda ids, mask: ("text", mask), "must be a NumPy array or a torch tensor"),
    ],
)
def test_wrong_arguments_are_named(model, change, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        model(*change(*encoder_inputs(4, 6)))


@pytest.mark.parametrize("token", [50, -51, 2**40])
def test_an_index_out_of_range_names_its_layer_and_harms_no_later_call(model, token):
    ids, mask = encoder_inputs(4, 6)
    expected = model(ids, mask)[0]
    with pytest.raises(tilec.KernelError, match=f"in tokens: .*{token}"):
        model(np.where(ids == ids[2, 3], token, ids), mask)
    assert_array_equal(model(ids, mask)[0], expected)


def test_results_are_new_and_apart_even_if_they_are_inputs_or_constants(tmp_path):
    text = """same (float[n] x) => (float[n] a, float[n] b, float[3] c, int64[1] d) {
        a = Identity(x) b = Identity(x) c = Identity(w) d = Shape(x) }"""
    model, x = tilec.compile(save(tmp_path / "same.onnx", text, w=normal(3))), normal(5)
    for _ in range(2):
        results = model(x)
        for result, expected in zip(results, (normal(5), normal(5), normal(3), [5]), strict=True):
            assert_array_equal(result, expected)
            result[...] = 0


@pytest.mark.parametrize(("bits", "most_error", "most_bytes"), [(8, 0.02, 0.3), (4, 0.15, 0.2)])
def test_bits_round_the_weights_of_products(tmp_path, bits, most_error, most_bytes):
    text = "layer (float[n, 256] x) => (float[n, 96] y) { y = MatMul(x, w) }"
    path = save(tmp_path / "layer.onnx", text, w=(w := normal(256, 96)))
    model = tilec.compile(path, bits=bits)
    assert len(model.weights) < most_bytes * w.nbytes
    for x in (normal(1, 256), normal(19, 256)):
        assert 1e-4 < np.linalg.norm(model(x) - x @ w) / np.linalg.norm(x @ w) < most_error
        assert_allclose(model(x), model.options(interpret=True)(x), atol=1e-3)
    with pytest.raises(tilec.ArgumentError, match="bits must be 8, 4 or None"):
        tilec.compile(path, bits=16)


def test_a_model_can_be_pickled(model):
    inputs = encoder_inputs(2, 5)
    assert_array_equal(pickle.loads(pickle.dumps(model))(*inputs)[1], model(*inputs)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_four_threads_share_it_and_memory_stays_flat(model, pytestconfig):
    cases = [encoder_inputs(1 + k % 3, 1 + k) for k in range(12)]
    expected, together = [model(*inputs)[1] for inputs in cases], threading.Barrier(4)

    def serve(calls):
        together.wait()
        return all((model(*cases[k % 12])[1] == expected[k % 12]).all() for k in range(calls))

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(serve, [500] * 4))
        before = resident()
        assert all(pool.map(serve, [25_000 if pytestconfig.getoption("exhaustive") else 2500] * 4))
    assert resident() - before < 1 << 20
