"""GGUF files as a whole: their byte order, their shards, and who may read them."""

import subprocess
import sys

import numpy as np
import pytest

import tilec

gguf = pytest.importorskip("gguf")
from packed.files import write_gguf  # noqa: E402

TENSORS = {f"w{k}": np.full((4, 32), k, np.float32) for k in range(3)}


@pytest.mark.parametrize("metadata", [{}, {"words": ["a", "b"]}], ids=["no list", "a list"])
def test_a_big_endian_file_is_refused(tmp_path, metadata):
    path = write_gguf(tmp_path / "m.gguf", TENSORS, metadata=metadata, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(tilec.ArgumentError, match="big-endian"):
        tilec.read_gguf(path)


def shards_in(folder, tensors=TENSORS, **options):
    folder.mkdir(exist_ok=True)
    write_gguf(folder / "m.gguf", tensors, metadata={"answer": 42}, **{"split_max_tensors": 1} | options)
    return sorted(folder.glob("m-*.gguf"))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_shard_gives_the_whole_model(tmp_path, small_first_shard):
    for path in shards_in(tmp_path, small_first_shard=small_first_shard):
        metadata, tensors = tilec.read_gguf(path, "llama", lambda metadata, name, count: slice(1, 3))
        assert metadata["answer"] == 42
        np.testing.assert_equal({n: np.asarray(t) for n, t in tensors.items()}, {n: t[1:3] for n, t in TENSORS.items()})


def test_shards_that_make_no_whole_are_refused(tmp_path):
    first, second, third = shards_in(tmp_path)
    renamed = shards_in(tmp_path / "renamed", dict(reversed(TENSORS.items())))
    longer = shards_in(tmp_path / "longer", {f"v{k}": TENSORS["w0"] for k in range(6)}, split_max_tensors=2)
    for stranger, message in [(second, "not shard 3 of 3"), (renamed[2], "w0 is in both"), (longer[2], "hold 4")]:
        third.write_bytes(stranger.read_bytes())
        with pytest.raises(tilec.ArgumentError, match=message):
            tilec.read_gguf(first)
    third.unlink()
    with pytest.raises(tilec.ArgumentError, match=f"{third.name} is missing"):
        tilec.read_gguf(first)
    with pytest.raises(tilec.ArgumentError, match="name must end like"):
        tilec.read_gguf(first.rename(tmp_path / "alone.gguf"))


def test_a_thread_that_outlives_the_main_one_may_read(tmp_path):
    script = f"""
import threading, numpy as np, tilec
def work():
    threading.main_thread().join()
    print(np.asarray(tilec.read_gguf({str(write_gguf(tmp_path / "m.gguf", TENSORS))!r})[1]["w2"]).max())
threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "2.0\n", done.stderr
