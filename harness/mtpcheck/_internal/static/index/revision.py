"""Reads the files of a scan as they were at a git revision, without touching the work tree."""

import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.static.index.discover import NATIVE, Layout


@dataclass(frozen=True)
class Snapshot:
    """A tree at an earlier revision."""

    layout: Layout
    contents: dict[str, bytes]  # for the files that differ from those on disk; empty if added
    commit: str


def at_revision(layout: Layout, inside: Path, revision: str) -> Snapshot:
    """The earlier state of a layout. `inside` is any folder of the git work tree."""
    top = inside.joinpath(_git(inside, "rev-parse", "--show-cdup").decode().strip())
    top = Path(os.path.normpath(top))
    try:
        commit = (
            _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^0").decode().strip()
        )
    except UsageError:
        raise UsageError(f"--since: {top} has no revision {revision!r}") from None
    listed = _names(_git(top, "ls-tree", "-r", "-z", "--name-only", commit))
    existed = {str(top / name): name for name in listed if name.endswith((".py", *NATIVE))}
    differences = _git(
        top, "diff", "-z", "--no-renames", "--name-only", "--no-ext-diff", commit, "--"
    )
    changed = {str(top / name) for name in _names(differences)}
    current = {*layout.python, *layout.native}
    deleted = {
        path
        for path in changed & existed.keys() - current
        if not os.path.lexists(path) and layout.would_hold(path)
    }
    files = sorted({*(current & existed.keys()), *deleted})
    contents = {
        path: _git(top, "cat-file", "blob", f"{commit}:{existed[path]}")
        for path in files
        if path in changed
    }
    contents |= dict.fromkeys(current - existed.keys(), b"")
    earlier_layout = replace(
        layout,
        python=[path for path in files if path.endswith(".py")],
        native=[path for path in files if not path.endswith(".py")],
        selected=frozenset(path for path in files if path in layout.selected or path in deleted),
    )
    return Snapshot(earlier_layout, contents, commit)


def _names(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        process = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, check=False
        )
    except OSError as error:
        raise UsageError(f"--since needs git: {error.strerror}") from error
    if process.returncode:
        raise UsageError(f"--since, in {folder}: {process.stderr.decode(errors='replace').strip()}")
    return process.stdout
