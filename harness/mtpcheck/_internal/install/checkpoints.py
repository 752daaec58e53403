"""Finds the checkpoint that an engine generates with: the user's, or a tiny one."""

import hashlib
import importlib.util
import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.cache import cache_entry, output_of

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILES = ("*.json", "*.safetensors", "*.model", "*.txt")  # These are data, and no code.


def find_model(given: str | None) -> str | None:
    """Return the folder of `--model`. A name on the Hugging Face hub is downloaded if need be."""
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
    except Exception as error:  # The hub's errors have no base class in common with HTTP errors.
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"--model {given} is not a folder, and the hub says: {cause}") from None


@cache
def tiny_checkpoint() -> Path:
    """Return a tiny GLM-4.5 with one MTP layer, cached by a hash of the code that writes it."""
    spec = importlib.util.find_spec("mtpref")
    assert spec is not None
    assert spec.origin is not None
    digest = hashlib.sha256()
    for path in sorted(Path(spec.origin).with_name("models").glob("*.py")):
        digest.update(path.read_bytes())

    def write(folder: Path) -> None:
        shutil.rmtree(folder / "model", ignore_errors=True)
        output_of([sys.executable, "-m", "mtpref.tiny", "glm4_moe", folder / "model"])

    return cache_entry("models", f"glm4_moe-{digest.hexdigest()[:12]}", write) / "model"
