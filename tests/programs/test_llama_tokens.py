"""The Llama's tokenisers, chat templates and ends of turns."""

import importlib
import json

import pytest

import tilec
from tilec.frontend.syntax.reading import bundled_directory

PIECES = {
    "model": "llama",
    "tokens": ["<unk>", "<s>", "</s>", "<eot>", "<eom>", "▁", "a", "▁a"],
    "token_type": [2, 3, 3, 3, 3, 1, 1, 1],
    "scores": [0.0] * 5 + [-3.0, -2.0, -1.0],
}


@pytest.fixture
def reader(monkeypatch, transformers):
    monkeypatch.syspath_prepend(bundled_directory() / "llama")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return importlib.import_module("llama_tokens").Vocabulary


def metadata(settings, template=None):
    return {f"tokenizer.ggml.{name}": value for name, value in settings.items()} | {"tokenizer.chat_template": template}


def folder_with(path, tokenizer=None, generation=None, **settings):
    """By default each character is a token, and its number is its code."""
    tokenizer = tokenizer or characters()
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "tokenizer_config.json").write_text(json.dumps(settings))
    (path / "generation_config.json").write_text(json.dumps(generation or {}))
    return path


def characters():
    from tokenizers import Tokenizer, models

    return Tokenizer(models.BPE({chr(code): code for code in range(256)}, []))


@pytest.mark.parametrize(
    ("splitting", "digits"),
    [
        ("gpt-2", [7]),
        *((name, [4] * 4) for name in ("smollm", "qwen2")),
        *((name, [6, 4, 4]) for name in ("llama-bpe", "llama3", "llama-v3")),
    ],
)
def test_a_tokeniser_over_bytes_splits_digits_as_its_family_does(reader, splitting, digits):
    settings = {"model": "gpt2", "pre": splitting, "bos_token_id": 1, "token_type": [1, 3, 3, *[1] * 6]}
    settings |= {"tokens": ["a", "<s>", "</s>", "Ġ", "1", "Ġa", "11", "1111", "b"], "merges": ["Ġ a", "1 1", "11 11"]}
    vocabulary = reader.in_gguf(metadata(settings))
    tokens = vocabulary.prompt_for("b a1111</s>")
    assert tokens == [1] * splitting.startswith("llama") + [8, 5, *digits, 2]
    assert vocabulary.tokenizer.decode(tokens) == "b a1111"


def test_sentencepiece_adds_its_space_before_one_that_is_there(reader, tmp_path):
    from_file = reader.in_gguf(metadata(PIECES | {"add_bos_token": False}))
    from_folder = reader.in_folder(folder_with(tmp_path, from_file.tokenizer, tokenizer_class="LlamaTokenizer"))
    for vocabulary in (from_file, from_folder):
        assert [vocabulary.prompt_for(text) for text in ("a", " a", "</s> a")] == [[7], [5, 7], [2, 5, 7]]
    assert reader.in_gguf(metadata(PIECES | {"add_space_prefix": False})).prompt_for("a a") == [1, 6, 7]


def test_a_files_template_knows_its_special_tokens_and_begins_once(reader):
    vocabulary = reader.in_gguf(metadata(PIECES | {"padding_token_id": 3}, "{{ bos_token + pad_token + unk_token }}"))
    assert vocabulary.prompt_for("a") == [1, 3, 0]


def test_saved_truncation_and_padding_leave_the_prompt_alone(reader, tmp_path):
    tokenizer = characters()
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=8)
    for template in (None, "{{ messages[0].content }}"):
        vocabulary = reader.in_folder(folder_with(tmp_path, tokenizer, chat_template=template))
        assert vocabulary.tokenizer.encode("hello").ids == vocabulary.prompt_for("hello") == list(b"hello")


def test_every_listed_ending_counts(reader, tmp_path):
    assert reader.in_gguf(metadata(PIECES | {"eot_token_id": 3, "eom_token_id": 4})).endings == {2, 3, 4}
    (tmp_path / "config.json").write_text('{"eos_token_id": 9}')
    folder = folder_with(tmp_path, generation={"eos_token_id": [7, 8], "temperature": 0.6}, eos_token="$")
    assert reader.in_folder(folder).endings == {7, 8, 9, ord("$")}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}], "plain"),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}", "<é>"),
        ("{{ pad_token }}", "_"),
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "<é>"}'),
        ("{{ 'some' if tools is not none else 'none' }}", "none"),
    ],
)
def test_templates_render_as_in_transformers(reader, tmp_path, template, text):
    vocabulary = reader.in_folder(folder_with(tmp_path, chat_template=template, pad_token="_"))
    assert vocabulary.prompt_for("<é>") == list(map(ord, text))


def test_bad_input_is_named(reader, tmp_path):
    for changes, message in [
        ({"model": "t5", "pre": "default"}, "kind 't5'"),
        ({"model": "gpt2", "merges": []}, "'pre' is missing"),
        ({"model": "gpt2", "merges": [], "pre": "falcon"}, "splits words as 'falcon'"),
        ({"add_eos_token": True}, "add_eos_token is True"),
        ({"precompiled_charsmap": [1]}, "precompiled_charsmap"),
    ]:
        with pytest.raises(tilec.ArgumentError, match=message):
            reader.in_gguf(metadata(PIECES | changes))
    with pytest.raises(tilec.ArgumentError, match="chat template fails: no users"):
        reader.in_gguf(metadata(PIECES, "{{ raise_exception('no users') }}")).prompt_for("a")
    with pytest.raises(tilec.ArgumentError, match=r"tokenizer\.json' is missing"):
        reader.in_folder(tmp_path)
    with pytest.raises(tilec.ArgumentError, match="stop_strings"):
        reader.in_folder(folder_with(tmp_path, generation={"stop_strings": ["."]}))
