import numpy as np
import pytest

from snippets import assert_same, kernel, returning
from tilec.ops.random import THREEFRY

SOURCE = returning(
    "n: Scalar(), seed: Scalar()",
    ["rand([n, 7], seed)", "rand([7], seed, offset=7)", "rand([n], seed, DT_FP64)", "randn([n, 7], seed)"],
)


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x85A308D3_243F6A88, 0x03707344_13198A2E, 0x483DF7A0_C4923A9C),
    ],
)
def test_the_generator_gives_the_answers_that_its_authors_publish(counter, key, expected):
    words = (np.array([word], np.uint64).view(np.int64) for word in (counter, key))
    assert THREEFRY.op.reference((1,), None, *words).view(np.uint64) == expected


def test_the_same_bits_on_every_target_and_any_threads(target):
    *expected, normal = kernel(SOURCE)(9001, -3)
    for threads in (1, 3):
        *results, approximate = kernel(SOURCE, {"target": target.name, "threads": threads})(9001, -3)
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted)
        np.testing.assert_allclose(approximate, normal, atol=1e-5)


def test_the_distributions():
    uniform, second_row, _, normal = kernel(SOURCE)(20_000, 1)
    assert_same(second_row, uniform[1])
    assert uniform.min() >= 0 and uniform.max() < 1
    assert np.abs(np.histogram(uniform, 10, (0, 1))[0] / uniform.size - 0.1).max() < 0.004
    assert np.allclose([normal.mean(), normal.var(), (normal**4).mean() / 3], [0, 1, 1], atol=0.02)
    assert abs(np.corrcoef(uniform.ravel(), kernel(SOURCE)(20_000, 2)[0].ravel())[0, 1]) < 0.01
