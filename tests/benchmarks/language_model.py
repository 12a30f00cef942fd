"""GPT-2 beside transformers. Run as a script, it checks their agreement, and what int8 weights cost in perplexity."""

import sys
from functools import cache, partial
from pydoc_data.topics import topics

import numpy as np
import torch
from harness import Race, Row, check

from tilec.frontend.syntax.reading import bundled_directory

sys.path.append(str(bundled_directory() / "gpt2"))
from generate import folder_of, greedy
from gpt2_model import Model

NAME, PROMPT_LENGTH = "openai-community/gpt2", 128
PROMPTS = ["The capital of France is", "def fibonacci(n):", "In a shocking finding, scientists discovered a herd of"]


@cache
def ours(int8=False):
    return Model(folder_of(NAME), int8)


@cache
def theirs():
    from transformers import GPT2LMHeadModel

    return GPT2LMHeadModel.from_pretrained(folder_of(NAME)).eval()


def tokens_of(text):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder_of(NAME) / "tokenizer.json")).encode(text).ids


def reference_text():
    """The chapter "Execution model" of Python's language reference, which comes with Python."""
    return tokens_of(" ".join(topics["execmodel"].split()))[:1024]


def prompt():
    tokens = reference_text()[:PROMPT_LENGTH]
    given = torch.tensor([tokens])
    return Race(partial(ours().forward, tokens), {"transformers": lambda: theirs()(given, logits_to_keep=1).logits[0]})


def _our_token(int8=False):
    *tokens, last = reference_text()[: PROMPT_LENGTH + 1]
    ours(int8).forward(tokens)
    return partial(ours(int8).forward, [last], PROMPT_LENGTH)


def one_token():
    *tokens, last = reference_text()[: PROMPT_LENGTH + 1]
    past, given = theirs()(torch.tensor([tokens])).past_key_values, torch.tensor([[last]])

    def with_transformers():
        logits = theirs()(given, past_key_values=past).logits[0]
        past.crop(-1)
        return logits

    return Race(_our_token(), {"transformers": with_transformers})


def int8_token():
    """No peer has the same precision, so this is measured against our own token."""
    narrow, wide = _our_token(int8=True), _our_token()
    check(Race(narrow, {"its fp32 weights": wide}, tolerance=0.2))
    return narrow, wide, 1


ROWS = [Row("gpt2 prompt", prompt, 1.0, 1.5), Row("gpt2 token", one_token, 1.15)]
COSTS = [("gpt2 token int8 / fp32", int8_token, 0.575)]


def main():
    torch.set_grad_enabled(False)
    for text in PROMPTS:
        tokens = tokens_of(text)
        given = torch.tensor([tokens])
        expected = theirs()(given).logits[0].numpy()
        error = np.abs(ours().forward(tokens, last_only=False) - expected).max() / np.ptp(expected)
        for _ in range(50):
            given = torch.cat([given, theirs()(given, logits_to_keep=1).logits.argmax(-1)], 1)
        same = list(greedy(ours(), tokens, 50)) == given[0, len(tokens) :].tolist()
        print(f"{text!r}: logits within {error:.1e} of their range; 50 greedy tokens {'agree' if same else 'DIFFER'}")
    tokens = reference_text()
    for int8 in (False, True):
        logits = torch.from_numpy(ours(int8).forward(tokens[:-1], last_only=False))
        perplexity = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:])).exp()
        print(f"perplexity on {len(tokens)} tokens with {'int8' if int8 else 'fp32'} weights: {perplexity:.2f}")


if __name__ == "__main__":
    main()
