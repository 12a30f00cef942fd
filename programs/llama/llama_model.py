"""A Llama's weights and cache, and the order of the kernel calls that make a forward pass."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tilec
from tilec_runtime.ranks import group_of

Array = np.ndarray[Any, Any]

BATCH = 256  # the tokens that go through the layers together
# By their names in GGUF, in the order that the kernels take them, and with their names on Hugging Face.
ATTENTION = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
}
FEED_FORWARD = {
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
OUTSIDE_LAYERS = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}


@dataclass(frozen=True)
class Config:
    layers: int
    groups: int
    """The heads of keys and values."""
    context: int
    eps: float
    frequencies: Array
    """The angle for each place, for each pair of a head's elements."""
    amplitude: float


class Shares:
    """Which rows of each matrix this rank holds. The heads that share their keys stay together."""

    def __init__(self) -> None:
        self._group = group_of()
        self.vocabulary = 0

    def of(self, count: int) -> range:
        share = -(-count // self._group.size)
        first = min(self._group.rank * share, count - share)
        return range(first, first + share)

    def rows(self, name: str, count: int, groups: int) -> slice:
        self.vocabulary = count if name == "token_embd.weight" else self.vocabulary
        unit = max(1, count // groups) if name.endswith(("_q.weight", "_k.weight", "_v.weight")) else 1
        held = self.of(count // unit)
        return slice(held.start * unit, held.stop * unit)


class Model:
    """Loads a GGUF file, or a folder from Hugging Face, whose matrices `bits` then rounds to codes."""

    def __init__(self, path: str | os.PathLike[str], bits: int | None = None, kernels: Any = None) -> None:
        self._kernels = kernels or tilec.load(Path(__file__).with_name("llama.tile"))
        self.metadata: Mapping[str, Any] = {}
        self._shares = shares = Shares()
        try:
            if Path(path).is_dir():
                self._config, weights = _from_folder(Path(path), bits, shares)
            else:
                self.metadata, weights = tilec.read_gguf(
                    path, "llama", lambda metadata, name, count: shares.rows(name, count, _groups_in(metadata))
                )
                self._config = _config_in(self.metadata, weights)
            self._take(weights)
        except KeyError as error:
            raise tilec.ArgumentError(f"cannot load a Llama from {path}: {error} is missing") from None
        except (OSError, ValueError) as error:
            raise tilec.ArgumentError(f"cannot load a Llama from {path}: {error}") from None
        self.context, self._filled = self._config.context, 0
        self._cache = [[self._empty_cache(0), self._empty_cache(0)] for _ in self._layers]

    def _take(self, weights: dict[str, Any]) -> None:
        self._layers = [
            [[weights.pop(f"blk.{n}.{name}.weight") for name in part] for part in (ATTENTION, FEED_FORWARD)]
            for n in range(self._config.layers)
        ]
        self._words = weights.pop("token_embd.weight")
        self._head = weights.pop("output_norm.weight"), weights.pop("output.weight", self._words)
        if weights:  # such as biases, or experts
            raise ValueError(f"it has the tensor {min(weights)}, which this model would ignore")

    def _empty_cache(self, room: int) -> Array:
        groups = len(self._shares.of(self._config.groups))
        return np.empty((groups, room, 2 * len(self._config.frequencies)), np.float16)

    def _make_room(self, count: int) -> None:
        """The cache grows with the text, as one for a whole context may be larger than the model."""
        if self._cache and count > self._cache[0][0].shape[1]:
            room = min(self.context, max(BATCH, 2 * count)) | 1  # A round number would be worth a build of its own.
            for pair in self._cache:
                for k, old in enumerate(pair):
                    pair[k] = self._empty_cache(room)
                    pair[k][:, : self._filled] = old[:, : self._filled]

    def forward(self, tokens: Sequence[int], start: int = 0, last_only: bool = True) -> Array:
        """The logits after `tokens`, which follow the first `start` of the tokens that earlier calls were given."""
        end = start + len(tokens)
        if not 0 <= start <= self._filled:
            raise tilec.ArgumentError(f"start is {start}, but the model has seen {self._filled} tokens")
        if not start < end <= self.context:
            raise tilec.ArgumentError(f"{len(tokens)} tokens after {start} do not fit in a context of {self.context}")
        self._filled = start
        self._make_room(end)
        rows = []
        for first in range(start, end, BATCH):
            batch = np.array(tokens[first - start :][:BATCH], np.int64)
            wanted = len(batch) if not last_only else int(first + BATCH >= end)
            if len(x := self._through_layers(batch, first, wanted)):
                rows.append(self._kernels.logits(x, self._config.eps, *self._head, self._shares.vocabulary))
        self._filled = end
        return rows[0] if len(rows) == 1 else np.concatenate(rows)

    def _through_layers(self, tokens: Array, start: int, wanted: int) -> Array:
        """The rows of the last `wanted` tokens. Of the others, the last layer needs only the keys and values."""
        kernels, config = self._kernels, self._config
        x, cosines, sines = kernels.embed(
            tokens, start, self._words, config.frequencies, config.amplitude, self._shares.vocabulary
        )
        for n, ((keys, values), (attention, feed_forward)) in enumerate(zip(self._cache, self._layers, strict=True), 1):
            mixed = kernels.attention(x, start, cosines, sines, keys, values, config.eps, *attention)
            mixed = mixed.reshape(len(x), -1)
            if n == config.layers:
                x, mixed = x[len(x) - wanted :], mixed[len(x) - wanted :]
            if len(x):
                kernels.feed_forward(x, mixed, config.eps, *feed_forward)
        hidden: Array = x
        return hidden


def _groups_in(metadata: Mapping[str, Any]) -> int:
    return int(metadata.get("llama.attention.head_count_kv") or metadata["llama.attention.head_count"])


def _config_in(metadata: Mapping[str, Any], weights: dict[str, Any]) -> Config:
    def setting(name: str, default: Any = None) -> Any:
        return metadata[f"llama.{name}"] if default is None else metadata.get(f"llama.{name}", default)

    heads, context = setting("attention.head_count"), setting("context_length")
    dim = setting("attention.key_length", setting("embedding_length") // heads)
    if setting("rope.dimension_count", dim) != dim:
        raise ValueError(f"its RoPE turns {setting('rope.dimension_count')} of a head's {dim} elements")
    scaling = {
        "rope_type": setting("rope.scaling.type", "linear"),
        "factor": setting("rope.scaling.factor", setting("rope.scale_linear", 1)) or 1,
        "original_max_position_embeddings": setting("rope.scaling.original_context_length", context),
    }
    frequencies, amplitude = _rope(dim, setting("rope.freq_base", 10000), scaling)
    return Config(
        setting("block_count"),
        _groups_in(metadata),
        context,
        setting("attention.layer_norm_rms_epsilon"),
        frequencies / weights.pop("rope_freqs.weight", 1),  # where Llama 3 has its scaling
        amplitude * setting("rope.scaling.attn_factor", 1),
    )


def _rope(dim: int, base: float, scaling: Mapping[str, Any]) -> tuple[Array, float]:
    """The frequencies and the amplitude. A scaling slows down the pairs that turned little in the original context."""
    kind, factor = scaling.get("rope_type", scaling.get("type", "default")), scaling.get("factor", 1)
    pairs = np.arange(dim // 2)
    frequencies = float(base) ** (-2 * pairs / dim)
    if kind in ("default", "none", "linear"):
        return frequencies / (factor if kind == "linear" else 1), 1.0
    if kind not in ("llama3", "yarn"):
        raise ValueError(f"its RoPE has the scaling {kind!r}, which is not linear, llama3 or yarn")
    original = scaling["original_max_position_embeddings"]
    if kind == "llama3":
        turns = frequencies * original / (2 * math.pi)
        return frequencies * np.interp(
            turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [1 / factor, 1]
        ), 1.0
    fast, slow = (
        dim * math.log(original / (2 * math.pi * turns)) / (2 * math.log(base))
        for turns in (scaling.get("beta_fast") or 32, scaling.get("beta_slow") or 1)
    )
    ramp = np.interp(pairs, [max(0, math.floor(fast)), min(dim - 1, math.ceil(slow))], [1, 1 / factor])
    return frequencies * ramp, scaling.get("attention_factor") or 1 + 0.1 * math.log(max(1, factor))


def _from_folder(folder: Path, bits: int | None, shares: Shares) -> tuple[Config, dict[str, Any]]:
    import ml_dtypes  # noqa: F401  # It teaches NumPy bf16.
    import safetensors

    settings = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    if (kind := (settings["model_type"], settings.get("hidden_act", "silu"))) != ("llama", "silu"):
        raise ValueError(f"it holds a model of the architecture {kind[0]!r} with {kind[1]}, not 'llama' with silu")
    heads, layers = settings["num_attention_heads"], settings["num_hidden_layers"]
    dim = settings.get("head_dim") or settings["hidden_size"] // heads
    scaling = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    rope = _rope(dim, scaling.get("rope_theta") or settings.get("rope_theta", 10000), scaling)
    groups = settings.get("num_key_value_heads") or heads
    config = Config(layers, groups, settings["max_position_embeddings"], settings["rms_norm_eps"], *rope)

    def packed(name: str, matrix: Array) -> Any:
        return tilec.pack(matrix[shares.rows(name, len(matrix), groups)], bits=bits)

    weights = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safetensors.safe_open(path, framework="numpy") as file:
                weights |= as_in_gguf(file.keys(), file.get_tensor, layers, dim, packed)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path.name}: {error}") from None
    return config, weights


def as_in_gguf(
    names: Sequence[str], tensor_named: Callable[[str], Array], layers: int, dim: int, convert: Callable[..., Any]
) -> dict[str, Any]:
    """Hugging Face pairs each element of a head's first half with one of its second, and GGUF pairs neighbours."""
    in_layers = (ATTENTION | FEED_FORWARD).items()
    known = {theirs: own for own, theirs in OUTSIDE_LAYERS.items()}
    known |= {f"model.layers.{n}.{theirs}": f"blk.{n}.{own}" for n in range(layers) for own, theirs in in_layers}
    weights = {}
    for name in (name for name in names if not name.endswith("inv_freq")):
        (stem, _, suffix), tensor = name.rpartition("."), tensor_named(name)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor.reshape(-1, 2, dim // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        own = f"{known.get(stem, stem)}.{suffix}"
        weights[own] = convert(own, tensor) if tensor.ndim == 2 else tensor.astype(np.float32)
    return weights
