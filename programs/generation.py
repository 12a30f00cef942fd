"""What the language models share: picking tokens, and printing them as they come."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np

import tilec
from tilec_runtime.build import progress

Array = np.ndarray[Any, Any]
Pick = Callable[[Array], int]


class LanguageModel(Protocol):
    context: int

    def forward(self, tokens: list[int], start: int = 0) -> Array: ...


def likeliest(logits: Array) -> int:
    return int(logits.argmax())


def sampler(temperature: float, top_p: float, seed: int | None = None) -> Pick:
    """Draws among the fewest likeliest tokens whose probabilities add up to `top_p`."""
    if not (0 <= temperature < np.inf and 0 < top_p <= 1):
        raise tilec.ArgumentError(f"the temperature must be 0 or more and top-p in (0, 1], not {temperature}, {top_p}")
    random = np.random.default_rng(seed)

    def pick(logits: Array) -> int:
        weights = np.exp((logits.ravel().astype(np.float64) - logits.max()) / temperature)
        # The tokens below this share cannot together make up the rest, and sorting them would take a millisecond.
        candidates = np.flatnonzero(weights >= (1 - top_p) * weights.sum() / len(weights))
        candidates = candidates[np.argsort(-weights[candidates], kind="stable")]
        running = np.cumsum(weights[candidates])
        running = running[: np.searchsorted(running, top_p * weights.sum()) + 1]
        return int(candidates[np.searchsorted(running, random.random() * running[-1])])

    return pick if temperature else likeliest


def continuation(
    model: LanguageModel, prompt: list[int], count: int, pick: Pick = likeliest, cached: int = 0
) -> Iterator[int]:
    """Up to `count` tokens, fewer if the context fills up. The model has seen the first `cached` of the prompt."""
    if not 0 < len(prompt) <= model.context:
        raise tilec.ArgumentError(f"the prompt has {len(prompt)} tokens, but must have from 1 to {model.context}")
    tokens, start = prompt[cached:], cached
    for _ in range(min(count, model.context - len(prompt) + 1)):
        logits = model.forward(tokens, start)
        if not np.isfinite(logits.max()):
            raise tilec.KernelError("the logits are not finite: a weight is damaged, or a value has overflowed")
        yield (token := pick(logits))
        tokens, start = [token], start + len(tokens)


def stream(tokens: Iterator[int], tokenizer: Any, endings: Collection[int], opening: str = "") -> None:
    """Prints the text as it comes. It waits for two tokens, which need nearly every build, and reports no later one."""
    from tokenizers.decoders import DecodeStream

    decoder, first, start, count = (
        DecodeStream(skip_special_tokens=True),
        list(islice(tokens, 2)),
        time.perf_counter(),
        0,
    )
    listeners, progress.listeners = progress.listeners, []
    try:
        print(opening * bool(first), end="")
        for token in chain(first, tokens):
            count += 1
            if token in endings:
                break
            print(decoder.step(tokenizer, token) or "", end="", flush=True)
    finally:
        progress.listeners = listeners
    print(flush=True)
    if count > 2:
        print(f"{(count - 2) / (time.perf_counter() - start):.1f} tokens a second", file=sys.stderr)


def run(parser: argparse.ArgumentParser, command: Callable[[argparse.Namespace], None], extra: str) -> None:
    progress.listeners[:] = [lambda what: print(f"building {what} ...", file=sys.stderr)]
    try:
        command(parser.parse_args())
    except tilec.Error as error:
        parser.exit(2, f"error: {error}\n")
    except ModuleNotFoundError as error:
        parser.exit(2, f"error: {error}; install it with pip install 'tilec[{extra}]'\n")
    except KeyboardInterrupt:
        parser.exit(130, "\n")
