"""Kernels among a process's threads, signals, children and memory."""

import concurrent.futures
import gc
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import tilec
from tilec import limits
from tilec_runtime.build import sanitizers
from tilec_runtime.platform import cpu
from tilec_runtime.targets import TARGETS

SOURCE = """
@jit
def twice(x):
    return x * 2

@jit
def checked(x):
    y = tensor(x.shape, x.dtype)
    for i in loop(x.shape[0]):
        assert x[i, 0] >= 0, f"row {i} starts with {x[i, 0]:.1f}"
        y[i] = exp(x[i])
    return y

@jit
def talk(n: Scalar()):
    print("é {}", n, n > 1, n / 4)

@jit
def spin(rounds, y):
    for i in loop(rounds.shape[0]):
        k = 0
        while k != rounds[i]:
            k = (k + 1) % 1000000007
        y[i] = exp(y[i]) + k

@jit
def through_scratch(x, n: Scalar()):
    t = zeros([n, n], DT_FP32)
    t[0, 0:4] = x[0:4]
    return sum(t)
"""
program = tilec.loads(SOURCE)


# A thread that built a kernel is still listed for a moment after it has been joined, so Python's own are left out.
PRELUDE = """
import os, threading, numpy as np, tilec
pythons = set()
threading.settrace(lambda *_: pythons.add(str(threading.get_native_id())))
tasks = lambda: set(os.listdir("/proc/self/task")) - pythons
"""


def run_script(text, **environment):
    script = f"{PRELUDE}program = tilec.loads({SOURCE!r})\n{textwrap.dedent(text)}"
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def signal_soon():
    """Sends SIGINT from another thread, which can run only if the kernel has released the GIL."""
    previous = signal.getsignal(signal.SIGINT)
    finished = threading.Event()

    def send():
        while not finished.wait(0.2):
            signal.raise_signal(signal.SIGINT)

    sender = threading.Thread(target=send)

    def start(handler):
        signal.signal(signal.SIGINT, handler)
        sender.start()

    yield start
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    finished.set()
    sender.join()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(("threads", "endless_row"), [(1, 0), (2, 0), (2, 63)])
def test_a_handler_runs_during_an_endless_kernel_and_may_stop_it(signal_soon, threads, endless_row):
    spin, rounds, y = program.spin.options(threads=threads), np.full(64, 100_000), np.zeros((64, 8192), np.float32)
    spin(rounds, y)
    signals = []

    def interrupt_at_the_second(number, frame):
        signals.append(number)
        if len(signals) == 2:
            signal.default_int_handler(number, frame)

    rounds[endless_row] = -1
    signal_soon(interrupt_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        spin(rounds, y)
    y[:] = 0
    spin(np.full(64, 5), y)
    assert (y == 6).all()


def test_a_failure_on_any_thread_names_its_line_and_values():
    checked, x = program.checked.options(threads=3), np.zeros((64, 8192), np.float32)
    for row in [0, 63, 30]:
        x[row, 0] = -2.5
        with pytest.raises(tilec.KernelError, match=rf"<string>:10:9: row {row} starts with -2.5"):
            checked(x)
        x[row, 0] = 0
        assert (checked(x) == 1).all()


def test_print_goes_to_pythons_stdout(capsys, monkeypatch):
    program.talk(3)
    assert capsys.readouterr().out == "é {} 3 True 0.75\n"
    monkeypatch.setattr(sys, "stdout", Path(__file__).open())  # noqa: SIM115
    with sys.stdout, pytest.raises(OSError, match="not writable"):
        program.talk(3)


def test_threads_may_make_the_first_call_together():
    kernel, start = tilec.loads(SOURCE).through_scratch, threading.Barrier(8)

    def work(k):
        start.wait()
        return {kernel(np.full(4, k, np.float32), 300) for _ in range(50)}

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{4.0 * k} for k in range(8)]


def test_large_temporaries_are_not_on_the_stack():
    previous = threading.stack_size(256 << 10)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert pool.submit(program.through_scratch, np.ones(4, np.float32), 2048).result() == 4
    finally:
        threading.stack_size(previous)


@pytest.mark.parametrize("n", [1 << 17, 1 << 40])
def test_too_much_scratch_is_an_error_that_states_the_limit(n):
    with pytest.raises(tilec.KernelError, match=rf"\d+ bytes of scratch .* limit of {limits.SCRATCH_BYTES}"):
        program.through_scratch(np.ones(4, np.float32), n)


def test_subnormals_survive_on_every_thread():
    tiny = np.full((512, 1024), 1e-40, np.float32)
    assert (program.twice.options(threads=4)(tiny).view(np.int32) == 2 * tiny.view(np.int32)).all()
    assert np.float32(1e-38) * np.float32(0.01) != 0


def test_dropped_kernels_are_unmapped():
    def mapped():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("kernel.so")

    before = mapped()
    kernel = tilec.loads("@jit\ndef k(x):\n    return x + 12345").k
    assert kernel(np.zeros(2))[0] == 12345 and mapped() > before
    del kernel
    assert mapped() == before


