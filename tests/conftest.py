import gc
import os
import re
import shutil
import tempfile
import zlib

import pytest

from tilec.context import Context
from tilec_runtime.targets import available_targets

Context.verifies = True
# By what the reason for a skip says.
OPTIONAL = {
    r"(?i)torch|'ot'|scipy": ("PyTorch", "make torch"),
    "aarch64-linux-gnu-gcc|qemu": (
        "a cross compiler",
        "apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user",
    ),
    r"(?i)(^|\s)clang": ("Clang", "apt install clang"),
}


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every test on every target")


def pytest_configure(config):
    """Gives the run a cache of its own. Workers and subprocesses inherit it through the environment."""
    if hasattr(config, "workerinput"):
        return
    directory = config.rootpath / "build" / "test-cache"
    # What the C compiler built is keyed by its source, and is kept. The records that would skip our own passes go.
    for entry in directory.glob("tilec-builds/*"):
        if (entry / "record").exists():
            shutil.rmtree(entry, ignore_errors=True)
    data = tempfile.mkdtemp(prefix="tilec-data-")
    config.add_cleanup(lambda: shutil.rmtree(data, ignore_errors=True))
    os.environ["TILEC_CACHE_DIR"] = str(directory)
    os.environ["XDG_DATA_HOME"] = data  # where tuning records are kept
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads would spin on the other workers' cores.
    for name in ("TILEC_TARGET", "TILEC_INTERPRET"):
        os.environ.pop(name, None)


def pytest_collection_modifyitems(config, items):
    """Nearly all the time goes to C builds, so the usual run leaves out those that are most like others."""
    if not config.getoption("exhaustive"):
        left_out = {item for item in items if item.get_closest_marker("exhaustive") or _is_out_of_turn(item)}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """What has been imported and collected lives to the end, so the garbage collector need not go through it again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_terminal_summary(terminalreporter):
    """Says how to include the tests that were skipped for want of something that can be installed."""
    reasons = [str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", [])]
    for pattern, (wanted, remedy) in OPTIONAL.items():
        if any(re.search(pattern, reason) for reason in reasons):
            terminalreporter.write_line(
                f"Tests that need {wanted} were skipped. To include them: {remedy}", yellow=True
            )


def _is_out_of_turn(item):
    """Whether a `one_target` test is on another target than its own, which its name picks unless the mark does.

    With `turn=None` it has none, and meets only the interpreter.
    """
    marker = item.get_closest_marker("one_target")
    if not marker or not hasattr(item, "callspec"):
        return False
    parameters = item.callspec.params
    name = parameters["target"].name if "target" in parameters else parameters.get("backend")
    names = [target.name for target in available_targets()]
    if name not in names:
        return False
    turn = marker.kwargs.get("turn", zlib.crc32(item.name.replace(name, "").encode()))
    return turn is None or name != names[turn % len(names)]


@pytest.fixture(params=available_targets(), ids=lambda target: target.name)
def target(request):
    """Each `Target` that this CPU runs."""
    return request.param


@pytest.fixture(params=["interpreter", *(target.name for target in available_targets())])
def backend(request):
    """Keywords for `kernel.options`: the interpreter, then each target."""
    return {"interpret": True} if request.param == "interpreter" else {"target": request.param}
