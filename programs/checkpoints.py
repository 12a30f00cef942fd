"""A model's folder, as `transformers` saves it. That package reads the settings and the tokeniser, with no PyTorch."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # It teaches NumPy bf16.
import numpy as np
import safetensors

import tilec

Array = np.ndarray[Any, Any]

os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # or it would say that it misses PyTorch

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOATS = ("F64", "F32", "F16", "BF16")
# These say how a model was trained, stored or served, and change none of its logits.
_HARMLESS = {
    "bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id", "decoder_start_token_id", "tokenizer_class",
    "initializer_range", "gradient_checkpointing", "use_cache", "is_decoder", "torchscript", "use_bfloat16",
    "tf_legacy_loss", "tie_encoder_decoder", "task_specific_params", "finetuning_task", "transformers.js_config",
    "unsloth_fixed", "unsloth_version",
}  # fmt: skip
# The caller says how tokens are drawn, and how many.
_ADVICE_ON_SAMPLING = {
    "do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "max_length", "max_new_tokens",
    "cache_implementation", "output_attentions", "output_hidden_states", "transformers_version",
}  # fmt: skip


def folder_of(model: str, vet: Callable[[Path], object] = lambda folder: None) -> Path:
    """The folder itself, or a download of the Hugging Face repository of that name.

    `vet` sees the small files first, so a model that it refuses costs no download of weights.
    """
    if Path(model).is_dir():
        return Path(model)
    folder = _downloaded(model, ["*.json", "*.jinja"])
    vet(folder)
    with reading(f"the index of {model}"):
        shards = set(_json(folder / _INDEX)["weight_map"].values()) if (folder / _INDEX).exists() else ()
    return _downloaded(model, [_WHOLE, *shards])


def _downloaded(model: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=patterns))
    except Exception as error:  # from the network, the disk or the name
        raise tilec.ArgumentError(f"{model} is not a folder, and cannot be downloaded: {error}") from error


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Whatever is wrong with the files becomes an ArgumentError."""
    try:
        yield
    except (tilec.Error, ImportError, MemoryError):
        raise
    except Exception as error:  # `tokenizers` raises nothing narrower
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise tilec.ArgumentError(f"cannot load {what}: {problem}") from error


def _json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def check_settings(settings: Mapping[str, Any], known: Collection[str], fixed: Mapping[str, tuple[Any, ...]]) -> None:
    """Each must be unset, or `known` to be used or harmless, or have a value that `fixed` allows it."""
    for name in settings:
        if name in known or name.startswith("_") or (value := settings[name]) is None:
            continue
        if name not in fixed:
            raise ValueError(f"it has the setting {name} = {value!r:.100}, which this model would ignore")
        if value not in fixed[name]:
            raise ValueError(f"its {name} is {value!r}, not {' or '.join(map(repr, fixed[name]))}")


def check_architecture(found: str, allowed: Collection[str]) -> None:
    if found not in allowed:
        raise ValueError(f"it holds a model of the architecture {found!r}, not {' or '.join(map(repr, allowed))}")


def config_in(folder: Path, known: Mapping[str, set[str]], fixed: Mapping[str, tuple[Any, ...]]) -> Any:
    """With the defaults and the former spellings that transformers knows, and checked as by `check_settings`.

    `known` has the settings of each architecture that is allowed.
    """
    settings = _json(folder / "config.json")
    check_architecture(architecture := settings.pop("model_type", next(iter(known))), known)
    if "quantization_config" in settings:
        method = settings["quantization_config"].get("quant_method")
        raise ValueError(f"its weights are quantised ({method}); take the model that it was made from")
    if (folder / "adapter_config.json").exists():
        raise ValueError("it has an adapter; merge that into the weights")
    from transformers import AutoConfig, PreTrainedConfig

    config = AutoConfig.for_model(architecture, **settings)
    common = {"is_encoder_decoder": (False,), "add_cross_attention": (False,), "pruned_heads": ({},)}
    harmless = _HARMLESS | PreTrainedConfig().to_dict().keys() - common
    check_settings(config.to_dict(), known[architecture] | harmless, common | fixed)
    return config


def tokenizer_in(folder: Path) -> Any:
    """It follows tokenizer.json, whereas a model's own class in transformers would replace some of its rules."""
    from transformers import PreTrainedTokenizerFast

    with reading(f"the tokeniser in {folder}"):
        if not (folder / "tokenizer.json").is_file():
            raise KeyError("tokenizer.json")
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.backend_tokenizer.no_truncation()  # A file keeps those of the last batch before it was saved.
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def endings_in(folder: Path, tokenizer: Any) -> set[int]:
    """Every token that one of the files gives as an end of the text."""
    from transformers import GenerationConfig

    with reading(f"the settings for generating in {folder}"):
        model, generation = (
            _json(path) if path.exists() else {} for path in (folder / "config.json", folder / "generation_config.json")
        )
        # It has no public list of the values that mean "off".
        neutral = {name: (value,) for name, value in GenerationConfig._get_default_generation_params().items()}
        check_settings(generation, _HARMLESS | _ADVICE_ON_SAMPLING, neutral)
    endings = tokenizer.eos_token_id, model.get("eos_token_id"), generation.get("eos_token_id")
    return {token for each in endings for token in (each if isinstance(each, list) else [each])} - {None}


class Weights(Mapping[str, Array]):
    """The tensors in model.safetensors, or else in the shards that its index lists. Each is read when asked for."""

    def __init__(self, folder: Path, ignored: tuple[str, ...] = ()) -> None:
        """`ignored` holds the endings of names that are no weights."""
        self._paths: dict[str, Path] = {}
        for path, listed in _weight_files(folder).items():
            with _opened(path) as file:
                for name in (name for name in listed or file.keys() if not name.endswith(ignored)):
                    if (dtype := file.get_slice(name).get_dtype()) not in _FLOATS:
                        raise ValueError(f"{name} is of the type {dtype}, not {', '.join(_FLOATS)}")
                    self._paths[name] = path

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __getitem__(self, name: str) -> Array:
        with _opened(self._paths[name]) as file:
            tensor: Array = file.get_tensor(name)
        return tensor


def _weight_files(folder: Path) -> dict[Path, list[str]]:
    """Each with the names that the index lists for it."""
    if (folder / _WHOLE).is_file():
        return {folder / _WHOLE: []}
    if not (folder / _INDEX).is_file():
        raise ValueError(f"it has no {_WHOLE} or {_INDEX}; if it has a pytorch_model.bin, save that as safetensors")
    files: dict[Path, list[str]] = {}
    for name, shard in _json(folder / _INDEX)["weight_map"].items():
        files.setdefault(folder / shard, []).append(name)
    if missing := [path.name for path in files if not path.is_file()]:
        raise ValueError(f"its index lists the shard {missing[0]}, which is missing")
    return files


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path.name}: {error}") from None
