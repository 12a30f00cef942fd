"""explain, tune and export."""

import html.parser
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilec
from tilec.ir.schedule import Schedule
from tilec.ir.signature import Variant
from tilec.ir.tile import Tiles
from tilec.jit import tuning
from tilec.tools import calls
from tilec.tools.check.kernel_under_test import find_kernel
from tilec.tools.tune import kernels as tune_kernels
from tilec_runtime.build import cache
from tilec_runtime.targets import TARGETS, resolve_target

BUMP = "@jit\ndef bump(x):\n    set_tile_shapes(1, 8)\n    assert x[0, 0] == 0\n    x += 1\n"
X = np.zeros((30, 50), np.float32)


@pytest.fixture(autouse=True)
def _bump(command):
    Path("bump.tile").write_text(BUMP)


def test_explain_gives_reasons_hints_and_sizes(command):
    printed = command("explain", "softmax", "x=zeros:100x1000:fp32", "--target", "neon")
    for expected in ("threaded    over i", "4 lanes", "shares its row loop", "`e`: N of fp32 per thread, 4,000 bytes"):
        assert expected in printed
    Path("scan.tile").write_text("@jit\ndef scan(x):\n    for i in loop(1, x.shape[0]):\n        x[i] = x[i - 1] * 2\n")
    printed = command("explain", "scan.tile", "x=zeros:9:fp32")
    assert "not over i: iterations may read what another writes in `x`" in printed
    assert "this is a recurrence" in printed and "parallel=True" not in printed
    Path("move.tile").write_text("@jit\ndef move(x, to):\n    for i in loop(len(to)):\n        x[to[i]] = i\n")
    assert "parallel=True" in command("explain", "move.tile", "x=zeros:9:fp32", "to=zeros:9:int32")


def test_markup_in_a_kernel_stays_text_in_the_page(command):
    markup = '</pre><script>alert("$c")</script><img src=x>'
    Path("<b>.tile").write_text(f"@jit\ndef k(x):\n    return x * 2  # {markup}\n")
    command("explain", "<b>.tile", "x=zeros:9x21:fp32", "--html", "page.html")
    tags, texts = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(Path("page.html").read_text())
    names = [name for name, _ in tags]
    assert (names.count("script"), names.count("img"), names.count("svg")) == (1, 0, 2)
    assert "".join(texts).count(markup) >= 2
    assert not any(key in ("src", "href") for _, attributes in tags for key, _ in attributes)
    assert sum(("data-line", "2") in attributes for name, attributes in tags if name == "pre") > 3


def record_path():
    kernel = tilec.load("bump.tile").bump
    return tuning.path_of(kernel.lower(X).function.signature, resolve_target(None))


def test_tuning_works_on_copies_and_later_calls_use_its_record(command, monkeypatch):
    """The clock is replaced, so the outcome is certain. The kernel asserts that it gets fresh zeros."""
    for name in ("speedups", "confirmed_speedups"):
        monkeypatch.setattr(tune_kernels, name, lambda *_: [2.0])
    assert "column_block += 8)" in tilec.load("bump.tile").bump.emit(X)
    command("tune", "bump.tile", "x=zeros:30x50:fp32", "--seconds", "0")
    kernel, x = tilec.load("bump.tile").bump, X.copy()
    kernel(x)
    assert (x == 1).all()
    assert "column_block += 8)" not in kernel.emit(X)
    assert "tuned to the compiler's tile shapes" in command("explain", "bump.tile", "x=zeros:30x50:fp32")
    assert not record_path().is_relative_to(cache.directory())


def test_a_search_leaves_its_arguments_and_rejects_a_wrong_candidate(command, monkeypatch):
    kernel, arguments = find_kernel("bump.tile").kernel, {"x": X.copy()}
    tuned = tune_kernels.tune_kernel(kernel, arguments, 0)
    assert (tuned.search.proposed, tuned.rejected, arguments["x"].any()) == (1, [], False)

    results = iter([calls.Outcome((), {"x": X + 1}), calls.Outcome((), {"x": X + 2})])
    monkeypatch.setattr(calls, "call", lambda *_: next(results))
    tuned = tune_kernels.tune_kernel(kernel, arguments, 0)
    assert (tuned.record.schedule, tuned.rejected) == (Schedule(), [Schedule(Tiles())])


def test_a_failed_or_interrupted_tuning_leaves_the_old_record(command, monkeypatch):
    record_path().parent.mkdir(parents=True)
    record_path().write_text("old")
    command("tune", "bump.tile", "x=ones:30x50:fp32", status=1)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tune_kernels, "confirmed_speedups", interrupt)
    command("tune", "bump.tile", "x=zeros:30x50:fp32", status=130)
    assert [path.read_text() for path in record_path().parent.iterdir()] == ["old"]


def test_a_record_of_version_1_is_found_and_read(command, monkeypatch):
    monkeypatch.setattr("tilec_runtime.platform.cpu.model_name", lambda: "a CPU")
    path = Path("data/tilec/tuning/3b3f9a708bc18b01f2a4fb94a8b0ad64.json")
    path.parent.mkdir(parents=True)
    path.write_text('{"version": 1, "tiles": {"vector": [3, 24], "cube": [96, 128, 64]}, "speedup": 1.5}')
    assert "range(0, x_size1, 24)" in tilec.load("bump.tile").bump.options(target="avx2").emit(X, stage="schedule")


