from collections import Counter

import pytest

pytest.importorskip("onnx")

from fuzz.onnx_graphs import check


@pytest.mark.parametrize("first", [1, 21])
def test_generated_graphs_agree_with_the_reference(first):
    verdicts = sum(map(check, range(first, first + 20)), Counter())
    assert verdicts["calls that agree"] > 60
