"""Loads a checkpoint's tokenizer, for text prompts and for a server's replies."""

from pathlib import Path
from typing import Any

from mtpcheck._internal.errors import UsageError


def load_tokenizer(model: str | None) -> Any:
    """Return a tokenizer that neither pads nor truncates, or None without a tokenizer.json."""
    from tokenizers import Tokenizer

    if model is None or not (path := Path(model, "tokenizer.json")).is_file():
        return None
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise UsageError(f"cannot read the tokenizer of {model}: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
