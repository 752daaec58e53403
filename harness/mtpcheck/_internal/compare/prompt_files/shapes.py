"""Finds the prompts in one record of a file, in the shapes that public prompt sets have."""

import json
from dataclasses import dataclass
from typing import Any

from mtpcheck._internal.compare.generation import Tokens

_TOKEN_KEYS = ("prompt_token_ids", "input_ids", "token_ids", "tokens")
_CONVERSATION_KEYS = ("messages", "conversations", "conversation", "conversation_a")
#: The keys whose values are always lists.
LIST_KEYS = (*_TOKEN_KEYS, *_CONVERSATION_KEYS)
#: The keys under which an object may have its prompt. The first that has one is used.
KEYS = (
    *_TOKEN_KEYS, "prompt", "text", "input", "question", "instruction", "content",
    *_CONVERSATION_KEYS, "turns", "value", "body", "prompts", "problem", "query",
)  # fmt: skip
#: Maps ShareGPT's names for roles to those that chat templates use.
_ROLES = {
    "human": "user", "gpt": "assistant", "chatgpt": "assistant", "bing": "assistant",
    "bard": "assistant",
}  # fmt: skip


class ShapeError(ValueError):
    """A record holds no prompt that can be used."""


@dataclass(frozen=True)
class Conversation:
    """Each message has a "role", and its "content" as text."""

    messages: list[dict[str, Any]]
    tools: Any = None

    def as_text(self) -> str:
        """Return the messages as plain text, for a model that has no chat template."""
        return "\n".join(message["content"] for message in self.messages if message["content"])


Prompt = str | Tokens | Conversation


def prompts_in(record: Any, key: str | None = None) -> list[Prompt]:
    """Return a record's prompts. `key` names their field, with dots between nested names."""
    found = _in_value(_field(record, key), is_batch=key == "prompt") if key else _in_value(record)
    if found:
        return found
    problem = f"no prompt in {json.dumps(record):.60}"
    if key:
        problem = f"no prompt under {key!r} in {json.dumps(record):.60}"
    if isinstance(record, dict):
        keys = ", ".join(map(str, record))
        raise ShapeError(f"{problem}. Its keys are: {keys:.200}. Name one with --prompt-key.")
    raise ShapeError(f"{problem}. A prompt is text, a list of token ids, or a list of messages.")


def is_tokens(value: list[Any]) -> bool:
    return bool(value) and all(type(token) is int and token >= 0 for token in value)


def is_message(value: Any) -> bool:
    fields = _fields_of(value)
    is_sharegpt = "from" in fields and "value" in fields
    return is_sharegpt or ("role" in fields and ("content" in fields or "tool_calls" in fields))


def _fields_of(value: Any) -> dict[str, Any]:
    return {k.strip().lower(): v for k, v in value.items()} if isinstance(value, dict) else {}


def _field(record: Any, key: str) -> Any:
    key = key.strip().lower()
    if key in (fields := _fields_of(record)):
        return fields[key]
    first, dot, rest = key.partition(".")
    return _field(fields.get(first), rest) if dot else None


def _in_value(value: Any, is_batch: bool = False, tools: Any = None) -> list[Prompt]:
    """Return the prompts in a value. A list of texts is one prompt's turns, unless `is_batch`."""
    if isinstance(value, dict):
        return _in_object(_fields_of(value))
    if not isinstance(value, list):
        return [value] if isinstance(value, str) and value else []
    if is_tokens(value):
        return [tuple(value)]
    if value and all(map(is_message, value)):
        return [Conversation([_message(_fields_of(turn)) for turn in value], tools)]
    parts = [_in_value(part) for part in value]
    if not parts or not all(parts):
        return []
    prompts = [prompt for part in parts for prompt in part]
    if is_batch:
        return prompts
    texts = [prompt for prompt in prompts if isinstance(prompt, str)]
    return ["\n".join(texts)] if len(texts) == len(prompts) else []


def _in_object(fields: dict[str, Any]) -> list[Prompt]:
    if any(isinstance(fields.get(k), list) and not is_tokens(fields[k]) for k in _TOKEN_KEYS):
        return []
    if "instruction" in fields and "prompt" not in fields:  # as in Alpaca and Dolly
        return _in_value([fields[k] for k in ("instruction", "input", "context") if fields.get(k)])
    for key in KEYS:
        # In OpenAI's completions API, "prompt" may be a list of prompts.
        if found := _in_value(fields.get(key), key in ("prompt", "prompts"), fields.get("tools")):
            return found
    return []


def _message(fields: dict[str, Any]) -> dict[str, Any]:
    role = str(fields.get("role", fields.get("from"))).lower()
    content = fields.get("content", fields.get("value")) or ""
    if isinstance(content, list):
        texts = [_fields_of(part).get("text", part) for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise ShapeError("a message has a part that is not text, such as an image")
        content = "\n".join(map(str, texts))
    if not isinstance(content, str):
        raise ShapeError(f"a message's content is not text: {json.dumps(content):.60}")
    return {**fields, "role": _ROLES.get(role, role), "content": content}
