"""What a call costs when there is next to nothing to compute, and what the first one costs."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import cffi
import numpy as np
import torch
from harness import as_torch, compiled, normal
from other_compilers import halide_softmax

import tilec
from tilec.frontend.syntax.reading import bundled_directory

CALLS = 2000


def _repeated(function):
    def calls():
        for _ in range(CALLS):
            function()

    return calls


def _call(wrap):
    """The bare call passes two buffers to a C function that does nothing with them."""
    ffi = cffi.FFI()
    ffi.cdef("int memcmp(const void *, const void *, size_t);")
    libc, x, y = ffi.dlopen(None), normal(64), normal(64)
    kernel, argument = tilec.load("subs").subs, wrap(x)
    bare = _repeated(lambda: libc.memcmp(ffi.from_buffer(x), ffi.from_buffer(y), 0))
    return _repeated(lambda: kernel(argument, 2.5)), bare, 1


COSTS = [
    ("call on 64 elements / bare cffi call", lambda: _call(np.asarray), 4),
    ("call with torch tensors / bare cffi call", lambda: _call(as_torch), 6),
]


def first_calls():
    """Seconds to the first result of a softmax that no library has seen, in a process that is warm."""
    source, x = (bundled_directory() / "softmax.tile").read_text(), normal(4096, 1024)
    times = {"tilec": [], "torch.compile": [], "Halide": []}
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: str(Path(folder, name)) for name in ("TILEC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
        with mock.patch.dict(os.environ, caches):
            for scale in (1.5, 2.5, 3.5, 4.5):
                scaled = source.replace("t = view(", f"t = {scale} * view(")
                formula = eval(f"lambda x: torch.softmax({scale} * x, -1)", {"torch": torch})
                for name, first_call in (
                    ("tilec", lambda: tilec.loads(scaled).softmax(x)),  # noqa: B023
                    ("torch.compile", lambda: compiled(formula)(as_torch(x))),  # noqa: B023
                    ("Halide", lambda: halide_softmax(x, scale)()),  # noqa: B023
                ):
                    start = time.perf_counter()
                    first_call()
                    times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
