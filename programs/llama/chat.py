"""Answers a question with a Llama, on tilec kernels."""

from __future__ import annotations

import argparse
import secrets
import sys
from pathlib import Path

from llama_config import Config
from llama_model import Model

import tilec
from tilec_runtime.ranks import group_of

sys.path.append(str(Path(__file__).parents[1]))
from checkpoints import folder_of
from generation import continuation, run, sampler, stream


def answer(options: argparse.Namespace) -> None:
    from llama_tokens import Vocabulary

    group = group_of()  # All ranks pick the same tokens, and the first prints them.
    seed = group.gather_objects(secrets.randbits(64) if options.seed is None else options.seed)[0]
    pick = sampler(options.temperature, options.top_p, seed)
    if options.model.endswith(".gguf") or Path(options.model).is_file():
        if options.bits:
            raise tilec.ArgumentError("--bits is for a model from Hugging Face; a GGUF file is used as it is")
        model = Model(options.model)
        vocabulary = Vocabulary.in_gguf(model.metadata)
    else:
        folder = folder_of(options.model, lambda small: (Config.in_folder(small), Vocabulary.in_folder(small)))
        vocabulary = Vocabulary.in_folder(folder)
        model = Model(folder, None if options.bits == 16 else options.bits or 8)
    tokens = continuation(model, vocabulary.prompt_for(options.question), options.tokens, pick)
    if group.rank == 0:
        stream(tokens, vocabulary.tokenizer, vocabulary.endings)
    else:
        any(token in vocabulary.endings for token in tokens)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a GGUF file, a folder, or a repository on Hugging Face",
    )
    parser.add_argument(
        "--bits", type=int, choices=[4, 5, 6, 7, 8, 16], help="of each weight: 8, or 16 for no rounding"
    )
    parser.add_argument("--tokens", type=int, default=256, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    parser.add_argument("--top-p", type=float, default=0.9, help="the probability that the candidates add up to")
    parser.add_argument("--seed", type=int, help="makes the answer repeatable")
    run(parser, answer, "llama")
