"""Reads a comparison's prompts from the user's file, or draws seeded random ones.

The file can be in any of the forms in which prompt sets are commonly saved: plain text with a
prompt on each line, JSON Lines, or one JSON array, with text, token ids or conversations.
"""

import codecs
import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from mtpcheck._internal.compare.generation import Tokens
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.tokenizer import load_tokenizer

_TOKEN_KEYS = ("prompt_token_ids", "input_ids", "token_ids", "tokens")
#: The keys under which a JSON object may have its prompt. The first that has one is used.
_KEYS = (
    *_TOKEN_KEYS, "prompt", "text", "input", "question", "instruction", "content", "messages",
    "conversations", "turns", "value",
)  # fmt: skip
_VALUE_START = re.compile(r"[^\s,]")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


class _Record(NamedTuple):
    place: str
    value: Any


def random_prompts(count: int, vocab_size: int, seed: int) -> list[Tokens]:
    random = Random(seed)
    return [
        tuple(random.choices(range(3, vocab_size), k=2 + 5 * number % 23))
        for number in range(count)
    ]


def read_prompts(path: Path, model: str | None) -> list[Tokens]:
    """Read a file of prompts. Text is encoded with the tokenizer of `model`."""
    text, prompts = _read_text(path), []
    encode = cache(lambda: _encoder(model))
    for place, record in _split_records(path, text):
        prompt = _find_prompt(record)
        if prompt is None:
            raise UsageError(
                f"{path}, {place}: no prompt in {json.dumps(record):.60}. It takes text, a list of "
                f"token ids, or an object with one of: {', '.join(_KEYS)}"
            )
        tokens = encode()(prompt) if isinstance(prompt, str) else prompt
        if not tokens:
            raise UsageError(f"{path}, {place}: the prompt has no tokens")
        prompts.append(tuple(tokens))
    if not prompts:
        raise UsageError(f"{path} holds no prompts")
    return prompts


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}); save it as that") from None
    if "\0" in text:
        raise UsageError(f"{path} is not text in UTF-8, or in UTF-16 with a byte order mark")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _split_records(path: Path, text: str) -> list[_Record]:
    """Split a file into one record for each prompt, each with its place for error messages.

    The file is JSON if its suffix says so, or if it or its first line is an object or an array.
    """
    lines = {n: line.strip() for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    structured = _is_structured(text) or _is_structured(next(iter(lines.values()), ""))
    if path.suffix.lower() not in _JSON_SUFFIXES and not structured:
        return [_Record(f"line {number}", line) for number, line in lines.items()]
    records, decoder = [], json.JSONDecoder()
    end, counted_until, line = 0, 0, 1
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", counted_until, found.start())
        counted_until = found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: not JSON ({error})") from None
        records.append(_Record(f"line {line}", value))
    only_value = records[0].value if len(records) == 1 else None
    if isinstance(only_value, dict):
        only_value = only_value.get("prompts")
    if isinstance(only_value, list) and not _is_tokens(only_value):
        return [_Record(f"item {number}", item) for number, item in enumerate(only_value, 1)]
    return records


def _is_structured(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_tokens(value: list[Any]) -> bool:
    return bool(value) and all(type(token) is int and token >= 0 for token in value)


def _find_prompt(record: Any) -> str | list[int] | None:
    """Find the text or token ids in a record, or return None if it has neither.

    The turns of a conversation are joined by newlines. No chat template is applied.
    """
    if isinstance(record, dict):
        values = {str(key).strip().lower(): value for key, value in record.items()}
        if any(isinstance(values.get(k), list) and not _is_tokens(values[k]) for k in _TOKEN_KEYS):
            return None
        if "instruction" in values and "prompt" not in values:
            return _find_prompt(
                [part for key in ("instruction", "input") if (part := values.get(key))]
            )
        return next((p for key in _KEYS if (p := _find_prompt(values.get(key)))), None)
    if isinstance(record, list) and not _is_tokens(record):
        parts = [_find_prompt(part) for part in record]
        return "\n".join(map(str, parts)) if all(isinstance(p, str) for p in parts) else None
    return record if isinstance(record, str | list) else None


def _encoder(model: str | None) -> Callable[[str], list[int]]:
    if (tokenizer := load_tokenizer(model)) is None:
        raise UsageError("text prompts need --model with a tokenizer.json; or give token ids")
    return lambda text: list(tokenizer.encode(text.encode(errors="replace").decode()).ids)
