"""What a user waits for apart from the kernel, each over the least that it could take. Run it with no arguments."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 9
NEW_FORMULA = """
import subprocess, sys, time, numpy as np, tilec
from tilec.frontend.syntax.reading import bundled_directory
source, x = (bundled_directory() / "softmax.tile").read_text(), np.ones((256, 1024), np.float32)
for scale in range(2, int(sys.argv[1]) + 3):
    start = time.perf_counter()
    tilec.loads(source.replace("t = view(", f"t = {scale}.5 * view(")).softmax(x)
    middle = time.perf_counter()
    subprocess.run(["cc", "-O2", "-shared", "empty.c"], check=True)
    print(middle - start, time.perf_counter() - middle)
"""
CACHED_ATTENTION = """
import numpy as np, tilec
q = np.ones((1, 4, 128, 64), np.float32)
tilec.load("attention").attention(q, q, q)
"""
# The mean of many calls, as a median would hide a rare long wait.
ON_ONE_CORE = """
import os, sys, time, numpy as np, tilec
x, softmax = np.ones((256, 1024), np.float32), tilec.load("softmax").softmax
kernels, y = [softmax.options(threads=count) for count in (2, 1)], np.empty_like(x)
for kernel in kernels:
    kernel(x, out=y)
for thread in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(thread), {min(os.sched_getaffinity(0))})
for _ in range(int(sys.argv[1]) + 1):
    for kernel in kernels:
        start = time.perf_counter()
        for _ in range(1000):
            kernel(x, out=y)
        print((time.perf_counter() - start) / 1000, end=" ")
    print()
"""


def _python(script, folder):
    """With a cache of its own, and with bytecode kept, as an installed package has it."""
    settings = {"TILEC_CACHE_DIR": folder, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", script, str(ROUNDS)]
    start = time.perf_counter()
    printed = subprocess.check_output(command, env=os.environ | settings, cwd=folder, text=True)
    return time.perf_counter() - start, [list(map(float, line.split())) for line in printed.splitlines()]


def _new_process(folder):
    return [[_python(script, folder)[0] for script in (CACHED_ATTENTION, "import numpy")] for _ in range(ROUNDS + 1)]


WAITS = [
    ("new formula / cc of an empty file", lambda folder: _python(NEW_FORMULA, folder)[1], 4),
    ("new process, cached kernel / import numpy", _new_process, 2.5),
    ("two workers on one core / one", lambda folder: _python(ON_ONE_CORE, folder)[1], 1.5),
    ("the same beside PyTorch", lambda folder: _python("import torch" + ON_ONE_CORE, folder)[1], 1.5),
]


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.c").touch()
        for name, rounds, most in WAITS:
            wait, least = map(statistics.median, zip(*rounds(folder)[1:], strict=True))
            verdict = f"{'meets' if wait / least <= most else 'MISSES'} {most}"
            print(f"{name:45}{wait / least:6.2f}x  {verdict:12}{wait * 1e3:.3g} ms over {least * 1e3:.3g}", flush=True)


if __name__ == "__main__":
    main()
