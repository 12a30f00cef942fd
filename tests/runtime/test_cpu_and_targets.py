import os
import subprocess
import sys

import pytest

from tilec_runtime.errors import ArgumentError
from tilec_runtime.platform import cpu, linux
from tilec_runtime.targets import TARGETS, available_targets, resolve_target


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Eight CPUs, and a function that writes the files that describe them."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(linux, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(linux, "_OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(linux, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu, "features", cpu.features.__wrapped__)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


@pytest.mark.parametrize(
    ("cpuinfo", "names"),
    [
        ("flags\t: fma f16c avx2 bmi2 avx512f avx512dq avx512bw avx512vl", ["avx512", "avx2", "scalar"]),
        ("flags\t: fma f16c avx2 bmi2 avx512f", ["avx2", "scalar"]),
        ("vmx flags\t: fma\nflags\t: f16c avx2", ["scalar"]),
        ("processor\t: 0\nFeatures\t: fp asimd aes", ["neon", "scalar"]),
    ],
)
def test_targets_follow_the_features(system, cpuinfo, names):
    system({"cpuinfo": cpuinfo})
    assert [target.name for target in available_targets()] == names
    assert resolve_target(None).name == names[0]


@pytest.mark.parametrize(
    ("vendor", "model", "affected"),
    [
        ("GenuineIntel", 85, True),
        ("GenuineIntel", 0xAE, True),
        ("GenuineIntel", 106, False),
        ("AuthenticAMD", 85, False),
    ],
)
def test_the_jump_erratum_follows_the_model(system, vendor, model, affected):
    system({"cpuinfo": f"vendor_id\t: {vendor}\ncpu family\t: 6\nmodel name\t: Xeon\nmodel\t\t: {model}"})
    assert cpu.has_jump_erratum.__wrapped__() == affected


@pytest.mark.parametrize(
    ("vendor", "flags", "used"),
    [("AuthenticAMD", "avx512_bf16", True), ("GenuineIntel", "avx512_bf16", False), ("AuthenticAMD", "avx512f", False)],
)
def test_the_bf16_dot_product_is_used_where_it_pays(system, vendor, flags, used):
    system({"cpuinfo": f"vendor_id\t: {vendor}\nflags\t: {flags}"})
    assert bool(TARGETS["avx512"].library_flags("matmul_bf16")) == used
    assert not TARGETS["avx2"].library_flags("matmul_bf16")


def test_a_foreign_target_can_be_named_but_not_run(system):
    system({"cpuinfo": "Features: asimd"})
    assert resolve_target("avx2", runnable=False) is TARGETS["avx2"]
    with pytest.raises(ArgumentError, match="lacks avx2, f16c, fma; it runs neon, scalar"):
        resolve_target("avx2")


def test_the_environment_sets_only_the_default_target(monkeypatch):
    monkeypatch.setenv("TILEC_TARGET", "scalar")
    assert resolve_target(None).name == "scalar"
    monkeypatch.setenv("TILEC_TARGET", "sse")
    assert resolve_target("scalar").name == "scalar"
    with pytest.raises(ArgumentError, match=r"'sse' \(from TILEC_TARGET\)"):
        resolve_target(None)


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        ({"cgroup": "0::/", "cpu.max": "max 100000"}, 8),
        ({"cgroup": "0::/", "cpu.max": "150000 100000"}, 2),
        ({"cgroup": "0::/", "cpu.max": "1000 100000"}, 1),
        ({"cgroup": "0::/", "cpu.max": "6400000 100000"}, 8),
        ({"cgroup": "0::/pod/job", "pod/cpu.max": "300000 100000", "pod/job/cpu.max": "500000 100000"}, 3),
        ({"cgroup": "2:cpu,cpuacct:/job", "cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cgroup": "2:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_threads_fit_the_affinity_and_the_quota(system, files, threads):
    system(files)
    assert cpu.default_threads() == threads


@pytest.mark.parametrize(
    ("own", "launchers", "files", "threads"),
    [(8, 8, {}, 2), (8, 32, {}, 8), (1, 32, {}, 1), (8, 32, {"cgroup": "0::/", "cpu.max": "1200000 100000"}, 3)],
    ids=["in a cpuset", "bound to a share", "bound to a core", "under a quota"],
)
@pytest.mark.parametrize("variable", ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"])
def test_four_ranks_share_what_is_allowed(system, monkeypatch, variable, own, launchers, files, threads):
    system(files)
    monkeypatch.setenv(variable, "4")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launchers if pid else own)))
    assert cpu.default_threads() == threads


def test_a_script_around_a_rank_is_not_taken_for_the_launcher():
    script = "from tilec_runtime.platform import linux; print(linux._launcher('MPI_LOCALNRANKS'.__eq__))"
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", script]
    assert int(subprocess.check_output(command, env=os.environ | {"MPI_LOCALNRANKS": "2"})) == os.getpid()


def test_omp_num_threads_is_read_at_each_use(monkeypatch):
    for setting, threads in [("3", 3), (" 12,2", 12)]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert cpu.default_threads() == threads
    for setting in ["0", "-1", "many"]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        with pytest.raises(ArgumentError, match="OMP_NUM_THREADS"):
            cpu.default_threads()


def test_the_runtime_does_not_import_the_compiler():
    script = """
import importlib, pkgutil, sys, tilec_runtime
for module in pkgutil.walk_packages(tilec_runtime.__path__, "tilec_runtime."):
    importlib.import_module(module.name)
assert "tilec" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
