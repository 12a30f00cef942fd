"""How compile time grows with tile width and program length, and run time and memory with the work.

python tests/benchmarks/scaling.py
"""

import os
import re
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tilec

WIDE = """
@jit
def k(x):
    y = tensor(x.shape, x.dtype)
    set_tile_shapes({0})
    for i in loop(0, len(x), {0}):
        t = x[i:i + {0}]
        y[i:i + {0}] = exp(t - amax(t))
    return y
"""
STEPS = {"elementwise": "x = x * x + {}", "reducing": "x = x - amax(x) * {}"}


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def indices(count):
    return np.random.default_rng(0).integers(1024, size=count)


# The arguments for `n` times the work of the benchmark.
WORK = {
    "softmax": lambda n: (normal(4096 * n, 1024),),
    "layer_norm": lambda n: (normal(4096 * n, 1024), normal(1024), normal(1024)),
    "matmul": lambda n: (normal(side := round(1024 * n ** (1 / 3)), side), normal(side, side)),
    "attention": lambda n: (normal(1, 8, round(1024 * n**0.5), 64),) * 3,
    "sinkhorn": lambda n: (normal(8192 * n, 256), -1.0, 20),
    "bincount": lambda n: (indices(n << 23), normal(n << 23), 1024),
}


def print_compile_time(label, source):
    """Both in seconds of CPU. The C compiler is the only child process."""
    x, start, children = normal(100), time.process_time(), sum(os.times()[2:4])
    kernel = tilec.loads(source).k
    kernel(x)
    ours, theirs = time.process_time() - start, sum(os.times()[2:4]) - children
    print(f"{label:28}{ours:9.2f}{theirs:12.2f}{len(kernel.emit(x)):12}", flush=True)


def kibibytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name, times):
    """Seconds for a call, and the MiB that it needs beyond its arguments and results."""
    kernel, arguments = getattr(tilec.load(name), name), WORK[name](times)
    kernel.emit(*arguments)  # so that the compiler's own memory is not counted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = kibibytes("VmRSS")
    returned = kernel(*arguments)
    results = [r for r in (returned if isinstance(returned, tuple) else [returned]) if isinstance(r, np.ndarray)]
    extra = (kibibytes("VmHWM") - before) / 1024 - sum(result.nbytes for result in results) / 2**20
    return min(timeit.repeat(lambda: kernel(*arguments, out=tuple(results)), number=1, repeat=3)), max(extra, 0)


def measure_apart(name, times):
    """In a process of its own, as a thread keeps its scratch between calls."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(measure, name, times).result()


def main():
    tilec.loads(WIDE.format(8)).k(normal(100))  # builds the grammar and the precompiled header
    print(f"{'compile time':28}{'tilec, s':>9}{'C compiler':>12}{'bytes of C':>12}")
    for width in (64, 65536):
        print_compile_time(f"tile width {width}", WIDE.format(width))
    for kind, lengths in {"elementwise": (100, 200, 400, 800), "reducing": (10, 20, 40)}.items():
        for length in lengths:
            steps = "".join(f"    {STEPS[kind].format(step + 2)}\n" for step in range(length))
            print_compile_time(f"{length} {kind} steps", f"@jit\ndef k(x):\n{steps}    return x\n")

    print(f"\n{'work':12}{'1x, ms':>10}{'10x, ms':>10}{'ratio':>8}{'1x, extra MiB':>16}{'10x, extra MiB':>16}")
    for name in WORK:
        (short, small), (long, large) = measure_apart(name, 1), measure_apart(name, 10)
        print(f"{name:12}{short * 1e3:10.1f}{long * 1e3:10.1f}{long / short:8.1f}{small:16.1f}{large:16.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TILEC_CACHE_DIR"]:
        main()
