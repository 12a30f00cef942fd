"""A Llama's settings, from a folder or a GGUF file. One that is neither used nor known to be harmless is refused."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from checkpoints import Array, check_architecture, check_settings, config_in, reading

_KNOWN_IN_FOLDER = {
    "hidden_size", "intermediate_size", "vocab_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads",
    "head_dim", "max_position_embeddings", "rms_norm_eps", "tie_word_embeddings", "rope_parameters",
    # Transformers has merged these into rope_parameters.
    "rope_theta", "rope_scaling", "partial_rotary_factor", "original_max_position_embeddings",
    # These are for training.
    "attention_dropout", "pretraining_tp", "is_llama_config", "max_sequence_length",
}  # fmt: skip
_KNOWN_OF_QWEN = _KNOWN_IN_FOLDER | {"sliding_window", "use_sliding_window", "max_window_layers", "layer_types"}
_ARCHITECTURES = {
    "llama": _KNOWN_IN_FOLDER,
    "mistral": _KNOWN_IN_FOLDER | {"sliding_window"},
    "qwen2": _KNOWN_OF_QWEN,
    "qwen3": _KNOWN_OF_QWEN,
}
_FIXED_IN_FOLDER = {
    "hidden_act": ("silu", "swish"),
    **dict.fromkeys(["attention_bias", "mlp_bias", "rope_interleaved", "use_mrope"], (False,)),
}
_KNOWN_IN_GGUF = {
    "block_count", "context_length", "embedding_length", "feed_forward_length", "vocab_size", "tensor_data_layout",
    "attention.head_count", "attention.head_count_kv", "attention.key_length", "attention.layer_norm_rms_epsilon",
    "rope.freq_base", "rope.scale_linear", "rope.scaling.type", "rope.scaling.factor", "rope.scaling.attn_factor",
    "rope.scaling.original_context_length", "rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow",
    "rope.scaling.finetuned",
}  # fmt: skip
_FIXED_IN_GGUF = {"expert_count": (0,), "expert_used_count": (0,), "attention.causal": (True,)}

_KNOWN_OF_ROPE = {"rope_type", "type", "rope_theta", "original_max_position_embeddings", "finetuned"}
_KNOWN_OF_SCALING = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"},
}


@dataclass(frozen=True)
class Config:
    architecture: str
    layers: int
    heads: int
    groups: int
    """The heads of keys and values."""
    context: int
    eps: float
    may_tie: bool
    """Whether the embeddings and the output weights may be one matrix."""
    frequencies: Array
    """The angle for each place, for each pair of a head's elements."""
    amplitude: float
    windows: tuple[int | None, ...]
    """For each layer, how many of the latest tokens it sees, or None for all."""

    @property
    def in_halves(self) -> bool:
        """Whether RoPE pairs the halves of a head, where a Llama's GGUF file has the pairs side by side."""
        return self.architecture.startswith("qwen")

    @property
    def dim(self) -> int:
        """The elements of a head."""
        return 2 * len(self.frequencies)

    @staticmethod
    def in_folder(folder: Path) -> Config:
        with reading(f"a Llama from {folder}"):
            config = config_in(folder, _ARCHITECTURES, _FIXED_IN_FOLDER)
            dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
            return Config(
                config.model_type,
                config.num_hidden_layers,
                config.num_attention_heads,
                config.num_key_value_heads,
                config.max_position_embeddings,
                config.rms_norm_eps,
                config.tie_word_embeddings,
                *_rope(dim, config.max_position_embeddings, config.rope_parameters),
                _windows(config),
            )

    @staticmethod
    def in_gguf(metadata: Mapping[str, Any]) -> Config:
        architecture = metadata["general.architecture"]
        check_architecture(architecture, ("llama", "qwen2", "qwen3"))  # A Mistral's file calls it a Llama.
        prefix = f"{architecture}."
        settings = {name.removeprefix(prefix): metadata[name] for name in metadata if name.startswith(prefix)}
        heads, context = settings["attention.head_count"], settings["context_length"]
        dim = settings.get("attention.key_length") or settings["embedding_length"] // heads
        whole_heads = dict.fromkeys(["rope.dimension_count", "attention.value_length"], (dim,))
        check_settings(settings, _KNOWN_IN_GGUF, _FIXED_IN_GGUF | whole_heads)
        rope = {"rope_type": "default", "rope_theta": settings.get("rope.freq_base", 10000)}
        if (kind := settings.get("rope.scaling.type", "linear")) != "none":
            rope |= {
                "rope_type": kind,
                "factor": settings.get("rope.scaling.factor", settings.get("rope.scale_linear")) or 1,
                "original_max_position_embeddings": settings.get("rope.scaling.original_context_length", context),
                **{name: settings.get(f"rope.scaling.yarn_{name}") for name in ("beta_fast", "beta_slow")},
            }
        frequencies, amplitude = _rope(dim, context, rope)
        return Config(
            architecture,
            settings["block_count"],
            heads,
            settings.get("attention.head_count_kv") or heads,
            context,
            settings["attention.layer_norm_rms_epsilon"],
            True,  # A file ties them by leaving the output weights out.
            frequencies,
            amplitude * settings.get("rope.scaling.attn_factor", 1),
            (None,) * settings["block_count"],
        )


