import random
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from fuzz.generator import generate
from fuzz.trial import Build, first_wrong_stage
from snippets import kernel
from stages import MATRIX, VECTOR, bundled, source_of
from tilec import pipeline


@pytest.mark.parametrize("stage", pipeline.STAGES)
def test_each_stage_can_be_printed(stage):
    assert "softmax" in bundled("softmax").emit(MATRIX, stage=stage)


def test_the_fuzzer_names_the_first_stage_that_goes_wrong():
    program, build = generate(random.Random(3)), Build("scalar", optimise=False)
    with mock.patch.dict(pipeline._LOOP_STAGES, schedule=lambda function, _: replace(function, body=())):
        assert first_wrong_stage(program, build) == "schedule"


def c_size(body, argument):
    return len(kernel(source_of(body, 1), {"target": "avx2"}).emit(argument))


def test_c_size_is_flat_in_tile_width_and_linear_in_steps():
    def size(width, steps):
        return c_size(f"set_tile_shapes({width})\nfor _ in list(range({steps})):\n    x = x * x + x\nreturn x", VECTOR)

    assert size(65536, 40) < 1.2 * size(64, 40)
    assert size(64, 160) < 2.2 * size(64, 80)


@pytest.mark.parametrize("tile", ["x", "x[:6, :35, :8]"])
def test_chains_of_reshapes_do_not_blow_up(tile):
    body = f"x = {tile}\nfor _ in range(16):\n    x = reshape(transpose(x, 0, 1), x.shape)\nreturn x"
    assert c_size(body, np.ones((6, 35, 8), np.float32)) < 300_000
