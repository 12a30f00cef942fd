"""Exported models, built by their Makefile and called from C."""

import ctypes
import platform
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec
from onnx_models import encoder_inputs, model_of, normal, onnx

pytestmark = pytest.mark.skipif(not (shutil.which("make") and shutil.which("cc")), reason="it needs make and cc")


def example(folder, *arguments, runner=()):
    return subprocess.run([*runner, "./example", *arguments], cwd=folder, capture_output=True, text=True)


def hidden_from(folder, ids, mask, runner=()):
    ids.tofile(folder / "ids.bin"), mask.tofile(folder / "mask.bin")
    sizes = f"batch={len(ids)}", f"length={ids.shape[1]}"
    done = example(folder, *sizes, "ids=ids.bin", "mask=mask.bin", "hidden=out.bin", "calls=2", runner=runner)
    assert done.returncode == 0, done.stderr
    return np.fromfile(folder / "out.bin", np.float32).reshape(*ids.shape, 64)


def built(model, folder, *settings):
    tilec.export(model, output=folder)
    done = subprocess.run(["make", "-C", folder, *settings], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return folder


def test_c_gives_pythons_bits_and_names_what_is_wrong(model, tmp_path):
    folder = built(model, tmp_path / "out", "CFLAGS=-O2 -Wall")
    for sizes in ((1, 1), (60, 40)):
        inputs = encoder_inputs(*sizes)
        assert_array_equal(hidden_from(folder, *inputs), model(*inputs)[0])
    np.full(4, 50).tofile(folder / "ids.bin")
    assert "in tokens: " in example(folder, "batch=2", "length=2", "ids=ids.bin").stderr
    assert "40 >= length is required" in example(folder, "length=41").stderr
    assert "too large" in example(folder, f"batch={2**62}").stderr
    assert "No such file" in example(folder, "weights=none").stderr
    (folder / "other").write_bytes(b"x" + (folder / "encoder.weights").read_bytes()[1:])
    assert "damaged" in example(folder, "weights=other").stderr

    library = ctypes.CDLL(folder / "libencoder.so")
    assert hasattr(library, "tilec_encoder_run") and not hasattr(library, "tc_parallel")


@pytest.mark.exhaustive
def test_it_is_clean_under_the_sanitizers(model, tmp_path):
    folder = built(model, tmp_path, "CFLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all")
    for sizes in ((1, 1), (3, 17), (60, 40)):
        inputs = encoder_inputs(*sizes)
        assert_array_equal(hidden_from(folder, *inputs), model(*inputs)[0])


def test_neon_agrees(model, tmp_path):
    is_emulated = platform.machine() not in ("aarch64", "arm64")
    if is_emulated and not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("NEON needs aarch64-linux-gnu-gcc and qemu-aarch64 on this host")
    folder = built(model.options(target="neon"), tmp_path, *["CC=aarch64-linux-gnu-gcc"] * is_emulated)
    inputs, runner = encoder_inputs(3, 17), ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] * is_emulated
    assert_allclose(hidden_from(folder, *inputs, runner), model(*inputs)[0], atol=2e-5)


def test_a_models_names_stay_text(tmp_path):
    source = model_of("m (float[n] a, int64[1] b, float[n] c) => (float[1] d) { e = Add(a, c) d = Gather(e, b) }")
    names = {"a": '*/ "\n#error %s ??/', "b": "int", "c": "frame", "d": "模型 threads", "e": "tc"}
    for value in (*source.graph.input, *source.graph.output):
        value.name = names[value.name]
    for value in (source.graph.input[0], source.graph.input[2]):
        value.type.tensor_type.shape.dim[0].dim_param = "free"
    for node in source.graph.node:
        node.input[:], node.output[:] = map(names.get, node.input), map(names.get, node.output)
        node.name = '{0} */ "\\\n%n'
    onnx.save(source, path := tmp_path / "a $(b) `c`.onnx")
    model = tilec.compile(path)
    with pytest.raises(tilec.KernelError, match=r"in \{0\} \*/"):
        model(normal(2), np.array([2]), normal(2))
    folder = built(model.options(target="scalar"), tmp_path / "out")
    assert " 2 ..." in example(folder).stdout and (folder / "liba_b_c.a").exists()


def test_it_replaces_only_its_own_files(model, tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(tilec.ArgumentError, match="Makefile, which is not its own"):
        tilec.export(model, output=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["Makefile"]
    for _ in range(2):
        tilec.export(model, output=tmp_path / "out", name="first")
    with pytest.raises(tilec.ArgumentError, match="not its own"):
        tilec.export(model, output=tmp_path / "out", name="second")