def test_thread_counts_take_effect_and_a_forked_child_runs():
    printed = run_script(
        """
        import signal, sys
        x = np.ones((1024, 1024), np.float32)
        before = len(tasks())
        for kernel, size in [(program.twice, 8), (program.twice, 1024), (program.twice.options(threads=5), 1024)]:
            kernel(x[:size, :size])
            print(len(tasks()) - before + 1)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(program.twice(x).min()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), program.twice(x).min(), "torch" in sys.modules)
        """,
        OMP_NUM_THREADS="3",
    )
    assert printed == ["1", "3", "5", "2", "2.0", "False"]


GLOBAL_OPENMP = "import ctypes; ctypes.CDLL('libgomp.so.1', ctypes.RTLD_GLOBAL)  # as PyTorch loads it\n"


def test_all_is_computed_when_openmp_grants_fewer_threads():
    script = "print(program.twice.options(threads=6)(np.ones((1024, 1024), np.float32)).min())"
    assert run_script(GLOBAL_OPENMP + script, OMP_THREAD_LIMIT="2") == ["2.0"]


def test_our_threads_and_openmps_give_the_same_bits():
    script = f"""
x = np.random.default_rng(0).normal(size=(300, 1001)).astype(np.float32)
total = tilec.loads("@jit\\ndef total(x):\\n    return sum(x * x, 0)").total
alone, own = (total.options(threads=count)(x) for count in (1, 3))
{GLOBAL_OPENMP}
import time; time.sleep(0.02)
before = len(tasks())
borrowed = total.options(threads=3)(x)
print(alone.tobytes() == own.tobytes() == borrowed.tobytes(), len(tasks()) - before)
"""
    assert run_script(script) == ["True", "2"]


def test_a_call_does_not_wait_for_a_worker_that_never_starts(tmp_path):
    (tmp_path / "idle.c").write_text("int pthread_create(void) { return 0; }")
    subprocess.run(["cc", "-shared", "-w", "idle.c", "-o", "idle.so"], cwd=tmp_path, check=True)
    script = """
from tilec_runtime.build import processes
processes.in_background = lambda jobs: __import__("contextlib").nullcontext(lambda: None)
print(program.twice.options(threads=4)(np.ones((1024, 1024), np.float32)).min(), len(tasks()))
"""
    assert run_script(script, LD_PRELOAD=str(tmp_path / "idle.so"), OPENBLAS_NUM_THREADS="1") == ["2.0", "1"]


def test_callers_on_several_threads_share_the_workers():
    twice = program.twice.options(threads=3)

    def work(k):
        x = np.full((256, 1024), k, np.float32)
        return {float(value) for _ in range(200) for value in np.unique(twice(x)[::17, 5])}

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{2.0 * k} for k in range(4)]


THREADS_USED = """
x, workers = np.ones((1024, 1024), np.float32), set()

def threads_used(kernel, setting=lambda: None):
    \"""Idle workers are used again, so a count shows only while it is the largest so far.\"""
    import concurrent.futures

    def call():
        setting()
        before = tasks()
        assert kernel(x).min() == 2
        workers.update(tasks() - before)
        return len(workers) + 1

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()
"""
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def test_the_default_count_inherits_openmp_counts_on_repeat_calls():
    """This is the call that threadpoolctl makes."""
    script = """
import ctypes
program.twice.options(threads=1)(x)
set_count = ctypes.CDLL("libgomp.so.1").omp_set_num_threads
default, three = program.twice, program.twice.options(threads=3)
for kernel, count in [(default, 1), (default, 2), (three, 1), (default, 9)]:
    print(threads_used(kernel, lambda: set_count(count)))
"""
    assert run_script(THREADS_USED + script, OMP_NUM_THREADS="4", CC="gcc") == ["1", "2", "3", "4"]


@needs_torch
def test_torch_lowers_the_count_though_it_comes_later():
    script = """
program.twice.options(threads=1)(x)
import torch
for count in (1, 2):
    torch.set_num_threads(count)
    before = len(tasks())
    program.twice(x)
    print(len(tasks()) - before + 1)
"""
    assert run_script(
        THREADS_USED + script,
        OMP_NUM_THREADS="4",
    ) == ["1", "2"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}], ids=str)
def test_bound_threads_are_all_used(binding, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = """
from tilec_runtime.platform.cpu import default_threads
print(default_threads(), threads_used(program.twice))
"""
    expected, used = run_script(THREADS_USED + script, **binding)
    assert used == expected


FORK = """
import signal
if (child := os.fork()) == 0:
    signal.alarm(20)
    os._exit(int(program.twice.options(threads=2)(x).min()))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_forked_child_runs_where_libgomp_cannot_release_its_threads(tmp_path):
    libgomp = Path(subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip())
    (tmp_path / libgomp.name).write_bytes(libgomp.read_bytes().replace(b"omp_pause_resource", b"omp_no_such_symbol"))
    script = f"{GLOBAL_OPENMP}{THREADS_USED}program.twice.options(threads=2)(x){FORK}print(program.twice(x).min())"
    assert run_script(script, LD_LIBRARY_PATH=str(tmp_path), OMP_NUM_THREADS="2", CC="gcc") == ["2", "2.0"]


def test_a_forked_child_runs_where_another_library_started_the_threads():
    script = """
import ctypes
nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(nothing, None, 2, 0)
"""
    assert run_script(THREADS_USED + script + FORK, CC="gcc") == ["2"]


def test_a_forked_child_runs_though_it_is_the_first_to_import_tilec():
    script = f"""
import ctypes, os, signal, numpy as np
nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL).GOMP_parallel(nothing, None, 2, 0)
if (child := os.fork()) == 0:
    signal.alarm(60)
    import tilec
    os._exit(int(tilec.loads({SOURCE!r}).twice.options(threads=2)(np.ones((1024, 1024), np.float32)).min()))
raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 2


def test_a_child_that_was_forked_from_c_runs():
    fork = FORK.replace(
        "os.fork()) == 0:", "ctypes.PyDLL(None).fork()) == 0:\n    ctypes.pythonapi.PyOS_AfterFork_Child()"
    )
    assert run_script(f"{GLOBAL_OPENMP}{THREADS_USED}program.twice.options(threads=2)(x){fork}") == ["2"]


def test_a_first_build_may_come_at_exit():
    script = """
        import atexit
        atexit.register(lambda: print(tilec.loads("@jit\\ndef k(x):\\n    return x + 54321").k(np.ones(2))[0]))
        """
    assert run_script(script) == ["54322.0"]


def test_a_filled_cache_serves_every_kind_of_kernel_without_a_compiler(tmp_path):
    (script := tmp_path / "serve.py").write_text("""
import sys, numpy as np, tilec
sys.modules["ziglang"] = None

@tilec.jit
def layer(x, w):
    return x @ w.T

x = np.ones((64, 64), np.float32)
gradient = tilec.grad(tilec.load("softmax").softmax, "x")(x, grad_outputs=x)
print(layer(x, x).max(), layer(x, tilec.pack(x, bits=4)).max(), gradient.max())
""")
    without = {name: value for name, value in os.environ.items() if name != "CC"} | {"PATH": str(tmp_path)}
    for environment in (os.environ, without):
        done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=120)
        assert done.stdout == "64.0 64.0 0.0\n", done.stderr


@needs_torch
def test_workers_flush_subnormals_just_when_the_caller_does():
    import torch

    tiny, twice = np.full(1 << 22, 1e-40, np.float32), program.twice.options(threads=4)
    twice(tiny)
    try:
        torch.set_flush_denormal(True)
        flushed = [twice(tiny).view(np.int32).any() for _ in range(5)]
    finally:
        torch.set_flush_denormal(False)
    assert not any(flushed) and twice(tiny).view(np.int32).all()


@pytest.mark.parametrize(("setting", "on"), [("0", False), ("", False), ("Off", False), ("1", True)])
def test_a_switch_may_be_set_to_off(monkeypatch, setting, on):
    monkeypatch.setenv("TILEC_SANITIZE", setting)
    assert sanitizers.are_on() == on


@pytest.mark.skipif(not TARGETS["avx2"].features <= cpu.features(), reason="needs AVX2")
def test_products_do_without_a_dot_product_that_the_compiler_lacks():
    """As GCC before 11 does."""
    compiler = shlex.join(["sh", "-c", 'case "$*" in *-mavxvnni*) exit 1;; esac; exec cc "$@"', "cc"])
    script = """
        from tilec_runtime.platform import cpu
        features = cpu.features() | {"avx_vnni"}
        cpu.features = lambda: features
        a = np.full((9, 9), 2, np.int8)
        print(tilec.load("matmul").matmul.options(target="avx2")(a, a).min())
        """
    assert run_script(script, CC=compiler) == ["36"]


def test_a_child_that_was_forked_while_the_target_was_being_chosen_can_build():
    script = """
import os, signal, threading
import numpy as np, tilec
from tilec.jit import options

k, x, parent = tilec.loads("@jit\\ndef k(x):\\n    return x + 1").k, np.ones(3), os.getpid()
resolve, is_inside = options.resolve_target, threading.Event()
options.resolve_target = lambda name: resolve(name) if os.getpid() != parent else is_inside.set() or signal.pause()
threading.Thread(target=k, args=(x,), daemon=True).start()
is_inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    print(k(x)[0], flush=True)
    os._exit(0)
os.waitpid(child, 0)
"""
    assert run_script(script) == ["2.0"]


def test_a_child_that_was_forked_during_the_first_build_can_build():
    script = """
import os, sys, threading, time
import numpy as np, tilec

k, x = tilec.loads("@jit\\ndef k(x):\\n    return x + 1").k, np.ones(3)
threading.Thread(target=k.emit, args=(x,), daemon=True).start()
while "tilec.pipeline" not in sys.modules:
    time.sleep(0.001)
if (child := os.fork()) == 0:
    print(k(x)[0], flush=True)
    os._exit(0)
os.waitpid(child, 0)
"""
    assert run_script(script) == ["2.0"]
