"""macOS and Windows, as far as they can be tested from elsewhere, and the compiler of the `cc` extra."""

import importlib.util
import os
import platform
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tilec.context import Context
from tilec.pipeline import generate
from tilec.tools.check.kernel_under_test import bundled_programs, kernels_in
from tilec_runtime import routines
from tilec_runtime.build import c_compiler, toolchain
from tilec_runtime.platform import macos
from tilec_runtime.targets import TARGETS

ZIG = importlib.util.find_spec("ziglang")
needs_zig = pytest.mark.skipif(not ZIG, reason="needs ziglang")
USUAL = {"softmax", "matmul", "moe_route"}
SUBJECTS = [
    pytest.param(subject, id=subject.name, marks=() if subject.name in USUAL else pytest.mark.exhaustive)
    for path in bundled_programs()
    for subject in kernels_in(path)
]


def for_macos(source):
    """Builds a library as a Mac would, and gives the names of tilec's symbols that it defines and that it needs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", f"{Path(ZIG.origin).with_name('zig')} cc -target aarch64-macos")
        patch.setattr(toolchain, "system", macos)
        patch.setattr(toolchain.cpu, "has_jump_erratum", lambda: False)
        return _symbols(toolchain.build(source, TARGETS["neon"], extra_flags=("-Werror",)).read_bytes())


def _symbols(library):
    magic, cpu, _, kind, commands = struct.unpack_from("<5I", library)
    assert (magic, cpu, kind) == (0xFEEDFACF, 0x0100000C, 6), "a dylib for arm64"
    at, defined, needed = 32, set(), set()
    for _ in range(commands):
        command, size, table, count, strings = struct.unpack_from("<5I", library, at)
        for entry in range(count if command == 2 else 0):  # LC_SYMTAB
            offset, flags = struct.unpack_from("<IB", library, table + 16 * entry)
            name = library[strings + offset : library.index(0, strings + offset)].decode()
            if flags & 1 and "tc_" in name:
                (defined if flags & 0xE else needed).add(name)
        at += size
    return defined, needed


@needs_zig
@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_bundled_kernel_links_for_macos(subject):
    arguments = subject.listed_cases()[0].arguments()
    emitted = generate(subject.kernel.lower(**arguments).for_export(), Context(TARGETS["neon"]))
    _, needed = for_macos(f"{emitted.text}void *entry = {emitted.function};")
    shared = [['#include "tilec/launch.c"'], *map(routines.definitions, emitted.libraries)]
    provided = {symbol for lines in shared for symbol in for_macos("\n".join(lines))[0]}
    assert needed <= provided and "_tc_init_launcher" in provided and all(name[0] == "_" for name in provided)


def test_a_macs_features_are_named_as_linux_names_them(monkeypatch):
    answers = {
        "hw.optional.neon": b"\1\0\0\0",
        "hw.optional.arm.FEAT_DotProd": b"\1\0\0\0",
        "hw.optional.fma": bytes(4),
    }
    monkeypatch.setattr(macos, "_sysctl", lambda name: answers.get(name, b""))
    assert macos.features() == {"asimd", "asimddp"}


def test_windows_is_pointed_to_wsl():
    script = "import sys; sys.platform = 'win32'; import tilec"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "WSL" in done.stderr.splitlines()[-1]


@needs_zig
def test_with_no_compiler_on_the_path_the_extras_is_used(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "CC"} | {"PATH": str(tmp_path)}
    command = [sys.executable, "-m", "tilec", "run", "softmax", "--threads", "2"]
    assert "agrees" in subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_the_few_intrinsics_are_enough(target, monkeypatch):
    """Otherwise every build would fail once, and then take the slow way."""
    monkeypatch.setattr(toolchain.cpu, "features", lambda: {"avx512_vnni"})
    source = toolchain.INCLUDE_DIR / "tilec/routines/matmul_i8.c"
    flags = [
        *toolchain.flags(TARGETS[target]),
        *toolchain._FEW_INTRINSICS,
        *TARGETS[target].library_flags("matmul_i8"),
        "-fsyntax-only",
    ]
    subprocess.run([*c_compiler.find().command, source, *flags], check=True)
