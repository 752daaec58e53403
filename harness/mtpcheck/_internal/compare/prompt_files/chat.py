"""Applies a model's chat template to a conversation, as transformers and the engines' servers do.

A template is code that came with the checkpoint, so it runs in Jinja's sandbox.
"""

import json
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mtpcheck._internal.compare.prompt_files.shapes import Conversation, ShapeError
from mtpcheck._internal.errors import UsageError

#: This tag of transformers marks an answer for training, and does not change the text.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        functions = {"raise_exception": _raise, "strftime_now": datetime.now().strftime}
        source = _GENERATION_TAG.sub(
            lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", source
        )
        self._template = environment.from_string(source, {**special_tokens, **functions})

    def render(self, conversation: Conversation) -> str:
        """Format a conversation as a prompt, without any assistant messages at its end."""
        messages = [_with_parsed_arguments(message) for message in conversation.messages]
        while len(messages) > 1 and messages[-1]["role"] == "assistant":
            messages.pop()
        try:
            return self._template.render(
                messages=messages, tools=conversation.tools, add_generation_prompt=True
            )
        except Exception as error:  # A template can raise whatever its expressions can.
            raise ShapeError(f"the model's chat template refuses it: {error}") from None


def load_chat_template(model: Path) -> ChatTemplate | None:
    """Return the template of the checkpoint in a folder, if it has one."""
    try:
        config = _read_json(model / "chat_template.json")
        config |= {k: v for k, v in _read_json(model / "tokenizer_config.json").items() if v}
        source = config.get("chat_template")
        if (file := model / "chat_template.jinja").is_file():
            source = file.read_text(encoding="utf-8")
        if isinstance(source, list):
            source = {named["name"]: named["template"] for named in source}["default"]
        special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in (_read_json(model / "special_tokens_map.json") | config).items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        return ChatTemplate(source, special_tokens) if source else None
    except (OSError, ValueError, LookupError, TypeError, TemplateError) as error:
        raise UsageError(f"cannot read the chat template of {model}: {error}") from None


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _with_parsed_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Parse tool calls' arguments: OpenAI's API gives JSON text, but templates expect objects."""
    with suppress(LookupError, TypeError, ValueError):
        calls = []
        for call in message["tool_calls"]:
            arguments = json.loads(call["function"]["arguments"])
            calls.append({**call, "function": {**call["function"], "arguments": arguments}})
        return {**message, "tool_calls": calls}
    return message


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Serialise to JSON without the HTML escaping that Jinja's own `tojson` filter does."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)
