"""An author's loop over single elements gets lanes in spite of its branches, where that changes nothing."""

import numpy as np
import pytest

import tilec
from snippets import INTERPRET, assert_same, kernel, sample
from stages import after, with_lanes

VECTORISED = {
    "an assertion": "if x[j] > 99: assert w[j] > 99",
    "one side": "if x[j] < 0: y[j] = 0",
    "two sides, with bounds checks": "if x[j] > 0: y[j] = w[j]\nelse: y[j] = 2 * x[j]",
    "nested": "if x[j] > 0 and w[j] < 1:\n    y[j] += 1\nelif x[j] < -1:\n    y[j] = -y[j]",
    "a variable": "v = x[j]\nif v < 0: v = -3 * v\ny[j] = v if j % 3 == 1 else 1.0",
    "accumulators": "if x[j] > 0:\n    count += 1\n    total += x[j]\nelse:\n    top = max(top, x[j])",
    "a side that changes the test": "if y[j] > 0: y[j] = -1\nelse: y[j] = 5",
    "continue": "if x[j] > 0: continue\ny[j] = 1\nif w[j] > 0: continue\ncount += 1",
}
SCALAR = {
    "a guarded gather": "at = cast(x[j] * 100, DT_INT64)\nif 0 <= at < w.shape[0]: y[j] = w[at]",
    "a guarded division": "n = cast(x[j], DT_INT64)\nif n != 0: y[j] = 7 // n",
    "a carried value": "if x[j] > top: top = x[j] + w[j]",
    "break": "if j > 20 and x[j] > 0: break\ny[j] = 1",
}


def looping(body, options=""):
    return (
        "@jit\ndef k(x, y, w):\n    count, total, top = 0, 0.0, -99.0\n"
        f"    for j in loop(x.shape[0]{options}):\n"
        + "".join(f"        {line}\n" for line in body.split("\n"))
        + "    return count, total, top\n"
    )


def arguments(size=77):
    return [sample(size, seed=seed) for seed in range(3)]


def has_lanes(source):
    return bool(with_lanes(after("schedule", kernel(source), *arguments())))


@pytest.mark.one_target
@pytest.mark.parametrize("name", [*VECTORISED, *SCALAR])
def test_agrees_with_the_interpreter(name, target):
    source = looping((VECTORISED | SCALAR)[name])
    assert has_lanes(source) == (name in VECTORISED)
    for size in (0, 5, 77):
        actual, expected = arguments(size), arguments(size)
        assert kernel(source, {"target": target.name})(*actual) == kernel(source, INTERPRET)(*expected)
        assert_same(actual[1], expected[1])


def test_a_position_out_of_range_fails_only_on_the_side_that_is_taken(target):
    copy = kernel(looping("if x[j] > 0: y[j] = w[j - 1]"), {"target": target.name})
    x, y, w = np.ones(77, np.float32), np.zeros(77, np.float32), sample(40)
    x[0], x[41:] = 0, 0
    copy(x, y, w)
    assert_same(y, np.pad(w, (1, 36)))
    x[41] = 1
    with pytest.raises(tilec.KernelError, match="index 40 is out of range"):
        copy(x, y, w)


def test_parallel_true_may_rest_on_a_branch():
    assert not has_lanes(looping("if x[j] > 0: y[j] = 1", ", parallel=True"))
