"""A Llama's weights and cache, and the order of the kernel calls that make a forward pass."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from llama_config import Config

import tilec
from tilec_runtime.ranks import group_of

sys.path.append(str(Path(__file__).parents[1]))
from checkpoints import Array, Weights, reading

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
HEAD_NORMS = {"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"}
OUTSIDE_LAYERS = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_WORDS, _OUTPUT = "token_embd.weight", "output.weight"


class Shares:
    """Which rows of each matrix this rank holds. The heads that share their keys stay together."""

    def __init__(self) -> None:
        self._group = group_of()
        self.vocabulary = 0

    def of(self, count: int) -> range:
        share = -(-count // self._group.size)
        first = min(self._group.rank * share, count - share)
        return range(first, first + share)

    def rows(self, name: str, count: int, config: Config) -> slice:
        self.vocabulary = count if name in (_WORDS, _OUTPUT) else self.vocabulary
        unit = 1
        if name.endswith(("_q.weight", "_k.weight", "_v.weight")):
            heads, unit = config.heads if name.endswith("_q.weight") else config.groups, count // config.groups
            if count != heads * config.dim or heads % config.groups:
                raise ValueError(f"{name} has {count} rows, which do not suit {heads} heads of {config.dim} elements")
        held = self.of(count // unit)
        return slice(held.start * unit, held.stop * unit)


class Model:
    """Loads a GGUF file, or a folder from Hugging Face, whose matrices `bits` then rounds to codes."""

    def __init__(self, path: str | os.PathLike[str], bits: int | None = None, kernels: Any = None) -> None:
        self._kernels = kernels or tilec.load(Path(__file__).with_name("llama.tile"))
        self.metadata: Mapping[str, Any] = {}
        self._shares, path = Shares(), Path(path)
        with reading(f"a Llama from {path}"):
            self._config, weights = self._from_folder(path, bits) if path.is_dir() else self._from_gguf(path)
            self._take(weights)
        self.context, self._filled = self._config.context, 0
        self._cache = [[self._empty_cache(0), self._empty_cache(0)] for _ in self._layers]

    def _from_folder(self, folder: Path, bits: int | None) -> tuple[Config, dict[str, Any]]:
        config, stored = Config.in_folder(folder), Weights(folder, ignored=("inv_freq",))

        def packed(name: str, matrix: Array) -> Any:
            return tilec.pack(matrix[self._shares.rows(name, len(matrix), config)], bits=bits)

        paired = None if config.in_halves else config.dim
        return config, as_in_gguf(list(stored), stored.__getitem__, config.layers, paired, packed)

    def _from_gguf(self, path: Path) -> tuple[Config, dict[str, Any]]:
        self.metadata, weights = tilec.read_gguf(
            path, None, lambda metadata, name, count: self._shares.rows(name, count, Config.in_gguf(metadata))
        )
        config, slowing = Config.in_gguf(self.metadata), weights.pop("rope_freqs.weight", 1)  # Llama 3's scaling
        return replace(config, frequencies=config.frequencies / slowing), weights

    def _take(self, weights: dict[str, Any]) -> None:
        self._layers = [
            [[weights.pop(f"blk.{n}.{name}.weight") for name in part] for part in (ATTENTION, FEED_FORWARD)]
            for n in range(self._config.layers)
        ]
        self._variations = [self._variation(weights, n) for n in range(self._config.layers)]
        if self._config.may_tie and (shared := weights.get(_WORDS) or weights.get(_OUTPUT)):
            weights = {_WORDS: shared, _OUTPUT: shared} | weights
        elif _OUTPUT not in weights:
            raise ValueError("its output weights, lm_head.weight, are missing, and are not tied to its embeddings")
        self._words, self._head = weights.pop(_WORDS), (weights.pop("output_norm.weight"), weights.pop(_OUTPUT))
        if weights:  # such as biases, or experts
            raise ValueError(f"it has the tensor {min(weights)}, which this model would ignore")

    def _variation(self, weights: dict[str, Any], layer: int) -> dict[str, Any]:
        """How a layer's attention differs from a Llama's, as keywords of its kernel."""
        config, stem = self._config, f"blk.{layer}"
        keywords: dict[str, Any] = {"in_halves": True} if config.in_halves else {}
        if config.windows[layer]:
            keywords["window"] = config.windows[layer]
        if config.architecture == "qwen2":
            biases = {f"attn_{n}.weight": weights.pop(f"{stem}.attn_{n}.bias") for n in "qkv"}
            keywords["biases"] = tuple(
                bias[self._shares.rows(name, len(bias), config)] for name, bias in biases.items()
            )
        if config.architecture == "qwen3":
            keywords["head_gains"] = tuple(weights.pop(f"{stem}.{name}.weight") for name in HEAD_NORMS)
        return keywords

    def _empty_cache(self, room: int) -> Array:
        groups = len(self._shares.of(self._config.groups))
        return np.empty((groups, room, self._config.dim), np.float16)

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
        if min(tokens) < 0:  # A kernel would count it from the end.
            raise tilec.ArgumentError(f"{min(tokens)} is no token")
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
        for n, (attention, feed_forward) in enumerate(self._layers):
            mixed = kernels.attention(
                x, start, cosines, sines, *self._cache[n], config.eps, *attention, **self._variations[n]
            )
            mixed = mixed.reshape(len(x), -1)
            if n == config.layers - 1:
                x, mixed = x[len(x) - wanted :], mixed[len(x) - wanted :]
            if len(x):
                kernels.feed_forward(x, mixed, config.eps, *feed_forward)
        hidden: Array = x
        return hidden


def as_in_gguf(
    names: Sequence[str],
    tensor_named: Callable[[str], Array],
    layers: int,
    dim: int | None,
    convert: Callable[..., Any],
) -> dict[str, Any]:
    """Hugging Face pairs each element of a head's first half with one of its second, and GGUF pairs neighbours.

    It leaves a Qwen's heads as they are, and so does a `dim` of None.
    """
    in_layers = (ATTENTION | FEED_FORWARD | HEAD_NORMS).items()
    known = {theirs: own for own, theirs in OUTSIDE_LAYERS.items()}
    known |= {f"model.layers.{n}.{theirs}": f"blk.{n}.{own}" for n in range(layers) for own, theirs in in_layers}
    weights = {}
    for name in names:
        (stem, _, suffix), tensor = name.rpartition("."), tensor_named(name)
        if dim and name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor.reshape(-1, 2, dim // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        own = f"{known.get(stem, stem)}.{suffix}"
        weights[own] = convert(own, tensor) if tensor.ndim == 2 else tensor.astype(np.float32)
    return weights
