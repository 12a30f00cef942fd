import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tilec.cli.values import parse_value
from tilec.tools.executor import Executor
from tilec_runtime.build import cache

DOUBLE = "@jit\ndef double(x):\n    return x * 2\n"
SEVERAL = """
@jit
def pair(x):
    return x + 1, sum(x)

@jit
def store(x, y):
    y[:] = x

@jit
def positive(x):
    assert x[0] > 0, "[bold]not positive[/]"
    return x * 2
"""
CASES = "import numpy as np\ndouble_cases = [{'x': np.arange(40, dtype=np.float32)}]\n"
X = "x=ones:40:fp32"


@pytest.fixture
def tilec(command):
    Path("double.tile").write_text(DOUBLE)
    Path("several.tile").write_text(SEVERAL)
    return command


def write_golden(result):
    Path("double_golden.py").write_text(f"{CASES}def double_golden(x):\n    return {result}\n")


def test_run_shows_agreement_and_time_for_a_golden_case(tilec):
    printed = tilec("run", "softmax")
    assert "1024x1024 fp32" in printed
    assert "agrees with the golden" in printed
    assert "median of" in printed


def test_run_reads_and_saves_files(tilec):
    np.save("in [1].npy", np.arange(40, dtype=np.float32))
    Path("double.tile").rename("a:b [red].tile")
    assert "saved out [red].npy" in tilec("run", "a:b [red].tile:double", "x=in [1].npy", "-o", "out [red].npy")
    assert np.array_equal(np.load("out [red].npy"), np.arange(0, 80, 2))


def test_run_with_values_does_not_execute_the_golden_file(tilec):
    Path("double_golden.py").write_text("raise RuntimeError")
    assert "max 2.0" in tilec("run", "double.tile", X)


def test_run_saves_several_results_and_written_parameters(tilec):
    tilec("run", "several.tile:pair", X, "--interpret", "-o", "pair.npz")
    assert parse_value("pair.npz:result0").tolist() == [2] * 40
    assert parse_value("pair.npz:result1") == 40
    printed = tilec("run", "several.tile:store", X, "y=zeros:40:fp32", "--interpret", "-o", "store.safetensors")
    assert "y  40 fp32  min 1.0" in printed
    assert parse_value("store.safetensors:y").tolist() == [1] * 40


def test_a_failed_kernel_exits_with_1_and_saves_nothing(tilec):
    printed = tilec("run", "several.tile:positive", "x=zeros:40:fp32", "-o", "y.npy", status=1)
    assert "[bold]not positive[/]" in printed
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tile"], "absent.tile"),
        (["double.tile"], "needs arguments"),
        (["double.tile:triple", X], "no kernel 'triple'; its kernels are double"),
        (["several.tile", X], "its kernels are pair, store, positive"),
        (["double.tile", X, "z=1"], "no parameter 'z'"),
        (["several.tile:store", X], "needs a value for y"),
        (["double.tile", "x=[/absent].npy"], "cannot read [/absent].npy"),
        (["double.tile", X, "--target", "sse"], "unknown target 'sse'"),
        (["double.tile", X, "--threads", "0"], "--threads"),
        (["several.tile:pair", X, "--interpret"], "can hold one array"),
        (["subs", X, "scalar=1", "scalar_first=Flase"], "not the string 'Flase'"),
        (["rms_norm", "x=ones:4x8:fp32", "gamma=ones:7:fp32"], "gamma"),
    ],
)
def test_bad_input_exits_with_2_and_saves_nothing(tilec, arguments, message):
    assert message in tilec("run", *arguments, "-o", "y.npy", status=2)
    assert not Path("y.npy").exists()


def test_a_compile_error_shows_its_line(tilec):
    Path("bad.tile").write_text("@jit\ndef bad(x):\n    return x[red] + 1\n")
    printed = tilec("run", "bad.tile", X, status=2)
    assert "bad.tile:3:14" in printed
    assert "return x[red] + 1" in printed


