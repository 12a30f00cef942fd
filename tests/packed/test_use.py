"""Packed matrices in kernels, tools and gradients, and what is refused."""

import copy
import ctypes
import pickle
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import tilec
from snippets import sample

W = tilec.pack(sample((70, 45), np.float32), bits=4)
DENSE = np.asarray(W)
X = sample((3, 5, 45), np.float32, seed=1)


def kernel(body, parameters="x, w"):
    return tilec.loads(f"@jit\ndef k({parameters}):\n" + "".join(f"    {line}\n" for line in body.split("; "))).k


USES = [
    "return relu(x @ w.T + 1), w @ x[0, 0], w @ x.mT, x[0, 0, :7] @ w[3:10], w[:, 4] @ w",
    "return w[5], w[2:60:3, 1::2], w[-1, 2], index_select(w, 0, arange(4) * 9), sum(w * w, 0), einsum('bsk,nk', x, w)",
    "y = zeros([3, 8, 70], DT_FP32); for i in loop(3): y[i] += view(x[i], [8, 45], [0, 0], [i, 9 * i]) @ w.T; return y",
    "set_cube_tile_shapes(2, 8, 8); return cast(x, DT_FP64) @ w.T, matmul(cast(x, DT_BF16), w, DT_FP16, b_trans=True)",
]  # fmt: skip


@pytest.mark.one_target
@pytest.mark.parametrize("body", USES, ids=range(len(USES)))
def test_it_means_the_dequantised_matrix(body, backend):
    k = kernel(body)
    results, expected = k.options(**backend)(X, W), k.options(interpret=True)(X, DENSE)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4 if np.asarray(wanted).itemsize > 2 else 2e-2)


def test_rounding_agrees_with_the_interpreter_on_awkward_values(target):
    k = kernel(
        "return matmul(view(x, [3, 8, 45], [0, 0, 0]), w, b_trans=True, round_to_int8=True), "
        "matmul(x, w.T, round_to_int8=True)"
    )
    x = X.copy()
    x[0, 0], x[0, 1, 3], x[0, 2, 40], x[0, 3] = 0, np.nan, np.inf, 1e-44
    for result, wanted in zip(k.options(target=target.name)(x, W), k.options(interpret=True)(x, W), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4)
    assert np.isnan(result[0, 1:3]).all() and 1e-4 < np.abs(result - x @ DENSE.T)[1:].max() < 1


@pytest.mark.parametrize("bits", range(4, 9))
@pytest.mark.parametrize("options", [{}, {"offsets": True, "group": 16}, {"group": 45}], ids=str)
@pytest.mark.parametrize("magnitude", [1e-12, 1, 1e12])
def test_rounding_a_matrix_moves_no_element_by_more_than_a_step(bits, options, magnitude):
    matrix = sample((19, 45), np.float32) * magnitude * (np.arange(19) > 0)[:, None]
    error = np.abs(np.asarray(tilec.pack(matrix, bits=bits, **options)) - matrix)
    assert (error <= 1.1 * np.abs(matrix).max(1, keepdims=True) / 2 ** (bits - 1)).all()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize(("factor", "shift"), [(1e-4, 0), (1e-6, 0), (1e-20, 0), (1e9, 0), (1e-2, 1000.2)])
def test_each_group_keeps_its_bits_whatever_the_others_hold(bits, offsets, factor, shift):
    groups = np.tile(np.linspace(-1, 0.9, 32, dtype=np.float32), (40, 2, 1))
    assert tilec.pack(groups.reshape(40, 64), bits=bits, offsets=offsets)._packing.encoding.scale_type == "f16"
    groups[37, 1] = groups[37, 1] * factor + shift
    rounded = np.asarray(tilec.pack(groups.reshape(40, 64), bits=bits, offsets=offsets)).reshape(groups.shape)
    steps = np.ptp(groups, -1) / (2**bits - 1) if offsets else np.abs(groups).max(-1) / 2 ** (bits - 1)
    assert (np.abs(rounded - groups).max(-1) <= 1.1 * steps).all()


def test_it_is_a_copy_that_travels_and_cannot_be_written():
    class Layer(NamedTuple):
        w: tilec.Packed

    matrix = DENSE.copy()
    packed, k = tilec.pack(matrix), kernel("return x @ layers[0].w.T", "x, layers")
    matrix[:] = 0
    for each in (packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed), W):
        np.testing.assert_allclose(k(X, [Layer(each)]), X @ DENSE.T, atol=1e-4)
    assert packed.data.readonly
    with pytest.raises(tilec.CompileError, match="cannot be written"):
        kernel("w[0] = 1")(X, W)


