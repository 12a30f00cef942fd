import contextlib
import os
import platform
import select
import shlex
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tilec_runtime.build import c_compiler, cache, processes, toolchain
from tilec_runtime.errors import ToolchainError
from tilec_runtime.platform import cpu
from tilec_runtime.targets import TARGETS

SCALAR = TARGETS["scalar"]
DECLARATION = "int answer(void);"
PRELUDE = '// A kernel.\n/* Two\n   lines. */\n#include "tilec/kernel.h"\n'
IMPORTS = (
    "from tilec_runtime import targets; from tilec_runtime.build import toolchain; scalar = targets.TARGETS['scalar']\n"
)
COMPILERS = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(name), reason=f"needs {name}"))
    for name in ("gcc", "clang")
]


@pytest.fixture(autouse=True)
def header(tmp_path, monkeypatch):
    """An empty cache and a one-line kernel header, both on paths with spaces."""
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "the cache"))
    monkeypatch.setattr(toolchain, "INCLUDE_DIR", tmp_path / "the headers")
    path = toolchain.INCLUDE_DIR / "tilec" / "kernel.h"
    path.parent.mkdir(parents=True)
    path.write_text("#pragma once\nenum { VALUE = 1 };\n")
    return path


@pytest.fixture
def wrap_compiler(tmp_path, monkeypatch):
    """Sets CC to a script that runs some shell before each compilation, and gives the file of their arguments."""

    def wrap(shell="", version="1", compiler="cc", probe_status=1):
        script, log = tmp_path / f"wrapped cc {version}", tmp_path / "compilations"
        script.write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exec echo {version}\n'
            f'case "$*" in *"-x assembler"*) exit {probe_status};; esac\n'
            f'echo "$@" >> {shlex.quote(str(log))}\n{shell}\nexec {compiler} "$@"\n'
        )
        script.chmod(0o755)
        monkeypatch.setenv("CC", str(script.replace(tmp_path / "wrapped cc")))
        return log

    return wrap


def returning(expression):
    return f"int answer(void) {{ return {expression}; }}"


def answer(source, target=SCALAR, **options):
    library = toolchain.load(source, DECLARATION, target, **options)
    return library.answer()


def mappings():
    return Path("/proc/self/maps").read_text().count(str(cache.directory()))


def test_each_target_defines_its_macro(target):
    assert answer(f"#ifdef {target.macro}\n{returning(7)}\n#endif", target) == 7


def test_loading_prints_nothing(capfd):
    toolchain.load(returning(1), DECLARATION + "int unseen_elsewhere(void);", SCALAR)
    assert capfd.readouterr() == ("", "")


def test_cc_may_hold_arguments(monkeypatch):
    for value in (3, 4):
        monkeypatch.setenv("CC", f"cc '-DVALUE=1 + {value}'")
        assert answer(returning("VALUE")) == 1 + value


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("accepted", [True, False])
def test_jumps_are_padded_on_skylake_if_the_assembler_can(wrap_compiler, monkeypatch, compiler, accepted):
    monkeypatch.setattr(cpu, "has_jump_erratum", lambda: True)
    log = wrap_compiler(version=f"{compiler}-{accepted}", compiler=compiler, probe_status=int(not accepted))
    assert answer(returning(5)) == 5
    assert ("-mbranches-within-32B-boundaries" in log.read_text()) == accepted


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(("instruction", "value"), [("nop", 2), ("from_the_future", 1)])
def test_an_optional_flag_needs_the_assembler_to_know_its_instruction(monkeypatch, compiler, instruction, value):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setitem(toolchain.INSTRUCTION_OF_FLAG, flag := f"-D{instruction.upper()}", instruction)
    source = f"#ifdef {instruction.upper()}\n{returning(2)}\n#else\n{returning(1)}\n#endif"
    assert answer(source, optional_flags=(flag,)) == value


def test_whatever_can_change_the_code_gives_a_new_build(header, wrap_compiler, monkeypatch):
    log = wrap_compiler()

    def compilations(value=1, **options):
        toolchain.build(returning(value), SCALAR, **options)
        return len(log.read_text().splitlines())

    assert [compilations(), compilations()] == [1, 1]
    assert compilations(2) == 2
    assert compilations(extra_flags=("-O1",)) == 3
    header.with_name("other.h").write_text("// New.")
    assert compilations() == 4
    wrap_compiler(version="2")
    assert compilations() == 5
    monkeypatch.setattr(cpu, "features", lambda: frozenset({"other"}))
    assert compilations() == 6


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_kernel_header_is_precompiled_once_and_used(header, wrap_compiler, compiler):
    log = wrap_compiler(compiler=compiler)
    assert answer(PRELUDE + returning("VALUE")) == 1
    # With its text spoilt, the stand-in for the precompiled header builds only if it is never read.
    (stand_in,) = cache.directory().rglob("prefix.h")
    stand_in.write_text("#error\n")
    assert answer(PRELUDE + returning("VALUE + 1")) == 2
    assert ["-include" in line for line in log.read_text().splitlines()] == [False, True, True]

    header.write_text("#pragma once\nenum { VALUE = 5 };\n")
    assert answer(PRELUDE + returning("VALUE")) == 5


def test_a_rejected_precompiled_header_does_not_fail_the_build(wrap_compiler):
    wrap_compiler('case "$*" in *-include*) exit 1; esac')
    assert answer(PRELUDE + returning("VALUE")) == 1


def test_text_before_the_include_keeps_its_effect(header):
    header.write_text("#pragma once\nenum { VALUE = BEFORE };\n")
    assert answer(f"/* a */ #define BEFORE 2 /* b */\n{PRELUDE}{returning('VALUE')}", extra_flags=("-DBEFORE=1",)) == 2


