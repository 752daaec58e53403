"""Locates mtpcheck's cache, and writes files atomically."""

import os
import secrets
import shutil
from pathlib import Path


def cache_dir() -> Path:
    """Return the folder for everything that can be rebuilt. It lies outside every checkout."""
    if chosen := os.environ.get("MTPCHECK_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mtpcheck"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, so that no reader sees half of it.

    An existing file keeps its mode, and a symlink stays a symlink.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        temporary.write_bytes(data)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
