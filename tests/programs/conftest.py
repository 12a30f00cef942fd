import pytest


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")