def test_each_arm_model_has_its_own_record_and_reads_the_one_that_all_shared(command, monkeypatch):
    def on(*parts):
        Path("cpuinfo").write_text("".join(f"CPU implementer\t: 0x41\nCPU part\t: {part}\n\n" for part in parts))
        return tuning.path_of(signature, TARGETS["neon"])

    signature = tilec.load("bump.tile").bump.lower(X).function.signature
    monkeypatch.setattr("tilec_runtime.platform.linux._CPUINFO", Path("cpuinfo"))
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    shared = Path("data/tilec/tuning/35d45b2c97d7b721cf7e27a92d072c1e.json")
    shared.parent.mkdir(parents=True)
    shared.write_text('{"version": 1, "tiles": null, "speedup": 1}')
    on("0xd0c").write_text('{"version": 1, "tiles": null, "speedup": 2}')
    assert tuning.find(signature, Variant(), TARGETS["neon"]).speedup == 2
    assert len({on("0xd0c"), on("0xd05", "0xd0b"), on("0xd05"), on("0xd40")}) == 4
    assert tuning.find(signature, Variant(), TARGETS["neon"]).speedup == 1


@pytest.mark.parametrize(
    "damage",
    ["", "[]", '{"version": 2}', json.dumps({"version": 1, "tiles": {"vector": [0], "cube": None}, "speedup": 1})],
)
def test_a_damaged_record_is_reported_and_ignored(command, damage):
    record_path().parent.mkdir(parents=True)
    record_path().write_text(damage)
    with pytest.warns(RuntimeWarning, match="ignoring the tuning record"):
        assert "column_block += 8)" in tilec.load("bump.tile").bump.emit(X)


CALLER = """
#include <stdio.h>
#include "matmul.h"
#include "softmax.h"
enum { M = 67, K = 131, N = 97 };
static float a[M * K], b[K * N], c[M * N], y[M * K];
int main(void) {
    if (fread(a, sizeof a, 1, stdin) != 1 || fread(b, sizeof b, 1, stdin) != 1) return 9;
    if (tilec_softmax(a, -1, K, K, y, K, 0) != 2) return 8;
    fputs(tilec_softmax_error(), stderr);
    int status = tilec_softmax(a, M, K, K, y, K, 0) | tilec_matmul(a, M, K, K, b, N, N, c, N, 2);
    fwrite(y, sizeof y, 1, stdout);
    fwrite(c, sizeof c, 1, stdout);
    return status;
}
"""
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=pytest.mark.exhaustive)])
def test_c_and_cpp_programs_call_exported_kernels(command, compiler):
    for name in ("softmax", "matmul"):
        flags = command("export", name, "-o", "out").partition("build it with: cc ")[2].split()
        subprocess.run([compiler, *WARNINGS, *flags], check=True)
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((67, 131), np.float32), rng.standard_normal((131, 97), np.float32)
    softmax, matmul = (find_kernel(name).golden for name in ("softmax", "matmul"))
    expected = *softmax.expect({"x": a}).results, *matmul.expect({"a": a, "b": b, "b_trans": False}).results
    for file in ["main.c", "main.cpp"][: 1 + bool(shutil.which("c++"))]:
        Path(file).write_text(CALLER)
        subprocess.run([compiler, *WARNINGS, "-Iout", file, "softmax.o", "matmul.o", "-fopenmp", "-lm"], check=True)
        ran = subprocess.run(["./a.out"], input=a.tobytes() + b.tobytes(), capture_output=True, check=True)
        assert ran.stderr == b"M >= 0 is required"
        results = np.frombuffer(ran.stdout, np.float32)
        np.testing.assert_allclose(results, np.concatenate(expected, axis=None), rtol=1e-5, atol=3e-5)


EVERYTHING = """
@jit
def free(x, threads, int8, flag: Scalar() = True):
    assert flag, f"{{braces}} and {x[0, 0]:.1f}"
    print("rows", x.shape[0])
    half = cast(x, DT_BF16)
    return x[:, 1:] @ x[1:], int8 @ int8, threads @ threads, half @ half, topk(x, 2)[1], view(x, [4, 4], [0, 0]), sum(x)
"""


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_export_for_any_target_has_no_warnings(command, name, compiler):
    Path("free.tile").write_text(EVERYTHING)
    values = "x=zeros:3x3:fp32", "threads=zeros:3x3:fp64", "int8=zeros:3x3:int8"
    flags = command("export", "free.tile", *values, "--target", name, "-o", "out").partition(": cc ")[2].split()
    native = name == "scalar" or (name == "neon") == (resolve_target(None).name == "neon")
    program = compiler if native else f"aarch64-linux-gnu-{compiler}"
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    subprocess.run([program, "-std=c11", "-fsyntax-only", *WARNINGS, *flags], check=True)


def test_an_exported_kernel_reports_a_failure_without_openmp(command):
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "out/bump.h"\n'
        "int main(void) { float x[4] = {7};\n"
        "int status = tilec_bump(x, 2, 2, 2, 0); puts(tilec_bump_error()); return status; }"
    )
    command("export", "bump.tile", "x=zeros:2x2:fp32", "--target", "scalar", "-o", "out")
    subprocess.run(["cc", *WARNINGS, "main.c", "out/bump.c", "-lm"], check=True)
    ran = subprocess.run(["./a.out"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.startswith("bump.tile:4: "), "7" in ran.stdout) == (1, True, True)


def test_a_failed_export_leaves_nothing(command, monkeypatch):
    real = Path.write_bytes

    def fill_the_disk(path, *arguments, **keywords):
        if path.name == "softmax.h":
            raise OSError(28, "No space left on device")
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert "No space left" in command("export", "softmax", "-o", "out", status=2)
    assert [path.name for path in Path().iterdir()] == ["bump.tile"]
