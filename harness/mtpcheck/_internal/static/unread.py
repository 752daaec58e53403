"""Says which files a scan could not check. Any such file keeps a check from passing."""

import re
from collections.abc import Sequence
from pathlib import Path

from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.source_pairing import NOT_READ
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.rules.outcome import Outcome
from mtpcheck._internal.static.settings import Settings

_FILES_NAMED = 3


def unread_files(
    index: Index, total: Outcome, checks: Sequence[str], settings: Settings
) -> dict[str, list[Note]]:
    """For each check, a note on every file or folder that it needed and could not read."""
    needed = [
        (path, reason)
        for path, reason in index.skipped
        if not settings.excludes(path) and _is_needed(index, path)
    ]
    native = set(index.layout.native)
    unread = {}
    for check in checks:
        own = [(path, reason) for path, reason in needed if check == "calls" or path not in native]
        own += [
            (path, reason)
            for stopped, path, reason in total.skipped
            if stopped == check and not settings.excludes(path)
        ]
        unread[check] = [Note(NOT_READ, why, index.relative(path)) for path, why in sorted(own)]
    return unread


def unread_reason(notes: Sequence[Note]) -> str | None:
    """The reason why a check with these notes cannot pass, or None if there are none."""
    if not notes:
        return None
    named = "; ".join(f"{note.path} {note.text}" for note in notes[:_FILES_NAMED])
    more = f"; and {len(notes) - _FILES_NAMED:,} more" if len(notes) > _FILES_NAMED else ""
    return f"{named}{more}. To leave a file out, list it under 'exclude' in [tool.mtpcheck]."


def _is_needed(index: Index, path: str) -> bool:
    """False for a Python file beside the selected ones that they show no sign of importing."""
    selected = index.layout.selected
    if path in selected or not path.endswith(".py"):
        return True
    name = re.compile(rb"\b%b\b" % re.escape(_module_name(path).encode(errors="replace")))
    return any(
        name.search(line)
        for module in index.modules
        if module.path in selected or module.path.endswith("__init__.py")
        for line in module.lines
    )


def _module_name(path: str) -> str:
    file = Path(path)
    return file.parent.name if file.stem == "__init__" else file.stem
