"""A model's tokeniser and chat template, from a folder or a GGUF file. `transformers` does the work."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

import tilec

sys.path.append(str(Path(__file__).parents[1]))
from checkpoints import check_settings, endings_in, reading, tokenizer_in

Message = dict[str, str]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4  # GGUF's types of token
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA_3_NAMES = ("llama-bpe", "llama3", "llama-v3")
_QWEN_WORDS = _LLAMA_3_WORDS.replace("{1,3}", "")  # Each digit is a word.
# A file often names only the end of the text, where a chat ends its turns with one of these.
_ENDS_OF_TURNS = ("<|eot_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>")
# GGUF's names for special tokens, with those that a template knows them by.
_SPECIAL = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad", "seperator": "sep", "mask": "mask"}
_KNOWN_IN_GGUF = {"model", "pre", "tokens", "token_type", "scores", "merges", "add_bos_token", "add_space_prefix"}
_FIXED_IN_GGUF = dict.fromkeys(["add_eos_token", "add_sep_token", "remove_extra_whitespaces"], (False,))


@dataclass(frozen=True)
class Vocabulary:
    _wrapper: Any
    """The tokeniser as transformers has it, with its templates."""
    _endings: set[int]
    _beginning: int | None = None
    """What a GGUF file wants first, even where its template leaves that out."""
    _special: Mapping[str, str] = field(default_factory=dict)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._wrapper.backend_tokenizer

    @property
    def endings(self) -> set[int]:
        return {*self._endings, *map(self.tokenizer.token_to_id, _ENDS_OF_TURNS)} - {None}

    def prompt_for(self, question: str, history: Sequence[Message] = ()) -> list[int]:
        """A model with no template just continues the texts."""
        messages = [*history, {"role": "user", "content": question}]
        plain = "\n".join(message["content"] for message in messages)
        tokens: list[int] = self._as_chat(messages) if self._wrapper.chat_template else self._wrapper.encode(plain)
        return tokens if self._beginning in (None, *tokens[:1]) else [self._beginning, *tokens]

    def _as_chat(self, messages: list[Message]) -> Any:
        try:
            return self._wrapper.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=False, **self._special
            )
        except ImportError:
            raise
        except Exception as error:  # A template is a program, and may raise anything.
            raise tilec.ArgumentError(f"the model's chat template fails: {error}") from None

    @staticmethod
    def in_folder(folder: Path) -> Vocabulary:
        wrapper = tokenizer_in(folder)
        return Vocabulary(wrapper, endings_in(folder, wrapper))

    @staticmethod
    def in_gguf(metadata: Mapping[str, Any]) -> Vocabulary:
        """Transformers would need PyTorch to read the file, so it is given a tokeniser that is ready."""
        from transformers import PreTrainedTokenizerFast

        prefix = "tokenizer.ggml."
        settings = {name.removeprefix(prefix): metadata[name] for name in metadata if name.startswith(prefix)}
        with reading("the file's tokeniser"):
            ids = {name.removesuffix("_token_id"): n for name, n in settings.items() if name.endswith("_token_id")}
            check_settings(settings, _KNOWN_IN_GGUF | {f"{name}_token_id" for name in ids}, _FIXED_IN_GGUF)
            tokens, is_sentencepiece = settings["tokens"], settings["model"] == "llama"
            ids = {"unknown": 0, "bos": 1, "eos": 2} | ids if is_sentencepiece else ids
            ids = {name: n for name, n in ids.items() if 0 <= n < len(tokens)}  # Any other number stands for none.
            adds_beginning = settings.get("add_bos_token", is_sentencepiece or settings["pre"] in _LLAMA_3_NAMES)
            template = metadata.get("tokenizer.chat_template")
            return Vocabulary(
                PreTrainedTokenizerFast(tokenizer_object=_tokenizer_from(settings), chat_template=template),
                {ids[name] for name in ("eos", "eot", "eom") if name in ids},
                ids["bos"] if adds_beginning else None,
                {f"{theirs}_token": tokens[ids[own]] for own, theirs in _SPECIAL.items() if own in ids},
            )


def _tokenizer_from(settings: Mapping[str, Any]) -> Tokenizer:
    kind, tokens = settings["model"], settings["tokens"]
    numbers = {token: n for n, token in enumerate(tokens)}
    types = dict(zip(tokens, settings.get("token_type", [_NORMAL] * len(tokens)), strict=True))
    if kind == "gpt2":
        tokenizer = _over_bytes(numbers, settings["merges"], settings["pre"])
    elif kind == "llama":
        scores = {token: s for token, s in zip(tokens, settings["scores"], strict=True) if types[token] == _NORMAL}
        tokenizer = _over_pieces(numbers, scores, settings.get("add_space_prefix", True))
    else:
        raise ValueError(f"it is of the kind {kind!r}, not 'gpt2' or 'llama'")
    added = [token for token, of in types.items() if of in (_UNKNOWN, _CONTROL, _USER_DEFINED)]
    tokenizer.add_tokens(
        [AddedToken(token, special=types[token] != _USER_DEFINED, normalized=False) for token in added]
    )
    return tokenizer


def _over_bytes(numbers: dict[str, int], merges: list[str], splitting: str) -> Tokenizer:
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=splitting in ("gpt-2", "smollm"))
    first = {
        "gpt-2": [],
        "smollm": [pre_tokenizers.Digits(individual_digits=True)],
        "qwen2": [pre_tokenizers.Split(Regex(_QWEN_WORDS), "isolated")],
        **{name: [pre_tokenizers.Split(Regex(_LLAMA_3_WORDS), "isolated")] for name in _LLAMA_3_NAMES},
    }
    if splitting not in first:
        raise ValueError(f"it splits words as {splitting!r} does, not as {', '.join(first)}")
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokenizer = Tokenizer(models.BPE(numbers, pairs, ignore_merges=splitting in _LLAMA_3_NAMES))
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
    # Each stretch between special tokens gets a space, even one that starts with its own, which Metaspace skips.
    prefix = [normalizers.Prepend(_SPACE)] if adds_space else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
    steps = [
        decoders.Replace(_SPACE, " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(left=int(adds_space)),
    ]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer
