import pytest


@pytest.fixture(autouse=True)
def _fresh():
    torch = pytest.importorskip("torch")
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def _interpreted(monkeypatch):
    """For tests of what the backend writes and passes, to which building the C adds only time."""
    monkeypatch.setenv("TILEC_INTERPRET", "1")
