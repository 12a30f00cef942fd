"""GPT-2's weights and cache, and the order of the kernel calls that make a forward pass."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

import tilec

sys.path.append(str(Path(__file__).parents[1]))
from checkpoints import Array, Weights, config_in, reading

_KNOWN = {
    "n_layer", "n_head", "n_embd", "n_inner", "n_positions", "n_ctx", "vocab_size", "layer_norm_epsilon",
    "tie_word_embeddings",
    # These are for training, for 16-bit floats, or for other heads than the language model's.
    "attn_pdrop", "embd_pdrop", "resid_pdrop", "reorder_and_upcast_attn", "summary_activation", "summary_first_dropout",
    "summary_proj_to_labels", "summary_type", "summary_use_proj", "predict_special_tokens", "output_past",
}  # fmt: skip
_FIXED = {
    "activation_function": ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "n_special": (0,),
}
_MASKS = (".attn.bias", ".attn.masked_bias")


def config_of(folder: Path) -> Any:
    with reading(f"GPT-2 from {folder}"):
        return config_in(folder, {"gpt2": _KNOWN}, _FIXED)


class Model:
    """Loads a folder from Hugging Face."""

    def __init__(self, folder: Path, int8: bool = False, kernels: Any = None) -> None:
        self._kernels = kernels or tilec.load(Path(__file__).with_name("gpt2.tile"))
        self._int8, config = int8, config_of(folder)
        with reading(f"GPT-2 from {folder}"):
            self._load(Weights(folder, ignored=_MASKS), config)
        self.context, width = self._places.shape
        self._eps, self._filled, heads = config.layer_norm_epsilon, 0, config.n_head
        self._cache = np.zeros((len(self._blocks), 2, heads, self.context, width // heads), np.float32)

    def _load(self, stored: Weights, config: Any) -> None:
        unused = {name.removeprefix("transformer."): name for name in stored}

        def tensor(name: str) -> Array:
            return np.asarray(stored[unused.pop(name)], np.float32)

        def norm(name: str) -> tuple[Array, Array]:
            return tensor(f"{name}.weight"), tensor(f"{name}.bias")

        def linear(name: str) -> tuple[Any, ...]:
            return *self._matrix(tensor(f"{name}.weight").T), tensor(f"{name}.bias")

        console = Console(stderr=True)
        layers = track(
            range(config.n_layer), "Loading", console=console, transient=True, disable=not console.is_terminal
        )
        self._blocks = [
            (
                (*norm(f"h.{n}.ln_1"), *linear(f"h.{n}.attn.c_attn"), *linear(f"h.{n}.attn.c_proj")),
                (*norm(f"h.{n}.ln_2"), *linear(f"h.{n}.mlp.c_fc"), *linear(f"h.{n}.mlp.c_proj")),
            )
            for n in layers
        ]
        names = ["wte.weight", "lm_head.weight"]
        if config.tie_word_embeddings:  # Then either may stand for both.
            names = [name for name in names if name in unused] or names
        matrices, self._places = list(map(tensor, names)), tensor("wpe.weight")
        self._head = *norm("ln_f"), *self._matrix(matrices[-1])
        self._words = matrices[0] if self._int8 or len(matrices) > 1 else self._head[2]
        if unused:
            raise ValueError(f"it has the tensor {min(unused)}, which this model would ignore")

    def _matrix(self, weights: Array) -> tuple[tilec.Packed, None]:
        """A packed matrix has its scales inside."""
        if not self._int8:
            return tilec.pack(weights), None
        codes, scales = self._kernels.quantise(np.ascontiguousarray(weights))
        return tilec.pack(codes, scales=scales[:, None]), None

    def forward(self, tokens: list[int], start: int = 0, last_only: bool = True) -> Array:
        """The logits after `tokens`, which follow the first `start` of the tokens that earlier calls were given."""
        if not 0 <= start <= self._filled:
            raise tilec.ArgumentError(f"start is {start}, but the model has seen {self._filled} tokens")
        if len(tokens) == 0 or min(tokens) < 0:  # A kernel would count a negative one from the end.
            raise tilec.ArgumentError("it takes one token or more, and none that is negative")
        kernels, self._filled = self._kernels, start
        x = kernels.embed(np.array(tokens, np.int64), start, self._words, self._places)
        for (keys, values), (attention, mlp) in zip(self._cache, self._blocks, strict=True):
            kernels.attention(x, start, keys, values, self._eps, *attention)
            kernels.mlp(x, self._eps, *mlp)
        self._filled += len(tokens)
        logits: Array = kernels.logits(x[-1:] if last_only else x, self._eps, *self._head)
        return logits
