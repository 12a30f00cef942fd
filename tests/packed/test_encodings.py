"""Every encoding, on every target, against the `gguf` package's decoder and NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tilec
from snippets import guarded

gguf = pytest.importorskip("gguf")
from packed.files import random_blocks, write_gguf  # noqa: E402

program = tilec.loads("""
@jit
def everything(x, y, rows, w):
    rounded = matmul(x, w, b_trans=True, round_to_int8=w.is_quantized)
    return w[rows], x @ w.T, y @ w, rounded
""")
TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]


def rounded(x):
    groups = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
    steps = np.abs(groups).max(-1, keepdims=True) / np.float32(127)
    return (np.rint(groups / steps) * steps).reshape(len(x), -1)[:, : x.shape[1]]


def assert_means(packed, matrix, backend, is_quantised=True):
    """Some rows stream the matrix, and more go through the room. Extreme ones would overflow a narrow sum."""
    np.testing.assert_array_equal(np.asarray(packed), matrix)
    random, (rows, columns), wide = np.random.default_rng(1), matrix.shape, matrix.astype(np.float64)
    for count in (2, 3, 23):
        x, y = (random.standard_normal((count, size), np.float32) for size in (columns, rows))
        x[0], x[1] = np.sign(wide[0]) + (wide[0] == 0), -3
        picked = np.array([rows - 1, 0, -2, 17])
        side = "first" if count == 2 else "last"
        fenced = tilec.Packed(packed._packing, guarded(packed._data, side))
        results = program.everything.options(**backend)(guarded(x, side), guarded(y, side), picked, fenced)
        np.testing.assert_array_equal(results[0], matrix[picked])
        factors = [(x, wide.T), (y, wide), (rounded(x) if is_quantised else x, wide.T)]
        for result, (left, right) in zip(results[1:], factors, strict=True):
            assert (
                np.abs(result - left @ right) <= 2e-6 * np.abs(left).sum(1, keepdims=True) * np.abs(right).max()
            ).all()


@pytest.mark.one_target
@pytest.mark.parametrize("name", TYPES)
def test_a_type_of_gguf(name, backend, tmp_path):
    kind = gguf.GGMLQuantizationType[name]
    blocks = random_blocks(kind, 83, {1: 301, 32: 736, 256: 768}[gguf.GGML_QUANT_SIZES[kind][0]])
    packed = tilec.read_gguf(write_gguf(tmp_path / "w.gguf", {"w": (blocks, kind)}))[1]["w"]
    assert packed.nbytes <= 1.06 * blocks.nbytes * 96 / 83 + 96 * 80
    assert_means(packed, gguf.dequantize(blocks, kind).astype(packed.dtype), backend, name.startswith("Q"))


@pytest.mark.one_target
@pytest.mark.parametrize(
    ("bits", "codes", "group", "scale_dtype", "has_offsets"),
    [
        (4, np.uint8, 128, np.float16, True),
        (6, np.int8, 32, np.float32, False),
        (7, np.uint8, 48, np.float32, False),
        (8, np.int16, 1000, np.float32, False),
        pytest.param(8, np.uint8, 16, ml_dtypes.bfloat16, True, marks=pytest.mark.exhaustive),
        pytest.param(5, np.int8, 64, np.float16, True, marks=pytest.mark.exhaustive),
    ],
)
def test_a_users_own_codes(bits, codes, group, scale_dtype, has_offsets, backend):
    random, (rows, columns) = np.random.default_rng(bits), (37, 299)
    lowest = -(1 << bits - 1) * (np.dtype(codes).kind == "i")
    numbers = random.integers(lowest, lowest + (1 << bits), (rows, columns)).astype(codes)
    numbers[1], numbers[2] = lowest, lowest + (1 << bits) - 1
    scales, offsets = random.standard_normal((2, rows, -(-columns // group))).astype(scale_dtype)
    packed = tilec.pack(numbers, bits=bits, group=group, scales=scales, offsets=offsets if has_offsets else None)
    wide_scales, wide_offsets = (side.astype(np.float64).repeat(group, 1)[:, :columns] for side in (scales, offsets))
    assert_means(packed, (numbers * wide_scales + wide_offsets * has_offsets).astype(np.float32), backend)