def test_without_a_c_compiler_only_building_fails(tilec, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "'no-such-compiler' was not found" in tilec("run", "double.tile", X, status=2)
    assert "'no-such-compiler' was not found" in tilec("info")
    assert "on the interpreter" in tilec("run", "double.tile", X, "--interpret")


def test_check_uses_the_listed_cases_or_the_values(tilec):
    write_golden("x + x")
    assert "[case 1] agrees with the golden" in tilec("check", "double.tile")
    assert "[x=7 fp32] agrees with the golden" in tilec("check", "double.tile", "x=random:7:fp32")


def test_check_without_a_golden_uses_the_interpreter(tilec):
    assert "agrees with the interpreter" in tilec("check", "double.tile", X)
    assert "nothing to be compared with" in tilec("check", "double.tile", X, "--interpret", status=2)


@pytest.mark.parametrize("verb", ["check", "run", "bench"])
def test_a_wrong_golden_is_located_and_blamed(tilec, verb):
    write_golden("np.where(x == 33, 0, x + x)")
    printed = tilec(verb, "double.tile", status=1)
    assert "1 of 40 elements" in printed
    assert "at [33], is 66.0, expected 0.0" in printed
    assert "the kernel or the golden is wrong" in printed


def test_wrong_compiled_code_is_blamed_on_the_compiler(tilec, monkeypatch):
    def miscompile(backend, kernel):
        def wrong(x):
            return kernel(x) + 1

        wrong.written_parameters = kernel.written_parameters
        return wrong

    write_golden("x + x")
    monkeypatch.setattr(Executor, "apply", miscompile)
    assert "a bug in tilec" in tilec("check", "double.tile", status=1)


def test_a_golden_that_raises_is_bad_input(tilec):
    write_golden("x[99]")
    assert "double_golden.py:4: the golden file raised IndexError" in tilec("check", "double.tile", status=2)


def test_check_goes_through_a_folder_past_a_broken_program(tilec):
    write_golden("x + x")
    assert "skip  several:pair has no cases" in tilec("check", ".")
    Path("broken.tile").write_text("def (")
    printed = tilec("check", ".", status=2)
    assert "broken.tile:1" in printed
    assert "1 of 2 checks passed" in printed


def test_checking_nothing_is_not_a_pass(tilec):
    assert "no cases" in tilec("check", ".", status=2)


def test_bench_shows_rates_beside_the_golden(tilec):
    write_golden("x + x\ndouble_flops = lambda x: x.size")
    printed = tilec("bench", "double.tile", "--seconds", "0")
    assert all(word in printed for word in ["GB/s", "GFLOP/s", "times as long"])


def test_emit_prints_any_stage_for_any_target(tilec):
    for target in ["avx512", "neon"]:
        assert '#include "tilec/kernel.h"' in tilec("emit", "softmax", "--target", target)
    assert "#include" not in tilec("emit", "double.tile", X, "--stage", "tile")
    assert "tile" in tilec("emit", "softmax", "--stage", "absent", status=2)


def test_list_shows_every_kernel(tilec):
    printed = tilec("list")
    assert "rms_norm(x, gamma, eps=1e-06)" in printed
    assert "subs:subs_scalars" in printed


def test_cache_is_measured_and_cleared(tilec, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_DIR", "cache")
    cache.fetch("test", [], "file", lambda path: path.write_bytes(bytes(1 << 20)))
    assert "1.0 MiB of" in tilec("cache")
    assert "0.0 MiB of" in tilec("cache", "--clear")


def test_a_real_process_reports_without_a_traceback():
    done = subprocess.run([sys.executable, "-m", "tilec", "run", "absent.tile"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "absent.tile" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("arguments", ["check", "run", "bench --seconds 0", "tune --seconds 0"])
@pytest.mark.parametrize(
    ("x", "caveat"),
    [("[np.nan] * 9", "every element is NaN"), ("[]", "no elements"), ("[np.nan] * 8 + [1]", None)],
    ids=["NaN", "empty", "one number"],
)
def test_a_check_that_tests_nothing_warns(tilec, arguments, x, caveat):
    cases = f"import numpy as np\ndouble_cases = [{{'x': np.float32({x})}}]\n"
    Path("double_golden.py").write_text(f"{cases}def double_golden(x):\n    return x * 2\n")
    warned = [line for line in tilec(*arguments.split(), "double.tile").splitlines() if line.startswith("warning: ")]
    assert [caveat in line for line in warned] == [True] * bool(caveat)


@pytest.mark.parametrize("arguments", ["check", "tune --seconds 0"])
def test_it_warns_without_a_golden_too(tilec, arguments):
    np.save("x.npy", np.full(9, np.nan, np.float32))
    assert tilec(*arguments.split(), "double.tile", "x=x.npy").count("the check tests nothing in result") == 1


def test_a_python_warning_is_one_line(tilec):
    write_golden("__import__('warnings').warn('[take care]', RuntimeWarning) or x * 2")
    assert re.search(r"^warning: \S*double_golden.py:4: \[take care\]\n", tilec("check", "double.tile"), re.MULTILINE)


def test_commands_take_a_kernels_gradient(tilec):
    assert "finite differences" in tilec("check", "double.tile", X, "--grad")
    Path("derived.tile").write_text(tilec("emit", "double.tile", X, "--grad", "--stage", "source"))
    tilec("run", "derived.tile", X, "grad_outputs=ones:40:fp32", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [2] * 40
    assert "vectorised" in tilec("explain", "double.tile", X, "--grad")
    of_gamma = tilec("emit", "layer_norm", "--wrt", "gamma", "--stage", "source")
    assert re.search(r"return \(?\w+,?\)?\n*$", of_gamma)
    assert "GB/s" in tilec("bench", "double.tile", X, "--grad", "--seconds", "0")
    tilec("export", "double.tile", X, "--grad", "-o", "kernels")
    assert "const float *grad_outputs" in Path("kernels/double_grad.h").read_text()
