"""Fourier transforms, against NumPy's pocketfft."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec
from snippets import for_dtypes, guarded, kernel, returning
from tilec.jit.cache import specialisation

ALL_FORMS = """
@jit
def k(z: Tensor(["B", "N"]), dim):
    n = z.shape[dim]
    return fft(z, n, dim, "ortho"), ifft(z, n, dim), rfft(z.real, n, dim, "ortho"), irfft(z, n, dim)
"""
# Powers of two, smooth and awkward products, primes, and lengths with a large prime factor.
LARGE = [512, 1000, 1024, 2187, 2197, 2310, 4096, 4394, 1009, 2 * 509, 3 * 131, 127 * 127, 10007, 1 << 16, 3 << 15]


def normal(shape, dtype, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1]).astype(np.promote_types(dtype, np.complex64))


def by_numpy(z, dim):
    """Each is scaled, since NumPy makes a transform with no scaling in fp64, whatever the dtype."""
    fft, n = np.fft, z.shape[dim]
    return fft.fft(z, n, dim, "ortho"), fft.ifft(z, n, dim), fft.rfft(z.real, n, dim, "ortho"), fft.irfft(z, n, dim)


def hold_to_pocketfft(k, z, dim):
    """In the root mean square, against a transform in extended precision. Where there is none, it is held to 8 ulp."""
    exact, eps = by_numpy(z.astype(np.clongdouble), dim), np.finfo(z.dtype).eps
    for ours, theirs, wanted in zip(k(z, dim), by_numpy(z, dim), exact, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        errors = [float(np.sqrt((abs(each - wanted) ** 2).sum() / (abs(wanted) ** 2).sum())) for each in (ours, theirs)]
        assert errors[0] <= (max(2 * errors[1], eps) if errors[1] or wanted.size < 99 else 8 * eps), (
            z.shape,
            dim,
            errors,
        )


@for_dtypes([np.float32, np.float64])
def test_every_length(dtype, backend):
    k = kernel(ALL_FORMS, backend)
    for n in [*range(1, 301), *LARGE][:: 7 if backend.get("interpret") else 1]:
        lines = 17 if n <= 300 else 2
        hold_to_pocketfft(k, guarded(normal([lines, n], dtype, n), "last"), 1)
        hold_to_pocketfft(k, guarded(normal([n, lines], dtype, n), "last"), 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("n", [1 << 20, 1_000_003, 10**6, 3**12])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_very_long_lines(n, dtype):
    hold_to_pocketfft(kernel(ALL_FORMS, {}), normal([1, n], dtype), 1)


def test_one_long_line_has_the_same_bits_on_any_threads():
    k, z = kernel("@jit\ndef k(z):\n    return fft(z)", {}), normal([300 * 330], np.float32)
    assert_array_equal(k.options(threads=1)(z), k.options(threads=3)(z))
    assert_allclose(k(z), np.fft.fft(z), atol=1e-3)


def test_threads_that_share_the_tables_of_many_long_lines():
    k = kernel("@jit\ndef k(z):\n    return fft(z)", {"threads": 1})
    signals = [normal([(1 << 16) + 512 * step], np.float64) for step in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for z, result in zip(signals * 2, pool.map(k, signals * 2), strict=True):
            assert_allclose(result, np.fft.fft(z), atol=1e-9)


def test_twenty_lengths_make_few_builds(monkeypatch):
    k = tilec.loads("@jit\ndef k(x):\n    return abs(rfft(x)) * 3").k
    monkeypatch.setattr(specialisation, "compile_variant", builds := Mock(wraps=specialisation.compile_variant))
    for n in range(100, 2100, 100):
        x = normal([40, n], np.float32).real.copy()
        assert_allclose(k(x), abs(np.fft.rfft(x)) * 3, atol=1e-3)
    assert builds.call_count <= 3


def random_call(rng, shape):
    name = rng.choice(["fft", "ifft", "rfft", "irfft"]) + rng.choice(["", "2", "n"])
    dims = rng.sample(range(-len(shape), 0), {"t": 1, "2": 2, "n": rng.randint(1, len(shape))}[name[-1]])
    sizes = rng.choice([None, [rng.randint(2, 40) for _ in dims]])
    arguments = (sizes and sizes[0], dims[0]) if name[-1] == "t" else (sizes, dims)
    return name, (*arguments, rng.choice([None, "ortho", "forward"]))


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(k, marks=pytest.mark.exhaustive) for k in range(3, 30))])
def test_options_layouts_and_gradients(seed, backend):
    rng = random.Random(seed)
    shape = [rng.choice([2, 3, 8, 19, 36]) for _ in range(rng.randint(2, 4))]
    order, dtype = rng.sample(range(len(shape)), len(shape)), rng.choice([np.float32, np.float64])
    z = normal(shape, dtype, seed)[..., :: rng.choice([1, -1])].transpose(order)
    calls = [random_call(rng, shape) for _ in range(3)]
    k = kernel(returning("z", [f"{name}(z{'.real' * (name[0] == 'r')}, *{rest})" for name, rest in calls]), backend)
    for result, (name, rest) in zip(k(z), calls, strict=True):
        expected = getattr(np.fft, name)(z.real if name[0] == "r" else z, *rest)
        assert_allclose(result, expected, 0, 20 * np.finfo(dtype).eps * abs(expected).max(), strict=True, err_msg=name)
    if backend.get("interpret"):
        tilec.check_grad(k, z)


def test_a_nan_stays_in_its_line(backend):
    x = normal([20, 64], np.float32).real.copy()
    x[3, 5] = np.nan
    assert np.isnan(kernel("@jit\ndef k(x):\n    return rfft(x)", backend)(x)).any(1).tolist() == [
        k == 3 for k in range(20)
    ]


def test_tiles_slices_shifts_and_frequencies(backend):
    expected = {
        "fft(view(x, [16], [3]))": lambda x: np.fft.fft(x[3:]),
        "rfft(view(x, [16], [3]), 12)": lambda x: np.fft.rfft(x[3:], 12),
        "rfft(x[: int(x[0])])": lambda x: np.fft.rfft(x[:5]),
        "fftshift(fftfreq(len(x), 0.5, DT_FP64)) + ifftshift(x)": lambda x: (
            np.fft.fftshift(np.fft.fftfreq(11, 0.5)) + np.fft.ifftshift(x)
        ),
        "rfftfreq(len(x), dtype=DT_FP64)": lambda x: np.fft.rfftfreq(11),
    }
    x = np.arange(5.0, 16.0)
    for result, function in zip(kernel(returning("x", expected), backend)(x), expected.values(), strict=True):
        assert_allclose(result, function(x), atol=1e-12, strict=True)


def test_a_window_and_a_magnitude_need_no_memory_of_their_own():
    k = tilec.loads("@jit\ndef k(x, window):\n    return abs(rfft(x * window))").k
    fused = k.emit(np.zeros((4096, 512), np.float32), np.zeros(512, np.float32), stage="fuse")
    assert [line.split()[0] for line in fused.splitlines() if line.startswith("    ") and line[4] != " "] == ["for"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("rfft(z)", "does not take complex"), ("fft(z, 0)", "one point or more"), ("fft(z, norm='x')", "norm is")],
)
def test_mistakes(text, message):
    with pytest.raises(tilec.CompileError, match=message):
        kernel(returning("z", [text]))(normal([4], np.float32))


def test_an_export_with_both_precisions(tmp_path):
    k = tilec.loads("@jit\ndef k(z: Tensor([4])):\n    return fft(cast(ifft(z), DT_COMPLEX128))").k
    tilec.export(k, normal([4], np.float32), output=tmp_path)
    assert "complex64 [4] with strides [1], read, as real and imaginary parts" in (tmp_path / "k.h").read_text()
    (tmp_path / "main.c").write_text("""
        #include <math.h>
        #include "k.h"
        int main(void) {
            float z[8] = {1, 2, 3, 4, 5, 6, 7, 8};
            double y[8], error = tilec_k(z, y, 1);
            for (int i = 0; i < 8; i++) error += fabs(y[i] - z[i]);
            return error > 1e-5;
        }""")
    flags = (tmp_path / "k.h").read_text().partition(" *   cc ")[2].partition(" -c")[0].replace("-fopenmp", "").split()
    subprocess.run(["cc", *flags, "main.c", "k.c", "-lm"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
