"""Locates mtpcheck's cache, decodes the user's files, and writes files atomically."""

import atexit
import json
import os
import secrets
import shutil
import tempfile
from pathlib import Path

#: How deeply lists and objects may be nested in a file that mtpcheck reads.
MAX_NESTING = 100


def cache_dir() -> Path:
    """Return the folder for everything that can be rebuilt. It lies outside every checkout."""
    try:
        if chosen := os.environ.get("MTPCHECK_CACHE"):
            return Path(chosen).expanduser().absolute()
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mtpcheck"
    except RuntimeError:
        # The user has no home folder, as in some containers. The cache lasts for this command.
        os.environ["MTPCHECK_CACHE"] = folder = tempfile.mkdtemp(prefix="mtpcheck-cache-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, without any byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def check_nesting(value: object) -> None:
    """Raise a ValueError for parsed JSON or TOML that is too deep to be handled recursively."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [
            x for item in containers for x in (item.values() if isinstance(item, dict) else item)
        ]
    raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")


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
