import pytest

import tilec
from onnx_models import encoder


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("models") / "encoder.onnx")


@pytest.fixture(scope="session")
def model(source):
    return tilec.compile(source)
