"""The prompts of a comparison: a user's file, or seeded random tokens."""

import codecs
import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from mtpcheck._internal.compare.side import Tokens
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.tokenizer import load_tokenizer

_KEYS = (
    "prompt_token_ids", "input_ids", "token_ids", "tokens", "prompt", "text", "input", "question",
    "instruction", "content", "messages", "conversations", "turns", "value",
)  # fmt: skip
_START = re.compile(r"[^\s,]")
_JSON = (".json", ".jsonl", ".ndjson")


def random_prompts(count: int, vocab_size: int, seed: int) -> list[Tokens]:
    random = Random(seed)
    return [
        tuple(random.choices(range(3, vocab_size), k=2 + 5 * number % 23))
        for number in range(count)
    ]


def read_prompts(path: Path, model: str | None) -> list[Tokens]:
    """A prompt on each line, as text or JSON; or one JSON array. `model` has the tokenizer."""
    text, prompts = _text(path), []
    encode = cache(lambda: _encoder(model))
    for where, record in _records(path, text):
        prompt = _prompt(record)
        if prompt is None:
            raise UsageError(
                f"{path}, {where}: no prompt in {json.dumps(record):.60}. It takes text, a list of "
                f"token ids, or an object with one of: {', '.join(_KEYS)}"
            )
        tokens = encode()(prompt) if isinstance(prompt, str) else prompt
        if not tokens:
            raise UsageError(f"{path}, {where}: the prompt has no tokens")
        prompts.append(tuple(tokens))
    if not prompts:
        raise UsageError(f"{path} holds no prompts")
    return prompts


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}); save it as that") from None
    if "\0" in text:
        raise UsageError(f"{path} is not text in UTF-8, or in UTF-16 with a byte order mark")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _records(path: Path, text: str) -> list[tuple[str, Any]]:
    """A file is JSON if its name says so, or if it or its first line is an object or array."""
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    structured = _is_structured(text) or (lines and _is_structured(lines[0][1]))
    if path.suffix.lower() not in _JSON and not structured:
        return [(f"line {number}", line) for number, line in lines]
    records, at, counted, line, decoder = [], 0, 0, 1, json.JSONDecoder()
    while found := _START.search(text, at):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: not JSON ({error})") from None
        records.append((f"line {line}", value))
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict):
        whole = whole.get("prompts")
    if isinstance(whole, list) and not _is_tokens(whole):
        return [(f"item {number}", item) for number, item in enumerate(whole, 1)]
    return records


def _is_structured(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_tokens(value: list[Any]) -> bool:
    return bool(value) and all(type(token) is int and token >= 0 for token in value)


def _prompt(record: Any) -> str | list[int] | None:
    """The parts of a conversation are joined by newlines. No chat template is applied."""
    if isinstance(record, dict):
        found = {str(key).strip().lower(): value for key, value in record.items()}
        if any(isinstance(found.get(k), list) and not _is_tokens(found[k]) for k in _KEYS[:4]):
            return None
        if "instruction" in found and "prompt" not in found:
            return _prompt([part for key in ("instruction", "input") if (part := found.get(key))])
        return next((p for key in _KEYS if (p := _prompt(found.get(key)))), None)
    if isinstance(record, list) and not _is_tokens(record):
        parts = [_prompt(part) for part in record]
        return "\n".join(map(str, parts)) if all(isinstance(p, str) for p in parts) else None
    return record if isinstance(record, str | list) else None


def _encoder(model: str | None) -> Callable[[str], list[int]]:
    if (tokenizer := load_tokenizer(model)) is None:
        raise UsageError("text prompts need --model with a tokenizer.json; or give token ids")
    return lambda text: list(tokenizer.encode(text.encode(errors="replace").decode()).ids)
