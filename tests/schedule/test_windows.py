"""What windows and borders cost. Their results are compared with PyTorch's elsewhere."""

import re

import numpy as np
import pytest

import tilec
from snippets import kernel
from stages import after, ones, temporaries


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
    assert sizes and max(sizes) < x.nbytes / 2


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_pointwise_convolution_reads_its_image_in_place(channels_last):
    x, w = images(8, 64, 56, 56, channels_last=channels_last), np.zeros((96, 64, 1, 1), np.float32)
    text = scheduled(tilec.load("conv2d").conv2d, x, w, w[:, 0, 0, 0])
    assert re.search(r"tc_matmul_f32\(.*read x\[", text) and "alloc operand" not in text


def test_a_depthwise_filter_is_repacked_to_lie_along_the_channels():
    x, w = images(8, 64, 56, 56, channels_last=True), np.zeros((64, 1, 3, 3), np.float32)
    assert "weight_along: fp32[3, 3, 64]" in scheduled(tilec.load("conv2d").conv2d, x, w, w[:, 0, 0, 0], 1, 1, 64)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("size", [2, 8])
def test_narrow_groups_lie_side_by_side_in_the_lanes(size, channels_last):
    x, w = images(8, 64, 28, 28, channels_last=channels_last), np.zeros((64, size, 3, 3), np.float32)
    assert "tc_grouped(" in scheduled(tilec.load("conv2d").conv2d, x, w, w[:, 0, 0, 0], 1, 1, 64 // size)


@pytest.mark.parametrize("size", [8, 48])
def test_what_follows_a_grouped_convolution_keeps_its_channels_last(size):
    body = f"y = relu(conv2d(x, y, padding=1, groups={96 // size}))\nreturn sum(y * mean(y, [2, 3], keepdim=True), 1)"
    function = after("fuse", body, images(2, 96, 28, 30, channels_last=True), ones(96, size, 3, 3))
    assert ["28", "30", str(96 // size)] in [shape[:-1] for shape in temporaries(function)]


def test_an_inverted_residual_never_holds_its_expanded_image(capsys):
    k = kernel(
        """
        @jit
        def k(x, expand, depthwise, project):
            y = relu(conv2d(relu(conv2d(x, expand)), depthwise, padding=1, groups=144))
            return x + conv2d(y, project)
        """,
        {},
    )
    weights = (np.zeros(shape, np.float32) for shape in [(144, 24, 1, 1), (144, 1, 3, 3), (24, 144, 1, 1)])
    tilec.explain(k, x := images(4, 24, 112, 112, channels_last=True), *weights)
    text = capsys.readouterr().out
    sizes = [int(size.replace(",", "")) for size in re.findall(r"([\d,]+) bytes", text)]
    assert "in each band" in text and max(sizes) < x.nbytes


def test_the_row_of_padding_is_as_long_as_a_loop_that_joins_two_axes():
    k = kernel(
        """
        @jit
        def k(x: Tensor([2, 128, 28, 28]), w: Tensor([128, 64, 3, 3])):
            return conv_transpose2d(x, w, stride=2, padding=1, output_padding=1)
        """,
        {},
    )
    x, w = images(2, 128, 28, 28, channels_last=True), np.ones((128, 64, 3, 3), np.float32)
    taps = np.array([1, 2] * 27 + [1, 1])
    assert (k(np.ones_like(x), w) == 128 * np.outer(taps, taps)).all()


@pytest.mark.parametrize("side", [7, 12])
def test_the_rows_that_a_jam_leaves_over_get_all_their_vectors(side):
    k, x = (
        kernel("@jit\ndef k(x):\n    return avg_pool2d(x, 7, 1)", {}),
        images(2, 2048, side, side, channels_last=True),
    )
    text = k.options(target="avx512").emit(x, stage="registers")
    assert "by 2 x lanes" in text and "by 8 x lanes" in text
    x[...] = np.random.default_rng(0).random(x.shape)
    np.testing.assert_allclose(k(x), np.lib.stride_tricks.sliding_window_view(x, (7, 7), (2, 3)).mean((4, 5)), 1e-5)
