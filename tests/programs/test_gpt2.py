"""The driver and its kernels on a tiny random model, against the same pass through their NumPy goldens."""

import json
import types

import numpy as np
import pytest
import safetensors.numpy

import tilec
from tilec.frontend.syntax.reading import bundled_directory

WIDTH, CONTEXT, WORDS = 24, 80, 101


@pytest.fixture
def gpt2(monkeypatch, transformers):
    monkeypatch.syspath_prepend(bundled_directory() / "gpt2")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    import generate
    import gpt2_golden

    goldens = {name.removesuffix("_golden"): f for name, f in vars(gpt2_golden).items() if name.endswith("_golden")}
    return types.SimpleNamespace(Model=generate.Model, greedy=generate.greedy, goldens=types.SimpleNamespace(**goldens))


@pytest.fixture
def folder(tmp_path):
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (CONTEXT, WIDTH), "ln_f.weight": WIDTH, "ln_f.bias": WIDTH}
    for n in range(2):
        shapes |= {f"h.{n}.ln_{k}.{part}": WIDTH for k in (1, 2) for part in ("weight", "bias")}
        for name, i, o in (("attn.c_attn", 1, 3), ("attn.c_proj", 1, 1), ("mlp.c_fc", 1, 4), ("mlp.c_proj", 4, 1)):
            shapes |= {f"h.{n}.{name}.weight": (i * WIDTH, o * WIDTH), f"h.{n}.{name}.bias": o * WIDTH}
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"n_layer": 2, "n_head": 3, "layer_norm_epsilon": 1e-5}))
    return tmp_path


def test_generating_from_the_cache_agrees_with_the_goldens(gpt2, folder):
    model, reference = gpt2.Model(folder), gpt2.Model(folder, kernels=gpt2.goldens)
    prompt = list(range(70))
    generated = list(gpt2.greedy(model, prompt, 50))
    assert len(generated) == CONTEXT - len(prompt) + 1
    expected = reference.forward(prompt + generated[:-1], last_only=False)
    assert generated == expected[len(prompt) - 1 :].argmax(-1).tolist()
    np.testing.assert_allclose(model.forward(prompt, last_only=False), expected[: len(prompt)], atol=1e-4)


def test_int8_weights_agree_with_the_goldens(gpt2, folder):
    model, reference = (gpt2.Model(folder, True, kernels) for kernels in (None, gpt2.goldens))
    for start, token in enumerate([5, 7, 9]):
        np.testing.assert_allclose(model.forward([token], start), reference.forward([token], start), atol=1e-4)


def test_bad_input_is_named(gpt2, folder):
    with pytest.raises(tilec.ArgumentError, match="81 tokens, but must have from 1 to 80"):
        next(gpt2.greedy(gpt2.Model(folder), [1] * 81, 1))
    (folder / "model.safetensors").unlink()
    with pytest.raises(tilec.ArgumentError, match=r"cannot load GPT-2 .*model\.safetensors"):
        gpt2.Model(folder)


def change(folder, tensors=None, **settings):
    weights, config = folder / "model.safetensors", folder / "config.json"
    safetensors.numpy.save_file(safetensors.numpy.load(weights.read_bytes()) | (tensors or {}), weights)
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def test_a_head_of_its_own_is_used(gpt2, folder):
    tied = gpt2.Model(folder).forward([5, 7])
    with pytest.raises(tilec.ArgumentError, match=r"lm_head\.weight' is missing"):
        gpt2.Model(change(folder, tie_word_embeddings=False))
    words = safetensors.numpy.load_file(folder / "model.safetensors")["wte.weight"]
    change(folder, {"lm_head.weight": -words, "h.0.attn.bias": np.ones((1, 1), bool)})
    np.testing.assert_allclose(gpt2.Model(folder).forward([5, 7]), -tied, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation_function": "relu"}, "activation_function is 'relu'"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx is True"),
        ({"model_type": "gpt_neo"}, "architecture 'gpt_neo'"),
        ({"n_layer": 1}, r"tensor h\.1\..*would ignore"),
    ],
    ids=str,
)
def test_what_it_would_ignore_is_refused(gpt2, folder, changes, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        gpt2.Model(change(folder, **changes))


def test_it_never_attends_to_an_earlier_text(gpt2, folder):
    model = gpt2.Model(folder)
    model.forward([5, 7, 9])
    model.forward([1])
    with pytest.raises(tilec.ArgumentError, match="has seen 1 tokens"):
        model.forward([2], 3)
