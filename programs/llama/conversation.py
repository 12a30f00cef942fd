"""The turns of a chat, and what the model's cache holds of them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from llama_tokens import Message, Vocabulary

sys.path.append(str(Path(__file__).parents[1]))
from generation import LanguageModel, Pick, continuation


class Conversation:
    def __init__(self, model: LanguageModel, vocabulary: Vocabulary, pick: Pick, system: str | None = None) -> None:
        self._model, self._vocabulary, self._pick = model, vocabulary, pick
        self._opening: list[Message] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []
        self._seen: list[int] = []

    def reply(self, question: str, most: int) -> Iterator[int]:
        """The tokens of the answer, without the one that ends it."""
        prompt = self._prompt_for(question, most)
        # A template may rewrite earlier turns, so the cache serves only as far as the tokens agree.
        pairs = zip(self._seen, prompt[:-1], strict=False)
        self._seen = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        answer: list[int] = []
        for token in continuation(self._model, prompt, most, self._pick, len(self._seen)):
            self._seen = prompt + answer
            if token in self._vocabulary.endings:
                break
            answer.append(token)
            yield token
        text = self._vocabulary.tokenizer.decode(answer)
        self._turns += [{"role": "user", "content": question}, {"role": "assistant", "content": text}]

    def _prompt_for(self, question: str, most: int) -> list[int]:
        """Forgets the oldest turns until there is room for an answer."""
        room = self._model.context - min(most, self._model.context // 2)
        while len(prompt := self._vocabulary.prompt_for(question, self._opening + self._turns)) > room and self._turns:
            del self._turns[:2]
        return prompt
