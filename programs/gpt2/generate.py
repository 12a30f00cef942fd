"""Continues a prompt with GPT-2, greedily, on tilec kernels."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from gpt2_model import Model, config_of

sys.path.append(str(Path(__file__).parents[1]))
from checkpoints import endings_in, folder_of, tokenizer_in
from generation import continuation as greedy
from generation import run, stream


def generate(options: argparse.Namespace) -> None:
    folder = folder_of(options.model, lambda small: (config_of(small), tokenizer_in(small)))
    tokenizer = tokenizer_in(folder)
    tokens = greedy(Model(folder, options.int8), tokenizer.encode(options.prompt), options.tokens)
    stream(tokens, tokenizer.backend_tokenizer, endings_in(folder, tokenizer), options.prompt)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The fastest way to multiply two matrices is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder, or a repository on Hugging Face")
    parser.add_argument("--tokens", type=int, default=50, help="how many to generate")
    parser.add_argument("--int8", action="store_true", help="quantise the weights")
    run(parser, generate, "gpt2")
