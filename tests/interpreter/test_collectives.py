"""The interpreter's side of a collective, with a stand-in for a second rank that holds the same data."""

import numpy as np

from snippets import assert_all_same, assert_same, kernel, returning, sample
from tilec.frontend.objects import TensorKind
from tilec.frontend.staging.kernels import stage
from tilec.frontend.staging.modules import Loader
from tilec.frontend.syntax.reading import read_source
from tilec.interpreter import run
from tilec.ir.dtypes import FP16


def test_the_exchange_gets_contiguous_unrounded_data():
    source = "def k(x):\n    return all_gather(transpose(x + 1, 0, 1)) - 2048 + rank()"
    scope = Loader(None).evaluate(read_source("k.tile", source))
    function = stage(scope["k"], {"x": TensorKind(FP16, (2, 3), unit_stride=True)}, lambda: 2)
    signature, result = function.signature, np.empty((6, 2), np.float16)

    def exchange(statement, sent, received):
        assert (statement.kind, sent.dtype, sent.flags.c_contiguous) == ("all_gather", np.float32, True)
        received[...] = np.concatenate([sent, sent])

    arrays = {signature.parameters[0].buffer: np.full((2, 3), 2048, np.float16), signature.results[0].buffer: result}
    run(function, arrays, {signature.rank: 1}, exchange)
    assert_same(result, np.full((6, 2), 2, np.float16))


def test_one_process_is_a_world_of_one():
    x = sample((4, 3))
    expected = {"all_reduce(x)": x, "reduce_scatter(x, 'max')": x, "all_gather(x)": x, "rank()": 0, "world_size()": 1}
    assert_all_same(kernel(returning("x", expected))(x), expected)
