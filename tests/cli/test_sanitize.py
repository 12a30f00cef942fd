"""`--sanitize` passes sound code, and stops at a fault that is planted in the emitted C."""

import os
import shlex
import subprocess
import sys

import pytest

pytestmark = pytest.mark.exhaustive  # A sanitized process takes seconds to start. CI runs these.
SOURCE = "@jit\ndef k(x):\n    t = zeros([3], x.dtype)\n    t[x[0] % 3] = 1\n    return t[x[1] % 3] + 0\n"


def check(tmp_path, compiler):
    (tmp_path / "k.tile").write_text(SOURCE)
    command = [sys.executable, "-m", "tilec", "check", "k.tile", "x=ones:2:int32", "--sanitize", "--target", "scalar"]
    environment = os.environ | {"CC": compiler}
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)


def test_sound_code_passes(tmp_path):
    done = check(tmp_path, "cc")
    assert done.returncode == 0 and "sanitized" in done.stdout, done.stderr


def test_one_element_past_a_buffer_in_scratch_is_reported(tmp_path):
    """The element is still inside the scratch block, and even inside the buffer's cache line."""
    plant = r"s/tc_fence_in(t, .*/& ((volatile int32_t *)t)[3] = 0;/"
    script = f'case "$3" in *.c) sed -i {shlex.quote(plant)} "$3";; esac; exec cc "$@"'
    done = check(tmp_path, shlex.join(["sh", "-c", script, "cc"]))
    assert done.returncode == 1 and "AddressSanitizer" in done.stderr and "WRITE of size 4" in done.stderr, done.stderr
