"""Reads the files of a scan as they were at a git revision, without touching the work tree."""

import os
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.git import Repository
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.static.index.discover import NATIVE, Layout, Snapshot


def at_revision(layout: Layout, inside: Path, revision: str) -> Snapshot:
    """Return the earlier state of a layout. `inside` is any folder of the git work tree."""
    repository = Repository(inside)
    try:
        commit = repository.resolve(revision)
    except UsageError:
        hint = repository.shallow_clone_hint()
        raise UsageError(
            f"--since: {repository.folder} has no revision {revision!r}{hint}"
        ) from None
    # A layout's paths keep symbolic links as the user named them, and git's paths do not.
    prefix = os.path.relpath(inside.resolve(), repository.folder)

    def in_layout(name: str) -> str:
        return os.path.normpath(inside / os.path.relpath(name, prefix))

    blobs = {
        in_layout(name): blob
        for name, blob in repository.files(commit).items()
        if name.endswith((".py", *NATIVE))
    }
    changed = set(map(in_layout, repository.maybe_changed_since(commit)))
    same_submodules = tuple(
        path + os.sep
        for path in map(in_layout, repository.submodules(commit))
        if path not in changed
    )
    current = {*layout.python, *layout.native}
    existing = {path for path in current if path in blobs or path.startswith(same_submodules)}
    deleted = {
        path
        for path in (changed & blobs.keys()) - current
        if not os.path.lexists(path) and layout.would_hold(path)
    }
    files = sorted(existing | deleted)
    # The blob of a symbolic link holds only its target's name, so that file is read from the disk.
    to_read = [path for path in files if path in changed and not blobs[path].is_symlink]
    contents = dict.fromkeys((current - existing) | deleted, b"")
    contents.update(zip(to_read, repository.contents([blobs[p] for p in to_read]), strict=True))
    earlier_layout = replace(
        layout,
        python=[path for path in files if path.endswith(".py")],
        native=[path for path in files if not path.endswith(".py")],
        selected=frozenset(path for path in files if path in layout.selected or path in deleted),
    )
    return Snapshot(earlier_layout, contents, commit)
