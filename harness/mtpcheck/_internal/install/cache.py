"""Makes the entries of the engine cache, each once and completely, however many runs ask for it."""

import fcntl
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import cache_dir, write_atomically

#: This file marks an entry as complete, and holds its recipe.
_STAMP = ".mtpcheck-ready"


def cache_entry(section: str, name: str, fill: Callable[[Path], None], recipe: str = "") -> Path:
    """Return the folder `section/name`. `fill` makes it, unless it has done so for this recipe."""
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise UsageError(f"{name!r} is not a release or a commit")
    folder = cache_dir() / section / name
    stamp = folder / _STAMP
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not stamp.exists() or stamp.read_text() != recipe:
                folder.mkdir(exist_ok=True)
                fill(folder)
                write_atomically(stamp, recipe)
    except OSError as error:
        raise UsageError(f"cannot make {folder}: {error}") from error
    return folder


def recipe_of(section: str, name: str) -> str | None:
    """Return the recipe by which an entry was made, or None if it is not complete."""
    try:
        return (cache_dir() / section / name / _STAMP).read_text()
    except OSError:
        return None


def keep_newest(section: Path, count: int) -> None:
    """Delete all entries of a section but the `count` that were last changed."""
    with suppress(OSError):  # Another run may be deleting them too.
        entries = sorted(filter(Path.is_dir, section.iterdir()), key=lambda e: e.stat().st_mtime)
        for entry in entries[:-count]:
            (entry / _STAMP).unlink(missing_ok=True)
            shutil.rmtree(entry)
            entry.with_name(f"{entry.name}.lock").unlink(missing_ok=True)


def output_of(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> bytes:
    """Run a tool such as uv, and return its output. A failure is a UsageError."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, env=env)
    except OSError as error:
        raise UsageError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode:
        last_lines = done.stderr.decode(errors="replace").strip().splitlines()[-15:]
        raise UsageError("\n".join([f"`{shlex.join(words)}` failed:", *last_lines]))
    return done.stdout
