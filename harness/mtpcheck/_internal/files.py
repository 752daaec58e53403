"""Where the cache is, and how a file is written so that no reader sees half of it."""

import os
import secrets
import shutil
from pathlib import Path


def cache_dir() -> Path:
    """The folder for all that mtpcheck can make again. It lies outside every checkout."""
    if chosen := os.environ.get("MTPCHECK_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mtpcheck"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file in one step. An existing file keeps its mode, and a link stays a link."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
