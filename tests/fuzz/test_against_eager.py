"""A short run of the backend's fuzzer. `make fuzz` does the long one."""

import pytest

pytest.importorskip("torch")

from fuzz.against_eager import check


@pytest.mark.parametrize("number", range(1, 7))
def test_generated_pytorch_programs_agree_with_eager(number):
    assert check(number)["calls that agree"]
