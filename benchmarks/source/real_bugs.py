"""Measures recall on real bugs from FastDeploy's history.

Each bug should be an error at its line, and be gone in the commit that fixes it.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import type_checkers
from trees import fastdeploy_checkout

from mtpcheck._internal.install.sources import git_source
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.static.scan import scan

LISTED = Path(__file__).parents[2] / "harness" / "tests" / "static" / "fastdeploy_bugs.json"
MINED = Path(__file__).with_name("mined_bugs.json")


def errors(revision: str, bug: dict[str, Any]) -> list[Finding]:
    root = fastdeploy_checkout(revision)
    found = [error for error in scan([root], ["calls"]).errors if error.path == bug["file"]]
    return [finding for finding in found if f" {bug['callee']}(" in finding.subject]


def is_found(bug: dict[str, Any]) -> bool:
    return any(finding.line == bug["line"] for finding in errors(bug["bad"], bug))


def is_gone(bug: dict[str, Any]) -> bool:
    """Whether the fix removes an error. The call may still fail for another class."""
    path = bug["definition"].partition(":")[0]
    before, after = (
        [
            error
            for error in errors(bug[side], bug)
            if any(note.path == path for note in error.notes)
        ]
        for side in ("bad", "fixed")
    )
    return len(after) < len(before)


def peer_finds(peer: str, bug: dict[str, Any]) -> bool:
    path, _, line = bug["definition"].partition(":")
    files = sorted({bug["file"], path} if path.endswith(".py") else {bug["file"]})
    found = type_checkers.diagnostics(peer, git_source("fastdeploy", bug["bad"]), files)
    call = type_checkers.CallLines(bug["file"], bug["line"], bug["end_line"])
    return type_checkers.reports(found, [call], (path, int(line)))


def measure(source: Path, peers: Sequence[str]) -> Iterator[str]:
    bugs = json.loads(source.read_text())
    found = [bug for bug in bugs if is_found(bug)]
    fixed = [bug for bug in found if bug["fixed"]]
    gone = sum(map(is_gone, fixed))
    yield f"mtpcheck: {len(found)} of {len(bugs)}; gone after {gone} of {len(fixed)} fixes"
    yield from (f"  missed: {bug['callee']} at {bug['bad']}" for bug in bugs if bug not in found)
    for peer in peers:
        yield f"{peer}: {sum(peer_finds(peer, bug) for bug in bugs)} of {len(bugs)}"
