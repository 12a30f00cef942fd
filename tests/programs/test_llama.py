"""A tiny random Llama against its goldens and transformers, and the ways into it."""

import importlib
import json
import subprocess
import sys
import types

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tilec
from tilec.cli.ranks import local_environment, local_launcher
from tilec.frontend.syntax.reading import bundled_directory
from tilec_runtime.build import progress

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
def llama(monkeypatch, transformers):
    monkeypatch.syspath_prepend(bundled_directory() / "llama")
    monkeypatch.syspath_prepend(bundled_directory())
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    modules = map(
        importlib.import_module, ["generation", "llama_golden", "llama_tokens", "llama_model", "conversation"]
    )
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


def folder_with(path, without=None, **settings):
    """`without` names a tensor or a setting."""
    tensors, settings = ({k: v for k, v in each.items() if k != without} for each in (weights(), CONFIG | settings))
    safetensors.numpy.save_file(tensors, path / "model.safetensors", {"format": "pt"})
    (path / "config.json").write_text(json.dumps(settings))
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


YARN = SCALINGS[2]
FOLDERS = {
    **{scaling["rope_type"]: {"rope_scaling": scaling} for scaling in SCALINGS},
    "mscale": {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 1.3}},
    "truncate": {"rope_scaling": YARN | {"truncate": False, "beta_fast": 8, "attention_factor": 0.9}},
    "both kinds of rope": {"rope_scaling": SCALINGS[1], "rope_parameters": {"rope_type": "default", "rope_theta": 9e3}},
    "tied to its head": {"tie_word_embeddings": True, "without": "model.embed_tokens.weight"},
    "tied to its embeddings": {"tie_word_embeddings": True, "without": "lm_head.weight"},
    "tied in name only": {"tie_word_embeddings": True},
    "swish and no eps": {"hidden_act": "swish", "without": "rms_norm_eps"},
}


@pytest.mark.parametrize("name", FOLDERS)
def test_logits_agree_with_transformers(llama, transformers, tmp_path, name):
    torch = pytest.importorskip("torch")
    folder = folder_with(tmp_path, **FOLDERS[name])
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder)
    expected = theirs(torch.tensor([TOKENS[:200]])).logits[0].detach()
    np.testing.assert_allclose(llama.Model(folder).forward(TOKENS[:200], last_only=False), expected, atol=3e-2)


KIN = {
    "mistral": {"sliding_window": 37},
    "qwen2": {"use_sliding_window": True, "sliding_window": 150, "max_window_layers": 1},
    "qwen3": {"head_dim": 24, "tie_word_embeddings": True},
}


@pytest.mark.parametrize("architecture", KIN)
def test_its_kin_agree_with_transformers(llama, transformers, tmp_path, architecture):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    settings = {name: value for name, value in CONFIG.items() if name != "model_type"} | KIN[architecture]
    theirs = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(architecture, **settings))
    for name, weight in theirs.requires_grad_(False).named_parameters():
        weight.normal_(int("norm" in name), 1 / 6)
    theirs.save_pretrained(tmp_path)
    model, expected = llama.Model(tmp_path), theirs(torch.tensor([TOKENS[:302]])).logits[0]
    for start, end in [(0, 300), (300, 301), (5, 6), (6, 302)]:
        np.testing.assert_allclose(model.forward(TOKENS[start:end], start, False), expected[start:end], atol=3e-2)


def test_a_qwens_file_pairs_halves_as_its_folder_does(llama, tmp_path):
    rows = {"q": HEADS * DIM, "k": GROUPS * DIM, "v": GROUPS * DIM}
    biases = {
        f"model.layers.{n}.self_attn.{p}_proj.bias": np.sin(np.r_[: rows[p]], dtype="f") for n in (0, 1) for p in rows
    }
    safetensors.numpy.save_file(
        given := weights() | biases, folder_with(tmp_path, model_type="qwen2") / "model.safetensors"
    )
    tensors = llama.as_in_gguf(list(given), given.get, 2, None, lambda _, matrix: matrix)
    path = write_gguf(tmp_path / "model.gguf", tensors, "qwen2", {f"qwen2.{name}": x for name, x in METADATA.items()})
    np.testing.assert_allclose(
        llama.Model(path).forward(TOKENS[:200]), llama.Model(tmp_path).forward(TOKENS[:200]), atol=2e-3
    )


