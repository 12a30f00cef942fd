"""Continues a prompt with GPT-2, greedily, on tilec kernels."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from gpt2_model import Model

import tilec

sys.path.append(str(Path(__file__).parents[1]))
from generation import continuation as greedy
from generation import folder_of, run, stream

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
END_OF_TEXT = "<|endoftext|>"


def generate(options: argparse.Namespace) -> None:
    from tokenizers import Tokenizer

    folder = folder_of(options.model)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise tilec.ArgumentError(f"{folder} lacks {', '.join(missing)}")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = greedy(Model(folder, options.int8), tokenizer.encode(options.prompt).ids, options.tokens)
    stream(tokens, tokenizer, [tokenizer.token_to_id(END_OF_TEXT)], options.prompt)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The fastest way to multiply two matrices is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder, or a repository on Hugging Face")
    parser.add_argument("--tokens", type=int, default=50, help="how many to generate")
    parser.add_argument("--int8", action="store_true", help="quantise the weights")
    run(parser, generate, "gpt2")
