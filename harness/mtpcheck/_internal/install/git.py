"""Runs git on a repository, without taking a lock or rewriting its index."""

import os
import subprocess
from pathlib import Path

from mtpcheck._internal.errors import UsageError

#: A git hook sets these, and they would take precedence over the folder that git is run in.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def run_git(folder: Path, *arguments: str | Path, stdin: bytes = b"") -> bytes:
    """Run git in a folder, and return its output. A failure is a UsageError."""
    command: list[str | Path] = ["git", "--no-optional-locks", "-C", folder, *arguments]
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=env)
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from error
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise UsageError(f"git, in {folder}: {message}")
    return done.stdout
