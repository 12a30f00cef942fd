"""A model's tokeniser and chat template, from a GGUF file or a folder. The `tokenizers` package does the work."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

import tilec

_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4  # GGUF's types of token
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# A file often names only the end of the text, where a chat ends its turns with one of these.
_ENDS_OF_TURNS = ("<|eot_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>")


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    template: str | None
    beginning: str
    ending: str
    adds_beginning: bool

    @property
    def endings(self) -> set[int]:
        return {self.tokenizer.token_to_id(token) for token in (self.ending, *_ENDS_OF_TURNS)} - {None}

    def prompt_for(self, question: str) -> list[int]:
        """A model with no template just continues the text."""
        text = self._as_chat(self.template, question) if self.template else question
        opening = self.beginning * (self.adds_beginning and not text.startswith(self.beginning))
        tokens: list[int] = self.tokenizer.encode(opening + text, add_special_tokens=False).ids
        return tokens

    def _as_chat(self, template: str, question: str) -> str:
        def refuse(message: str) -> None:
            raise jinja2.TemplateError(message)

        # The template comes with the model, and so is a stranger's code.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = {
            "bos_token": self.beginning,
            "eos_token": self.ending,
            "raise_exception": refuse,
            "strftime_now": time.strftime,
        }
        try:
            messages = [{"role": "user", "content": question}]
            return sandbox.from_string(template).render(messages=messages, add_generation_prompt=True, **names)
        except jinja2.TemplateError as error:
            raise tilec.ArgumentError(f"the model's chat template fails: {error}") from None

    @staticmethod
    def in_folder(folder: Path) -> Vocabulary:
        try:
            settings = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8-sig"))
            tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8-sig"))
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise tilec.ArgumentError(f"cannot read the tokeniser in {folder}: {error}") from None
        own_file, template = folder / "chat_template.jinja", settings.get("chat_template")
        marks = (settings.get(name) or "" for name in ("bos_token", "eos_token"))
        beginning, ending = (mark["content"] if isinstance(mark, dict) else mark for mark in marks)
        adds_beginning = tokenizer.encode("").tokens[:1] == [beginning]
        template = own_file.read_text(encoding="utf-8-sig") if own_file.exists() else template
        return Vocabulary(tokenizer, template, beginning, ending, adds_beginning)

    @staticmethod
    def in_gguf(metadata: Mapping[str, Any]) -> Vocabulary:
        def setting(name: str, default: Any = None) -> Any:
            if (value := metadata.get(f"tokenizer.ggml.{name}", default)) is None:
                raise tilec.ArgumentError(f"the file's tokeniser lacks its {name}")
            return value

        kind, tokens = setting("model"), setting("tokens")
        types, numbers = setting("token_type", [_NORMAL] * len(tokens)), {token: n for n, token in enumerate(tokens)}
        if kind == "gpt2":
            tokenizer = _over_bytes(numbers, setting("merges"), splitting := setting("pre", "gpt-2"))
            adds_beginning = splitting == "llama-bpe"
        elif kind == "llama":
            scores = {
                token: score for token, score, of in zip(tokens, setting("scores"), types, strict=True) if of == _NORMAL
            }
            tokenizer, adds_beginning = _over_pieces(numbers, scores, setting("add_space_prefix", True)), True
        else:
            raise tilec.ArgumentError(f"the file's tokeniser is of the kind {kind!r}, not 'gpt2' or 'llama'")
        added = [
            (token, of == _CONTROL) for token, of in zip(tokens, types, strict=True) if of in (_CONTROL, _USER_DEFINED)
        ]
        tokenizer.add_tokens([AddedToken(token, special=is_control, normalized=False) for token, is_control in added])
        beginning, ending = tokens[setting("bos_token_id", 1)], tokens[setting("eos_token_id", 2)]
        template = metadata.get("tokenizer.chat_template")
        return Vocabulary(tokenizer, template, beginning, ending, setting("add_bos_token", adds_beginning))


def _over_bytes(numbers: dict[str, int], merges: list[str], splitting: str) -> Tokenizer:
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=splitting != "llama-bpe")
    first = {
        "gpt-2": [],
        "smollm": [pre_tokenizers.Digits(individual_digits=True)],
        "llama-bpe": [pre_tokenizers.Split(Regex(_LLAMA_3_WORDS), "isolated")],
    }
    if splitting not in first:
        raise tilec.ArgumentError(f"the file's tokeniser splits words as {splitting!r} does, not as {', '.join(first)}")
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokenizer = Tokenizer(models.BPE(numbers, pairs, ignore_merges=splitting == "llama-bpe"))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence([*first[splitting], as_bytes]),
        decoders.ByteLevel(),
    )
    return tokenizer


def _over_pieces(numbers: dict[str, int], scores: dict[str, float], adds_space: bool) -> Tokenizer:
    """SentencePiece lists no merges. It joins whichever neighbours make the piece with the best score."""
    cuts = (
        (piece[:at], piece[at:]) for piece in sorted(scores, key=lambda p: -scores[p]) for at in range(1, len(piece))
    )
    tokenizer = Tokenizer(
        models.BPE(numbers, [cut for cut in cuts if cut[0] in scores and cut[1] in scores], byte_fallback=True)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, "always" if adds_space else "never", split=False)
    steps = [
        decoders.Replace(_SPACE, " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(left=int(adds_space)),
    ]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer
