"""Makes GGUF files of SmolLM2 (Apache 2.0, by Hugging Face), with the `gguf` package and llama.cpp's quantiser."""

import ctypes
import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401
import numpy as np
import platformdirs
import safetensors
from huggingface_hub import snapshot_download

from tilec.frontend.syntax.reading import bundled_directory

sys.path.append(str(bundled_directory() / "llama"))
from llama_model import as_in_gguf

FOLDER = platformdirs.user_cache_path("tilec-benchmarks")


def folder_of(size):
    patterns = ["*.json", "model.safetensors"]
    return Path(snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=patterns))


def file_of(size, kind):
    path = FOLDER / f"SmolLM2-{size}-{kind}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        _convert(folder_of(size), partial) if kind == "F16" else _quantise(file_of(size, "F16"), partial, kind)
        partial.rename(path)
    return path


def _quantise(source, destination, kind):
    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(destination), ctypes.byref(settings)) == 0


def _convert(folder, destination):
    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer, dim = gguf.GGUFWriter(destination, "llama"), config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(dim)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(vocabulary))]
    )
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    with safetensors.safe_open(folder / "model.safetensors", framework="numpy") as file:
        tensors = as_in_gguf(
            file.keys(), file.get_tensor, config["num_hidden_layers"], dim, lambda _, w: w.astype(np.float16)
        )
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
