"""What windows and borders cost. Their results are compared with PyTorch's elsewhere."""

import re

import numpy as np
import pytest

import tilec
from kernels import kernel


def scheduled(k, *arguments):
    return k.options(target="avx512").emit(*arguments, stage="schedule")


def images(*shape, channels_last):
    array = np.zeros(shape, np.float32)
    return array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if channels_last else array


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_the_interior_of_a_padded_row_has_no_tests_and_no_copy(mode):
    k = kernel(f"@jit\ndef k(x):\n    return pad(x, [2, 3], {mode!r}) * 2", {})
    text = scheduled(k, np.zeros(5000, np.float32))
    interior = re.search(r"for \S+ in range\(2, .* lanes:\n((?: {8}.*\n)+)", text)[1]
    assert " - 2]" in interior and "if " not in interior and "max(" not in interior
    assert not re.search(r"alloc .*\[", text)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_convolution_stages_a_piece_of_its_image_and_no_more(channels_last, capsys):
    x, w = images(8, 64, 56, 56, channels_last=channels_last), images(64, 64, 3, 3, channels_last=channels_last)
    tilec.explain(tilec.load("conv2d").conv2d, x, w, w[:, 0, 0, 0], padding=1)
    sizes = [int(size.replace(",", "")) for size in re.findall(r"([\d,]+) bytes", capsys.readouterr().out)]
    assert sizes and max(sizes) < x.nbytes / 4


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_pointwise_convolution_multiplies_into_its_result(channels_last):
    x, w = images(8, 64, 56, 56, channels_last=channels_last), np.zeros((96, 64, 1, 1), np.float32)
    assert re.search(r"tc_matmul_f32\(.*write result\[", scheduled(tilec.load("conv2d").conv2d, x, w, w[:, 0, 0, 0]))


def test_a_depthwise_filter_is_repacked_to_lie_along_the_channels():
    x, w = images(8, 64, 56, 56, channels_last=True), np.zeros((64, 1, 3, 3), np.float32)
    assert "weight_along: fp32[3, 3, 64]" in scheduled(tilec.load("conv2d").conv2d, x, w, w[:, 0, 0, 0], 1, 1, 64)