def test_empty_ones_work():
    for shape in [(0, 45), (3, 0)]:
        result = kernel("return x @ w.T")(np.ones((2, shape[1]), np.float32), tilec.pack(np.ones(shape), bits=4))
        assert result.shape == (2, shape[0]) and not result.any()


def test_gradients_pass_through_its_products_and_print_as_source():
    k = kernel("return tanh(x @ w.T) @ w + w[3]")
    tilec.check_grad(k, X, W)
    gradient = tilec.grad(k, "x")
    again = tilec.loads(gradient.emit(X, W, grad_outputs=X, stage="source")).k_grad
    np.testing.assert_allclose(again.options(interpret=True)(X, W, X), gradient(X, W, X), atol=1e-3)
    with pytest.raises(tilec.CompileError, match="round_to_int8 has no derivative"):
        tilec.grad(kernel("return matmul(x, w.T, round_to_int8=True)"))(X, W, X @ DENSE.T)


def test_a_rounded_product_prints_as_source():
    k = kernel("return matmul(x, w.T, round_to_int8=True)").options(interpret=True)
    np.testing.assert_array_equal(tilec.loads(k.emit(X, W, stage="source")).k.options(interpret=True)(X, W), k(X, W))


def test_explain_says_how_it_is_read(capsys):
    tilec.explain(kernel("y = relu(x @ w.T); return y, w + 1"), X, W)
    said = " ".join(capsys.readouterr().out.split())
    assert "4-bit codes with a scale for each 32" in said and "unpacked whole" in said


def test_an_exported_kernel_takes_its_bytes(tmp_path):
    k = kernel("return matmul(x, w.T, round_to_int8=True) @ w + w[1]")
    tilec.export(k.options(target="scalar"), X[0], W, output=tmp_path)
    subprocess.run(
        ["cc", "-O1", "-Wall", "-Werror", "-pthread", "-shared", "-fPIC", "k.c", "-o", "k.so", "-lm"],
        cwd=tmp_path,
        check=True,
    )
    x, y, size = X[0], np.empty((5, 45), np.float32), ctypes.c_int64
    x_at, w_at, y_at = (ctypes.c_void_p(np.asarray(each).ctypes.data) for each in (x, W.data, y))
    assert ctypes.CDLL(tmp_path / "k.so").tilec_k(x_at, size(5), size(45), w_at, y_at, size(45), 2) == 0
    np.testing.assert_allclose(y, k.options(interpret=True)(x, W), atol=1e-3)


CODES, SCALES = np.ones((2, 64), np.int8), np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (X, {}, "two axes"),
        (DENSE.astype(np.float64), {}, "not float64"),
        (DENSE, {"bits": 3}, "from 4 to 8"),
        (DENSE, {"bits": 4, "group": 10}, "multiple of 16"),
        (DENSE, {"group": 32}, "give bits too"),
        (DENSE * np.nan, {"bits": 4}, "value nan"),
        (DENSE, {"scales": SCALES}, "integer codes"),
        (CODES, {}, "need scales"),
        (CODES, {"scales": SCALES, "group": 16}, r"shape \[2, 4\]"),
        (CODES, {"scales": SCALES * np.inf}, "finite"),
        (CODES * 8, {"scales": SCALES, "bits": 4}, "from -8 to 7"),
    ],
)
def test_a_bad_matrix_is_named(matrix, options, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        tilec.pack(matrix, **options)


def test_a_bad_use_is_named():
    with pytest.raises(tilec.CompileError, match="needs a packed matrix of codes"):
        kernel("return matmul(x, w.T, round_to_int8=True)")(X, DENSE)
    with pytest.raises(tilec.ArgumentError, match="must have size 3, but its shape is \\[70, 45\\]"):
        kernel("return x", "x, w: Tensor([3, 45])")(X, W)
    with pytest.raises(tilec.ArgumentError, match="not Packed"):
        kernel("return x")(DENSE, W, out=W)


def test_a_bad_file_is_named(tmp_path):
    gguf = pytest.importorskip("gguf")
    from packed.files import random_blocks, write_gguf

    kind = gguf.GGMLQuantizationType.Q2_K
    path = write_gguf(tmp_path / "w.gguf", {"w": (random_blocks(kind, 4, 256), kind)}, metadata={"words": ["a"] * 9})
    with pytest.raises(tilec.ArgumentError, match=r"w in .* type Q2_K"):
        tilec.read_gguf(path)
    whole = path.read_bytes()
    for size in range(4, len(whole) - 32, 7):
        path.write_bytes(whole[:size])
        with pytest.raises(tilec.ArgumentError, match="truncated"):
            tilec.read_gguf(path)
    with pytest.raises(tilec.ArgumentError, match="not a GGUF file"):
        tilec.read_gguf(__file__)
