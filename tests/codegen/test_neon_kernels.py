"""Emitted kernels on NEON, cross-compiled and emulated where the host is not Arm."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

import tilec
from snippets import sample
from tilec.context import Context
from tilec.ir.index import Symbol
from tilec.jit.slow_path import Call, select
from tilec.pipeline import generate
from tilec.tools.check.kernel_under_test import bundled_programs, kernels_in
from tilec_runtime import routines
from tilec_runtime.build import cache, toolchain
from tilec_runtime.build.digests import digest_of
from tilec_runtime.build.toolchain import INCLUDE_DIR
from tilec_runtime.targets import TARGETS

pytestmark = pytest.mark.skipif(
    platform.machine() == "aarch64" or not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs aarch64-linux-gnu-gcc and qemu-aarch64, on a host that does not run NEON itself",
)
NEON = TARGETS["neon"]
FLAGS = [flag for flag in toolchain.flags(NEON) if flag != "-shared"] + ["-march=armv8.2-a+dotprod", "-Wall", "-Werror"]
# Between them these have vector maths, reductions, products, sorting and scattering.
USUAL = {"softmax", "matmul", "moe_route", "bincount"}
SUBJECTS = [
    pytest.param(subject, id=subject.name, marks=() if subject.name in USUAL else pytest.mark.exhaustive)
    for path in bundled_programs()
    for subject in kernels_in(path)
]
MAIN = """
#include <stdio.h>
static void *next_array(size_t bytes) {{
    void *array = malloc(bytes + 1);
    return fread(array, 1, bytes, stdin) == bytes ? array : NULL;
}}
int main(void) {{
    size_t bytes[] = {{{sizes}}};
    void *arrays[{count}];
    for (int i = 0; i < {count}; i++) arrays[i] = next_array(bytes[i]);
    tc_context tc = {{.threads = 2}};
    int status = {function}(&tc, {arguments});
    for (int i = 0; i < {count}; i++) fwrite(arrays[i], 1, bytes[i], stdout);
    return status;
}}
"""


def library(lines, flags):
    def build(path):
        command = ["aarch64-linux-gnu-gcc", "-c", "-xc", "-", "-o", path, *flags]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)

    return cache.fetch("neon", [*lines, *flags, digest_of(INCLUDE_DIR)], "library.o", build)


def _ragged_case(subject):
    """The largest of the small cases, which has whole vectors and tails."""

    def size(arguments):
        arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
        return sum(array.size for array in arrays) * all(a.flags.c_contiguous and a.dtype != float for a in arrays)

    return max((case.arguments() for case in subject.listed_cases()), key=lambda a: size(a) * (size(a) < 40_000))


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_bundled_kernel_agrees_with_the_interpreter(subject, tmp_path):
    assert_agrees(subject.kernel, _ragged_case(subject), tmp_path)


def test_int8_products_use_the_dot_product_instruction(tmp_path):
    a, b = sample((13, 75), np.int8), sample((75, 37), np.int8, seed=1)
    assert_agrees(tilec.load("matmul").matmul, {"a": a, "b": b}, tmp_path)
    assert b"sdot" in subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", tmp_path / "main"])


@pytest.mark.parametrize("bits", [4, *(pytest.param(bits, marks=pytest.mark.exhaustive) for bits in (None, 5, 6, 8))])
@pytest.mark.parametrize("architecture", ["armv8.2-a+dotprod", pytest.param("armv8-a", marks=pytest.mark.exhaustive)])
def test_packed_products(bits, architecture, tmp_path):
    kernel = tilec.loads("""
@jit
def k(x, y, w):
    rounded = [matmul(a, w, b_trans=True, round_to_int8=w.is_quantized) for a in (x, x[:2])]
    return x @ w.T, x[:2] @ w.T, y @ w, w[1:5], *rounded
""").k
    given = {"x": sample((19, 96)), "y": sample((5, 37)), "w": tilec.pack(sample((37, 96), seed=1), bits=bits)}
    assert_agrees(kernel, given, tmp_path, [*FLAGS, f"-march={architecture}"])


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.exhaustive)])
def test_fourier_transforms_and_complex_functions(dtype, tmp_path):
    kernel = tilec.loads("""
@jit
def k(x):
    lines = [x[:, :n] for n in (30, 64, 131, 1000, 1009)]
    results = [fft(exp(1j * line)) for line in lines] + [rfft(line) for line in lines] + [fft2(x[:, :48])]
    return *[abs(z + 1j) for z in results], irfft(sqrt(x[:, :513] + 1j)), solve(x[:, :9] + 20 * eye(9), x[:, 9])
""").k
    assert_agrees(kernel, {"x": sample((9, 1009), dtype)}, tmp_path)


def assert_agrees(kernel, given, tmp_path, flags=FLAGS):
    lowered = kernel.options(interpret=True).lower(**given)
    arguments, options = lowered.arguments, lowered.options
    found = kernel.specialiser.get(arguments, options)
    call = Call(select(kernel.specialiser, found, options, arguments, None), options, arguments)
    emitted = generate(lowered.function, Context(NEON))
    buffers = [argument for argument in emitted.arguments if argument in call.operands]
    arrays = [call.operands[buffer].array for buffer in buffers]

    def in_c(argument):
        if argument in buffers:
            return f"arrays[{buffers.index(argument)}]"
        return str(call.symbols[argument]) if isinstance(argument, Symbol) else repr(+arguments.scalars[argument.name])

    main = MAIN.format(
        sizes=", ".join(str(array.nbytes) for array in arrays),
        count=len(arrays),
        function=emitted.function,
        arguments=", ".join(map(in_c, emitted.arguments)),
    )
    (tmp_path / "main.c").write_text(emitted.text + main)
    sources = [['#include "tilec/kernel.c"'], *map(routines.definitions, emitted.libraries)]
    inputs = ["main.c", *(library(lines, flags) for lines in sources)]
    subprocess.run(["aarch64-linux-gnu-gcc", *inputs, "-o", "main", *flags], cwd=tmp_path, check=True)
    command = ["qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu", tmp_path / "main"]
    output = subprocess.run(command, input=b"".join(map(np.ndarray.tobytes, arrays)), capture_output=True, check=True)

    call.run()
    offset = 0
    for expected in arrays:
        actual = np.frombuffer(output.stdout, expected.dtype, expected.size, offset).reshape(expected.shape)
        offset += expected.nbytes
        wide = expected.astype(np.float64)
        tolerance = 0 if expected.dtype.kind == "i" else 1e-2 if expected.itemsize == 2 else 1e-4
        scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        np.testing.assert_allclose(actual.astype(np.float64), wide, rtol=0, atol=tolerance * scale)