def _windows(config: Any) -> tuple[int | None, ...]:
    window, count = getattr(config, "sliding_window", None), config.num_hidden_layers
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * count
    if others := set(kinds) - {"sliding_attention", "full_attention"}:
        raise ValueError(f"it has layers of the type {min(others)!r}")
    if window is not None and window < 1:
        raise ValueError(f"its sliding_window is {window}")
    return tuple(window if kind == "sliding_attention" else None for kind in kinds)


def _rope(dim: int, context: int, rope: Mapping[str, Any]) -> tuple[Array, float]:
    """The frequencies and the amplitude. A scaling slows down the pairs that turned little in the original context."""
    if (kind := rope["rope_type"]) not in _KNOWN_OF_SCALING:
        raise ValueError(f"its RoPE has the scaling {kind!r}, which is not linear, llama3 or yarn")
    check_settings(rope, _KNOWN_OF_ROPE | _KNOWN_OF_SCALING[kind], {"partial_rotary_factor": (1,)})
    frequencies = float(rope["rope_theta"]) ** (-2 * np.arange(dim // 2) / dim)
    if kind in ("default", "linear"):
        return frequencies / rope.get("factor", 1), 1.0
    original = rope["original_max_position_embeddings"]
    if kind == "llama3":
        turns = frequencies * original / (2 * math.pi)
        band = rope["low_freq_factor"], rope["high_freq_factor"]
        return frequencies * np.interp(turns, band, [1 / rope["factor"], 1]), 1.0
    factor = rope["factor"] or context / original
    return frequencies * _yarn_slowing(dim, factor, rope), _yarn_amplitude(factor, rope)


def _yarn_slowing(dim: int, factor: float, rope: Mapping[str, Any]) -> Array:
    def pair_that_makes(turns: float) -> float:
        angle = 2 * math.pi * turns / rope["original_max_position_embeddings"]
        return -dim / 2 * math.log(angle, rope["rope_theta"])

    fast, slow = pair_that_makes(rope.get("beta_fast") or 32), pair_that_makes(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow = max(fast, 0), min(slow, dim - 1)
    share: Array = np.clip((np.arange(dim // 2) - fast) / (slow - fast or 1e-3), 0, 1)
    return 1 - share + share / factor


def _yarn_amplitude(factor: float, rope: Mapping[str, Any]) -> float:
    if (given := rope.get("attention_factor")) is not None:
        return float(given)
    growth, weights = 0.1 * math.log(max(1, factor)), (rope.get("mscale"), rope.get("mscale_all_dim"))
    above, below = weights if all(weights) else (1, 0)
    return float((1 + above * growth) / (1 + below * growth))
