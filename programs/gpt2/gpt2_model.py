"""GPT-2's weights and cache, and the order of the kernel calls that make a forward pass."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from rich.console import Console
from rich.progress import track

import tilec

Array = np.ndarray[Any, Any]


class Model:
    """Loads `config.json` and `model.safetensors` from a folder."""

    def __init__(self, folder: Path, int8: bool = False, kernels: Any = None) -> None:
        self._kernels = kernels or tilec.load(Path(__file__).with_name("gpt2.tile"))
        self._int8 = int8
        try:
            config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
            with safetensors.safe_open(folder / "model.safetensors", framework="numpy") as file:
                self._load(file, config["n_layer"])
            heads, self._eps = config["n_head"], float(config["layer_norm_epsilon"])
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise tilec.ArgumentError(f"cannot load GPT-2 from {folder}: {error}") from error
        except KeyError as error:
            raise tilec.ArgumentError(f"cannot load GPT-2 from {folder}: {error} is missing") from error
        self.context, width = self._places.shape
        self._cache = np.zeros((len(self._blocks), 2, heads, self.context, width // heads), np.float32)

    def _load(self, file: Any, layers: int) -> None:
        names = {name.removeprefix("transformer."): name for name in file.keys()}  # noqa: SIM118

        def tensor(name: str) -> Array:
            return np.array(file.get_tensor(names[name]), np.float32)

        def norm(name: str) -> tuple[Array, Array]:
            return tensor(f"{name}.weight"), tensor(f"{name}.bias")

        def linear(name: str) -> tuple[Any, ...]:
            return *self._matrix(tensor(f"{name}.weight").T), tensor(f"{name}.bias")

        console = Console(stderr=True)
        self._blocks = [
            (
                (*norm(f"h.{n}.ln_1"), *linear(f"h.{n}.attn.c_attn"), *linear(f"h.{n}.attn.c_proj")),
                (*norm(f"h.{n}.ln_2"), *linear(f"h.{n}.mlp.c_fc"), *linear(f"h.{n}.mlp.c_proj")),
            )
            for n in track(range(layers), "Loading", console=console, transient=True, disable=not console.is_terminal)
        ]
        words, self._places = tensor("wte.weight"), tensor("wpe.weight")
        self._head = *norm("ln_f"), *self._matrix(words)
        self._words = words if self._int8 else self._head[2]

    def _matrix(self, weights: Array) -> tuple[tilec.Packed, None]:
        """A packed matrix has its scales inside."""
        if not self._int8:
            return tilec.pack(weights), None
        codes, scales = self._kernels.quantise(np.ascontiguousarray(weights))
        return tilec.pack(codes, scales=scales[:, None]), None

    def forward(self, tokens: list[int], start: int = 0, last_only: bool = True) -> Array:
        """The logits after `tokens`, which follow the `start` tokens that earlier calls were given."""
        kernels = self._kernels
        x = kernels.embed(np.array(tokens, np.int64), start, self._words, self._places)
        for (keys, values), (attention, mlp) in zip(self._cache, self._blocks, strict=True):
            kernels.attention(x, start, keys, values, self._eps, *attention)
            kernels.mlp(x, self._eps, *mlp)
        logits: Array = kernels.logits(x[-1:] if last_only else x, self._eps, *self._head)
        return logits
