"""A tiny random Llama against its goldens and transformers, and the ways into it."""

import importlib.util
import json
import subprocess
import sys
import types

import numpy as np
import pytest
import safetensors.numpy

import tilec
from tilec.cli.ranks import local_environment, local_launcher
from tilec.frontend.reading import bundled_directory

gguf = pytest.importorskip("gguf")
from packed.files import write_gguf  # noqa: E402

WIDTH, HIDDEN, HEADS, GROUPS, DIM, WORDS, CONTEXT = 64, 96, 4, 2, 16, 259, 700
CONFIG = {
    "model_type": "llama", "hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_attention_heads": HEADS,
    "num_key_value_heads": GROUPS, "num_hidden_layers": 2, "vocab_size": WORDS, "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 1e-5, "rope_theta": 500.0, "tie_word_embeddings": False,
}  # fmt: skip
METADATA = {
    "block_count": 2, "context_length": CONTEXT, "embedding_length": WIDTH, "attention.head_count": HEADS,
    "attention.head_count_kv": GROUPS, "attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 500.0,
}  # fmt: skip
TOKENS = np.random.default_rng(0).integers(0, WORDS, 600).tolist()


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.syspath_prepend(bundled_directory() / "llama")
    monkeypatch.syspath_prepend(bundled_directory())
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    modules = map(importlib.import_module, ["generation", "llama_golden", "llama_tokens", "llama_model"])
    return types.SimpleNamespace(**{name: thing for module in modules for name, thing in vars(module).items()})


def weights():
    shapes = {"model.embed_tokens": (WORDS, WIDTH), "model.norm": WIDTH, "lm_head": (WORDS, WIDTH)}
    for layer in (f"model.layers.{n}" for n in range(2)):
        shapes |= {f"{layer}.{name}_layernorm": WIDTH for name in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{n}_proj": (DIM * (GROUPS if n in "kv" else HEADS), WIDTH) for n in "qkvo"}
        shapes |= {f"{layer}.mlp.{name}_proj": (HIDDEN, WIDTH) for name in ("gate", "up")}
        shapes[f"{layer}.mlp.down_proj"] = (WIDTH, HIDDEN)
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.standard_normal(shape, np.float32) / 6 for name, shape in shapes.items()}
    return {name: tensor + (tensor.ndim == 1) for name, tensor in tensors.items()}


def folder_with(path, **settings):
    safetensors.numpy.save_file(weights(), path / "model.safetensors", {"format": "pt"})
    (path / "config.json").write_text(json.dumps(CONFIG | settings))
    return path


def file_with(llama, path, kind="F32", tensors=None, tokeniser=None, **settings):
    kind, given = gguf.GGMLQuantizationType[kind], weights()
    own = llama.as_in_gguf(list(given), given.get, 2, DIM, lambda _, w: (gguf.quantize(w, kind), kind)) | (
        tensors or {}
    )
    metadata = {f"llama.{name}": value for name, value in (METADATA | settings).items()} | (tokeniser or {})
    return write_gguf(path / "model.gguf", {name: t for name, t in own.items() if t is not None}, metadata=metadata)


def test_batches_and_single_tokens_from_a_growing_cache_agree_with_the_goldens(llama, tmp_path):
    path = file_with(llama, tmp_path, tensors={"output.weight": None})
    names = ("embed", "attention", "feed_forward", "logits")
    goldens = types.SimpleNamespace(**{name: getattr(llama, f"{name}_golden") for name in names})
    expected, model = llama.Model(path, kernels=goldens).forward(TOKENS, last_only=False), llama.Model(path)
    for start, end in [(0, 200), (200, 201), (201, 599), (599, 600), (200, 201)]:
        np.testing.assert_allclose(model.forward(TOKENS[start:end], start), expected[end - 1 : end], atol=5e-3)


SCALINGS = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 175},
    {
        "rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64, "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
    },
]  # fmt: skip


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_a_file_and_a_folder_scale_their_rope_alike(llama, tmp_path, scaling):
    from_folder, kind = llama.Model(folder_with(tmp_path, rope_scaling=scaling)), scaling["rope_type"]
    settings, tensors = {}, {}
    if kind == "llama3":
        tensors["rope_freqs.weight"] = np.float32(500.0 ** (-np.arange(8) / 8) / from_folder._config.frequencies)
    elif kind != "default":
        settings = {"type": kind, "factor": 4.0, "original_context_length": 175}
    path = file_with(llama, tmp_path, tensors=tensors, **{f"rope.scaling.{name}": v for name, v in settings.items()})
    np.testing.assert_allclose(llama.Model(path).forward(TOKENS[:200]), from_folder.forward(TOKENS[:200]), atol=2e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_logits_agree_with_transformers(llama, tmp_path, scaling):
    if not importlib.util.find_spec("transformers"):
        pytest.skip("needs transformers")
    folder = folder_with(tmp_path, rope_scaling=scaling)
    # In a process of its own, as it would take the tests' module `kernels` for another.
    script = f"""import numpy, torch, transformers
numpy.save("logits", transformers.LlamaForCausalLM.from_pretrained(".")(torch.tensor([{TOKENS}])).logits[0].detach())"""
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    expected = np.load(folder / "logits.npy")
    np.testing.assert_allclose(llama.Model(folder).forward(TOKENS, last_only=False), expected, atol=1e-2)


def pieces():
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(250)), "▁", "a", "b", "ab", "▁a", "▁ab"]
    settings = {"model": "llama", "tokens": tokens, "token_type": [2, 3, 3, *[6] * 250, *[1] * 6]}
    settings["scores"] = [0.0] * 253 + [-9.0, -8.0, -7.0, -1.0, -3.0, -2.0]
    template = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    return {f"tokenizer.ggml.{name}": value for name, value in settings.items()} | {"tokenizer.chat_template": template}


