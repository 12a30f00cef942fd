import errno
import os
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tilec_runtime.build import cache
from tilec_runtime.errors import ToolchainError


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(key, content=b"product"):
    return cache.fetch("test", [key], "file", lambda path: path.write_bytes(content))


def test_an_entry_is_built_once():
    fetch("a", b"first")
    assert fetch("a", b"second").read_bytes() == b"first"
    assert fetch("b", b"second").read_bytes() == b"second"


def test_threads_that_start_together_build_once():
    builds, barrier = [], threading.Barrier(8)

    def build(path):
        builds.append(path)
        path.write_bytes(bytes(1 << 22))

    def work(_):
        barrier.wait()
        return cache.fetch("test", ["a"], "file", build).stat().st_size

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(8))) == {1 << 22}
    assert len(builds) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"prod"),
        lambda path: path.write_bytes(b"prodUct"),
        lambda path: path.unlink(),
        lambda path: path.with_name("checksum").unlink(),
    ],
    ids=["truncated", "altered", "missing", "no checksum"],
)
def test_a_damaged_entry_is_rebuilt(damage):
    damage(fetch("a"))
    assert fetch("a", b"rebuilt").read_bytes() == b"rebuilt"


def test_a_failed_build_leaves_nothing():
    def build(path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fetch("test", ["a"], "file", build)
    assert cache.size() == 0


def test_a_killed_build_leaves_no_lock_and_is_swept(directory):
    script = """
import os, signal
from tilec_runtime.build import cache
cache.fetch("test", ["a"], "file", lambda path: (path.write_bytes(b"half"), os.kill(os.getpid(), signal.SIGKILL)))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert list(directory.rglob("*.partial"))
    assert fetch("a").read_bytes() == b"product"
    assert not list(directory.rglob("*.partial"))


def test_a_build_in_progress_is_not_swept():
    def build(path):
        path.write_bytes(b"outer")
        fetch("inner")

    assert cache.fetch("outer", ["a"], "file", build).read_bytes() == b"outer"


def test_the_least_recently_used_entry_is_evicted(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    monkeypatch.setattr(cache, "_SECONDS_BETWEEN_TRIMS", 0)
    paths = {key: fetch(key, bytes(1000)) for key in "abc"}
    for age, path in enumerate(paths.values(), start=1):
        os.utime(path.parent, (age, age))
    fetch("a")
    paths["d"] = fetch("d", bytes(1000))
    assert [key for key, path in paths.items() if path.exists()] == ["a", "c", "d"]


def test_clearing_spares_the_files_of_others(directory):
    product = fetch("a")
    others = [directory / "notes.txt", directory / product.parent.name, product.parent.parent / "notes.txt"]
    for path in others:
        path.write_text("mine")
    assert cache.entry_count() == 1
    cache.clear()
    assert (cache.entry_count(), cache.size()) == (0, 0)
    assert all(path.exists() for path in others)


def test_looking_at_the_cache_does_not_create_it(directory):
    cache.clear()
    assert cache.size() == 0
    assert not directory.exists()


def test_entries_are_private_inside_an_ordinary_directory(directory):
    directory.mkdir()
    directory.chmod(0o755)
    assert stat.S_IMODE(fetch("a").parent.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(directory.stat().st_mode) == 0o755


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o775])
def test_a_directory_that_others_can_write_is_refused(directory, monkeypatch, mode):
    monkeypatch.setattr(cache, "_is_personal_group", lambda group: False)
    fetch("a")
    directory.chmod(mode)
    with pytest.raises(ToolchainError, match=r"other users can write.*TILEC_CACHE_DIR"):
        fetch("a")


def test_the_directory_of_another_user_is_refused(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(ToolchainError, match=r"another user.*TILEC_CACHE_DIR"):
        fetch("a")


def test_a_file_in_place_of_the_directory_is_reported(directory):
    directory.touch()
    with pytest.raises(ToolchainError, match="TILEC_CACHE_DIR"):
        fetch("a")


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_an_unwritable_cache_serves_its_entries_and_says_what_to_set(monkeypatch, code):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    fetch("a")
    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert fetch("a").read_bytes() == b"product"
    with pytest.raises(ToolchainError, match=f"{os.strerror(code)}; set TILEC_CACHE_DIR"):
        fetch("b")


def test_the_default_directory_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("TILEC_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.directory() == Path(tmp_path, "tilec")
