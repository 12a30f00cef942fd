import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # which PyTorch's samples import

from interop.backend.operator_samples import DTYPES, OPERATORS, check, samples_of  # noqa: E402

USUAL = random.Random(0).sample(sorted(OPERATORS), 12)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in USUAL)) for name in OPERATORS]
)
def test_pytorchs_samples_agree_with_eager(name):
    info, chooser = OPERATORS[name], random.Random(name)
    dtypes = [dtype for each in DTYPES if info.supports_dtype(dtype := getattr(torch, each), "cpu")]
    samples = samples_of(info, chooser.choice(dtypes), 3)
    assert samples
    check(info, samples)
