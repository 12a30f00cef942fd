"""Continues a prompt with GPT-2, greedily, on tilec kernels."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from gpt2_model import Model

import tilec

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
END_OF_TEXT = "<|endoftext|>"


def greedy(model: Model, prompt: list[int], count: int) -> Iterator[int]:
    """Up to `count` tokens, fewer if the context fills up."""
    if not 0 < len(prompt) <= model.context:
        raise tilec.ArgumentError(f"the prompt has {len(prompt)} tokens, but must have from 1 to {model.context}")
    tokens, start = prompt, 0
    for _ in range(min(count, model.context - len(prompt) + 1)):
        token = int(model.forward(tokens, start).argmax())
        yield token
        tokens, start = [token], start + len(tokens)


def folder_of(model: str) -> Path:
    """The folder itself, or where the Hugging Face repository of that name was downloaded to."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=FILES))
    except Exception as error:  # from the network, the disk or the name
        raise tilec.ArgumentError(f"{model} is not a folder, and cannot be downloaded: {error}") from error


def generate(options: argparse.Namespace) -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    folder = folder_of(options.model)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise tilec.ArgumentError(f"{folder} lacks {', '.join(missing)}")
    tokenizer, stream = Tokenizer.from_file(str(folder / "tokenizer.json")), DecodeStream(skip_special_tokens=True)
    tokens = greedy(Model(folder, options.int8), tokenizer.encode(options.prompt).ids, options.tokens)
    times = []
    for token in tokens:
        print(options.prompt * (not times) + (stream.step(tokenizer, token) or ""), end="", flush=True)
        times.append(time.perf_counter())
        if token == tokenizer.token_to_id(END_OF_TEXT):
            break
    print()
    if len(times) > 2:  # The first two include compiling.
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.1f} tokens a second", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The fastest way to multiply two matrices is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder, or a repository on Hugging Face")
    parser.add_argument("--tokens", type=int, default=50, help="how many to generate")
    parser.add_argument("--int8", action="store_true", help="quantise the weights")
    try:
        generate(parser.parse_args())
    except tilec.Error as error:
        parser.exit(2, f"error: {error}\n")
    except ModuleNotFoundError as error:
        parser.exit(2, f"error: {error}; install it with pip install 'tilec[gpt2]'\n")


if __name__ == "__main__":
    main()
