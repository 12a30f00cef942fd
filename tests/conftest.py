import os
import shutil
import tempfile

import pytest

from tilec_runtime.targets import available_targets


def pytest_configure(config):
    """Gives the run an empty cache of its own. Workers and subprocesses inherit it through the environment."""
    if hasattr(config, "workerinput"):
        return
    directory = tempfile.mkdtemp(prefix="tilec-cache-")
    config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
    os.environ["TILEC_CACHE_DIR"] = directory
    for name in ("TILEC_TARGET", "TILEC_INTERPRET"):
        os.environ.pop(name, None)


@pytest.fixture(params=available_targets(), ids=lambda target: target.name)
def target(request):
    """Each `Target` that this CPU runs."""
    return request.param


@pytest.fixture(params=["interpreter", *(target.name for target in available_targets())])
def backend(request):
    """Keywords for `kernel.options`: the interpreter, then each target."""
    return {"interpret": True} if request.param == "interpreter" else {"target": request.param}
