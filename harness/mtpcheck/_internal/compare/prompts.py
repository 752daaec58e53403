"""Reads a comparison's prompts from the user's file, or draws seeded random ones."""

from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

from mtpcheck._internal.compare.generation import Tokens
from mtpcheck._internal.compare.prompt_files.chat import ChatTemplate, load_chat_template
from mtpcheck._internal.compare.prompt_files.records import read_records
from mtpcheck._internal.compare.prompt_files.shapes import (
    Conversation,
    Prompt,
    ShapeError,
    prompts_in,
)
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.tokenizer import load_tokenizer


def random_prompts(count: int, vocab_size: int, seed: int) -> list[Tokens]:
    random = Random(seed)
    return [
        tuple(random.choices(range(3, vocab_size), k=2 + 5 * number % 23))
        for number in range(count)
    ]


def read_prompts(path: Path, model: str | None, key: str | None = None) -> list[Tokens]:
    """Read a file of prompts. `model` has the tokenizer, and `key` names a field or a column."""
    encoder, prompts = _Encoder(model), []
    for place, record in read_records(path, key):
        try:
            prompts += [encoder.encode(prompt) for prompt in prompts_in(record, key)]
        except ShapeError as error:
            raise UsageError(f"{path}, {place}: {error}") from None
    if not prompts:
        raise UsageError(f"{path} holds no prompts")
    return prompts


class _Encoder:
    """Loads the tokenizer and the chat template only if a prompt needs them."""

    def __init__(self, model: str | None) -> None:
        self._model = model

    @cached_property
    def _tokenizer(self) -> Any:
        if (tokenizer := load_tokenizer(self._model)) is None:
            raise UsageError("text prompts need --model with a tokenizer.json; or give token ids")
        return tokenizer

    @cached_property
    def _template(self) -> ChatTemplate | None:
        return load_chat_template(Path(self._model)) if self._model else None

    def encode(self, prompt: Prompt) -> Tokens:
        if isinstance(prompt, tuple):
            return prompt
        text = prompt.as_text() if isinstance(prompt, Conversation) else prompt
        add_special_tokens = True
        if isinstance(prompt, Conversation) and text and self._template:
            # A template writes the special tokens itself.
            text, add_special_tokens = self._template.render(prompt), False
        text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair.
        tokens = self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids
        if not (text and tokens):
            raise ShapeError("the prompt has no tokens")
        return tuple(tokens)
