"""Chats with a Llama, a Mistral or a Qwen, on tilec kernels."""

from __future__ import annotations

import argparse
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path

from llama_config import Config
from llama_model import Model

import tilec
from tilec_runtime.ranks import group_of

sys.path.append(str(Path(__file__).parents[1]))
from checkpoints import folder_of
from generation import run, sampler, stream


def questions(options: argparse.Namespace) -> Iterator[str]:
    if options.question:
        yield options.question
        if not options.interactive:
            return
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")  # type: ignore[union-attr]
    if options.interactive or sys.stdin.isatty():
        while True:
            print("> " * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)
            if not (line := sys.stdin.readline()):
                return
            if line.strip():
                yield line.strip()
    else:
        if not (text := sys.stdin.read().strip()):
            raise tilec.ArgumentError("there is no question, as an argument or on standard input")
        yield text


def chat(options: argparse.Namespace) -> None:
    from conversation import Conversation
    from llama_tokens import Vocabulary

    group = group_of()  # All ranks pick the same tokens. The first reads the questions, and prints the answers.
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
    conversation = Conversation(model, vocabulary, pick, options.system)
    asked = questions(options) if group.rank == 0 else iter(())
    while question := group.gather_objects(next(asked, None))[0]:
        tokens = conversation.reply(question, options.tokens)
        if group.rank == 0:
            stream(tokens, vocabulary.tokenizer, ())
        else:
            list(tokens)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("question", nargs="?", help="without one, a terminal holds a conversation, and a pipe gives it")
    parser.add_argument(
        "-i", "--interactive", action="store_true", help="take each line of input as a further question"
    )
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a GGUF file, a folder, or a repository on Hugging Face",
    )
    parser.add_argument(
        "--bits", type=int, choices=[4, 5, 6, 7, 8, 16], help="of each weight: 8 unless given, or 16 for no rounding"
    )
    parser.add_argument("--tokens", type=int, default=256, help="the most in an answer")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    parser.add_argument("--top-p", type=float, default=0.9, help="the probability that the candidates add up to")
    parser.add_argument("--seed", type=int, help="makes the answer repeatable")
    run(parser, chat, "llama")