def test_only_the_models_own_files_are_read_and_all_of_them(llama, tmp_path):
    folder, tensors = folder_with(tmp_path), weights()
    expected = llama.Model(folder).forward(TOKENS[:200])
    safetensors.numpy.save_file({name: -tensor for name, tensor in tensors.items()}, folder / "model_old.safetensors")
    np.testing.assert_array_equal(llama.Model(folder).forward(TOKENS[:200]), expected)

    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(tilec.ArgumentError, match=r"no model\.safetensors .*pytorch_model\.bin"):
        llama.Model(folder)

    homes = {name: f"model-{1 + name.startswith('lm_head')}.safetensors" for name in tensors}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for shard in set(homes.values()):
        safetensors.numpy.save_file({name: t for name, t in tensors.items() if homes[name] == shard}, folder / shard)
    np.testing.assert_array_equal(llama.Model(folder).forward(TOKENS[:200]), expected)
    (folder / "model-2.safetensors").unlink()
    with pytest.raises(tilec.ArgumentError, match=r"shard model-2\.safetensors, which is missing"):
        llama.Model(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"without": "lm_head.weight"}, "lm_head.weight, are missing"),
        ({"model_type": "gemma"}, "architecture 'gemma'"),
        ({"model_type": "qwen2"}, "attn_q.bias' is missing"),
        ({"quantization_config": {"quant_method": "fp8"}}, r"quantised \(fp8\)"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"sliding_window": 16}, "sliding_window = 16, which this model would ignore"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_scaling": YARN | {"alpha": 2}}, "alpha = 2"),
        ({"num_key_value_heads": 1}, "attn_k.weight has 32 rows"),
    ],
    ids=str,
)
def test_a_bad_folder_is_named(llama, tmp_path, changes, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        llama.Model(folder_with(tmp_path, **changes))


def test_weights_of_eight_bits_are_refused(llama, tmp_path):
    tensors = weights() | {"lm_head.weight": np.ones((WORDS, WIDTH), ml_dtypes.float8_e4m3fn)}
    safetensors.numpy.save_file(tensors, folder_with(tmp_path) / "model.safetensors")
    with pytest.raises(tilec.ArgumentError, match=r"lm_head\.weight is of the type F8_E4M3"):
        llama.Model(tmp_path)


def test_a_model_that_is_refused_costs_no_download_of_weights(llama, tmp_path, monkeypatch):
    asked, chat = [], importlib.import_module("chat")

    def download(name, allow_patterns):
        asked.extend(allow_patterns)
        return folder_with(tmp_path, model_type="gemma")

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(tilec.ArgumentError, match="architecture 'gemma'"):
        chat.chat(types.SimpleNamespace(model="some/gemma", seed=0, temperature=0, top_p=1))
    assert asked and not any("safetensors" in pattern for pattern in asked)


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
    without_torch = f"""import runpy, sys
sys.modules["torch"] = None
sys.path.append({str(bundled_directory() / "llama")!r})
runpy.run_module("chat", run_name="__main__")"""
    command = [sys.executable, "-B", "-c", without_torch, "a", "--model", path, "--tokens=9", "--seed=2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "tokens a second" in done.stderr, done.stderr


def test_a_conversation_uses_its_cache_and_forgets_its_oldest_turns(llama, tmp_path):
    model = llama.Model(file_with(llama, tmp_path, tokeniser=pieces(), context_length=80))
    vocabulary, forward, text, starts = llama.Vocabulary.in_gguf(model.metadata), model.forward, [], []

    def watched(tokens, start):
        text[start:] = tokens
        starts.append(start)
        forward(tokens, start)
        return np.eye(WORDS, dtype="f")[[258 if text[-1] == 2 else 2]]

    model.forward = watched
    conversation, history = llama.Conversation(model, vocabulary, llama.likeliest, "bb"), []
    for turn in range(12):
        starts.clear()
        assert list(conversation.reply("b a", 10)) == [258]
        prompts = (vocabulary.prompt_for("b a", [{"content": "bb"}, *history[k:]]) for k in range(0, 25, 2))
        assert text == [*next(prompt for prompt in prompts if len(prompt) <= 70), 258]
        assert bool(starts[0]) == bool(turn)
        history += [{"content": "b a"}, {"content": "ab"}]
    assert len(vocabulary.prompt_for("b a", history)) > 70


def test_the_command_reads_questions_from_its_input(llama, tmp_path):
    path = file_with(llama, tmp_path, "Q4_0", tokeniser=pieces())
    command = [sys.executable, "-m", "tilec", "chat", "--model", path, "--tokens=4", "--temperature=0", "--system", "b"]

    def answers(text, *more):
        done = subprocess.run([*command, *more], input=text, capture_output=True, check=True)
        return done.stderr.count(b"tokens a second"), done.stdout

    assert answers(b"\xef\xbb\xbfa b\r\n") == answers(b"", "a b")
    assert answers(b"a b\n\nb\n", "-i")[0] == 2


def test_no_build_is_reported_inside_an_answer(llama, capsys, monkeypatch):
    monkeypatch.setattr(progress, "listeners", [print])

    def tokens():
        for token in (257, 258, 257, 258):
            for listener in progress.listeners:
                listener("building")
            yield token

    llama.stream(tokens(), llama.Vocabulary.in_gguf(pieces()).tokenizer, ())
    assert capsys.readouterr().out == "building\nbuilding\na ab a ab\n" and progress.listeners == [print]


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
        ({"attention.sliding_window": 8}, "sliding_window = 8, which this model would"),
        ({"rope.dimension_count": 8}, "dimension_count is 8, not 16"),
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
        ([-1], 0, "-1 is no token"),
    ]:
        with pytest.raises(tilec.ArgumentError, match=message):
            model.forward(tokens, start)
    with pytest.raises(tilec.KernelError, match="259 is out of range"):
        model.forward([WORDS])
    overflowing = file_with(llama, tmp_path, tensors={"blk.0.attn_norm.weight": np.full(WIDTH, 1e6, np.float32)})
    with pytest.raises(tilec.KernelError, match="not finite"):
        next(llama.continuation(llama.Model(overflowing), [1], 1))
