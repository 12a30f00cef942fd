import sys

import pytest


@pytest.fixture
def transformers(monkeypatch):
    """It would take the tests' module `kernels` for the package of that name, which it can do without."""
    monkeypatch.setitem(sys.modules, "kernels", None)
    return pytest.importorskip("transformers")