def test_processes_that_start_together_compile_once(wrap_compiler):
    log = wrap_compiler("sleep 0.2")
    script = f"{IMPORTS}print(flush=True); input(); print(toolchain.build({returning(9)!r}, scalar).stat().st_size)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(16)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert len({int(process.communicate()[0]) for process in processes}) == 1
    assert len(log.read_text().splitlines()) == 1


def test_a_truncated_library_is_rebuilt():
    path = toolchain.build(returning(5), SCALAR)
    os.truncate(path, path.stat().st_size // 3)
    assert answer(returning(5)) == 5


def test_ctrl_c_kills_the_compiler_and_its_children(tmp_path, wrap_compiler):
    os.mkfifo(pipe := tmp_path / "held by the compiler")
    wrap_compiler(f"sleep 60 > {shlex.quote(str(pipe))}")
    script = (
        f"{IMPORTS}import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"toolchain.build({returning(1)!r}, scalar)"
    )
    process = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
    with pipe.open() as held:
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        assert select.select([held], [], [], 30)[0], "a child of the compiler lives on"
    assert cache.size() == 0


def test_ctrl_c_just_as_the_compiler_starts_kills_it_too(wrap_compiler, monkeypatch):
    wrap_compiler("sleep 60")
    c_compiler.find()
    started, start = [], subprocess.Popen

    def start_and_interrupt(*arguments, **keywords):
        started.append(start(*arguments, **keywords))
        signal.raise_signal(signal.SIGINT)
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            toolchain.build(returning(1), SCALAR)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [process.returncode for process in started] == [-signal.SIGKILL]


def test_a_handler_that_was_set_from_c_outlasts_a_build():
    """faulthandler's is one. It passes nothing on to Python's."""
    script = f"""{IMPORTS}
import faulthandler, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.register(signal.SIGINT)
toolchain.build({returning(1)!r}, scalar)
signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "most recent call first" in done.stderr) == (0, True), done.stderr


def test_a_dropped_library_is_unmapped():
    library = toolchain.load(returning(1), DECLARATION, SCALAR)
    assert library.answer() == 1
    assert mappings() > 0
    del library
    assert mappings() == 0


def test_shared_symbols_serve_later_libraries_for_good():
    user = "int test_support(void);" + returning("test_support()")
    with pytest.raises(ToolchainError, match="undefined symbol: test_support"):
        answer(user)
    toolchain.load("int test_support(void) { return 8; }", "", SCALAR, shared_symbols=True)
    assert answer(user) == 8


def test_a_sanitized_library_is_not_loaded_into_a_plain_process():
    with pytest.raises(ToolchainError, match="LD_PRELOAD"):
        answer(returning(1), sanitize=True)


@pytest.mark.parametrize("setting", ["no-such-compiler", "false", "true", "cc 'unclosed"])
def test_an_unusable_compiler_is_named(monkeypatch, setting):
    monkeypatch.setenv("CC", setting)
    with pytest.raises(ToolchainError, match="CC") as caught:
        answer(returning(1))
    assert setting in str(caught.value)


def test_a_failed_build_shows_the_compilers_message():
    with pytest.raises(ToolchainError, match=r"\nkernel\.c:1:.*undeclared"):
        answer(returning("missing"))


def test_a_full_disk_says_what_to_set(wrap_compiler):
    wrap_compiler("echo 'ld: final link failed: No space left on device' >&2; exit 1")
    with pytest.raises(ToolchainError, match="out of space; set TILEC_CACHE_DIR"):
        answer(returning(1))


def test_a_missing_compiler_points_to_the_extra(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(ToolchainError, match=r"no C compiler was found.*tilec\[cc\]"):
        answer(returning(1))


@pytest.mark.parametrize("setting", ["", "gcc"], ids=["no CC", "a CC that is gone"])
def test_without_a_compiler_the_cache_serves_just_what_fits(monkeypatch, tmp_path, setting):
    toolchain.build(returning(1), SCALAR)
    os.truncate(toolchain.build(returning(2), SCALAR), 100)
    monkeypatch.setattr(toolchain, "INCLUDE_DIR", toolchain.INCLUDE_DIR.rename(tmp_path / "moved"))
    monkeypatch.setenv("CC", setting)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert answer(returning(1)) == 1
    for damaged_or_new in (2, 3):
        with pytest.raises(ToolchainError, match=r"has no such build for this CPU, and .*C compiler"):
            answer(returning(damaged_or_new))
    monkeypatch.setattr(cpu, "features", lambda: frozenset({"other"}))
    with pytest.raises(ToolchainError, match="has no such build for this CPU"):
        answer(returning(1))


def test_a_failure_here_stops_the_builds_in_the_background(tmp_path, wrap_compiler):
    os.mkfifo(pipe := tmp_path / "held by the compiler")
    wrap_compiler(f"sleep 60 > {shlex.quote(str(pipe))}")
    with contextlib.ExitStack() as files:
        with pytest.raises(KeyboardInterrupt), processes.in_background([lambda: answer(PRELUDE + returning(1))]):
            held = files.enter_context(pipe.open())
            raise KeyboardInterrupt
        assert select.select([held], [], [], 30)[0], "a child of the compiler lives on"
    assert cache.size() == 0


def test_a_directory_that_forbids_execution_says_what_to_set(monkeypatch):
    def dlopen(path, mode):
        raise OSError(f"cannot load library '{path}': failed to map segment from shared object")

    monkeypatch.setattr(toolchain, "ffi_for", lambda declarations: types.SimpleNamespace(dlopen=dlopen))
    with pytest.raises(ToolchainError, match=r"cannot execute.*TILEC_CACHE_DIR"):
        answer(returning(1))
