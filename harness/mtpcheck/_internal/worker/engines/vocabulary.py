"""The tokenizer that engines get for requests that need text.

It is made up, so that it fits any model, and so that the law knows the text of every token without
asking the engine. A token is a word of fixed length with a capital initial, and words are joined
without spaces: tokens 0, 1 and 4 are "AaAbBa". A few tokens are markers instead.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from mtpcheck._internal.results.law_record import digest

REASONING_START, REASONING_END = "<think>", "</think>"
#: Neighbouring tokens share an initial, so a draft that is off by one often still fits a grammar.
_NEIGHBOURS = 4
_LETTERS = len(ascii_uppercase)


@dataclass(frozen=True)
class Vocabulary:
    """The text of each of a model's tokens."""

    size: int
    eos_tokens: tuple[int, ...]
    reasoning_start: int
    reasoning_end: int
    #: The word that an engine puts before the end marker when it cuts reasoning short.
    closing_word: int
    #: If there is one, the word with which a reply must begin after reasoning was cut short.
    reply_tag: int | None = None

    @classmethod
    def of(cls, size: int, eos_tokens: tuple[int, ...], end: int | None = None) -> "Vocabulary":
        """Take the markers from the last tokens. `end` is the wanted marker for reasoning's end."""
        last = [t for t in range(size - 1, size - 4 - len(eos_tokens), -1) if t not in eos_tokens]
        if not end or end in (*eos_tokens, *last[:2]):  # Token 0 also stands for unknown text.
            end = last[2]
        return cls(
            size, eos_tokens, reasoning_start=last[0], reasoning_end=end, closing_word=last[1]
        )

    @property
    def closing(self) -> tuple[int, ...]:
        """The tokens that an engine forces when a request's thinking budget is spent."""
        if self.reply_tag is not None:  # As in "\n</think>\n\n<response>".
            word = self.closing_word
            return word, self.reasoning_end, word, word, self.reply_tag
        return self.closing_word, self.reasoning_end

    @cached_property
    def markers(self) -> dict[int, str]:
        """The tokens that are not words."""
        ends = {token: f"<eos{number}>" for number, token in enumerate(self.eos_tokens)}
        return ends | {self.reasoning_start: REASONING_START, self.reasoning_end: REASONING_END}

    @cached_property
    def small_letters(self) -> int:
        """The number of letters that follow a word's initial."""
        count = 1
        while _LETTERS ** (count + 1) < self.size + _NEIGHBOURS * _LETTERS:
            count += 1
        return count

    def text_of(self, token: int) -> str:
        if token in self.markers:
            return self.markers[token]
        turn, place = divmod(token, _NEIGHBOURS * _LETTERS)
        initial, number = place // _NEIGHBOURS, turn * _NEIGHBOURS + place % _NEIGHBOURS
        digits = (number // _LETTERS**power % _LETTERS for power in range(self.small_letters))
        return ascii_uppercase[initial] + "".join(ascii_lowercase[digit] for digit in digits)

    def spell(self, tokens: Iterable[int]) -> str:
        """Return the text that is tokenised as these tokens."""
        return "".join(map(self.text_of, tokens))

    def decode(self, tokens: Iterable[int]) -> str:
        """Return the text that a client gets, which leaves out the end-of-sequence tokens."""
        return self.spell(token for token in tokens if token not in self.eos_tokens)

    def half_of(self, token: int) -> int | None:
        """Say whether a word is in half 0 or half 1 of the words. A marker is in neither."""
        return None if token in self.markers else token // _NEIGHBOURS % 2

    def pattern_of(self, half: int) -> str:
        """Return a pattern for one word of this half. It is valid in a regex and in EBNF."""
        return f"[{ascii_uppercase[half::2]}]" + "[a-z]" * self.small_letters

    def write(self, scratch: Path) -> str:
        """Write the tokenizer in Hugging Face's format, and return its folder."""
        folder = scratch / f"tokenizer-{digest(repr(self))}"
        if not folder.exists():
            draft = folder.with_suffix(f".{os.getpid()}")
            draft.mkdir(parents=True, exist_ok=True)
            for name, content in self._files().items():
                (draft / name).write_text(json.dumps(content))
            with suppress(OSError):  # Another worker has just written the same folder.
                draft.rename(folder)
        return str(folder)

    def _files(self) -> dict[str, object]:
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        tokenizer = {
            "version": "1.0",
            "added_tokens": [
                {"id": token, "content": text, "special": token in self.eos_tokens, **flags}
                for token, text in sorted(self.markers.items())
            ],
            "pre_tokenizer": {
                "type": "Split",
                "pattern": {"Regex": "[A-Z][a-z]*"},
                "behavior": "Isolated",
                "invert": False,
            },
            "decoder": {
                "type": "ByteLevel",
                **dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False),
            },
            "model": {
                "type": "WordLevel",
                "vocab": {self.text_of(token): token for token in range(self.size)},
                "unk_token": self.text_of(0),
            },
        }
        config = {"tokenizer_class": "PreTrainedTokenizerFast"}
        if self.eos_tokens:
            config["eos_token"] = self.text_of(self.eos_tokens[0])
        return {"tokenizer.json": tokenizer, "tokenizer_config.json": config}
