"""Saved models."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec
from onnx_models import encoder_inputs, normal
from tilec.models import files, native
from tilec_runtime.platform import cpu
from tilec_runtime.targets import available_targets

KEPT = Path(__file__).with_name("version_1")
ALONE = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "lark", "pycparser", "tilec.pipeline"]))
import numpy, tilec
model = tilec.load("a model")
numpy.save("result", model(**numpy.load("inputs.npz"))[0])
assert sys.platform != "linux" or "a model" in open("/proc/self/maps").read()
"""


@pytest.fixture
def saved(model, tmp_path):
    model.save(path := tmp_path / "a model")
    return path


def test_it_runs_mapped_in_a_new_process_with_no_compiler_and_no_cache(model, saved, tmp_path):
    ids, mask = encoder_inputs(3, 7)
    np.savez(tmp_path / "inputs.npz", ids=ids, mask=mask)
    environment = os.environ | {"CC": "no-such-compiler", "PATH": "", "TILEC_CACHE_DIR": "/dev/null/cache"}
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, env=environment, check=True)
    assert_array_equal(np.load(tmp_path / "result.npy"), model(ids, mask)[0])


def test_a_loaded_model_survives_being_saved_over(model, saved):
    loaded, inputs = tilec.load(saved), encoder_inputs(2, 3)
    before = saved.read_bytes()
    loaded.save(saved)
    assert saved.read_bytes() == before
    assert_array_equal(loaded(*inputs)[0], model(*inputs)[0])


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    def write(stream, *_):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(files, "write", write)
    with pytest.raises(tilec.ArgumentError, match="No space left"):
        model.save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_damage_anywhere_is_found(saved):
    whole, path = saved.read_bytes(), saved.with_suffix(".tilec")
    for at in [*range(48), *np.random.default_rng(0).integers(len(whole), size=60), len(whole) - 1]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :])
        with pytest.raises(tilec.ArgumentError, match=r"damaged|truncated|not a model|of the format"):
            tilec.load(path)
    for length in (0, 5, 30, 1000, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(tilec.ArgumentError, match=r"truncated|empty"):
            tilec.load(path)


@pytest.fixture
def builds(monkeypatch):
    """The targets of the builds that follow."""
    targets, build = [], native.build
    monkeypatch.setattr(native, "build", lambda module, target: targets.append(target.name) or build(module, target))
    return targets


def test_a_later_tilec_builds_it_again(model, saved, builds, monkeypatch):
    tilec.load(saved)
    assert not builds
    monkeypatch.setattr(files, "TILEC_DIGEST", "another")
    inputs = encoder_inputs(2, 11)
    assert_array_equal(tilec.load(saved)(*inputs)[0], model(*inputs)[0])
    assert len(builds) == 1
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(tilec.ToolchainError, match=r"holds no code that this tilec can run.*no-such-compiler"):
        tilec.load(saved)


@pytest.mark.skipif(len(available_targets()) < 2, reason="this CPU has one target")
def test_a_cpu_that_lacks_its_instructions_builds_it_again(model, saved, builds, monkeypatch):
    inputs, (best, *others) = encoder_inputs(2, 11), available_targets()
    fewer = cpu.features() - (best.features - others[0].features)
    monkeypatch.setattr(cpu, "features", lambda: fewer)
    assert_allclose(tilec.load(saved)(*inputs)[0], model(*inputs)[0], atol=2e-5)
    assert builds == [others[0].name]


def test_with_no_compiler_a_better_cpu_runs_the_code_that_is_held(model, tmp_path, monkeypatch):
    (plain := model.options(target="scalar")).save(path := tmp_path / "plain.tilec")
    monkeypatch.setenv("CC", "no-such-compiler")
    inputs = encoder_inputs(2, 11)
    assert_array_equal(tilec.load(path)(*inputs)[0], plain(*inputs)[0])


def test_version_1_of_the_format_opens():
    """The file has each encoding of weights, dynamic sizes and a requirement. It must never be made anew."""
    model, expected = tilec.load(KEPT / "model.tilec"), np.load(KEPT / "results.npz")
    for result, name in zip(model(normal(2, 16, 12, 12)), expected, strict=True):
        assert_allclose(result, expected[name], atol=0.02 * abs(expected[name]).max())
    with pytest.raises(tilec.ArgumentError, match="cannot run when"):
        model(normal(2, 16, 1, 12))


def test_the_checksum_sees_two_signs_flipped_and_two_words_swapped():
    words = np.random.default_rng(0).integers(1 << 63, size=2048, dtype=np.uint64)
    for pair in ([3, 9], [3, 515], [3, 1030]):
        flipped, swapped = words.copy(), words.copy()
        flipped[pair] ^= np.uint64(1 << 63)
        swapped[pair] = words[pair[::-1]]
        assert len({files.checksum(each.view(np.uint8)) for each in (words, flipped, swapped)}) == 3
