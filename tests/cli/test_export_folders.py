"""Several exports in one folder, and exported code among a program's own."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

NAMES = ["quant", "quant_error", "quant_", "Q", "q", "math", "tilec", "kernel"]
FP32 = "x=zeros:2:fp32"


@pytest.fixture
def export(command):
    Path("k.tile").write_text("".join(f"@jit\ndef {name}(x, by=3):\n    return x * by\n" for name in NAMES))

    def run(kernel, *arguments, program="k.tile", status=0):
        before = contents()
        printed = command("export", f"{program}:{kernel}", *arguments, "--target", "scalar", "-o", "out", status=status)
        assert status == 0 or contents() == before
        return printed

    return run


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*.[ch]")}


@pytest.mark.parametrize(
    ("first", "second"), [("quant", "quant_error"), ("quant_error", "quant"), ("quant", "quant_")], ids=str
)
def test_kernels_whose_symbols_collide_are_both_named(export, first, second):
    export(first, FP32)
    printed = export(second, FP32, status=2)
    assert f"`{first}`" in printed and f"`{second}`" in printed and "--name" in printed


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("2:fp32", "2:fp64", ["fp32", "fp64"]),
        ("2:fp16", "2:bf16", ["fp16", "bf16"]),
        ("2:fp32", "2x2:fp32", ["rank 2"]),
    ],
)
def test_another_dtype_or_rank_does_not_replace_a_kernel(export, first, second, words):
    export("quant", f"x=zeros:{first}")
    printed = export("quant", f"x=zeros:{second}", status=2)
    assert all(word in printed for word in words)


def test_another_programs_kernel_and_a_users_file_are_kept(export):
    export("quant", FP32)
    shutil.copy("k.tile", "other.tile")
    printed = export("quant", FP32, program="other.tile", status=2)
    assert "k.tile" in printed and "other.tile" in printed
    Path("out/q.h").write_text("int mine;")
    assert "tilec did not export" in export("q", FP32, status=2)


def test_a_kernel_may_be_exported_again_and_a_change_is_mentioned(export):
    export("quant", FP32)
    assert "warning" not in export("quant", FP32)
    assert "warning: replaced another version of `quant`" in export("quant", FP32, "by=5")
    Path("k.tile").write_text("@jit\ndef quant(x, more):\n    return x + more\n")
    export("quant", FP32, "more=zeros:2:fp32")
    assert "more" in Path("out/quant.h").read_text()


def test_file_names_that_may_give_trouble_elsewhere_warn(export):
    assert "hides the system's <math.h>" in export("math", FP32)
    export("Q", FP32)
    assert "q.c and Q.c are one file where case is ignored" in export("q", FP32)


@pytest.mark.parametrize("name", ["", "a-b", "../up", "é", "size_t", "n" * 49])
def test_a_name_is_taken_as_it_is_or_refused(export, name):
    assert "cannot export under the name" in export("quant", FP32, "--name", name, status=2)


def test_names_let_them_all_link(export):
    export("quant", FP32)
    export("quant", "x=zeros:2:fp64", "--name", "wide")
    export("quant_error", FP32, "by=5", "--name", "loss")
    export("tilec", FP32)
    export("kernel", FP32)
    Path("main.c").write_text(
        "".join(f'#include "{path.name}"\n' for path in Path("out").glob("*.h"))
        + """int main(void) {
            float a = 1, b, c, d, e;
            tilec_quant(&a, 1, &b, 0), tilec_loss(&b, 1, &c, 0), tilec_tilec(&c, 1, &d, 0), tilec_kernel(&d, 1, &e, 0);
            double f = 1, g;
            tilec_wide(&f, 1, &g, 0);
            return e + g + *tilec_loss_error();
        }"""
    )
    subprocess.run(["cc", "-Werror", "-Iout", "main.c", *Path("out").glob("*.c"), "-lm"], check=True)
    assert subprocess.run(["./a.out"]).returncode == 3 * 5 * 3 * 3 + 3


def test_the_flags_allow_for_scratch_that_changes_its_type(export):
    """Clang ignores the pragma that tells GCC."""
    assert "-fno-strict-aliasing" in export("quant", FP32)
    assert "-fno-strict-aliasing" in Path("out/quant.h").read_text()


ROUNDS_UP = """
#include <fenv.h>
#include <string.h>
#include "out/quant.h"
enum { N = 1 << 21 };
static float x[N], nearest[N], alone[N], together[N];
volatile float tiny = 1e-20f;
int main(void) {
    for (int i = 0; i < N; i++) x[i] = 1.1f + i % 7;
    tilec_quant(x, N, nearest, 4);
    fesetround(FE_UPWARD);
    tilec_quant(x, N, alone, 1);
    if (!memcmp(alone, nearest, sizeof x)) return 1;
    for (int turn = 0; turn < 5; turn++)
        if (tilec_quant(x, N, together, 4) || memcmp(alone, together, sizeof x)) return 2;
    int rounding_up = 0;
    #pragma omp parallel num_threads(4) reduction(+ : rounding_up)
    rounding_up += 1 + tiny > 1;
    return rounding_up == 1 ? 0 : 3;
}
"""


@pytest.mark.parametrize(
    ("compiler", "emulator"),
    [("gcc", []), ("aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"])],
    ids=["gcc", "arm"],
)
def test_workers_round_as_the_caller_does_and_then_as_before(export, compiler, emulator):
    """LLVM's runtime hands the mode on by itself on x86."""
    if not all(map(shutil.which, [compiler, *emulator[:1]])) or (emulator and platform.machine() == "aarch64"):
        pytest.skip(f"needs {compiler}")
    export("quant", FP32)
    Path("main.c").write_text(ROUNDS_UP)
    subprocess.run([compiler, "-O2", "-fopenmp", "main.c", "out/quant.c", "-lm"], check=True)
    assert subprocess.run([*emulator, "./a.out"]).returncode == 0
