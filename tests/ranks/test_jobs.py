"""Real MPI jobs, on this machine alone."""

import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tilec.cli import main
from tilec.cli.ranks import local_environment, local_launcher

needs_mpi = pytest.mark.skipif(importlib.util.find_spec("mpi4py") is None, reason="needs tilec[mpi]")
TILEC = [sys.executable, "-m", "tilec"]


def job(ranks, *arguments):
    command = [*local_launcher(ranks), sys.executable, *arguments]
    return subprocess.run(command, env=local_environment(ranks), capture_output=True, text=True, timeout=200)


def processes_mentioning(text):
    def command_line(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    return [int(p.parent.name) for p in Path("/proc").glob("[0-9]*/cmdline") if text.encode() in command_line(p)]


@needs_mpi
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_results_and_failures(ranks):
    ended = job(ranks, Path(__file__).with_name("on_every_rank.py"))
    assert ended.stdout.count("passed") == ranks, ended.stderr


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_overlapping_changes_no_result(ranks):
    ended = job(ranks, Path(__file__).with_name("overlaps.py"))
    assert ended.stdout.count("passed") == ranks, ended.stderr


@needs_mpi
@pytest.mark.parametrize(("ending", "message"), [("1 / 0", "rank 1 raised"), ("sys.exit()", "rank 1 has exited")])
def test_a_rank_that_leaves_between_kernels_ends_the_job(ending, message):
    script = f"""
import sys, numpy, tilec
kernel = tilec.loads("@jit\\ndef k(x): return all_reduce(x), rank()").k.options(interpret=True)
if kernel(numpy.ones(2))[1] == 1:
    {ending}
kernel(numpy.ones(2))
"""
    ended = job(2, "-c", script)
    assert ended.returncode != 0
    assert message in ended.stderr


@needs_mpi
def test_the_command_line_reads_and_writes_a_file_per_rank(tmp_path):
    (tmp_path / "total.tile").write_text("@jit\ndef total(x):\n    return reduce_scatter(x)\n")
    for rank in range(2):
        np.save(tmp_path / f"x{rank}.npy", np.arange(4.0) * (rank + 1))
    command = [*TILEC, "run", "total.tile", "x=x{rank}.npy", "-o", "y{rank}.npy", "--ranks", "2", "--interpret"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=100)
    assert [np.load(tmp_path / f"y{rank}.npy").tolist() for rank in range(2)] == [[0, 3], [6, 9]]

    (tmp_path / "x1.npy").unlink()
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (ended.returncode, "rank 1: x: cannot read x1.npy" in ended.stderr) == (2, True)


@needs_mpi
def test_a_golden_sees_every_ranks_arguments():
    command = [*TILEC, "check", "matmul_reduce_scatter", "--ranks", "2", "--interpret"]
    assert "on each of 2 ranks" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@needs_mpi
def test_a_killed_rank_ends_the_job_and_leaves_no_process(tmp_path):
    program = tmp_path / "endless.tile"
    program.write_text("@jit\ndef endless(x):\n    while x[0] == 0:\n        x[:] = all_reduce(x)\n")
    command = [*TILEC, "run", program, "x=zeros:2:fp32", "--ranks", "2", "--interpret"]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as parent:
        parent.stdout.readline()
        os.kill(int(next(tmp_path.glob("tilec-job-*/1.pid")).read_text()), signal.SIGKILL)
        _, errors = parent.communicate(timeout=20)
    assert (parent.returncode, "rank 1 was killed" in errors) == (1, True)
    deadline = time.monotonic() + 10
    while processes_mentioning(str(program)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not processes_mentioning(str(program))


def under_two_ranks(folder, command, golden):
    """Runs a kernel whose rank 1 fails an assert if `x` has more than one element."""
    (folder / "k.tile").write_text(
        '@jit\ndef k(x):\n    assert rank() * x.shape[0] < 2, "too long"\n    return x + 1\n'
    )
    (folder / "k_golden.py").write_text(f"import os, signal, sys, time, numpy as np\n{golden}")
    arguments = [*TILEC, command, "k.tile", "--ranks", "2", "--interpret"]
    return subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=100)


@needs_mpi
def test_a_ranks_message_does_not_wait_for_the_launcher(tmp_path):
    """The launcher is stopped, as if a loaded machine never got round to it."""
    golden = """
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
os.kill(os.getppid(), signal.SIGSTOP)
k_cases = [{"x": np.ones(2)}]
"""
    ended = under_two_ranks(tmp_path, "run", golden)
    assert (ended.returncode, "too long" in ended.stderr) == (1, True)


@needs_mpi
def test_the_job_lasts_until_the_first_rank_has_given_the_verdict(tmp_path):
    golden = """
k_cases = [{"x": np.ones(2)}, {"x": np.ones(1)}]
def k_golden(x, rank):
    if rank == 0:
        write = sys.stdout.write
        sys.stdout.write = lambda text: time.sleep(0.1) or write(text)
    return x
"""
    ended = under_two_ranks(tmp_path, "check", golden)
    assert (ended.returncode, "too long" in ended.stderr, "disagree" in ended.stderr) == (1, True, False)
    assert "mismatch with the golden" in ended.stdout and "0 of 2 checks passed" in ended.stdout


@needs_mpi
@pytest.mark.parametrize(("level", "warns"), [("funneled", True), ("serialized", False)])
def test_a_call_from_a_thread_that_mpi_does_not_allow_is_refused(level, warns):
    script = f"""
import sys, threading, mpi4py, numpy, tilec
mpi4py.rc.thread_level = {level!r}
kernel = tilec.loads("@jit\\ndef k(x): return all_reduce(x)").k.options(interpret=True)
stderr, sys.stderr = sys.stderr, sys.stdout
kernel(numpy.ones(2))
sys.stderr = stderr
thread = threading.Thread(target=kernel, args=[numpy.ones(2)])
thread.start()
thread.join()
"""
    ended = job(2, "-c", script)
    assert (ended.returncode, ended.stdout, "thread level" in ended.stderr) == (0, "", warns)


def test_without_the_extra_it_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="2"):
        main(["run", "matmul_reduce_scatter", "--ranks", "2"])
    assert "pip install 'tilec[mpi]'" in capsys.readouterr().err