def test_a_quantised_file_chats_with_its_own_tokeniser(llama, tmp_path):
    path = file_with(llama, tmp_path, "Q4_0", tokeniser=pieces())
    vocabulary = llama.Vocabulary.in_gguf(tilec.read_gguf(path)[0])
    assert vocabulary.prompt_for("ab ba\n") == [1, 258, 253, 255, 254, 13, 2] and vocabulary.endings == {2}
    command = [sys.executable, bundled_directory() / "llama/chat.py", "a", "--model", path, "--tokens=9", "--seed=2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "tokens a second" in done.stderr, done.stderr


@pytest.mark.parametrize(("splitting", "digits"), [("gpt-2", [7]), ("smollm", [4, 4, 4, 4]), ("llama-bpe", [6, 4, 4])])
def test_a_tokeniser_over_bytes_splits_digits_as_its_family_does(llama, splitting, digits):
    settings = {"model": "gpt2", "pre": splitting, "add_bos_token": False, "token_type": [1, 3, 3, *[1] * 6]}
    settings |= {"tokens": ["a", "<s>", "</s>", "Ġ", "1", "Ġa", "11", "1111", "b"], "merges": ["Ġ a", "1 1", "11 11"]}
    vocabulary = llama.Vocabulary.in_gguf({f"tokenizer.ggml.{name}": value for name, value in settings.items()})
    tokens = vocabulary.prompt_for("b a1111</s>")
    assert tokens == [8, 5, *digits, 2] and vocabulary.tokenizer.decode(tokens) == "b a1111"


@pytest.mark.parametrize("source", ["file", pytest.param("folder", marks=pytest.mark.exhaustive)])
def test_three_ranks_each_hold_a_share_and_agree_with_one(llama, tmp_path, source):
    """Neither the two groups of heads, the width nor the vocabulary divides by three."""
    pytest.importorskip("mpi4py")
    path = file_with(llama, tmp_path, "Q4_0") if source == "file" else folder_with(tmp_path)
    script = f"""
import sys; sys.path.append({str(bundled_directory() / "llama")!r})
import numpy, llama_model
model = llama_model.Model({str(path)!r})
assert [w.shape[0] for w in model._layers[0][1]] == [22, 64, 32, 32, 22] and model._words.shape[0] == 87
rows = [model.forward({TOKENS[:40]}, last_only=False), model.forward([7], 40)]
numpy.save({str(tmp_path)!r} + f"/{{llama_model.group_of().rank}}", numpy.concatenate(rows))
"""
    subprocess.run([*local_launcher(3), sys.executable, "-B", "-c", script], env=local_environment(3), check=True)
    model = llama.Model(path)
    expected = np.concatenate([model.forward(TOKENS[:40], last_only=False), model.forward([7], 40)])
    for rank in range(3):
        np.testing.assert_allclose(
            np.load(tmp_path / f"{rank}.npy"), expected, atol=5e-3 if source == "folder" else 0.1
        )


def test_top_p_keeps_the_fewest_likeliest_tokens(llama):
    logits, pick = np.log(np.float32([0.05, 0.5, 0.15, 0.3])), llama.sampler(1, 0.9, seed=0)
    shares = np.bincount([pick(logits) for _ in range(3000)]) / 3000
    np.testing.assert_allclose(shares, np.array([0, 0.5, 0.15, 0.3]) / 0.95, atol=0.03)
    assert shares[0] == 0 and llama.sampler(0, 0.9)(logits) == 1


def test_bad_input_is_named(llama, tmp_path):
    for changes, message in [
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "'blk.1.ffn_up.weight' is missing"),
        ({"tensors": {"blk.0.attn_q.bias": np.ones(WIDTH, np.float32)}}, "blk.0.attn_q.bias, which this model would"),
        ({"rope.scaling.type": "longrope"}, "scaling 'longrope'"),
    ]:
        with pytest.raises(tilec.ArgumentError, match=message):
            llama.Model(file_with(llama, tmp_path, **changes))
    with pytest.raises(tilec.ArgumentError, match="architecture 'gemma'"):
        llama.Model(write_gguf(tmp_path / "other.gguf", {}, "gemma"))
    model = llama.Model(file_with(llama, tmp_path))
    for tokens, start, message in [
        ([1], 5, "has seen 0 tokens"),
        ([1] * 701, 0, "context of 700"),
        ([], 0, "0 tokens"),
    ]:
        with pytest.raises(tilec.ArgumentError, match=message):
            model.forward(tokens, start)
    with pytest.raises(tilec.KernelError, match="259 is out of range"):
        model.forward([WORDS])
