"""The checkpoint that engines generate with: the user's, or a tiny one."""

import hashlib
import importlib.util
import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import Any

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.cache import entry, output_of

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILES = ("*.json", "*.safetensors", "*.model", "*.txt")  # data, and no code


def find_model(given: str | None) -> str | None:
    """The folder of a checkpoint. One that is named as on the hub is downloaded, if need be."""
    if given is None:
        return None
    path = Path(given).expanduser()
    if path.is_dir():
        return str(path.absolute())
    if not _HUB_NAME.fullmatch(given) or path.parent.exists():
        raise UsageError(f"--model {given} is not a folder, nor a hub name such as OWNER/MODEL")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    try:
        return str(snapshot_download(given, allow_patterns=list(_HUB_FILES)))
    except Exception as error:  # the hub's errors and its HTTP library's have no common base
        said = " ".join(str(error).split())[:300]
        raise UsageError(f"--model {given} is not a folder, and the hub says: {said}") from None


def load_tokenizer(model: str | None) -> Any:
    """A checkpoint's tokenizer, which neither pads nor cuts. None if it has no tokenizer.json."""
    from tokenizers import Tokenizer

    if model is None or not (path := Path(model, "tokenizer.json")).is_file():
        return None
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises no narrower one
        raise UsageError(f"cannot read the tokenizer of {model}: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


@cache
def tiny_checkpoint() -> Path:
    """A tiny GLM-4.5 with one MTP layer. It is named by the code that writes it."""
    spec = importlib.util.find_spec("mtpref")
    assert spec is not None
    assert spec.origin is not None
    digest = hashlib.sha256()
    for path in sorted(Path(spec.origin).with_name("models").glob("*.py")):
        digest.update(path.read_bytes())

    def write(folder: Path) -> None:
        shutil.rmtree(folder / "model", ignore_errors=True)
        output_of([sys.executable, "-m", "mtpref.tiny", "glm4_moe", folder / "model"])

    return entry("models", f"glm4_moe-{digest.hexdigest()[:12]}", write) / "model"
